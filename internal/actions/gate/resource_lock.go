package gate

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	// lockWait is how long a write waits for others to the same resource.
	lockWait = 2 * time.Minute
	// freshFor is how long after a write became unknown others wait for it to be seen, before they are refused.
	freshFor = 5 * time.Second
)

func (ev *evaluation) lockResource(ctx context.Context) error {
	if ev.action.LockKey == nil {
		return nil
	}
	name, err := ev.action.LockKey()
	if err == nil {
		ev.entry.LockKey = name
		ev.unlock, err = LockResource(ctx, ev.gate.registry.store, name, func() error { return cmp.Or(ev.checkRetry(ctx), ev.checkLiveness(ctx)) })
	}
	if err != nil {
		return refusalFor("its turn to write did not come", err)
	}
	return ev.checkLiveness(ctx) // it may have waited long
}

// LockResource takes the lock on a resource once every earlier write to it has ended. While one of those may yet land,
// which would make a lie of what is observed now, the error is a *Refusal that names it.
// An error from goOn, which is asked whenever there is a delay, ends the wait.
func LockResource(ctx context.Context, s *store.Store, name string, goOn func() error) (release func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	for {
		if release, err = s.Peers.Lock(ctx, name); err != nil {
			return nil, err
		}
		earlier, err := unknownOn(s, name)
		if earlier == nil && err == nil {
			return release, nil
		}
		release() // for whoever reads that write back
		if err := cmp.Or(err, goOn(), ctx.Err()); err != nil {
			return nil, err
		} else if earlier.Recheck.IsZero() || time.Since(earlier.Ended).Abs() > freshFor {
			return nil, blockedBy(earlier)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// unknownOn returns a write whose outcome is unknown, or nil. The caller must hold the lock.
func unknownOn(s *store.Store, key string) (*store.Action, error) {
	var unsettled []*store.Action
	err := s.View(func(tx *store.Tx) (err error) {
		unsettled, err = tx.Unsettled(key)
		return err
	})
	for _, a := range unsettled {
		if a.Status == store.InFlight { // yet nobody held the lock
			if a, err = cutOff(s, a.ID); err != nil {
				return nil, err
			}
		}
		if a.Status == store.Unknown {
			return a, nil
		}
	}
	return nil, err
}

// checkUnblocked refuses a write while the outcome of another to the same thing is unknown.
func checkUnblocked(tx *store.Tx, a *store.Action) error {
	name := cmp.Or(a.LockKey, a.Subject)
	if name == "" {
		return nil
	}
	unsettled, err := tx.Unsettled(name)
	for _, earlier := range unsettled {
		if earlier.Status == store.Unknown {
			return blockedBy(earlier)
		}
	}
	return err
}

func blockedBy(a *store.Action) *Refusal {
	r := Refuse(policy.Unavailable, "action "+a.ID+", an earlier write to the same thing, may or may not have happened", "have an operator "+SettleHint(a.ID))
	if !a.Recheck.IsZero() {
		r.Decision.Fix = "try again once that is seen to have landed, or " + r.Decision.Fix
	}
	r.BlockedBy = a.ID
	return r
}

// noteBlocked has an approved action say what it waits for.
func (ev *evaluation) noteBlocked(err error) {
	refusal, ok := errors.AsType[*Refusal](err)
	if !ok || refusal.BlockedBy == ev.entry.BlockedBy {
		return
	}
	noted, err := revise(ev.gate.registry.store, ev.id, func(tx *store.Tx, a *store.Action) error {
		if !a.Approved() {
			return nil
		}
		a.BlockedBy, a.Message, a.Fix = refusal.BlockedBy, "it is approved, and waits: "+refusal.Decision.Reason, refusal.Decision.Fix
		return tx.Save(a)
	})
	if err == nil { // otherwise it is noted at the next try
		*ev.entry = *noted
	}
}

func (ev *evaluation) unlockResource() {
	if ev.unlock != nil {
		ev.unlock()
	}
}
