package initproc

import (
	"errors"
	"slices"
	"sync"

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
	from, err := p.inOverlay()
	if err != nil {
		return err
	}
	defer from.close()
	if err := sealForCopy(at); err != nil {
		return err
	}
	var restore func()
	_ = l.asWorkload(func() error {
		restore = allowOwner(at.dir, ".", parent, unix.S_IRWXU)
		return nil
	})
	_, err = l.copyOver(c, from, at, func(spare string) error {
		return p.retire(at, func() error { return l.renameAsWorkload(at.dir, spare, at, 0) })
	})
	if err != nil {
		err = errors.Join(err, unseal(at))
	}
	_ = l.asWorkload(func() error {
		restore()
		return setTimes(at.dir, ".", parent)
	})
	return err
}

// sealForCopy also looks for mappings, which an overlay's mount does not count as writers.
func sealForCopy(at *entry) error {
	if err := whileBusy(func() error { return seal(at) }); err != nil {
		return err
	}
	if err := checkNoWriters(at.path()); err != nil {
		return errors.Join(err, unseal(at))
	}
	return nil
}

// moveAcross renames between a part and the copy, or between two parts. The source cannot
// be sealed, so what the workload writes there during the copy stays under the old name.
func (l *listener) moveAcross(r renaming) error {
	path := r.from.path()
	if r.from.isDir() && l.tree.isFixed(path) {
		return unix.EBUSY
	}
	if err := whileBusy(func() error { return checkNoWriters(path) }); err != nil {
		return err
	}
	copied, err := l.copyOver(r.caller, r.from, r.to, func(spare string) error { return l.replace(r.to.dir, spare, r.to, r.flags) })
	if err != nil {
		return err
	}
	open := beingWritten(path)
	return l.asWorkload(func() error {
		return removeExcept(r.from.dir, r.from.name, "", func(file fileVersion) bool {
			_, isCopied := copied.Load(file)
			return !isCopied || slices.Contains(open, path+file.path)
		})
	})
}

// copyOver copies from beside to, and has place rename the copy to it. A failure leaves nothing changed.
// It returns the fileVersion of all that it copied.
func (l *listener) copyOver(c caller, from, to *entry, place func(spare string) error) (*sync.Map, error) {
	defer l.relieve()()
	spare := spareName()
	workers := l.startWorkers(1)
	if from.isDir() {
		workers = l.startWorkers(copyWorkers)
	}
	copied, err := copyTree(workers, c.waiting, from, to.dir, spare)
	if err == nil {
		err = place(spare)
	}
	if err != nil {
		_ = l.asWorkload(func() error { return removeTree(to.dir, spare) })
	}
	return copied, err
}

// replace renames dir/name to an entry on the same mount. If that is a part, its content is dropped.
func (l *listener) replace(dir int, name string, to *entry, flags uint32) error {
	rename := func() error { return l.renameAsWorkload(dir, name, to, flags) }
	if p := l.tree.partAt(to); p != nil {
		return l.retireEmpty(p, to, rename)
	}
	return rename()
}

func (l *listener) renameAsWorkload(dir int, name string, to *entry, flags uint32) error {
	return l.asWorkload(func() error { return unix.Renameat2(dir, name, to.dir, to.name, uint(flags)) })
}
