package gate

import (
	"errors"
	"time"

	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// owe has a write tried until the store takes it.
func (k *Keeper) owe(write func() error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.owed = append(k.owed, write)
}

func (k *Keeper) payOwed() {
	k.mu.Lock()
	owed := k.owed
	k.owed = nil
	k.mu.Unlock()
	for _, write := range owed {
		if err := write(); err != nil && !errors.Is(err, store.ErrNoAction) {
			k.owe(write)
		}
	}
}

// recordLate stores an outcome that could not be stored when it was learned. It
// replaces the guess of whoever took the action for cut off, and nothing else.
func (p *passage) recordLate(ended store.Action) error {
	draft, err := p.gate.log.Draft(outcomeEvent(&ended))
	if err != nil {
		return err
	}
	_, err = revise(p.gate.keeper.store, p.id, func(tx *store.Tx, a *store.Action) error {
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
	p.gate.keeper.wake(p.id)
	return err
}

// recordOrCutOff leaves no action running because the store will never take its outcome.
func (p *passage) recordOrCutOff(ended store.Action) error {
	err := p.recordLate(ended)
	if err != nil && !errors.Is(err, store.ErrUnreachable) {
		_, err = cutOff(p.gate.keeper.store, p.id)
	}
	return err
}

// disavow takes back an admission or a question whose commit had no answer. Its
// caller is refused and nothing is sent, so if it was stored, its key and charges are freed.
func (p *passage) disavow(a store.Action) {
	k := p.gate.keeper
	why := Refuse(policy.Unavailable, "the database was lost as it was recorded, and nothing ran", "send it again")
	switch a.Status {
	case store.InFlight:
		a.Status, a.Claim, a.Ended = store.Rejected, nil, time.Now()
		a.Code, a.Message, a.Fix = string(why.Decision.Code), why.Decision.Reason, why.Decision.Fix
		k.owe(func() error { return p.recordLate(a) })
	case store.Pending:
		k.owe(func() error {
			_, err := lapse(k.store, a.ID, func(*store.Tx, *store.Action) (*Refusal, error) { return why, nil })
			return err
		})
	}
}
