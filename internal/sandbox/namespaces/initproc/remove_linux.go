package initproc

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/filter"
	"github.com/cordon-run/cordon/internal/sandbox/keeper"
)

// remove answers rmdir and unlink. The kernel would refuse both for a part, as it is a mount point.
func (l *listener) remove(c caller, call filter.Call) error {
	path, err := c.read(call.Path)
	if err != nil || !l.tree.partNames[path.name()] {
		return keeper.ErrContinue
	}
	e, err := c.locate(path)
	if err != nil {
		return keeper.ErrContinue
	}
	defer e.close()
	p := l.tree.partAt(e)
	fitting := e.isDir() && call.Flags == unix.AT_REMOVEDIR || !e.isDir() && call.Flags == 0 && !e.slash
	if p == nil || !fitting { // the kernel has the right error for the wrong call
		return keeper.ErrContinue
	}
	if err := l.asWorkload(func() error { return errors.Join(e.checkWritable(), e.checkEmpty()) }); err != nil {
		return err
	}
	if l.tree.isFixed(p.path()) {
		return unix.EBUSY
	}
	return l.retireEmpty(p, e, func() error {
		return l.asWorkload(func() error { return unix.Unlinkat(e.dir, e.name, int(call.Flags)) })
	})
}

// removeTree is rm -rf, and also empties folders that their owner may not write.
func removeTree(dir int, name string) error {
	return removeExcept(dir, name, "", func(fileVersion) bool { return false })
}

// removeExcept is removeTree, but leaves the files that stay and the folders above them. path leads from the top to name.
func removeExcept(dir int, name, path string, stays func(fileVersion) bool) error {
	info, err := statAt(dir, name)
	switch {
	case errors.Is(err, unix.ENOENT):
		return nil
	case err != nil:
		return err
	case typeOf(info) == unix.S_IFDIR:
	case stays(fileVersion{path, info.Size, info.Mtime}):
		return nil
	default:
		return unix.Unlinkat(dir, name, 0)
	}
	defer allowOwner(dir, name, info, unix.S_IRWXU)()
	listing, err := openListing(dir, name)
	if err != nil {
		return err
	}
	defer listing.Close()
	children, err := listing.Readdirnames(-1)
	if err != nil {
		return err
	}
	for _, child := range children {
		if err := removeExcept(int(listing.Fd()), child, path+"/"+child, stays); err != nil {
			return err
		}
	}
	if err := unix.Unlinkat(dir, name, unix.AT_REMOVEDIR); !errors.Is(err, unix.ENOTEMPTY) {
		return err
	}
	return nil
}
