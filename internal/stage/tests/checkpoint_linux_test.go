package tests

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/stage/revise"
)

// eachLiveness runs a test whose rewinds are of a live run, and of one that has ended and is then continued.
func eachLiveness(t *testing.T, setup string, test func(f *fixture, rewind func(ref string, paths ...string))) {
	for _, when := range []string{"live", "ended"} {
		t.Run(when, func(t *testing.T) {
			f := parallel(t)
			f.host(setup)
			f.startAfterATick()
			test(f, func(ref string, paths ...string) {
				f.Helper()
				if when == "ended" {
					f.capture()
				}
				_, err := revise.Rewind(f.Stage, ref, paths, proceed)
				must(f, err)
				if when == "ended" {
					f.resume()
				}
			})
		})
	}
}

func (f *fixture) checkpoint(name string) stage.Checkpoint {
	f.Helper()
	f.pause()
	made, err := f.Checkpoint(name)
	must(f, err)
	return made
}

func TestCheckpointNames(t *testing.T) {
	f := parallel(t)
	f.agent("echo 1 >a")
	first := f.checkpoint("tests pass")
	if f.pause() != nil {
		t.Fatal("a run that has changed nothing got a checkpoint")
	}
	second := f.checkpoint("same files")
	if first.Number != 1 || second.Number != 2 || first.Digest != second.Digest {
		t.Fatalf("%+v, %+v", first, second)
	}
	_, err := f.Checkpoint("tests pass")
	f.wantIs(err, stage.ErrNameTaken)
	for _, name := range []string{"7", "-7", "a@b", "a/b", "a\nb", "\x1b", "\xff", strings.Repeat("n", 65)} {
		_, err := f.Checkpoint(name)
		f.wantError(err, "a checkpoint's name")
	}
	f.capture()
	for _, ref := range []string{"1", "tests pass"} {
		if found, err := f.FindCheckpoint(ref); err != nil || found.Number != 1 {
			t.Errorf("%s: %+v, %v", ref, found, err)
		}
	}
	for _, ref := range []string{"", "3", "tests"} {
		_, err := f.FindCheckpoint(ref)
		f.wantIs(err, stage.ErrNoCheckpoint)
	}
}

func TestThinningKeepsEveryAgeWithinReach(t *testing.T) {
	const every, total = 5 * time.Second, 20_000
	now, kept := time.Unix(0, 0), []stage.StoredCheckpoint{{}}
	kept[0].Time = now
	for n := 1; n <= total; n++ {
		now = now.Add(every)
		kept = stage.Thin(append(kept, stage.StoredCheckpoint{Number: n, Time: now, Thinned: n != 77}), now)
	}
	asked := slices.ContainsFunc(kept, func(c stage.StoredCheckpoint) bool { return c.Number == 77 })
	if len(kept) > 200 || kept[0].Number != 0 || !asked || kept[len(kept)-20].Number != total-19 {
		t.Fatalf("%d are kept; the one that was asked for: %v", len(kept), asked)
	}
	for i, c := range kept[1:] {
		if gap := c.Time.Sub(kept[i].Time); gap > max(every, now.Sub(kept[i].Time)/9) {
			t.Errorf("there is none for %v before checkpoint %d", gap, c.Number)
		}
	}
}

func TestDiffBetweenCheckpoints(t *testing.T) {
	f := parallel(t)
	f.host(baseRepo)
	f.agent("echo first >b; echo gone >g")
	f.checkpoint("one")
	f.agent("echo second >b; rm g; git commit -qam two")
	f.checkpoint("two")
	f.host("echo user >u")
	_, err := revise.Sync(f.Stage, proceed)
	must(t, err)
	f.checkpoint("three")
	f.capture()
	for _, c := range []struct{ from, to, want string }{
		{"", "one", "-b +first +gone"},
		{"one", "two", "-first +second -gone"},
		{"two", "one", "-second +first +gone"},
		{"two", "three", "+user"},
		{"two", "two", ""},
	} {
		var changed []string
		patch := f.patch(diff.DiffOptions{From: c.from, To: c.to})
		for line := range strings.SplitSeq(patch, "\n") {
			if len(line) > 1 && (line[0] == '+' || line[0] == '-') && line[1] != line[0] {
				changed = append(changed, line)
			}
		}
		f.equal(c.from+" to "+c.to, strings.Join(changed, " "), c.want)
	}
}

func TestRewindFilesAndGit(t *testing.T) {
	t.Parallel()
	eachLiveness(t, baseRepo, func(f *fixture, rewind func(ref string, paths ...string)) {
		const show = gitState + "; cat b; ls src"
		start := f.agent(show)
		f.agent(commit + "; echo s >>b; git stash -q; echo staged >>b; git add b")
		f.checkpoint("good")
		good := f.agent(show)
		f.agent("git stash drop -q; git switch -qc bad; git rm -qrf src b; git commit -qm bad; git tag -d v1; echo >junk")
		rewind("good")
		f.wantInside(show, good)
		rewind("0")
		f.wantInside(show, start)
		rewind("2") // what the first rewind replaced
		f.wantInside("git log -1 --format=%s; git fsck --no-dangling; ls", "bad\njunk")
		rewind("good")
		f.capture()
		f.apply(apply.Selection{})
		f.want(show, good)
		f.wantSoundRepo(".")
	})
}

