package fstree

import (
	"crypto/rand"
	"errors"
	"math"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// removeDepth bounds the descriptors that RemoveAll holds. Deeper folders are
// moved up to the top and removed in a later pass.
const removeDepth = 64

// RemoveAll removes rel and everything below it, at any depth and whatever
// the modes. It is no error if nothing is there.
func (r *Root) RemoveAll(rel string) error {
	if st, err := r.Lstat(rel); err != nil || st.Mode == 0 {
		return err
	}
	return r.Do("remove", rel, func(dir int, name string) error { return remove(dir, name, -1, 0) })
}

// RemoveTree is RemoveAll for an absolute path.
func RemoveTree(path string) error {
	if path == "" {
		return errors.New("remove: empty path")
	}
	path = filepath.Clean(path)
	parent, err := Open(filepath.Dir(path)+"/.", Read)
	if Absent(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer parent.Close()
	return parent.RemoveAll(filepath.Base(path))
}

func remove(dir int, name string, top, depth int) error {
	err := unix.Unlinkat(dir, name, 0)
	if err == nil || errors.Is(err, unix.ENOENT) {
		return nil
	}
	if !errors.Is(err, unix.EISDIR) {
		return err
	}
	if unix.Unlinkat(dir, name, unix.AT_REMOVEDIR) == nil {
		return nil
	}
	// If this fails, so does the step that needed it, with a better error.
	_ = pinned(dir, name, func(fd int, _ *unix.Stat_t) error { return chmodFD(fd, 0o700) })
	if depth == removeDepth {
		return unix.Renameat(dir, name, top, rand.Text())
	}
	if err := empty(dir, name, top, depth); err != nil {
		return err
	}
	return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
}

func empty(dir int, name string, top, depth int) error {
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if depth == 0 {
		top = fd
	}
	for {
		entries, err := list(fd, math.MaxInt)
		if err != nil || len(entries) == 0 {
			return err
		}
		for _, e := range entries {
			if err := remove(fd, e.Name, top, depth+1); err != nil {
				return err
			}
		}
		if _, err := unix.Seek(fd, 0, 0); err != nil {
			return err
		}
	}
}
