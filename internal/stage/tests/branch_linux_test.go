package tests

import (
	"errors"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/revise"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

const (
	userCommit = `echo u >u; git add u; git commit -qm user; `
	status     = `git status --porcelain`
	subjects   = `git log --no-merges --format=%s | sort | paste -sd' '`
)

func TestDivergedBranchLandsBesideTheUsers(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, setup, agent, user, status, command string }{
		{"plain", "", commit, "", "", "git merge cordon/R"},
		{"same file", "", commit, "sed -i 1d src/a; git add .", "", "git merge cordon/R"},
		{"folders", "", "cp -r src lib; rm -r src; git rm -q b; mkdir -p b/c; echo >b/c/d; git add .; git commit -qm two", "", "", "git merge cordon/R"},
		{"user packs", "git gc -q", commit, "trap 'git gc -q' EXIT", "", ""},
		{"agent packs", "", commit + "; git gc -q", "", "", ""},
		{"uncommitted", "", commit + "; echo w >>b; echo >w", "", "M b\n?? w", "git merge cordon/R"},
		{"uncommitted in the same file", "", commit + "; echo w | tee -a src/a src/n", "", "M src/a\n M src/n", ""},
		{"untracked at the start", "echo s >s; echo t >t; echo d >>b", "echo more | tee -a t b; " + commit, "", "", ""},
		{"name taken", "git branch cordon/R", commit, "", "", "git merge cordon/R-main"},
		{"folder taken", "git branch cordon", commit, "", "", "git merge cordon-R"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			eachMoment(t, baseRepo+"\n"+c.setup, c.agent, c.user+"\n"+userCommit, func(f *fixture) {
				const mine = "git rev-parse HEAD; git reflog; git reflog main; git ls-files -s"
				before, state := f.host(mine), f.host(gitState)
				f.apply(apply.Selection{})
				f.undo()
				f.want(gitState, state)
				p := f.apply(apply.Selection{})
				f.wantPending(len(p.Notes) > 0)
				f.want(mine, before)
				if len(p.Branches) != 1 || len(p.Refs) != 1 || p.Refs[0].Name != stage.Branches+p.Branches[0].Landed || c.command != "" && p.Branches[0].Command != c.command {
					f.Fatalf("%+v, %+v", p.Branches, p.Refs)
				}
				f.host(p.Branches[0].Command)
				if len(p.Notes) > 0 { // that some uncommitted changes wait
					f.apply(apply.Selection{})
				}
				f.wantPending(false)
				f.want(status+"; git stash list", c.status)
				f.want(subjects+"; git grep '<<<<' || :", "one two user")
				f.wantSoundRepo(".")
			})
		})
	}
}

func TestLaterApplyMovesTheBranch(t *testing.T) {
	longtest.Mark(t)
	t.Parallel()
	for _, between := range []string{":", "git merge -q cordon/R"} {
		eachMoment(t, baseRepo, commit, userCommit, func(f *fixture) {
			f.apply(apply.Selection{})
			f.host(between)
			_, _, err := revise.Resume(f.Stage, f.options) // which syncs only once the user has merged
			must(f, err)
			f.agent(`echo three >>src/n; git commit -qam three`)
			f.capture()
			for _, b := range f.apply(apply.Selection{}).Branches {
				f.host(b.Command)
			}
			f.want(status+"; cat src/n; git branch --list 'cordon/*'; "+subjects, "n\nthree\n  cordon/R\none three two user")
			f.wantSoundRepo(".")
		})
	}
}

func TestFilesAppliedAfterTheBranchStillComeWithIt(t *testing.T) {
	t.Parallel()
	eachMoment(t, baseRepo, commit+"; echo w >w", userCommit, func(f *fixture) {
		f.apply(apply.Selection{Paths: []string{".git"}})
		f.apply(apply.Selection{})
		f.wantPending(false)
		f.want(status, "?? w")
		_, notSynced, err := revise.Resume(f.Stage, f.options)
		if notSynced == nil || err != nil {
			f.Fatalf("got %v, %v", notSynced, err)
		}
		f.agent(`echo edit >>src/n`)
		f.capture()
		p := f.apply(apply.Selection{})
		if len(p.Refs) > 0 {
			f.Fatalf("%+v", p.Refs)
		}
		f.host(p.Branches[0].Command)
		f.apply(apply.Selection{})
		f.want(status+"; cat src/n", "M src/n\n?? w\nn\nedit")
	})
}

func TestCommittedFileThatTheRunHasRemovedWaits(t *testing.T) {
	t.Parallel()
	eachMoment(t, baseRepo, "git switch -qc side; echo r >report; git add report; git commit -qm report; rm report", ":", func(f *fixture) {
		f.apply(apply.Selection{})
		p := f.apply(apply.Selection{})
		f.wantPending(true)
		f.host(p.Branches[0].Command)
		f.want(status+"; cat report", "r")
		f.apply(apply.Selection{})
		f.wantPending(false)
		f.want(status, "D report")
	})
}

