ALTER TABLE runs ADD COLUMN parent TEXT NOT NULL DEFAULT '';

CREATE INDEX runs_by_parent ON runs (state, parent) WHERE parent <> '';
