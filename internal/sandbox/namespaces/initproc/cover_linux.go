package initproc

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
)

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
