package gate

import (
	"context"
	"time"

	"github.com/cordon-run/cordon/internal/policy"
	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/store"
)

func (p *passage) checkRetry(context.Context) error {
	switch {
	case p.waited():
		return nil
	case p.entry == nil || p.entry.Claim == nil:
		if p.action.Retry.Required {
			return Refuse(policy.IdempotencyRequired, "a write needs an idempotency key", "send one as idempotency_key, and the same one with each retry")
		}
		return nil
	case p.action.Turn == nil: // nothing is sent before the claim is checked where it is stored
		return nil
	}
	return p.gate.keeper.store.View(func(tx *store.Tx) error {
		_, err := p.findTwin(tx)
		return err
	})
}

// findTwin fails if another action has this one's claim. It returns one whose claim has lapsed.
func (p *passage) findTwin(tx *store.Tx) (lapsed *store.Action, err error) {
	if p.entry.Claim == nil || p.entry.Version > 0 {
		return nil, nil
	}
	other, err := tx.Claimant(p.entry.Claim)
	if other == nil {
		return nil, err
	}
	if window := p.action.Retry.Window; window > 0 && other.Status.Final() && other.Status != store.Unknown && time.Since(other.Ended) > window {
		return other, nil
	}
	if other.Run != p.entry.Run { // a run that is over learns nothing of later ones
		if err := p.checkStanding(tx); err != nil {
			return nil, err
		}
	}
	if other.Content != p.entry.Content {
		return nil, Refuse(policy.IdempotencyConflict, "this idempotency key was used for another call, action "+other.ID, "use a fresh key for each new call")
	}
	p.attached = other
	return nil, errAttached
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

func (p *passage) attach() (Result, error) {
	a := p.attached
	// The log fails for good if it loses this, and then refuses what follows.
	_ = p.gate.log.Append(proof.Event{Kind: proof.KindRetry, Action: a.ID, Type: a.Type, Actor: p.actor(), Resource: a.Resource})
	return Result{ID: a.ID, Decision: decisionOf(a), Outcome: string(a.Status), Entry: a, Attached: true}, nil
}
