package stored

import (
	"bytes"
	"cmp"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/format1"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// find returns an old node in today's form, with its content in the store if that is
// in the kept text or on the host. Otherwise a file is Unread, and equals nothing that the host has.
func (m *migration) find(c *stage.Entry, old format1.Node, kept format1.Span) (stage.Node, error) {
	want := old.Current()
	if want.Type == manifest.Special {
		return stage.Node{}, nil
	} else if want.Type != manifest.File {
		return want, nil
	}
	text, err := m.old.Text(kept)
	if err != nil {
		return stage.Node{}, err
	} else if text != nil {
		if _, err := m.Store.Put(text); err != nil {
			return stage.Node{}, err
		}
	}
	if want.Readable() && m.Store.Has(want.Digest) && !m.stage.IsHidden(c.Path) {
		return want, nil
	}
	if start := c.Start; start.Is(manifest.Unread) && start.Size == want.Size && start.Mode == want.Mode {
		return m.findOnHost(c, want)
	}
	want.Flags |= manifest.Unread
	return want, nil
}

// findOnHost looks for want in a file that the snapshot has not read.
func (m *migration) findOnHost(c *stage.Entry, want stage.Node) (stage.Node, error) {
	store := m.Store
	if want.Size > stage.MaxTextSize || m.stage.IsHidden(c.Path) {
		store = nil
	}
	found := manifest.Entry{Path: c.Path, Node: c.Start}
	if err := found.Read(m.host, store); err != nil && !fstree.Absent(err) {
		return stage.Node{}, err
	}
	switch {
	case found.Readable() && found.Same(want) && store != nil:
		return want, nil
	case found.Same(want), want.Is(manifest.Unread) && want.Mtime == c.Start.Mtime:
		return c.Start, nil
	}
	want.Flags |= manifest.Unread
	return want, nil
}

func (m *migration) findOrigins() (err error) {
	for _, c := range m.Paths {
		e := m.entries[c.Path]
		if c.Role == stage.RoleObject && c.Repo.Known {
			continue
		}
		// This comes first, as it stores what the apply replaced, which the origin usually is.
		if err := m.addRecord(c, e); err != nil {
			return err
		}
		if c.Origin, err = m.originOf(c, e); err != nil {
			return err
		}
		if done := m.records[c.Path]; done != nil {
			done.From = c.Origin
		}
		if m.PartOf(c.Path) != "" && m.records[c.Path] == nil {
			c.Start = m.startInPart(c)
		}
	}
	return nil
}

// startInPart returns the origin if the host still has that. No snapshot says what is in a part.
func (m *migration) startInPart(c *stage.Entry) stage.Node {
	if c.Origin.Readable() && c.Start.Size == c.Origin.Size && c.Start.Mtime == c.Origin.Mtime && c.Start.Mode == c.Origin.Mode {
		return c.Origin
	}
	return c.Start
}

// originOf returns what the run began from.
func (m *migration) originOf(c *stage.Entry, e *format1.Entry) (stage.Node, error) {
	base, err := m.find(c, e.Base, e.Text)
	if err != nil {
		return stage.Node{}, err
	}
	if base.Is(manifest.Unread) && base != c.Start && !m.stage.IsHidden(c.Path) {
		if blob, ok := m.blob(c.Path, e.BaseID, base.Mode); ok && blob.Digest == base.Digest {
			base = blob
		}
	}
	if e.Stale == "" {
		return base, nil
	}
	text, err := m.old.Text(e.Start)
	if err != nil {
		return stage.Node{}, err
	} else if text != nil {
		return m.Put(text, cmp.Or(e.StartMode&0o777, base.Mode))
	}
	if start, ok := m.surveyed(c, e); ok {
		return start, nil
	}
	if !base.Exists() { // the user deleted it
		base = stage.Node{Type: cmp.Or(c.New.Type, manifest.File), Mode: c.New.Mode}
	}
	base.Flags |= manifest.Unknown
	return base, nil
}

// surveyed returns a file as it was at the start, for a change that the old manifest did not have.
func (m *migration) surveyed(c *stage.Entry, e *format1.Entry) (stage.Node, bool) {
	file, known := m.old.StartFile(e.At)
	if !known || !e.Unlisted || m.stage.IsHidden(c.Path) {
		return stage.Node{}, false
	} else if file.ID == "" {
		n, err := m.Put(file.Text, file.Mode&0o777)
		return n, err == nil
	}
	// Another size means that git converts the file as it checks it out.
	n, ok := m.blob(c.Path, file.ID, file.Mode&0o777)
	return n, ok && n.Size == file.Size
}

// blob stores a blob of a repository that has path in its work tree.
func (m *migration) blob(path, id string, mode uint32) (stage.Node, bool) {
	for _, r := range m.Known {
		if !gitdata.IsID(id) || !r.HasWorkTree || !fstree.Within(path, r.WorkTree) || !m.HistoryFor(r).Has(id) {
			continue
		}
		var data bytes.Buffer
		if err := m.HistoryFor(r).WriteContent(&data, id); err == nil {
			n, err := m.Put(data.Bytes(), mode)
			return n, err == nil
		}
	}
	return stage.Node{}, false
}
