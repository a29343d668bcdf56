package tests

import (
	"slices"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

const (
	baseRepo = `git init -q; mkdir src; seq 200 >src/a; echo b >b; git add .; git commit -qm one; git branch old; git tag -am v1 v1`
	commit   = `echo more >>src/a; echo n >src/n; git add .; git commit -qm two`
	gitState = `git for-each-ref --format='%(refname) %(subject)'; git stash list --format=%gd; git status --porcelain -b`
)

func (f *fixture) wantSoundRepo(dir string) {
	f.Helper()
	f.want("git -C "+dir+" fsck --no-dangling --no-progress --strict", "")
}

func TestCommitsComeAcross(t *testing.T) {
	t.Parallel()
	const submodule = `git submodule -q add ../origin sub; git commit -qm sub`
	for _, c := range []struct{ name, setup, workspace, repo string }{
		{"plain", baseRepo, "", "."},
		{"sha256", "git init -q --object-format=sha256; " + baseRepo, "", "."},
		{"index version 4", baseRepo + "; git update-index --index-version 4", "", "."},
		{"linked worktree", baseRepo + "; git worktree add -q ../linked", "/../linked", "."},
		{"worktree inside", baseRepo + "; git worktree add -q w", "", "w"},
		{"submodule", baseRepo + "; git clone -q . ../origin; " + submodule, "", "sub"},
		{"submodule as workspace", baseRepo + "; git clone -q . ../origin; " + submodule, "/sub", "."},
		{"shared clone", baseRepo + "; git clone -qs . ../shared", "/../shared", "."},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			eachStorage(t, func(f *fixture) {
				f.host(c.setup)
				var err error
				f.ws, err = workspace.Find(f.ws + c.workspace + "/src")
				must(f, err)
				refresh := "cd " + c.repo + "; touch b; git status --porcelain"
				f.agent("cd " + c.repo + "; " + commit)
				f.want(refresh, "")
				f.capture()
				f.want(refresh, "")
				f.wantHeld("")
				if refs := f.review().Refs; len(refs) != 1 || refs[0].Incomplete != "" || refs[0].Old != f.host("git -C "+c.repo+" rev-parse HEAD") {
					f.Fatalf("refs: %+v", refs)
				}
				f.apply(apply.Selection{})
				f.wantPending(false)
				f.want(refresh+"; git log -1 --format=%s", "two")
				f.wantSoundRepo(c.repo)
				f.undo()
				f.want(refresh+"; git log -1 --format=%s", "one")
				f.wantSoundRepo(c.repo)
			})
		})
	}
}

func TestGitHousekeeping(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"gc":        commit + "; git gc -q --prune=now",
		"pack-refs": "git branch f/x; git pack-refs --all; " + commit,
		"stash":     "echo s >>b; git stash -q; echo t >>b; git stash -q; git stash pop -q",
		"delete":    "git branch -qD old; git tag -d light; git reflog expire --expire=now --all; git gc -q --prune=now",
		"rebase":    commit + "; git checkout -q old; echo o >o; git add o; git commit -qm o; git rebase -q main; git checkout -q main; git merge -q old",
		"add":       "echo s >>b; git add b",
	} {
		for _, packed := range []string{"", "git gc -q"} {
			t.Run(name+" "+packed, func(t *testing.T) {
				t.Parallel()
				eachStorage(t, func(f *fixture) {
					f.host(baseRepo + "; git tag light\n" + packed)
					before := f.host(gitState)
					f.agent(script)
					after := f.again(gitState)
					f.capture()
					f.wantHeld("")
					f.apply(apply.Selection{})
					f.wantPending(false)
					f.want(gitState, after)
					f.wantSoundRepo(".")
					f.undo()
					f.want(gitState, before)
					f.wantSoundRepo(".")
				})
			})
		}
	}
}

