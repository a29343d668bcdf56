CREATE TABLE attachments (
    digest TEXT COLLATE "C" PRIMARY KEY,
    body   BYTEA
);
CREATE TABLE retired_keys (
    key     TEXT COLLATE "C" PRIMARY KEY,
    retired BIGINT NOT NULL
);
