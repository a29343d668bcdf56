package tests

import (
	"testing"

	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/stage/apply"
)

func TestConflictsLoseNeitherVersion(t *testing.T) {
	longtest.Mark(t)
	t.Parallel()
	for _, c := range []struct{ name, agent, user, path, forced, want string }{
		{"both edit", "echo agent >a", "echo user >a", "a", "cat a", "agent"},
		{"edit with the time set back", "echo agent >a", "cp -p a ../t; echo u >a; touch -r ../t a", "a", "cat a", "agent"},
		{"both create", "echo agent >n", "echo user >n", "n", "cat n", "agent"},
		{"user deletes", "echo agent >>a", "rm a", "a", "cat a", "a\nagent"},
		{"user deletes the folder", "echo agent >>d/x", "rm -r d", "d/x", "cat d/x", "x\nagent"},
		{"agent deletes", "rm a", "echo user >a", "a", "test -e a || echo gone", "gone"},
		{"user adds to a deleted folder", "rm -r d", "echo user >d/sub/u", "d/sub/u", "test -e d || echo gone", "gone"},
		{"user moves a folder into place", "echo agent >d/x", "mkdir t; echo user >t/x; mv d old; mv t d", "d/x", "cat d/x", "agent"},
		{"user makes a folder", "echo agent >n", "mkdir n; echo user >n/u", "n/u", "cat n", "agent"},
	} {
		for _, when := range []string{"during", "after"} {
			t.Run(c.name+" "+when, func(t *testing.T) {
				f := parallel(t)
				f.host(baseTree)
				f.agent(c.agent + "; echo other >other")
				if when == "after" {
					f.capture()
				}
				f.host(c.user)
				f.capture()
				users := f.tree()
				f.wantConflict(f.tryApply(apply.Selection{}), c.path)
				f.wantTree(users)
				f.apply(apply.Selection{Force: true})
				f.want(c.forced, c.want)
				f.undo()
				f.wantTree(users)
			})
		}
	}
}

func TestOtherEditsAreNoConflict(t *testing.T) {
	f := parallel(t)
	f.host(baseTree)
	f.agent(`mv a renamed; echo same >b; echo n >d/n; mkdir p; echo 1 >p/1`)
	f.host(`echo u >u; echo same >b; echo user >d/x; rm d/sub/y; mkdir p; echo 2 >p/2`)
	f.capture()
	f.apply(apply.Selection{})
	f.want(`cat renamed u b d/n d/x p/*; ls d/sub`, "a\nu\nsame\nn\nuser\n1\n2")
	f.host(`echo later >b`)
	f.undo()
	f.want(`cat a u b d/x p/*`, "a\nu\nlater\nuser\n2")
}

func TestApplyDoesNotFollowTheHostsLinks(t *testing.T) {
	f := parallel(t)
	f.host(baseTree + "; mkdir ../outside")
	f.run(`echo n >e/n`)
	f.host(`rmdir e; ln -s ../outside e`)
	f.wantConflict(f.tryApply(apply.Selection{}), "e")
	f.apply(apply.Selection{Force: true})
	f.want(`ls ../outside; cat e/n`, "n")
}

func TestUndoStopsAtLaterEdits(t *testing.T) {
	f := parallel(t)
	f.host(baseTree)
	f.run(`echo agent >a; mkdir p`)
	f.apply(apply.Selection{})
	f.host(`echo user >a; echo added >p/u`)
	users := f.tree()
	f.wantConflict(f.tryUndo(false), "a")
	f.wantConflict(f.tryUndo(false), "p/u")
	f.wantTree(users)
	p, err := apply.NewUndoPlan(f.Stage, true, "")
	must(f, err)
	must(f, f.carryOut(p))
	f.wantTree(f.native(baseTree))
	f.want("find "+p.KeptIn+" -type f -exec cat {} + | sort", "added\nuser")
}

func TestUndoIsNotTakenForTheUsersEdit(t *testing.T) {
	f := parallel(t)
	f.host(baseTree)
	f.run(`echo first >a`)
	f.apply(apply.Selection{})
	f.undo()
	f.again(`echo a >a`)
	f.capture()
	f.wantPending(false)
	f.again(`echo second >a`)
	f.capture()
	f.apply(apply.Selection{})
	f.want("cat a", "second")
}

func TestUndoOfAppliesFromTwoRunsCanBeAppliedAgain(t *testing.T) {
	f := parallel(t)
	f.host("echo base >a")
	f.run("echo first >a")
	f.apply(apply.Selection{})
	f.again("echo second >a")
	f.capture()
	f.apply(apply.Selection{})
	f.undo()
	f.want("cat a", "base")
	f.apply(apply.Selection{})
	f.want("cat a", "second")
}

func TestUndoStopsShortOfAFolderThatTheUserEditedAsAFile(t *testing.T) {
	f := parallel(t)
	f.host(baseTree)
	f.agent("rm -r d; seq 5 >d")
	f.pause()
	f.apply(apply.Selection{})
	f.host("echo user >>d")
	users := f.tree()
	f.run("sed -i s/1/agent/ d")
	f.apply(apply.Selection{})
	f.undo()
	f.wantTree(users)
}

func TestTwoAppliesAtOnce(t *testing.T) {
	f := parallel(t)
	f.host(baseTree)
	second := f.another()
	f.run(`echo first >a; echo first >b`)
	second.run(`echo second >a; echo second >b`)
	results, plans := make(chan error), []*apply.Plan{f.plan(apply.Selection{}), second.plan(apply.Selection{})}
	for i, g := range []*fixture{f, second} {
		go func() { results <- g.carryOut(plans[i]) }()
	}
	won, lost := <-results, <-results
	if won != nil {
		won, lost = lost, won
	}
	must(t, won)
	f.wantConflict(lost, "a")
	f.want("cmp a b; ls ../home/journals", "")
}
