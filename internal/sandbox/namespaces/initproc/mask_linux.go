package initproc

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
)

// mask covers each match of a glob. Only folders that the glob spells out are
// read, so the size of the tree matters only to a glob with ** in its middle.
func (t *tree) mask(m sandbox.Mask) error {
	glob := strings.TrimSuffix(strings.TrimSuffix(m.Glob, "/"), "/**")
	matches, err := doublestar.Glob(os.DirFS(m.Base), glob, doublestar.WithNoFollow())
	if err != nil {
		return err
	}
	for _, match := range matches {
		path := filepath.Join(m.Base, match)
		if err := t.maskPath(path, m.Readable); err != nil {
			return err
		}
		if err := t.pinWay(path); err != nil {
			return err
		}
	}
	return nil
}

func (t *tree) maskPath(path string, readable bool) error {
	target, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if isUnreachable(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(target)
	if !readable {
		return t.blankOut(target)
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return err
	}
	return cover(path, target)
}

// isUnreachable reports whether an error says that init, and so the workload, cannot get to a path.
func isUnreachable(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EACCES)
}

// blankOut covers target with something that nobody can open.
func (t *tree) blankOut(target int) error {
	blank := oldRoot + t.scratchPath()
	if err := makeBlank(blank, target); err != nil {
		return err
	}
	return cover(blank, target)
}

// makeBlank gives a file the size, time and execute bit of target, so that git sees no change.
func makeBlank(blank string, target int) error {
	var info unix.Stat_t
	err := unix.Fstat(target, &info)
	if err != nil {
		return err
	}
	if info.Mode&unix.S_IFMT == unix.S_IFDIR {
		err = unix.Mkdir(blank, 0)
	} else if err = unix.Mknod(blank, unix.S_IFREG|info.Mode&unix.S_IXUSR, 0); err == nil {
		err = errors.Join(unix.Truncate(blank, info.Size), unix.UtimesNano(blank, []unix.Timespec{info.Atim, info.Mtim}))
	}
	return err
}

// coverLate lays a read-only file over one that the host has made or replaced since the start.
func (t *tree) coverLate(c *sandbox.Cover) error {
	target, err := unix.Openat2(t.root, c.Path, &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS,
	})
	if isUnreachable(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(target)
	var info unix.Statx_t
	if err := unix.Statx(target, "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS, &info); err != nil {
		return err
	}
	if c.Hide && info.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 && info.Mode&0o444 == 0 { // it still has its mask
		return nil
	}
	dir, err := t.newStoreDir()
	if err != nil {
		return err
	}
	path := fdPath(t.store) + "/" + dir + "/cover"
	if c.Hide {
		err = makeBlank(path, target)
	} else {
		err = os.WriteFile(path, c.Data, 0o444|os.FileMode(info.Mode)&0o111)
	}
	if err == nil {
		err = t.coverFromStore(dir+"/cover", target)
	}
	if errors.Is(err, unix.ENOENT) { // it was replaced again, of which the supervisor will hear
		return nil
	}
	return err
}

func (t *tree) coverFromStore(name string, target int) error {
	mount, err := unix.OpenTree(t.store, name, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_SYMLINK_NOFOLLOW)
	if err != nil {
		return err
	}
	defer unix.Close(mount)
	if err := restrict(mount, unix.MOUNT_ATTR_RDONLY); err != nil {
		return err
	}
	return move(mount, target)
}
