package stage

import (
	"slices"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// checkOthers checks the objects of each such directory that the plan writes in.
func (p *planner) checkOthers() error {
	for _, r := range p.otherRepos() {
		writes := slices.ContainsFunc(below(p.changes, r.GitDir), func(c *change) bool { return c.repo == r && p.moves[c.path] != nil })
		if !writes || p.syncing {
			continue
		}
		facts, err := p.stateOf(r)
		if err == nil && r.linked() { // its objects arrive with the repository's
			p.extraFacts[r] = facts
		} else if h := p.historyFor(r); err == nil {
			_, err = h.needed(map[string]gitdata.Facts{r.GitDir: facts}, nil, tipsOf(h.hostRefs))
		}
		if err != nil {
			return &GitError{p.stage.show(r.GitDir), err}
		}
		p.nameDisplaced(r)
	}
	return nil
}

// stillHas reports whether what was found on the host is the expected version, though
// its node differs. That is so for the index of such a directory once git status has refreshed it.
func (p *planner) stillHas(c *change, found, expected node) bool {
	if c.role != roleCarried || c.path != c.repo.GitDir+"/index" {
		return p.host.holds(c.path, found, expected)
	}
	meaning := func(n node) string {
		data, _ := p.read(n, gitdata.MaxIndexSize)
		index, _ := gitdata.ParseIndex(data, c.repo.format, nil)
		return index.Meaning
	}
	was := meaning(expected)
	return was != "" && was == meaning(found)
}

// nameDisplaced tells of a ref in conflict by its value, as is done for a known repository.
func (p *planner) nameDisplaced(r *repo) {
	for _, c := range below(p.changes, r.GitDir+"/refs") {
		if m := p.moves[c.path]; m != nil && m.why != "" {
			m.displaced, _ = gitdata.ParseRef(p.small(m.from))
		}
	}
}
