package apply

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"time"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/record"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
	"github.com/cordon-run/cordon/internal/stage/swap"
)

// A Lock is the sole right to apply to one workspace.
type Lock struct {
	home    string
	release func()
	journal *swap.Journal
	stuck   bool // the journal could not be settled, and must stay
}

// LockWorkspace waits until nobody else is applying to a workspace, calling waiting
// first if there is a wait. It then settles what was interrupted there, as Recover does.
func LockWorkspace(home, workspace string, waiting func(), report func(Recovered) error) (*Lock, error) {
	project := snapshot.Open(stage.ProjectDir(home, workspace), fstree.Forest{Main: workspace})
	release, err := project.TakeTurn(waiting)
	if err != nil {
		return nil, err
	}
	if err := recoverAll(home, project.Dir, report); err != nil {
		release()
		return nil, err
	}
	return &Lock{home: home, release: release}, nil
}

// Begin durably notes that an apply or an undo of s may follow, so that if this
// process is killed, the next one can say what came of it.
func (t *Lock) Begin(s *stage.Stage, undo bool) error {
	t.journal = &swap.Journal{Stage: s.Dir, Project: s.Project.Dir, Host: s.Project.Host, Undo: undo}
	if err := t.journal.Begin(filepath.Join(t.home, stage.JournalsDir)); err != nil {
		t.journal = nil
		return err
	}
	return nil
}

// End gives up the turn. Unless the caller has put the outcome on record, that is left to Recover.
func (t *Lock) End(recorded bool) (err error) {
	if t.journal != nil && !t.stuck && (recorded || len(t.journal.Steps) == 0 && t.journal.Phase() == swap.Preparing) {
		err = t.journal.Remove()
	}
	t.release()
	return err
}

// Carry carries out a plan from Plan or PlanUndo, all or nothing. The caller has begun the turn.
func Carry(s *stage.Stage, plan *Plan, turn *Lock) error {
	if err := s.Writable(); err != nil {
		return err
	}
	const tries = 3 // for an editor's git status, which rewrites the index and changes nothing
	for try, p := 1, plan.Planner; ; try++ {
		if len(p.plan.Conflicts) > 0 {
			return &ConflictError{Conflicts: p.plan.Conflicts}
		} else if p.Version != s.Rec.Now || p.appliedThen != s.Rec.Applied {
			return stage.ErrStalePlan
		}
		err := p.carryOut(turn, plan)
		changed, ok := errors.AsType[*swap.ChangedError](err)
		if !ok || turn.stuck {
			return err
		} else if len(plan.left) > 0 || plan.KeptIn != "" && !p.Sel.Force {
			return &ConflictError{Conflicts: []Conflict{{Path: s.Show(changed.Path), Why: justChanged}}, Left: plan.left, KeptIn: plan.KeptIn}
		}
		again, err := p.again()
		if err != nil {
			return err
		} else if len(again.Conflicts) == 0 && (again.Digest != plan.Digest || len(again.Overridden) > 0 || try == tries) {
			return &ConflictError{Conflicts: []Conflict{{Path: s.Show(changed.Path), Why: justChanged}}}
		}
		p = again.Planner
	}
}

func (p *Planner) again() (*Plan, error) {
	if p.Undoing {
		return NewUndoPlan(p.Of, p.Sel.Force, p.Sel.Run)
	}
	return NewPlan(p.Of, p.Sel)
}

