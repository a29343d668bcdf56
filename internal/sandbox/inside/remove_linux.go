package inside

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/filter"
)

// remove answers rmdir and unlink. The kernel would refuse both for a part, as it is a mount point.
func (l *listener) remove(c caller, call filter.Call) error {
	path, err := c.read(call.Path)
	if err != nil || !l.tree.partNames[path.name()] {
		return errContinue
	}
	e, err := c.locate(path)
	if err != nil {
		return errContinue
	}
	defer e.close()
	p := l.tree.partAt(e)
	fitting := e.isDir() && call.Flags == unix.AT_REMOVEDIR || !e.isDir() && call.Flags == 0 && !e.slash
	if p == nil || !fitting { // the kernel has the right error for the wrong call
		return errContinue
	}
	if err := l.asWorkload(func() error { return errors.Join(e.checkWritable(), e.checkEmpty()) }); err != nil {
		return err
	}
	if l.tree.isFixed(p.path()) {
		return unix.EBUSY
	}
	return p.retire(e, func() error {
		return l.asWorkload(func() error { return unix.Unlinkat(e.dir, e.name, int(call.Flags)) })
	})
}

// removeTree is rm -rf, and also empties folders that their owner may not write.
func removeTree(dir int, name string) error {
	err := unix.Unlinkat(dir, name, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil
	} else if !errors.Is(err, unix.EISDIR) {
		return err
	}
	info, err := statAt(dir, name)
	if err != nil {
		return err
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
		if err := removeTree(int(listing.Fd()), child); err != nil {
			return err
		}
	}
	return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
}
