package stage

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// Apply carries out a plan, all or nothing, keeping its journal in the folder
// journals. It checks for conflicts again, and waits for other applies.
func (s *Stage) Apply(p *Plan, journals string) error {
	if p.undo {
		return errors.New("apply: the plan is for an undo")
	}
	return s.execute(p, journals)
}

// Undo carries out a plan from PlanUndo as Apply does. The changes are then staged again.
func (s *Stage) Undo(p *Plan, journals string) error {
	if !p.undo {
		return errors.New("undo: the plan is for an apply")
	}
	return s.execute(p, journals)
}

func (s *Stage) execute(p *Plan, journals string) error {
	if err := s.writable(); err != nil {
		return err
	}
	release, err := s.serialise(journals)
	if err != nil {
		return err
	}
	defer release()
	now, moves, err := s.plan(p.selection, p.undo)
	switch {
	case err != nil:
		return err
	case len(now.plan.Conflicts) > 0:
		return &ConflictError{now.plan.Conflicts}
	case now.plan.Digest != p.Digest:
		return ErrStalePlan
	case len(moves) == 0:
		return nil
	}
	live := s.mounted || s.loan != nil
	s.mounted = false
	t := &transaction{stage: s, live: live, moves: moves, refPlan: now.refPlan, journal: &journal{
		ID: strings.ToLower(rand.Text()[:12]), StageDir: s.dir, Hosts: s.hostDirs(), Undo: p.undo, Digest: p.Digest, dir: journals,
	}}
	t.keepIn = filepath.Join(cmp.Or(p.KeepUnder, filepath.Join(filepath.Dir(journals), "kept", filepath.Base(s.dir))), t.ID)
	if err := t.run(); err != nil {
		s.manifest = nil
		return err
	}
	s.manifest = t.next
	if p.Overridden = now.plan.Overridden; slices.ContainsFunc(t.writes, write.overrides) {
		p.KeptIn = t.keepIn
	}
	return nil
}

