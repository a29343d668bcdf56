package supervisor

import (
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/notify"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/store"
)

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
