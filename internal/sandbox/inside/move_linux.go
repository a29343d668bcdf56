package inside

import (
	"golang.org/x/sys/unix"
)

// dissolve puts a plain copy of a part in the place of the part and its stub.
func (l *listener) dissolve(c caller, p *part) error {
	at, err := l.tree.locatePart(p)
	if err != nil {
		return err
	}
	defer at.close()
	if l.tree.partAt(at) != p { // a mask covers it
		return unix.EBUSY
	}
	// The folder that holds the part may only be moving with it, and then stays as it was.
	parent, err := statAt(at.dir, "")
	if err != nil {
		return err
	}
	var restore func()
	_ = l.asWorkload(func() error {
		restore = allowOwner(at.dir, ".", parent, unix.S_IRWXU)
		return nil
	})
	err = l.copyOver(c, at, at, 0)
	_ = l.asWorkload(func() error {
		restore()
		return setTimes(at.dir, ".", parent)
	})
	return err
}

// moveAcross renames between a part and the copy, or between two parts.
func (l *listener) moveAcross(r renaming) error {
	if r.from.isDir() && l.tree.isFixed(r.from.path()) {
		return unix.EBUSY
	}
	if err := l.copyOver(r.caller, r.from, r.to, r.flags); err != nil {
		return err
	}
	return l.asWorkload(func() error { return removeTree(r.from.dir, r.from.name) })
}

// copyOver copies from beside to, and renames the copy to it. A failure leaves nothing changed.
func (l *listener) copyOver(c caller, from, to *entry, flags uint32) error {
	spare := spareName()
	workers := l.startWorkers(1)
	if from.isDir() {
		workers = l.startWorkers(copyWorkers)
	}
	err := copyTree(workers, c.waiting, from, to.dir, spare)
	if err == nil {
		err = l.replace(to.dir, spare, to, flags)
	}
	if err != nil {
		_ = l.asWorkload(func() error { return removeTree(to.dir, spare) })
	}
	return err
}

// replace renames dir/name to an entry on the same mount. If that is a part, its content is dropped.
func (l *listener) replace(dir int, name string, to *entry, flags uint32) error {
	rename := func() error {
		return l.asWorkload(func() error { return unix.Renameat2(dir, name, to.dir, to.name, uint(flags)) })
	}
	if p := l.tree.partAt(to); p != nil {
		return p.retire(to, rename)
	}
	return rename()
}
