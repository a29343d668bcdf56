package difftest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/stage/apply"
)

// These are faults that the sequences have found, cut down. Every step makes the same checks as it does there.

func started(t *testing.T) *world {
	w := newWorld(t, systemGit, 0)
	w.start()
	return w
}

// applyAll applies everything, held changes too, and fails if that is refused.
func (w *world) applyAll() *apply.Plan {
	plan := w.apply(apply.Selection{IncludeHeld: true}, kill{})
	if plan == nil {
		w.failf("the apply was refused")
	}
	return plan
}

func TestSecondApplyLeavesFilesToTheirBranch(t *testing.T) {
	w := started(t)
	w.userDoes("git checkout -b other")
	w.runDoes("git rm a; git commit -m gone")
	w.applyAll()
	w.applyAll()
}

func TestRewindPastCommitsThatBothSidesHave(t *testing.T) {
	w := newWorld(t, systemGit, 0)
	w.userDoes("echo =user1 >>b; git commit -am one; git rebase topic")
	w.start()
	w.runDoes("git rebase --abort")
	w.userDoes("git rebase --abort")
	w.applyAll()
	w.rewind("0")
	w.finish()
}

func TestUndoneWorkWaitsAgainAfterASync(t *testing.T) {
	for name, then := range map[string]func(w *world, checkpoint string){
		"at once":        func(*world, string) {},
		"after a rewind": (*world).rewind,
		"in a fork":      (*world).fork,
	} {
		t.Run(name, func(t *testing.T) {
			w := started(t)
			w.runDoes("echo =run1 >>a; git commit -am one")
			w.applyAll()
			w.sync()
			w.runDoes("echo =run2 >>a; git commit -am two")
			w.applyAll()
			checkpoint := w.checkpoint()
			w.undo(kill{})
			then(w, checkpoint)
			w.applyAll()
			w.checkSame("the work did not arrive again", w.user.now, w.run.now)
		})
	}
}

func TestStashesOfOneSecondKeepTheirOrder(t *testing.T) {
	w := started(t)
	w.runDoes("for n in 1 2 3 4 5; do echo =run$n >>a; git stash; done")
	w.applyAll()
	w.runDoes("git stash drop stash@{3}")
	w.applyAll()
	w.undo(kill{})
}

func TestFolderInPlaceOfAnEditedFileIsAConflict(t *testing.T) {
	w := started(t)
	w.userDoes("echo =user1 >>a; git commit -am one")
	w.runDoes("git rm a; git commit -m gone; mkdir a; echo =run2 >a/in")
	if w.apply(apply.Selection{}, kill{}) != nil {
		t.Fatal("it was applied")
	}
}

func TestMergeCommandSparesAFileInPlaceOfAFolder(t *testing.T) {
	w := started(t)
	w.userDoes("echo =user1 >>a; git commit -am one; rm -r doc; echo =user2 >doc; git add -u")
	w.runDoes("echo =run3 >>b; git commit -am two")
	w.finish()
}

func TestSyncDoesNotBringBackADeletedBranch(t *testing.T) {
	w := started(t)
	w.runDoes("git checkout topic")
	w.userDoes("git branch -D topic")
	w.sync()
	w.applyAll()
}

func TestStagedVersionWaitsForItsCommits(t *testing.T) {
	w := started(t)
	w.userDoes("echo =user1 >>b; git commit -am one")
	w.runDoes("echo =run2 >>a; git commit -am two; echo =run3 >>doc/e; git add doc/e; sed -i '$c =run4' doc/e")
	w.merge(w.applyAll().Branches[0])
	w.applyAll()
	if !w.user.now.items[item{inIndex, "=run3"}] {
		t.Fatal("the staged version did not arrive")
	}
}