func TestMergeCommandKeepsWhatIsOnlyStaged(t *testing.T) {
	t.Parallel()
	eachMoment(t, baseRepo, "git switch -qc side; "+commit, "echo staged >b; git add b; echo file >b", func(f *fixture) {
		b := f.apply(apply.Selection{}).Branches[0]
		f.host(b.Command)
		f.want("git show :b; cat b", "staged\nfile")
		if b.First == "" {
			f.Errorf("%+v", b)
		}
	})
}

func TestMergeCommandKeepsAStagedVersionWhoseFileIsReplaced(t *testing.T) {
	t.Parallel()
	eachMoment(t, baseRepo+"; echo staged >b; git add b", "git switch -qc side; echo x >>src/a; git commit -qm two src/a; echo run >b", ":", func(f *fixture) {
		f.host(f.apply(apply.Selection{}).Branches[0].Command)
		f.want("git show :b; cat b", "staged\nrun")
	})
}

func TestBranchSetBackOutOfSightIsHeld(t *testing.T) {
	t.Parallel()
	eachMoment(t, baseRepo+"\ngit branch side $(git commit-tree -p HEAD -m only HEAD^{tree})", "git branch -f side main", ":", func(f *fixture) {
		f.apply(apply.Selection{})
		f.want("git log -1 --format=%s side", "only")
		f.apply(apply.Selection{IncludeHeld: true})
		f.want("git log -1 --format=%s side", "one")
	})
}

func TestOtherBranchesDiverge(t *testing.T) {
	t.Parallel()
	onOld := func(name string) string {
		return "git switch -q old; echo >" + name + "; git add .; git commit -qm " + name + "; git switch -q main; "
	}
	eachMoment(t, baseRepo, onOld("x")+commit, onOld("y")+userCommit, func(f *fixture) {
		for _, b := range f.apply(apply.Selection{}).Branches {
			f.host(b.Command)
		}
		f.want(status+"; git branch --list 'cordon/*' | xargs; "+subjects+"; git switch -q old; "+subjects, "cordon/R cordon/R-old\none two user\none x y")
	})
}

func TestBranchInOtherCheckouts(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, setup, workspace, repo, then string }{
		{"linked worktree", "git worktree add -q ../linked", "/../linked", ".", ""},
		{"nested", "git clone -q --no-hardlinks . inner", "", "inner", ""},
		{"switched away", "", "", ".", "git switch -q old"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			eachStorage(t, func(f *fixture) {
				f.host(baseRepo + "\n" + c.setup)
				var err error
				f.ws, err = workspace.Find(f.ws + c.workspace + "/src")
				must(f, err)
				cd := "cd " + c.repo + "; "
				f.create()
				f.agent(cd + commit)
				f.host(cd + userCommit + c.then)
				f.capture()
				f.host(f.apply(apply.Selection{}).Branches[0].Command)
				f.want(cd+status+"; git log -1 --format=%p --branches --merges | wc -w; git branch --contains cordon/R | wc -l", "2\n2")
			})
		})
	}
}

func TestAncestorsNeedNoBranch(t *testing.T) {
	t.Parallel()
	const ahead = baseRepo + `; git switch -qc next; for i in 1 2; do echo >f$i; git add .; git commit -qm n$i; done; git switch -q main`
	for name, steps := range map[string][2]string{"left": {"next~", "next"}, "fast-forward": {"next", "next~"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachMoment(t, ahead, "git merge -q "+steps[0], "git merge -q "+steps[1], func(f *fixture) {
				state := f.host(gitState)
				if p := f.apply(apply.Selection{}); len(p.Branches) > 0 {
					f.Fatalf("%+v", p.Branches)
				}
				f.wantPending(false)
				f.want(status+"; "+subjects, "n1 n2 one")
				f.undo()
				f.want(gitState, state)
			})
		})
	}
}

func TestIndexesMergeByEntry(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, setup, repo, agent, user, status string }{
		{"user commits", "", ".", "echo x >>b; git add b; echo >i; git add -N i", userCommit, "M  b\n A i"},
		{"user adds", "git update-index --index-version 4", ".", commit, "echo u >u; git add u; git rm -q b", "D  b\nA  u"},
		{"nested refresh", "git clone -q --no-hardlinks . in; cd in; echo s >>b; git add b", "in", "echo t >>b; git commit -qam two", "touch src/a; git status", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			cd := "cd " + c.repo + "; "
			eachMoment(t, baseRepo+"\n"+c.setup, cd+c.agent, cd+c.user, func(f *fixture) {
				state := f.host(cd + gitState)
				f.apply(apply.Selection{})
				f.wantPending(false)
				f.want(cd+status, strings.TrimSpace(c.status))
				f.wantSoundRepo(c.repo)
				f.undo()
				f.want(cd+gitState, state)
			})
		})
	}
}

