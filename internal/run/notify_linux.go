package run

import (
	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/store"
)

func (x *session) tell(text string, mustBeSeen bool) {
	if x.hand != "" {
		x.site.Notify(x.secrets.Conceal(text))
	} else if x.Line != nil {
		x.relay.Tell(x.Line(x.secrets.Conceal(text)), mustBeSeen)
	}
}

func (x *session) noteQuestion(a store.Action, _ proof.Review) {
	x.asked.Store(true)
	x.tell(waitingText(a), false)
	x.notifier.notify(a, waitingText(a))
}

// watchUnknowns tells of the run's own writes of unknown outcome, and of those under its contract, which may be in
// its way. A sandbox of a gateway leaves that to the gateway's process.
func (x *session) watchUnknowns() error {
	if x.hand != "" || x.row.Kind != store.Command {
		return nil
	}
	w := &unknownWatch{
		store: x.site.Store, notifier: x.notifier, since: x.row.Started, tell: func(text string) { x.tell(text, false) },
		concerns: func(a *store.Action) bool {
			return a.Run == x.row.ID || x.gateway != nil && a.Service == x.gateway.Service
		},
	}
	stop := w.start()
	x.stopWatching = func() {
		stop()
		if x.gateway != nil || x.asked.Load() { // any other run has stored no action
			w.tell = func(text string) { x.site.Notify(x.secrets.Conceal(text)) }
			w.look()
		}
	}
	return nil
}

func (x *session) findNotifier() (err error) {
	if x.row.Kind == store.Command {
		x.notifier, err = newNotifier(x.site.secretOptions(x.Contract, x.Place).Writable, func(text string) { x.tell(text, false) })
	}
	return err
}
