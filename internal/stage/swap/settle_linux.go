package swap

import (
	"errors"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/record"
)

// Settle leaves the new tree if the journal is committed and the old one if not,
// with no temporary files. It can be interrupted and run again.
func (j *Journal) Settle(store *content.Store) (Outcome, error) {
	if len(j.Steps) == 0 {
		return j.result, nil
	}
	if j.phase == Preparing {
		j.result.Left = j.Left
	}
	hashed := j.hashed
	if err := j.open(store); err != nil {
		return j.result, err
	}
	defer j.root.Close()
	if hashed != nil {
		j.hashed = hashed
	}
	for i := range j.Steps {
		if s := &j.Steps[i]; s.onlyMode() {
			_ = j.setMode(s.Path, s.Before.Mode|0o700) // if this fails and matters, so does a step below
		}
	}
	for _, step := range []func() error{j.rollBack, j.removeTemps, j.unlockGit, j.settleModes, j.syncFolders} {
		if err := step(); err != nil {
			return j.result, err
		}
		reached()
	}
	return j.result, nil
}

func (j *Journal) rollBack() error {
	if j.phase != Swapping {
		return nil
	}
	for _, g := range slices.Backward(j.inOrder()) {
		err := j.finishExchange(g)
		if err == nil && (j.swapped == nil || j.swapped[g.n]) {
			err = j.swapBack(g)
		}
		if err != nil {
			return err
		}
		j.root.Leave()
		if err := j.keepDisplaced(g); err != nil {
			return err
		}
		reached()
	}
	if err := j.syncFolders(); err != nil {
		return err
	}
	j.Left = j.result.Left
	if len(j.Left) > 0 {
		_ = record.Write(j.file(Swapping), j, true) // a full disk must not stop a rollback
	}
	return j.mark(Preparing)
}

func (j *Journal) keepDisplaced(g group) error {
	return errors.Join(j.keepStrangers(g, j.temp(g, spare), g.top().Path), j.keepStrangers(g, j.temp(g, between), g.top().Path))
}

// swapBack returns the very files that were displaced, where they are still to be had.
func (j *Journal) swapBack(g group) error {
	top := g.top()
	if top.After.Exists() {
		if waiting, err := j.matches(g, j.temp(g, spare), after); waiting || err != nil {
			return err
		}
	}
	installed, err := j.matches(g, top.Path, after)
	if err != nil {
		return err
	}
	displaced := j.root.Exists(j.temp(g, spare))
	if !installed || top.Before.Exists() != displaced {
		return j.restore(g, true)
	}
	if err := j.exchange(g, top.After.Exists(), displaced); err != nil {
		return err
	}
	j.root.Leave()
	if err := j.restore(g, false); err != nil {
		return err
	}
	if top.Before.Readable() { // or make would keep what it has built from the new version meanwhile
		_ = j.root.SetMtime(top.Path, time.Now().UnixNano())
	}
	return nil
}

// finishExchange ends one that took three renames, and was cut off between them.
func (j *Journal) finishExchange(g group) error {
	old := j.temp(g, between)
	_, name := fstree.Split(g.top().Path)
	switch {
	case !j.root.Exists(old):
	case !j.root.Exists(g.top().Path):
		return j.root.Rename(old, name, false)
	case !j.root.Exists(j.temp(g, spare)):
		return j.root.Rename(old, j.tempName(g, spare), false)
	}
	return nil
}

// restore brings back from the store, path by path, whatever still has its new
// version. With report, a path that has neither is noted, and its old version kept.
func (j *Journal) restore(g group, report bool) error {
	var undone []*Step
	for i := len(g.steps) - 1; i >= 0; i-- {
		s := &g.steps[i]
		isOld, err := j.is(s.Path, s, before)
		if err != nil {
			return err
		} else if isOld {
			continue
		}
		cleared, err := j.clear(s)
		switch {
		case err != nil:
			return err
		case cleared && s.Before.Exists():
			undone = append(undone, s)
		case !cleared && report:
			if err := j.leave(s); err != nil {
				return err
			}
		}
	}
	for _, s := range slices.Backward(undone) {
		err := j.recreate(g, s)
		if fstree.Absent(err) || errors.Is(err, fs.ErrExist) {
			err = j.leave(s)
		}
		if err != nil {
			return err
		}
		reached()
	}
	for _, s := range undone {
		if s.Before.IsDir() {
			if err := j.setMode(s.Path, s.Before.Mode); err != nil {
				return err
			}
		}
	}
	return nil
}

// clear reports whether a path has a step's new version, and removes that unless a rename can replace it.
func (j *Journal) clear(s *Step) (bool, error) {
	isNew, err := j.is(s.Path, s, after)
	switch {
	case !isNew || err != nil:
		return false, err
	case !s.After.Exists() || s.After.IsLeaf() && s.Before.IsLeaf():
		return true, nil
	case s.After.IsLeaf():
		return true, j.root.RemoveAll(s.Path)
	}
	err = j.root.Do("remove", s.Path, func(dir int, name string) error { return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR) })
	if errors.Is(err, unix.ENOTEMPTY) {
		return false, nil
	}
	return true, err
}

func (j *Journal) leave(s *Step) error {
	j.result.Left = append(j.result.Left, s.Path)
	return j.keepBefore(s)
}

func (j *Journal) recreate(g group, s *Step) error {
	n := s.Before
	switch {
	case n.Type == manifest.Special:
		return nil
	case n.IsDir():
		return j.create(s.Path, n, s.Had)
	case n.Readable():
		n.Mtime = 0
	}
	dir, name := fstree.Split(s.Path)
	temp := fstree.Join(dir, j.tempName(g, partial))
	err := j.root.RemoveAll(temp)
	if err == nil {
		err = j.create(temp, n, s.Had)
	}
	if err == nil {
		err = j.root.Sync([]string{temp})
	}
	if err == nil {
		err = j.root.Rename(temp, name, s.After.IsLeaf())
	}
	return errors.Join(err, j.root.RemoveAll(temp))
}

// removeTemps looks once more at what a committed change displaced, since a program that had it open may have written on.
func (j *Journal) removeTemps() error {
	for _, g := range j.groups {
		if j.phase == Committed && g.top().Before.Exists() {
			if err := j.keepStrangers(g, j.temp(g, spare), g.top().Path); err != nil {
				return err
			}
		}
		j.root.Leave()
		if err := errors.Join(j.root.RemoveAll(j.temp(g, spare)), j.root.RemoveAll(j.temp(g, between))); err != nil {
			return err
		}
		reached()
	}
	return nil
}

func (j *Journal) unlockGit() error {
	for _, lock := range j.Locks {
		if target, _ := j.root.Readlink(lock); target == j.lockTarget() {
			if err := j.root.RemoveAll(lock); err != nil {
				return err
			}
		}
	}
	return nil
}

func (j *Journal) settleModes() error {
	for _, s := range slices.Backward(j.Steps) {
		if !s.onlyMode() {
			continue
		}
		mode := s.Before.Mode
		if j.phase == Committed {
			mode = s.After.Mode
		}
		if err := j.setMode(s.Path, mode); err != nil {
			return err
		}
	}
	return nil
}

// setMode passes over a folder that is gone or right already, as it is on a read-only filesystem.
func (j *Journal) setMode(path string, mode uint32) error {
	found, err := manifest.Stat(j.root, path)
	if err != nil || !found.IsDir() || found.Mode == mode {
		return err
	}
	defer reached()
	return j.chmodFolder(path, mode)
}
