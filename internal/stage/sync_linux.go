package stage

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// Sync gives the run a new snapshot of the workspace, with its own unapplied changes
// merged in. It fails with a *SyncError, and changes nothing, if that would not be
// a consistent state. A live run must be frozen, and its mounts refreshed afterwards.
// Announce is called once it is certain what will change, and if it fails, nothing does.
func (s *Stage) Sync(announce func() error) (synced *Synced, err error) {
	err = s.revise("before a sync", announce, func() (next *work, err error) {
		next, synced, err = s.rebase(Options{Hide: s.state.Hide})
		return next, err
	})
	return synced, err
}

// revise replaces the run's latest version with what build returns, after making a checkpoint of it.
func (s *Stage) revise(why string, announce func() error, build func() (*work, error)) error {
	if err := s.writable(); err != nil {
		return err
	} else if _, err := s.captured(); err != nil {
		return err
	}
	return s.holding(func() error {
		if s.live {
			if err := s.capture(snapshot.Frozen); err != nil {
				return err
			} else if err := s.checkGitAtRest(); err != nil {
				return err
			}
		}
		next, err := build()
		if err == nil {
			err = announce()
		}
		if err != nil {
			return err
		}
		s.addCheckpoint("", why)
		next.renewTimes(s.work)
		return s.install(next)
	})
}

// checkGitAtRest keeps a frozen git from going on with a state that has been replaced beneath it.
func (s *Stage) checkGitAtRest() error {
	for _, r := range s.work.known {
		for _, name := range []string{"index.lock", "HEAD.lock"} {
			if path := fstree.Join(r.GitDir, name); s.work.node(path).Exists() {
				return &SyncError{Why: "git is at work in the run", Hint: "try again in a moment; if it is not, have the run remove " + s.show(path)}
			}
		}
	}
	return nil
}

// Resume readies a view for another run, adding the held rules in o to the stage's own. It syncs
// first. If that cannot be done, the run goes on from where it was, and the *SyncError says why.
func (s *Stage) Resume(o Options) (synced *Synced, notSynced *SyncError, err error) {
	if err := errors.Join(s.CaptureAny(), s.writable()); err != nil {
		return nil, nil, err
	}
	if dir, _ := realDir(o.Workspace); o.Workspace != "" && dir != s.state.Workspace {
		return nil, nil, fmt.Errorf("resume the stage: it belongs to the workspace %q", s.state.Workspace)
	}
	if s.view != nil {
		s.view.Close()
		s.view = nil
	}
	s.progress = o.Progress
	err = s.holding(func() (err error) {
		synced, notSynced, err = s.catchUp(o)
		if err != nil {
			return err
		}
		view, err := s.freeView()
		if err != nil {
			return err
		}
		return s.mount(view, true)
	})
	if err != nil {
		s.live = false
		return nil, nil, fmt.Errorf("resume the stage: %w", err)
	}
	return synced, notSynced, nil
}

func (s *Stage) catchUp(o Options) (*Synced, *SyncError, error) {
	if git, err := FindGit(s.state.Workspace); err == nil && slices.Equal(git.Dirs, s.state.Git.Dirs) {
		s.state.Git = git
	}
	if err := errors.Join(s.setRules(o), s.chooseMethod(o)); err != nil {
		return nil, nil, err
	}
	s.work = nil // which was judged by the earlier rules
	next, synced, err := s.rebase(o)
	notSynced, refused := errors.AsType[*SyncError](err)
	switch {
	case refused && s.state.WhyCopy != "" && len(s.work.parts) > 0:
		return nil, nil, fmt.Errorf("it must now be a copy, which needs a new snapshot, but %w", err)
	case refused:
		return nil, notSynced, nil
	case err != nil:
		return nil, nil, err
	}
	s.addCheckpoint("", "the end of a run")
	if s.work.hasOwnFiles() { // else nothing can have been built from the earlier versions
		next.renewTimes(s.work)
	}
	return synced, nil, s.adopt(next)
}

// A syncer moves a run's changes onto a later snapshot.
type syncer struct {
	*planner
	Synced
	later *work
	next  map[string]*change // by path, the changes and facts that the run will have
}

// rebase changes only the stage's record of what can be undone, and its count of epochs.
func (s *Stage) rebase(o Options) (*work, *Synced, error) {
	p, err := s.newPlanner(Selection{IncludeHeld: true})
	if err != nil {
		return nil, nil, err
	}
	defer p.close()
	var mounted *work
	if s.live {
		mounted = p.work
	}
	known := slices.Clone(s.state.StandIns)
	taken, err := s.take(o, mounted)
	if err != nil {
		return nil, nil, err
	}
	y := &syncer{planner: p, later: s.newWork(taken, s.state.Epochs+1).with(nil, nil), next: map[string]*change{}}
	y.later.classify()
	for _, r := range taken.StandIns {
		if !r.Held && s.live && !slices.ContainsFunc(known, func(k standin.Record) bool { return k.Path == r.Path }) {
			known, y.Notes = append(known, r), append(y.Notes, "the run sees stand-ins for the credentials in "+s.show(r.Path))
		}
	}
	p.syncing, p.host.later = true, y.later
	for _, step := range []func() error{p.judgeChanges, p.readGit, y.checkCheckouts, y.joinFiles, y.joinFacts, y.keepObjects} {
		if err := step(); err != nil {
			return nil, nil, err
		}
	}
	next, err := y.result()
	if err == nil {
		err = y.makeFinal()
	}
	if err != nil {
		return nil, nil, err
	}
	s.state.Epochs++
	return next, &y.Synced, nil
}

