CREATE INDEX actions_unknown ON actions (id) WHERE status = 'unknown';
CREATE TABLE latest_writes (
    name     TEXT COLLATE "C" PRIMARY KEY,
    latest   TEXT COLLATE "C" NOT NULL,
    previous TEXT COLLATE "C" NOT NULL
);
ALTER TABLE events ADD COLUMN private TEXT COLLATE "C" NOT NULL DEFAULT '';
CREATE TABLE sandboxes (
    id        TEXT COLLATE "C" PRIMARY KEY,
    service   TEXT COLLATE "C" NOT NULL,
    tenant    TEXT COLLATE "C" NOT NULL,
    owner     TEXT COLLATE "C" NOT NULL,
    name      TEXT COLLATE "C" NOT NULL,
    state     TEXT COLLATE "C" NOT NULL,
    worker    TEXT COLLATE "C" NOT NULL,
    claim     TEXT COLLATE "C" NOT NULL,
    disk      TEXT COLLATE "C" NOT NULL,
    workspace TEXT COLLATE "C" NOT NULL,
    opened    BIGINT NOT NULL,
    due       BIGINT NOT NULL,
    body      TEXT COLLATE "C" NOT NULL
);
CREATE INDEX sandboxes_by_tenant ON sandboxes (tenant, state);
CREATE INDEX sandboxes_by_worker ON sandboxes (worker);
CREATE INDEX sandboxes_by_due ON sandboxes (due);
CREATE INDEX sandboxes_by_owner ON sandboxes (owner);
CREATE TABLE sandbox_usage (
    tenant TEXT COLLATE "C" NOT NULL,
    day    BIGINT NOT NULL,
    worker TEXT COLLATE "C" NOT NULL,
    cpu    BIGINT NOT NULL,
    memory BIGINT NOT NULL,
    seen   BIGINT NOT NULL,
    PRIMARY KEY (tenant, day, worker)
);
