package stage

import (
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// The keys of facts, beside those of refs.
const (
	KeyHead   = "HEAD"
	KeyIndex  = "index/" // then a path
	KeyStash  = "stash/" // then a commit
	KeyBroken = "broken" // says why the run's refs or index could not be read
	keyCommit = "commit" // only in the record of what was applied; see baseCommit
)

// IsProgressKey reports whether a fact is a ref that a rebase, a bisection or the like keeps while it lasts.
func IsProgressKey(key string) bool {
	return strings.HasPrefix(key, "refs/bisect/") || strings.HasPrefix(key, "refs/rewritten/") || !strings.Contains(key, "/") && key != KeyHead && key != KeyBroken
}

// MovesForward reports whether a ref at a later commit has all that it had at an earlier one. A tag does not.
func MovesForward(key string) bool {
	return strings.HasPrefix(key, Branches) || strings.HasPrefix(key, "refs/remotes/")
}

// DiskDir is a git directory in a tree on disk.
type DiskDir struct {
	Root *fstree.Root
	Dir  string
}

func (d DiskDir) ReadFile(name string) ([]byte, error) {
	return snapshot.ReadRegular(d.Root, fstree.Join(d.Dir, name), gitstate.MaxIndexSize)
}

func (d DiskDir) Walk(folder string) (names []string, err error) {
	if strings.Count(folder, "/") > MaxDepth {
		return nil, nil
	}
	entries, err := d.Root.List(fstree.Join(d.Dir, folder))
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

// ManifestDir is a git directory in a manifest.
type ManifestDir struct {
	Work  *Changeset
	Files manifest.Manifest
	Dir   string
}

func (d ManifestDir) ReadFile(name string) ([]byte, error) {
	n := d.Files.Node(fstree.Join(d.Dir, name))
	if !n.Readable() {
		return nil, fs.ErrNotExist
	}
	return d.Work.Read(n, gitstate.MaxIndexSize)
}

func (d ManifestDir) Walk(folder string) (names []string, _ error) {
	for _, e := range d.Files.Below(fstree.Join(d.Dir, folder)) {
		if e.Readable() {
			names = append(names, fstree.Below(e.Path, d.Dir))
		}
	}
	return names, nil
}

// StartDir reads a git directory as the snapshot has it.
func (w *Changeset) StartDir(gitDir string) gitstate.Dir { return ManifestDir{w, w.Files, gitDir} }

// StartRefs returns HEAD, the refs and the stash of a known git directory, as the snapshot has them.
func (w *Changeset) StartRefs(r *Repo) gitstate.Facts {
	if r.startRefs == nil {
		r.startRefs = gitstate.Facts{}
		refs, _, _ := gitstate.ReadRefs(w.StartDir(r.GitDir), r.Format) // what the user's git cannot read, it does not have
		maps.Copy(r.startRefs, refs)
	}
	return r.startRefs
}

// StartIndex returns the entries of a repository's index in the snapshot.
func (w *Changeset) StartIndex(r *Repo) gitstate.Facts {
	if r.startIndex == nil {
		r.startIndex, _ = gitstate.ReadIndex(w.StartDir(r.GitDir), r.Format)
		if r.startIndex == nil {
			r.startIndex = gitstate.Facts{}
		}
	}
	return r.startIndex
}

func (w *Changeset) startFact(gitDir, key string) string {
	r := w.ReposByDir[gitDir]
	switch {
	case r == nil || !r.Known:
		return ""
	case strings.HasPrefix(key, KeyIndex):
		return w.StartIndex(r)[key]
	}
	return w.StartRefs(r)[key]
}

// A factSide picks the value of a fact before the run's unapplied change, or after it.
type factSide func(*Entry) string

// BaseValue is the value of a fact that the unapplied change begins from.
func BaseValue(f *Entry) string { return f.Base.Target }

// RunValue is the value of a fact in the run.
func RunValue(f *Entry) string { return f.New.Target }

// Fact returns one side's value of a fact, which is the snapshot's if the run left it alone.
func (w *Changeset) Fact(gitDir, key string, side factSide) string {
	if f := w.ByPath[FactPath(gitDir, key)]; f != nil {
		return side(f)
	}
	return w.startFact(gitDir, key)
}

// Head returns what one side has checked out.
func (w *Changeset) Head(r *Repo, side factSide) HeadState {
	return HeadOf(w.Fact(r.GitDir, KeyHead, side), func(name string) string { return w.Fact(r.Common, name, side) })
}

// BaseHead returns what was checked out when the run's unapplied changes began.
func (w *Changeset) BaseHead(r *Repo) HeadState {
	h := w.Head(r, BaseValue)
	if w.AppliedPaths != nil {
		h.Commit = w.BaseCommit(r).Base.Target
	}
	return h
}

// BaseCommit describes, as a change, the commit that the run's unapplied files and index begin from.
// That is the snapshot's, until an apply brings HEAD, index and files to a later one. The refs
// cannot tell it, as a branch also arrives without its files when the user is on another.
func (w *Changeset) BaseCommit(r *Repo) *Entry {
	start := ValueNode(HeadOf(w.startFact(r.GitDir, KeyHead), func(name string) string { return w.startFact(r.Common, name) }).Commit)
	c := &Entry{Path: FactPath(r.GitDir, keyCommit), Start: start, Origin: start, Base: start}
	c.Done = w.AppliedPaths[c.Path]
	if c.Done.MovesBase(w.Epoch, start) {
		c.Base = c.Done.Run
	}
	return c
}

// SameFact reports whether two values of a fact mean the same. An entry of the stash is
// named by its commit, and its value only says where it goes among the others.
func SameFact(key, a, b string) bool {
	return a == b || strings.HasPrefix(key, KeyStash) && a != "" && b != ""
}

// FactsOf returns the facts of one git directory that are listed, whether or not they wait.
func (w *Changeset) FactsOf(r *Repo) []*Entry {
	return slices.DeleteFunc(slices.Clone(w.GitFacts), func(f *Entry) bool { return f.Repo != r })
}

// A touchedRepo says which of the files that hold a git directory's state the run has changed.
type touchedRepo struct {
	*Repo
	refs, index bool
}

func (w *Changeset) touchedRepos() (all []touchedRepo) {
	for _, r := range w.Known {
		t := touchedRepo{Repo: r}
		for _, ch := range Below(w.Paths, r.GitDir) {
			name := fstree.Below(ch.Path, r.GitDir)
			if ch.Repo == r && gitstate.IsStateFile(name) && !ch.Start.Same(ch.New) {
				isIndex := name == "index" || strings.HasPrefix(name, "sharedindex.")
				t.refs, t.index = t.refs || !isIndex, t.index || isIndex
			}
		}
		all = append(all, t)
	}
	return all
}

// appendFacts turns the changes to those files into facts.
func (c *capture) appendFacts(all []*Entry, t touchedRepo) []*Entry {
	r, was := t.Repo, c.was
	dir, facts := DiskDir{c.own, r.GitDir}, map[string]*Entry{}
	fact := func(key, start, now string) *Entry {
		return &Entry{Path: FactPath(r.GitDir, key), Start: ValueNode(start), Origin: ValueNode(start), New: ValueNode(now)}
	}
	note := func(key, start, now string) { facts[key] = fact(key, start, now) }
	if t.refs {
		start := was.StartRefs(r)
		now, malformed, err := gitstate.ReadRefs(dir, r.Format)
		if err != nil || now[KeyHead] == "" || usesReftable(dir) != usesReftable(was.StartDir(r.GitDir)) {
			note(KeyBroken, "", "its refs cannot be read")
			now = start
		}
		for _, key := range Union(KeysOf(start), KeysOf(now)) {
			if !SameFact(key, start[key], now[key]) {
				note(key, start[key], now[key])
			}
		}
		for _, name := range malformed {
			if name == "logs/refs/stash" || name == "refs/stash" {
				maps.DeleteFunc(facts, func(key string, _ *Entry) bool { return strings.HasPrefix(key, KeyStash) })
			}
			note(name, start[name], start[name])
			facts[name].Skip = "it is not a valid git ref"
		}
	}
	inherited := map[string]*Entry{} // what a sync found in conflict
	for _, prior := range was.GitFacts {
		if gitDir, key := SplitFact(prior.Path); gitDir == r.GitDir && !prior.Origin.Same(prior.Start) {
			inherited[key] = prior
		}
	}
	keep := func(key string, f *Entry) {
		if prior := inherited[key]; prior != nil {
			f.Origin = prior.Origin
			delete(inherited, key)
		}
		all = append(all, f)
	}
	if t.index {
		err := gitstate.DiffIndexes(was.StartDir(r.GitDir), dir, r.Format, func(key, start, now string) { keep(key, fact(key, start, now)) })
		if err != nil {
			note(KeyBroken, "", "its index cannot be read")
		}
	}
	if broken := facts[KeyBroken]; broken != nil {
		broken.Start, broken.Origin, broken.Skip = broken.New, broken.New, broken.New.Target
	}
	for key, f := range facts {
		keep(key, f)
	}
	for key, prior := range inherited {
		keep(key, fact(key, prior.Start.Target, prior.Start.Target))
	}
	return all
}

func usesReftable(d gitstate.Dir) bool {
	_, err := d.ReadFile("reftable/tables.list")
	return err == nil
}

// ShortName returns a branch's name as people write it.
func ShortName(ref string) string { return strings.TrimPrefix(ref, Branches) }

// A runDir is such a directory as the run left it.
type runDir struct {
	work *Changeset
	dir  string
}

// RunDir reads a git directory as the run left it.
func (w *Changeset) RunDir(dir string) gitstate.Dir { return runDir{w, dir} }

func (d runDir) onHost(read func(DiskDir) error) error {
	root, err := d.work.Of.Project.Host.Open(fstree.Read)
	if err != nil {
		return fs.ErrNotExist
	}
	defer root.Close()
	return read(DiskDir{root, d.dir})
}

func (d runDir) ReadFile(name string) (data []byte, err error) {
	path := fstree.Join(d.dir, name)
	if d.work.ByPath[path] != nil || d.work.PartOf(path) == "" {
		return d.work.Read(d.work.NodeAt(path), gitstate.MaxIndexSize)
	}
	err = d.onHost(func(host DiskDir) error {
		data, err = host.ReadFile(name)
		return err
	})
	return data, err
}

func (d runDir) Walk(folder string) (names []string, err error) {
	if d.work.PartOf(d.dir) != "" {
		_ = d.onHost(func(host DiskDir) error {
			names, err = host.Walk(folder)
			return nil
		})
	}
	for _, c := range Below(d.work.Paths, fstree.Join(d.dir, folder)) {
		names = append(names, fstree.Below(c.Path, d.dir))
	}
	return slices.DeleteFunc(Union(names, nil), func(name string) bool {
		c := d.work.ByPath[fstree.Join(d.dir, name)]
		return c != nil && c.New.Type != manifest.File
	}), err
}
