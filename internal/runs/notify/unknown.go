package notify

import (
	"context"
	"fmt"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/base/wait"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	lookForUnknownsEvery = time.Second
	// mostUnknownsNamed keeps a target that is down from filling the terminal.
	mostUnknownsNamed = 10
)

// An UnknownWatch tells a person, once, of each write whose outcome is unknown. It reads
// the store, so it also finds those that a crash has left, or that another process made.
type UnknownWatch struct {
	Store    *store.Store
	Concerns func(*store.Action) bool
	Tell     func(text string)
	Notifier *Notifier
	Since    time.Time // writes that became unknown before this are shown, and do not run the user's command
	seen     map[string]bool
}

func (w *UnknownWatch) Start() (stop func()) {
	return statedir.InBackground(func(ctx context.Context) {
		for wait.For(ctx, lookForUnknownsEvery) {
			w.Look()
		}
	})
}

// Look says nothing of a store that fails: the gateway does, and the next look tries again.
func (w *UnknownWatch) Look() {
	ids, err := w.Store.UnknownIDs()
	if err != nil {
		return
	}
	seen, found := make(map[string]bool, len(ids)), 0
	for _, id := range ids {
		if w.seen[id] {
			seen[id] = true
			continue
		}
		a, err := w.Store.Action(id)
		if err != nil {
			continue
		}
		seen[id] = true
		if a.Status != store.Unknown || !w.Concerns(a) {
			continue
		}
		found++
		if found <= mostUnknownsNamed {
			w.report(a)
		}
	}
	w.seen = seen
	if found > mostUnknownsNamed {
		w.Tell(fmt.Sprintf("the outcome of %d more is unknown; list them with: cordon approvals", found-mostUnknownsNamed))
	}
}

func (w *UnknownWatch) report(a *store.Action) {
	text := "the outcome of " + shownResource(a) + " is unknown; " + gate.SettleHint(a.ID)
	w.Tell(text)
	if !a.Ended.Before(w.Since) {
		w.Notifier.Notify(*a, text)
	}
}
