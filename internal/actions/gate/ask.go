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
func (p *passage) seekApproval(ctx context.Context) error {
	if p.waited() || !p.asked {
		return nil
	} else if p.action.Describe == nil {
		return Refuse(policy.ApprovalRequired, "this action needs an approval, and there is nobody to ask", "")
	}
	p.leaveTurn()
	review, err := p.action.Describe(ctx)
	if err != nil {
		return refusalFor("it could not be put to a reviewer", err)
	}
	g, terms := p.gate, p.action.Terms
	question := store.Question{Reviewers: terms.Reviewers, Count: max(1, terms.Count), Production: terms.Production, Confined: g.id.Confined}
	proposal := &review.Proposal
	proposal.Type, proposal.Actor, proposal.Resource = p.action.Type, g.id.Actor, p.action.Resource
	proposal.Rules = cmp.Or(proposal.Rules, g.id.ContractDigest)
	question.Held = p.entry == nil
	if question.Held {
		p.adopt(&store.Action{Worker: g.keeper.worker.ID, Contract: p.action.ContractDigest, Salt: proof.NewSalt()})
	}
	proposal.Salt = p.entry.Salt
	p.entry.Digest, p.action.Durable = proposal.Digest(), true
	if err := p.park(question, &review); err != nil {
		return err
	}
	g.mu.Lock()
	tell := g.onAsk
	g.mu.Unlock()
	if tell != nil {
		tell(*p.entry, review)
	}
	return errParked
}

func (p *passage) park(question store.Question, review *proof.Review) error {
	next := *p.entry
	next.Status, next.Question = store.Pending, &question
	next.Code, next.Message = string(policy.ApprovalRequired), "it waits for a reviewer, and nothing has run"
	if limit := time.Now().Add(cmp.Or(p.action.Terms.Expires, heldFor)); next.Expires.IsZero() || limit.Before(next.Expires) {
		next.Expires = limit
	}
	e := p.actionEvent(policy.Ask)
	question.Resource = p.gate.log.Conceal(next.Resource)
	e.Code, e.Outcome = next.Code, string(next.Status)
	e.Detail["approvals"], e.Detail["expires"] = question.Count, next.Expires.UTC()
	if len(question.Reviewers) > 0 {
		e.Detail["reviewers"] = question.Reviewers
	}
	if question.Production {
		e.Detail["production"] = true
	}
	return p.transact(&next, func(tx *store.Tx) error {
		lapsed, err := p.findTwin(tx)
		if err == nil {
			err = errors.Join(p.checkStanding(tx), checkRoom(tx, next.Run))
		}
		if err == nil {
			err = checkWay(tx, &next)
		}
		if err == nil { // nobody is asked about what the budget rules out
			review.Costs, err = p.afford(tx)
		}
		if err == nil {
			question.Review, err = tx.Attach(review.Encode())
		}
		if err != nil {
			return err
		}
		e.Detail["review"] = question.Review
		draft, err := p.gate.log.Draft(e)
		if err != nil {
			return err
		}
		return errors.Join(take(tx, &next, lapsed), tx.Add(next.Run, draft))
	})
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
func (p *passage) waitsHere(err error) bool {
	return p.waited() && p.entry.Question.Held && (errors.Is(err, errParked) || errors.Is(err, store.ErrChanged) || isPause(err))
}

// mayWaitOn reports whether an approved action stays in the queue, as what stopped it will pass.
func (p *passage) mayWaitOn(err error) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return p.waited() && !p.entry.Question.Held && (!ok || isPause(err) || refusal.Decision.Code == policy.Unavailable || p.gate.isClosed())
}

func (p *passage) awaitApproval(ctx context.Context) error {
	g := p.gate
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-g.closing:
			cancel()
		case <-ctx.Done():
		}
	}()
	a, err := g.keeper.Await(ctx, p.id, func(a *store.Action) bool { return a.Status.Final() || a.Approved() && !isPause(g.Live(false)) })
	if err == nil && ctx.Err() != nil {
		a, err = lapse(g.keeper.store, p.id, func(*store.Tx, *store.Action) (*Refusal, error) {
			return Refuse(policy.Expired, "the request was withdrawn while it waited", ""), nil
		})
	}
	if err != nil {
		return refusalFor("the approval queue could not be read", err)
	}
	p.entry = a
	if a.Status.Final() {
		return errClosed
	}
	return nil
}
