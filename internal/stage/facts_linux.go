package stage

import (
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// The keys of facts, beside those of refs.
const (
	keyHead   = "HEAD"
	keyIndex  = "index/" // then a path
	keyStash  = "stash/" // then a commit
	keyBroken = "broken" // says why the run's refs or index could not be read
	keyCommit = "commit" // only in the record of what was applied; see baseCommit
)

// isProgressKey reports whether a fact is a ref that a rebase, a bisection or the like keeps while it lasts.
func isProgressKey(key string) bool {
	return strings.HasPrefix(key, "refs/bisect/") || strings.HasPrefix(key, "refs/rewritten/") || !strings.Contains(key, "/") && key != keyHead && key != keyBroken
}

// movesForward reports whether a ref at a later commit has all that it had at an earlier one. A tag does not.
func movesForward(key string) bool {
	return strings.HasPrefix(key, branches) || strings.HasPrefix(key, "refs/remotes/")
}

// diskDir is a git directory in a tree on disk.
type diskDir struct {
	root *fstree.Root
	dir  string
}

func (d diskDir) ReadFile(name string) ([]byte, error) {
	return snapshot.ReadRegular(d.root, fstree.Join(d.dir, name), gitdata.MaxIndexSize)
}

func (d diskDir) Walk(folder string) (names []string, err error) {
	if strings.Count(folder, "/") > MaxDepth {
		return nil, nil
	}
	entries, err := d.root.List(fstree.Join(d.dir, folder))
	for _, e := range entries {
		name := fstree.Join(folder, e.Name)
		switch {
		case err != nil || e.Link || strings.HasPrefix(e.Name, "."):
		case e.Dir:
			var more []string
			more, err = d.Walk(name)
			names = append(names, more...)
		default:
			names = append(names, name)
		}
	}
	return names, err
}

// manifestDir is a git directory in a manifest.
type manifestDir struct {
	work  *work
	files manifest.Manifest
	dir   string
}

func (d manifestDir) ReadFile(name string) ([]byte, error) {
	n := d.files.Node(fstree.Join(d.dir, name))
	if !n.Readable() {
		return nil, fs.ErrNotExist
	}
	return d.work.read(n, gitdata.MaxIndexSize)
}

func (d manifestDir) Walk(folder string) (names []string, _ error) {
	for _, e := range d.files.Below(fstree.Join(d.dir, folder)) {
		if e.Readable() {
			names = append(names, fstree.Below(e.Path, d.dir))
		}
	}
	return names, nil
}

func (w *work) startDir(gitDir string) gitdata.Dir { return manifestDir{w, w.files, gitDir} }

// startRefs returns HEAD, the refs and the stash of a known git directory, as the snapshot has them.
func (w *work) startRefs(r *repo) gitdata.Facts {
	if r.startRefs == nil {
		r.startRefs = gitdata.Facts{}
		refs, _, _ := gitdata.ReadRefs(w.startDir(r.GitDir), r.format) // what the user's git cannot read, it does not have
		maps.Copy(r.startRefs, refs)
	}
	return r.startRefs
}

func (w *work) startIndex(r *repo) gitdata.Facts {
	if r.startIndex == nil {
		r.startIndex, _ = gitdata.ReadIndex(w.startDir(r.GitDir), r.format)
		if r.startIndex == nil {
			r.startIndex = gitdata.Facts{}
		}
	}
	return r.startIndex
}

func (w *work) startFact(gitDir, key string) string {
	r := w.repos[gitDir]
	switch {
	case r == nil || !r.known:
		return ""
	case strings.HasPrefix(key, keyIndex):
		return w.startIndex(r)[key]
	}
	return w.startRefs(r)[key]
}

// A factSide picks the value of a fact before the run's unapplied change, or after it.
type factSide func(*change) string

func baseValue(f *change) string { return f.base.Target }
func runValue(f *change) string  { return f.new.Target }

func (w *work) fact(gitDir, key string, side factSide) string {
	if f := w.byPath[factPath(gitDir, key)]; f != nil {
		return side(f)
	}
	return w.startFact(gitDir, key)
}

func (w *work) head(r *repo, side factSide) head {
	return headOf(w.fact(r.GitDir, keyHead, side), func(name string) string { return w.fact(r.Common, name, side) })
}

// baseHead returns what was checked out when the run's unapplied changes began.
func (w *work) baseHead(r *repo) head {
	h := w.head(r, baseValue)
	if w.records != nil {
		h.commit = w.baseCommit(r).base.Target
	}
	return h
}

// baseCommit describes, as a change, the commit that the run's unapplied files and index begin from.
// That is the snapshot's, until an apply brings HEAD, index and files to a later one. The refs
// cannot tell it, as a branch also arrives without its files when the user is on another.
func (w *work) baseCommit(r *repo) *change {
	start := valueNode(headOf(w.startFact(r.GitDir, keyHead), func(name string) string { return w.startFact(r.Common, name) }).commit)
	c := &change{path: factPath(r.GitDir, keyCommit), start: start, origin: start, base: start}
	c.done = w.records[c.path]
	if c.done.movesBase(w.Epoch, start) {
		c.base = c.done.run
	}
	return c
}

// sameFact reports whether two values of a fact mean the same. An entry of the stash is
// named by its commit, and its value only says where it goes among the others.
func sameFact(key, a, b string) bool {
	return a == b || strings.HasPrefix(key, keyStash) && a != "" && b != ""
}

// factsOf returns the facts of one git directory that are listed, whether or not they wait.
func (w *work) factsOf(r *repo) []*change {
	return slices.DeleteFunc(slices.Clone(w.facts), func(f *change) bool { return f.repo != r })
}

// A touchedRepo says which of the files that hold a git directory's state the run has changed.
type touchedRepo struct {
	*repo
	refs, index bool
}

func (w *work) touchedRepos() (all []touchedRepo) {
	for _, r := range w.known {
		t := touchedRepo{repo: r}
		for _, ch := range below(w.changes, r.GitDir) {
			name := fstree.Below(ch.path, r.GitDir)
			if ch.repo == r && gitdata.IsStateFile(name) && !ch.start.Same(ch.new) {
				isIndex := name == "index" || strings.HasPrefix(name, "sharedindex.")
				t.refs, t.index = t.refs || !isIndex, t.index || isIndex
			}
		}
		all = append(all, t)
	}
	return all
}

// appendFacts turns the changes to those files into facts.
func (c *capture) appendFacts(all []*change, t touchedRepo) []*change {
	r, was := t.repo, c.was
	dir, facts := diskDir{c.own, r.GitDir}, map[string]*change{}
	fact := func(key, start, now string) *change {
		return &change{path: factPath(r.GitDir, key), start: valueNode(start), origin: valueNode(start), new: valueNode(now)}
	}
	note := func(key, start, now string) { facts[key] = fact(key, start, now) }
	if t.refs {
		start := was.startRefs(r)
		now, malformed, err := gitdata.ReadRefs(dir, r.format)
		if err != nil || now[keyHead] == "" || usesReftable(dir) != usesReftable(was.startDir(r.GitDir)) {
			note(keyBroken, "", "its refs cannot be read")
			now = start
		}
		for _, key := range union(keysOf(start), keysOf(now)) {
			if !sameFact(key, start[key], now[key]) {
				note(key, start[key], now[key])
			}
		}
		for _, name := range malformed {
			if name == "logs/refs/stash" || name == "refs/stash" {
				maps.DeleteFunc(facts, func(key string, _ *change) bool { return strings.HasPrefix(key, keyStash) })
			}
			note(name, start[name], start[name])
			facts[name].skip = "it is not a valid git ref"
		}
	}
	inherited := map[string]*change{} // what a sync found in conflict
	for _, prior := range was.facts {
		if gitDir, key := splitFact(prior.path); gitDir == r.GitDir && !prior.origin.Same(prior.start) {
			inherited[key] = prior
		}
	}
	keep := func(key string, f *change) {
		if prior := inherited[key]; prior != nil {
			f.origin = prior.origin
			delete(inherited, key)
		}
		all = append(all, f)
	}
	if t.index {
		err := gitdata.DiffIndexes(was.startDir(r.GitDir), dir, r.format, func(key, start, now string) { keep(key, fact(key, start, now)) })
		if err != nil {
			note(keyBroken, "", "its index cannot be read")
		}
	}
	if broken := facts[keyBroken]; broken != nil {
		broken.start, broken.origin, broken.skip = broken.new, broken.new, broken.new.Target
	}
	for key, f := range facts {
		keep(key, f)
	}
	for key, prior := range inherited {
		keep(key, fact(key, prior.start.Target, prior.start.Target))
	}
	return all
}

func usesReftable(d gitdata.Dir) bool {
	_, err := d.ReadFile("reftable/tables.list")
	return err == nil
}

func shortName(ref string) string { return strings.TrimPrefix(ref, branches) }
