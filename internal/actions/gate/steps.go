package gate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// A passage is one action on its way through the gate.
type passage struct {
	gate   *Gate
	action Action
	id     string
	entry  *store.Action // nil unless the action is kept in the store

	allowed  policy.Decision // what Policy said, unless it denied
	asked    bool            // Policy or Conditions wants an approval
	queued   bool            // its admission waits in the log for the database to come back
	charges  []Charge
	turn     func()        // gives the turn back
	attached *store.Action // the earlier action that this one repeats
}

func newPassage(g *Gate, a Action) *passage {
	p := &passage{gate: g, action: a, entry: a.Entry}
	if p.entry != nil && p.entry.ID != "" {
		p.id = p.entry.ID
	} else {
		p.id = newActionID()
		if p.entry != nil {
			p.adopt(p.entry)
		}
	}
	p.action.ContractDigest = cmp.Or(a.ContractDigest, g.id.ContractDigest)
	if p.entry != nil {
		p.entry.Contract = p.action.ContractDigest
	}
	return p
}

func (p *passage) adopt(e *store.Action) {
	e.ID, e.Run, e.Actor, e.Created = p.id, p.gate.id.Run, p.gate.id.Actor, time.Now()
	e.Type, e.Resource, p.entry = p.action.Type, clip(p.action.Resource), e
}

// waited reports whether the action has been through the approval queue.
func (p *passage) waited() bool { return p.entry != nil && p.entry.Status == store.Pending }

// steps are all that comes before the effect. The first error ends them. An
// approved action takes them a second time, and so is observed again.
var steps = [...]func(*passage, context.Context) error{
	(*passage).checkIdentity,
	(*passage).checkRetry, // before liveness, so that a paused agent can learn what it had done
	(*passage).checkLiveness,
	(*passage).checkPolicy,
	(*passage).prepare,
	(*passage).takeTurn,
	(*passage).observe, // after checkPolicy, because even a lookup can carry data out
	(*passage).checkDigest,
	(*passage).checkConditions,
	(*passage).price,
	(*passage).seekApproval,
	(*passage).admit,
}

func (p *passage) decide(ctx context.Context) error {
	for _, step := range steps {
		if err := step(p, ctx); err != nil {
			return err
		}
	}
	return nil
}

func (p *passage) checkIdentity(context.Context) error {
	if p.gate.id.Run == "" || p.entry != nil && p.entry.Run != p.gate.id.Run {
		return Refuse(policy.Unauthenticated, "the action belongs to no run", "")
	}
	return nil
}

func (p *passage) checkPolicy(context.Context) error {
	if p.action.Policy != nil {
		p.allowed = p.action.Policy()
	}
	p.asked = false
	return p.heed(p.allowed)
}

func (p *passage) heed(d policy.Decision) error {
	p.asked = p.asked || d.Verdict == policy.Ask
	if d.Verdict == policy.Ask || d.Allowed() {
		return nil
	}
	return denial(d)
}

func (p *passage) prepare(ctx context.Context) error { return p.learn(ctx, p.action.Prepare) }
func (p *passage) observe(ctx context.Context) error { return p.learn(ctx, p.action.Observe) }

func (p *passage) learn(ctx context.Context, step func(context.Context) error) error {
	if step == nil {
		return nil
	}
	if err := step(ctx); err != nil {
		return refusalFor(p.action.Resource+" could not be checked", err)
	}
	return nil
}

func (p *passage) checkDigest(context.Context) error {
	if p.action.Digest == nil {
		return nil
	}
	digest, err := p.action.Digest()
	switch {
	case p.waited() && (err != nil || digest != p.entry.Digest):
		return stale("the state that was observed, or the tool's rules, changed after it was proposed")
	case err != nil:
		return Refuse(policy.PolicyDenied, err.Error(), "")
	}
	p.entry.Digest = digest
	return nil
}

func stale(why string) *Refusal {
	return Refuse(policy.ApprovalStale, "the approval no longer fits: "+why, "propose it again, with a fresh idempotency key")
}

