-- Times are nanoseconds since 1970, or 0. Text is escaped by proof.Escape.

CREATE TABLE runs (
    id        TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    state     TEXT NOT NULL,
    started   BIGINT NOT NULL,
    ended     BIGINT NOT NULL,
    body      TEXT NOT NULL
);

CREATE INDEX runs_by_start ON runs (started);

CREATE INDEX runs_by_workspace ON runs (workspace, started);

CREATE TABLE logs (
    id         TEXT PRIMARY KEY,
    size       BIGINT NOT NULL,
    frontier   BLOB,
    checkpoint TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE events (
    log  TEXT NOT NULL,
    seq  BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (log, seq)
) WITHOUT ROWID;

CREATE TABLE trust (
    path   TEXT PRIMARY KEY,
    digest TEXT NOT NULL,
    body   TEXT NOT NULL
) WITHOUT ROWID;

INSERT INTO logs (id, size, checkpoint) VALUES ('site', 0, '');
