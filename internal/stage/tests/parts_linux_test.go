package tests

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
)

// The folder big is ignored, and too large to be copied.
var (
	bigFolder = "echo big >.gitignore; " + enlarge("big")
	bigTree   = bigFolder + "cd big; " + baseTree
	withHeld  = apply.Selection{IncludeHeld: true}
)

// withBigTree starts a run in which baseTree is a part.
func withBigTree(t *testing.T, setup string) *fixture {
	f := parallel(t)
	f.host(bigTree + "\n" + setup)
	f.startAfterATick()
	f.equal("parts", strings.Join(f.Parts(), " "), "big")
	return f
}

// startAfterATick has the clock that stamps files move on before and after the run starts.
func (f *fixture) startAfterATick() {
	time.Sleep(tick)
	f.create()
	time.Sleep(tick)
}

func TestPartsGiveTheSameTreeAsNative(t *testing.T) {
	longtest.Mark(t)
	t.Parallel()
	for _, c := range fileCases {
		t.Run(c.name, func(t *testing.T) {
			f := parallel(t)
			f.host(bigTree + "\n" + c.setup)
			script := "cd big; " + c.script
			before, after := f.tree(), f.native(bigTree+"\n"+c.setup, script)
			f.startAfterATick()
			f.run(script)
			f.wantTree(before)
			for round := range 3 {
				if round == 2 {
					f.resume()
					f.capture()
				}
				f.apply(withHeld)
				f.wantTree(after)
				f.wantPending(false)
				f.undo()
				f.wantTree(before)
			}
		})
	}
}

const (
	editBig = `cd big; echo more >>a; rm b; echo n >n; rm -r d; mkdir d; echo new >d/new; rmdir e; echo file >e; rm l; mkdir l`
	showBig = `cd big; find . ! -name .padding -printf '%p %y %m\n' | sort; find . -type f ! -name .padding | sort | xargs cat`
)

func TestAContinuedRunFindsItsPartAsItWas(t *testing.T) {
	f := withBigTree(t, "")
	f.agent(editBig)
	seen := f.agent(showBig)
	for range 2 {
		f.resume()
		f.wantInside(showBig, seen)
	}
	f.capture()
	f.apply(withHeld)
	f.want(showBig, seen)
	f.resume()
	f.wantInside(showBig, seen)
	f.capture()
	f.wantPending(false)
	f.undo()
	f.wantTree(f.native(bigTree))
	f.apply(withHeld)
	f.want(showBig, seen)
}

func TestARunTakesBackWhatWasAppliedInAPart(t *testing.T) {
	f := withBigTree(t, "")
	before := f.tree()
	f.agent("cd big; echo n >n; echo more >>a; rmdir e; echo file >e")
	f.pause()
	f.apply(withHeld)
	f.run("cd big; rm n e; mkdir e; echo a >a")
	f.apply(withHeld)
	f.wantTree(before)
}

func TestRewindInAPart(t *testing.T) {
	t.Parallel()
	eachLiveness(t, bigTree, func(f *fixture, rewind func(ref string, paths ...string)) {
		start := f.agent(showBig)
		f.agent(editBig)
		edited := f.agent(showBig)
		f.pause()
		f.agent(`cd big; rm -r d n; echo b >b; echo again >a; mkdir -p d/sub`)
		rewind("1")
		f.wantInside(showBig, edited)
		rewind("0")
		f.wantInside(showBig, start)
		f.pause()
		f.wantPending(false)
		rewind("1")
		f.wantInside(showBig, edited)
		f.capture()
		f.apply(withHeld)
		f.want(showBig, edited)
	})
}

func TestTheUsersEditsInAPartConflict(t *testing.T) {
	longtest.Mark(t)
	t.Parallel()
	for _, c := range []struct{ name, agent, user, path string }{
		{"both edit", "echo agent >a", "echo user >a", "big/a"},
		{"both create", "echo agent >n", "echo user >n", "big/n"},
		{"agent deletes", "rm a", "echo user >a", "big/a"},
		{"user deletes", "echo agent >>a", "rm a", "big/a"},
		{"user deletes the folder", "echo agent >>d/x", "rm -r d", "big/d/x"},
		{"user adds to a deleted folder", "rm -r d", "echo user >d/sub/u", "big/d/sub/u"},
		{"user moves a folder into place", "echo agent >d/x", "mv d old; mv ../../spare d", "big/d/x"},
	} {
		for _, when := range []string{"during", "after"} {
			t.Run(c.name+" "+when, func(t *testing.T) {
				f := withBigTree(t, "mkdir ../../spare; echo user >../../spare/x")
				f.agent("cd big; " + c.agent)
				if when == "after" {
					f.capture()
				}
				f.host("cd big; " + c.user)
				f.capture()
				users := f.tree()
				f.wantConflict(f.tryApply(withHeld), c.path)
				f.wantTree(users)
				f.apply(apply.Selection{IncludeHeld: true, Force: true})
				f.wantPending(false)
				f.undo()
				f.wantTree(users)
			})
		}
	}
}