// keep gives the run a version at a path. Origin is what that counts as a change from.
func (y *syncer) keep(c *change, start, origin, run node) {
	kept := *c
	kept.start, kept.origin, kept.new, kept.ghost = start, origin, run, false
	y.next[c.path] = &kept
}

// startAt returns what the later snapshot has at a path, given what was found there.
func (y *syncer) startAt(path string, found node) node {
	if y.later.partOf(path) != "" {
		return found
	}
	return y.later.files.Node(path)
}

func (y *syncer) joinFiles() error {
	for _, c := range y.changes {
		start := y.later.files.Node(c.path)
		switch {
		case !c.differs():
		case c.role == roleObject && (c.new.IsDir() || y.later.hadObject(c.path)):
		case c.role == roleScratch || c.role == roleObject:
			if c.repo == nil || y.host.exists(c.repo.GitDir) || c.repo.fresh {
				y.keep(c, start, start, c.new)
			}
		default:
			y.chosen[c] = true
		}
	}
	if err := errors.Join(y.addChosen(), y.joinDatabases()); err != nil {
		return err
	}
	for _, m := range slices.Backward(y.sorted()) {
		if err := y.joinFile(m); err != nil {
			return err
		}
	}
	return nil
}

func (y *syncer) joinFile(m *move) error {
	c, start := m.change, y.startAt(m.path, m.from)
	if m.from.IsDir() && !m.to.IsDir() && m.why == "" {
		names, err := y.host.names(m.path)
		if err != nil {
			return err
		}
		stays := func(name string) bool {
			inner := y.next[fstree.Join(m.path, name)]
			return inner == nil || inner.new.Exists() || !inner.origin.Same(inner.start)
		}
		m.skip = slices.ContainsFunc(names, stays)
		if m.skip && m.to.Exists() {
			m.why = addedInside
		}
	}
	switch {
	case m.why != "":
		return y.keepInConflict(m, start)
	case m.skip || m.rides:
	case m.merged:
		m.to.Mtime, y.Merged = time.Now().UnixNano(), append(y.Merged, y.stage.show(m.path))
		y.keep(c, start, start, m.to)
	default:
		y.keep(c, start, start, m.to)
	}
	return nil
}

// noteConflict refuses the sync if to leave the run its version would seem to take back a commit of the user's.
func (y *syncer) noteConflict(c *change, why string) error {
	shown := y.stage.show(c.path)
	if co := y.checkoutOf(c.path); co != nil && y.userCommitted(co, fstree.Below(c.path, co.WorkTree)) || c.role == roleProgress {
		return &SyncError{
			Why:  fmt.Sprintf("your commits and the run's changes conflict in %s: %s", shown, why),
			Hint: "make that file agree on either side, or drop the run's version with: cordon discard RUN " + shellWord(shown),
		}
	}
	y.Conflicts = append(y.Conflicts, Conflict{Path: shown, Why: why})
	return nil
}

// keepInConflict leaves the run its version.
func (y *syncer) keepInConflict(m *move, start node) error {
	if err := y.noteConflict(m.change, m.why); err != nil {
		return err
	}
	y.keep(m.change, start, m.change.base, m.change.new)
	if !m.change.new.IsDir() { // what the user has below it is out of the run's sight, and not the run's to remove
		for _, e := range y.later.files.Below(m.path) {
			if y.next[e.Path] == nil {
				y.keep(&change{path: e.Path}, e.Node, node{}, node{})
			}
		}
	}
	return nil
}

func (y *syncer) result() (*work, error) {
	var changes, facts []*change
	for _, c := range y.next {
		if isFactPath(c.path) {
			facts = append(facts, c)
		} else {
			changes = append(changes, c)
		}
	}
	next := y.later.with(stored(changes), stored(facts))
	next.addParents(y.work)
	for _, c := range slices.Backward(next.changes) {
		if y.moves[c.path] != nil || !c.start.IsLeaf() || !c.new.IsDir() {
			continue
		}
		if err := y.noteConflict(c, "it is a file on the host, and a folder that the run has work in"); err != nil {
			return nil, err
		}
	}
	next.classify()
	if err := next.search(y.work); err != nil {
		return nil, err
	}
	if _, _, err := next.tree(next.parts); err != nil {
		return nil, &SyncError{Why: "your git state and the run's cannot be joined: " + err.Error(), Hint: "apply the run, or make the two agree"}
	}
	slices.Sort(y.Merged)
	slices.Reverse(y.Conflicts)
	return next, nil
}

// makeFinal gives up undoing the applied files that the user has edited since, as the run now builds on those edits.
func (y *syncer) makeFinal() (err error) {
	records := maps.Clone(y.records)
	for _, c := range y.changes {
		if c.done == nil || !c.done.undoable() {
			continue
		}
		host := y.host
		if len(y.stage.standInsOf(c.path)) > 0 { // the snapshot does not have what was written
			host.later = nil
		}
		found, err := host.observe(c.path, c.done.now)
		if err != nil {
			return err
		}
		if !found.Same(c.done.now) && !y.stillHas(c, found, c.done.now) {
			recordOf(records, c.path, false).was = c.done.now
			y.Final = append(y.Final, y.stage.show(c.path))
		}
	}
	slices.Sort(y.Final)
	y.stage.state.Applied, err = y.saveRecords(records)
	return err
}
