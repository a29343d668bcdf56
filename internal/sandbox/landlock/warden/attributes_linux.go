package warden

import (
	"encoding/binary"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/filter"
	"github.com/cordon-run/cordon/internal/sandbox/ruleset"
)

// subject opens the file that a call about attributes names, and returns the index of the first argument after that name.
func subject(c caller) (fd, next int, err error) {
	dir, address, flags, next := unix.AT_FDCWD, c.Args[0], 0, 1
	switch c.Call {
	case unix.SYS_FCHMOD, unix.SYS_FCHOWN, unix.SYS_FSETXATTR, unix.SYS_FREMOVEXATTR:
		fd, err = c.find(max(c.int(0), -1), "", 0)
		return fd, next, err
	case sysLchown, unix.SYS_LSETXATTR, unix.SYS_LREMOVEXATTR, unix.SYS_LGETXATTR, unix.SYS_LLISTXATTR:
		flags = unix.AT_SYMLINK_NOFOLLOW
	case unix.SYS_FCHMODAT, sysFutimesat:
		dir, address, next = c.int(0), c.Args[1], 2
	case unix.SYS_FCHMODAT2, unix.SYS_UTIMENSAT:
		dir, address, flags, next = c.int(0), c.Args[1], c.int(3), 2
	case unix.SYS_FCHOWNAT:
		dir, address, flags, next = c.int(0), c.Args[1], c.int(4), 2
	}
	path, how := "", uint64(0)
	if address == 0 && dir >= 0 && (c.Call == unix.SYS_UTIMENSAT || c.Call == sysFutimesat) {
		flags |= unix.AT_EMPTY_PATH
	} else if path, err = c.text(address); err != nil {
		return -1, 0, err
	}
	switch {
	case flags&^(unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH) != 0:
		return -1, 0, unix.EINVAL
	case path == "" && flags&unix.AT_EMPTY_PATH == 0:
		return -1, 0, unix.ENOENT
	case flags&unix.AT_SYMLINK_NOFOLLOW != 0:
		how = unix.O_NOFOLLOW
	}
	fd, err = c.find(dir, path, how)
	return fd, next, err
}

// attributes carries out a call about a file's mode, owner, times or extended attributes.
func (w *warden) attributes(c caller) (int, error) {
	fd, next, err := subject(c)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	rights, args := w.rightsTo(fd), c.Args[next:]
	switch c.Call {
	case unix.SYS_GETXATTR, unix.SYS_LGETXATTR, unix.SYS_LISTXATTR, unix.SYS_LLISTXATTR:
		return readAttributes(c, fd, rights&unix.LANDLOCK_ACCESS_FS_READ_FILE != 0)
	}
	if rights&mayChange == 0 {
		return 0, unix.EPERM
	}
	switch c.Call {
	case sysChmod, unix.SYS_FCHMOD, unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2:
		mode := uint32(args[0])
		if _, kind := identify(fd); kind == unix.S_IFLNK {
			return 0, unix.EOPNOTSUPP
		} else if kind != unix.S_IFDIR && rights&maySetID == 0 {
			mode &^= filter.SetIDBits
		}
		return 0, unix.Chmod(fdPath(fd), mode)
	case sysChown, sysLchown, unix.SYS_FCHOWN, unix.SYS_FCHOWNAT:
		return 0, unix.Fchownat(fd, "", int(int32(args[0])), int(int32(args[1])), unix.AT_EMPTY_PATH)
	case sysUtime, sysUtimes, sysFutimesat, unix.SYS_UTIMENSAT:
		return 0, setTimes(c, fd, args[0])
	}
	return 0, changeAttribute(c, fd, args)
}