func TestAnEditInAPartIsSeenThoughTheClockWentBack(t *testing.T) {
	t.Parallel()
	for _, agent := range []string{"echo agent >big/a", "rm big/a"} {
		t.Run(agent[:2], func(t *testing.T) {
			f := withBigTree(t, "")
			f.Latest.Taken += int64(time.Hour) // the run began by a clock that was an hour ahead
			f.Latest.Clock.BootedAt += int64(time.Hour)
			f.agent(agent + "; rm big/b")
			f.host("echo user >big/a")
			f.capture()
			f.wantConflict(f.tryApply(withHeld), "big/a")
			f.apply(apply.Selection{IncludeHeld: true, Paths: []string{"big/b"}})
			f.want("cat big/a; test ! -e big/b", "user")
		})
	}
}

func TestAnEditThatKeepsSizeAndTimeIsSeenInAPart(t *testing.T) {
	t.Parallel()
	for _, synced := range []string{"never", "before", "after"} {
		t.Run("synced "+synced, func(t *testing.T) {
			f := withBigTree(t, "")
			f.run("rm big/a big/b")
			if synced == "before" {
				f.again(":")
			}
			f.host("touch -r big/a ../stamp; echo U >big/a; touch -r ../stamp big/a")
			if synced == "after" {
				f.again(":")
			}
			f.wantConflict(f.tryApply(withHeld), "big/a")
			f.apply(apply.Selection{IncludeHeld: true, Paths: []string{"big/b"}})
			f.want("cat big/a; test ! -e big/b", "U")
		})
	}
}

func TestALinkToABuiltFileInAPartIsNoEdit(t *testing.T) {
	f := withBigTree(t, "mkdir dist; echo built >dist/app.js")
	f.run("rm -r big/dist")
	f.host("ln big/dist/app.js ../elsewhere")
	f.apply(apply.Selection{})
	f.want("test ! -e big/dist", "")
}

func TestTheUsersOtherEditsInAPartStay(t *testing.T) {
	f := withBigTree(t, "")
	f.agent(`cd big; echo agent >a; mkdir p; echo 1 >p/1; echo n >n; touch b`)
	f.host(`cd big; echo user >d/x; mkdir p; echo 2 >p/2; rm d/sub/y`)
	f.capture()
	f.apply(withHeld)
	f.want(`cd big; cat a b n d/x p/*; ls d/sub`, "agent\nb\nn\nuser\n1\n2")
}

func TestATouchInAPartDoesNotUndoTheUsersEdit(t *testing.T) {
	f := withBigTree(t, "")
	f.run(`touch big/a; echo n >n`)
	f.host(`echo user >big/a`)
	f.resume()
	f.wantInside("cat big/a", "user")
	f.capture()
	f.wantChanged("n")
}

func TestDissolvedParts(t *testing.T) {
	longtest.Mark(t)
	t.Parallel()
	for _, c := range []struct{ name, to, native, then string }{
		{"removed", "", "chmod -R u+w big; rm -r big", ":"},
		{"removed and made anew", "", "chmod -R u+w big; rm -r big", "mkdir -p big/d; echo a >big/a; echo new >big/d/x"},
		{"replaced by a file", "", "chmod -R u+w big; rm -r big", "echo file >big"},
		{"renamed", "moved", "mv big moved", "echo more >>moved/a"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := withBigTree(t, "")
			before, after := f.tree(), f.native(bigTree, c.native, c.then)
			f.dissolve("big", c.to)
			f.agent(c.then)
			const show = "find . | sort"
			seen := f.agent(show)
			f.resume()
			f.wantInside(show, seen)
			f.capture()
			for range 2 {
				f.apply(withHeld)
				f.wantTree(after)
				f.undo()
				f.wantTree(before)
			}
		})
	}
}

func TestRewindBringsBackADissolvedPart(t *testing.T) {
	t.Parallel()
	eachLiveness(t, bigTree, func(f *fixture, rewind func(ref string, paths ...string)) {
		start := f.agent(showBig)
		f.dissolve("big", "")
		rewind("0")
		f.wantInside(showBig, start)
		f.capture()
		f.wantPending(false)
	})
}

func TestALargeFileIsAPart(t *testing.T) {
	f := parallel(t)
	f.host(`truncate -s 65M data other; echo end >>data`)
	f.startAfterATick()
	f.equal("parts", strings.Join(f.Parts(), " "), "data other")
	f.run(`echo more >>data`)
	f.wantChanged("data")
	f.resume()
	f.wantInside("tail -c 9 data", "end\nmore")
	f.capture()
	for range 2 {
		f.apply(withHeld)
		f.want("tail -c 9 data", "end\nmore")
		f.undo()
		f.want("tail -c 4 data", "end")
	}
	f.host("echo user >>data")
	f.wantConflict(f.tryApply(withHeld), "data")
}

