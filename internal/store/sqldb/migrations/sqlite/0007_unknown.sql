CREATE INDEX actions_unknown ON actions (id) WHERE status = 'unknown';

-- The last two writes that were sent by one caller, or on one turn. Only those that are asked about have a row.
CREATE TABLE latest_writes (
    name     TEXT PRIMARY KEY,
    latest   TEXT NOT NULL,
    previous TEXT NOT NULL
) WITHOUT ROWID;

-- The text that an event binds by a salted digest, and that a proof has only if it is disclosed.
ALTER TABLE events ADD COLUMN private TEXT NOT NULL DEFAULT '';

-- The disposable sandboxes that are not closed.
CREATE TABLE sandboxes (
    id        TEXT PRIMARY KEY,
    service   TEXT NOT NULL,
    tenant    TEXT NOT NULL,
    owner     TEXT NOT NULL,
    name      TEXT NOT NULL,
    state     TEXT NOT NULL,
    worker    TEXT NOT NULL,
    claim     TEXT NOT NULL,
    disk      TEXT NOT NULL,
    workspace TEXT NOT NULL,
    opened    INTEGER NOT NULL,
    due       INTEGER NOT NULL,
    body      TEXT NOT NULL
);
CREATE INDEX sandboxes_by_tenant ON sandboxes (tenant, state);
CREATE INDEX sandboxes_by_worker ON sandboxes (worker);
CREATE INDEX sandboxes_by_due ON sandboxes (due);
CREATE INDEX sandboxes_by_owner ON sandboxes (owner);

-- What the sandboxes of a tenant with a quota have used, by day and by the process that measured it.
CREATE TABLE sandbox_usage (
    tenant TEXT NOT NULL,
    day    INTEGER NOT NULL,
    worker TEXT NOT NULL,
    cpu    INTEGER NOT NULL,
    memory INTEGER NOT NULL,
    seen   INTEGER NOT NULL,
    PRIMARY KEY (tenant, day, worker)
);
