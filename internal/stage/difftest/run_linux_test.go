package difftest

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/revise"
	"github.com/cordon-run/cordon/internal/stage/stored"
)

func (w *world) options() stage.Options { return stage.Options{Workspace: w.user.dir} }

func (w *world) newStageDir() string {
	w.stages++
	return filepath.Join(w.home, "stages", fmt.Sprint("s", w.stages))
}

func nothing() error { return nil }

// enter makes s the live stage, and returns what its run sees.
func (w *world) enter(s *stage.Stage) *state {
	w.live, w.run.dir = s, s.Trees()[0].Dir
	if len(s.Layers()) > 0 {
		w.failf("the run needs an overlay")
	}
	return w.observe(w.run.dir)
}

func (w *world) start() {
	w.logf("cordon run")
	w.stageDir = w.newStageDir()
	s, err := stage.Create(w.stageDir, w.options())
	w.must(err)
	w.run.now = w.enter(s)
	w.checkSame("the run starts with another state than the user's", w.run.now, w.user.now)
	w.checkpoints, w.mirrors = map[string]*state{"0": w.run.now}, true
	w.noteEdits(w.user.now)
}

// end stops a live run. If it is killed, its changes are left for a later command to capture.
func (w *world) end(killed bool) {
	if w.live == nil {
		return
	}
	if killed {
		w.logf("# the run is killed")
	} else {
		w.logf("# the run ends")
		w.must(w.live.Capture())
	}
	w.must(w.live.Close())
	w.live = nil
}

// open opens the stage as another command would, on loan if the run is live. The caller calls done.
func (w *world) open() (s *stage.Stage, done func()) {
	if w.live != nil {
		w.must(apply.Lend(w.live, func() {}))
	}
	s, err := stored.Open(w.stageDir)
	w.must(err)
	if w.live != nil {
		s.Loan = io.NopCloser(nil)
	}
	w.must(s.Capture())
	return s, func() { w.must(s.Close()) }
}

// reclaim ends the loan that open began.
func (w *world) reclaim() {
	if w.live != nil {
		w.must(apply.Reclaim(w.live, func(apply.Recovered) error { return errors.New("an apply was still unsettled") }))
	}
}

// revise calls f on the stage, and returns what the run has afterwards. A run that has ended is seen through a fork.
func (w *world) revise(f func(*stage.Stage) error) (*state, error) {
	defer w.checkUntouched("a change to the run", w.user)
	if w.live != nil {
		err := f(w.live)
		if err != nil {
			w.checkUntouched("a refusal", w.run)
		}
		return w.observe(w.run.dir), err
	}
	s, done := w.open()
	defer done()
	refusal := f(s)
	fork, err := revise.Fork(s, "", w.newStageDir(), w.options())
	w.must(err)
	after := w.observe(fork.Trees()[0].Dir)
	w.must(fork.Remove())
	if refusal != nil {
		w.checkSame("a refusal changed the run", after, w.run.now)
	}
	return after, refusal
}

// sync reports whether it was carried out.
func (w *world) sync() bool {
	w.logf("cordon sync")
	var synced *revise.Synced
	after, err := w.revise(func(s *stage.Stage) (err error) {
		synced, err = revise.Sync(s, nothing)
		return err
	})
	refusal, refused := errors.AsType[*revise.SyncError](err)
	if !refused {
		w.must(err)
	}
	w.checkSync(after, synced, refusal)
	return !refused
}

func (w *world) resume() {
	w.logf("cordon run --continue")
	s, err := stored.Open(w.stageDir)
	w.must(err)
	w.live = s
	synced, refusal, err := revise.Resume(s, w.options())
	w.must(err)
	w.checkSync(w.enter(s), synced, refusal)
	w.checkUntouched("continuing", w.user)
}

func (w *world) checkSync(after *state, synced *revise.Synced, refusal *revise.SyncError) {
	before, user := w.run.now, w.user.now
	w.run.now = after
	if refusal != nil {
		w.logf("# refused: %s", refusal.Why)
		count("syncs refused")
		w.checkSame("a refused sync changed the run", after, before)
		if w.mirrors && w.unapplied == nil && len(w.delivered) == 0 {
			w.failf("a sync was refused though the user has done nothing")
		}
		return
	}
	w.logf("# %+v", *synced)
	count("syncs")
	w.checkNothingLost(before, after, func(it item) bool {
		// Where the user has staged or committed another version, the run's is left in its file.
		isUnstaged := it.place == inIndex && slices.Contains(synced.Merged, pathOf(after.files, it.value))
		// A run that was rewound has again what it had removed and applied. A sync brings it the host's state.
		isRewound := w.appliedAway[it] && w.run.removed[it] && !user.items[it] && !it.isToken()
		return w.user.removed[it] || it.isOnLanding() && !w.run.added[it] || isRewound || w.isCarriedBack(it, after) || isUnstaged
	})
	w.checkNothingReturns(before, after, w.user)
	w.checkNoNewEdits(after, before.uncommitted(), user.uncommitted(), w.edited)
	w.checkCommitsStand(before, after)
	if len(synced.Conflicts) == 0 {
		for _, it := range without(user.items, after.items) {
			if it.place == inFiles && w.user.added[it] && !w.run.removed[it] {
				w.failf("not synced: the run lacks the user's %s", it.value)
			}
		}
	}
	if w.live != nil {
		w.checkStatus(w.run.dir, after)
	}
	w.noteEdits(user)
	w.exactUndo = w.exactUndo && len(synced.Final) == 0
}

