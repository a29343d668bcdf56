package tests

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/stage/preview"
	"github.com/cordon-run/cordon/internal/stage/revise"
)

const sideBranch = `; git switch -qc side; echo side >b; git commit -qam side; git switch -q main`

func TestTheUserStaysOnTheirBranch(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, agent, user, has string }{
		{"the run only branches", "git switch -qc work", userCommit, ""},
		{"the run commits on a new branch", "git switch -qc work; " + commit, ":", "work"},
		{"the run is detached", "git switch -q --detach; " + commit, ":", "cordon/R"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			eachMoment(t, baseRepo, c.agent, c.user, func(f *fixture) {
				before, mine := f.host(gitState), f.host("git rev-parse HEAD")
				f.apply(apply.Selection{})
				f.wantPending(false)
				f.want("git status --porcelain -b; git rev-parse HEAD", "## main\n"+mine)
				if c.has != "" {
					f.want("git log -1 --format=%s "+c.has, "two")
				}
				f.undo()
				f.want(gitState, before)
			})
		})
	}
}

func TestTheUsersSwitchDoesNotReachTheRun(t *testing.T) {
	t.Parallel()
	eachStorage(t, func(f *fixture) {
		f.host(baseRepo + sideBranch)
		f.create()
		f.host("git switch -q side")
		f.run(commit)
		p := f.apply(apply.Selection{})
		f.want("git status --porcelain -b; git show main:b main:src/n", "## side\nb\nn")
		if !strings.Contains(strings.Join(p.Notes, "\n"), "began on main") {
			f.Fatalf("notes: %q", p.Notes)
		}
	})
}

func TestApplyWritesItsOwnReflog(t *testing.T) {
	f := parallel(t)
	f.host(baseRepo)
	f.run(commit + "; git commit -q --amend -m amended")
	f.apply(apply.Selection{})
	f.want("git reflog --format=%gs main", "cordon apply R\ncommit (initial): one")
}

func TestOrphaningCommitsIsHeld(t *testing.T) {
	f := parallel(t)
	f.host(baseRepo + sideBranch + "; echo s >>b; git stash -q")
	before := f.host(gitState)
	f.run("git branch -qD side old; git stash drop -q")
	f.equal("held", f.paths(func(c stage.Change) bool { return c.Held }), ".git/refs/heads/side .git/stash/"+f.host("git rev-parse stash"))
	if patch := f.patch(diff.DiffOptions{}); !strings.Contains(patch, "refs/heads/side is deleted") {
		t.Fatal(patch)
	}
	f.apply(apply.Selection{})
	const left = "git branch --format='%(refname:short)'; git stash list | wc -l"
	f.want(left, "main\nside\n1")
	f.apply(withHeld)
	f.want(left, "main\n0")
	f.undo()
	f.want(gitState, before)
}

func TestCommitsWithHeldPathsLandApart(t *testing.T) {
	f := parallel(t)
	f.host(baseRepo)
	f.run("echo x >.envrc; " + commit + "; echo y >AGENTS.md; git add AGENTS.md")
	f.apply(apply.Selection{})
	f.want("git checkout -q .; git reset -q --hard; ls -A; git log -1 --format=%s cordon/R", ".git\nb\nsrc\ntwo")
	f.undo()
	f.apply(withHeld)
	f.want(status+"; cat .envrc; git log -1 --format=%s", "A  AGENTS.md\nx\ntwo")
}

func TestAHeldFileFromTheUsersCommitsArrives(t *testing.T) {
	f := parallel(t)
	f.host(baseRepo + "; git switch -qc ci; mkdir -p .github/workflows; echo x >.github/workflows/ci.yml; git add .; git commit -qm ci; git switch -q main")
	f.run(commit + "; git merge -q ci")
	f.wantHeld("")
	f.apply(apply.Selection{})
	f.want(status+"; cat .github/workflows/ci.yml", "x")
}

func TestHooksAreHeldWhereverTheSettingIs(t *testing.T) {
	f := parallel(t)
	f.host(baseRepo + "; git config -f team.cfg core.hooksPath tools/hk; git config include.path ../team.cfg")
	f.run("mkdir -p tools/hk; echo x >tools/hk/pre-commit; echo '# x' >>team.cfg; echo x >tools/other")
	f.wantHeld("team.cfg tools/hk/pre-commit")
}

func TestChangingAnIgnoredFileIsHeld(t *testing.T) {
	f := parallel(t)
	f.host(baseRepo + "; printf 'notes*\\nbuild\\n' >.gitignore; echo mine | tee notes notes2")
	f.run("echo x >notes; rm notes2; mkdir build; echo o >build/o; : >.gitignore")
	f.wantHeld("notes notes2")
	f.apply(apply.Selection{})
	f.want("cat notes notes2 build/o", "mine\nmine\no")
}

func TestBrokenObjectsAreNotApplied(t *testing.T) {
	t.Parallel()
	const blob = `; id=$(git rev-parse HEAD:src/n); o=.git/objects/$(echo $id | sed 's,..,&/,'); rm -f $o`
	for name, script := range map[string]string{
		"missing":         commit + blob,
		"damaged":         commit + blob + "; echo junk >$o",
		"another's bytes": commit + blob + "; cp .git/objects/$(git rev-parse HEAD:b | sed 's,..,&/,') $o",
		"ref to nothing":  "printf '%040d\\n' 1 >.git/refs/heads/main",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachStorage(t, func(f *fixture) {
				f.host(baseRepo)
				before := f.tree()
				f.run(script)
				err := f.tryApply(apply.Selection{Force: true})
				if _, ok := errors.AsType[*stage.GitError](err); !ok {
					f.Fatalf("got %v", err)
				}
				f.wantTree(before)
			})
		})
	}
}

