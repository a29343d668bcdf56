// Package treecopy copies and lists plain folders, without following any link in them.
package treecopy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

var errTooDeep = fmt.Errorf("more than %d folders deep", manifest.MaxDepth)

// A copier copies a tree with its modes, times, holes and hard links. It leaves out special files and what the caller cannot read.
type copier struct {
	from, to, linkFrom *fstree.Root
	first              map[[2]uint64]string // the first copy of each file with several names
	meter              *manifest.Meter
	blank              func(path string) bool // a hidden file is copied empty; may be nil
}

// Copy copies a folder to dir, which must not exist.
func Copy(from, dir string) error { return Folder(from, dir, nil, nil) }

// Folder copies a folder to dir, which must not exist. A file for which blank is true is copied empty.
func Folder(from, dir string, blank func(string) bool, progress func(manifest.Progress)) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	c := copier{blank: blank, meter: manifest.NewMeter(progress, "copying the workspace", 0)}
	defer c.meter.End()
	if err := c.run(from, dir, func() error { return c.folder("", 1) }); err != nil {
		return fmt.Errorf("copy the workspace: %w", err)
	}
	return nil
}

// Out copies rel, a file or folder of the tree from, into the folder dir under its own name.
func Out(from, rel, dir string) error {
	parent, name := fstree.Split(rel)
	var c copier
	return c.run(filepath.Join(from, parent), dir, func() error { return c.one(name, 1) })
}

func (c *copier) run(from, to string, work func() error) (err error) {
	c.first = map[[2]uint64]string{}
	for root, dir := range map[**fstree.Root]string{&c.from: from, &c.to: to, &c.linkFrom: to} {
		if *root, err = fstree.Open(dir, fstree.Read); err != nil {
			return err
		}
		defer (*root).Close()
	}
	return work()
}

func (c *copier) folder(dir string, depth int) error {
	names, err := c.from.Names(dir)
	if err != nil {
		return err
	} else if depth > manifest.MaxDepth && len(names) > 0 {
		return c.from.Fail("copy", dir, errTooDeep)
	}
	for _, name := range names {
		if err := c.one(fstree.Join(dir, name), depth); err != nil && !unreadable(err) {
			return err
		}
	}
	return nil
}

func unreadable(err error) bool { return errors.Is(err, fs.ErrPermission) || fstree.Absent(err) }

func (c *copier) one(path string, depth int) error {
	st, err := c.from.Lstat(path)
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		err = c.subfolder(path, st.Mode&0o1777, depth)
	case unix.S_IFLNK:
		var target string
		target, err = c.from.Readlink(path)
		if err == nil {
			err = c.to.Symlink(target, path)
		}
	case unix.S_IFREG:
		err = c.file(path, &st)
	default:
		return err
	}
	c.meter.Count(st.Size)
	if err != nil {
		return err
	}
	return c.to.SetMtime(path, st.Mtim.Nano())
}

func (c *copier) subfolder(path string, mode uint32, depth int) error {
	if err := c.to.Mkdir(path); err != nil {
		return err
	}
	if err := c.folder(path, depth+1); err != nil && !unreadable(err) {
		return err
	}
	return c.to.Chmod(path, mode)
}

func (c *copier) file(path string, st *unix.Stat_t) error {
	mode, id := st.Mode&0o777, [2]uint64{st.Dev, st.Ino}
	if c.blank != nil && c.blank(path) {
		return manifest.Create(c.to, path, manifest.Node{Type: manifest.File, Mode: mode}, nil, false)
	}
	if first, ok := c.first[id]; ok {
		defer c.linkFrom.Leave() // which gives back any mode that it widened
		return c.to.Link(c.linkFrom, first, path)
	}
	if err := fstree.CopyFile(c.to, path, c.from, path, mode); err != nil {
		return err
	}
	if st.Nlink > 1 {
		c.first[id] = path
	}
	return nil
}
