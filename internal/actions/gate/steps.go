package gate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// startWithin is the expiry of a request that gives none, unless it is put to a reviewer.
const startWithin = 15 * time.Minute

// An evaluation is one action on its way through the gate.
type evaluation struct {
	gate   *Gate
	action Action
	kind   kindInfo
	exempt exemption // what does not stop its principal
	id     string
	entry  *store.Action // nil unless the action is kept in the store

	allowed   policy.Decision // what the kind said, unless it denied
	asked     bool            // the kind or Conditions wants an approval
	queued    bool            // its admission waits in the log for the database to come back
	openEnded bool            // its proposer gave no expiry, so the gate chooses one
	charges   []Charge
	hold      *Hold
	unlock    func()        // set while it holds the lock on its resource
	acting    atomic.Bool   // Act is running, so its Permit holds
	attached  *store.Action // the earlier action that this one repeats
}

func newEvaluation(g *Gate, a Action) *evaluation {
	ev := &evaluation{gate: g, action: a, entry: a.Entry, kind: kindNamed(a.Type())}
	ev.exempt = ev.kind.exemptions(a.By)
	if ev.entry != nil && ev.entry.ID != "" {
		ev.id = ev.entry.ID
	} else {
		ev.id = newActionID()
		if ev.entry != nil {
			ev.adopt(ev.entry)
			ev.openEnded = ev.entry.Expires.IsZero()
			ev.entry.Expires = cmp.Or(ev.entry.Expires, ev.entry.Created.Add(startWithin))
		}
	}
	ev.action.ContractDigest = cmp.Or(a.ContractDigest, g.id.ContractDigest)
	if ev.entry != nil {
		ev.entry.Contract = ev.action.ContractDigest
	}
	return ev
}

func (ev *evaluation) adopt(e *store.Action) {
	e.ID, e.Run, e.Actor, e.Created = ev.id, ev.gate.id.Run, ev.gate.id.Actor, time.Now()
	e.Type, e.Resource, ev.entry = ev.kind.name, clip(ev.action.Resource), e
}

// waited reports whether the action has been through the approval queue.
func (ev *evaluation) waited() bool { return ev.entry != nil && ev.entry.Status == store.Pending }

// steps are all that comes before the effect. The first error ends them. An
// approved action takes them a second time, and so is observed again.
var steps = [...]func(*evaluation, context.Context) error{
	(*evaluation).checkIdentity,
	(*evaluation).checkRetry, // before liveness, so that a paused agent can learn what it had done
	(*evaluation).checkLiveness,
	(*evaluation).checkPolicy,
	(*evaluation).validate,
	(*evaluation).prepare,
	(*evaluation).lockResource,
	(*evaluation).observe, // after checkPolicy, because even a lookup can carry data out
	(*evaluation).checkDigest,
	(*evaluation).checkConditions,
	(*evaluation).price,
	(*evaluation).seekApproval,
	(*evaluation).setAside,
	(*evaluation).admit,
}

func (ev *evaluation) decide(ctx context.Context) error {
	for _, step := range steps {
		if err := step(ev, ctx); err != nil {
			return err
		}
	}
	return nil
}

func (ev *evaluation) checkIdentity(context.Context) error {
	if ev.gate.id.Run == "" || ev.entry != nil && ev.entry.Run != ev.gate.id.Run {
		return Refuse(policy.Unauthenticated, "the action belongs to no run", "")
	} else if ev.action.By.role == 0 {
		return Refuse(policy.Unauthenticated, "the action is on nobody's behalf", "")
	}
	return nil
}

func (ev *evaluation) checkPolicy(context.Context) error {
	if ev.kind.roles&ev.action.By.role == 0 {
		return denial(policy.Decision{})
	}
	ev.allowed, ev.asked = ev.action.Kind.Decide(), false
	return ev.noteDecision(ev.allowed)
}

func (ev *evaluation) noteDecision(d policy.Decision) error {
	ev.asked = ev.asked || d.Verdict == policy.Ask
	if d.Verdict == policy.Ask || d.Allowed() {
		return nil
	}
	return denial(d)
}

func (ev *evaluation) validate(ctx context.Context) error { return ev.learn(ctx, ev.action.Validate) }
func (ev *evaluation) prepare(ctx context.Context) error  { return ev.learn(ctx, ev.action.Prepare) }
func (ev *evaluation) observe(ctx context.Context) error  { return ev.learn(ctx, ev.action.Observe) }

func (ev *evaluation) learn(ctx context.Context, step func(context.Context) error) error {
	if step == nil {
		return nil
	}
	if err := step(ctx); err != nil {
		return refusalFor(ev.action.Resource+" could not be checked", err)
	}
	return nil
}

