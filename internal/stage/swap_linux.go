package stage

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

const gitLockWait = 2 * time.Second

// swap replaces one host path. The new version waits beside it under a "new"
// name and the old one leaves under an "old" name, so which of those two exist
// tells how far the swap got.
type swap struct {
	At       place
	N, Rank  int
	Old, New nodeType
	Lock     bool // git must be kept out meanwhile
	Object   bool
}

// inPlace reports whether one rename can replace the old version, so that readers never find the path missing.
func (sw swap) inPlace() bool {
	return sw.Old != typeNone && sw.New != typeNone && sw.Old != typeDir && sw.New != typeDir
}

func (sw swap) name() string { return filepath.Base(sw.At.Rel) }

func (j *journal) tempName(sw swap, side string) string {
	return ".cordon-" + j.ID + "-" + strconv.Itoa(sw.N) + "." + side
}

func (j *journal) temp(sw swap, side string) place { return sw.At.parent().join(j.tempName(sw, side)) }

// lockGit takes git's own locks. Each is a link that names this journal, so recovery can tell it from git's.
func (j *journal) lockGit() error {
	deadline := time.Now().Add(gitLockWait)
	for _, sw := range j.Swaps {
		if !sw.Lock {
			continue
		}
		take := func() error { return j.hosts[sw.At.Tree].Symlink(j.tempName(sw, "lock"), sw.At.Rel+".lock") }
		err := take()
		for ; errors.Is(err, unix.EEXIST) && time.Now().Before(deadline); err = take() {
			time.Sleep(10 * time.Millisecond)
		}
		if errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("git is at work, or has left its lock behind: %w", err)
		}
		if err != nil && !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.ENAMETOOLONG) { // no such link can exist here
			return err
		}
		reached()
	}
	return nil
}

func (j *journal) swapAll() error {
	for _, sw := range j.Swaps {
		if err := j.swapIn(sw); err != nil {
			return err
		}
		reached()
	}
	return j.syncHosts()
}

func (j *journal) swapIn(sw swap) error {
	host, old := j.hosts[sw.At.Tree], j.tempName(sw, "old")
	linked := sw.inPlace() && host.Do("link", sw.At.Rel, func(dir int, name string) error {
		return unix.Linkat(dir, name, dir, old, 0)
	}) == nil
	if sw.Old != typeNone && !linked {
		if err := host.Rename(sw.At.Rel, old, false); err != nil {
			return err
		}
	}
	if sw.New == typeNone {
		return nil
	}
	reached()
	return host.Rename(j.temp(sw, "new").Rel, sw.name(), linked)
}

func (j *journal) unswapAll() error {
	for _, sw := range slices.Backward(j.Swaps) {
		if err := j.swapBack(sw); err != nil {
			return err
		}
		reached()
	}
	return j.syncHosts()
}

func (j *journal) swapBack(sw swap) error {
	host := j.hosts[sw.At.Tree]
	waiting, err1 := statNode(host, j.temp(sw, "new").Rel)
	old, err2 := statNode(host, j.temp(sw, "old").Rel)
	now, err3 := statNode(host, sw.At.Rel)
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	installed := sw.New != typeNone && !waiting.exists() && (old.exists() || sw.Old == typeNone)
	if !installed && (!old.exists() || old.Inode == now.Inode) {
		return nil
	}
	var err error
	switch {
	case !now.exists():
	case sw.Object && j.editedSince(sw.At, now):
		return nil // git touches an object when a new commit uses it
	case !installed || !sw.Object && j.editedSince(sw.At, now):
		err = j.keep(sw)
	case !sw.inPlace():
		err = host.Rename(sw.At.Rel, j.tempName(sw, "new"), false)
	}
	if err != nil || !old.exists() {
		return err
	}
	reached()
	return host.Rename(j.temp(sw, "old").Rel, sw.name(), true)
}

// editedSince reports whether the user has written at or below a path since the journal began.
func (j *journal) editedSince(at place, n node) bool {
	if n.Mtime > j.Start && n.Mtime <= time.Now().UnixNano() {
		return true
	}
	if !n.isDir() {
		return false
	}
	inside, err := names(j.hosts[at.Tree], at.Rel)
	return err != nil || slices.ContainsFunc(inside, func(name string) bool {
		child, err := statNode(j.hosts[at.Tree], fstree.Join(at.Rel, name))
		return err != nil || j.editedSince(at.join(name), child)
	})
}

// keep moves aside what the user has put at a path between the crash and its recovery.
func (j *journal) keep(sw swap) error {
	name := sw.name()
	name = name[:min(len(name), 200)] + ".kept-" + j.ID
	j.kept = append(j.kept, filepath.Join(j.Hosts[sw.At.Tree], sw.At.parent().join(name).Rel))
	return j.hosts[sw.At.Tree].Rename(sw.At.Rel, name, false)
}

func (j *journal) removeTemps() error {
	for _, sw := range j.Swaps {
		host := j.hosts[sw.At.Tree]
		if err := errors.Join(host.RemoveAll(j.temp(sw, "new").Rel), host.RemoveAll(j.temp(sw, "old").Rel)); err != nil {
			return err
		}
		if sw.Lock {
			if target, _ := host.Readlink(sw.At.Rel + ".lock"); target == j.tempName(sw, "lock") {
				if err := host.RemoveAll(sw.At.Rel + ".lock"); err != nil {
					return err
				}
			}
		}
		reached()
	}
	return nil
}
