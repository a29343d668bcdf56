CREATE TABLE attached (
    digest TEXT COLLATE "C" PRIMARY KEY,
    at     BIGINT NOT NULL
);
