package stage

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"time"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/record"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
	"github.com/cordon-run/cordon/internal/stage/swap"
)

// A Turn is the sole right to apply to one workspace.
type Turn struct {
	home    string
	release func()
	journal *swap.Journal
	stuck   bool // the journal could not be settled, and must stay
}

// TakeTurn waits until nobody else is applying to a workspace, calling waiting
// first if there is a wait. It then settles what was interrupted there, as Recover does.
func TakeTurn(home, workspace string, waiting func(), report func(Recovered) error) (*Turn, error) {
	project := snapshot.Open(projectDir(home, workspace), fstree.Forest{Main: workspace})
	release, err := project.TakeTurn(waiting)
	if err != nil {
		return nil, err
	}
	if err := recoverAll(home, project.Dir, report); err != nil {
		release()
		return nil, err
	}
	return &Turn{home: home, release: release}, nil
}

// Begin durably notes that an apply or an undo of s may follow, so that if this
// process is killed, the next one can say what came of it.
func (t *Turn) Begin(s *Stage, undo bool) error {
	t.journal = &swap.Journal{Stage: s.dir, Project: s.project.Dir, Host: s.project.Host, Undo: undo}
	if err := t.journal.Begin(filepath.Join(t.home, journalsDir)); err != nil {
		t.journal = nil
		return err
	}
	return nil
}

// End gives up the turn. Unless the caller has put the outcome on record, that is left to Recover.
func (t *Turn) End(recorded bool) (err error) {
	if t.journal != nil && !t.stuck && (recorded || len(t.journal.Steps) == 0 && t.journal.Phase() == swap.Preparing) {
		err = t.journal.Remove()
	}
	t.release()
	return err
}

// Apply carries out a plan from Plan or PlanUndo, all or nothing. The caller has begun the turn.
func (s *Stage) Apply(plan *Plan, turn *Turn) error {
	if err := s.writable(); err != nil {
		return err
	}
	const tries = 3 // for an editor's git status, which rewrites the index and changes nothing
	for try, p := 1, plan.planner; ; try++ {
		if len(p.plan.Conflicts) > 0 {
			return &ConflictError{Conflicts: p.plan.Conflicts}
		} else if p.version != s.state.Now || p.appliedThen != s.state.Applied {
			return ErrStalePlan
		}
		err := p.carryOut(turn, plan)
		changed, ok := errors.AsType[*swap.ChangedError](err)
		if !ok || turn.stuck {
			return err
		} else if len(plan.left) > 0 || plan.KeptIn != "" && !p.sel.Force {
			return &ConflictError{Conflicts: []Conflict{{Path: s.show(changed.Path), Why: justChanged}}, Left: plan.left, KeptIn: plan.KeptIn}
		}
		again, err := p.again()
		if err != nil {
			return err
		} else if len(again.Conflicts) == 0 && (again.Digest != plan.Digest || len(again.Overridden) > 0 || try == tries) {
			return &ConflictError{Conflicts: []Conflict{{Path: s.show(changed.Path), Why: justChanged}}}
		}
		p = again.planner
	}
}

func (p *planner) again() (*Plan, error) {
	if p.undoing {
		return p.stage.PlanUndo(p.sel.Force, p.sel.Run)
	}
	return p.stage.Plan(p.sel)
}

