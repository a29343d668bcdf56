package disks

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// The limits of one folder.
const (
	MaxEntries = 1_000_000
	maxPath    = 4096
	maxListing = 256 << 20 // of all its paths, links and attributes
)

// ErrTooMany is in the error for a folder that is past those limits.
var ErrTooMany = errors.New("its files are over the limit")

// An entry is one name in a folder, in an order that has each folder before its contents.
// Names are bytes, as JSON would change a string that is not UTF-8.
type entry struct {
	Path   []byte
	Mode   uint32      // with the type
	Mtime  int64       `json:",omitempty"`
	Size   int64       `json:",omitempty"`
	Target []byte      `json:",omitempty"` // of a symbolic link, or the first name of a file that has several
	Attrs  [][2][]byte `json:",omitempty"`

	Inode uint64 `json:",omitempty"`
	Ctime int64  `json:",omitempty"`
	content
}

func (e *entry) kind() uint32 { return e.Mode & unix.S_IFMT }

// hasContent is false for the later names of a file.
func (e *entry) hasContent() bool { return e.kind() == unix.S_IFREG && e.Target == nil && e.Size > 0 }

// same goes by what the kernel changes at each write.
func (e *entry) same(other *entry) bool {
	return e.Inode == other.Inode && e.Ctime == other.Ctime && e.Mtime == other.Mtime && e.Size == other.Size && e.Mode == other.Mode &&
		bytes.Equal(e.Path, other.Path) && bytes.Equal(e.Target, other.Target)
}

type scanner struct {
	root    *fstree.Root
	entries []entry
	first   map[uint64][]byte // by inode, of the files with several names
	bytes   int
}

// scan lists a folder, with itself first.
func scan(root *fstree.Root) ([]entry, error) {
	s := scanner{root: root, first: map[uint64][]byte{}}
	err := s.visit("")
	return s.entries, err
}

func (s *scanner) visit(path string) error {
	if len(s.entries) >= MaxEntries || len(path) > maxPath || s.bytes > maxListing {
		return fmt.Errorf("%w of %d entries, %d bytes in a path, or %d MiB of names", ErrTooMany, MaxEntries, maxPath, maxListing>>20)
	}
	st, err := s.root.Lstat(path)
	if err != nil {
		return err
	}
	e := entry{Path: []byte(path), Mode: st.Mode &^ (unix.S_ISUID | unix.S_ISGID), Mtime: st.Mtim.Nano(), Inode: st.Ino, Ctime: st.Ctim.Nano()}
	switch e.kind() {
	case unix.S_IFREG:
		e.Size, e.Target = st.Size, s.first[st.Ino]
		if e.Target == nil && st.Nlink > 1 {
			s.first[st.Ino] = e.Path
		}
		e.Attrs, err = s.attrs(path)
	case unix.S_IFDIR:
		e.Attrs, err = s.attrs(path)
	case unix.S_IFLNK:
		var target string
		target, err = s.root.Readlink(path)
		e.Target = []byte(target)
	case unix.S_IFIFO:
	case unix.S_IFCHR:
		if st.Rdev != 0 { // zero is an overlay's mark of a deletion
			return nil
		}
	default:
		return nil
	}
	s.entries, s.bytes = append(s.entries, e), s.bytes+len(path)+len(e.Target)
	if err != nil || e.kind() != unix.S_IFDIR {
		return err
	}
	names, err := s.root.Names(path)
	for _, name := range names {
		if err == nil {
			err = s.visit(fstree.Join(path, name))
		}
	}
	return err
}

// attrs leaves out those by which an overlay knows the file system that it was on.
func (s *scanner) attrs(path string) (kept [][2][]byte, err error) {
	attrs, err := s.root.Attrs(path)
	for name, value := range attrs.Extended {
		if strings.HasPrefix(name, "user.") && name != "user.overlay.origin" && name != "user.overlay.uuid" {
			kept, s.bytes = append(kept, [2][]byte{[]byte(name), value}), s.bytes+len(name)+len(value)
		}
	}
	return kept, err
}

