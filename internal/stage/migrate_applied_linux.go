package stage

import (
	"github.com/cordon-run/cordon/internal/stage/format1"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// addRecord notes what applies have done at a path.
func (m *migration) addRecord(c *change, e *format1.Entry) (err error) {
	if e.Done == nil {
		return nil
	}
	done := &applied{path: c.path, start: c.start}
	m.records[c.path] = done
	if e.Done.Detour != nil {
		done.rode, done.rider = true, m.asApplied(c, e, e.Done.Now)
	}
	written := e.Written()
	if written == nil {
		return nil
	}
	done.took, done.run = true, c.new
	if !written.Now.Same(e.New) {
		if done.run, err = m.find(c, written.Now, written.Text); err != nil {
			return err
		}
	}
	done.now = m.asApplied(c, e, written.Left())
	done.was = done.now
	if written.Was == written.Now {
		return nil
	}
	return m.addUndo(done, written)
}

// asApplied returns a version that is only compared with, so that its content is not needed.
func (m *migration) asApplied(c *change, e *format1.Entry, old format1.Node) node {
	if old.Same(e.New) {
		return c.new
	}
	return old.Current()
}

// addUndo notes what an apply replaced. A file of which no copy was saved cannot be brought back, and so stays.
func (m *migration) addUndo(done *applied, written *format1.Outcome) error {
	was := written.Was.Current()
	if was.Type == manifest.File {
		saved, err := m.stored(m.folder, format1.Saved(written))
		if err != nil || !saved.Readable() {
			return err
		}
		was.Flags, was.Digest, was.Size = 0, saved.Digest, saved.Size
		if attrs, err := m.folder.Attrs(format1.Saved(written)); err == nil {
			attrs.UID, attrs.GID = written.Was.UID, written.Was.GID
			done.attrs = &attrs
		}
	}
	if !was.Same(done.now) {
		done.was = was
	}
	return nil
}

// noteBaseCommits records the commit that the run's unapplied files begin from, and that they will after an undo.
// The snapshot cannot tell, as it is taken only now.
func (m *migration) noteBaseCommits() error {
	appliedValue := func(f *change) string {
		if done := m.records[f.path]; done != nil && done.took {
			return done.run.Target
		}
		return f.origin.Target
	}
	for _, r := range m.known {
		c, before := m.baseCommit(r), valueNode(m.head(r, originValue).commit)
		done := &applied{path: c.path, fact: true, start: c.start, from: before, run: valueNode(m.head(r, appliedValue).commit)}
		if !done.run.Same(before) {
			done.took, done.was, done.now = true, before, done.run
		} else if !before.Same(c.start) {
			done.undone = true // which is how a base other than the snapshot's is noted
		}
		if r.HasWorkTree && (done.took || done.undone) {
			m.records[c.path] = done
		}
	}
	return nil
}
