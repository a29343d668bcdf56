package supervisor

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/base/wait"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/notify"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// serveAfter spares a run that is over at once the work of starting its services.
const serveAfter = 10 * time.Millisecond

// startServices serves control requests, covers new files and takes checkpoints, until stopServices.
func (x *Run) startServices() {
	ctx, end := context.WithCancel(context.Background())
	x.endServices = end
	x.services.Go(func() {
		if !wait.For(ctx, serveAfter) {
			return
		}
		x.services.Go(func() { x.listen(ctx) })
		if len(x.watched) > 0 {
			x.services.Go(func() { x.keepCovered(ctx) })
		}
		if x.Contract.Files.Workspace == contract.Staged && x.staged != nil {
			x.takeCheckpoints(ctx)
		}
	})
}

// stopServices returns once nothing else uses the stage.
func (x *Run) stopServices() {
	if x.endServices != nil {
		x.endServices()
		x.services.Wait()
	}
}

// IsCurrent reports whether a run that has stood idle shows the workspace as a new one would.
func (x *Run) IsCurrent() bool {
	x.staging.Lock()
	defer x.staging.Unlock()
	return x.staged == nil || x.staged.IsCurrent(reach.StageOptions(x.Contract, x.Place))
}

// noteProtected reports what a live workload planted, since no apply will hold it.
func (x *Run) noteProtected(result *Result) (err error) {
	const most = 1000
	if result.Protected, err = x.watch.Changes(); err != nil {
		return fmt.Errorf("look for protected files that the run made: %w", err)
	}
	var paths []string
	for _, change := range result.Protected[:min(len(result.Protected), most)] {
		paths = append(paths, fmt.Sprintf("%.500s", change.Path))
	}
	return x.log.Append(proof.Event{Kind: proof.KindProtected, Detail: map[string]any{"count": len(result.Protected), "paths": paths}})
}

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
	x.commands.Flush()
	err := changes.NoteCheckpoints(x.log, x.staged, x.recorded, by)
	x.recorded = changes.LastCheckpoint(x.staged)
	return err
}

// followPauses has the sandbox follow pauses and revocation, and refuses to start it under a pause.
func (x *Run) followPauses() error {
	if x.Purpose == forTarget {
		// It is not frozen, which would leave the calls that it was sent half done.
		x.gate.ObeyLast(func(s store.AuthorityState) error {
			if s.Revoked {
				x.box.Kill()
			} else if s.Pause != nil {
				x.proxy.Sever()
			}
			return nil
		})
		return nil
	}
	x.gate.OnAsk(x.noteQuestion)
	x.gate.Obey(x.follow)
	if refusal, ok := errors.AsType[*gate.Refusal](x.gate.Live()); ok {
		return &statedir.StateError{Msg: fmt.Sprintf("%s: %s, so nothing starts", refusal.Decision.Code, refusal.Decision.Reason), Hint: refusal.Decision.Fix}
	}
	return nil
}

// follow is called from one goroutine.
func (x *Run) follow(s store.AuthorityState) (err error) {
	switch {
	case s.Revoked:
		if !x.revoked.Swap(true) {
			x.proxy.Sever()
			x.box.Kill()
			x.proxy.Sever()
		}
	case s.Pause != nil && !x.paused.Load():
		x.paused.Store(true) // first, so that no signal is passed to a frozen workload
		if err = x.box.Freeze(); err != nil {
			err = errors.Join(err, x.box.Thaw()) // it is tried again
			x.paused.Store(false)
		}
		x.proxy.Sever()
		if err == nil {
			x.tellUser(fmt.Sprintf("%s is paused, so this run is frozen; from another terminal: %s, or cordon revoke %s", s.Pause.Name(), s.Pause.ResumeLine(), x.row.ID), true)
		}
	case s.Pause == nil && x.paused.Load():
		x.paused.Store(false)
		return x.box.Thaw()
	}
	return err
}

// endIfPaused kills a paused run, which could handle a signal only by being let run.
func (x *Run) endIfPaused(by syscall.Signal) bool {
	if !x.paused.Load() {
		return false
	}
	x.endedBy.CompareAndSwap(0, int32(by))
	x.Kill()
	return true
}

func (x *Run) tellUser(text string, mustBeSeen bool) {
	if x.Purpose == ForGuest {
		x.state.Notify(x.secrets.Conceal(text))
	} else if x.Line != nil {
		x.relay.Tell(x.Line(x.secrets.Conceal(text)), mustBeSeen)
	}
}

func (x *Run) noteQuestion(a store.Action, _ proof.Review) {
	x.asked.Store(true)
	x.tellUser(notify.WaitingText(a), false)
	x.notifier.Notify(a, notify.WaitingText(a))
}

// watchUnknowns tells of the run's own writes of unknown outcome, and of those under its contract, which may be in
// its way. A sandbox of a gateway leaves that to the gateway's process.
func (x *Run) watchUnknowns() error {
	if x.Purpose != ForCommand {
		return nil
	}
	w := &notify.UnknownWatch{
		Store: x.state.Store, Notifier: x.notifier, Since: x.row.Started, Tell: func(text string) { x.tellUser(text, false) },
		Concerns: func(a *store.Action) bool {
			return a.Run == x.row.ID || x.gateway != nil && a.Service == x.gateway.Service
		},
	}
	stop := w.Start()
	x.stopWatching = func() {
		stop()
		if x.gateway != nil || x.asked.Load() { // any other run has stored no action
			w.Tell = func(text string) { x.state.Notify(x.secrets.Conceal(text)) }
			w.Look()
		}
	}
	return nil
}

func (x *Run) findNotifier() (err error) {
	if x.Purpose != forTarget {
		x.notifier, err = notify.NewNotifier(reach.SecretOptions(x.state, x.Contract, x.Place).Writable, func(text string) { x.tellUser(text, false) })
	}
	return err
}
