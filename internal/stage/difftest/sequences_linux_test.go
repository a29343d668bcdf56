package difftest

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

var (
	first = flag.Int("first", 1, "the first seed")
	seeds = flag.Int("seeds", 80, "how many seeds to run")
	show  = flag.Bool("show", false, "print every sequence, with the output of its commands")
	keep  = flag.Bool("keep", false, "leave the workspaces on disk")
)

var systemProgram, newestProgram string

func TestMain(m *testing.M) {
	flag.Parse()
	systemProgram, _ = exec.LookPath("git")
	newestProgram = os.Getenv("CORDON_TEST_NEW_GIT")
	var err error
	scratch, err = os.MkdirTemp("/dev/shm", "difftest")
	if err != nil {
		scratch, err = os.MkdirTemp("", "difftest")
	}
	if err == nil {
		err = os.WriteFile(filepath.Join(scratch, ".gitconfig"), []byte(gitConfig), 0o600)
	}
	if err != nil {
		log.Fatal(err)
	}
	os.Clearenv()
	os.Setenv("HOME", scratch)
	m.Run()
	if *keep {
		log.Print("kept ", scratch)
	} else {
		_ = fstree.RemoveTree(scratch)
	}
}

// counts says how often each thing happened, which shows whether the sequences reach it.
var counts = map[string]int{}

func count(what string) { counts[what]++ }

// The sequences run one at a time, since swap.StepHook is global. Start several processes to use more cores.
func TestSequences(t *testing.T) {
	longtest.Mark(t)
	for seed := *first; seed < *first+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { newWorld(t, flavorOf(seed), seed).play() })
	}
	for _, what := range sorted(counts) {
		t.Logf("%6d %s", counts[what], what)
	}
}

func (w *world) play() {
	if w.chance(50) {
		w.userDoes(w.drawActivity(w.user))
	}
	w.start()
	w.runDoes(w.drawActivity(w.run))
	userWeight := pick(w.rand, 0, 25, 25, 35)
	moves := []struct {
		weight int
		do     func()
	}{
		{userWeight, func() { w.userDoes(w.drawActivity(w.user)) }},
		{22, func() { w.runDoes(w.drawActivity(w.run)) }},
		{14, func() { w.sync() }},
		{14, func() { w.applyAndMerge(w.drawSelection(), w.drawKill()) }},
		{5, func() { w.checkpoint() }},
		{6, w.drawRewind},
		{2, func() { w.discard(w.drawPath()) }},
		{1, func() { w.fork(pick(w.rand, sorted(w.checkpoints)...)) }},
		{6, w.drawUndo},
		{5, func() { w.end(w.chance(50)) }},
		{4, w.collect},
	}
	for range 3 + w.rand.IntN(6) {
		moves[weighted(w.rand, len(moves), func(i int) int { return moves[i].weight })].do()
	}
	w.finish()
}

func (w *world) drawPath() string {
	paths := differing(w.run.now.files, w.checkpoints["0"].files)
	if len(paths) == 0 {
		return "a"
	}
	return pick(w.rand, paths...)
}

func (w *world) drawSelection() apply.Selection {
	sel := apply.Selection{IncludeHeld: w.chance(30), Force: w.chance(15)}
	if w.chance(10) {
		sel.Paths = []string{w.drawPath()}
	}
	return sel
}

func (w *world) drawKill() (k kill) {
	if w.chance(60) {
		return k
	}
	k.step = 1 + w.rand.IntN(32)
	if w.chance(40) {
		k.meanwhile = w.drawActivity(w.user)
	}
	if w.chance(30) {
		k.again = 1 + w.rand.IntN(8)
	}
	return k
}

func (w *world) drawRewind() {
	if w.chance(30) {
		w.collect()
	}
	w.rewind(pick(w.rand, sorted(w.checkpoints)...))
}

func (w *world) drawUndo() {
	if w.unapplied == nil {
		w.apply(w.drawSelection(), kill{})
	}
	if w.unapplied != nil {
		w.undo(w.drawKill())
	}
}

func (w *world) applyAndMerge(sel apply.Selection, k kill) {
	plan := w.apply(sel, k)
	if plan != nil && len(plan.Branches) > 0 && w.chance(50) {
		before := w.user.now
		w.userDoes(plan.Branches[0].Command)
		w.noteGone(w.mergedAway, before)
	}
}

// finish brings all of the run's work to the host, by force if need be.
func (w *world) finish() {
	if w.live != nil {
		w.checkFsck(w.run.dir)
	}
	w.end(w.chance(20))
	plan := w.apply(apply.Selection{IncludeHeld: true}, kill{})
	if plan == nil {
		plan = w.apply(apply.Selection{IncludeHeld: true, Force: true}, kill{})
	}
	if plan == nil {
		w.failf("the run cannot be applied even by force")
	}
	merged := len(plan.Branches) > 0
	for _, branch := range plan.Branches {
		merged = merged && w.merge(branch)
	}
	if merged { // for what waited
		w.apply(apply.Selection{IncludeHeld: true}, kill{})
	}
	w.checkFsck(w.user.dir)
}
