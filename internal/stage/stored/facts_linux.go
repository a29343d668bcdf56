package stored

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// The index, the stash and a reftable each hold many facts in their files. Those are read from each version of the files.

// factVersions are the facts of one such kind at each moment that matters.
type factVersions struct {
	origin, run gitstate.Facts
	applied     gitstate.Facts // the run's, as an apply took them; nil if none has
	was         gitstate.Facts // the host's before that; nil if there is nothing to undo
	rode        bool           // the run's went with a commit to another branch
}

// readVersions reads the facts that are in the files of changes. The first of those decides what has been applied.
// An origin that cannot be read is nil.
func (m *migration) readVersions(r *stage.Repo, changes []*stage.Entry, read func(gitstate.Dir) (gitstate.Facts, error)) (v factVersions, err error) {
	side := func(pick func(*stage.Entry, *stage.AppliedPath) stage.Node) (gitstate.Facts, error) {
		files := map[string]stage.Node{}
		for _, c := range changes {
			done := m.records[c.Path]
			if done == nil || !done.Took {
				done = &stage.AppliedPath{Run: c.Origin, Was: c.Origin}
			}
			n := pick(c, done)
			if n.Is(manifest.Unknown | manifest.Unread) {
				return nil, stage.ErrUnread
			}
			files[c.Path] = n
		}
		facts, err := read(stage.ManifestDir{Work: m.Changeset, Files: stage.Overlaid(m.Files.Below(r.GitDir), files), Dir: r.GitDir})
		if err != nil {
			return nil, err
		}
		all := gitstate.Facts{}
		maps.Copy(all, facts)
		return all, nil
	}
	if v.run, err = side(func(c *stage.Entry, _ *stage.AppliedPath) stage.Node { return c.New }); err != nil {
		return v, err
	}
	v.origin, _ = side(func(c *stage.Entry, _ *stage.AppliedPath) stage.Node { return c.Origin })
	done := m.records[changes[0].Path]
	if done == nil {
		return v, nil
	}
	v.rode = done.Rode && done.Rider.Same(changes[0].New)
	if done.Undoable() {
		v.was, _ = side(func(_ *stage.Entry, done *stage.AppliedPath) stage.Node { return done.Was })
	}
	if done.Took {
		v.applied, err = side(func(_ *stage.Entry, done *stage.AppliedPath) stage.Node { return done.Run })
	}
	if err != nil { // it was not kept, so it is taken to be what the host has of the run's
		v.applied, _ = side(func(c *stage.Entry, _ *stage.AppliedPath) stage.Node { return c.Start })
		maps.DeleteFunc(v.applied, func(key, _ string) bool { return v.origin[key] == "" && v.run[key] == "" })
	}
	return v, nil
}

// addVersions lists each fact that the run has changed.
func (m *migration) addVersions(r *stage.Repo, v factVersions) {
	for _, key := range stage.Union(stage.KeysOf(v.origin), slices.Concat(stage.KeysOf(v.run), stage.KeysOf(v.applied))) {
		origin, run := v.origin[key], v.run[key]
		taken := v.applied != nil && v.applied[key] != origin
		if origin == run && !taken {
			continue
		}
		f := m.setFact(r, key, origin, run)
		if taken && v.was != nil {
			m.tookFact(f, v.was[key], v.applied[key])
		} else if taken {
			m.tookFact(f, v.applied[key], v.applied[key])
		}
		if v.rode {
			done := m.recordOf(f)
			done.Rode, done.Rider = true, f.New
		}
	}
}

// stateChanges returns the change of a git directory's file first, and then those of others whose names begin with prefix.
func (m *migration) stateChanges(r *stage.Repo, first, prefix string) []*stage.Entry {
	c := m.ByPath[fstree.Join(r.GitDir, first)]
	if c == nil {
		return nil
	}
	changes := []*stage.Entry{c}
	for _, other := range stage.Below(m.Paths, r.GitDir) {
		if other != c && strings.HasPrefix(fstree.Below(other.Path, r.GitDir), prefix) {
			changes = append(changes, other)
		}
	}
	return changes
}