// isCarriedBack reports whether an item that a sync took from the run is still in one of its commits,
// and the host lacks it too. That is so when the run has followed the user to another commit.
func (w *world) isCarriedBack(it item, after *state) bool {
	return w.delivered[it] && !w.user.now.items[it] && (w.waived[it.value] || w.everything(after)[it.value])
}

// checkCommitsStand fails if the run seems to have removed a committed line that neither side has.
func (w *world) checkCommitsStand(before, after *state) {
	for word := range after.committed.tokens() {
		for _, it := range []item{{inFiles, word}, {inIndex, word}} {
			if !after.items[it] && w.user.now.items[it] && !w.run.removed[it] && !before.committed.tokens()[word] && !w.edited[pathOf(after.committed, word)] {
				w.failf("taken back: the user's committed %s is missing from %s of the run", word, it.place)
			}
		}
	}
}

func (w *world) checkpoint() (number string) {
	s, done := w.open()
	made, err := s.Checkpoint("")
	w.must(err)
	done()
	w.reclaim()
	number = strconv.Itoa(made.Number)
	w.logf("cordon checkpoint # %s", number)
	w.checkpoints[number] = w.run.now
	return number
}

func (w *world) rewind(number string) {
	w.logf("cordon rewind @%s", number)
	var replaced stage.Checkpoint
	after, err := w.revise(func(s *stage.Stage) (err error) {
		replaced, err = revise.Rewind(s, number, nil, nothing)
		return err
	})
	w.must(err)
	count("rewinds")
	w.logf("# what was replaced is @%d", replaced.Number)
	w.checkSame("the rewind did not restore the checkpoint", after, w.checkpoints[number])
	w.checkpoints[strconv.Itoa(replaced.Number)] = w.run.now
	w.tookBack(after)
}

func (w *world) tookBack(after *state) {
	w.run.tookBack(after)
	w.mirrors = w.mirrors && len(w.delivered) == 0
}

func (w *world) discard(path string) {
	w.logf("cordon discard %s", path)
	var done revise.Discarded
	after, err := w.revise(func(s *stage.Stage) (err error) {
		done, err = revise.Discard(s, []string{path}, nothing)
		return err
	})
	if errors.Is(err, stage.ErrNoMatch) {
		return
	}
	w.must(err)
	count("discards")
	want := *w.run.now
	want.files = after.files
	w.checkSame("discarding a file changed git's state", after, &want)
	for _, other := range differing(after.files, w.run.now.files) {
		if !strings.HasPrefix(other+"/", path+"/") && !strings.HasPrefix(path, other+"/") {
			w.failf("discarding %s changed %s", path, other)
		}
	}
	w.checkpoints[strconv.Itoa(done.Replaced.Number)] = w.run.now
	w.tookBack(after)
}

// fork goes on in a new run from a checkpoint, and removes the old one.
func (w *world) fork(number string) {
	w.end(false)
	w.logf("cordon run --from @%s", number)
	old, _ := w.open()
	w.stageDir = w.newStageDir()
	s, err := revise.Fork(old, number, w.stageDir, w.options())
	w.must(errors.Join(err, old.Remove()))
	count("forks")
	after := w.enter(s)
	w.checkSame("the fork does not have the checkpoint", after, w.checkpoints[number])
	w.run.now, w.mirrors = after, w.mirrors && len(w.delivered) == 0
	if w.unapplied != nil { // to the new run, what the old one applied is the user's doing
		now := w.user.now
		w.user.now = w.unapplied
		w.user.did(now)
	}
	w.checkpoints, w.unapplied = map[string]*state{"0": after}, nil
}

// collect also lets another run come and go, which takes any copy of the workspace that is thought to be free.
func (w *world) collect() {
	w.logf("cordon run -- true; cordon gc")
	other, err := stage.Create(w.newStageDir(), w.options())
	w.must(err)
	w.must(errors.Join(other.Capture(), other.Remove(), stage.Collect(w.home, true)))
	count("collections")
}
