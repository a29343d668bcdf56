ALTER TABLE runs ADD COLUMN actor TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN host TEXT COLLATE "C" NOT NULL DEFAULT '';
UPDATE runs SET actor = coalesce(body::json ->> 'actor', '');
DROP INDEX runs_by_start;
CREATE INDEX runs_by_start ON runs (started, id) WHERE id <> '';
CREATE INDEX runs_of_actor ON runs (actor, started, id);
CREATE INDEX runs_of_state ON runs (state, started, id);
CREATE INDEX runs_of_tenant ON runs (tenant, started, id);
CREATE INDEX runs_of_tenant_state ON runs (tenant, state, started, id);
