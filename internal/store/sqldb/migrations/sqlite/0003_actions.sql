ALTER TABLE runs ADD COLUMN tenant TEXT NOT NULL DEFAULT 'default';
ALTER TABLE runs ADD COLUMN expires BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN revoked BIGINT NOT NULL DEFAULT 0;

CREATE INDEX runs_by_state ON runs (state, expires);

-- Ids begin with the time. An action is open while something may still become of it.
CREATE TABLE actions (
    id      TEXT PRIMARY KEY,
    run     TEXT NOT NULL,
    claim   BLOB,
    turn    TEXT NOT NULL,
    status  TEXT NOT NULL,
    open    INTEGER NOT NULL,
    version BIGINT NOT NULL,
    body    TEXT NOT NULL
);

CREATE UNIQUE INDEX actions_by_claim ON actions (claim) WHERE claim IS NOT NULL;

CREATE INDEX actions_open ON actions (run, status) WHERE open = 1;

CREATE INDEX actions_by_turn ON actions (turn, id) WHERE turn <> '';

CREATE INDEX actions_unsettled ON actions (turn) WHERE turn <> '' AND status IN ('running', 'unknown');

-- Second 0 holds an account's total. A day's account also has a row for each second that makes it up.
CREATE TABLE spending (
    account TEXT NOT NULL,
    second  BIGINT NOT NULL,
    amount  BIGINT NOT NULL,
    PRIMARY KEY (account, second)
) WITHOUT ROWID;

-- What operators have decided: pauses, tenants, reviewers, tokens, pins. Each body is JSON.
CREATE TABLE records (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, name)
) WITHOUT ROWID;

-- The events of all logs, in the order in which they were stored.
CREATE TABLE feed (
    id        INTEGER PRIMARY KEY,
    log       TEXT NOT NULL,
    first_seq BIGINT NOT NULL,
    last_seq  BIGINT NOT NULL
);
