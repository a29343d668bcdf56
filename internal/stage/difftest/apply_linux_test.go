package difftest

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/hold"
	"github.com/cordon-run/cordon/internal/stage/swap"
)

// A kill stops an apply or an undo after some of its steps. The zero value never does.
type kill struct {
	step      int
	meanwhile string // what the user does before the next command recovers
	again     int    // the step at which the first recovery is killed too
}

type killed struct{}

// dies calls f, and stops it at a step of the swap with none of its tidying up. It reports whether f got that far.
func dies(step int, f func()) (died bool) {
	swap.StepHook = func() {
		step--
		if step == 0 {
			panic(killed{})
		}
	}
	defer func() {
		swap.StepHook = nil
		switch cause := recover(); cause {
		case nil:
		case killed{}:
			died = true
		default:
			panic(cause)
		}
	}()
	f()
	return false
}

// An outcome is how an apply or an undo ended.
type outcome struct {
	plan      *apply.Plan
	done      bool
	disturbed bool // the user worked on the half-written tree
}

// carryOut makes a plan and applies it, as the commands do. If that is refused or rolled back, it checks that nothing has changed.
func (w *world) carryOut(undo bool, k kill, makePlan func(*stage.Stage) (*apply.Plan, error)) (o outcome) {
	s, done := w.open()
	defer w.reclaim()
	turn, err := apply.LockWorkspace(w.home, w.user.dir, func() {}, func(apply.Recovered) error { return errors.New("an apply was still unsettled") })
	w.must(err)
	w.must(turn.Begin(s, undo))
	o.plan, err = makePlan(s)
	died := err == nil && dies(k.step, func() { err = apply.Carry(s, o.plan, turn) })
	done()
	w.must(turn.End(!died))
	_, conflicts := errors.AsType[*apply.ConflictError](err)
	_, damaged := errors.AsType[*stage.GitError](err)
	switch {
	case died:
		o.done, o.disturbed = w.recover(undo, k)
	case conflicts || errors.Is(err, stage.ErrNoMatch) || damaged && undo && !w.exactUndo: // the user may have pruned what an undo needs
		w.logf("# refused: %v", err)
		count("applies and undos refused")
		w.checkUntouched("a refusal", w.user)
	default:
		w.must(err)
		o.done = true
	}
	return o
}

func (w *world) recover(undo bool, k kill) (completed, disturbed bool) {
	w.logf("# killed at step %d", k.step)
	count("kills")
	before, halfway := w.user.now, w.user.now
	if k.meanwhile != "" {
		halfway = w.observe(w.user.dir)
		w.user.now = halfway
		w.checkNothingLost(before, w.user.now, func(it item) bool { return w.mayGo(it, halfway, !undo) || undo && w.isApplied(it) })
		w.noteDelivery(w.user.now)
		w.userDoes(k.meanwhile)
	}
	if k.again > 0 {
		w.logf("cordon gc # and a recovery that is killed at step %d", k.again)
		w.must(stage.Collect(w.home, true))
	}
	var left []string
	settle := func() {
		w.must(apply.Recover(w.home, func(r apply.Recovered) error {
			completed, left = r.Completed, r.Left
			return nil
		}))
	}
	if dies(k.again, settle) {
		settle()
	}
	w.logf("# recovered: completed %v, left %v", completed, left)
	after := w.observe(w.user.dir)
	if k.meanwhile != "" {
		w.checkRecovery(before, halfway, after)
		return completed, true
	}
	for path := range after.raw {
		if before.raw[path] == "" && (isTemporary(path) || strings.HasSuffix(path, ".lock")) {
			w.failf("recovery left %s behind", path)
		}
	}
	if !completed {
		w.checkSame("the rollback did not restore the workspace", after, before)
		w.user.now = after
	}
	return completed, false
}

// checkRecovery checks that what the user did to a half-written tree is still there. Only what the apply had added may go.
func (w *world) checkRecovery(before, halfway, after *state) {
	kept := w.kept()
	w.checkNothingLost(w.user.now, after, func(it item) bool {
		return kept[it.value] || !before.items[it] && (halfway.items[it] || !w.user.added[it])
	})
	// Where the user has changed a half-written path, they have taken what it held by then.
	for _, it := range without(before.items, after.items) {
		if !kept[it.value] && !w.user.removed[it] && !w.run.removed[it] && !w.isApplied(it) && !w.everything(after)[it.value] {
			w.failf("lost in the recovery: %s has gone from %s", it.value, it.place)
		}
		w.user.removed[it] = true
	}
	w.user.now, w.mirrors, w.exactUndo = after, false, false
	if w.unapplied == nil {
		w.unapplied = before
	}
	w.noteEdits(after)
	w.noteEdits(w.run.now)
}

