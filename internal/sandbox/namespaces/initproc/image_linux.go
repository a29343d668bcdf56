package initproc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// ownFolders stay in the scratch space when the root is an image, and so do not depend on what that holds.
var ownFolders = []string{"/.cordon", "/dev"}

// mountImage lays the mounts whose target is the root over the empty one, if there are any.
// An image without a layer gets one in memory, which takes the mount points before closeRoot makes it read-only.
func (t *tree) mountImage() error {
	var lower []string
	layer := ""
	for ; len(t.sources) > 0 && t.sources[0].Target == "/"; t.sources = t.sources[1:] {
		s := t.sources[0]
		dir, err := t.park(s.tree)
		if err == nil && s.Access == sandbox.Layered {
			layer, err = t.park(s.layer)
		}
		wire.CloseAll([]int{s.tree, s.layer})
		if err != nil {
			return err
		}
		lower, t.shown, t.image = slices.Insert(lower, 0, dir), append(t.shown, s.Mount), &s.Mount
	}
	if t.image == nil {
		return nil
	}
	if layer == "" {
		layer = t.scratchPath()
		if err := errors.Join(os.MkdirAll(layer+"/upper", 0o755), os.Mkdir(layer+"/work", 0o700)); err != nil {
			return err
		}
	} else {
		fd, err := unix.Open(layer+"/upper", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		t.uppers = append(t.uppers, upper{dir: fd})
	}
	return t.coverRoot(fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%s/work,userxattr,volatile", strings.Join(lower, ":"), layer, layer))
}

func (t *tree) coverRoot(options string) (err error) {
	own := []int{-1, -1}
	defer wire.CloseAll(own)
	for i, dir := range ownFolders {
		if own[i], err = wire.CloneTree(newRoot + dir); err != nil {
			return err
		}
	}
	if err := unix.Mount("overlay", newRoot, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return fmt.Errorf("mount an overlay: %w", err)
	}
	_ = unix.Close(t.root)
	if t.root, err = unix.Open(newRoot, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil {
		return err
	}
	if t.imageID, err = mountID(t.root); err != nil {
		return err
	}
	t.private[t.imageID] = true // a link in the image must not choose where anything is mounted
	for _, dir := range []string{"/proc", "/sys"} {
		point, err := t.mountPoint(dir, true)
		if err != nil {
			return err
		}
		_ = unix.Close(point)
	}
	return errors.Join(t.attach(own[0], ownFolders[0]), t.attach(own[1], ownFolders[1]))
}

// writeInImage makes a plain file in the image's layer. It reports false if another mount has that place.
func (t *tree) writeInImage(file sandbox.File) (bool, error) {
	dir, err := t.mountPoint(filepath.Dir(file.Path), true)
	if err != nil {
		return false, err
	}
	defer unix.Close(dir)
	if id, err := mountID(dir); err != nil || id != t.imageID {
		return false, err
	}
	name := filepath.Base(file.Path)
	if err := unix.Unlinkat(dir, name, 0); err != nil && !errors.Is(err, unix.ENOENT) {
		return false, nil
	}
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return false, err
	}
	out := os.NewFile(uintptr(fd), name)
	_, err = out.Write(file.Data)
	return true, errors.Join(err, out.Close())
}

// fixedMounts are those that become read-only once the root is built.
func (t *tree) fixedMounts() []string {
	switch {
	case t.image == nil:
		return []string{"/"}
	case t.image.Access == sandbox.Layered:
		return ownFolders
	}
	return append([]string{"/"}, ownFolders...)
}