func TestTheRunFinishesWhatTheUserBegan(t *testing.T) {
	t.Parallel()
	for _, verb := range []string{"merge", "rebase", "cherry-pick"} {
		t.Run(verb, func(t *testing.T) {
			f := parallel(t)
			f.host(baseRepo + sideBranch + "; echo main >b; git commit -qam main; git " + verb + " side || :")
			const show = "git status; git log --format=%s"
			before := f.host(show)
			f.agent("echo both >b; git add b; git " + verb + " --continue")
			after := f.agent(show)
			f.capture()
			f.apply(apply.Selection{})
			f.want(show, after)
			f.undo()
			f.want(show, before)
		})
	}
}

func TestTipViews(t *testing.T) {
	f := parallel(t)
	f.host(baseRepo + "; echo mine >untracked")
	f.run(`git switch -q old; echo old >b; git commit -qam old; git switch -q main
		echo unseen >b; echo unseen >gone; git add b gone; git commit -qm two; echo b >b; rm gone; echo loose >loose`)
	if patch := f.patch(diff.DiffOptions{}); strings.Count(patch, "+unseen") != 2 || !strings.Contains(patch, "+old") {
		t.Fatal(patch)
	}
	before, p := f.tree(), f.plan(apply.Selection{})
	view, err := preview.Build(f.Stage, p, f.root+"/view")
	must(t, err)
	tips, err := preview.BuildTips(f.Stage, p, view, f.root+"/tips")
	if len(tips) != 2 || err != nil {
		t.Fatalf("got %+v, %v", tips, err)
	}
	const show = "cat b; " + status + "; git log -1 --format=%s; git fsck --no-dangling 2>&1"
	for _, tip := range tips {
		want := map[string]string{"main": "unseen\n?? untracked\ntwo", "old": "old\n?? untracked\nold"}
		f.equal(tip.Branch, f.shellIn(tip.Trees[0].Dir, show), want[tip.Branch])
	}
	f.wantTree(before)
}

func TestATipWithTheSameFilesNeedsNoView(t *testing.T) {
	f := parallel(t)
	f.host(baseRepo)
	f.run(commit)
	p := f.plan(apply.Selection{})
	view, err := preview.Build(f.Stage, p, f.root+"/view")
	must(t, err)
	if tips, err := preview.BuildTips(f.Stage, p, view, f.root+"/tips"); len(tips) > 0 || err != nil {
		t.Fatalf("got %+v, %v", tips, err)
	}
	f.equal("the view", f.shellIn(view[0].Dir, status+"; git log -1 --format=%s"), "two")
}

func TestANewWorktreeArrives(t *testing.T) {
	t.Parallel()
	eachStorage(t, func(f *fixture) {
		f.host("echo ours >AGENTS.md; " + baseRepo)
		before := f.host(gitState + "; git worktree list")
		f.run("git worktree add -q -b work w; cd w; " + commit + "; echo s >>b; git add b")
		f.wantHeld("")
		f.resume()
		f.wantInside("cd w; "+status, "M  b")
		f.capture()
		f.apply(apply.Selection{})
		f.wantPending(false)
		f.want("cd w; git status --porcelain -b; git log -1 --format=%s", "## work\nM  b\ntwo")
		f.wantSoundRepo("w")
		f.undo()
		f.want(gitState+"; git worktree list", before)
	})
}

func TestANewWorktreeWithAHeldCommitIsHeld(t *testing.T) {
	f := parallel(t)
	f.host(baseRepo)
	f.run("git worktree add -q -b work w; cd w; echo x >.envrc; " + commit)
	f.apply(apply.Selection{})
	f.want("git worktree list | wc -l; find . -name .envrc", "1")
	f.wantSoundRepo(".")
}

func TestCommitsAreHandedOverInABundle(t *testing.T) {
	f := parallel(t)
	f.host(baseRepo + "; git clone -q --no-hardlinks . ../other")
	f.run(commit)
	var bundle, text strings.Builder
	out, err := diff.WriteHandover(f.Stage, f.plan(apply.Selection{FilesOnly: true, Bundled: true}), &bundle, &text)
	if err != nil || len(out.Refs) != 1 || out.Lost || !strings.Contains(text.String(), "+more") {
		t.Fatalf("got %+v, %v\n%s", out, err, &text)
	}
	must(t, os.WriteFile(f.root+"/bundle", []byte(bundle.String()), 0o600))
	f.want("cd ../other; git pull -q ../bundle main; cat src/n", "n")
}

func TestReftable(t *testing.T) {
	longtest.Mark(t)
	t.Parallel()
	for name, user := range map[string]string{"alone": ":", "with the user's work": "git branch mine; git pack-refs --all; git tag theirs"} {
		t.Run(name, func(t *testing.T) {
			f := parallel(t)
			git := os.Getenv("CORDON_TEST_NEW_GIT")
			if git == "" {
				t.Skip("needs a newer git")
			}
			f.programs = filepath.Dir(git) + ":" + os.Getenv("PATH")
			f.host(strings.Replace(baseRepo, "init", "init --ref-format=reftable", 1) + "; test -d .git/reftable")
			f.agent(commit + "; git branch -qd old; git tag v2; echo s >>b; git stash -q; git gc -q")
			f.checkpoint("good")
			f.agent("git switch -qc bad; git stash drop -q")
			_, err := revise.Rewind(f.Stage, "good", nil, proceed)
			must(t, err)
			f.host(user)
			before := f.host(gitState)
			after := f.again(gitState)
			f.capture()
			f.apply(apply.Selection{})
			f.want(gitState, after)
			f.want("git log -1 --format=%s v2; git stash list | wc -l; git status --porcelain -b", "two\n1\n## main")
			f.wantSoundRepo(".")
			f.undo()
			f.want(gitState, before)
		})
	}
}
