CREATE INDEX actions_unknown ON actions (id) WHERE status = 'unknown';

-- The last two writes that were sent by one caller, or on one turn. Only those that are asked about have a row.
CREATE TABLE latest_writes (
    name     TEXT PRIMARY KEY,
    latest   TEXT NOT NULL,
    previous TEXT NOT NULL
) WITHOUT ROWID;

-- The text that an event binds by a salted digest, and that a proof has only if it is disclosed.
ALTER TABLE events ADD COLUMN private TEXT NOT NULL DEFAULT '';