func TestNewRepositories(t *testing.T) {
	t.Parallel()
	eachStorage(t, func(f *fixture) {
		f.host(baseRepo)
		before := f.tree()
		f.run(`git clone -q --no-hardlinks . clone; git clone -q --bare --no-hardlinks . bare; git init -q empty; (cd clone; ` + commit + `)
			git clone -q --depth 1 file://$PWD/clone shallow; echo x >bare/hooks/update`)
		f.wantHeld("bare/config bare/hooks/update bare/info/exclude clone/.git/config clone/.git/info/exclude " +
			"empty/.git/config empty/.git/info/exclude shallow/.git/config shallow/.git/info/exclude")
		f.apply(apply.Selection{})
		for _, dir := range []string{"clone", "bare", "shallow"} {
			f.wantSoundRepo(dir)
		}
		f.want(`git -C empty rev-parse --git-dir; git -C clone log -1 --format=%s`, ".git\ntwo")
		f.undo()
		f.wantTree(before)
	})
}

func TestRefreshingANewRepositorysIndexIsNoEdit(t *testing.T) {
	f := parallel(t)
	f.agent("mkdir new; cd new; " + baseRepo)
	f.pause()
	f.apply(withHeld)
	f.want("cd new; "+status, "")
	f.run("cd new; " + commit)
	f.apply(withHeld)
	f.want("cd new; "+status+"; "+subjects, "one two")
	f.undo()
	f.wantTree(listing{})
}

func TestDeletingARepositoryIsHeld(t *testing.T) {
	t.Parallel()
	eachStorage(t, func(f *fixture) {
		f.host(baseRepo)
		f.create()
		if f.largeObjects {
			f.dissolve(".git/objects", "")
		}
		f.run(`rm -rf .git`)
		f.apply(apply.Selection{})
		f.wantSoundRepo(".")
		f.apply(apply.Selection{IncludeHeld: true})
		f.want("ls -A", "b\nsrc")
	})
}

func TestAReplacementIsHeldThoughPacked(t *testing.T) {
	f := parallel(t)
	f.host(baseRepo)
	f.run(commit + "; git replace HEAD~ HEAD; git pack-refs --all")
	f.equal("held", f.paths(func(c stage.Change) bool { return c.Held }), ".git/refs/replace/"+f.host("git rev-parse HEAD"))
	f.apply(apply.Selection{})
	f.want("git replace; git log --format=%s", "two\none")
	f.wantSoundRepo(".")
}

func TestSelectingGitDataBringsItsRepositoryOnly(t *testing.T) {
	f := parallel(t)
	f.host(baseRepo + "; echo inner >.git/info/exclude; git clone -q --no-hardlinks . inner")
	f.run(commit + "; cd inner; " + commit)
	f.apply(apply.Selection{Paths: []string{"inner/.git/refs/heads/main"}})
	f.want("git log -1 --format=%s; git -C inner log -1 --format=%s", "one\ntwo")
	f.wantSoundRepo("inner")
}

func TestObjectsAreNeverOverwritten(t *testing.T) {
	t.Parallel()
	eachStorage(t, func(f *fixture) {
		f.host(baseRepo)
		f.run(`for o in .git/objects/??/*; do rm -f $o; echo junk >$o; done`)
		f.wantPending(false)
		f.apply(apply.Selection{IncludeHeld: true, Force: true})
		f.wantSoundRepo(".")
	})
}

func TestRefreshedIndexIsNoWork(t *testing.T) {
	t.Parallel()
	eachStorage(t, func(f *fixture) {
		f.host(baseRepo)
		f.agent(`touch b; git status`)
		f.host(`echo u >u; git add u`)
		f.capture()
		f.wantPending(false)
	})
}

func TestTheUsersGitWorkConflicts(t *testing.T) {
	t.Parallel()
	const empty = "git commit -q --allow-empty -m user"
	for _, c := range []struct{ name, setup, agent, user, path string }{
		{"same path staged", "", "echo a >b; git add b", "echo u >b; git add b", "b"},
		{"same path only staged", "", "echo a >b; git add b; echo b >b", "echo u >b; git add b", ".git/index/b"},
		{"tag", "", commit + "; git tag t", empty + "; git tag t", ".git/refs/tags/t"},
		{"tracked file deleted", "", "sed -i s/b/c/ b", "rm b", "b"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			eachMoment(t, baseRepo+"\n"+c.setup, c.agent, c.user, func(f *fixture) { f.wantConflict(f.tryApply(apply.Selection{}), c.path) })
		})
	}
}

