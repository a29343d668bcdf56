package stage

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

type nodeType uint8

const (
	typeNone nodeType = iota
	typeFile
	typeDir
	typeLink
	typeSpecial
)

type inode struct{ Dev, Ino uint64 }

// node is the state of one path. Its zero value is nothing being there.
type node struct {
	Type         nodeType
	Mode         uint32 // as stat gives it
	UID, GID     uint32
	Size         int64
	Mtime, Ctime int64
	Inode        inode
	Device       uint64
	Linked       bool   // a file with several names
	Target       string // of a link
	Digest       string // of a file's content, once read
	Meaning      string // of a git index, leaving out cached file times
}

func statNode(r *fstree.Root, rel string) (node, error) {
	st, err := r.Lstat(rel)
	if err != nil || st.Mode == 0 {
		return node{}, err
	}
	n := node{Mode: st.Mode, UID: st.Uid, GID: st.Gid, Mtime: st.Mtim.Nano(), Ctime: st.Ctim.Nano(), Inode: inode{st.Dev, st.Ino}}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		n.Type, n.Size, n.Linked = typeFile, st.Size, st.Nlink > 1
	case unix.S_IFDIR:
		n.Type = typeDir
	case unix.S_IFLNK:
		n.Type = typeLink
		n.Target, err = r.Readlink(rel)
	default:
		n.Type, n.Device = typeSpecial, st.Rdev
	}
	return n, err
}

// hash fills in a file's digest. A file of another user that cannot be read is known by its identity instead.
func (n *node) hash(r *fstree.Root, rel string) error {
	if n.Type != typeFile || n.Digest != "" {
		return nil
	}
	f, err := r.Open(rel)
	if errors.Is(err, fs.ErrPermission) {
		n.Digest = fmt.Sprint("unread:", n.Inode.Ino, n.Size, n.Mtime)
		return nil
	}
	if err != nil {
		return err
	}
	defer f.Close()
	n.Digest, err = fstree.Digest(nil, f, n.Size)
	return err
}

func (n node) exists() bool { return n.Type != typeNone }
func (n node) isDir() bool  { return n.Type == typeDir }
func (n node) isLeaf() bool { return n.exists() && !n.isDir() }

// perm is the part of the mode that staging carries: never setuid or setgid.
func (n node) perm() uint32 {
	if n.isDir() {
		return n.Mode & 0o1777
	}
	return n.Mode & 0o777
}

// locked reports whether the owner must change the mode in order to use it.
func (n node) locked() bool {
	return n.isDir() && n.Mode&0o700 != 0o700 || n.Type == typeFile && n.Mode&0o400 == 0
}

// same compares type, permissions and content. Files that were not read differ.
func (n node) same(o node) bool {
	switch {
	case n.Type != o.Type:
		return false
	case n.Type == typeFile && n.Meaning != "" && o.Meaning != "":
		return n.Meaning == o.Meaning
	case n.Type == typeFile:
		return n.perm() == o.perm() && n.Digest != "" && n.Digest == o.Digest
	default:
		return n.perm() == o.perm() && n.Target == o.Target
	}
}

// looksLike reports whether o is the same inode with no sign of a write.
func (n node) looksLike(o node) bool {
	return n.Inode.Ino == o.Inode.Ino && n.Mode == o.Mode && n.Size == o.Size && n.Mtime == o.Mtime && n.Target == o.Target
}
