package stage

import (
	"cmp"
	"io"
	"io/fs"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/ignore"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/protected"
)

// ignoreRules returns git's rules for each folder. They are the snapshot's, and none that the run wrote.
func (w *work) ignoreRules() (folder func(dir string) *ignore.Folder) {
	source := &ignore.Source{
		Forest: w.stage.project.Host,
		ReadFile: func(path string) ([]byte, error) {
			if n := w.files.Node(path); n.Type == manifest.File {
				return w.read(n, gitdata.MaxIndexSize)
			}
			return nil, fs.ErrNotExist
		},
		IsDir: func(path string) bool { return w.files.Node(path).IsDir() },
	}
	folders := map[string]*ignore.Folder{"": source.Top()}
	return func(dir string) *ignore.Folder {
		if folders[dir] == nil {
			folders[dir] = folder(fstree.Parent(dir)).Enter(dir, func(name string) bool { return w.files.Find(dir+"/"+name) != nil })
		}
		return folders[dir]
	}
}

// judgeIgnored finds the changes that git ignores, and holds those that the user would not expect.
func (w *work) judgeIgnored() {
	folder := w.ignoreRules()
	var staged map[string]bool
	var ignored []*change
	for _, c := range w.changes {
		switch {
		case c.secret != "" || fstree.Within(c.path, fstree.Graft):
		case c.repo != nil:
			c.ignored = folder(fstree.Parent(c.repo.GitDir)).Under
		case c.role == roleWork && isIgnored(folder(fstree.Parent(c.path)), c):
			if staged == nil {
				staged = w.stagedPaths()
			}
			// One that the run has staged is shown like any other, but git still cannot bring back what was there.
			c.onlyCopy = c.start.IsLeaf()
			if !staged[c.path] {
				c.ignored = cmp.Or(folder(fstree.Parent(c.path)).Under, c.path)
			}
			if !staged[c.path] || c.onlyCopy {
				ignored = append(ignored, c)
			}
		}
	}
	w.holdIgnored(ignored)
}

func isIgnored(in *ignore.Folder, c *change) bool {
	for _, side := range [...]node{c.start, c.base, c.new} {
		if side.Exists() && !in.Ignores(c.path, side.IsDir()) {
			return false
		}
	}
	return !in.Tracks(c.path)
}

// stagedPaths returns what the run has added to an index, with the folders above.
func (w *work) stagedPaths() map[string]bool {
	staged := map[string]bool{}
	for _, f := range w.facts {
		name, isEntry := strings.CutPrefix(f.key(), keyIndex)
		if !isEntry || f.repo == nil || !f.new.Exists() {
			continue
		}
		for path := fstree.Join(f.repo.WorkTree, name); path != "" && !staged[path]; path = fstree.Parent(path) {
			staged[path] = true
		}
	}
	return staged
}

func (w *work) holdIgnored(ignored []*change) {
	var leaves []*change
	var list []protected.IgnoredChange
	for _, c := range ignored {
		if c.differs() && (c.base.IsLeaf() || c.new.IsLeaf()) {
			leaves, list = append(leaves, c), append(list, protected.IgnoredChange{Path: c.path, Existed: c.base.IsLeaf(), Exists: c.new.IsLeaf()})
		}
	}
	if len(list) == 0 {
		return
	}
	for i, verdict := range protected.JudgeIgnored(list, bothSides{w}) {
		leaves[i].held, leaves[i].pkg = cmp.Or(leaves[i].held, verdict.Held), verdict.Package
	}
}

// isMadeByTools reports whether an ignored file is one that a build or a test run would make again.
func (w *work) isMadeByTools(c *change) bool {
	if c.ignored == "" || c.held != "" || c.role != roleWork {
		return false
	}
	verdict := protected.JudgeIgnored([]protected.IgnoredChange{{Path: c.path, Existed: true, Exists: c.new.IsLeaf()}}, bothSides{w})[0]
	return verdict == protected.Verdict{}
}

// bothSides is the workspace before and after the run's unapplied changes.
type bothSides struct{ *work }

func (b bothSides) Before(path string, limit int) []byte {
	if c := b.byPath[path]; c != nil {
		return b.beginning(path, c.base, limit)
	}
	return b.unchanged(path, limit)
}

func (b bothSides) After(path string, limit int) []byte {
	if c := b.byPath[path]; c != nil {
		return b.beginning(path, c.new, limit)
	}
	return b.unchanged(path, limit)
}

func (b bothSides) Existed(path string) bool {
	if c := b.byPath[path]; c != nil {
		return c.base.Exists()
	}
	return b.hadAt(path)
}

func (b bothSides) unchanged(path string, limit int) []byte {
	if b.partOf(path) != "" {
		return b.beginning(path, node{Type: manifest.File, Flags: manifest.Unread}, limit)
	}
	return b.beginning(path, b.files.Node(path), limit)
}

// beginning returns the first bytes of a file, from the host if they were not stored.
func (w *work) beginning(path string, n node, limit int) []byte {
	var file io.ReadCloser
	var err error
	switch {
	case n.Type != manifest.File:
		return nil
	case n.Readable():
		file, err = w.store.Get(n.Digest)
	default:
		file, err = w.stage.openOnHost(path)
	}
	if err != nil {
		return nil
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, int64(limit)))
	return data
}
