package revise

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
	"github.com/cordon-run/cordon/internal/stage/stored"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

// Sync gives the run a new snapshot of the workspace, with its own unapplied changes
// merged in. It fails with a *SyncError, and changes nothing, if that would not be
// a consistent state. A live run must be frozen, and its mounts refreshed afterwards.
// Announce is called once it is certain what will change, and if it fails, nothing does.
func Sync(s *stage.Stage, announce func() error) (synced *Synced, err error) {
	err = replaceLatest(s, "before a sync", announce, func() (next *stage.Changeset, err error) {
		if !s.IsLive { // a live run's version was concealed when it started
			if _, err := concealLatest(s, "before a sync"); err != nil {
				return nil, err
			}
		}
		next, synced, err = rebase(s, stage.Options{Hide: s.Rec.Hide})
		return next, err
	})
	return synced, err
}

// replaceLatest replaces the run's latest version with what build returns, after making a checkpoint of it.
func replaceLatest(s *stage.Stage, why string, announce func() error, build func() (*stage.Changeset, error)) error {
	if err := s.Writable(); err != nil {
		return err
	} else if _, err := s.CapturedChanges(); err != nil {
		return err
	}
	return s.WithContentsKept(func() error {
		if s.IsLive {
			if err := s.CaptureView(snapshot.Frozen); err != nil {
				return err
			} else if err := checkGitAtRest(s); err != nil {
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
		s.AddCheckpoint("", why)
		renewTimes(next, s.Latest)
		return s.Install(next)
	})
}

// checkGitAtRest keeps a frozen git from going on with a state that has been replaced beneath it.
func checkGitAtRest(s *stage.Stage) error {
	for _, r := range s.Latest.Known {
		for _, name := range []string{"index.lock", "HEAD.lock"} {
			if path := fstree.Join(r.GitDir, name); s.Latest.NodeAt(path).Exists() {
				return &SyncError{Why: "git is at work in the run", Hint: "try again in a moment; if it is not, have the run remove " + s.Show(path)}
			}
		}
	}
	return nil
}

// Resume readies a view for another run, adding the held rules in o to the stage's own. It syncs
// first. If that cannot be done, the run goes on from where it was, and the *SyncError says why.
func Resume(s *stage.Stage, o stage.Options) (synced *Synced, notSynced *SyncError, err error) {
	if err := errors.Join(stored.Capture(s), s.Writable()); err != nil {
		return nil, nil, err
	}
	if dir, _ := workspace.RealDir(o.Workspace); o.Workspace != "" && dir != s.Rec.Workspace {
		return nil, nil, fmt.Errorf("resume the stage: it belongs to the workspace %q", s.Rec.Workspace)
	}
	if s.View != nil {
		s.View.Close()
		s.View = nil
	}
	s.ReportProgress = o.Progress
	err = s.WithContentsKept(func() (err error) {
		synced, notSynced, err = catchUp(s, o)
		if err != nil {
			return err
		}
		view, err := s.FreeView()
		if err != nil {
			return err
		}
		return s.MountView(view, true)
	})
	if err != nil {
		s.IsLive = false
		return nil, nil, fmt.Errorf("resume the stage: %w", err)
	}
	return synced, notSynced, nil
}

func catchUp(s *stage.Stage, o stage.Options) (*Synced, *SyncError, error) {
	if git, err := workspace.FindGit(s.Rec.Workspace); err == nil && slices.Equal(git.Dirs, s.Rec.Git.Dirs) {
		s.Rec.Git = git
	}
	if err := errors.Join(s.SetRules(o), s.ChooseMethod(o)); err != nil {
		return nil, nil, err
	}
	s.Latest = nil // which was judged by the earlier rules
	concealed, err := concealLatest(s, "the end of a run")
	if err != nil {
		return nil, nil, err
	}
	next, synced, err := rebase(s, o)
	notSynced, refused := errors.AsType[*SyncError](err)
	switch {
	case refused && s.Rec.WhyCopy != "" && len(s.Latest.Parts) > 0:
		return nil, nil, fmt.Errorf("it must now be a copy, which needs a new snapshot, but %w", err)
	case refused:
		return nil, notSynced, concealed.check(s.Latest)
	case err != nil:
		return nil, nil, err
	}
	if err := concealed.check(next); err != nil {
		return nil, nil, err
	}
	s.AddCheckpoint("", "the end of a run")
	if hasOwnFiles(s.Latest) { // else nothing can have been built from the earlier versions
		renewTimes(next, s.Latest)
	}
	return synced, nil, s.Adopt(next)
}

// A syncer moves a run's changes onto a later snapshot.
type syncer struct {
	*apply.Planner
	Synced
	later *stage.Changeset
	next  map[string]*stage.Entry // by path, the changes and facts that the run will have
}

// rebase changes only the stage's record of what can be undone, and its count of epochs.
func rebase(s *stage.Stage, o stage.Options) (*stage.Changeset, *Synced, error) {
	p, err := apply.NewPlanner(s, apply.Selection{IncludeHeld: true})
	if err != nil {
		return nil, nil, err
	}
	defer p.Close()
	var mounted *stage.Changeset
	if s.IsLive {
		mounted = p.Changeset
	}
	known := slices.Clone(s.Rec.StandIns)
	taken, err := s.TakeSnapshot(o, mounted)
	if err != nil {
		return nil, nil, err
	}
	y := &syncer{Planner: p, later: s.NewChangeset(taken, s.Rec.Epochs+1).With(nil, nil), next: map[string]*stage.Entry{}}
	y.later.Classify()
	for _, r := range taken.StandIns {
		if !r.Held && s.IsLive && !slices.ContainsFunc(known, func(k standin.Record) bool { return k.Path == r.Path }) {
			known, y.Notes = append(known, r), append(y.Notes, "the run sees stand-ins for the credentials in "+s.Show(r.Path))
		}
	}
	p.Syncing, p.Host.Later = true, y.later
	for _, step := range []func() error{p.JudgeChanges, p.Git.ReadGit, y.checkCheckouts, y.joinFiles, y.joinFacts, y.keepObjects} {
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
	s.Rec.Epochs++
	return next, &y.Synced, nil
}

// keep gives the run a version at a path. Origin is what that counts as a change from.
func (y *syncer) keep(c *stage.Entry, start, origin, run stage.Node) {
	kept := *c
	kept.Start, kept.Origin, kept.New, kept.OnlyApplied = start, origin, run, false
	y.next[c.Path] = &kept
}

// startAt returns what the later snapshot has at a path, given what was found there.
func (y *syncer) startAt(path string, found stage.Node) stage.Node {
	if y.later.PartOf(path) != "" {
		return found
	}
	return y.later.Files.Node(path)
}

func (y *syncer) joinFiles() error {
	for _, c := range y.Paths {
		start := y.later.Files.Node(c.Path)
		switch {
		case !c.Differs():
		case c.Role == stage.RoleObject && (c.New.IsDir() || y.later.HadObject(c.Path)):
		case c.Role == stage.RoleScratch || c.Role == stage.RoleObject:
			if c.Repo == nil || y.Host.Exists(c.Repo.GitDir) || c.Repo.Fresh {
				y.keep(c, start, start, c.New)
			}
		default:
			y.Chosen[c] = true
		}
	}
	if err := errors.Join(y.AddChosen(), y.JoinDatabases()); err != nil {
		return err
	}
	for _, m := range slices.Backward(y.Sorted()) {
		if err := y.joinFile(m); err != nil {
			return err
		}
	}
	return nil
}

func (y *syncer) joinFile(m *apply.Move) error {
	c, start := m.Change, y.startAt(m.Path, m.From)
	if m.From.IsDir() && !m.To.IsDir() && m.Why == "" {
		names, err := y.Host.Names(m.Path)
		if err != nil {
			return err
		}
		stays := func(name string) bool {
			inner := y.next[fstree.Join(m.Path, name)]
			return inner == nil || inner.New.Exists() || !inner.Origin.Same(inner.Start)
		}
		m.Skip = slices.ContainsFunc(names, stays)
		if m.Skip && m.To.Exists() {
			m.Why = apply.AddedInside
		}
	}
	switch {
	case m.Why != "":
		return y.keepInConflict(m, start)
	case m.Skip || m.ViaCommit:
	case m.Merged:
		m.To.Mtime, y.Merged = time.Now().UnixNano(), append(y.Merged, y.Of.Show(m.Path))
		y.keep(c, start, start, m.To)
	default:
		y.keep(c, start, start, m.To)
	}
	return nil
}

// noteConflict refuses the sync if to leave the run its version would seem to take back a commit of the user's.
func (y *syncer) noteConflict(c *stage.Entry, why string) error {
	shown := y.Of.Show(c.Path)
	if co := y.Git.CheckoutOf(c.Path); co != nil && y.userCommitted(co, fstree.Below(c.Path, co.WorkTree)) || c.Role == stage.RoleProgress {
		return &SyncError{
			Why:  fmt.Sprintf("your commits and the run's changes conflict in %s: %s", shown, why),
			Hint: "make that file agree on either side, or drop the run's version with: cordon discard RUN " + stage.ShellWord(shown),
		}
	}
	y.Conflicts = append(y.Conflicts, apply.Conflict{Path: shown, Why: why})
	return nil
}

// keepInConflict leaves the run its version.
func (y *syncer) keepInConflict(m *apply.Move, start stage.Node) error {
	if err := y.noteConflict(m.Change, m.Why); err != nil {
		return err
	}
	y.keep(m.Change, start, m.Change.Base, m.Change.New)
	if !m.Change.New.IsDir() { // what the user has below it is out of the run's sight, and not the run's to remove
		for _, e := range y.later.Files.Below(m.Path) {
			if y.next[e.Path] == nil {
				y.keep(&stage.Entry{Path: e.Path}, e.Node, stage.Node{}, stage.Node{})
			}
		}
	}
	return nil
}

// kept lists the changes and the facts that the run will have.
func (y *syncer) kept() (changes, facts []*stage.Entry) {
	for _, c := range y.next {
		if stage.IsFactPath(c.Path) {
			facts = append(facts, c)
		} else {
			changes = append(changes, c)
		}
	}
	return changes, facts
}

func (y *syncer) result() (*stage.Changeset, error) {
	changes, facts := y.kept()
	next := y.later.With(stage.WorthKeeping(changes), stage.WorthKeeping(facts))
	next.AddParents(y.Changeset)
	for _, c := range slices.Backward(next.Paths) {
		if y.Moves[c.Path] != nil || !c.Start.IsLeaf() || !c.New.IsDir() {
			continue
		}
		if err := y.noteConflict(c, "it is a file on the host, and a folder that the run has work in"); err != nil {
			return nil, err
		}
	}
	next.Classify()
	if err := next.Search(y.Changeset); err != nil {
		return nil, err
	}
	if _, _, err := next.Tree(next.Parts); err != nil {
		return nil, &SyncError{Why: "your git state and the run's cannot be joined: " + err.Error(), Hint: "apply the run, or make the two agree"}
	}
	slices.Sort(y.Merged)
	slices.Reverse(y.Conflicts)
	return next, nil
}

// makeFinal gives up undoing the applied files that the user has edited since, as the run now builds on those edits.
func (y *syncer) makeFinal() (err error) {
	records := maps.Clone(y.AppliedPaths)
	for _, c := range y.Paths {
		if c.Done == nil || !c.Done.Undoable() {
			continue
		}
		host := y.Host
		if len(y.Of.StandInsOf(c.Path)) > 0 { // the snapshot does not have what was written
			host.Later = nil
		}
		found, err := host.Observe(c.Path, c.Done.Now)
		if err != nil {
			return err
		}
		if !found.Same(c.Done.Now) && !y.StillHas(c, found, c.Done.Now) {
			stage.RecordOf(records, c.Path, false).Was = c.Done.Now
			y.Final = append(y.Final, y.Of.Show(c.Path))
		}
	}
	slices.Sort(y.Final)
	y.Of.Rec.Applied, err = y.SaveRecords(records)
	return err
}
