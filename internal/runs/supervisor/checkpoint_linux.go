package supervisor

import (
	"context"
	"time"

	"github.com/cordon-run/cordon/internal/base/wait"
	"github.com/cordon-run/cordon/internal/runs/changes"
)

// When a run gets a checkpoint unasked: once it has changed files and left them alone
// from one look to the next, or has been changing them for too long to wait for that.
const (
	lookEvery    = 2 * time.Second
	longestWait  = 30 * time.Second
	lookingShare = 100 // a look, and the checkpoint of a busy run, may take one part in so many of the time
	savingShare  = 20
)

func (x *Run) takeCheckpoints(ctx context.Context) {
	var seen, saved uint64
	var unsavedSince time.Time
	rest, patience, told := lookEvery, longestWait, false
	for wait.For(ctx, rest) {
		x.staging.Lock()
		began := time.Now()
		now, err := x.staged.View.Fingerprint()
		rest = min(max(lookEvery, lookingShare*time.Since(began)), longestWait/2)
		if now != saved && unsavedSince.IsZero() {
			unsavedSince = began
		}
		if err == nil && now != saved && (now == seen || time.Since(unsavedSince)+rest >= patience) {
			err = x.checkpoint()
			saved, unsavedSince, patience = now, time.Time{}, max(longestWait, savingShare*time.Since(began))
			if err != nil && !told && ctx.Err() == nil {
				x.tellUser("no checkpoint could be taken: "+err.Error(), false)
			}
			told = err != nil
		}
		seen = now
		x.staging.Unlock()
		changes.CollectIfDue(x.state, x.Place.Workspace)
	}
}

func (x *Run) checkpoint() error {
	x.armSearch(x.staged)
	if _, err := x.staged.AutoCheckpoint(x.freeze); err != nil {
		return err
	}
	return x.noteCheckpoints("")
}

func (x *Run) noteCheckpoints(by string) error {
	err := changes.NoteCheckpoints(x.log, x.staged, x.recorded, by)
	x.recorded = changes.LastCheckpoint(x.staged)
	return err
}
