package run

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/store"
)

// The kinds of event that a run's life adds to its log.
const (
	kindProtections = "protections" // what was in force when the workload started
	kindLimit       = "limit"       // the workload ran into a limit
	kindFailure     = "failure"     // the run did not start
	kindRecovery    = "recovery"    // a later command settled what a crash left
	kindContinue    = "continue"    // another run took over the changes
	kindDiscard     = "discard"     // the changes were dropped
)

// Settle finishes what killed processes left. A run that cannot be settled is
// reported and left as it is, so that it does not stand in the way of the others.
func (s *Site) Settle() error {
	if err := stage.Recover(s.Home, s.recoveryReporter()); err != nil {
		s.Notify("an interrupted apply could not be settled: " + err.Error())
	}
	running, err := s.Store.Runs(store.Filter{State: store.Running})
	for _, r := range running {
		if !s.Store.Owns(r) {
			continue
		} else if err := s.settleRun(r.ID); err != nil && !errors.Is(err, errLocked) {
			s.Notify(fmt.Sprintf("run %s was cut off, and could not be settled: %v; mend that, or drop its changes with: cordon discard %[1]s", r.ID, err))
		}
	}
	return err
}

func (s *Site) settleRun(id string) error {
	if err := s.requireOwn(id); err != nil { // its lock is not here, so a free one says nothing
		return err
	}
	claim, err := s.claim(id)
	if err != nil {
		return err
	}
	r, err := s.Store.Run(id)
	if err == nil && r.State == store.Running && !sandbox.AwaitEnd(claim.sandbox()) {
		_ = claim.Close()
		return errors.New("its processes are still ending")
	}
	defer claim.release()
	if err != nil || r.State != store.Running { // it ended properly just now
		return err
	}
	wasFull := s.releaseReserve()
	if err := s.handOver(r); err != nil {
		return err
	}
	state, err := s.salvage(r)
	if err != nil {
		return err
	}
	ended := time.Now()
	if info, err := claim.Stat(); err == nil && info.Size() > 0 {
		ended = info.ModTime() // the last sign of life; the time since must not count as overlapping later runs
	}
	if wasFull {
		s.Notify("the disk of " + s.Home + " is full, which may be why run " + id + " could not end properly")
	}
	if state == store.Staged {
		s.Notify(fmt.Sprintf("run %s was cut off; its changes are kept: cordon diff %[1]s, or cordon run --continue %[1]s -- COMMAND", id))
	}
	if slices.ContainsFunc(r.Protections, func(p store.Protection) bool { return p.Name == "workspace" && p.Status != string(sandbox.Enforced) }) {
		s.Notify(fmt.Sprintf("run %s wrote straight to %s and was cut off, so the protected files that it made were not listed; look before you use it", id, r.Workspace))
	}
	return s.record(id, proof.Event{Kind: kindRecovery, Message: "Cordon ended before it could seal this log, so events may be missing"},
		func(r *store.Run) { r.State, r.Ended, r.Incomplete = state, ended, true })
}

// cutOff reports whether a run's supervisor and its processes are gone.
func (s *Site) cutOff(r store.Run) bool {
	claim, err := s.claim(r.ID)
	if err != nil {
		return false
	}
	defer claim.Close()
	return s.Store.Owns(r) && sandbox.AwaitEnd(claim.sandbox())
}

func (s *Site) salvage(r store.Run) (store.State, error) {
	if r.Stage == "" {
		return store.Finished, nil
	}
	staged, err := stage.Open(s.stageDir(r.Stage))
	if errors.Is(err, os.ErrNotExist) {
		return store.Finished, nil
	} else if err != nil {
		return "", err
	}
	defer staged.Close()
	recorded := lastCheckpoint(staged)
	unsynced, err := staged.Salvage()
	if errors.Is(err, stage.ErrNotSearched) { // diff and apply will, with the sources at hand
		return store.Staged, nil
	} else if err != nil {
		return "", err
	}
	if unsynced != nil {
		s.Notify(fmt.Sprintf("the machine went down during run %s, so its changes are as of its last checkpoint; what it wrote after that may be incomplete, and is in: cordon diff %[1]s@%d", r.ID, unsynced.Number))
	}
	state, err := stateOf(staged)
	if err != nil {
		return "", err
	} else if state == store.Finished && !staged.HasHistory() {
		return state, staged.Remove()
	}
	log := s.Store.Log(r.ID)
	if err = noteCheckpoints(log, staged, recorded, ""); state != store.Finished {
		err = errors.Join(err, s.recordResult(r, staged, log))
	}
	return state, errors.Join(err, log.Flush())
}

// capture works out a stage's changes.
func capture(staged *stage.Stage) (store.State, error) {
	if err := staged.Capture(); err != nil {
		return store.Staged, err
	}
	return stateOf(staged)
}

// stateOf counts a run as applied once only held changes are left.
func stateOf(staged *stage.Stage) (store.State, error) {
	if staged.Borrowed() {
		return store.Running, nil
	}
	st, err := staged.Standing()
	switch {
	case err == nil && st.Applied && !st.Waiting:
		return store.Applied, nil
	case st.Pending || err != nil:
		return store.Staged, err
	}
	return store.Finished, nil
}

// handOver marks the run whose changes r has taken over.
func (s *Site) handOver(r store.Run) error {
	if r.Continues == "" {
		return nil
	}
	if earlier, err := s.Store.Run(r.Continues); err != nil || earlier.State == store.Continued {
		return err
	}
	return s.record(r.Continues, proof.Event{Kind: kindContinue, Detail: map[string]any{"run": r.ID}},
		func(earlier *store.Run) { earlier.State = store.Continued })
}

// stageOwners returns the run that each stage belongs to now.
func (s *Site) stageOwners() (map[string]store.Run, error) {
	runs, err := s.Store.Runs(store.Filter{})
	owners := map[string]store.Run{}
	for _, r := range runs {
		if _, taken := owners[r.Stage]; !taken && s.Store.Owns(r) && r.Stage != "" && r.State != store.Continued {
			owners[r.Stage] = r
		}
	}
	return owners, err
}
