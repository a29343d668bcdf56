package stage

import (
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// readIndex returns the zero Index for anything that is not one.
func readIndex(r *fstree.Root, rel string, format gitdata.Format) gitdata.Index {
	data, _ := r.ReadFile(rel, gitdata.MaxIndexSize)
	index, _ := gitdata.ParseIndex(data, format, nil)
	return index
}

// judgeIndex compares indexes by their entries, because git status rewrites
// the file on either side without changing what is staged.
func (c *capture) judgeIndex(e *entry, r *repo) (role, string) {
	if e.New.exists() {
		if e.New.Meaning = readIndex(c.staged[e.At.Tree], e.At.Rel, r.format).Meaning; e.New.Meaning == "" {
			return rolePrivate, "it is not a valid git index"
		}
	}
	e.Relink, e.Format = false, r.format
	if c.prior[e.At] != nil || e.Base.Type != typeFile {
		return roleIndex, ""
	}
	host := readIndex(c.hosts[e.At.Tree], e.At.Rel, r.format)
	e.Base.Meaning = host.Meaning
	if e.Stale == "" {
		return roleIndex, ""
	}
	switch start := c.startMeaning(r); {
	case start != "" && start == e.New.Meaning:
		return roleScratch, ""
	case start != "" && start == host.Meaning, start == "" && c.stagesNothing(r, host):
		e.Stale = ""
	}
	return roleIndex, ""
}

// startMeaning is "" if the index at the start is not known.
func (c *capture) startMeaning(r *repo) string {
	index, _ := gitdata.ParseIndex(c.startIndex(c.stage.hostPath(r.at)), r.format, nil)
	return index.Meaning
}

// stagesNothing reports whether the host's index equals a HEAD that has not
// moved during the run, so that replacing it loses nothing.
func (c *capture) stagesNothing(r *repo, index gitdata.Index) bool {
	host := c.hosts[r.at.Tree]
	moved := r.at.join("HEAD")
	head := looseRef(host, moved.Rel)
	if name, ok := strings.CutPrefix(head, "ref: "); ok {
		if c.editedOnHost(moved) {
			return false
		}
		moved = r.common.join(name)
		head = hostRef(host, r.common.Rel, name, packedRefs(host, r.common.Rel))
	}
	store := gitdata.NewStore(r.format, historyBudget, objectFolder(host, r.common.join("objects").Rel))
	defer store.Close()
	tree, err := store.TreeOf(head)
	return err == nil && tree == index.Tree && !c.editedOnHost(moved)
}

func (c *capture) editedOnHost(at place) bool {
	st, err := c.hosts[at.Tree].Lstat(at.Rel)
	return err != nil || st.Ctim.Nano() > c.stage.startOf(at)
}
