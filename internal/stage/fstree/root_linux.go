package fstree

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Access is the set of owner permission bits that a Root needs on each folder it enters.
type Access uint32

// The two kinds of access.
const (
	Read  Access = 0o500
	Write Access = 0o700
)

// Root is a cursor in a tree. It keeps the folders of the last path open, so
// that visiting paths in sorted order costs about one system call each.
// Paths are relative and slash-separated; "" is the root itself.
type Root struct {
	forest Forest
	access Access
	uid    uint32
	levels []level
}

type level struct {
	rel     string
	fd      int
	widened bool
	mode    uint32
}

// Open opens the tree at path.
func Open(path string, access Access) (*Root, error) { return Forest{Main: path}.Open(access) }

// Open opens the forest as one tree.
func (f Forest) Open(access Access) (*Root, error) {
	r := &Root{forest: f, access: access, uid: uint32(os.Geteuid())}
	if err := r.push(unix.AT_FDCWD, f.Main, ""); err != nil {
		return nil, r.Fail("open", "", err)
	}
	return r, nil
}

// Fork returns a cursor for another goroutine, which reaches only what is in
// the folder rel. It returns nil if that folder is open only by a widened mode.
func (r *Root) Fork(rel string) *Root {
	dir, err := r.Dir(rel)
	if err != nil || r.levels[len(r.levels)-1].widened {
		return nil
	}
	fork := &Root{forest: r.forest, access: r.access, uid: r.uid}
	if fork.push(dir, ".", rel) != nil {
		return nil
	}
	return fork
}

// HasGraft reports whether the tree has a second folder, which List leaves out.
func (r *Root) HasGraft() bool { return r.forest.Grafted != "" }

// Close restores every widened mode and releases the descriptors.
func (r *Root) Close() {
	for len(r.levels) > 0 {
		r.pop()
	}
}

// Fail wraps err with the operation and the quoted full path. It returns nil for nil.
func (r *Root) Fail(op, rel string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %q: %w", op, r.forest.Abs(rel), err)
}

func (r *Root) push(parent int, name, rel string) error {
	fd, err := unix.Openat(parent, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	l := level{rel: rel, fd: fd}
	var st unix.Stat_t
	if r.uid != 0 && unix.Fstat(fd, &st) == nil && st.Uid == r.uid && Access(st.Mode)&r.access != r.access {
		l.mode = st.Mode & 0o7777
		l.widened = chmodFD(fd, l.mode|uint32(r.access)) == nil
	}
	r.levels = append(r.levels, l)
	return nil
}

func (r *Root) pop() {
	l := r.levels[len(r.levels)-1]
	if l.widened {
		_ = chmodFD(l.fd, l.mode) // the same call succeeded on the way in
	}
	_ = unix.Close(l.fd)
	r.levels = r.levels[:len(r.levels)-1]
}

// chmodFD works on an O_PATH descriptor, which fchmod does not.
func chmodFD(fd int, mode uint32) error {
	return unix.Chmod("/proc/self/fd/"+strconv.Itoa(fd), mode)
}

// Dir returns an O_PATH descriptor for a folder. It is valid until the next call on r.
func (r *Root) Dir(rel string) (int, error) {
	if !Within(rel, r.levels[0].rel) {
		return -1, r.Fail("open", rel, unix.EINVAL)
	}
	for !Within(rel, r.levels[len(r.levels)-1].rel) {
		r.pop()
	}
	for {
		top := r.levels[len(r.levels)-1]
		if top.rel == rel {
			return top.fd, nil
		}
		name, _, _ := strings.Cut(Below(rel, top.rel), "/")
		if name == "" || name == "." || name == ".." {
			return -1, r.Fail("open", rel, unix.EINVAL)
		}
		next := Join(top.rel, name)
		if next == Graft {
			name = r.forest.Grafted
		}
		if err := r.push(top.fd, name, next); err != nil {
			return -1, r.Fail("open", next, err)
		}
	}
}

// Do calls f with the folder that holds rel and rel's last element.
func (r *Root) Do(op, rel string, f func(dir int, name string) error) error {
	parent, name := Split(rel)
	if name == ".." {
		return r.Fail(op, rel, unix.EINVAL)
	}
	if rel == Graft {
		parent, name = Graft, ""
	}
	dir, err := r.Dir(parent)
	if err != nil {
		return err
	}
	name = cmp.Or(name, ".")
	return r.Fail(op, rel, f(dir, name))
}

// Absent reports whether err means that nothing is at a path, which includes
// a file or a link standing where one of its folders should be.
func Absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// Lstat describes rel. When nothing is there, Mode is 0 and there is no error.
func (r *Root) Lstat(rel string) (unix.Stat_t, error) {
	var st unix.Stat_t
	err := r.Do("stat", rel, func(dir int, name string) error {
		return unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW)
	})
	if Absent(err) {
		return unix.Stat_t{}, nil
	}
	return st, err
}

