package stage

import (
	"maps"
	"slices"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// inspectIndexes finds the held paths whose index entries change, since a checkout writes files from the index.
func (c *capture) inspectIndexes() error {
	for _, e := range c.next.Entries {
		e.Indexed = IndexUpdate{}
		if e.Role != roleIndex || e.New.Type != typeFile {
			continue
		}
		e.Indexed = c.inspectIndex(e)
		if prior := c.prior[e.At]; prior != nil && prior.Done != nil { // the host's index has these by now
			e.Indexed.Held = union(e.Indexed.Held, prior.Indexed.Held)
		}
	}
	return nil
}

func (c *capture) inspectIndex(e *entry) (u IndexUpdate) {
	// If the host's index cannot be read, every entry counts as new.
	data, _ := c.hosts[e.At.Tree].ReadFile(e.At.Rel, gitdata.MaxIndexSize)
	before, _, _ := gitdata.IndexEntries(data, e.Format)
	after, index, err := gitdata.IndexEntries(c.view(e.At, gitdata.MaxIndexSize), e.Format)
	if err != nil {
		u.Incomplete = err.Error()
	} else if index.Split {
		u.Incomplete = "it is a split index"
	}
	prefix := c.workTree(c.repos[e.repo()])
	isHeld, found := c.heldBelow(prefix), map[string]bool{}
	for _, side := range []map[string]gitdata.IndexEntry{before, after} {
		for path, staged := range side {
			switch {
			case path == "" || before[path] == after[path]:
			case after[path].Folder:
				u.Incomplete = "it is a sparse index, and a whole folder in it has changed"
			case isHeld(path, staged.Link):
				found[fstree.Join(prefix, path)] = true
			}
		}
	}
	u.Held = slices.Sorted(maps.Keys(found))
	return u
}

// Indexes lists the git indexes whose entries for held paths change, or may.
func (s *Stage) Indexes() ([]IndexUpdate, error) {
	m, err := s.captured()
	if err != nil {
		return nil, err
	}
	return s.indexUpdates(m.Entries), nil
}

func (s *Stage) indexUpdates(entries []*entry) (updates []IndexUpdate) {
	for _, e := range entries {
		if u := e.Indexed; e.Secret == "" && (len(u.Held) > 0 || u.Incomplete != "") {
			u.Repo = s.display(e.repo())
			updates = append(updates, u)
		}
	}
	return updates
}