func (p *Planner) carryOut(turn *Lock, told *Plan) (err error) {
	s, j := p.Of, turn.journal
	if len(p.Moves)+len(p.Git.Sets)+len(p.Git.taken)+len(p.Git.riding)+len(p.Git.Advanced) == 0 && !p.Undoing {
		return nil
	}
	p.Host.Root, err = s.Project.Host.Open(fstree.Read)
	if err != nil {
		return err
	}
	defer p.Close()
	j.Digest, j.Steps, j.Locks = p.plan.Digest, p.steps(), p.Git.gitLocks()
	j.Displaced = p.Git.displacedEntries
	j.KeepIn = filepath.Join(turn.home, "kept", cmp.Or(p.Sel.Run, filepath.Base(s.Dir)), j.ID)
	next := s.Rec
	for _, step := range []func() error{
		func() error { return j.Save(p.Store) },
		func() error { return recorder{p}.recordIn(&next, j.Steps) },
		p.Git.noteBrought,
		p.Store.Sync,
		func() error { return p.Git.WriteObjects(p.Host.Root) },
	} {
		if err := step(); err != nil {
			j.Steps = nil
			return err
		}
	}
	err = j.Run(p.Store, s.ReportProgress, func() error { return record.Write(nextState(j), &next, true) }, func() error {
		return cmp.Or(p.Git.checkGit(), p.checkDatabases())
	})
	outcome, settleErr := settle(j, p.Store)
	s.Latest, turn.stuck = nil, settleErr != nil
	if len(outcome.Kept) > 0 {
		told.KeptIn = j.KeepIn
	}
	if j.Phase() != swap.Committed {
		for _, path := range outcome.Left {
			told.left = append(told.left, s.Show(path))
		}
		if settleErr != nil {
			return fmt.Errorf("%w; putting the old files back failed too, and the next command will try again: %w", err, settleErr)
		}
		return err
	}
	s.Rec = next
	for _, path := range outcome.Kept {
		if m := p.Moves[path]; (m == nil || !m.conflict) && !slices.ContainsFunc(j.Displaced, func(s swap.Step) bool { return s.Path == path }) {
			told.Late = append(told.Late, s.Show(path))
		}
	}
	err = errors.Join(err, settleErr)
	if err != nil {
		told.Notes = append(told.Notes, "the changes are in place, but tidying up failed, and the next command will try again: "+err.Error())
	}
	return nil
}

// nextState names the record that becomes a stage's when a journal commits.
func nextState(j *swap.Journal) string { return filepath.Join(j.Stage, stage.StateFile+"."+j.ID) }

// The order of swaps, so that git never meets a ref before the files and objects that go with it.
const (
	orderFiles = iota
	orderGitFiles
	orderIndex
	orderRefs
	orderHead // after the branch that it will name, and before the one that it named goes
	orderRefDeletions
)

func (p *Planner) steps() (steps []swap.Step) {
	for _, m := range p.Sorted() {
		if !m.writes() {
			continue
		}
		step := swap.Step{Path: m.Path, Before: m.From, After: m.To, Keep: m.conflict}
		if step.After.Type == manifest.Special {
			step.After = stage.Node{}
		}
		if c := m.Change; p.Undoing && c != nil && (!m.From.Exists() || m.conflict) {
			step.Gets = c.Done.Attrs
		}
		switch {
		case m.OfGit && strings.HasSuffix(m.Path, "/index"):
			step.Order = orderIndex
		case m.OfGit && strings.HasSuffix(m.Path, "/HEAD"):
			step.Order = orderHead
		case m.OfGit && (!m.To.Exists() || strings.HasSuffix(m.Path, "/packed-refs")):
			step.Order = orderRefDeletions
		case m.OfGit && !strings.HasSuffix(m.Path, ".ref"):
			step.Order = orderRefs
		case m.OfGit || m.Change != nil && m.Change.Role != stage.RoleWork && !stage.IsStored(m.Change):
			step.Order = orderGitFiles
		}
		steps = append(steps, step)
	}
	var files []*stage.Node
	for i := range steps {
		if s := &steps[i]; s.After.Readable() && s.Order != orderIndex {
			files = append(files, &s.After)
		}
	}
	DateNow(files)
	return steps
}

// gitLocks adds the lock of HEAD where that must not move meanwhile, and of the settings.
func (p *GitPlanner) gitLocks() []string {
	locks := p.locks
	for _, s := range p.watched {
		locks = append(locks, s.Repo.GitDir+"/HEAD.lock")
	}
	for _, m := range p.Moves {
		if m.Change != nil && m.Change.Role == stage.RoleConfig && m.writes() {
			locks = append(locks, m.Path+".lock")
		}
	}
	return stage.Union(locks, nil)
}

// A recorder notes what a plan applies or undoes, for later plans to begin from.
type recorder struct{ *Planner }

// recordIn notes in the stage's next record what the plan does.
func (p recorder) recordIn(next *stage.Record, steps []swap.Step) (err error) {
	records := maps.Clone(p.AppliedPaths)
	if p.Undoing {
		if next.Now, err = p.restageParts(); err != nil {
			return err
		}
		if err := p.recordUndo(records); err != nil {
			return err
		}
	} else {
		for c := range p.Git.Advanced {
			p.take(stage.RecordOf(records, c.Path, stage.IsFactPath(c.Path)), c, c.Base)
		}
		p.recordFiles(records, steps)
		p.recordFacts(records)
	}
	next.Applied, err = p.SaveRecords(records)
	return err
}

