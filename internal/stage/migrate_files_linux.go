package stage

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cordon-run/cordon/internal/stage/format1"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// A migration restates the changes of an old stage as changes from a new snapshot. That snapshot
// has the user's later edits, so each change has what the run began from as its origin.
type migration struct {
	*work
	stage      *Stage
	old        *format1.Stage
	host       *fstree.Root // nil for a preview
	unsearched bool         // not all changes have been searched for secrets

	folder  *fstree.Root // the stage's
	trees   []*fstree.Root
	entries map[string]*format1.Entry // by path, like the next
	records map[string]*applied
}

// pathOf returns the path that a place has in a snapshot.
func pathOf(at format1.Place) string {
	if at.Tree > 0 {
		return fstree.Join(fstree.Graft, at.Rel)
	}
	return at.Rel
}

// run sets the stage's state, and leaves saving it to the caller.
func (m *migration) run(taken *snapshot.Snapshot) (err error) {
	if m.folder, err = fstree.Open(m.stage.dir, fstree.Read); err != nil {
		return err
	}
	defer m.folder.Close()
	for tree := range m.old.Trees {
		root, err := m.old.OpenTree(tree)
		if err != nil {
			return err
		}
		defer root.Close()
		m.trees = append(m.trees, root)
	}
	if err := m.begin(taken); err != nil {
		return err
	}
	defer m.close()
	for _, step := range []func() error{
		m.addEntries,
		m.findOrigins, // after addEntries, as it may read the run's objects
		m.addFacts,
		m.dropImplied, // after addFacts, which reads the files that facts stand for
		m.followCommits,
		m.noteBaseCommits,
		m.addSurroundings,
		m.barSecrets,
		m.install,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// begin leaves out of the snapshot the repositories that the run made. They are carried as files, applied or not.
func (m *migration) begin(taken *snapshot.Snapshot) (err error) {
	m.entries, m.records = map[string]*format1.Entry{}, map[string]*applied{}
	made := map[string]node{}
	for _, e := range m.old.Manifest.Entries {
		m.entries[pathOf(e.At)] = e
		if e.NewRepo {
			made[pathOf(format1.Place{Tree: e.At.Tree, Rel: e.Repo})] = node{}
		}
	}
	taken.Files = overlaid(taken.Files, made)
	if taken.ID, err = manifest.Entries.Save(m.stage.project.Store, taken.Files); err != nil {
		return err
	}
	m.work = m.stage.newWork(taken, 0).with(nil, nil)
	return nil
}

func (m *migration) addEntries() error {
	for _, path := range slices.SortedFunc(maps.Keys(m.entries), fstree.Compare) {
		e := m.entries[path]
		c, err := m.listed(path)
		if err == nil {
			c.new, err = m.runVersion(c, e)
		}
		if err != nil {
			return err
		}
		c.secret, c.inherent, c.shown = e.Secret, e.Found != "", e.Shown
		// The old stage kept no text with a secret in it.
		c.conceal = len(m.old.Secrets) > 0 && !e.Unlisted && e.Base.Type == manifest.File && !e.Text.Kept
	}
	m.index()
	m.classify()
	return nil
}

// listed returns the change at a path, or adds one that changes nothing.
func (m *migration) listed(path string) (*change, error) {
	if m.byPath[path] != nil || m.partOf(path) == "" {
		return m.changeAt(path, false, node{}), nil
	}
	there, err := manifest.Stat(m.host, path)
	if err != nil {
		return nil, err
	} else if there.Type == manifest.Special {
		there.Node = node{}
	}
	c := m.changeAt(path, false, there.Node)
	c.ghost = false
	return c, nil
}

func (m *migration) runVersion(c *change, e *format1.Entry) (node, error) {
	listed := e.New.Current()
	if listed.Type != manifest.File {
		return listed, nil
	}
	n, err := m.stored(m.trees[e.At.Tree], e.At.Rel)
	if err != nil {
		return node{}, err
	}
	// An index is rewritten by git status, with no change in its meaning.
	if n.Readable() && (n.Digest == listed.Digest || e.New.Meaning != "" || len(m.old.Secrets) == 0) {
		n.Mode = listed.Mode
		return n, nil
	}
	if n, err = m.find(c, e.New, format1.Span{}); err != nil || n.Readable() {
		return n, err
	}
	return node{}, fmt.Errorf("its file %q is missing or damaged", cmp.Or(e.Shown, m.stage.show(c.path)))
}

// stored describes a path in a tree, with a file's content in the store.
func (m *migration) stored(root *fstree.Root, rel string) (node, error) {
	e, err := manifest.Stat(root, rel)
	if err == nil {
		err = e.Read(root, m.store)
	}
	return e.Node, err
}

// dropImplied drops the files of git's that facts stand for, the objects that the snapshot has,
// and the scratch files that are no longer the run's alone.
func (m *migration) dropImplied() error {
	m.changes = slices.DeleteFunc(m.changes, func(c *change) bool {
		if c.repo == nil || !c.repo.known {
			return false
		}
		isOutdated := c.role == roleScratch && (m.records[c.path] != nil || !c.origin.Same(c.start))
		drop := isOutdated || m.isImplied(c)
		if drop || c.role == roleObject {
			delete(m.records, c.path)
		}
		return drop
	})
	m.index()
	return nil
}

// addSurroundings lists what the run left out, and keeps the user's later work around its changes from seeming to be its doing.
func (m *migration) addSurroundings() error {
	for _, c := range slices.Clone(m.changes) {
		for dir := fstree.Parent(c.path); dir != "" && c.new.Exists() && m.byPath[dir] == nil && m.partOf(dir) == "" && !m.node(dir).IsDir(); dir = fstree.Parent(dir) {
			parent := m.changeAt(dir, false, node{})
			parent.new = node{Type: manifest.Dir, Mode: 0o755}
			parent.origin = parent.new
		}
		if c.new.IsDir() {
			continue
		}
		for _, e := range m.files.Below(c.path) {
			if m.byPath[e.Path] == nil {
				added := m.changeAt(e.Path, false, node{})
				added.origin, added.new = node{}, node{}
			}
		}
	}
	for _, skip := range m.old.Manifest.Skipped {
		c, err := m.listed(m.stage.project.Host.Parse(skip.Path))
		if err != nil {
			return err
		}
		c.skip = skip.Why
	}
	m.index()
	m.classify()
	return nil
}

// barSecrets searches what has not been, or else carries over the bars on whole repositories.
func (m *migration) barSecrets() error {
	if m.unsearched {
		return m.search(m.work)
	}
	for _, at := range m.old.Manifest.Barred {
		gitDir, why := pathOf(at), "this repository's new data contains a secret"
		for path, e := range m.entries {
			if fstree.Within(path, gitDir) && e.Secret != "" {
				why = e.Secret // they all have the same
				break
			}
		}
		for _, f := range m.facts {
			if dir, key := splitFact(f.path); fstree.Within(dir, gitDir) {
				f.secret, f.shown = why, m.stage.show(fstree.Join(dir, "packed-refs")) // its name may be the secret
				if e := m.entries[fstree.Join(dir, key)]; e != nil {
					f.shown = e.Shown
				} else if isIndexKey(key) {
					f.shown = m.stage.show(fstree.Join(dir, "index"))
				}
			}
		}
	}
	return nil
}

// install makes two checkpoints: what the run began from, as far as that is known, and what it has.
func (m *migration) install() (err error) {
	s := m.stage
	atStart := func(changes []*change) []*change {
		began := stored(changes)
		for _, c := range began {
			if c.origin.Is(manifest.Unknown | manifest.Unread) {
				c.origin = c.start
			}
			c.new, c.skip, c.secret, c.inherent = c.origin, "", "", false
		}
		return slices.DeleteFunc(began, func(c *change) bool { return c.start.Same(c.new) })
	}
	if err := s.adopt(m.with(atStart(m.changes), atStart(m.facts))); err != nil {
		return err
	}
	s.addCheckpoint("", "the start")
	records := slices.SortedFunc(maps.Values(m.records), func(a, b *applied) int { return fstree.Compare(a.path, b.path) })
	s.state.Applied, err = appliedList.Save(m.store, records)
	if err := errors.Join(err, s.adopt(m.work)); err != nil {
		return err
	}
	s.addCheckpoint("", "the end of a run")
	return nil
}