// kept returns the tokens in the folders where Cordon keeps what it displaces.
func (w *world) kept() set[string] {
	dir := filepath.Join(w.home, "kept")
	if _, err := os.Stat(dir); err != nil {
		return nil
	}
	return w.readTree(dir).tokens()
}

// mayGo reports whether an apply may take an item from the user.
func (w *world) mayGo(it item, after *state, forced bool) bool {
	isOnlyCommitted := it.place == inFiles && pathOf(w.run.now.committed, it.value) != "" && pathOf(w.run.now.files, it.value) == ""
	return w.run.removed[it] || isOnlyCommitted && w.everything(after)[it.value] || forced && it.isToken() && w.kept()[it.value]
}

// isApplied reports whether an item of the user's could be there because of an apply.
func (w *world) isApplied(it item) bool {
	return w.run.added[it] || (it.isOnLanding() || w.unapplied != nil && !w.unapplied.items[it]) && !w.user.added[it]
}

// overrides reports whether a plan names the ref of an item as one that Force has moved.
func overrides(plan *apply.Plan, it item) bool {
	return slices.ContainsFunc(plan.Overridden, func(c apply.Conflict) bool { return c.Ref == it.place })
}

// apply returns the plan, or nil if it was not carried out.
func (w *world) apply(sel apply.Selection, k kill) *apply.Plan {
	w.logf("cordon apply --include-held=%v --force=%v %s", sel.IncludeHeld, sel.Force, strings.Join(sel.Paths, " "))
	sel.Run = "RUN"
	before := w.user.now
	o := w.carryOut(false, k, func(s *stage.Stage) (*apply.Plan, error) { return apply.NewPlan(s, sel) })
	if !o.done || o.disturbed {
		if w.mirrors && k.step == 0 && len(sel.Paths) == 0 && len(w.run.now.progress()) == 0 && len(w.delivered) == 0 {
			w.failf("an apply was refused though the user has done nothing")
		}
		return nil
	}
	count("applies")
	plan, after := o.plan, w.observe(w.user.dir)
	w.logf("# %d held, overridden %v, branches %v, notes %q", len(plan.Held), plan.Overridden, plan.Branches, plan.Notes)
	w.user.now = after
	w.noteGone(w.appliedAway, before)
	if w.unapplied == nil {
		w.unapplied, w.exactUndo = before, true
	}
	w.noteEdits(w.run.now)
	for _, c := range plan.Overridden {
		w.edited[c.Path] = true
	}
	w.checkNothingLost(before, after, func(it item) bool { return w.mayGo(it, after, sel.Force) || overrides(plan, it) })
	w.checkBranchStays(before, after, sel)
	w.checkStatus(w.user.dir, after)
	if len(plan.Overridden) == 0 {
		w.checkNothingReturns(before, after, w.run)
	}
	if !sel.IncludeHeld {
		w.checkNoOrphans(before, after, plan)
	}
	if len(sel.Paths) > 0 {
		w.noteEdits(after)
	} else {
		w.checkNoNewEdits(after, before.uncommitted(), w.edited)
	}
	if len(sel.Paths) == 0 && len(plan.Held) == 0 {
		w.checkAllArrived(after, plan)
	}
	w.mirrors = w.mirrors && w.run.now.branch == before.branch && len(plan.Branches) == 0
	if w.mirrors && len(sel.Paths) == 0 && len(plan.Held) == 0 {
		count("applies compared with the run")
		w.checkSame("the user did nothing, and yet does not have what the run has", after, w.run.now)
	}
	w.noteDelivery(after)
	return plan
}

func (w *world) noteDelivery(host *state) {
	all := w.everything(host)
	for it := range w.run.now.items {
		if all[it.value] {
			w.delivered[it] = true
		}
	}
}

// checkBranchStays allows for a branch that the run renamed, and for an unfinished rebase that the user asked for.
func (w *world) checkBranchStays(before, after *state, sel apply.Selection) {
	isRenamed := after.refs[before.branch] == "" && before.refs[after.branch] == "" && after.branch != ""
	isAskedFor := sel.IncludeHeld && after.isRebasing()
	if before.branch != "" && after.branch != before.branch && !isRenamed && !isAskedFor {
		w.failf("the user was on %s, and is on %q now", before.branch, after.branch)
	}
}

