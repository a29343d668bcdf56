package changes

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/landlock"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/hold"
	"github.com/cordon-run/cordon/internal/stage/stored"
	"github.com/cordon-run/cordon/internal/store"
)

// Recover finishes what killed processes left. A run that cannot be settled is
// reported and left as it is, so that it does not stand in the way of the others.
func Recover(s *statedir.Dir) error {
	if err := apply.Recover(s.Home, RecoveryReporter(s)); err != nil {
		s.Notify("an interrupted apply could not be settled: " + err.Error())
	}
	running, err := s.Store.Runs(store.Filter{State: store.Running})
	for _, r := range running {
		if !s.Store.Owns(r) {
			continue
		} else if err := recoverRun(s, r.ID); err != nil && !errors.Is(err, statedir.ErrLocked) {
			s.Notify(fmt.Sprintf("run %s was cut off, and could not be settled: %v; mend that, or drop its changes with: cordon discard %[1]s", r.ID, err))
		}
	}
	return err
}

func recoverRun(s *statedir.Dir, id string) error {
	if err := s.RequireOwn(id); err != nil { // its lock is not here, so a free one says nothing
		return err
	}
	claim, err := s.ClaimRun(id)
	if err != nil {
		return err
	}
	r, err := s.Store.Run(id)
	if err == nil && r.State == store.Running && !awaitEnd(claim.SandboxID()) {
		_ = claim.Close()
		return errors.New("its processes are still ending")
	}
	defer claim.Release()
	if err != nil || r.State != store.Running { // it ended properly just now
		return err
	}
	wasFull := s.ReleaseReserve()
	if err := HandOver(s, r); err != nil {
		return err
	}
	_ = gate.KeepEstimates(s.Store, r) // or later requests wait for them, and are then refused
	state, err := salvage(s, r)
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
	return s.AppendAndSeal(id, proof.Event{Kind: proof.KindRecovery, Message: "Cordon ended before it could seal this log, so events may be missing"},
		func(r *store.Run) { r.State, r.Ended, r.Incomplete = state, ended, true })
}

// awaitEnd reports whether the sandbox with an identity has gone.
func awaitEnd(id string) bool {
	if landlock.Names(id) {
		return landlock.AwaitEnd(id)
	}
	return namespaces.AwaitEnd(id)
}

// cutOff reports whether a run's supervisor and its processes are gone.
func cutOff(s *statedir.Dir, r store.Run) bool {
	claim, err := s.ClaimRun(r.ID)
	if err != nil {
		return false
	}
	defer claim.Close()
	return s.Store.Owns(r) && awaitEnd(claim.SandboxID())
}

func salvage(s *statedir.Dir, r store.Run) (store.State, error) {
	if r.Stage == "" {
		return store.Finished, nil
	}
	staged, err := stored.Open(s.StageDir(r.Stage))
	if errors.Is(err, os.ErrNotExist) {
		return store.Finished, nil
	} else if err != nil {
		return "", err
	}
	defer staged.Close()
	recorded := LastCheckpoint(staged)
	unsynced, err := staged.Salvage()
	if errors.Is(err, stage.ErrNotSearched) { // diff and apply will, with the sources at hand
		return store.Staged, nil
	} else if err != nil {
		return "", err
	}
	if unsynced != nil {
		s.Notify(fmt.Sprintf("the machine went down during run %s, so its changes are as of its last checkpoint; what it wrote after that may be incomplete, and is in: cordon diff %[1]s@%d", r.ID, unsynced.Number))
	}
	state, err := StateOf(staged)
	if err != nil {
		return "", err
	} else if state == store.Finished && !hold.HadWork(staged) {
		return state, staged.Remove()
	}
	log := s.Store.Log(r.ID)
	err = NoteCheckpoints(log, staged, recorded, "")
	if state != store.Finished {
		err = errors.Join(err, RecordResult(s, r, staged, log))
	}
	return state, errors.Join(err, log.Flush())
}

// Capture works out a stage's changes.
func Capture(staged *stage.Stage) (store.State, error) {
	if err := staged.Capture(); err != nil {
		return store.Staged, err
	}
	return StateOf(staged)
}

// StateOf counts a run as applied once only held changes are left.
func StateOf(staged *stage.Stage) (store.State, error) {
	if staged.Loan != nil {
		return store.Running, nil
	}
	st, err := hold.StandingOf(staged)
	switch {
	case err == nil && st.Applied && !st.Waiting:
		return store.Applied, nil
	case st.Pending || err != nil:
		return store.Staged, err
	}
	return store.Finished, nil
}

// HandOver marks the run whose changes r has taken over.
func HandOver(s *statedir.Dir, r store.Run) error {
	if r.Continues == "" {
		return nil
	}
	if earlier, err := s.Store.Run(r.Continues); err != nil || earlier.State == store.Continued {
		return err
	}
	return s.AppendAndSeal(r.Continues, proof.Event{Kind: proof.KindContinue, Detail: map[string]any{"run": r.ID}},
		func(earlier *store.Run) { earlier.State = store.Continued })
}

// stageOwners returns the run that each stage belongs to now.
func stageOwners(s *statedir.Dir) (map[string]store.Run, error) {
	runs, err := s.Store.Runs(store.Filter{})
	owners := map[string]store.Run{}
	for _, r := range runs {
		if _, taken := owners[r.Stage]; !taken && s.Store.Owns(r) && r.Stage != "" && r.State != store.Continued {
			owners[r.Stage] = r
		}
	}
	return owners, err
}
