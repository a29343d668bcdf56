package run

import (
	"context"
	"errors"
	"time"

	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/store"
)

// When a run gets a checkpoint unasked: once it has changed files and left them alone
// from one look to the next, or has been changing them for too long to wait for that.
const (
	lookEvery    = 2 * time.Second
	longestWait  = 30 * time.Second
	lookingShare = 100 // a look, and the checkpoint of a busy run, may take one part in so many of the time
	savingShare  = 20
)

func (x *session) takeCheckpoints(ctx context.Context) {
	var seen, saved uint64
	var unsavedSince time.Time
	wait, patience, told := lookEvery, longestWait, false
	for rest(ctx, wait) {
		x.attendant.turn.Lock()
		began := time.Now()
		now, err := x.stage.Activity()
		wait = min(max(lookEvery, lookingShare*time.Since(began)), longestWait/2)
		if now != saved && unsavedSince.IsZero() {
			unsavedSince = began
		}
		if err == nil && now != saved && (now == seen || time.Since(unsavedSince)+wait >= patience) {
			err = x.checkpoint()
			saved, unsavedSince, patience = now, time.Time{}, max(longestWait, savingShare*time.Since(began))
			if err != nil && !told && ctx.Err() == nil {
				x.tell("no checkpoint could be taken: "+err.Error(), false)
			}
			told = err != nil
		}
		seen = now
		x.attendant.turn.Unlock()
		x.site.tidy(x.Place.Workspace)
	}
}

func (x *session) checkpoint() error {
	x.armSearch(x.stage)
	if _, err := x.stage.AutoCheckpoint(x.freeze); err != nil {
		return err
	}
	return x.noteCheckpoints("")
}

func lastCheckpoint(staged *stage.Stage) int {
	all := staged.Checkpoints()
	return all[len(all)-1].Number
}

func (x *session) noteCheckpoints(by string) error {
	err := noteCheckpoints(x.log, x.stage, x.recorded, by)
	x.recorded = lastCheckpoint(x.stage)
	return err
}

// noteCheckpoints puts on record those after the given number.
func noteCheckpoints(log *store.Log, staged *stage.Stage, after int, by string) (err error) {
	for _, c := range staged.Checkpoints() {
		if c.Number > after {
			err = errors.Join(err, log.Append(checkpointEvent(c, by)))
		}
	}
	return err
}

func checkpointEvent(c stage.Checkpoint, by string) proof.Event {
	detail := map[string]any{"number": c.Number, "digest": c.Digest}
	if c.Name != "" {
		detail["name"] = c.Name
	}
	return proof.Event{Kind: proof.KindCheckpoint, Actor: by, Detail: detail}
}

// Checkpoints is a run's checkpoints, and what they leave out.
type Checkpoints struct {
	All   []stage.Checkpoint
	Parts []string // large folders and files, of which they hold only the run's changes
}

// Checkpoints lists a run's checkpoints, the start first.
func (s *Site) Checkpoints(id string) (Checkpoints, error) {
	staged, _, err := s.openStage(id, openCaptured)
	if err != nil {
		return Checkpoints{}, err
	}
	defer staged.Close()
	return Checkpoints{staged.Checkpoints(), staged.Parts()}, nil
}

// Checkpoint keeps a run's files and git state as they are now. The name may be empty.
func (s *Site) Checkpoint(id, name string) (made stage.Checkpoint, parts []string, err error) {
	if err := stage.CheckName(name); err != nil {
		return made, nil, &InputError{Msg: "--name: " + err.Error()}
	}
	staged, _, err := s.openStage(id, openForChange)
	if err != nil {
		return made, nil, err
	}
	defer staged.Close()
	if made, err = staged.Checkpoint(name); err != nil {
		return made, nil, checkpointError(id, err)
	}
	return made, staged.Parts(), s.record(id, checkpointEvent(made, userName()), nil)
}

// checkpointError tells a mistake in naming a checkpoint from a failure.
func checkpointError(id string, err error) error {
	if errors.Is(err, stage.ErrNoCheckpoint) || errors.Is(err, stage.ErrNameTaken) {
		return &InputError{Msg: err.Error(), Hint: "list them with: cordon checkpoints " + id}
	}
	return err
}

// Hunks lists a run's changes to files in the pieces that can be applied apart.
func (s *Site) Hunks(id string, paths []string) ([]stage.FileHunks, error) {
	staged, _, err := s.openStage(id, openCaptured)
	if err != nil {
		return nil, err
	}
	defer staged.Close()
	return staged.Hunks(paths)
}
