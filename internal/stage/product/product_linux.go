// Package product publishes read-only versions under a folder, and moves the
// link "current" between them by compare-and-swap.
//
// It assumes that no workload can reach the folder. Read-only is a matter of
// modes: whoever owns the folder can still change a version.
package product

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

const (
	currentName  = "current"
	versionsName = "versions"
)

// ErrMoved means that current is not where the caller expected it.
var ErrMoved = errors.New("current has moved")

// A Destination is a folder of versions.
type Destination string

// Version returns what current holds when it is at the version with this name.
func Version(name string) string { return filepath.Join(versionsName, name) }

// Current returns where current points, or "" if there is none yet.
func (d Destination) Current() (string, error) {
	target, err := os.Readlink(filepath.Join(string(d), currentName))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", nil
	case errors.Is(err, unix.EINVAL):
		return "", fmt.Errorf("%s is not a link; move it away, so that Cordon can make one", filepath.Join(string(d), currentName))
	}
	return target, err
}

// Add makes a version, whole or not at all. fill writes it into a folder, and
// check must accept it there, as it must a version of that name that exists.
func (d Destination) Add(version string, fill, check func(dir string) error, remove func(dir string) error) error {
	final := filepath.Join(string(d), version)
	if err := os.MkdirAll(filepath.Dir(final), 0o755); err != nil {
		return err
	}
	return d.locked(func() error {
		if _, err := os.Lstat(final); err == nil {
			return check(final)
		}
		building := filepath.Join(filepath.Dir(final), ".building") // one that a crash left is replaced
		err := remove(building)
		for _, step := range []func(string) error{func(dir string) error { return os.Mkdir(dir, 0o700) }, fill, readOnly, check, syncAll} {
			if err == nil {
				err = step(building)
			}
		}
		if err == nil {
			err = os.Rename(building, final)
		}
		if err != nil {
			return errors.Join(err, remove(building))
		}
		return hostfs.Sync(filepath.Dir(final))
	})
}

// Move points current at to, or removes it if to is empty, provided that it is at from.
func (d Destination) Move(from, to string) error {
	return d.locked(func() error {
		now, err := d.Current()
		if err != nil || now == to {
			return err
		} else if now != from {
			return ErrMoved
		}
		current := filepath.Join(string(d), currentName)
		if spare := filepath.Join(string(d), ".current-"+rand.Text()); to == "" {
			err = os.Remove(current)
		} else if err = os.Symlink(to, spare); err == nil {
			err = os.Rename(spare, current)
		}
		if err != nil {
			return err
		}
		return hostfs.Sync(string(d))
	})
}

func (d Destination) locked(do func() error) error {
	dir, err := fstree.Lock(string(d), unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer fstree.Unlock(dir)
	return do()
}

// Mode returns the permissions that an entry has once it is published.
func Mode(mode uint32, isDir bool) uint32 {
	if isDir {
		return mode&0o555 | 0o500
	}
	return mode&0o555 | 0o400
}

func readOnly(top string) error {
	err := filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type()&fs.ModeSymlink != 0 {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		return os.Chmod(path, fs.FileMode(Mode(uint32(info.Mode().Perm()), entry.IsDir())))
	})
	return errors.Join(err, os.Chmod(top, 0o555))
}

// syncAll flushes a folder's whole file system, which for many files is far quicker than each.
func syncAll(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(file.Fd())), file.Close())
}
