package gate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	// MaxPending is how many of a run's actions may wait at once.
	MaxPending = 200
	// heldFor is how long a connection or a request waits for a reviewer.
	heldFor = time.Hour
)

// seekApproval puts the action in the queue, unless it needs no approval or has been there.
func (ev *evaluation) seekApproval(ctx context.Context) error {
	if ev.waited() || !ev.asked {
		return nil
	} else if ev.action.Describe == nil {
		return Refuse(policy.ApprovalRequired, "this action needs an approval, and there is nobody to ask", "")
	}
	ev.unlockResource()
	review, err := ev.action.Describe(ctx)
	if err != nil {
		return refusalFor("it could not be put to a reviewer", err)
	}
	g, terms := ev.gate, ev.action.Terms
	question := store.Question{Reviewers: terms.Reviewers, Count: max(1, terms.Count), Production: terms.Production, Confined: g.id.Confined}
	proposal := &review.Proposal
	proposal.Type, proposal.Actor, proposal.Resource = ev.kind.name, g.id.Actor, ev.action.Resource
	proposal.Rules = cmp.Or(proposal.Rules, g.id.ContractDigest)
	question.Held = ev.entry == nil
	if question.Held {
		ev.adopt(&store.Action{Worker: g.registry.worker.ID, Contract: ev.action.ContractDigest, Salt: proof.NewSalt()})
	}
	proposal.Salt = ev.entry.Salt
	ev.entry.Digest, ev.action.Durable = proposal.Digest(), true
	if err := ev.enqueue(question, &review); err != nil {
		return err
	}
	g.mu.Lock()
	tell := g.onAsk
	g.mu.Unlock()
	if tell != nil {
		tell(*ev.entry, review)
	}
	return errPending
}

func (ev *evaluation) enqueue(question store.Question, review *proof.Review) error {
	next := *ev.entry
	next.Status, next.Question = store.Pending, &question
	next.Code, next.Message = string(policy.ApprovalRequired), "it waits for a reviewer, and nothing has run"
	if limit := time.Now().Add(cmp.Or(ev.action.Terms.Expires, heldFor)); ev.openEnded || next.Expires.IsZero() || limit.Before(next.Expires) {
		next.Expires = limit
	}
	e := ev.actionEvent(policy.Ask)
	question.Resource = ev.gate.log.Conceal(next.Resource)
	e.Code, e.Outcome = next.Code, string(next.Status)
	e.Detail["approvals"], e.Detail["expires"] = question.Count, next.Expires.UTC()
	if len(question.Reviewers) > 0 {
		e.Detail["reviewers"] = question.Reviewers
	}
	if question.Production {
		e.Detail["production"] = true
	}
	return ev.transact(&next, func(tx *store.Tx) error {
		lapsed, err := ev.findTwin(tx)
		if err == nil {
			err = errors.Join(ev.checkStanding(tx), checkRoom(tx, next.Run))
		}
		if err == nil {
			err = checkUnblocked(tx, &next)
		}
		if err == nil { // nobody is asked about what the budget rules out
			review.Costs, err = ev.afford(tx)
		}
		if err == nil {
			question.Review, err = tx.Attach(review.Encode())
		}
		if err != nil {
			return err
		}
		e.Detail["review"] = question.Review
		draft, err := ev.gate.log.Draft(e)
		if err != nil {
			return err
		}
		return errors.Join(take(tx, &next, lapsed), tx.Add(next.Run, draft))
	}, store.AttachLock())
}

// Review returns what reviewers are shown, if that is of the very proposal that a signature would cover.
func Review(s *store.Store, a *store.Action) (review proof.Review, err error) {
	raw, err := s.Attachment(a.Question.Review)
	if err == nil {
		review, err = proof.ParseReview(raw, a.Digest)
	}
	if err != nil {
		return review, fmt.Errorf("the review of action %s: %w", a.ID, err)
	}
	return review, nil
}

func checkRoom(tx *store.Tx, run string) error {
	waiting, err := tx.CountPending(run)
	if err == nil && waiting >= MaxPending {
		return Refuse(policy.RateLimited, fmt.Sprintf("%d of this run's actions already wait for a reviewer", MaxPending), "wait until some are decided")
	}
	return err
}

// waitsHere reports whether Do itself waits for the action, as somebody holds a connection open for it.
func (ev *evaluation) waitsHere(err error) bool {
	return ev.waited() && ev.entry.Question.Held && (errors.Is(err, errPending) || errors.Is(err, store.ErrChanged) || IsPause(err))
}

// mayWaitOn reports whether an approved action stays in the queue, as what stopped it will pass.
func (ev *evaluation) mayWaitOn(err error) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return ev.waited() && !ev.entry.Question.Held && (!ok || IsPause(err) || refusal.Decision.Code == policy.Unavailable || ev.gate.isClosed())
}

func (ev *evaluation) awaitApproval(ctx context.Context) error {
	g := ev.gate
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-g.closing:
			cancel()
		case <-ctx.Done():
		}
	}()
	a, err := g.registry.Await(ctx, ev.id, func(a *store.Action) bool { return a.Status.Final() || a.Approved() && !IsPause(g.Live()) })
	if err == nil && ctx.Err() != nil {
		a, err = lapse(g.registry.store, ev.id, func(*store.Tx, *store.Action) (*Refusal, error) {
			return Refuse(policy.Expired, "the request was withdrawn while it waited", ""), nil
		})
	}
	if err != nil {
		return refusalFor("the approval queue could not be read", err)
	}
	ev.entry = a
	if a.Status.Final() {
		return errClosed
	}
	return nil
}