// build makes dir hold entries and nothing else. fill writes the content of each file that has some.
func build(dir string, entries []entry, fill func(*os.File, *entry) error) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	root, err := fstree.Open(dir, fstree.Write)
	if err != nil {
		return err
	}
	defer root.Close()
	links, err := fstree.Open(dir, fstree.Read)
	if err != nil {
		return err
	}
	defer links.Close()
	old, err := root.Names("")
	for _, name := range old {
		err = errors.Join(err, root.RemoveAll(name))
	}
	for i := 1; i < len(entries) && err == nil; i++ {
		err = create(root, links, &entries[i], fill)
	}
	for _, e := range slices.Backward(entries) { // a folder is locked, and dated, after its contents
		if err == nil {
			err = describe(root, &e)
		}
	}
	return err
}

func create(root, links *fstree.Root, e *entry, fill func(*os.File, *entry) error) error {
	path := string(e.Path)
	switch {
	case e.kind() == unix.S_IFDIR:
		return root.Mkdir(path)
	case e.kind() == unix.S_IFLNK:
		return root.Symlink(string(e.Target), path)
	case e.kind() != unix.S_IFREG:
		return root.Do("make", path, func(dir int, name string) error { return unix.Mknodat(dir, name, e.Mode, 0) })
	case e.Target != nil:
		return root.Link(links, string(e.Target), path)
	}
	file, err := root.Create(path)
	if err != nil {
		return err
	} else if e.hasContent() {
		err = root.Fail("write", path, fill(file, e))
	}
	return errors.Join(err, file.Close())
}

func describe(root *fstree.Root, e *entry) error {
	path := string(e.Path)
	if e.kind() == unix.S_IFREG && e.Target != nil || e.kind() == unix.S_IFCHR {
		return nil
	}
	var err error
	if len(e.Attrs) > 0 {
		attrs := fstree.Attrs{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), Extended: map[string][]byte{}}
		for _, pair := range e.Attrs {
			attrs.Extended[string(pair[0])] = pair[1]
		}
		err = root.SetAttrs(path, attrs)
	}
	if err == nil && (e.kind() == unix.S_IFREG || e.kind() == unix.S_IFDIR) {
		err = root.Chmod(path, e.Mode&^unix.S_IFMT)
	}
	return errors.Join(err, root.SetMtime(path, e.Mtime))
}

// Copy makes the folder to hold what from does, and nothing else.
func Copy(from, to string) error {
	source, err := fstree.Open(from, fstree.Read)
	if err != nil {
		return err
	}
	defer source.Close()
	entries, err := scan(source)
	if err != nil {
		return err
	}
	return build(to, entries, func(file *os.File, e *entry) error {
		original, err := source.Open(string(e.Path))
		if err != nil {
			return err
		}
		defer original.Close()
		return fstree.Clone(file, original, e.Size)
	})
}

// Sync returns once all that a folder holds would survive a power cut.
func Sync(dir string) error {
	root, err := fstree.Open(dir, fstree.Read)
	if err != nil {
		return err
	}
	defer root.Close()
	entries, err := scan(root)
	if err != nil {
		return err
	}
	var paths []string
	for _, e := range entries[1:] {
		if e.kind() == unix.S_IFREG || e.kind() == unix.S_IFDIR {
			paths = append(paths, string(e.Path))
		}
	}
	return root.Sync(paths)
}

// readData writes the blocks of a file that are not all zero, and returns where they lie.
func readData(root *fstree.Root, e *entry, to io.Writer) (extents [][2]int64, err error) {
	file, err := root.Open(string(e.Path))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var failure error
	err = fstree.EachDataBlock(file, e.Size, func(offset int64, block []byte) {
		if last := len(extents) - 1; last >= 0 && extents[last][0]+extents[last][1] == offset {
			extents[last][1] += int64(len(block))
		} else {
			extents = append(extents, [2]int64{offset, int64(len(block))})
		}
		if failure == nil {
			_, failure = to.Write(block)
		}
	})
	return extents, errors.Join(err, failure)
}
