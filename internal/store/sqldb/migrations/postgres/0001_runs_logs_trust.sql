-- The SQLite migration of the same name explains each table. COLLATE "C" makes ranges of ids and names go by bytes.
CREATE TABLE runs (
    id        TEXT COLLATE "C" PRIMARY KEY,
    workspace TEXT COLLATE "C" NOT NULL,
    state     TEXT COLLATE "C" NOT NULL,
    started   BIGINT NOT NULL,
    ended     BIGINT NOT NULL,
    body      TEXT COLLATE "C" NOT NULL
);
CREATE INDEX runs_by_start ON runs (started);
CREATE INDEX runs_by_workspace ON runs (workspace, started);
CREATE TABLE logs (
    id         TEXT COLLATE "C" PRIMARY KEY,
    size       BIGINT NOT NULL,
    frontier   BYTEA,
    checkpoint TEXT COLLATE "C" NOT NULL
);
CREATE TABLE events (
    log  TEXT COLLATE "C" NOT NULL,
    seq  BIGINT NOT NULL,
    body TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (log, seq)
);
CREATE TABLE trust (
    path   TEXT COLLATE "C" PRIMARY KEY,
    digest TEXT COLLATE "C" NOT NULL,
    body   TEXT COLLATE "C" NOT NULL
);
INSERT INTO logs (id, size, checkpoint) VALUES ('site', 0, '');