func (p *planner) carryOut(turn *Turn, told *Plan) (err error) {
	s, j := p.stage, turn.journal
	if len(p.moves)+len(p.sets)+len(p.taken)+len(p.riding)+len(p.advanced) == 0 && !p.undoing {
		return nil
	}
	p.host.root, err = s.project.Host.Open(fstree.Read)
	if err != nil {
		return err
	}
	defer p.close()
	j.Digest, j.Steps, j.Locks = p.plan.Digest, p.steps(), p.gitLocks()
	j.Displaced = p.displacedEntries
	j.KeepIn = filepath.Join(turn.home, "kept", cmp.Or(p.sel.Run, filepath.Base(s.dir)), j.ID)
	next := s.state
	for _, step := range []func() error{
		func() error { return j.Save(p.store) },
		func() error { return p.recordIn(&next, j.Steps) },
		p.store.Sync,
		func() error { return p.writeObjects(p.host.root) },
	} {
		if err := step(); err != nil {
			j.Steps = nil
			return err
		}
	}
	err = j.Run(p.store, s.progress, func() error { return record.Write(nextState(j), &next, true) }, func() error {
		return cmp.Or(p.checkGit(), p.checkDatabases())
	})
	outcome, settleErr := settle(j, p.store)
	s.work, turn.stuck = nil, settleErr != nil
	if len(outcome.Kept) > 0 {
		told.KeptIn = j.KeepIn
	}
	if j.Phase() != swap.Committed {
		for _, path := range outcome.Left {
			told.left = append(told.left, s.show(path))
		}
		if settleErr != nil {
			return fmt.Errorf("%w; putting the old files back failed too, and the next command will try again: %w", err, settleErr)
		}
		return err
	}
	s.state = next
	for _, path := range outcome.Kept {
		if m := p.moves[path]; (m == nil || !m.conflict) && !slices.ContainsFunc(j.Displaced, func(s swap.Step) bool { return s.Path == path }) {
			told.Late = append(told.Late, s.show(path))
		}
	}
	err = errors.Join(err, settleErr)
	if err != nil {
		told.Notes = append(told.Notes, "the changes are in place, but tidying up failed, and the next command will try again: "+err.Error())
	}
	return nil
}

// nextState names the record that becomes a stage's when a journal commits.
func nextState(j *swap.Journal) string { return filepath.Join(j.Stage, stateFile+"."+j.ID) }

// The order of swaps, so that git never meets a ref before the files and objects that go with it.
const (
	orderFiles = iota
	orderGitFiles
	orderIndex
	orderRefs
	orderHead // after the branch that it will name, and before the one that it named goes
	orderRefDeletions
)

func (p *planner) steps() (steps []swap.Step) {
	for _, m := range p.sorted() {
		if !m.writes() {
			continue
		}
		step := swap.Step{Path: m.path, Before: m.from, After: m.to, Keep: m.conflict}
		if step.After.Type == manifest.Special {
			step.After = node{}
		}
		if c := m.change; p.undoing && c != nil && (!m.from.Exists() || m.conflict) {
			step.Gets = c.done.attrs
		}
		switch {
		case m.ofGit && strings.HasSuffix(m.path, "/index"):
			step.Order = orderIndex
		case m.ofGit && strings.HasSuffix(m.path, "/HEAD"):
			step.Order = orderHead
		case m.ofGit && (!m.to.Exists() || strings.HasSuffix(m.path, "/packed-refs")):
			step.Order = orderRefDeletions
		case m.ofGit && !strings.HasSuffix(m.path, ".ref"):
			step.Order = orderRefs
		case m.ofGit || m.change != nil && m.change.role != roleWork && !isStored(m.change):
			step.Order = orderGitFiles
		}
		steps = append(steps, step)
	}
	var files []*node
	for i := range steps {
		if s := &steps[i]; s.After.Readable() && s.Order != orderIndex {
			files = append(files, &s.After)
		}
	}
	dateNow(files)
	return steps
}

// gitLocks adds the lock of HEAD where that must not move meanwhile, and of the settings.
func (p *planner) gitLocks() []string {
	locks := p.locks
	for _, s := range p.watched {
		locks = append(locks, s.repo.GitDir+"/HEAD.lock")
	}
	for _, m := range p.moves {
		if m.change != nil && m.change.role == roleConfig && m.writes() {
			locks = append(locks, m.path+".lock")
		}
	}
	return union(locks, nil)
}