// checkNoOrphans fails if a ref or a stash entry has gone or a tag has moved, unasked, whose commit is now nowhere.
func (w *world) checkNoOrphans(before, after *state, plan *apply.Plan) {
	all := w.everything(after)
	for _, it := range without(before.items, after.items) {
		isDeleted := it.place == inStash || strings.HasPrefix(it.place, "refs/tags/") || strings.HasPrefix(it.place, "refs/") && after.refs[it.place] == ""
		if isDeleted && !all[it.value] && !overrides(plan, it) {
			w.failf("orphaned: %s was in %s, and that was not held", it.value, it.place)
		}
	}
}

// checkAllArrived fails if the host lacks something that the run has made, unless the user has thrown it away.
// An uncommitted version may wait for the commits that it builds on, if the plan says so.
func (w *world) checkAllArrived(host *state, plan *apply.Plan) {
	waits := slices.ContainsFunc(plan.Notes, func(note string) bool { return strings.Contains(note, "apply again") })
	if waits && !w.isPending() {
		w.failf("the plan says that something waits, and the run has nothing left to apply")
	}
	all := w.everything(host)
	for _, it := range without(w.run.now.items, nil) {
		// To check out a commit that the user had is no work of the run's.
		isDropped := it.place == onHead && slices.ContainsFunc(without(w.user.removed, nil), func(gone item) bool { return gone.value == it.value })
		excused := w.waived[it.value] || w.user.removed[it] || isDropped || waits && !strings.HasPrefix(it.place, "refs/") && it.place != inStash
		if w.run.added[it] && !all[it.value] && !excused {
			w.failf("not applied: %s is in %s of the run, and nowhere on the host", it.value, it.place)
		}
	}
}

func (w *world) isPending() bool {
	s, done := w.open()
	defer w.reclaim()
	defer done()
	pending, err := hold.Pending(s)
	w.must(err)
	return pending
}

func (w *world) undo(k kill) (done bool) {
	w.logf("cordon undo")
	before := w.user.now
	o := w.carryOut(true, k, func(s *stage.Stage) (*apply.Plan, error) { return apply.NewUndoPlan(s, false, "RUN") })
	if !o.done || o.disturbed {
		if w.exactUndo && k.step == 0 {
			w.failf("an undo was refused though the user has done nothing")
		}
		return false
	}
	count("undos")
	after := w.observe(w.user.dir)
	w.checkNothingLost(before, after, w.isApplied)
	if w.exactUndo {
		count("undos compared with the earlier state")
		w.checkSame("the undo did not restore the workspace", after, w.unapplied)
	}
	w.noteEdits(after)
	w.user.now, w.unapplied, w.exactUndo = after, nil, false
	return true
}

// merge runs the command that an apply printed, and reports whether it got to its end.
// It may stop at a conflict, or because the user is in the middle of something, but no uncommitted change may be in a merge's way.
func (w *world) merge(b apply.Branch) bool {
	before := w.user.now
	if b.First != "" && (len(before.uncommitted()) > 0 || before.tracksTemporary || len(before.progress()) > 0 || before.branch == "") {
		return false
	}
	w.logf("(cd $user; %s)", b.Command)
	w.clock++
	out, err := w.git.shell(w.user.dir, w.clock, b.Command)
	if err != nil { // quitting moves the changes that the merge has put aside to the stash
		_, _ = w.git.shell(w.user.dir, w.clock, "git merge --quit")
	}
	after := w.observe(w.user.dir)
	w.user.did(after)
	w.noteGone(w.mergedAway, before)
	w.mirrors, w.exactUndo = false, false
	count("merges")
	all, had := w.everything(after), before.files.tokens()
	maps.Copy(had, before.index.tokens())
	for _, word := range sorted(had) {
		if !all[word] {
			w.failf("lost in the merge: %s\n%s", word, out)
		}
	}
	if err == nil && !all[b.Commit] {
		w.failf("the merge lost %s", b.Commit)
	}
	isBusy := len(before.progress()) > 0 || slices.ContainsFunc(sorted(before.index), func(path string) bool { return strings.Contains(path, ":") })
	// Git may guess that a folder was renamed, and then stop at an untracked file where it would have put one of the commit's.
	isGuess := strings.Contains(out, "untracked working tree files") && strings.Contains(out, "strategy ort failed")
	if err != nil && !strings.Contains(out, "CONFLICT") && !isBusy && !isGuess && !strings.HasPrefix(b.Command, "git switch") {
		w.failf("git refused the merge:\n%s", out)
	}
	return err == nil
}