func TestRewindOfPaths(t *testing.T) {
	t.Parallel()
	eachLiveness(t, baseTree, func(f *fixture, rewind func(ref string, paths ...string)) {
		f.agent("echo 1 | tee a b d/x; mkdir p; echo 1 >p/n")
		f.pause()
		f.agent("echo 2 | tee a b; rm -r d p; echo file >p")
		rewind("1", "a", "d/x", "p/n")
		f.wantInside("cat a b d/x p/n; ls d", "1\n2\n1\n1\nx")
		_, err := revise.Rewind(f.Stage, "1", []string{"nothing"}, proceed)
		f.wantIs(err, stage.ErrNoMatch)
		f.capture()
		f.apply(apply.Selection{})
		f.want("cat a b d/x p/n; ls d", "1\n2\n1\n1\nx")
	})
}

func TestRewindPastASyncKeepsTheUsersWork(t *testing.T) {
	t.Parallel()
	eachLiveness(t, baseTree, func(f *fixture, rewind func(ref string, paths ...string)) {
		f.agent("echo agent >a")
		f.pause()
		f.host("echo user | tee b u")
		_, err := revise.Sync(f.Stage, proceed)
		must(f, err)
		rewind("1")
		f.capture()
		f.wantChanged("a")
		f.apply(apply.Selection{})
		f.want("cat a b u", "agent\nuser\nuser")
	})
}

// Whatever has happened since, a rewind must show the run what it saw at the checkpoint.
func TestRandomRewinds(t *testing.T) {
	t.Parallel()
	for _, seed := range []uint64{0, 1, 2, 3, 18} {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			setup := []string{bigFolder, "mkdir big; "}[seed%2] + "cd big; " + randomScript(rand.New(rand.NewPCG(seed, 1)))
			eachLiveness(t, setup, func(f *fixture, rewind func(ref string, paths ...string)) {
				r := rand.New(rand.NewPCG(seed, 0))
				seen := []string{f.agent(showBig)}
				var last string
				for range 4 {
					seen = append(seen, f.agent("(cd big; "+randomScript(r)+"); "+showBig))
					f.checkpoint(fmt.Sprint("n", len(seen)-1))
					if r.IntN(3) == 0 {
						_, err := revise.Sync(f.Stage, proceed)
						must(f, err)
						f.wantInside(showBig, seen[len(seen)-1])
					}
					to := 1 + r.IntN(len(seen)-1)
					rewind(fmt.Sprint("n", to))
					last = seen[to]
					f.wantInside(showBig, last)
				}
				f.capture()
				f.apply(withHeld)
				f.want(showBig, last)
				f.undo()
				f.want(showBig, seen[0])
			})
		})
	}
}

func TestRewindAfterAnApplyIsAChange(t *testing.T) {
	f := withBigTree(t, "cd ..; "+baseTree)
	before := f.tree()
	f.run("for dir in . big; do cd $dir; echo agent >a; echo n >n; rm -r d; done")
	f.apply(withHeld)
	_, err := revise.Rewind(f.Stage, "0", nil, proceed)
	must(t, err)
	f.apply(withHeld)
	f.wantTree(before)
}

func TestDiscard(t *testing.T) {
	f := parallel(t)
	f.host(bigFolder + baseTree + "; echo f | tee big/f big/g")
	f.startAfterATick()
	f.run("echo agent | tee a b big/f; rm -r d big/g; mkdir -p p/q; echo n >p/q/n")
	done, err := revise.Discard(f.Stage, []string{"a", "d/x", "p/q/n", "big"}, proceed)
	must(t, err)
	f.wantChanged("b d/sub d/sub/y")
	_, err = revise.Discard(f.Stage, []string{"a"}, proceed)
	f.wantIs(err, stage.ErrNoMatch)
	f.resume()
	f.wantInside("cat a b d/x big/f big/g; test ! -e p", "a\nagent\nx\nf\nf")
	f.capture()
	_, err = revise.Rewind(f.Stage, fmt.Sprint(done.Replaced.Number), nil, proceed)
	must(t, err)
	f.apply(withHeld)
	f.want("cat a p/q/n big/f", "agent\nn\nagent")
}

func TestDiscardNamesWhatACommitStillHas(t *testing.T) {
	f := parallel(t)
	f.host(baseRepo)
	f.run(commit)
	done, err := revise.Discard(f.Stage, []string{"src/n"}, proceed)
	must(t, err)
	f.equal("still committed", strings.Join(done.Committed, " "), "src/n")
}

