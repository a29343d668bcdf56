package format1

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/record"
)

// leftFile, with a journal's id after it, lists in the stage's folder what could not be rolled back.
const leftFile = "left"

// Settled is what came of settling a journal. Its paths are absolute.
type Settled struct {
	Left []string // what was not rolled back, since its earlier version is no longer beside it
	Kept []string // where other versions of the user's files are
}

// A settler finishes a journal or takes it back.
type settler struct {
	*Journal
	Settled
	hosts  []*fstree.Root
	keepIn string
	before map[Place][]Node // what the host may have had before the journal; read when first needed
}

// Settle leaves the new tree if the journal is committed, and otherwise the old one, with no temporary
// files. If a path cannot be rolled back, the saved originals move to keepIn. It can be interrupted and run again.
func (j *Journal) Settle(keepIn string) (Settled, error) {
	s := &settler{Journal: j, keepIn: keepIn}
	for _, dir := range j.Hosts {
		root, err := fstree.Open(dir, fstree.Read)
		if err != nil {
			return Settled{}, err
		}
		defer root.Close()
		s.hosts = append(s.hosts, root)
	}
	for _, m := range j.Modes {
		_ = s.setMode(m.At, m.Before|0o700) // if this fails and matters, so does a step below
	}
	for _, step := range []func() error{s.rollBack, s.settleStage, s.removeTemps, s.settleModes, s.syncHosts, s.listKept} {
		if err := step(); err != nil {
			return Settled{}, err
		}
	}
	return s.Settled, nil
}

func (s *settler) abs(at Place) string { return filepath.Join(s.Hosts[at.Tree], at.Rel) }

