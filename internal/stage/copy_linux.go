package stage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// baseline records a copy as it was made, which tells the workload's changes from the user's.
type baseline map[string]copied

type copied struct {
	Node      node // in the copy
	HostCtime int64
}

type copier struct {
	host, dst, linkFrom *fstree.Root
	first               map[inode]string // the first copy of each file with several names
	baseline            baseline
	meter               *meter
	blank               func(rel string) bool // a hidden file, which may hold a secret, is copied empty
}

// copyTree copies host to dir. It leaves out special files and what the caller cannot read.
func copyTree(host, dir string, mode uint32, baselineFile string, blank func(string) bool, progress func(Progress)) error {
	made, err := copyFolder(host, dir, blank, progress)
	if err != nil {
		return err
	}
	if err := unix.Chmod(dir, mode); err != nil {
		return err
	}
	return writeRecord(baselineFile, made, false)
}

func copyFolder(from, dir string, blank func(string) bool, progress func(Progress)) (baseline, error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	rs, err := openRoots([]string{from, dir, dir})
	if err != nil {
		return nil, err
	}
	defer rs.close()
	c := copier{host: rs[0], dst: rs[1], linkFrom: rs[2], first: map[inode]string{}, baseline: baseline{}, blank: blank}
	c.meter = newMeter(progress, "copying the workspace", 0)
	defer c.meter.end()
	if err := c.folder("", 1); err != nil {
		return nil, fmt.Errorf("copy the workspace: %w", err)
	}
	return c.baseline, nil
}

func (c *copier) folder(rel string, depth int) error {
	entries, err := c.host.List(rel)
	if err != nil {
		return err
	}
	if depth > MaxDepth && len(entries) > 0 {
		return c.host.Fail("copy", rel, errTooDeep)
	}
	for _, e := range entries {
		if err := c.one(fstree.Join(rel, e.Name), depth); err != nil && !unreadable(err) {
			return err
		}
	}
	return nil
}

func unreadable(err error) bool { return errors.Is(err, fs.ErrPermission) || fstree.Absent(err) }

func (c *copier) one(rel string, depth int) error {
	n, err := statNode(c.host, rel)
	switch {
	case err != nil:
	case n.Type == typeDir:
		err = c.subfolder(rel, n, depth)
	case n.Type == typeLink:
		err = c.dst.Symlink(n.Target, rel)
	case n.Type == typeFile:
		err = c.file(rel, n)
	default:
		return nil
	}
	if err == nil {
		err = c.dst.SetMtime(rel, n.Mtime)
	}
	if err == nil && n.locked() { // reading it has moved its ctime
		n, err = statNode(c.host, rel)
	}
	if err != nil {
		return err
	}
	made, err := statNode(c.dst, rel)
	c.baseline[rel] = copied{made, n.Ctime}
	c.meter.count(made.Size)
	return err
}

func (c *copier) subfolder(rel string, n node, depth int) error {
	if err := c.dst.Mkdir(rel); err != nil {
		return err
	}
	if err := c.folder(rel, depth+1); err != nil && !unreadable(err) {
		return err
	}
	return c.dst.Chmod(rel, n.perm())
}

func (c *copier) file(rel string, n node) error {
	if c.blank(rel) {
		out, err := c.dst.Create(rel)
		if err != nil {
			return err
		}
		return errors.Join(unix.Fchmod(int(out.Fd()), n.perm()), out.Close())
	}
	if first, ok := c.first[n.Inode]; ok {
		return linkWithin(c.dst, c.linkFrom, first, rel)
	}
	if err := cloneFile(c.dst, rel, c.host, rel, n.perm()); err != nil {
		return err
	}
	if n.Linked {
		c.first[n.Inode] = rel
	}
	return nil
}

// linkWithin links two paths of one tree, given two cursors on it.
func linkWithin(tree, spare *fstree.Root, from, to string) error {
	err := tree.Link(spare, from, to)
	_, rewind := spare.Dir("") // gives back any mode that it widened
	return errors.Join(err, rewind)
}

func cloneFile(dst *fstree.Root, to string, src *fstree.Root, from string, mode uint32) error {
	in, err := src.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil {
		return err
	}
	out, err := dst.Create(to)
	if err != nil {
		return err
	}
	return errors.Join(fstree.Clone(out, in, info.Size()), unix.Fchmod(int(out.Fd()), mode), out.Close())
}
