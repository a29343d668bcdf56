package manifest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// StampOf picks a stamp from what stat gave.
func StampOf(st *unix.Stat_t) Stamp { return Stamp{st.Ino, st.Ctim.Nano(), st.Mtim.Nano(), st.Size} }

// FromStat describes a path without reading it, so a file is Unread and a link has no target.
func FromStat(path string, st *unix.Stat_t) Entry {
	e := Entry{Path: path, Stamp: StampOf(st)}
	switch st.Mode & unix.S_IFMT {
	case 0:
	case unix.S_IFREG:
		e.Node = Node{Type: File, Flags: Unread, Mode: st.Mode & 0o777, Size: st.Size, Mtime: st.Mtim.Nano()}
		if st.Nlink > 1 {
			e.Group = st.Ino
		}
	case unix.S_IFDIR:
		e.Node = Node{Type: Dir, Mode: st.Mode & 0o1777}
	case unix.S_IFLNK:
		e.Node = Node{Type: Link}
	default:
		e.Node = Node{Type: Special}
	}
	return e
}

// Identify gives an Unread file the digest that stands for it.
func (e *Entry) Identify() {
	// Cut short and marked, so that it is the digest of no content.
	sum := sha256.Sum256(fmt.Append(nil, e.Stamp.Inode, e.Stamp.Size, e.Stamp.Mtime, " ", e.Path))
	copy(e.Digest[copy(e.Digest[:], "not its content:"):], sum[:])
}

// Stat describes a path, with a link's target, and leaves a file Unread.
func Stat(root *fstree.Root, path string) (Entry, error) {
	st, err := root.Lstat(path)
	e := FromStat(path, &st)
	switch {
	case err != nil:
	case e.Type == Link:
		e.Target, err = root.Readlink(path)
	case e.Type == File:
		e.Identify()
	}
	return e, err
}

// Read gives an Unread file the digest of its content, and adds that to store
// unless store is nil. A file that the caller may not read stays as it is.
func (e *Entry) Read(root *fstree.Root, store *content.Store) error {
	if e.Type != File || !e.Is(Unread) {
		return nil
	}
	f, err := root.Open(e.Path)
	if errors.Is(err, fs.ErrPermission) {
		e.Identify()
		return nil
	}
	if err != nil {
		return err
	}
	defer f.Close()
	if store != nil {
		e.Digest, e.Size, err = store.PutFile(f, e.Size)
	} else {
		e.Digest, err = fstree.Digest(nil, f, e.Size)
	}
	e.Flags &^= Unread
	return root.Fail("read", e.Path, err)
}

// Create makes a file or link at path, where nothing is. With check, a large
// file's bytes are checked against its digest. A zero mtime means now.
func Create(root *fstree.Root, path string, n Node, store *content.Store, check bool) error {
	if n.Type == Link {
		return root.Symlink(n.Target, path)
	}
	out, err := root.Create(path)
	if err != nil {
		return err
	}
	if n.Size > 0 {
		err = store.CopyTo(out, n.Digest, check && n.Readable())
	}
	err = errors.Join(err, unix.Fchmod(int(out.Fd()), n.Mode), out.Close())
	if err != nil || n.Mtime == 0 {
		return root.Fail("write", path, err)
	}
	return root.SetMtime(path, n.Mtime)
}
