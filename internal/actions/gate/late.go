package gate

import (
	"errors"
	"time"

	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// retryLater has a write tried until the store takes it.
func (k *Registry) retryLater(write func() error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.unwritten = append(k.unwritten, write)
}

func (k *Registry) retryWrites() {
	k.mu.Lock()
	unwritten := k.unwritten
	k.unwritten = nil
	k.mu.Unlock()
	for _, write := range unwritten {
		if err := write(); err != nil && !errors.Is(err, store.ErrNoAction) {
			k.retryLater(write)
		}
	}
}

// recordLate stores an outcome that could not be stored when it was learned. It
// replaces the guess of whoever took the action for cut off, and nothing else.
func (ev *evaluation) recordLate(ended store.Action) error {
	draft, err := ev.gate.log.Draft(outcomeEvent(&ended))
	if err != nil {
		return err
	}
	_, err = revise(ev.gate.registry.store, ev.id, func(tx *store.Tx, a *store.Action) error {
		guessed := a.Status == store.Unknown && !a.Ended.Equal(ended.Ended) && a.Undo == nil
		if a.Worker != ended.Worker || !a.Started.Equal(ended.Started) || a.Status != store.InFlight && !guessed {
			return nil
		}
		ended.Version = a.Version
		if a.Claim == nil {
			ended.Claim = nil
		}
		if err := end(tx, &ended); err != nil {
			return err
		}
		return tx.Add(a.Run, draft)
	})
	ev.gate.registry.wake(ev.id)
	return err
}

// recordOrCutOff leaves no action running because the store will never take its outcome.
func (ev *evaluation) recordOrCutOff(ended store.Action) error {
	err := ev.recordLate(ended)
	if err != nil && !errors.Is(err, sqldb.ErrUnreachable) {
		_, err = cutOff(ev.gate.registry.store, ev.id)
	}
	return err
}

// retract takes back an admission or a question whose commit had no answer. Its
// caller is refused and nothing is sent, so if it was stored, its key and charges are freed.
func (ev *evaluation) retract(a store.Action) {
	k := ev.gate.registry
	why := Refuse(policy.Unavailable, "the database was lost as it was recorded, and nothing ran", "send it again")
	switch a.Status {
	case store.InFlight:
		a.Status, a.Claim, a.Ended = store.Rejected, nil, time.Now()
		a.Code, a.Message, a.Fix = string(why.Decision.Code), why.Decision.Reason, why.Decision.Fix
		k.retryLater(func() error { return ev.recordLate(a) })
	case store.Pending:
		k.retryLater(func() error {
			_, err := lapse(k.store, a.ID, func(*store.Tx, *store.Action) (*Refusal, error) { return why, nil })
			return err
		})
	}
}
