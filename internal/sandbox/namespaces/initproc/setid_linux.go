package initproc

import (
	"errors"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/filter"
)

// A setuid or setgid file in one of the host's folders would let any user there act as
// the one who started Cordon. So the filter traps each call whose mode has those bits,
// and init makes the call itself, without them unless it is for a folder. None of these
// calls is ever left to the kernel, as the caller could swap the folder for a file meanwhile.

// writesToHost reports whether the workload can write outside Cordon's own state.
func (t *tree) writesToHost() bool {
	return slices.ContainsFunc(t.shown, func(m sandbox.Mount) bool { return m.Access == sandbox.Writable && !m.Ours })
}

func (l *listener) chmod(c caller, call filter.Call) error {
	fd, err := openChmodTarget(c, call)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	mode := call.Mode
	switch fileType(fd) {
	case unix.S_IFDIR:
	case unix.S_IFLNK:
		return unix.EOPNOTSUPP
	default:
		mode &^= filter.SetIDBits
	}
	return l.asWorkload(func() error { return unix.Chmod(fdPath(fd), mode) })
}

func openChmodTarget(c caller, call filter.Call) (int, error) {
	if call.Operation == filter.Fchmod {
		if call.Path.Dir < 0 {
			return -1, unix.EBADF
		}
		return c.open(callerPath{dir: call.Path.Dir}, 0)
	}
	path, err := c.read(call.Path)
	switch {
	case call.Flags&^(unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH) != 0:
		return -1, unix.EINVAL
	case err != nil:
		return -1, err
	case path.text == "" && call.Flags&unix.AT_EMPTY_PATH == 0:
		return -1, unix.ENOENT
	case call.Flags&unix.AT_SYMLINK_NOFOLLOW != 0:
		return c.open(path, unix.O_NOFOLLOW)
	}
	return c.open(path, 0)
}

func (l *listener) mknod(c caller, call filter.Call) error {
	if kind := call.Mode & unix.S_IFMT; kind == unix.S_IFCHR || kind == unix.S_IFBLK {
		return unix.EPERM
	}
	path, err := c.read(call.Path)
	if err != nil {
		return err
	}
	return l.makeEntry(c, path, func(e *entry) error { return unix.Mknodat(e.dir, e.name, call.Mode&^filter.SetIDBits, 0) })
}

// create answers an open that may make a file. It returns the caller's new descriptor.
func (l *listener) create(c caller, call filter.Call) (int, error) {
	path, err := c.read(call.Path)
	if err != nil {
		return 0, err
	}
	flags, mode := int(call.Flags)|unix.O_CLOEXEC, call.Mode&^filter.SetIDBits
	var fd int
	switch {
	case path.text == "":
		return 0, unix.ENOENT
	case flags&unix.O_PATH != 0: // such a descriptor cannot be handed over
		return 0, unix.EINVAL
	case flags&unix.O_CREAT == 0:
		fd, err = l.openUnnamed(c, path, flags, mode)
	default:
		err = l.makeEntry(c, path, func(e *entry) (err error) {
			fd, err = unix.Openat(e.dir, e.name, flags|unix.O_EXCL, mode)
			return err
		})
		if errors.Is(err, unix.EEXIST) && flags&unix.O_EXCL == 0 {
			fd, err = l.openExisting(c, path, flags)
		}
	}
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	return c.give(fd, call.Flags&unix.O_CLOEXEC)
}

// makeEntry runs create, for the entry that path names, as the caller would.
func (l *listener) makeEntry(c caller, path callerPath, create func(*entry) error) error {
	e, err := c.locate(path)
	if err != nil {
		return err
	}
	defer e.close()
	if e.slash {
		return unix.EISDIR
	}
	return l.withUmaskOf(c, func() error { return create(e) })
}

// openUnnamed answers O_TMPFILE.
func (l *listener) openUnnamed(c caller, path callerPath, flags int, mode uint32) (fd int, err error) {
	dir, err := c.open(path, unix.O_DIRECTORY)
	if err != nil {
		return -1, err
	}
	defer unix.Close(dir)
	err = l.withUmaskOf(c, func() (err error) {
		fd, err = unix.Openat(dir, ".", flags, mode)
		return err
	})
	return fd, err
}

// openExisting opens only an ordinary file. Opening a pipe could block init, and
// /proc would let a worker, which is a thread of init, into init's memory.
func (l *listener) openExisting(c caller, path callerPath, flags int) (fd int, err error) {
	found, err := c.open(path, uint64(flags&unix.O_NOFOLLOW))
	if err != nil {
		return -1, err
	}
	defer unix.Close(found)
	var fs unix.Statfs_t
	if err := unix.Fstatfs(found, &fs); err != nil {
		return -1, err
	}
	switch kind := fileType(found); {
	case kind == unix.S_IFDIR:
		return -1, unix.EISDIR
	case kind == unix.S_IFLNK:
		return -1, unix.ELOOP
	case kind != unix.S_IFREG || fs.Type == unix.PROC_SUPER_MAGIC:
		return -1, unix.EPERM
	}
	err = l.asWorkload(func() (err error) {
		fd, err = unix.Open(fdPath(found), flags&^(unix.O_CREAT|unix.O_NOFOLLOW), 0)
		return err
	})
	return fd, err
}

func (l *listener) withUmaskOf(c caller, work func() error) error {
	mask, err := c.umask()
	if err != nil {
		return err
	}
	return l.asWorkload(func() error {
		unix.Umask(mask)
		defer unix.Umask(0)
		return work()
	})
}

// give puts a copy of fd among the caller's descriptors, and returns its number there.
func (c caller) give(fd int, flags uint32) (int, error) {
	request := struct { // struct seccomp_notif_addfd
		id                                  uint64
		flags, source, wanted, flagsOfNewFD uint32
	}{id: c.id, source: uint32(fd), flagsOfNewFD: flags}
	for {
		number, err := ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&request))
		if !errors.Is(err, unix.EINTR) {
			return number, err
		}
	}
}