func TestForceKeepsAStagedVersion(t *testing.T) {
	w := started(t)
	w.userDoes("echo =user1 >>a; git add a; git restore --source HEAD a")
	w.runDoes("echo =run2 >>a; git commit -am two")
	plan := w.apply(apply.Selection{Force: true}, kill{})
	if plan.KeptIn == "" || len(plan.Late) > 0 {
		t.Fatalf("kept in %q, late %v", plan.KeptIn, plan.Late)
	}
}

func TestUserStaysOnABranchThatTheRunDeleted(t *testing.T) {
	w := started(t)
	w.runDoes("git checkout topic; git branch -D main")
	if notes := strings.Join(w.applyAll().Notes, "\n"); !strings.Contains(notes, "deleted the branch main, which stays") {
		t.Fatal(notes)
	}
}

func TestUncommittedFileInPlaceOfACommittedFolderArrives(t *testing.T) {
	w := started(t)
	w.userDoes("echo =user1 >>a; git commit -am one")
	w.runDoes("git rm -r doc; git commit -m gone; echo =run2 >doc")
	w.finish()
}

func TestSyncLeavesTheRunItsOwnTag(t *testing.T) {
	w := started(t)
	w.userDoes("git tag -a v2 -m yours")
	w.runDoes("git tag -a v2 -m mine")
	w.sync()
}

// The user's git is read after each kill, which fails if HEAD names a branch that is not there.
func TestHeadIsNeverWithoutItsBranch(t *testing.T) {
	w := started(t)
	w.runDoes("git branch -m main trunk")
	for step := 1; w.user.now.branch != "refs/heads/trunk"; step++ {
		w.apply(apply.Selection{}, kill{step: step, meanwhile: ":"})
	}
}

func TestKilledRecoveryStillSaysWhatItLeft(t *testing.T) {
	for again := 1; again < 6; again++ {
		w := started(t)
		w.runDoes("echo =run1 >>a")
		for step := 1; !strings.Contains(strings.Join(w.script, "\n"), "left [a]"); step++ {
			w.apply(apply.Selection{}, kill{step: step, meanwhile: "grep -q run1 a && echo =user2 >>a", again: again})
			if w.user.now.items[item{inFiles, "=user2"}] && !strings.Contains(w.script[len(w.script)-1], "left [a]") {
				t.Fatal("the file was left, and that was not reported")
			}
		}
	}
}

func TestContinuedRunHasWhatItsMergeAndReflogsName(t *testing.T) {
	w := started(t)
	w.runDoes("git checkout topic; git checkout main; git merge --no-commit -s ours topic")
	w.end(false)
	w.userDoes("git branch -D topic; git reflog expire --expire=now --all; git gc --prune=now")
	w.runDoes("git commit -m merged")
	w.checkFsck(w.run.dir)
}

func TestCollectionKeepsCheckpoints(t *testing.T) {
	w := started(t)
	w.runDoes("echo =run1 >>a; git commit -am one")
	first := w.checkpoint()
	w.rewind("0")
	w.end(false)
	w.collect()
	w.rewind(first)
	w.finish()
}

func TestSyncReportsAFileInPlaceOfTheRunsFolder(t *testing.T) {
	w := started(t)
	w.runDoes("echo =run1 >doc/new")
	w.userDoes("rm -r doc; echo =user2 >doc")
	w.sync()
}

func TestMergeCommandCopesWithAFileThatIsNoLongerInTheIndex(t *testing.T) {
	w := started(t)
	w.userDoes("echo =user1 >>a; git commit -am one; git rm --cached doc/e; echo =user2 >>doc/e")
	w.runDoes("echo =run3 >>b; git commit -am two")
	w.finish()
}

// Each of these seeds once lost something, or could not be applied.
func TestSeedsThatFoundFaults(t *testing.T) {
	longtest.Mark(t)
	for _, seed := range []int{2341, 2394, 2556, 3124, 3855, 3906, 4641, 5855, 6795, 6815, 7672} {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { newWorld(t, flavorOf(seed), seed).play() })
	}
}
