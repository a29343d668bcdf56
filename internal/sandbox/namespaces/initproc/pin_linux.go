package initproc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
)

const pinsDir = "/.cordon/pins"

// pinWay fixes in place each folder and link on the way to a masked path. A
// mask moves with its folder, and the next run would look for it at the old name.
func (t *tree) pinWay(path string) error {
	for ; path != "/"; path = filepath.Dir(path) {
		dir, err := filepath.EvalSymlinks(filepath.Dir(path))
		if err != nil { // behind another mask
			continue
		}
		entry := filepath.Join(dir, filepath.Base(path))
		if t.pinned[entry] {
			continue
		}
		t.pinned[entry] = true
		if err := t.pin(entry); err != nil {
			return fmt.Errorf("pin %s: %w", entry, err)
		}
		if target, err := os.Readlink(entry); err == nil {
			if !filepath.IsAbs(target) {
				target = filepath.Join(dir, target)
			}
			if err := t.pinWay(filepath.Clean(target)); err != nil {
				return err
			}
		}
	}
	return nil
}

// pin makes an entry a mount point, which the kernel will not rename or remove.
// It does so in a second view of the entry, so that files can still be renamed
// into and out of the first.
func (t *tree) pin(path string) error {
	if !slices.ContainsFunc(t.shown, func(m sandbox.Mount) bool {
		return m.Access != sandbox.ReadOnly && !m.Private && strings.HasPrefix(path, m.Target+"/")
	}) {
		return nil
	}
	var info unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, 0, &info)
	if errors.Is(err, unix.EACCES) || errors.Is(err, unix.ENOENT) || err == nil && info.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return nil
	}
	// The view leaves out the mounts below path, or it would pin the stubs of parts too.
	// The kernel refuses that if one of those mounts came from the host.
	const flags = unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC | unix.AT_SYMLINK_NOFOLLOW
	view, err := unix.OpenTree(unix.AT_FDCWD, path, flags)
	if errors.Is(err, unix.EINVAL) {
		view, err = unix.OpenTree(unix.AT_FDCWD, path, flags|unix.AT_RECURSIVE)
	}
	if err != nil {
		return err
	}
	defer unix.Close(view)
	if err := t.attach(view, pinsDir+"/"+strconv.Itoa(len(t.pinned))); err != nil {
		return err
	}
	return t.blankOut(view)
}
