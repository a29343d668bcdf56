package initproc

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
)

// mountPoint opens path in the new root, and makes what is missing of it. It
// follows no link: an earlier workload may have left one in the private home.
func (t *tree) mountPoint(path string, wantDir bool) (int, error) {
	current, err := unix.FcntlInt(uintptr(t.root), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	names := strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
	for i, name := range names {
		next, err := t.step(current, name, wantDir || i < len(names)-1)
		_ = unix.Close(current)
		if err != nil {
			return -1, fmt.Errorf("at %s: %w", name, err)
		}
		current = next
	}
	return current, nil
}

func (t *tree) step(dir int, name string, wantDir bool) (int, error) {
	for range 4 { // another run may be making the same entry
		fd, err := unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		switch {
		case err == nil && fileType(fd) != unix.S_IFLNK && isDir(fd) == wantDir:
			return fd, nil
		case err == nil:
			_ = unix.Close(fd)
			if !t.isPrivate(dir) {
				return -1, errors.New("a link or another kind of file is in the way")
			}
			err = unix.Renameat(dir, name, dir, name+sandbox.Displaced)
		case errors.Is(err, unix.ENOENT) && wantDir:
			err = unix.Mkdirat(dir, name, 0o755)
		case errors.Is(err, unix.ENOENT):
			err = unix.Mknodat(dir, name, unix.S_IFREG|0o644, 0)
		}
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return -1, err
		}
	}
	return -1, errors.New("it keeps changing")
}

func (t *tree) isPrivate(dir int) bool {
	id, err := mountID(dir)
	return err == nil && t.private[id]
}

func mountID(fd int) (uint64, error) {
	var info unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &info)
	return info.Mnt_id, err
}

func fileType(fd int) uint32 {
	var info unix.Stat_t
	if unix.Fstat(fd, &info) != nil {
		return 0
	}
	return info.Mode & unix.S_IFMT
}

func isDir(fd int) bool { return fileType(fd) == unix.S_IFDIR }