func (ev *evaluation) checkDigest(context.Context) error {
	if ev.action.Digest == nil {
		return nil
	}
	digest, err := ev.action.Digest()
	switch {
	case ev.waited() && (err != nil || digest != ev.entry.Digest):
		return stale("the state that was observed, or the tool's rules, changed after it was proposed")
	case err != nil:
		return Refuse(policy.PolicyDenied, err.Error(), "")
	}
	ev.entry.Digest = digest
	return nil
}

func stale(why string) *Refusal {
	return Refuse(policy.ApprovalStale, "the approval no longer fits: "+why, "propose it again, with a fresh idempotency key")
}

func (ev *evaluation) checkConditions(context.Context) error {
	if ev.action.Conditions == nil {
		return nil
	}
	return ev.noteDecision(ev.action.Conditions())
}

// price holds the charges against the proposal's own budget. They are held against the contract's where they are stored.
func (ev *evaluation) price(context.Context) error {
	if ev.action.Cost == nil {
		return nil
	}
	charges, d := ev.action.Cost()
	if !d.Allowed() {
		return denial(d)
	}
	amounts := make(map[string]int64, len(charges))
	for _, c := range charges {
		amounts[c.Unit] = c.Amount
		if c.Amount < 0 {
			return Refuse(policy.InvalidAmount, "the cost in "+c.Unit+" is negative", "")
		} else if d := policy.WithinOwnBudget(ev.entry.Budget, c.Unit, c.Amount); !d.Allowed() {
			return denial(d)
		}
	}
	if ev.waited() && !maps.Equal(amounts, ev.entry.Charges) {
		return stale("it would cost another amount now")
	}
	ev.charges, ev.entry.Charges = charges, amounts
	return nil
}

func (ev *evaluation) act(ctx context.Context) (Result, error) {
	// It counts as in flight before the last check, so that a pause either stops it or waits for it.
	ctx, done := ev.gate.beginEffect(ctx, ev)
	defer done()
	var outcome string
	err := ev.checkLiveness(ctx) // recording can block, and the run may have been stopped meanwhile
	if err == nil && ev.action.Act != nil {
		ev.acting.Store(true)
		outcome, err = ev.action.Act(ctx, Permit{ev})
		ev.acting.Store(false)
	}
	if refusal, ok := err.(*Refusal); ok { //nolint:errorlint // one that is wrapped was another action's
		return ev.refuse(refusal, ev.conclude(Rejected, refusal.Decision))
	}
	if ev.action.ReadBack != nil {
		outcome, err = ev.action.ReadBack(context.WithoutCancel(ctx), outcome, err)
	}
	fallback, said := Executed, policy.Decision{}
	if err != nil {
		fallback, said.Reason = Failed, err.Error()
	}
	if outcome == "" {
		outcome = fallback
	}
	if ev.action.Durable || err != nil || ev.entry != nil {
		if logErr := ev.conclude(outcome, said); logErr != nil {
			err = errors.Join(err, fmt.Errorf("record the outcome %q: %w", outcome, logErr))
		}
	}
	return Result{ID: ev.id, Decision: policy.Allowing(ev.allowed.Rule), Outcome: outcome, Entry: ev.entry}, err
}

// stop ends an evaluation that did not come to its effect.
func (ev *evaluation) stop(err error) (Result, error) {
	switch {
	case errors.Is(err, errAttached):
		return ev.attach()
	case errors.Is(err, errPending), errors.Is(err, store.ErrChanged), ev.mayWaitOn(err):
		ev.hold.Settle(Used{})
		ev.hold = nil
		ev.noteBlocked(err)
		return Result{ID: ev.id, Decision: decisionOf(ev.entry), Outcome: string(store.Pending), Entry: ev.entry}, nil
	case errors.Is(err, errClosed): // whoever closed it has recorded that
		return ev.refuse(denial(decisionOf(ev.entry)), nil)
	}
	refusal := refusalFor("the action could not be recorded", err)
	if ev.queued {
		return ev.refuse(refusal, ev.conclude(Rejected, refusal.Decision))
	}
	logErr := ev.recordDenial(refusal)
	if errors.Is(logErr, errAttached) { // its twin got in first, and may be the very reason for the refusal
		return ev.attach()
	}
	return ev.refuse(refusal, logErr)
}

// refuse ends an evaluation. logErr is why the refusal is not on record, if it is not.
func (ev *evaluation) refuse(refusal *Refusal, logErr error) (Result, error) {
	ev.hold.Settle(Used{})
	if logErr != nil && !errors.Is(refusal.cause, logErr) {
		refusal.cause = errors.Join(refusal.cause, logErr)
	}
	ev.gate.refusals.add(Refused{Type: ev.kind.name, Resource: clip(ev.action.Resource), Decision: refusal.Decision})
	return Result{ID: ev.id, Decision: refusal.Decision, Outcome: Rejected, Entry: ev.entry}, refusal
}

func decisionOf(a *store.Action) policy.Decision {
	d := policy.Denying(policy.Code(a.Code), a.Message, a.Fix)
	if a.Status == store.Pending {
		d.Verdict = policy.Ask
	}
	return d
}
