package inside

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// rebuild replaces a folder by a new one with the same name and contents. The
// new one lives wholly in the upper layer, so the overlay can move it. If that
// fails, what was moved goes back.
func rebuild(path string) error {
	parent, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	name, spare := filepath.Base(path), ".cordon-rename-"+strconv.FormatInt(time.Now().UnixNano(), 36)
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
	err := errors.Join(unix.Fchmodat(fromDir, from, mode|0o700, 0), unix.Fchmodat(toDir, to, mode|0o700, 0))
	if err == nil {
		err = pourEntries(fromDir, from, toDir, to)
	}
	if err == nil {
		err = unix.Unlinkat(fromDir, from, unix.AT_REMOVEDIR)
	}
	if err != nil {
		err = errors.Join(err, unix.Fchmodat(fromDir, from, mode, 0))
	}
	return errors.Join(err, unix.Fchmodat(toDir, to, mode, 0),
		unix.UtimesNanoAt(toDir, to, []unix.Timespec{info.Atim, info.Mtim}, unix.AT_SYMLINK_NOFOLLOW))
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