func (m *migration) addIndex(r *stage.Repo) error {
	changes := m.stateChanges(r, "index", "sharedindex.")
	if changes == nil {
		return nil
	}
	if err := m.findStartIndex(r, changes[0]); err != nil {
		return err
	}
	v, err := m.readVersions(r, changes, func(d gitstate.Dir) (gitstate.Facts, error) { return gitstate.ReadIndex(d, r.Format) })
	if err == nil {
		m.addIndexEntries(r, v)
	} else {
		const why = "its index cannot be read"
		broken := m.setFact(r, stage.KeyBroken, why, why)
		broken.Start, broken.Skip = broken.New, why
	}
	return nil
}

func (m *migration) addIndexEntries(r *stage.Repo, v factVersions) {
	if v.origin == nil { // it is taken to have had nothing staged
		v.origin = gitstate.Facts{}
		files, _ := m.HistoryFor(r).Files(m.Head(r, originValue).Commit)
		for name, file := range files {
			v.origin[stage.KeyIndex+name] = gitstate.IndexValue(file)
		}
	}
	m.addVersions(r, v)
	// The user's entries belong with the user's commit.
	if run, user := m.commitsOf(r); run != user {
		start := m.StartIndex(r)
		for _, key := range stage.Union(stage.KeysOf(start), stage.KeysOf(v.run)) {
			if start[key] != v.run[key] && m.ByPath[stage.FactPath(r.GitDir, key)] == nil {
				m.setFact(r, key, v.run[key], v.run[key])
			}
		}
	}
}

// findStartIndex sets the origin of an index from the copy that the old stage kept, if it has one.
func (m *migration) findStartIndex(r *stage.Repo, c *stage.Entry) error {
	e := m.entries[c.Path]
	data, err := m.old.Text(e.Start)
	if data == nil && e.Unlisted && c.Origin.Is(manifest.Unknown) {
		data = m.old.StartIndex(m.stage.Project.Host.Abs(r.GitDir))
	}
	if data != nil {
		c.Origin, err = m.Put(data, 0o644)
	}
	return err
}

func (m *migration) addStash(r *stage.Repo) {
	changes := m.stateChanges(r, "logs/refs/stash", "logs/refs/stash")
	if changes == nil {
		return
	}
	v, err := m.readVersions(r, changes, func(d gitstate.Dir) (gitstate.Facts, error) {
		facts, _, err := gitstate.ReadRefs(stashDir{d}, r.Format)
		return facts, err
	})
	if err != nil {
		return
	}
	if v.origin == nil { // the user has used the stash too, so only what the run added can be told
		v.origin = maps.Clone(v.run)
		had := m.StartRefs(r)
		if v.was != nil {
			had = v.was
		}
		maps.DeleteFunc(v.origin, func(key, _ string) bool { return had[key] == "" })
	}
	m.addVersions(r, v)
}

// A stashDir shows only the stash of a git directory, and takes its ref from its reflog.
type stashDir struct{ dir gitstate.Dir }

func (d stashDir) ReadFile(name string) ([]byte, error) {
	log, err := d.dir.ReadFile("logs/refs/stash")
	switch {
	case name == "logs/refs/stash":
		return log, err
	case name == "refs/stash" && lastLogged(log) != "":
		return []byte(lastLogged(log) + "\n"), nil
	}
	return nil, fs.ErrNotExist
}

func (d stashDir) Walk(folder string) ([]string, error) {
	if _, err := d.ReadFile("refs/stash"); err == nil && folder == "refs" {
		return []string{"refs/stash"}, nil
	}
	return nil, nil
}

// addReftable fails if the tables of either side are gone, since the run's refs would be lost.
func (m *migration) addReftable(r *stage.Repo) error {
	changes := m.stateChanges(r, "reftable/tables.list", "reftable/")
	if changes == nil {
		return nil
	}
	changes = slices.DeleteFunc(changes, func(c *stage.Entry) bool { return strings.HasSuffix(c.Path, ".lock") })
	v, err := m.readVersions(r, changes, func(d gitstate.Dir) (gitstate.Facts, error) {
		facts, _, err := gitstate.ReadRefs(d, r.Format)
		return facts, err
	})
	if err == nil && v.origin == nil {
		err = errors.New("the tables that the run began from are gone")
	}
	if err == nil {
		m.addVersions(r, v)
	} else if m.entries[changes[0].Path].Pending() {
		return fmt.Errorf("read the refs in %s: %w", m.stage.Show(r.GitDir), err)
	}
	return nil
}
