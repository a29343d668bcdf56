CREATE TABLE attachments (
    digest TEXT PRIMARY KEY,
    body   BLOB
);

-- Public keys only, as proof.EncodeKey writes them.
CREATE TABLE retired_keys (
    key     TEXT PRIMARY KEY,
    retired BIGINT NOT NULL
) WITHOUT ROWID;
