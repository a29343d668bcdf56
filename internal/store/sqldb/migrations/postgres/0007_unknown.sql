CREATE INDEX actions_unknown ON actions (id) WHERE status = 'unknown';
CREATE TABLE latest_writes (
    name     TEXT COLLATE "C" PRIMARY KEY,
    latest   TEXT COLLATE "C" NOT NULL,
    previous TEXT COLLATE "C" NOT NULL
);
ALTER TABLE events ADD COLUMN private TEXT COLLATE "C" NOT NULL DEFAULT '';
