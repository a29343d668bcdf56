package stage

import (
	"bytes"
	"cmp"

	"github.com/cordon-run/cordon/internal/stage/format1"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// find returns an old node in today's form, with its content in the store if that is
// in the kept text or on the host. Otherwise a file is Unread, and equals nothing that the host has.
func (m *migration) find(c *change, old format1.Node, kept format1.Span) (node, error) {
	want := old.Current()
	if want.Type == manifest.Special {
		return node{}, nil
	} else if want.Type != manifest.File {
		return want, nil
	}
	text, err := m.old.Text(kept)
	if err != nil {
		return node{}, err
	} else if text != nil {
		if _, err := m.store.Put(text); err != nil {
			return node{}, err
		}
	}
	if want.Readable() && m.store.Has(want.Digest) && !m.stage.isHidden(c.path) {
		return want, nil
	}
	if start := c.start; start.Is(manifest.Unread) && start.Size == want.Size && start.Mode == want.Mode {
		return m.findOnHost(c, want)
	}
	want.Flags |= manifest.Unread
	return want, nil
}

// findOnHost looks for want in a file that the snapshot has not read.
func (m *migration) findOnHost(c *change, want node) (node, error) {
	store := m.store
	if want.Size > maxTextSize || m.stage.isHidden(c.path) {
		store = nil
	}
	found := manifest.Entry{Path: c.path, Node: c.start}
	if err := found.Read(m.host, store); err != nil && !fstree.Absent(err) {
		return node{}, err
	}
	switch {
	case found.Readable() && found.Same(want) && store != nil:
		return want, nil
	case found.Same(want), want.Is(manifest.Unread) && want.Mtime == c.start.Mtime:
		return c.start, nil
	}
	want.Flags |= manifest.Unread
	return want, nil
}

func (m *migration) findOrigins() (err error) {
	for _, c := range m.changes {
		e := m.entries[c.path]
		if c.role == roleObject && c.repo.known {
			continue
		}
		// This comes first, as it stores what the apply replaced, which the origin usually is.
		if err := m.addRecord(c, e); err != nil {
			return err
		}
		if c.origin, err = m.originOf(c, e); err != nil {
			return err
		}
		if done := m.records[c.path]; done != nil {
			done.from = c.origin
		}
		if m.partOf(c.path) != "" && m.records[c.path] == nil {
			c.start = m.startInPart(c)
		}
	}
	return nil
}

// startInPart returns the origin if the host still has that. No snapshot says what is in a part.
func (m *migration) startInPart(c *change) node {
	if c.origin.Readable() && c.start.Size == c.origin.Size && c.start.Mtime == c.origin.Mtime && c.start.Mode == c.origin.Mode {
		return c.origin
	}
	return c.start
}

// originOf returns what the run began from.
func (m *migration) originOf(c *change, e *format1.Entry) (node, error) {
	base, err := m.find(c, e.Base, e.Text)
	if err != nil {
		return node{}, err
	}
	if base.Is(manifest.Unread) && base != c.start && !m.stage.isHidden(c.path) {
		if blob, ok := m.blob(c.path, e.BaseID, base.Mode); ok && blob.Digest == base.Digest {
			base = blob
		}
	}
	if e.Stale == "" {
		return base, nil
	}
	text, err := m.old.Text(e.Start)
	if err != nil {
		return node{}, err
	} else if text != nil {
		return m.put(text, cmp.Or(e.StartMode&0o777, base.Mode))
	}
	if start, ok := m.surveyed(c, e); ok {
		return start, nil
	}
	if !base.Exists() { // the user deleted it
		base = node{Type: cmp.Or(c.new.Type, manifest.File), Mode: c.new.Mode}
	}
	base.Flags |= manifest.Unknown
	return base, nil
}

// surveyed returns a file as it was at the start, for a change that the old manifest did not have.
func (m *migration) surveyed(c *change, e *format1.Entry) (node, bool) {
	file, known := m.old.StartFile(e.At)
	if !known || !e.Unlisted || m.stage.isHidden(c.path) {
		return node{}, false
	} else if file.ID == "" {
		n, err := m.put(file.Text, file.Mode&0o777)
		return n, err == nil
	}
	// Another size means that git converts the file as it checks it out.
	n, ok := m.blob(c.path, file.ID, file.Mode&0o777)
	return n, ok && n.Size == file.Size
}

// blob stores a blob of a repository that has path in its work tree.
func (m *migration) blob(path, id string, mode uint32) (node, bool) {
	for _, r := range m.known {
		if !gitdata.IsID(id) || !r.HasWorkTree || !fstree.Within(path, r.WorkTree) || !m.historyFor(r).Has(id) {
			continue
		}
		var data bytes.Buffer
		if err := m.historyFor(r).WriteContent(&data, id); err == nil {
			n, err := m.put(data.Bytes(), mode)
			return n, err == nil
		}
	}
	return node{}, false
}