func TestBothSwitch(t *testing.T) {
	t.Parallel()
	eachMoment(t, baseRepo, "git switch -q old", "git switch -qc other", func(f *fixture) {
		f.apply(apply.Selection{})
		f.want("git status --porcelain -b", "## other")
	})
}

func TestBothPack(t *testing.T) {
	t.Parallel()
	eachMoment(t, baseRepo, commit+"; git gc -q", userCommit+"git gc -q", func(f *fixture) {
		f.apply(apply.Selection{})
		f.want("git log -1 --format=%s main; git log -1 --format=%s cordon/R", "user\ntwo")
		f.wantSoundRepo(".")
	})
}

func TestApplyRespectsGitsLock(t *testing.T) {
	f := parallel(t)
	f.host(baseRepo)
	f.run(commit)
	f.host("touch .git/index.lock")
	before := f.tree()
	if err := f.tryApply(apply.Selection{}); err == nil || !strings.Contains(err.Error(), "index.lock") {
		t.Fatalf("got %v", err)
	}
	wantSame(t, f.tree().without(".git/objects"), before.without(".git/objects"))
	f.host("rm .git/index.lock")
	f.apply(apply.Selection{})
}

func TestRefsNameHeldPathsInCommits(t *testing.T) {
	longtest.Mark(t)
	t.Parallel()
	for _, pack := range []string{"", "git gc -q --aggressive", "git -c repack.useDeltaBaseOffset=false repack -adfq; git prune-packed"} {
		eachStorage(t, func(f *fixture) {
			f.host(baseRepo + "; for i in $(seq 50); do echo $i >src/$i; done; echo old >AGENTS.md; git add .; git commit -qm agents")
			f.run(`echo x >src/.envrc; git add .; git commit -qm add; git rm -q src/.envrc; git commit -qm remove; ` + commit + "; git tag -am v2 v2\n" + pack)
			f.wantHeld(".git/refs/tags/v2")
			refs := f.review().Refs
			if len(refs) != 2 {
				f.Fatalf("refs: %+v", refs)
			}
			for _, r := range refs {
				if !slices.Equal(r.Held, []string{"src/.envrc"}) || r.Incomplete != "" {
					f.Errorf("%+v", r)
				}
			}
		})
	}
}

func TestPlantedPointersExposeNothing(t *testing.T) {
	f := parallel(t)
	f.host(`mkdir -p ../private/objects ../victim; cd ../victim; ` + baseRepo + `; git worktree add -q ../theirs`)
	for _, plant := range []string{
		`echo 'gitdir: ../private' >.git`,
		`echo 'gitdir: ../victim/.git' >.git`,
		`echo 'gitdir: ../victim/.git/worktrees/theirs' >.git`,
		`ln -s ../theirs/.git .git`,
		`ln -s ../victim/.git .git`,
		`mkdir .git; echo ../../victim/.git >.git/commondir; echo $PWD/.git >.git/gitdir`,
		`git init -q; echo ../../../private/objects >.git/objects/info/alternates`,
	} {
		f.host("rm -rf .git; " + plant)
		if layout, err := workspace.FindGit(f.ws); err != nil || len(layout.Dirs)+len(layout.Alternates) > 0 {
			t.Errorf("%s: %+v, %v", plant, layout, err)
		}
	}
	f.host(`echo ../../../victim/.git/objects >.git/objects/info/alternates`)
	if layout, _ := workspace.FindGit(f.ws); !slices.Equal(layout.Alternates, []string{f.root + "/victim/.git/objects"}) {
		t.Errorf("%+v", layout)
	}
	if layout, _ := workspace.FindGit(f.root + "/theirs"); !slices.Equal(layout.Dirs, []string{f.root + "/victim/.git"}) {
		t.Errorf("%+v", layout)
	}
}
