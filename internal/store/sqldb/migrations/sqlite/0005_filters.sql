ALTER TABLE runs ADD COLUMN actor TEXT NOT NULL DEFAULT '';

-- In a shared store, the state folder that holds the run's locks and its stage.
ALTER TABLE runs ADD COLUMN host TEXT NOT NULL DEFAULT '';

UPDATE runs SET actor = coalesce(body ->> 'actor', '');

-- Each filter of the run list reads its page off one index, in order.
DROP INDEX runs_by_start;
CREATE INDEX runs_by_start ON runs (started, id) WHERE id <> ''; -- always true, and only a list with no filter says so
CREATE INDEX runs_of_actor ON runs (actor, started, id);
CREATE INDEX runs_of_state ON runs (state, started, id);
CREATE INDEX runs_of_tenant ON runs (tenant, started, id);
CREATE INDEX runs_of_tenant_state ON runs (tenant, state, started, id);
