package gate

import (
	"context"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// repeatWindow is how long after a write an identical one with no key can be a retry.
const repeatWindow = 10 * time.Minute

func (ev *evaluation) checkRetry(context.Context) error {
	switch {
	case ev.waited():
		return nil
	case ev.entry == nil || ev.entry.Claim == nil:
		if ev.action.NeedsClaim {
			return Refuse(policy.IdempotencyRequired, "a write needs an idempotency key", "send one as idempotency_key, and the same one with each retry")
		}
		return nil
	case ev.action.LockKey == nil: // nothing is sent before the claim is checked where it is stored
		return nil
	}
	return ev.gate.registry.store.View(func(tx *store.Tx) error {
		_, err := ev.findTwin(tx)
		return err
	})
}

// findTwin fails if another action has this one's claim. It returns one whose claim has lapsed.
func (ev *evaluation) findTwin(tx *store.Tx) (lapsed *store.Action, err error) {
	if ev.entry.Claim == nil || ev.entry.Version > 0 {
		return nil, nil
	}
	other, err := tx.Claimant(ev.entry.Claim)
	if other == nil {
		return nil, err
	}
	if ev.entry.Keyless {
		if over, err := isHistory(tx, other); over || err != nil {
			return other, err
		}
	}
	if other.Run != ev.entry.Run { // a run that is over learns nothing of later ones
		if err := ev.checkStanding(tx); err != nil {
			return nil, err
		}
	}
	if other.Content != ev.entry.Content && ev.entry.Keyless {
		return nil, Refuse(policy.IdempotencyConflict, "this repeats action "+other.ID+" with another budget", "repeat it as it was, or pass a fresh idempotency key for a new call")
	} else if other.Content != ev.entry.Content {
		return nil, Refuse(policy.IdempotencyConflict, "this idempotency key was used for another call, action "+other.ID, "use a fresh key for each new call")
	}
	ev.attached = other
	return nil, errAttached
}

// isHistory reports whether a write that is identical to this one, and has no key, is a new one.
func isHistory(tx *store.Tx, earlier *store.Action) (bool, error) {
	switch status := earlier.Status; {
	case status == store.Pending || status == store.Unknown:
		return false, nil
	case status == store.NoEffect || status.Final() && time.Since(earlier.Ended) > repeatWindow:
		return true, nil
	case earlier.Started.IsZero(): // a reviewer denied it, or none answered
		return false, nil
	}
	latest, err := tx.LatestWrite(earlier.Caller)
	return latest != "" && latest != earlier.ID, err
}

// noteSent keeps the order of a caller's writes, from the first that has no key.
func noteSent(tx *store.Tx, a *store.Action) error {
	switch {
	case a.Caller == "":
		return nil
	case a.Keyless:
		return tx.NoteWrite(a.Caller, a.ID)
	}
	return tx.FollowWrite(a.Caller, a.ID)
}

// take saves an entry that has a claim, which an earlier action may have to give up.
func take(tx *store.Tx, e, lapsed *store.Action) error {
	if lapsed != nil {
		lapsed.Claim = nil
		if err := tx.Save(lapsed); err != nil {
			return err
		}
	}
	return tx.Save(e)
}

func (ev *evaluation) attach() (Result, error) {
	a := ev.attached
	// The log fails for good if it loses this, and then refuses what follows.
	_ = ev.gate.log.Append(proof.Event{Kind: proof.KindRetry, Action: a.ID, Type: a.Type, Actor: ev.actor(), Resource: a.Resource})
	return Result{ID: a.ID, Decision: decisionOf(a), Outcome: string(a.Status), Entry: a, Attached: true}, nil
}
