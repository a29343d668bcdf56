package stored

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/format1"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// A migration restates the changes of an old stage as changes from a new snapshot. That snapshot
// has the user's later edits, so each change has what the run began from as its origin.
type migration struct {
	*stage.Changeset
	stage      *stage.Stage
	old        *format1.Stage
	host       *fstree.Root // nil for a preview
	unsearched bool         // not all changes have been searched for secrets

	folder  *fstree.Root // the stage's
	trees   []*fstree.Root
	entries map[string]*format1.Entry // by path, like the next
	records map[string]*stage.AppliedPath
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
	if m.folder, err = fstree.Open(m.stage.Dir, fstree.Read); err != nil {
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
	defer m.Close()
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
	m.entries, m.records = map[string]*format1.Entry{}, map[string]*stage.AppliedPath{}
	made := map[string]stage.Node{}
	for _, e := range m.old.Manifest.Entries {
		m.entries[pathOf(e.At)] = e
		if e.NewRepo {
			made[pathOf(format1.Place{Tree: e.At.Tree, Rel: e.Repo})] = stage.Node{}
		}
	}
	taken.Files = stage.Overlaid(taken.Files, made)
	if taken.ID, err = manifest.Entries.Save(m.stage.Project.Store, taken.Files); err != nil {
		return err
	}
	m.Changeset = m.stage.NewChangeset(taken, 0).With(nil, nil)
	return nil
}

func (m *migration) addEntries() error {
	for _, path := range slices.SortedFunc(maps.Keys(m.entries), fstree.Compare) {
		e := m.entries[path]
		c, err := m.listed(path)
		if err == nil {
			c.New, err = m.runVersion(c, e)
		}
		if err != nil {
			return err
		}
		c.Secret, c.Inherent, c.Shown = e.Secret, e.Found != "", e.Shown
		// The old stage kept no text with a secret in it.
		c.Conceal = len(m.old.Secrets) > 0 && !e.Unlisted && e.Base.Type == manifest.File && !e.Text.Kept
	}
	m.Index()
	m.Classify()
	return nil
}

// listed returns the change at a path, or adds one that changes nothing.
func (m *migration) listed(path string) (*stage.Entry, error) {
	if m.ByPath[path] != nil || m.PartOf(path) == "" {
		return m.ChangeAt(path, false, stage.Node{}), nil
	}
	there, err := manifest.Stat(m.host, path)
	if err != nil {
		return nil, err
	} else if there.Type == manifest.Special {
		there.Node = stage.Node{}
	}
	c := m.ChangeAt(path, false, there.Node)
	c.OnlyApplied = false
	return c, nil
}

func (m *migration) runVersion(c *stage.Entry, e *format1.Entry) (stage.Node, error) {
	listed := e.New.Current()
	if listed.Type != manifest.File {
		return listed, nil
	}
	n, err := m.stored(m.trees[e.At.Tree], e.At.Rel)
	if err != nil {
		return stage.Node{}, err
	}
	// An index is rewritten by git status, with no change in its meaning.
	if n.Readable() && (n.Digest == listed.Digest || e.New.Meaning != "" || len(m.old.Secrets) == 0) {
		n.Mode = listed.Mode
		return n, nil
	}
	if n, err = m.find(c, e.New, format1.Span{}); err != nil || n.Readable() {
		return n, err
	}
	return stage.Node{}, fmt.Errorf("its file %q is missing or damaged", cmp.Or(e.Shown, m.stage.Show(c.Path)))
}

// stored describes a path in a tree, with a file's content in the store.
func (m *migration) stored(root *fstree.Root, rel string) (stage.Node, error) {
	e, err := manifest.Stat(root, rel)
	if err == nil {
		err = e.Read(root, m.Store)
	}
	return e.Node, err
}

// dropImplied drops the files of git's that facts stand for, the objects that the snapshot has,
// and the scratch files that are no longer the run's alone.
func (m *migration) dropImplied() error {
	m.Paths = slices.DeleteFunc(m.Paths, func(c *stage.Entry) bool {
		if c.Repo == nil || !c.Repo.Known {
			return false
		}
		isOutdated := c.Role == stage.RoleScratch && (m.records[c.Path] != nil || !c.Origin.Same(c.Start))
		drop := isOutdated || m.IsImplied(c)
		if drop || c.Role == stage.RoleObject {
			delete(m.records, c.Path)
		}
		return drop
	})
	m.Index()
	return nil
}

// addSurroundings lists what the run left out, and keeps the user's later work around its changes from seeming to be its doing.
func (m *migration) addSurroundings() error {
	for _, c := range slices.Clone(m.Paths) {
		for dir := fstree.Parent(c.Path); dir != "" && c.New.Exists() && m.ByPath[dir] == nil && m.PartOf(dir) == "" && !m.NodeAt(dir).IsDir(); dir = fstree.Parent(dir) {
			parent := m.ChangeAt(dir, false, stage.Node{})
			parent.New = stage.Node{Type: manifest.Dir, Mode: 0o755}
			parent.Origin = parent.New
		}
		if c.New.IsDir() {
			continue
		}
		for _, e := range m.Files.Below(c.Path) {
			if m.ByPath[e.Path] == nil {
				added := m.ChangeAt(e.Path, false, stage.Node{})
				added.Origin, added.New = stage.Node{}, stage.Node{}
			}
		}
	}
	for _, skip := range m.old.Manifest.Skipped {
		c, err := m.listed(m.stage.Project.Host.Parse(skip.Path))
		if err != nil {
			return err
		}
		c.Skip = skip.Why
	}
	m.Index()
	m.Classify()
	return nil
}

// barSecrets searches what has not been, or else carries over the bars on whole repositories.
func (m *migration) barSecrets() error {
	if m.unsearched {
		return m.Search(m.Changeset)
	}
	for _, at := range m.old.Manifest.Barred {
		gitDir, why := pathOf(at), "this repository's new data contains a secret"
		for path, e := range m.entries {
			if fstree.Within(path, gitDir) && e.Secret != "" {
				why = e.Secret // they all have the same
				break
			}
		}
		for _, f := range m.GitFacts {
			if dir, key := stage.SplitFact(f.Path); fstree.Within(dir, gitDir) {
				f.Secret, f.Shown = why, m.stage.Show(fstree.Join(dir, "packed-refs")) // its name may be the secret
				if e := m.entries[fstree.Join(dir, key)]; e != nil {
					f.Shown = e.Shown
				} else if stage.IsIndexKey(key) {
					f.Shown = m.stage.Show(fstree.Join(dir, "index"))
				}
			}
		}
	}
	return nil
}

// install makes two checkpoints: what the run began from, as far as that is known, and what it has.
func (m *migration) install() (err error) {
	s := m.stage
	atStart := func(changes []*stage.Entry) []*stage.Entry {
		began := stage.WorthKeeping(changes)
		for _, c := range began {
			if c.Origin.Is(manifest.Unknown | manifest.Unread) {
				c.Origin = c.Start
			}
			c.New, c.Skip, c.Secret, c.Inherent = c.Origin, "", "", false
		}
		return slices.DeleteFunc(began, func(c *stage.Entry) bool { return c.Start.Same(c.New) })
	}
	if err := s.Adopt(m.With(atStart(m.Paths), atStart(m.GitFacts))); err != nil {
		return err
	}
	s.AddCheckpoint("", "the start")
	records := slices.SortedFunc(maps.Values(m.records), func(a, b *stage.AppliedPath) int { return fstree.Compare(a.Path, b.Path) })
	s.Rec.Applied, err = stage.AppliedList.Save(m.Store, records)
	if err := errors.Join(err, s.Adopt(m.Changeset)); err != nil {
		return err
	}
	s.AddCheckpoint("", "the end of a run")
	return nil
}