func TestRefreshedIndexAfterACrash(t *testing.T) {
	t.Parallel()
	eachStorage(t, func(f *fixture) {
		f.host(baseRepo + "; echo s >>b; git add b")
		f.create()
		f.agent("echo t >>b; git commit -qam two")
		f.reopen()
		f.host("touch src/a; git status")
		f.capture()
		f.apply(apply.Selection{})
		f.want(status+"; "+subjects, "one two")
	})
}

func TestDroppingAnAnnotatedTagIsHeld(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ agent, want string }{
		"deleted":     {"git tag -d v1", "light one\nv1 v1"},
		"replaced":    {"git tag -f v1 main", "light one\nv1 v1"},
		"renamed":     {"git tag v2 v1; git tag -d v1", "light one\nv2 v1"},
		"lightweight": {"git tag -d light", "v1 v1"},
	} {
		t.Run(name, func(t *testing.T) {
			f := parallel(t)
			f.host(baseRepo + "; git tag light")
			f.run(c.agent)
			f.apply(apply.Selection{})
			f.want("git tag --format='%(refname:short) %(subject)'", c.want)
		})
	}
}

func TestRewindTakesBackAppliesOnBothSidesOfASync(t *testing.T) {
	t.Parallel()
	for name, then := range map[string]func(*fixture){
		"applied": func(f *fixture) { f.apply(apply.Selection{}) },
		"undone":  (*fixture).undo,
	} {
		t.Run(name, func(t *testing.T) {
			const show = gitState + "; cat b; ls src"
			f := parallel(t)
			f.host(baseRepo)
			before := f.host(show)
			f.run("echo 1 >>b; " + commit)
			f.apply(apply.Selection{})
			f.again("echo 2 >>b; git commit -qam three")
			f.capture()
			f.apply(apply.Selection{})
			_, err := revise.Rewind(f.Stage, "0", nil, proceed)
			must(t, err)
			then(f)
			f.want(show, before)
			f.wantPending(false)
		})
	}
}

func TestDroppedEditDoesNotReturnAfterTheMerge(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ agent, want string }{
		"edited":    {"git stash -q; " + commit + "; git stash pop -q; echo later >>src/a", "1\nlater"},
		"untracked": {"git rm -q --cached src/a; git commit -qm two", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachMoment(t, baseRepo+"; sed -i '1i dropped' src/a", c.agent, "git checkout -q src/a; "+userCommit, func(f *fixture) {
				f.host(f.apply(apply.Selection{}).Branches[0].Command)
				f.apply(apply.Selection{})
				f.wantPending(false)
				f.want("test ! -e src/a || sed -n '1p;$p' src/a", c.want)
			})
		})
	}
}

func TestFolderInPlaceOfACommittedFileWaitsForTheMerge(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"src/n", "src/a"} {
		eachMoment(t, baseRepo, commit+"; f="+file+"; rm $f; mkdir -p $f/sub; echo in >$f/sub/in", userCommit, func(f *fixture) {
			command := f.apply(apply.Selection{}).Branches[0].Command
			f.wantPending(true)
			f.want(status, "")
			f.host(command)
			f.apply(apply.Selection{})
			f.wantPending(false)
			f.want("cat "+file+"/sub/in", "in")
		})
	}
}

func TestMergeCommandPutsAsideAnUntrackedFolder(t *testing.T) {
	t.Parallel()
	eachMoment(t, baseRepo, commit, userCommit+"mkdir -p src/n/sub; echo mine >src/n/sub/in", func(f *fixture) {
		f.host(f.apply(apply.Selection{}).Branches[0].Command)
		f.want(subjects+"; git show stash:src/n/sub/in", "one two user\nmine")
	})
}

func TestMergeCommandAllowsForWhatForceRemoves(t *testing.T) {
	t.Parallel()
	eachMoment(t, baseRepo+"; rm -r src; echo file >src", "git commit -qam two; echo run >>src", "rm src; git checkout -q src; "+userCommit, func(f *fixture) {
		f.host(f.apply(apply.Selection{Force: true}).Branches[0].Command)
		f.want(subjects+"; cat src 2>/dev/null || git show stash:src", "one two user\nfile\nrun")
	})
}

func TestUnreadableCommitsAreNotTakenForOldOnes(t *testing.T) {
	f := parallel(t)
	f.host(baseRepo + "; git switch -q --detach")
	// HEAD's own commit is whole, but a damaged ref stops the reading of what is new.
	f.run("echo x >.envrc; git add .; git commit -qm two; mkdir .git/refs/replace; git rev-parse HEAD | tr 0-9a-f 1-9a-f0 >.git/refs/replace/bad")
	_, err := apply.NewPlan(f.Stage, apply.Selection{})
	if _, damaged := errors.AsType[*stage.GitError](err); !damaged {
		t.Fatalf("got %v", err)
	}
}

func TestMergeCommandIsNotMisledByATag(t *testing.T) {
	t.Parallel()
	eachMoment(t, baseRepo, "git switch -qc v1; "+commit, ":", func(f *fixture) {
		f.host(f.apply(apply.Selection{}).Branches[0].Command)
		f.want(subjects, "one two")
	})
}
