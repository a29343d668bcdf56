package apply

import (
	"slices"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/hold"
)

// checkOthers checks the objects of each such directory that the plan writes in.
func (p *Planner) checkOthers() error {
	for _, r := range hold.OtherRepos(p.Changeset) {
		writes := slices.ContainsFunc(stage.Below(p.Paths, r.GitDir), func(c *stage.Entry) bool { return c.Repo == r && p.Moves[c.Path] != nil })
		if !writes || p.Syncing {
			continue
		}
		facts, err := hold.StateOf(p.Changeset, r)
		if err == nil && r.Linked() { // its objects arrive with the repository's
			p.Git.extraFacts[r] = facts
		} else if h := p.HistoryFor(r); err == nil {
			_, err = h.Needed(map[string]gitstate.Facts{r.GitDir: facts}, nil, stage.TipsOf(h.HostRefs))
		}
		if err != nil {
			return &stage.GitError{Repo: p.Of.Show(r.GitDir), Err: err}
		}
		p.nameDisplaced(r)
	}
	return nil
}

// StillHas reports whether what was found on the host is the expected version, though
// its node differs. That is so for the index of such a directory once git status has refreshed it.
func (p *draft) StillHas(c *stage.Entry, found, expected stage.Node) bool {
	if c.Role != stage.RoleCarried || c.Path != c.Repo.GitDir+"/index" {
		return p.Host.holds(c.Path, found, expected)
	}
	meaning := func(n stage.Node) string {
		data, _ := p.Read(n, gitstate.MaxIndexSize)
		index, _ := gitstate.ParseIndex(data, c.Repo.Format, nil)
		return index.Meaning
	}
	was := meaning(expected)
	return was != "" && was == meaning(found)
}

// nameDisplaced tells of a ref in conflict by its value, as is done for a known repository.
func (p *Planner) nameDisplaced(r *stage.Repo) {
	for _, c := range stage.Below(p.Paths, r.GitDir+"/refs") {
		if m := p.Moves[c.Path]; m != nil && m.Why != "" {
			m.displaced, _ = gitdata.ParseRef(p.Small(m.From))
		}
	}
}