func TestWhatBecomesAPart(t *testing.T) {
	f := parallel(t)
	f.host(`printf 'many\nsmall\nforced\n' >.gitignore; mkdir many small; (cd many; touch $(seq 501)); touch small/s; ` +
		enlarge("forced") + enlarge("source") + `touch forced/f; git init -q; git add -f forced/f`)
	f.create()
	f.equal("parts", strings.Join(f.Parts(), " "), "many")
	g := f.another()
	g.options.Copy = true
	g.wantInside("ls many | wc -l", "501")
	if len(g.Layers()) > 0 {
		t.Fatalf("a copy has the overlays %+v", g.Layers())
	}
}

func TestForeignGroupInAPart(t *testing.T) {
	f := withBigTree(t, "")
	if path, found := f.ForeignGroup(time.Minute); found {
		t.Fatalf("found %s", path)
	}
	if os.Geteuid() == 0 {
		f.host("chown 4321:4322 big/d/x")
		path, _ := f.ForeignGroup(time.Minute)
		f.equal("foreign", path, f.ws+"/big/d/x")
	}
}

func TestAWhiteoutMayBeAnAttribute(t *testing.T) {
	f := withBigTree(t, "")
	f.need("setfattr")
	f.shellIn(f.Layers()[0].Dir, "mkdir upper/big; touch upper/big/a; setfattr -n user.overlay.whiteout -v y upper/big/a")
	f.capture()
	f.equal("deleted", f.paths(func(c stage.Change) bool { return c.Kind == stage.Deleted }), "big/a")
}

func TestTheUsersPruneTakesNothingFromARun(t *testing.T) {
	t.Parallel()
	eachStorage(t, func(f *fixture) {
		f.host(baseRepo + "; git switch -qc side; echo s >s; git add .; git commit -qm side; git switch -q main")
		f.create()
		f.host("git branch -qD side; git reflog expire --expire=now --all; git gc -q --prune=now")
		f.wantInside("git merge -q side; "+commit+"; git fsck --no-dangling; cat s", "s")
		f.resume()
		f.wantInside("git fsck --no-dangling; git log --format=%s", "two\nside\none")
		f.capture()
		must(f, stage.Collect(f.home, true))
		f.apply(apply.Selection{})
		f.want(status+"; git log --format=%s", "two\nside\none")
		f.wantSoundRepo(".")
	})
}

func TestRewindBringsBackPrunedObjects(t *testing.T) {
	t.Parallel()
	for name, setup := range map[string]string{"copied": "", "linked": enlarge(".git/objects/info")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachLiveness(t, baseRepo+"\n"+setup, func(f *fixture, rewind func(ref string, paths ...string)) {
				f.agent(commit)
				f.pause()
				f.agent("git reset -q --hard HEAD~; git reflog expire --expire=now --all; git gc -q --prune=now")
				rewind("1")
				f.wantInside("git fsck --no-dangling; "+status+"; git log --format=%s", "two\none")
				f.capture()
				f.apply(apply.Selection{})
				f.wantSoundRepo(".")
			})
		})
	}
}

func TestRewindOfALargeFile(t *testing.T) {
	t.Parallel()
	eachLiveness(t, "truncate -s 65M data; echo end >>data", func(f *fixture, rewind func(ref string, paths ...string)) {
		f.agent("echo one >>data")
		f.pause()
		f.agent("echo two >>data")
		rewind("1")
		f.wantInside("tail -c 4 data", "one")
		rewind("0")
		f.wantInside("tail -c 4 data", "end")
		f.capture()
		f.wantPending(false)
	})
}

func TestARepositoryInAPart(t *testing.T) {
	f := withBigTree(t, "mkdir r; cd r; "+baseRepo)
	f.run("cd big/r; " + commit)
	f.apply(withHeld)
	f.want("cd big/r; "+status+"; "+subjects, "one two")
	f.wantSoundRepo("big/r")
	f.undo()
	f.want("cd big/r; "+status+"; "+subjects, "one")
	f.wantSoundRepo("big/r")
}

// Objects cannot be linked to another filesystem, so there the user's prune does reach a run.
func TestNoRefMovesToObjectsThatWerePruned(t *testing.T) {
	if !mayMount(t) {
		return
	}
	f := newFixture(t)
	f.largeObjects = true
	f.tmpfs(f.home, "size=50m")
	f.host(baseRepo + sideBranch)
	f.run("git merge -q side; " + commit)
	f.host("git branch -qD side; git reflog expire --expire=now --all; git gc -q --prune=now")
	err := f.tryApply(apply.Selection{})
	if _, refused := errors.AsType[*stage.GitError](err); !refused {
		must(t, err)
		f.want(subjects, "one side two")
	}
	f.wantSoundRepo(".")
}

func TestRewindInAPartAfterAnApply(t *testing.T) {
	t.Parallel()
	for _, paths := range [][]string{nil, {"big"}} {
		eachLiveness(t, bigTree, func(f *fixture, rewind func(ref string, paths ...string)) {
			start := f.agent(showBig)
			f.agent(`cd big; echo bad >>a; rm -r b d; echo n >n`)
			f.pause()
			f.apply(withHeld)
			rewind("0", paths...)
			f.wantInside(showBig, start)
			f.capture()
			f.apply(withHeld)
			f.want(showBig, start)
		})
	}
}
