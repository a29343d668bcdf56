package initproc

import (
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// An upper is the writable layer of an overlay.
type upper struct {
	target string
	dir    int
	merged int  // the overlay's root
	needed bool // it holds the user's work, not a cache
}

// needsRebuild reports whether e is a folder that its overlay will not move. A
// rootless overlay moves only those that lie wholly in its upper layer.
func (t *tree) needsRebuild(e *entry) bool {
	if !e.isDir() || e.isMountPoint() || t.isWritable(e.mount) {
		return false
	}
	uppers := t.uppers
	if p := t.partWithMount(e.mount); p != nil {
		uppers = []upper{p.set.upper}
	}
	path := e.path()
	for _, u := range slices.Backward(uppers) { // the innermost first
		if rest, ok := strings.CutPrefix(path, u.target+"/"); ok {
			return u.cameFromHost(rest)
		}
	}
	return false
}

// cameFromHost reports whether a folder is missing from the layer, or is there
// only as the copy of one below.
func (u upper) cameFromHost(path string) bool {
	fd, err := openBeneath(u.dir, path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return true
	}
	defer unix.Close(fd)
	_, err = unix.Fgetxattr(fd, "user.overlay.origin", nil)
	return err == nil
}

// rebuild replaces a folder by a new one with the same name and contents. The
// new one lives wholly in the upper layer, so the overlay can move it. If that
// fails, what was moved goes back.
func rebuild(parent int, name string) error {
	spare := spareName()
	if err := pour(parent, name, parent, spare); err != nil {
		return errors.Join(err, pour(parent, spare, parent, name))
	}
	return unix.Renameat(parent, spare, parent, name)
}

// pour moves the contents, mode and times of one folder to another, which it
// makes if need be, and removes the first.
func pour(fromDir int, from string, toDir int, to string) error {
	var info unix.Stat_t
	if err := unix.Fstatat(fromDir, from, &info, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	mode := info.Mode &^ unix.S_IFMT
	if err := unix.Mkdirat(toDir, to, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	err := errors.Join(chmodFolder(fromDir, from, mode|0o700), chmodFolder(toDir, to, mode|0o700))
	if err == nil {
		err = pourEntries(fromDir, from, toDir, to)
	}
	if err == nil {
		err = unix.Unlinkat(fromDir, from, unix.AT_REMOVEDIR)
	}
	if err != nil {
		err = errors.Join(err, chmodFolder(fromDir, from, mode))
	}
	return errors.Join(err, chmodFolder(toDir, to, mode),
		unix.UtimesNanoAt(toDir, to, []unix.Timespec{info.Atim, info.Mtim}, unix.AT_SYMLINK_NOFOLLOW))
}

// chmodFolder changes nothing else that the workload has put at the name since.
// A folder's mode may have the setuid bit, which init must never give to a file.
func chmodFolder(dir int, name string, mode uint32) error {
	fd, err := openBeneath(dir, name, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Chmod(fdPath(fd), mode)
}

func pourEntries(fromDir int, from string, toDir int, to string) error {
	const flags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	source, err := unix.Openat(fromDir, from, flags, 0)
	if err != nil {
		return err
	}
	listing := os.NewFile(uintptr(source), from)
	defer listing.Close()
	target, err := unix.Openat(toDir, to, flags, 0)
	if err != nil {
		return err
	}
	defer unix.Close(target)
	names, err := listing.Readdirnames(-1)
	if err != nil {
		return err
	}
	for _, name := range names {
		var info unix.Stat_t
		if err := unix.Fstatat(source, name, &info, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return err
		}
		if info.Mode&unix.S_IFMT == unix.S_IFDIR {
			err = pour(source, name, target, name)
		} else {
			err = unix.Renameat(source, name, target, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
