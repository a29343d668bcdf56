package hold

import (
	"cmp"
	"io"
	"io/fs"
	"strings"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/ignore"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/protected"
)

// IgnoreRules returns git's rules for each folder. They are the snapshot's, and none that the run wrote.
func IgnoreRules(w *stage.Changeset) (folder func(dir string) *ignore.Folder) {
	source := &ignore.Source{
		Forest: w.Of.Project.Host,
		ReadFile: func(path string) ([]byte, error) {
			if n := w.Files.Node(path); n.Type == manifest.File {
				return w.Read(n, gitstate.MaxIndexSize)
			}
			return nil, fs.ErrNotExist
		},
		IsDir: func(path string) bool { return w.Files.Node(path).IsDir() },
	}
	folders := map[string]*ignore.Folder{"": source.Top()}
	return func(dir string) *ignore.Folder {
		if folders[dir] == nil {
			folders[dir] = folder(fstree.Parent(dir)).Enter(dir, func(name string) bool { return w.Files.Find(dir+"/"+name) != nil })
		}
		return folders[dir]
	}
}

// judgeIgnored finds the changes that git ignores, and holds those that the user would not expect.
func judgeIgnored(w *stage.Changeset) {
	folder := IgnoreRules(w)
	var staged map[string]bool
	var ignored []*stage.Entry
	for _, c := range w.Paths {
		switch {
		case c.Secret != "" || fstree.Within(c.Path, fstree.Graft):
		case c.Repo != nil:
			c.Ignored = folder(fstree.Parent(c.Repo.GitDir)).Under
		case c.Role == stage.RoleWork && isIgnored(folder(fstree.Parent(c.Path)), c):
			if staged == nil {
				staged = stagedPaths(w)
			}
			// One that the run has staged is shown like any other, but git still cannot bring back what was there.
			c.OnlyCopy = c.Start.IsLeaf()
			if !staged[c.Path] {
				c.Ignored = cmp.Or(folder(fstree.Parent(c.Path)).Under, c.Path)
			}
			if !staged[c.Path] || c.OnlyCopy {
				ignored = append(ignored, c)
			}
		}
	}
	holdIgnored(w, ignored)
}

func isIgnored(in *ignore.Folder, c *stage.Entry) bool {
	for _, side := range [...]stage.Node{c.Start, c.Base, c.New} {
		if side.Exists() && !in.Ignores(c.Path, side.IsDir()) {
			return false
		}
	}
	return !in.Tracks(c.Path)
}

// stagedPaths returns what the run has added to an index, with the folders above.
func stagedPaths(w *stage.Changeset) map[string]bool {
	staged := map[string]bool{}
	for _, f := range w.GitFacts {
		name, isEntry := strings.CutPrefix(f.Key(), stage.KeyIndex)
		if !isEntry || f.Repo == nil || !f.New.Exists() {
			continue
		}
		for path := fstree.Join(f.Repo.WorkTree, name); path != "" && !staged[path]; path = fstree.Parent(path) {
			staged[path] = true
		}
	}
	return staged
}

func holdIgnored(w *stage.Changeset, ignored []*stage.Entry) {
	var leaves []*stage.Entry
	var list []protected.IgnoredChange
	for _, c := range ignored {
		if c.Differs() && (c.Base.IsLeaf() || c.New.IsLeaf()) {
			leaves, list = append(leaves, c), append(list, protected.IgnoredChange{Path: c.Path, Existed: c.Base.IsLeaf(), Exists: c.New.IsLeaf()})
		}
	}
	if len(list) == 0 {
		return
	}
	for i, verdict := range protected.JudgeIgnored(list, bothSides{w}) {
		leaves[i].Held, leaves[i].Pkg = cmp.Or(leaves[i].Held, verdict.Held), verdict.Package
	}
}

// IsMadeByTools reports whether an ignored file is one that a build or a test run would make again.
func IsMadeByTools(w *stage.Changeset, c *stage.Entry) bool {
	if c.Ignored == "" || c.Held != "" || c.Role != stage.RoleWork {
		return false
	}
	verdict := protected.JudgeIgnored([]protected.IgnoredChange{{Path: c.Path, Existed: true, Exists: c.New.IsLeaf()}}, bothSides{w})[0]
	return verdict == protected.Verdict{}
}

// bothSides is the workspace before and after the run's unapplied changes.
type bothSides struct{ *stage.Changeset }

func (b bothSides) Before(path string, limit int) []byte {
	if c := b.ByPath[path]; c != nil {
		return beginning(b.Changeset, path, c.Base, limit)
	}
	return b.unchanged(path, limit)
}

func (b bothSides) After(path string, limit int) []byte {
	if c := b.ByPath[path]; c != nil {
		return beginning(b.Changeset, path, c.New, limit)
	}
	return b.unchanged(path, limit)
}

func (b bothSides) Existed(path string) bool {
	if c := b.ByPath[path]; c != nil {
		return c.Base.Exists()
	}
	return b.HadAt(path)
}

func (b bothSides) unchanged(path string, limit int) []byte {
	if b.PartOf(path) != "" {
		return beginning(b.Changeset, path, stage.Node{Type: manifest.File, Flags: manifest.Unread}, limit)
	}
	return beginning(b.Changeset, path, b.Files.Node(path), limit)
}

// beginning returns the first bytes of a file, from the host if they were not stored.
func beginning(w *stage.Changeset, path string, n stage.Node, limit int) []byte {
	var file io.ReadCloser
	var err error
	switch {
	case n.Type != manifest.File:
		return nil
	case n.Readable():
		file, err = w.Store.Get(n.Digest)
	default:
		file, err = w.Of.OpenOnHost(path)
	}
	if err != nil {
		return nil
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, int64(limit)))
	return data
}
