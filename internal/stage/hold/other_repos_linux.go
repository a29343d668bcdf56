package hold

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
)

// The git directories here are those that the snapshot does not have: ones that
// the run made, and ones in a part. They arrive as files, once found sound.

// OtherRepos lists those with changes that wait.
func OtherRepos(w *stage.Changeset) (repos []*stage.Repo) {
	for _, c := range w.Paths {
		if r := c.Repo; r != nil && !r.Known && r.Held == "" && c.Role == stage.RoleCarried && c.Differs() && !slices.Contains(repos, r) {
			repos = append(repos, r)
		}
	}
	return repos
}

// StateOf returns the refs and the index of such a directory.
func StateOf(w *stage.Changeset, r *stage.Repo) (gitstate.Facts, error) {
	facts, malformed, err := gitstate.ReadRefs(w.RunDir(r.GitDir), r.Format)
	if err != nil {
		return nil, err
	} else if len(malformed) > 0 {
		return nil, fmt.Errorf("%q is not a valid ref", malformed[0])
	}
	index, err := gitstate.ReadIndex(w.RunDir(r.GitDir), r.Format)
	maps.Copy(facts, index)
	return facts, err
}

// judgeOther holds the whole directory if it is unsound, or if git would write a held file from it.
func judgeOther(w *stage.Changeset, r *stage.Repo) {
	why := whyOtherIsHeld(w, r)
	if why == "" && r.Linked() {
		excuse(w, r, "", w.RunHead(r).Commit)
	}
	for _, c := range w.Paths {
		if c.Repo == r && c.Role == stage.RoleCarried {
			c.Held = cmp.Or(c.Held, why)
		}
	}
}

func whyOtherIsHeld(w *stage.Changeset, r *stage.Repo) string {
	facts, err := StateOf(w, r)
	if err != nil {
		return "git could not read this repository: " + err.Error()
	}
	h, commit := w.HistoryFor(r), w.RunHead(r).Commit
	files, err := h.FilesOf(commit)
	if err != nil {
		return "git could not read this repository: " + err.Error()
	} else if !r.HasWorkTree {
		return ""
	}
	isHeld := func(name string, file gitdata.File) bool {
		c := w.ByPath[fstree.Join(r.WorkTree, name)]
		if HeldIn(w, []string{r.WorkTree}, name, file.Mode == gitdata.ModeLink) == "" || r.Linked() && file == files[name] {
			return false
		}
		return c != nil && c.Differs() || !h.IsAsCommitted(w.NodeAt(fstree.Join(r.WorkTree, name)), file) && w.PartOf(r.GitDir) == ""
	}
	var held []string
	if r.Linked() {
		held = slices.Clone(HeldBy(h, commit))
	}
	for name, file := range files {
		if isHeld(name, file) {
			held = append(held, name)
		}
	}
	for key, value := range facts {
		name, isEntry := strings.CutPrefix(key, stage.KeyIndex)
		if isEntry && slices.ContainsFunc(gitstate.IndexFiles(value), func(file gitdata.File) bool { return isHeld(name, file) }) {
			held = append(held, name)
		}
	}
	if len(held) > 0 {
		return "a checkout from this repository would write the held file " + slices.Min(held)
	}
	return ""
}
