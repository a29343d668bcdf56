package images

import (
	"archive/tar"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"math"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// bounds hold for all of an image's layers together.
type bounds struct {
	bytes   int64 // both as decompressed and as written
	room    int64 // what the disk can spare
	entries int   // read, implied by a path, or looked at for a whiteout
}

var stated = bounds{bytes: 32 << 30, room: math.MaxInt64, entries: 2_000_000}

const (
	maxPath  = 2048
	maxDepth = 128
	block    = 4096 // about what an entry takes besides its bytes

	whiteoutPrefix = ".wh."
	opaqueName     = ".wh..wh..opq"
)

func (b bounds) overSize() error { return fmt.Errorf("it is over the limit of %d GiB", b.bytes>>30) }

// An unpacker applies layers to one folder, which nothing else may change meanwhile.
//
// Links among a path's folders are resolved as they would be inside. What is then written goes through
// a cursor that follows none. Every file is the caller's, who can read and write it, and has no
// setuid or setgid bit and no extended attribute. Devices and pipes are left out.
type unpacker struct {
	dir          string
	tree, linked *fstree.Root // linked finds the other end of a hard link
	bounds       bounds

	entries          int
	decoded, written int64

	seed    maphash.Seed
	fresh   map[uint64]bool // the paths that this layer has made, and the folders above them
	skipped map[uint64]bool // the devices and pipes

	lastDir, lastReal string // the folder that was made last, until the tree loses something or gains a link
}

func newUnpacker(dir string, b bounds) (u *unpacker, err error) {
	u = &unpacker{dir: dir, bounds: b, seed: maphash.MakeSeed(), skipped: map[uint64]bool{}}
	if u.tree, err = fstree.Open(dir, fstree.Write); err != nil {
		return nil, err
	} else if u.linked, err = fstree.Open(dir, fstree.Read); err != nil {
		u.tree.Close()
		return nil, err
	}
	return u, nil
}

func (u *unpacker) close() {
	u.tree.Close()
	u.linked.Close()
}

func (u *unpacker) key(rel string) uint64 { return maphash.String(u.seed, rel) }

// read counts decompressed bytes.
func (u *unpacker) read(n int64) error {
	u.decoded += n
	if u.decoded > u.bounds.bytes {
		return u.bounds.overSize()
	}
	return nil
}

// count comes before an entry of some size is written. A sparse one is larger than what was read.
func (u *unpacker) count(size int64) error {
	u.entries++
	switch {
	case u.entries > u.bounds.entries:
		return fmt.Errorf("it is over the limit of %d entries", u.bounds.entries)
	case size > u.bounds.bytes-u.written:
		return u.bounds.overSize()
	case size > u.bounds.room-u.written-int64(u.entries)*block:
		return errors.New("it would leave too little space on the disk of the state folder")
	}
	u.written += max(size, 0)
	return nil
}

func (u *unpacker) layer(from io.Reader) error {
	u.fresh, u.lastDir = map[uint64]bool{}, ""
	for entries := tar.NewReader(from); ; {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		} else if err := u.entry(h, entries); err != nil {
			return fmt.Errorf("%.200q: %w", h.Name, err)
		}
	}
}

// split returns the absolute folder and the last element of an entry's name, which is empty for the root.
func split(name string) (dir, base string, err error) {
	clean := path.Clean(strings.TrimLeft(name, "/"))
	if clean == ".." || strings.HasPrefix(clean, "../") {
		return "", "", errors.New("it leads out of the image")
	}
	dir, base = path.Split(path.Join("/", clean))
	return dir, base, checkLength(clean)
}

func checkLength(name string) error {
	if len(name) > maxPath || strings.Count(name, "/") >= maxDepth {
		return fmt.Errorf("its path is over the limit of %d bytes or %d folders", maxPath, maxDepth)
	}
	return nil
}

// resolve returns where a folder leads, from the root.
func (u *unpacker) resolve(dir string) (string, error) {
	real, ok := hostfs.ResolveIn(u.dir, dir)
	if !ok {
		return "", unix.ELOOP
	}
	return real[1:], checkLength(real)
}