func (p *passage) checkConditions(context.Context) error {
	if p.action.Conditions == nil {
		return nil
	}
	return p.heed(p.action.Conditions())
}

// price only works the charges out. They are held against the budgets where they are stored.
func (p *passage) price(context.Context) error {
	if p.action.Cost == nil {
		return nil
	}
	charges, d := p.action.Cost()
	if !d.Allowed() {
		return denial(d)
	}
	amounts := make(map[string]int64, len(charges))
	for _, c := range charges {
		amounts[c.Unit] = c.Amount
		if c.Amount < 0 {
			return Refuse(policy.InvalidAmount, "the cost in "+c.Unit+" is negative", "")
		}
	}
	if p.waited() && !maps.Equal(amounts, p.entry.Charges) {
		return stale("it would cost another amount now")
	}
	p.charges, p.entry.Charges = charges, amounts
	return nil
}

func (p *passage) act(ctx context.Context) (Result, error) {
	// It counts as in flight before the last check, so that a pause either stops it or waits for it.
	ctx, done := p.gate.beginEffect(ctx, p)
	defer done()
	var outcome string
	err := p.checkLiveness(ctx) // recording can block, and the run may have been stopped meanwhile
	if err == nil && p.action.Act != nil {
		outcome, err = p.action.Act(ctx)
	}
	if refusal, ok := err.(*Refusal); ok { //nolint:errorlint // one that is wrapped was another action's
		return p.refuse(refusal, p.conclude(Rejected, refusal.Decision))
	}
	if p.action.ReadBack != nil {
		outcome, err = p.action.ReadBack(context.WithoutCancel(ctx), outcome, err)
	}
	fallback, said := Executed, policy.Decision{}
	if err != nil {
		fallback, said.Reason = Failed, err.Error()
	}
	if outcome == "" {
		outcome = fallback
	}
	if p.action.Durable || err != nil || p.entry != nil {
		if logErr := p.conclude(outcome, said); logErr != nil {
			err = errors.Join(err, fmt.Errorf("record the outcome %q: %w", outcome, logErr))
		}
	}
	return Result{ID: p.id, Decision: policy.Allowing(p.allowed.Rule), Outcome: outcome, Entry: p.entry}, err
}

// stop ends a passage that did not come to its effect.
func (p *passage) stop(err error) (Result, error) {
	switch {
	case errors.Is(err, errAttached):
		return p.attach()
	case errors.Is(err, errParked), errors.Is(err, store.ErrChanged), p.mayWaitOn(err):
		p.noteBlocked(err)
		return Result{ID: p.id, Decision: decisionOf(p.entry), Outcome: string(store.Pending), Entry: p.entry}, nil
	case errors.Is(err, errClosed): // whoever closed it has recorded that
		return p.refuse(denial(decisionOf(p.entry)), nil)
	}
	refusal := refusalFor("the action could not be recorded", err)
	if p.queued {
		return p.refuse(refusal, p.conclude(Rejected, refusal.Decision))
	}
	logErr := p.recordDenial(refusal)
	if errors.Is(logErr, errAttached) { // its twin got in first, and may be the very reason for the refusal
		return p.attach()
	}
	return p.refuse(refusal, logErr)
}

// refuse ends a passage. logErr is why the refusal is not on record, if it is not.
func (p *passage) refuse(refusal *Refusal, logErr error) (Result, error) {
	if logErr != nil && !errors.Is(refusal.cause, logErr) {
		refusal.cause = errors.Join(refusal.cause, logErr)
	}
	p.gate.refusals.add(Refused{Type: p.action.Type, Resource: clip(p.action.Resource), Decision: refusal.Decision})
	return Result{ID: p.id, Decision: refusal.Decision, Outcome: Rejected, Entry: p.entry}, refusal
}

func decisionOf(a *store.Action) policy.Decision {
	d := policy.Denying(policy.Code(a.Code), a.Message, a.Fix)
	if a.Status == store.Pending {
		d.Verdict = policy.Ask
	}
	return d
}
