package gate

import (
	"context"
	"errors"
	"fmt"

	"github.com/cordon-run/cordon/internal/policy"
)

// A passage is one action on its way through the gate.
type passage struct {
	gate    *Gate
	action  Action
	id      string
	allowed policy.Decision // what Policy said, once it has allowed
}

// steps are the checks before the record. The first refusal ends them.
var steps = [...]func(*passage, context.Context) *Refusal{
	(*passage).checkIdentity,
	(*passage).checkLiveness,
	(*passage).checkPolicy,
	(*passage).observe, // after checkPolicy, because even a lookup can carry data out
	(*passage).checkConditions,
}

func (p *passage) decide(ctx context.Context) *Refusal {
	for _, step := range steps {
		if refusal := step(p, ctx); refusal != nil {
			return refusal
		}
	}
	return nil
}

func (p *passage) checkIdentity(context.Context) *Refusal {
	if p.gate.id.Run == "" {
		return judge(policy.Denying(policy.Unauthenticated, "the action belongs to no run", ""))
	}
	return nil
}

func (p *passage) checkLiveness(ctx context.Context) *Refusal {
	if p.gate.isClosed() {
		return judge(policy.Denying(policy.Expired, "the run has ended", ""))
	}
	if err := ctx.Err(); err != nil {
		return &Refusal{Decision: policy.Denying(policy.Expired, "the request was withdrawn or timed out", ""), cause: err}
	}
	if err := p.gate.log.Err(); err != nil {
		return unavailable("the run's log has failed", err)
	}
	return nil
}

func (p *passage) checkPolicy(context.Context) *Refusal {
	if p.action.Policy == nil {
		return judge(policy.Decision{})
	}
	p.allowed = p.action.Policy()
	return judge(p.allowed)
}

func (p *passage) observe(ctx context.Context) *Refusal {
	if p.action.Observe == nil {
		return nil
	}
	if err := p.action.Observe(ctx); err != nil {
		return unavailable(p.action.Resource+" could not be checked", err)
	}
	return nil
}

func (p *passage) checkConditions(context.Context) *Refusal {
	if p.action.Conditions == nil {
		return nil
	}
	return judge(p.action.Conditions())
}

func (p *passage) act(ctx context.Context) (Result, error) {
	var outcome, message string
	var err error
	if p.action.Act != nil {
		outcome, err = p.action.Act(ctx)
	}
	fallback := Executed
	if err != nil {
		fallback, message = Failed, err.Error()
	}
	if outcome == "" {
		outcome = fallback
	}
	if p.action.Durable || err != nil {
		if logErr := p.recordOutcome(outcome, "", message); logErr != nil {
			err = errors.Join(err, fmt.Errorf("record the outcome %q: %w", outcome, logErr))
		}
	}
	return Result{ID: p.id, Decision: p.allowed, Outcome: outcome}, err
}

// refuse ends a passage. logErr is why the refusal is not on record, if it is not.
func (p *passage) refuse(refusal *Refusal, logErr error) (Result, error) {
	if logErr != nil && !errors.Is(refusal.cause, logErr) {
		refusal.cause = errors.Join(refusal.cause, logErr)
	}
	p.gate.refusals.add(Refused{Type: p.action.Type, Resource: clip(p.action.Resource), Decision: refusal.Decision})
	return Result{ID: p.id, Decision: refusal.Decision, Outcome: Rejected}, refusal
}