// take notes that the host has the run's version.
func (p recorder) take(done *stage.AppliedPath, c *stage.Entry, run stage.Node) {
	if done.Undone && done.MovesBase(p.Epoch, c.Start) {
		done.From = done.Run
	} else if !done.MovesBase(p.Epoch, c.Start) || !done.Start.Same(c.Start) {
		done.From = c.Origin
	}
	done.Took, done.Undone, done.Rode = true, false, false
	done.Epoch, done.Start, done.Run = p.Epoch, c.Start, run
}

// wrote notes a write. Undo goes back to before the first, unless that would lose what the user did in between.
func (p recorder) wrote(done *stage.AppliedPath, was, now stage.Node, attrs *fstree.Attrs) {
	if !done.Undoable() || !done.Now.Same(was) {
		done.Was, done.WasEpoch, done.Attrs = was, p.Epoch, attrs
	}
	done.Now = now
	if done.Was.Same(now) {
		done.Was = now
	}
}

func (p recorder) recordFiles(records map[string]*stage.AppliedPath, steps []swap.Step) {
	for _, m := range p.Moves {
		switch c := m.Change; {
		case c == nil || m.ViaCommit && m.waits:
		case m.ViaCommit:
			done := stage.RecordOf(records, m.Path, false)
			done.Rode, done.Rider = true, c.New
		default:
			p.take(stage.RecordOf(records, m.Path, false), c, m.run)
		}
	}
	for _, s := range steps {
		if m := p.Moves[s.Path]; !m.OfGit && !s.Before.Same(s.After) {
			done := stage.RecordOf(records, s.Path, false)
			if m.Change != nil && p.StillHas(m.Change, s.Before, done.Now) {
				s.Before = done.Now
			}
			p.wrote(done, s.Before, s.After, s.Had)
		}
	}
}

func (p recorder) recordFacts(records map[string]*stage.AppliedPath) {
	for _, c := range slices.Concat(p.Paths, p.GitFacts) {
		isFact := c.Role == stage.RoleFact
		switch rides, judged := p.Git.riding[c]; {
		case rides:
			done := stage.RecordOf(records, c.Path, isFact)
			done.Rode, done.Rider = true, c.New
		case p.Git.taken[c]:
			p.take(stage.RecordOf(records, c.Path, isFact), c, c.New)
		case judged && records[c.Path] != nil: // what it once went with, such as its file, is gone, so it waits again
			stage.RecordOf(records, c.Path, isFact).Rode = false
		}
	}
	for _, s := range p.Git.watched {
		done := stage.RecordOf(records, stage.FactPath(s.Repo.GitDir, s.Key), true)
		done.Watched = true
		if !done.Undoable() {
			done.Was, done.Now = stage.ValueNode(s.from), stage.ValueNode(s.from)
		}
	}
	for _, co := range p.Git.Checkouts {
		c := p.BaseCommit(co.Repo)
		if co.Base.Commit != c.Base.Target {
			p.take(stage.RecordOf(records, c.Path, true), c, stage.ValueNode(co.Base.Commit))
		}
		if co.Together {
			done := stage.RecordOf(records, c.Path, true)
			p.take(done, c, stage.ValueNode(co.Run.Commit))
			p.wrote(done, stage.ValueNode(co.Host.Commit), stage.ValueNode(co.Run.Commit), nil)
		}
	}
	for path, s := range p.Git.Sets {
		p.wrote(stage.RecordOf(records, path, true), stage.ValueNode(s.from), stage.ValueNode(s.To), nil)
	}
}

// DateNow gives files the current time, so that make rebuilds from them. Among
// themselves they keep the order that they had, so that what was stale stays stale.
func DateNow(files []*stage.Node) {
	age := func(n *stage.Node) uint64 { return uint64(n.Mtime - 1) } // a merged file has no time, and so comes last
	slices.SortStableFunc(files, func(a, b *stage.Node) int { return cmp.Compare(age(a), age(b)) })
	now, last := time.Now().UnixNano(), int64(-1)
	for _, n := range files {
		if n.Mtime != last {
			last, now = n.Mtime, now+1
		}
		n.Mtime = now
	}
}
