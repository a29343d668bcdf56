package run

import (
	"context"
	"time"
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

func (x *session) noteCheckpoints(by string) error {
	err := noteCheckpoints(x.log, x.stage, x.recorded, by)
	x.recorded = lastCheckpoint(x.stage)
	return err
}
