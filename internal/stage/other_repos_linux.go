package stage

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// The git directories here are those that the snapshot does not have: ones that
// the run made, and ones in a part. They arrive as files, once found sound.

// otherRepos lists those with changes that wait.
func (w *work) otherRepos() (repos []*repo) {
	for _, c := range w.changes {
		if r := c.repo; r != nil && !r.known && r.held == "" && c.role == roleCarried && c.differs() && !slices.Contains(repos, r) {
			repos = append(repos, r)
		}
	}
	return repos
}

// stateOf returns the refs and the index of such a directory.
func (w *work) stateOf(r *repo) (gitdata.Facts, error) {
	facts, malformed, err := gitdata.ReadRefs(w.runDir(r.GitDir), r.format)
	if err != nil {
		return nil, err
	} else if len(malformed) > 0 {
		return nil, fmt.Errorf("%q is not a valid ref", malformed[0])
	}
	index, err := gitdata.ReadIndex(w.runDir(r.GitDir), r.format)
	for key, value := range index {
		facts[key] = value
	}
	return facts, err
}

// judgeOther holds the whole directory if it is unsound, or if git would write a held file from it.
func (w *work) judgeOther(r *repo) {
	why := w.whyOtherIsHeld(r)
	if why == "" && r.linked() {
		w.excuse(r, "", w.runHead(r).commit)
	}
	for _, c := range w.changes {
		if c.repo == r && c.role == roleCarried {
			c.held = cmp.Or(c.held, why)
		}
	}
}

func (w *work) whyOtherIsHeld(r *repo) string {
	facts, err := w.stateOf(r)
	if err != nil {
		return "git could not read this repository: " + err.Error()
	}
	h, commit := w.historyFor(r), w.runHead(r).commit
	files, err := h.filesOf(commit)
	if err != nil {
		return "git could not read this repository: " + err.Error()
	} else if !r.HasWorkTree {
		return ""
	}
	isHeld := func(name string, file gitdata.File) bool {
		c := w.byPath[fstree.Join(r.WorkTree, name)]
		if w.heldIn([]string{r.WorkTree}, name, file.Mode == gitdata.ModeLink) == "" || r.linked() && file == files[name] {
			return false
		}
		return c != nil && c.differs() || !h.isAsCommitted(w.node(fstree.Join(r.WorkTree, name)), file) && w.partOf(r.GitDir) == ""
	}
	var held []string
	if r.linked() {
		held = slices.Clone(h.heldBy(commit))
	}
	for name, file := range files {
		if isHeld(name, file) {
			held = append(held, name)
		}
	}
	for key, value := range facts {
		name, isEntry := strings.CutPrefix(key, keyIndex)
		if isEntry && slices.ContainsFunc(gitdata.IndexFiles(value), func(file gitdata.File) bool { return isHeld(name, file) }) {
			held = append(held, name)
		}
	}
	if len(held) > 0 {
		return "a checkout from this repository would write the held file " + slices.Min(held)
	}
	return ""
}