// makeFolders is resolve for a folder that must then exist.
func (u *unpacker) makeFolders(dir string) (string, error) {
	if dir == u.lastDir {
		return u.lastReal, nil
	}
	real, err := u.resolve(dir)
	if err != nil {
		return "", err
	}
	at := ""
	for name := range strings.FieldsFuncSeq(real, func(r rune) bool { return r == '/' }) {
		at = fstree.Join(at, name)
		u.fresh[u.key(at)] = true
		if _, err := u.tree.Dir(at); !errors.Is(err, unix.ENOENT) {
			continue // what is no folder fails the next step
		} else if err := u.count(0); err != nil {
			return "", err
		} else if err := errors.Join(u.tree.Mkdir(at), u.tree.Chmod(at, 0o755)); err != nil {
			return "", err
		}
	}
	u.lastDir, u.lastReal = dir, real
	return real, nil
}

func (u *unpacker) entry(h *tar.Header, content io.Reader) error {
	if err := u.count(h.Size); err != nil || h.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	dir, name, err := split(h.Name)
	switch {
	case err != nil:
		return err
	case name == "" && h.Typeflag != tar.TypeDir:
		return errors.New("the root must be a folder")
	case name == "", strings.Contains(dir, "/"+whiteoutPrefix): // the second is aufs's own
		return nil
	case strings.HasPrefix(name, whiteoutPrefix):
		return u.whiteout(dir, name)
	}
	if dir, err = u.makeFolders(dir); err != nil {
		return err
	}
	rel := fstree.Join(dir, name)
	u.fresh[u.key(rel)] = true
	old, err := u.tree.Lstat(rel)
	if err != nil {
		return err
	}
	if h.Typeflag == tar.TypeDir && old.Mode&unix.S_IFMT == unix.S_IFDIR {
		return u.tree.Chmod(rel, uint32(h.Mode)&0o777|0o700)
	} else if old.Mode != 0 { // never written through: it may be a link, hard or symbolic
		if err := u.remove(rel); err != nil {
			return err
		}
	}
	return u.create(rel, h, content)
}

func (u *unpacker) remove(rel string) error {
	u.lastDir = ""
	return u.tree.RemoveAll(rel)
}

func (u *unpacker) create(rel string, h *tar.Header, content io.Reader) error {
	mode := uint32(h.Mode) & 0o777
	switch h.Typeflag {
	case tar.TypeDir:
		return errors.Join(u.tree.Mkdir(rel), u.tree.Chmod(rel, mode|0o700))
	case tar.TypeSymlink:
		u.lastDir = ""
		return u.tree.Symlink(h.Linkname, rel)
	case tar.TypeLink:
		return u.link(rel, h.Linkname)
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		u.skipped[u.key(rel)] = true
		return nil
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
	default:
		return fmt.Errorf("its type %q is not known", h.Typeflag)
	}
	file, err := u.tree.Create(rel)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err = errors.Join(err, unix.Fchmod(int(file.Fd()), mode|0o600), file.Close()); err != nil {
		return err
	}
	return u.tree.SetMtime(rel, h.ModTime.UnixNano()) // by which Python knows that its compiled files are good
}

func (u *unpacker) link(rel, target string) error {
	dir, name, err := split(target)
	if err == nil {
		dir, err = u.resolve(dir)
	}
	if err != nil {
		return fmt.Errorf("the hard link to %.200q: %w", target, err)
	}
	from := fstree.Join(dir, name)
	u.lastDir = "" // it may be a symbolic link
	u.linked.Leave()
	if err := u.tree.Link(u.linked, from, rel); err != nil && !u.skipped[u.key(from)] {
		return fmt.Errorf("it is a hard link to %.200q, which is no file of the image", target)
	}
	return nil
}

func (u *unpacker) whiteout(dir, name string) error {
	hidden := name[len(whiteoutPrefix):]
	if hidden == "" || hidden == "." || hidden == ".." {
		return errors.New("the whiteout names no file")
	}
	dir, err := u.makeFolders(dir)
	if err != nil {
		return err
	} else if name == opaqueName {
		return u.hideBelow(dir)
	}
	return u.hide(fstree.Join(dir, hidden))
}

// hide removes what earlier layers have at a path. What this layer has put there stays, in whichever order its entries come.
func (u *unpacker) hide(rel string) error {
	if !u.fresh[u.key(rel)] {
		return u.remove(rel)
	}
	return u.hideBelow(rel)
}

func (u *unpacker) hideBelow(dir string) error {
	entries, err := u.tree.List(dir)
	for _, entry := range entries {
		if err == nil {
			err = u.count(0)
		}
		if err == nil {
			err = u.hide(fstree.Join(dir, entry.Name))
		}
	}
	return err
}