func TestFork(t *testing.T) {
	t.Parallel()
	eachStorage(t, func(f *fixture) {
		f.host(baseRepo)
		f.agent(commit)
		f.pause()
		f.run("echo first >b")
		fork := f.another()
		var err error
		fork.Stage, err = revise.Fork(f.Stage, "1", fork.stageDir, f.options)
		must(f, err)
		fork.wantInside("cat b; git log -1 --format=%s; echo fork >f", "b\ntwo")
		fork.capture()
		f.wantChanged("b src/a src/n")
		must(f, f.Remove())
		must(f, stage.Collect(f.home, true))
		fork.apply(apply.Selection{})
		f.want(status+"; git log -1 --format=%s", "?? f\ntwo")
		f.wantSoundRepo(".")
	})
}

// takeHunks applies some hunks of the one file that has changed.
func (f *fixture) takeHunks(take ...bool) {
	f.Helper()
	files, err := apply.Hunks(f.Stage, nil)
	if err != nil || len(files) != 1 || len(files[0].Hunks) != len(take) {
		f.Fatalf("got %+v, %v", files, err)
	}
	f.apply(apply.Selection{Hunks: map[string]apply.HunkChoice{files[0].Path: {Version: files[0].Version, Take: take}}})
}

func TestHunks(t *testing.T) {
	t.Parallel()
	const middle = "seq 2 19; "
	for _, c := range []struct{ name, before, after, first, second string }{
		{"plain", "echo 1; M echo 20", "echo a; M echo z", "echo a; M echo 20", "echo 1; M echo z"},
		{"insertions", "M", "echo a; M echo z", "echo a; M", "M echo z"},
		{"deletions", "echo a; M echo z", "M", "M echo z", "echo a; M"},
		{"no final newline", "echo 1; M printf 20", "echo a; M printf z", "echo a; M printf 20", "echo 1; M printf z"},
		{"gains a final newline", "echo 1; M printf 20", "echo a; M echo 20", "echo a; M printf 20", "echo 1; M echo 20"},
		{"loses its final newline", "echo 1; M echo 20", "echo a; M printf 20", "echo a; M echo 20", "echo 1; M printf 20"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := parallel(t)
			write := func(text string) string { return "{ " + strings.Replace(text, "M", middle, 1) + "\n} >a" }
			f.host(write(c.before))
			f.run(write(c.after))
			f.takeHunks(true, false)
			f.wantTree(f.native(write(c.first)))
			f.takeHunks(true)
			f.wantTree(f.native(write(c.after)))
			f.wantPending(false)
			f.undo()
			f.takeHunks(false, true)
			f.wantTree(f.native(write(c.second)))
		})
	}
}

func TestTakingNoHunkChangesNothing(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{"deleted": "rm a", "added": "echo n >n", "with its mode": "echo z >a; chmod 700 a"} {
		t.Run(name, func(t *testing.T) {
			f := parallel(t)
			f.host("echo a >a")
			before := f.tree()
			f.run(script)
			f.takeHunks(false)
			f.wantTree(before)
			f.wantPending(true)
		})
	}
}

func TestHunksOfAnotherVersionAreRefused(t *testing.T) {
	f := parallel(t)
	f.run("echo one >a")
	files, err := apply.Hunks(f.Stage, nil)
	must(t, err)
	f.again("echo two >a")
	f.capture()
	f.wantIs(f.tryApply(apply.Selection{Hunks: map[string]apply.HunkChoice{"a": {Version: files[0].Version, Take: []bool{true}}}}), stage.ErrStalePlan)
}

// Taking some hunks and then the rest must give the run's file, and taking some must change just their lines.
func TestRandomHunks(t *testing.T) {
	f := parallel(t)
	f.create()
	w, r := f.Latest, rand.New(rand.NewPCG(1, 0))
	for range 500 {
		var texts [2]string
		for line := range r.IntN(60) {
			text := fmt.Sprintln(line)
			for i := range texts {
				if r.IntN(16) > 0 {
					texts[i] += text
				}
			}
		}
		c := &stage.Entry{Path: "a"}
		for i, n := range []*stage.Node{&c.Base, &c.New} {
			var err error
			*n, err = w.Put([]byte(strings.TrimSuffix(texts[i], []string{"", "\n"}[r.IntN(2)])), 0o644)
			must(t, err)
		}
		_, hunks := apply.HunksOf(w, c)
		var some, rest []bool
		for i := range hunks {
			some = append(some, r.IntN(2) == 0)
			rest = append(rest, !some[i])
		}
		a, errA := apply.WithHunks(w, c, apply.HunkChoice{Version: apply.HunksVersion(c), Take: some})
		b, errB := apply.WithHunks(w, c, apply.HunkChoice{Version: apply.HunksVersion(c), Take: rest})
		must(t, errA)
		must(t, errB)
		words := func(x, y stage.Node) string {
			return strings.Join(slices.Sorted(strings.FieldsSeq(string(w.Small(x))+" "+string(w.Small(y)))), " ")
		}
		f.equal(fmt.Sprintf("%q to %q, taking %v", w.Small(c.Base), w.Small(c.New), some), words(a, b), words(c.Base, c.New))
	}
}