func setTimes(c caller, fd int, address uint64) error {
	if address == 0 {
		return unix.UtimesNanoAt(unix.AT_FDCWD, fdPath(fd), nil, 0)
	}
	size, unit := 16, int64(1000) // of one time, and of its fraction
	switch c.Call {
	case sysUtime:
		size = 8
	case unix.SYS_UTIMENSAT:
		unit = 1
	}
	data, err := c.read(address, 2*size)
	if err != nil {
		return err
	}
	times := make([]unix.Timespec, 2)
	for i := range times {
		times[i].Sec = int64(binary.NativeEndian.Uint64(data[i*size:]))
		if size == 16 {
			times[i].Nsec = int64(binary.NativeEndian.Uint64(data[i*size+8:])) * unit
		}
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, fdPath(fd), times, 0)
}

// longestAttribute is the kernel's limit on a value, and on a list of names.
const longestAttribute = 64 << 10

func changeAttribute(c caller, fd int, args []uint64) error {
	name, err := c.text(args[0])
	switch {
	case err != nil:
		return err
	case c.Call == unix.SYS_REMOVEXATTR || c.Call == unix.SYS_LREMOVEXATTR || c.Call == unix.SYS_FREMOVEXATTR:
		return unix.Removexattr(fdPath(fd), name)
	case args[2] > longestAttribute:
		return unix.E2BIG
	}
	value, err := c.read(args[1], int(args[2]))
	if err != nil {
		return err
	}
	return unix.Setxattr(fdPath(fd), name, value, int(int32(args[3])))
}

// readAttributes answers that a file which may not be read has none.
func readAttributes(c caller, fd int, readable bool) (size int, err error) {
	listing, to := c.Call == unix.SYS_LISTXATTR || c.Call == unix.SYS_LLISTXATTR, c.Args[2:]
	if listing {
		to = c.Args[1:]
	}
	buffer := make([]byte, min(to[1], longestAttribute))
	switch {
	case listing && readable:
		size, err = unix.Listxattr(fdPath(fd), buffer)
	case listing:
	case !readable:
		err = unix.ENODATA
	default:
		name, _ := c.text(c.Args[1]) // the kernel refuses an empty one
		size, err = unix.Getxattr(fdPath(fd), name, buffer)
	}
	if err != nil || size == 0 || len(buffer) == 0 {
		return size, err
	}
	return size, c.write(piece{to[0], buffer[:size]})
}

// A watchKey says who was given an inotify instance. The warden keeps a copy, as containers forbid taking one from a process.
// If the number has come to name something else, a watch goes to another of the workload's own instances, or fails.
type watchKey struct{ process, fd int }

func (w *warden) watch(c caller) (int, error) {
	if c.Call != unix.SYS_INOTIFY_ADD_WATCH {
		return w.newWatcher(c)
	}
	instance, known := w.watches[watchKey{c.process(), c.int(0)}]
	if !known {
		return 0, unix.EBADF
	}
	path, err := c.text(c.Args[1])
	if err != nil {
		return 0, err
	} else if path == "" {
		return 0, unix.ENOENT
	}
	mask, how := uint32(c.Args[2]), uint64(0)
	if mask&unix.IN_DONT_FOLLOW != 0 {
		how = unix.O_NOFOLLOW
	}
	fd, err := c.find(unix.AT_FDCWD, path, how)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	if w.rightsTo(fd)&ruleset.Read != ruleset.Read {
		return 0, unix.EACCES
	}
	return unix.InotifyAddWatch(instance, fdPath(fd), mask&^unix.IN_DONT_FOLLOW)
}

func (w *warden) newWatcher(c caller) (int, error) {
	for key, instance := range w.watches {
		if kind, _ := os.Readlink("/proc/" + strconv.Itoa(key.process) + "/fd/" + strconv.Itoa(key.fd)); kind != "anon_inode:inotify" {
			closeAll(instance)
			delete(w.watches, key)
		}
	}
	flags := 0
	if c.Call == unix.SYS_INOTIFY_INIT1 {
		flags = c.int(0)
	}
	instance, err := unix.InotifyInit1(flags | unix.IN_CLOEXEC)
	if err != nil {
		return 0, err
	}
	number, err := c.give(instance, flags, -1)
	if err != nil {
		closeAll(instance)
		return 0, err
	}
	w.watches[watchKey{c.process(), number}] = instance
	return number, nil
}