func (s *settler) rollBack() error {
	leftList := filepath.Join(s.StageDir, leftFile+"."+s.ID)
	if s.phase != swapping {
		_ = record.Read(leftList, &s.Left) // there is one only if an earlier attempt left something
		return nil
	}
	for _, sw := range slices.Backward(s.Swaps) {
		if err := s.swapBack(sw); err != nil {
			return err
		}
	}
	if err := s.syncHosts(); err != nil {
		return err
	}
	if len(s.Left) > 0 {
		slices.Sort(s.Left)
		if err := record.Write(leftList, s.Left, true); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := os.Rename(s.file(), filepath.Join(s.dir, s.ID+preparing)); err != nil {
		return err
	}
	s.phase = preparing
	return hostfs.Sync(s.dir)
}

func (s *settler) swapBack(sw Swap) error {
	host := s.hosts[sw.At.Tree]
	waiting, err1 := stat(host, s.temp(sw, "new"))
	old, err2 := stat(host, s.temp(sw, "old"))
	now, err3 := stat(host, sw.At.Rel)
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	if sw.Old != manifest.None && !old.Exists() {
		// It was never swapped, or is back already, or its temporary files have been cleaned away.
		if !waiting.Exists() && !s.isAsBefore(sw, now) {
			s.Left = append(s.Left, s.abs(sw.At))
		}
		return nil
	}
	installed := sw.New != manifest.None && !waiting.Exists()
	if !installed && (!old.Exists() || old.Inode == now.Inode) {
		return nil
	}
	inPlace := old.Exists() && sw.Old != manifest.Dir && sw.New != manifest.None && sw.New != manifest.Dir
	var err error
	switch {
	case !now.Exists():
	case sw.Object && s.editedSince(sw.At, now):
		return nil // git touches an object when a new commit uses it
	case !installed || s.editedSince(sw.At, now):
		err = host.Rename(sw.At.Rel, s.keptName(sw), false)
	case !inPlace:
		err = host.Rename(sw.At.Rel, s.tempName(sw, "new"), false)
	}
	if err != nil || !old.Exists() {
		return err
	}
	return host.Rename(s.temp(sw, "old"), filepath.Base(sw.At.Rel), true)
}

// keptName is where what the user has put at a path since the interruption goes.
func (s *settler) keptName(sw Swap) string {
	name := filepath.Base(sw.At.Rel)
	return name[:min(len(name), 200)] + ".kept-" + s.ID
}

// isAsBefore reports whether the host's version at a swap's path is one that the manifests know it to have had.
func (s *settler) isAsBefore(sw Swap, now Node) bool {
	if now.Type != sw.Old {
		return false
	}
	// Only a version that was there before the journal began has so early a ctime.
	if now.Ctime <= s.Start || now.isDir() {
		return true
	}
	if s.before == nil {
		s.readBefore()
	}
	err := now.hash(s.hosts[sw.At.Tree], sw.At.Rel)
	return err == nil && slices.ContainsFunc(s.before[sw.At], now.Same)
}

// readBefore passes over a manifest that cannot be read, which can only add to Left.
func (s *settler) readBefore() {
	s.before = map[Place][]Node{}
	var current, next Manifest
	_ = record.ReadFormat(filepath.Join(s.StageDir, manifestFile), format, &current)
	_ = record.ReadFormat(s.nextManifest(), format, &next)
	for _, e := range current.Entries {
		s.before[e.At] = []Node{e.Base}
		if done := e.Written(); done != nil {
			s.before[e.At] = []Node{done.Left()}
		}
	}
	for _, e := range next.Entries {
		if done := e.Written(); done != nil && filepath.Dir(done.Saved) == s.ID {
			s.before[e.At] = append(s.before[e.At], done.Was)
		}
	}
}

// editedSince reports whether the user has written at or below a path since the journal began.
func (s *settler) editedSince(at Place, n Node) bool {
	if n.Mtime > s.Start && n.Mtime <= time.Now().UnixNano() {
		return true
	} else if !n.isDir() {
		return false
	}
	inside, err := s.hosts[at.Tree].Names(at.Rel)
	return err != nil || slices.ContainsFunc(inside, func(name string) bool {
		child, err := stat(s.hosts[at.Tree], fstree.Join(at.Rel, name))
		return err != nil || s.editedSince(at.Join(name), child)
	})
}

func (s *settler) settleStage() error {
	if s.Committed() {
		err := os.Rename(s.nextManifest(), filepath.Join(s.StageDir, manifestFile))
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return errors.Join(err, hostfs.Sync(s.StageDir))
	}
	if exists(s.saved()) && len(s.Left) > 0 { // it may have the only copies
		run := filepath.Dir(s.keepIn)
		if err := os.MkdirAll(run, 0o700); err != nil {
			return err
		}
		// A forced apply has made keepIn already.
		target := s.keepIn + ".replaced"
		if err := errors.Join(os.Rename(s.saved(), target), hostfs.Sync(run, filepath.Dir(run))); err != nil {
			return err
		}
	}
	return errors.Join(fstree.RemoveTree(s.saved()), fstree.RemoveTree(s.nextManifest()+".tmp"), fstree.RemoveTree(s.nextManifest()))
}

func (s *settler) removeTemps() error {
	for _, sw := range s.Swaps {
		host := s.hosts[sw.At.Tree]
		err := errors.Join(host.RemoveAll(s.temp(sw, "new")), host.RemoveAll(s.temp(sw, "old")))
		// The journal's own lock is a link that names it, and any other is git's.
		if target, _ := host.Readlink(sw.At.Rel + ".lock"); err == nil && sw.Lock && target == s.tempName(sw, "lock") {
			err = host.RemoveAll(sw.At.Rel + ".lock")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *settler) settleModes() error {
	for _, m := range slices.Backward(s.Modes) {
		mode := m.Before
		if s.Committed() {
			mode = m.After
		}
		if err := s.setMode(m.At, mode); err != nil {
			return err
		}
	}
	return nil
}

// setMode passes over a folder that is gone or right already.
func (s *settler) setMode(at Place, mode uint32) error {
	st, err := s.hosts[at.Tree].Lstat(at.Rel)
	if err != nil || st.Mode&unix.S_IFMT != unix.S_IFDIR || st.Mode&0o7777 == mode {
		return err
	}
	return s.hosts[at.Tree].Chmod(at.Rel, mode)
}

func (s *settler) syncHosts() (err error) {
	paths := make([][]string, len(s.hosts))
	for _, sw := range s.Swaps {
		paths[sw.At.Tree] = append(paths[sw.At.Tree], sw.At.parent().Rel)
	}
	for _, m := range s.Modes {
		paths[m.At.Tree] = append(paths[m.At.Tree], m.At.Rel)
	}
	for tree, host := range s.hosts {
		slices.Sort(paths[tree])
		err = errors.Join(err, host.Sync(slices.Compact(paths[tree])))
	}
	return err
}

// listKept looks on disk, so that it also finds what an earlier attempt kept.
func (s *settler) listKept() error {
	candidates := []string{s.keepIn + ".replaced"}
	if s.Committed() {
		candidates = []string{s.keepIn}
	}
	for _, sw := range s.Swaps {
		candidates = append(candidates, s.abs(sw.At.parent().Join(s.keptName(sw))))
	}
	for _, path := range candidates {
		if exists(path) {
			s.Kept = append(s.Kept, path)
		}
	}
	return nil
}
