package initproc

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// An entry is a name in an open folder, and what was there when it was last looked at.
type entry struct {
	dir   int
	mount uint64 // the folder's
	name  string
	slash bool         // the name was given with a slash after it
	info  unix.Statx_t // zero if nothing is there
}

// newEntry takes over dir, even if it fails.
func newEntry(dir int, name string) (*entry, error) {
	id, err := mountID(dir)
	e := &entry{dir: dir, mount: id, name: name}
	if err == nil {
		err = e.look()
	}
	if err != nil {
		e.close()
		return nil, err
	}
	return e, nil
}

func (e *entry) look() (err error) {
	e.info, err = statAt(e.dir, e.name)
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

func (e *entry) close()             { _ = unix.Close(e.dir) }
func (e *entry) exists() bool       { return e.info.Mode != 0 }
func (e *entry) isDir() bool        { return typeOf(e.info) == unix.S_IFDIR }
func (e *entry) isMountPoint() bool { return e.exists() && e.info.Mnt_id != e.mount }

// path returns the entry's absolute path, with no links in it.
func (e *entry) path() string {
	dir, _ := os.Readlink(fdPath(e.dir))
	return filepath.Join(dir, e.name)
}

// fdPath names one of init's descriptors, for a call that takes only a path.
func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// statAt follows no link in the last element. An empty name stands for dir itself.
func statAt(dir int, name string) (info unix.Statx_t, err error) {
	const wanted = unix.STATX_BASIC_STATS | unix.STATX_BTIME | unix.STATX_MNT_ID
	err = unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH, wanted, &info)
	return info, err
}

func typeOf(info unix.Statx_t) uint32 { return uint32(info.Mode) & unix.S_IFMT }
func modeOf(info unix.Statx_t) uint32 { return uint32(info.Mode) &^ unix.S_IFMT }

// openBeneath opens a path below dir, and follows no link at all.
func openBeneath(dir int, path string, flags uint64) (int, error) {
	return unix.Openat2(dir, path, &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS})
}

// statBeneath returns zero for a path that openBeneath cannot open.
func statBeneath(dir int, path string) unix.Statx_t {
	fd, err := openBeneath(dir, path, unix.O_PATH|unix.O_NOFOLLOW)
	if err != nil {
		return unix.Statx_t{}
	}
	defer unix.Close(fd)
	info, _ := statAt(fd, "")
	return info
}

// allowOwner adds bits to the mode of dir/name, which info describes, until restore is called.
// Renaming needs no right to what is moved, but the copying that stands in for it does.
func allowOwner(dir int, name string, info unix.Statx_t, bits uint32) (restore func()) {
	mode := modeOf(info)
	if mode&bits == bits {
		return func() {}
	}
	fd, err := unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return func() {}
	}
	if fileType(fd) != unix.S_IFDIR { // the workload may have put a file there, which must not get a folder's setgid bit
		mode &^= unix.S_ISUID | unix.S_ISGID
	}
	_ = unix.Chmod(fdPath(fd), mode|bits)
	return func() {
		_ = unix.Chmod(fdPath(fd), mode)
		_ = unix.Close(fd)
	}
}

// openListing opens a folder for reading its names.
func openListing(dir int, name string) (*os.File, error) {
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// checkEmpty returns ENOTEMPTY if the entry is a folder with something in it.
func (e *entry) checkEmpty() error {
	if !e.isDir() {
		return nil
	}
	defer allowOwner(e.dir, e.name, e.info, unix.S_IRUSR)()
	listing, err := openListing(e.dir, e.name)
	if err != nil {
		return err
	}
	defer listing.Close()
	_, err = listing.Readdirnames(1)
	if errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	return unix.ENOTEMPTY
}

// checkWritable returns why the calling thread may not add or remove the entry.
func (e *entry) checkWritable() error { return unix.Faccessat(e.dir, ".", unix.W_OK|unix.X_OK, 0) }

// spareName names an entry that exists only while init makes a move.
func spareName() string { return ".cordon-rename-" + strconv.FormatInt(time.Now().UnixNano(), 36) }
