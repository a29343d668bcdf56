-- When each attachment was last stored, so that retention spares one whose event is still on its way.
CREATE TABLE attached (
    digest TEXT PRIMARY KEY,
    at     BIGINT NOT NULL
) WITHOUT ROWID;
