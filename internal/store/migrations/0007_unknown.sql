CREATE INDEX actions_unknown ON actions (id) WHERE status = 'unknown';

-- The write that a caller sent last to a target. Only callers that have written without a key have a row.
CREATE TABLE latest_writes (
    caller TEXT PRIMARY KEY,
    action TEXT NOT NULL
) WITHOUT ROWID;
