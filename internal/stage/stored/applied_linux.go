package stored

import (
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/format1"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// addRecord notes what applies have done at a path.
func (m *migration) addRecord(c *stage.Entry, e *format1.Entry) (err error) {
	if e.Done == nil {
		return nil
	}
	done := &stage.AppliedPath{Path: c.Path, Start: c.Start}
	m.records[c.Path] = done
	if e.Done.Detour != nil {
		done.Rode, done.Rider = true, m.asApplied(c, e, e.Done.Now)
	}
	written := e.Written()
	if written == nil {
		return nil
	}
	done.Took, done.Run = true, c.New
	if !written.Now.Same(e.New) {
		if done.Run, err = m.find(c, written.Now, written.Text); err != nil {
			return err
		}
	}
	done.Now = m.asApplied(c, e, written.Left())
	done.Was = done.Now
	if written.Was == written.Now {
		return nil
	}
	return m.addUndo(done, written)
}

// asApplied returns a version that is only compared with, so that its content is not needed.
func (m *migration) asApplied(c *stage.Entry, e *format1.Entry, old format1.Node) stage.Node {
	if old.Same(e.New) {
		return c.New
	}
	return old.Current()
}

// addUndo notes what an apply replaced. A file of which no copy was saved cannot be brought back, and so stays.
func (m *migration) addUndo(done *stage.AppliedPath, written *format1.Outcome) error {
	was := written.Was.Current()
	if was.Type == manifest.File {
		saved, err := m.stored(m.folder, format1.Saved(written))
		if err != nil || !saved.Readable() {
			return err
		}
		was.Flags, was.Digest, was.Size = 0, saved.Digest, saved.Size
		if attrs, err := m.folder.Attrs(format1.Saved(written)); err == nil {
			attrs.UID, attrs.GID = written.Was.UID, written.Was.GID
			done.Attrs = &attrs
		}
	}
	if !was.Same(done.Now) {
		done.Was = was
	}
	return nil
}

// noteBaseCommits records the commit that the run's unapplied files begin from, and that they will after an undo.
// The snapshot cannot tell, as it is taken only now.
func (m *migration) noteBaseCommits() error {
	appliedValue := func(f *stage.Entry) string {
		if done := m.records[f.Path]; done != nil && done.Took {
			return done.Run.Target
		}
		return f.Origin.Target
	}
	for _, r := range m.Known {
		c, before := m.BaseCommit(r), stage.ValueNode(m.Head(r, originValue).Commit)
		done := &stage.AppliedPath{Path: c.Path, Fact: true, Start: c.Start, From: before, Run: stage.ValueNode(m.Head(r, appliedValue).Commit)}
		if !done.Run.Same(before) {
			done.Took, done.Was, done.Now = true, before, done.Run
		} else if !before.Same(c.Start) {
			done.Undone = true // which is how a base other than the snapshot's is noted
		}
		if r.HasWorkTree && (done.Took || done.Undone) {
			m.records[c.Path] = done
		}
	}
	return nil
}
