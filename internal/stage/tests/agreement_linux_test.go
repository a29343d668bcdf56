package tests

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/stage/revise"
)

func (f *fixture) wantSaid(lines []string, text string) {
	f.Helper()
	if !slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, text) }) {
		f.Fatalf("nothing has %q in %q", text, lines)
	}
}

// mergedRename leaves a run whose commit the user has merged, and whose later edit of lib/a waits.
func mergedRename(t *testing.T, more string) *fixture {
	f := parallel(t)
	f.host(baseRepo)
	f.run(`git mv src lib; git commit -qm two; echo w >>lib/a; ` + more)
	f.host(userCommit)
	f.host(f.apply(apply.Selection{}).Branches[0].Command)
	return f
}

func TestUndoKeepsWhatAMergePutInAnAppliedFolder(t *testing.T) {
	f := mergedRename(t, "echo n >lib/new")
	f.apply(apply.Selection{})
	f.undo()
	f.want(status, "")
	f.apply(apply.Selection{})
	f.want(status, "M lib/a\n?? lib/new")
}

func TestDiffAfterAMergeShowsWhatIsLeft(t *testing.T) {
	f := mergedRename(t, "")
	f.wantChanged("lib/a")
	if refs := f.review().Refs; len(refs) > 0 {
		t.Fatalf("%+v", refs)
	}
	must(t, os.WriteFile(f.root+"/patch", []byte(f.patch(diff.DiffOptions{})), 0o644))
	f.host("git apply --check ../patch")
	if changes := diff.Listed(f.apply(apply.Selection{}).Changes); len(changes) != 1 {
		t.Fatalf("%+v", changes)
	}
}

func TestRewindPastTheUsersCommitSaysWhatStays(t *testing.T) {
	f := parallel(t)
	f.host(baseRepo)
	f.run(`echo 1 >>b; git commit -qam two`)
	f.apply(apply.Selection{})
	f.host(userCommit)
	f.again(`echo bad >>b; git commit -qam three`)
	f.capture()
	f.apply(apply.Selection{})
	_, err := revise.Rewind(f.Stage, "1", nil, proceed)
	must(t, err)
	f.equal("the patch", f.patch(diff.DiffOptions{}), "")
	f.wantSaid(f.review().Remarks, "stays on main")
	f.wantSaid(f.apply(apply.Selection{}).Notes, "stays on main")
	f.want(status+"; "+subjects, "one three two user")
}

func TestChangesToTheIndexAloneAreShown(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, setup, agent, remark, patch string }{
		{"deleted", "", "git rm -q --cached b", "staged as deleted", "# deleted file"},
		{"staged", "echo u >>b", "git add b", "staged or unstaged", "no change to the file: b"},
		{"unstaged", "echo u >>b; git add b", "git reset -q", "staged or unstaged", "no change to the file: b"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := parallel(t)
			f.host(baseRepo + "\n" + c.setup)
			f.run(c.agent)
			f.wantSaid(f.review().Remarks, c.remark)
			f.wantSaid([]string{f.patch(diff.DiffOptions{})}, c.patch)
		})
	}
}

func TestStagingOnBothSidesIsNotDroppedSilently(t *testing.T) {
	t.Parallel()
	const setup, user = baseRepo + "\nseq 20 >b; git commit -qam long", "sed -i 1d b; git add b"
	eachMoment(t, setup, "echo r >>b; git add b", user, func(f *fixture) {
		f.wantSaid(f.apply(apply.Selection{}).Notes, "your index keeps yours")
		f.want(status, "MM b")
	})
	eachMoment(t, setup, "git rm -q --cached b", user, func(f *fixture) {
		f.wantError(f.tryApply(apply.Selection{}), "staged different versions")
	})
}