// recordIn notes in the stage's next record what the plan does.
func (p *planner) recordIn(next *state, steps []swap.Step) (err error) {
	records := maps.Clone(p.records)
	if p.undoing {
		if next.Now, err = p.restageParts(); err != nil {
			return err
		}
		if err := p.recordUndo(records); err != nil {
			return err
		}
	} else {
		for c := range p.advanced {
			p.take(recordOf(records, c.path, isFactPath(c.path)), c, c.base)
		}
		p.recordFiles(records, steps)
		p.recordFacts(records)
	}
	next.Applied, err = p.saveRecords(records)
	return err
}

// take notes that the host has the run's version.
func (p *planner) take(done *applied, c *change, run node) {
	if done.undone && done.movesBase(p.Epoch, c.start) {
		done.from = done.run
	} else if !done.movesBase(p.Epoch, c.start) || !done.start.Same(c.start) {
		done.from = c.origin
	}
	done.took, done.undone, done.rode = true, false, false
	done.epoch, done.start, done.run = p.Epoch, c.start, run
}

// wrote notes a write. Undo goes back to before the first, unless that would lose what the user did in between.
func (p *planner) wrote(done *applied, was, now node, attrs *fstree.Attrs) {
	if !done.undoable() || !done.now.Same(was) {
		done.was, done.wasEpoch, done.attrs = was, p.Epoch, attrs
	}
	done.now = now
	if done.was.Same(now) {
		done.was = now
	}
}

func (p *planner) recordFiles(records map[string]*applied, steps []swap.Step) {
	for _, m := range p.moves {
		switch c := m.change; {
		case c == nil || m.rides && m.waits:
		case m.rides:
			done := recordOf(records, m.path, false)
			done.rode, done.rider = true, c.new
		default:
			p.take(recordOf(records, m.path, false), c, m.run)
		}
	}
	for _, s := range steps {
		if m := p.moves[s.Path]; !m.ofGit && !s.Before.Same(s.After) {
			done := recordOf(records, s.Path, false)
			if m.change != nil && p.stillHas(m.change, s.Before, done.now) {
				s.Before = done.now
			}
			p.wrote(done, s.Before, s.After, s.Had)
		}
	}
}

func (p *planner) recordFacts(records map[string]*applied) {
	for _, c := range slices.Concat(p.changes, p.facts) {
		isFact := c.role == roleFact
		switch rides, judged := p.riding[c]; {
		case rides:
			done := recordOf(records, c.path, isFact)
			done.rode, done.rider = true, c.new
		case p.taken[c]:
			p.take(recordOf(records, c.path, isFact), c, c.new)
		case judged && records[c.path] != nil: // what it once went with, such as its file, is gone, so it waits again
			recordOf(records, c.path, isFact).rode = false
		}
	}
	for _, s := range p.watched {
		done := recordOf(records, factPath(s.repo.GitDir, s.key), true)
		done.watched = true
		if !done.undoable() {
			done.was, done.now = valueNode(s.from), valueNode(s.from)
		}
	}
	for _, co := range p.checkouts {
		c := p.baseCommit(co.repo)
		if co.base.commit != c.base.Target {
			p.take(recordOf(records, c.path, true), c, valueNode(co.base.commit))
		}
		if co.together {
			done := recordOf(records, c.path, true)
			p.take(done, c, valueNode(co.run.commit))
			p.wrote(done, valueNode(co.host.commit), valueNode(co.run.commit), nil)
		}
	}
	for path, s := range p.sets {
		p.wrote(recordOf(records, path, true), valueNode(s.from), valueNode(s.to), nil)
	}
}

// dateNow gives files the current time, so that make rebuilds from them. Among
// themselves they keep the order that they had, so that what was stale stays stale.
func dateNow(files []*node) {
	age := func(n *node) uint64 { return uint64(n.Mtime - 1) } // a merged file has no time, and so comes last
	slices.SortStableFunc(files, func(a, b *node) int { return cmp.Compare(age(a), age(b)) })
	now, last := time.Now().UnixNano(), int64(-1)
	for _, n := range files {
		if n.Mtime != last {
			last, now = n.Mtime, now+1
		}
		n.Mtime = now
	}
}
