package stage

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// The index, the stash and a reftable each hold many facts in their files. Those are read from each version of the files.

// factVersions are the facts of one such kind at each moment that matters.
type factVersions struct {
	origin, run gitdata.Facts
	applied     gitdata.Facts // the run's, as an apply took them; nil if none has
	was         gitdata.Facts // the host's before that; nil if there is nothing to undo
	rode        bool          // the run's went with a commit to another branch
}

// readVersions reads the facts that are in the files of changes. The first of those decides what has been applied.
// An origin that cannot be read is nil.
func (m *migration) readVersions(r *repo, changes []*change, read func(gitdata.Dir) (gitdata.Facts, error)) (v factVersions, err error) {
	side := func(pick func(*change, *applied) node) (gitdata.Facts, error) {
		files := map[string]node{}
		for _, c := range changes {
			done := m.records[c.path]
			if done == nil || !done.took {
				done = &applied{run: c.origin, was: c.origin}
			}
			n := pick(c, done)
			if n.Is(manifest.Unknown | manifest.Unread) {
				return nil, errUnread
			}
			files[c.path] = n
		}
		facts, err := read(manifestDir{m.work, overlaid(m.files.Below(r.GitDir), files), r.GitDir})
		if err != nil {
			return nil, err
		}
		all := gitdata.Facts{}
		maps.Copy(all, facts)
		return all, nil
	}
	if v.run, err = side(func(c *change, _ *applied) node { return c.new }); err != nil {
		return v, err
	}
	v.origin, _ = side(func(c *change, _ *applied) node { return c.origin })
	done := m.records[changes[0].path]
	if done == nil {
		return v, nil
	}
	v.rode = done.rode && done.rider.Same(changes[0].new)
	if done.undoable() {
		v.was, _ = side(func(_ *change, done *applied) node { return done.was })
	}
	if done.took {
		v.applied, err = side(func(_ *change, done *applied) node { return done.run })
	}
	if err != nil { // it was not kept, so it is taken to be what the host has of the run's
		v.applied, _ = side(func(c *change, _ *applied) node { return c.start })
		maps.DeleteFunc(v.applied, func(key, _ string) bool { return v.origin[key] == "" && v.run[key] == "" })
	}
	return v, nil
}

// addVersions lists each fact that the run has changed.
func (m *migration) addVersions(r *repo, v factVersions) {
	for _, key := range union(keysOf(v.origin), slices.Concat(keysOf(v.run), keysOf(v.applied))) {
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
			done.rode, done.rider = true, f.new
		}
	}
}

// stateChanges returns the change of a git directory's file first, and then those of others whose names begin with prefix.
func (m *migration) stateChanges(r *repo, first, prefix string) []*change {
	c := m.byPath[fstree.Join(r.GitDir, first)]
	if c == nil {
		return nil
	}
	changes := []*change{c}
	for _, other := range below(m.changes, r.GitDir) {
		if other != c && strings.HasPrefix(fstree.Below(other.path, r.GitDir), prefix) {
			changes = append(changes, other)
		}
	}
	return changes
}

func (m *migration) addIndex(r *repo) error {
	changes := m.stateChanges(r, "index", "sharedindex.")
	if changes == nil {
		return nil
	}
	if err := m.findStartIndex(r, changes[0]); err != nil {
		return err
	}
	v, err := m.readVersions(r, changes, func(d gitdata.Dir) (gitdata.Facts, error) { return gitdata.ReadIndex(d, r.format) })
	if err == nil {
		m.addIndexEntries(r, v)
	} else {
		const why = "its index cannot be read"
		broken := m.setFact(r, keyBroken, why, why)
		broken.start, broken.skip = broken.new, why
	}
	return nil
}

func (m *migration) addIndexEntries(r *repo, v factVersions) {
	if v.origin == nil { // it is taken to have had nothing staged
		v.origin = gitdata.Facts{}
		files, _ := m.historyFor(r).Files(m.head(r, originValue).commit)
		for name, file := range files {
			v.origin[keyIndex+name] = gitdata.IndexValue(file)
		}
	}
	m.addVersions(r, v)
	// The user's entries belong with the user's commit.
	if run, user := m.commitsOf(r); run != user {
		start := m.startIndex(r)
		for _, key := range union(keysOf(start), keysOf(v.run)) {
			if start[key] != v.run[key] && m.byPath[factPath(r.GitDir, key)] == nil {
				m.setFact(r, key, v.run[key], v.run[key])
			}
		}
	}
}

// findStartIndex sets the origin of an index from the copy that the old stage kept, if it has one.
func (m *migration) findStartIndex(r *repo, c *change) error {
	e := m.entries[c.path]
	data, err := m.old.Text(e.Start)
	if data == nil && e.Unlisted && c.origin.Is(manifest.Unknown) {
		data = m.old.StartIndex(m.stage.project.Host.Abs(r.GitDir))
	}
	if data != nil {
		c.origin, err = m.put(data, 0o644)
	}
	return err
}

func (m *migration) addStash(r *repo) {
	changes := m.stateChanges(r, "logs/refs/stash", "logs/refs/stash")
	if changes == nil {
		return
	}
	v, err := m.readVersions(r, changes, func(d gitdata.Dir) (gitdata.Facts, error) {
		facts, _, err := gitdata.ReadRefs(stashDir{d}, r.format)
		return facts, err
	})
	if err != nil {
		return
	}
	if v.origin == nil { // the user has used the stash too, so only what the run added can be told
		v.origin = maps.Clone(v.run)
		had := m.startRefs(r)
		if v.was != nil {
			had = v.was
		}
		maps.DeleteFunc(v.origin, func(key, _ string) bool { return had[key] == "" })
	}
	m.addVersions(r, v)
}

// A stashDir shows only the stash of a git directory, and takes its ref from its reflog.
type stashDir struct{ dir gitdata.Dir }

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
func (m *migration) addReftable(r *repo) error {
	changes := m.stateChanges(r, "reftable/tables.list", "reftable/")
	if changes == nil {
		return nil
	}
	changes = slices.DeleteFunc(changes, func(c *change) bool { return strings.HasSuffix(c.path, ".lock") })
	v, err := m.readVersions(r, changes, func(d gitdata.Dir) (gitdata.Facts, error) {
		facts, _, err := gitdata.ReadRefs(d, r.format)
		return facts, err
	})
	if err == nil && v.origin == nil {
		err = errors.New("the tables that the run began from are gone")
	}
	if err == nil {
		m.addVersions(r, v)
	} else if m.entries[changes[0].path].Pending() {
		return fmt.Errorf("read the refs in %s: %w", m.stage.show(r.GitDir), err)
	}
	return nil
}