// serialise takes the locks and settles any apply that died meanwhile. The
// journals' lock shows Recover that the owner lives; the workspace's covers
// applies that use another state folder.
func (s *Stage) serialise(journals string) (release func(), err error) {
	if err := os.MkdirAll(journals, 0o700); err != nil {
		return nil, err
	}
	all, err := lockDir(journals, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	// Not every filesystem can lock a folder, and the first lock is the one relied on.
	workspace, _ := lockDir(s.setup.Workspace, unix.LOCK_EX)
	release = func() {
		if workspace != nil {
			_ = unlockDir(workspace)
		}
		_ = unlockDir(all)
	}
	settled, err := recoverAll(journals)
	if err != nil {
		release()
		return nil, err
	}
	if len(settled) > 0 {
		s.manifest = nil
	}
	return release, nil
}

// transaction is one apply or undo in progress.
type transaction struct {
	*journal
	refPlan
	stage  *Stage
	moves  []*move
	writes []write
	next   *manifest
	live   bool   // the run goes on
	keepIn string // where the user's overridden versions go
}

// write is a move that replaces a path, and where its new version is built.
type write struct {
	*move
	temp place
	top  bool // it is not inside another write
}

func (t *transaction) run() (err error) {
	if t.hosts, err = openRoots(t.Hosts); err != nil {
		return err
	}
	defer t.hosts.close()
	if err := t.layOut(); err != nil {
		return err
	}
	for _, step := range []func() error{
		t.begin, // from here on, the journal lets the next command clean up
		t.unlockFolders,
		t.build,
		t.saveOriginals,
		t.keepOverridden,
		t.writeManifest,
		t.lockGit,
		t.recheck, // last before the swaps, to keep the gap short
		func() error { return t.mark(swapping) },
		t.swapAll,
		func() error { return t.mark(committed) },
	} {
		if err := step(); err != nil {
			return errors.Join(err, t.settle())
		}
		reached()
	}
	if err := t.settle(); err != nil {
		return fmt.Errorf("the changes are in place, but tidying up failed: %w", err)
	}
	return nil
}

// layOut groups the moves into swaps. A folder that comes or goes is one swap, whatever is in it.
func (t *transaction) layOut() (err error) {
	if t.Start, err = fileTime(t.stage.lock); err != nil {
		return err
	}
	var top write
	for _, m := range t.moves {
		at := m.entry.At
		switch {
		case m.detour != nil && m.to.exists():
		case top.move != nil && at.within(top.entry.At):
			t.writes = append(t.writes, write{m, top.temp.join(fstree.Below(at.Rel, top.entry.At.Rel)), false})
		case m.skip || m.from.isDir() && m.to.isDir():
		default:
			sw := swap{
				At: at, N: len(t.Swaps), Old: m.from.Type, New: m.to.Type, Rank: rank(m.entry, t.Undo),
				Lock:   m.entry.Role >= roleIndex && !m.from.isDir() && !m.to.isDir(),
				Object: m.entry.Role == roleObject && !m.from.exists(),
			}
			t.Swaps = append(t.Swaps, sw)
			top = write{m, t.temp(sw, "new"), true}
			t.writes = append(t.writes, top)
		}
	}
	slices.SortStableFunc(t.Swaps, func(a, b swap) int { return cmp.Compare(a.Rank, b.Rank) })
	if err := t.checkRemovable(); err != nil {
		return err
	}
	return t.listModes()
}

// rank orders the swaps so that a git process never meets a ref before its objects.
func rank(e *entry, undo bool) int {
	switch {
	case e.Role == roleObject && undo:
		return int(roleRef) + 1
	case e.Role == roleObject && strings.HasSuffix(e.At.Rel, ".idx"):
		return -1
	case e.Role == roleObject:
		return -2
	}
	return int(e.Role)
}

// checkRemovable refuses now what could be swapped out but not deleted afterwards.
func (t *transaction) checkRemovable() error {
	mounts, err := mountsBelow("/")
	if err != nil {
		return err
	}
	uid := uint32(os.Geteuid())
	for _, w := range t.writes {
		at := w.entry.At
		host := t.hosts[at.Tree]
		if w.from.exists() && slices.Contains(mounts, filepath.Join(t.Hosts[at.Tree], at.Rel)) {
			return host.Fail("replace", at.Rel, errors.New("it is a mount point"))
		}
		if w.from.isDir() && w.from.UID != uid && !host.Can(at.Rel, unix.W_OK|unix.X_OK) {
			return host.Fail("remove", at.Rel, unix.EACCES)
		}
	}
	return nil
}

// listModes finds the folders whose mode changes, and the read-only ones that
// the workload had to get through. One that the user has locked since stays locked.
func (t *transaction) listModes() error {
	known, seen := map[place]bool{}, map[place]bool{}
	for _, at := range t.stage.manifest.Locked {
		known[at] = true
	}
	for _, e := range t.stage.manifest.Entries {
		known[e.At] = known[e.At] || e.expected().locked()
	}
	for _, m := range t.moves {
		if !m.skip && m.from.isDir() && m.to.isDir() {
			seen[m.entry.At] = true
			t.Modes = append(t.Modes, modeChange{m.entry.At, m.from.Mode & 0o7777, m.from.Mode&unix.S_ISGID | m.to.perm()})
		}
	}
	visited := map[place]bool{}
	for _, sw := range t.Swaps {
		for at := sw.At.parent(); at.Rel != "" && !visited[at]; at = at.parent() {
			if visited[at] = true; !known[at] || seen[at] {
				continue
			}
			n, err := statNode(t.hosts[at.Tree], at.Rel)
			if err != nil {
				return err
			}
			if n.isDir() && n.locked() && int(n.UID) == os.Geteuid() {
				t.Modes = append(t.Modes, modeChange{at, n.Mode & 0o7777, n.Mode & 0o7777})
			}
		}
	}
	slices.SortFunc(t.Modes, func(a, b modeChange) int { return a.At.compare(b.At) })
	return nil
}

// recheck catches edits that the user made while the new files were being built.
func (t *transaction) recheck() error {
	going := map[place]bool{}
	for _, w := range t.writes {
		going[w.entry.At] = true
	}
	var conflicts []Conflict
	for _, w := range t.writes {
		if !w.top && !w.from.exists() {
			continue
		}
		at := w.entry.At
		now, err := statNode(t.hosts[at.Tree], at.Rel)
		if err == nil && !now.looksLike(w.from) {
			if now, err = t.stage.observe(t.hosts, w.entry); !now.same(w.from) {
				conflicts = append(conflicts, Conflict{Path: t.stage.display(at), Why: describeEdit(w.from, now)})
			}
		}
		var inside []string
		if err == nil && now.isDir() {
			inside, err = names(t.hosts[at.Tree], at.Rel)
		}
		if err != nil {
			return err
		}
		for _, name := range inside {
			if !going[at.join(name)] {
				conflicts = append(conflicts, Conflict{Path: t.stage.display(at.join(name)), Why: addedInside})
			}
		}
	}
	if conflicts = append(conflicts, t.movedRefs()...); len(conflicts) > 0 {
		return &ConflictError{conflicts}
	}
	return nil
}

// movedRefs compares values, as a ref may have been moved and packed with no trace in its own file.
func (t *transaction) movedRefs() (conflicts []Conflict) {
	p := planner{hosts: t.hosts, packed: map[place]map[string]string{}}
	for _, r := range t.watched {
		if p.hostRef(r.repo, r.name) != r.value {
			conflicts = append(conflicts, Conflict{Path: t.stage.display(r.repo.join(r.name)), Why: "this ref has just been moved on the host", Ref: r.name})
		}
	}
	return conflicts
}