// Exists reports whether something can be seen at rel.
func (r *Root) Exists(rel string) bool {
	st, err := r.Lstat(rel)
	return err == nil && st.Mode != 0
}

// Can reports whether the caller has the given access(2) rights to rel.
func (r *Root) Can(rel string, rights uint32) bool {
	return r.Do("check", rel, func(dir int, name string) error { return unix.Faccessat(dir, name, rights, 0) }) == nil
}

// Readlink returns the target of the link at rel.
func (r *Root) Readlink(rel string) (string, error) {
	var buf [unix.PathMax]byte
	n := 0
	err := r.Do("read link", rel, func(dir int, name string) (err error) {
		n, err = unix.Readlinkat(dir, name, buf[:])
		return err
	})
	return string(buf[:max(n, 0)]), err
}

// Chmod sets the mode of a file or folder. It refuses a link.
func (r *Root) Chmod(rel string, mode uint32) error {
	return r.Do("change mode of", rel, func(dir int, name string) error {
		return pinned(dir, name, func(fd int, _ *unix.Stat_t) error { return chmodFD(fd, mode) })
	})
}

// pinned calls f with an O_PATH descriptor for something that is not a link.
func pinned(dir int, name string, f func(fd int, st *unix.Stat_t) error) error {
	fd, err := unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	if st.Mode&unix.S_IFMT == unix.S_IFLNK {
		return unix.ELOOP
	}
	return f(fd, &st)
}

// Mkdir makes a folder that only its owner can use.
func (r *Root) Mkdir(rel string) error {
	return r.Do("make folder", rel, func(dir int, name string) error { return unix.Mkdirat(dir, name, 0o700) })
}

// Symlink makes a link at rel.
func (r *Root) Symlink(target, rel string) error {
	return r.Do("make link", rel, func(dir int, name string) error { return unix.Symlinkat(target, dir, name) })
}

// Link makes rel a hard link to from in src, which must be another Root.
func (r *Root) Link(src *Root, from, rel string) error {
	return src.Do("link", from, func(fromDir int, fromName string) error {
		return r.Do("as", rel, func(dir int, name string) error { return unix.Linkat(fromDir, fromName, dir, name, 0) })
	})
}

// Rename renames rel within its folder, replacing what is there only if asked.
func (r *Root) Rename(rel, newName string, replace bool) error {
	return r.Do("rename", rel, func(dir int, name string) error {
		if replace {
			return unix.Renameat(dir, name, dir, newName)
		}
		err := unix.Renameat2(dir, name, dir, newName, unix.RENAME_NOREPLACE)
		if !errors.Is(err, unix.EINVAL) {
			return err
		}
		// Network filesystems lack the flag.
		if unix.Fstatat(dir, newName, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW) == nil {
			return unix.EEXIST
		}
		return unix.Renameat(dir, name, dir, newName)
	})
}

// SetMtime sets the modification time, in nanoseconds, without following a link.
func (r *Root) SetMtime(rel string, mtime int64) error {
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(mtime)}
	return r.Do("set time of", rel, func(dir int, name string) error {
		return unix.UtimesNanoAt(dir, name, times, unix.AT_SYMLINK_NOFOLLOW)
	})
}

// Exchange swaps rel with another name in its folder in one step. It fails
// with errors.ErrUnsupported on a filesystem that cannot, such as NFS.
func (r *Root) Exchange(rel, other string) error {
	return r.Do("exchange", rel, func(dir int, name string) error {
		err := unix.Renameat2(dir, name, dir, other, unix.RENAME_EXCHANGE)
		if errors.Is(err, unix.EINVAL) {
			return errors.ErrUnsupported
		}
		return err
	})
}

// Move renames from to a path in any folder of the tree. Nothing may be there.
func (r *Root) Move(from, to string) error {
	parent, name := Split(from)
	dir, err := r.OpenDir(parent)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return r.Do("move", to, func(toDir int, toName string) error {
		return unix.Renameat2(dir, name, toDir, toName, unix.RENAME_NOREPLACE)
	})
}

// MkdirAll makes a folder and those above it, as far as they are missing.
func (r *Root) MkdirAll(rel string, mode uint32) error {
	if _, err := r.Dir(rel); !errors.Is(err, fs.ErrNotExist) || rel == "" || rel == Graft {
		return err
	}
	if err := r.MkdirAll(Parent(rel), mode); err != nil {
		return err
	}
	err := r.Do("make folder", rel, func(dir int, name string) error { return unix.Mkdirat(dir, name, mode) })
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// Leave closes the folders that the cursor has open, which may since have been moved or replaced.
func (r *Root) Leave() {
	for len(r.levels) > 1 {
		r.pop()
	}
}
