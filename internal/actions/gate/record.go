package gate

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// admit records the intent. For an entry, that same transaction claims its
// key, consumes its approvals and reserves its charges.
func (p *passage) admit(context.Context) error {
	e := p.actionEvent(policy.Allow)
	e.Outcome = Admitted
	if p.entry == nil {
		err := p.record(e)
		p.queued = errors.Is(err, store.ErrUnreachable)
		return err
	}
	next := *p.entry
	next.Status, next.Worker, next.Started = store.InFlight, p.gate.keeper.worker.ID, time.Now()
	next.Code, next.Message, next.Fix, next.BlockedBy = "", "", "", ""
	p.action.Durable = p.action.Durable || p.waited()
	for _, c := range p.charges {
		p.action.Durable = p.action.Durable || c.Budget != contract.Budget{}
	}
	return p.store(&next, e, func(tx *store.Tx) error {
		lapsed, err := p.findTwin(tx)
		if err == nil {
			err = p.checkStanding(tx)
		}
		if err == nil && (p.turn != nil || next.Undoes != "" && next.Turn != "") {
			err = tx.CheckTurn(next.Turn)
		}
		if err == nil {
			err = checkWay(tx, &next)
		}
		if err == nil && p.waited() {
			err = checkAnswers(tx, p.entry)
		}
		if err == nil {
			_, err = p.afford(tx)
		}
		if err == nil {
			err = take(tx, &next, lapsed) // fails if another has used the approval since it was read
		}
		if err == nil {
			err = errors.Join(charge(tx, &next, +1), noteSent(tx, &next))
		}
		return err
	})
}

// afford holds the charges against the budgets.
func (p *passage) afford(tx *store.Tx) (costs []proof.Cost, err error) {
	for _, c := range p.charges {
		byRun, byDay, err := tx.Spent(p.entry.Run, p.entry.Actor.Tenant, c.Unit, time.Now())
		if err != nil {
			return nil, err
		} else if d := policy.Afford(c.Unit, c.Budget, c.Amount, byRun, byDay); !d.Allowed() {
			return nil, denial(d)
		} else if err := p.affordAbove(tx, c); err != nil {
			return nil, err
		} else if c.Unit != contract.Actions || c.Budget != (contract.Budget{}) {
			costs = append(costs, proof.Cost{Unit: c.Unit, Amount: c.Amount, SpentRun: byRun, SpentDay: byDay, PerRun: c.Budget.PerRun, PerDay: c.Budget.PerDay})
		}
	}
	return costs, nil
}

// affordAbove holds a child's charge against its own share, and the budget and share of each ancestor.
func (p *passage) affordAbove(tx *store.Tx, c Charge) error {
	lineage, err := tx.Lineage(p.entry.Run)
	for _, r := range lineage {
		spent, _, err := tx.Spent(r.ID, p.entry.Actor.Tenant, c.Unit, time.Now())
		if err != nil {
			return err
		}
		if d := policy.Afford(c.Unit, contract.Budget{PerRun: r.Share.Bound(c.Unit, c.Budget.PerRun)}, c.Amount, spent, 0); !d.Allowed() {
			d.Reason, d.Fix = d.Reason+" for run "+r.ID+" and its children", "spend less"
			return denial(d)
		}
	}
	return err
}

// charge reserves an action's charges, or with sign -1 releases them.
func charge(tx *store.Tx, a *store.Action, sign int64) error {
	for unit, amount := range a.Charges {
		if err := tx.Spend(a.Run, a.Actor.Tenant, unit, sign*amount, a.Started); err != nil {
			return err
		}
	}
	return nil
}

// conclude records what came of an admitted action.
func (p *passage) conclude(outcome string, said policy.Decision) error {
	e := proof.Event{Kind: proof.KindOutcome, Action: p.id, Outcome: outcome, Code: string(said.Code), Message: clip(said.Reason)}
	if p.entry == nil {
		return p.record(e)
	}
	next := *p.entry
	next.Status, next.Ended, next.Fix = store.Status(outcome), time.Now(), cmp.Or(said.Fix, next.Fix)
	next.Code, next.Message = cmp.Or(e.Code, next.Code), cmp.Or(e.Message, next.Message)
	if next.Status == store.Rejected || next.Status == store.NoEffect && next.Undoes != "" { // an operator may try that again
		next.Claim = nil
	}
	err := p.store(&next, outcomeEvent(&next), func(tx *store.Tx) error { return end(tx, &next) })
	if errors.Is(err, store.ErrChanged) { // another machine took this one for dead, or a repeat took its claim
		if err = p.recordLate(next); err == nil {
			*p.entry = next
		}
	}
	if err == nil {
		return nil
	}
	p.gate.keeper.owe(func() error { return p.recordOrCutOff(next) })
	if next.Status == store.Rejected {
		*p.entry = next
	} else { // it ran, and nothing says so yet
		p.entry.Status, p.entry.Message = store.Unknown, "it was sent, and its outcome could not be recorded"
	}
	return err
}

// end saves an admitted action's outcome, and releases its charges if nothing happened.
func end(tx *store.Tx, a *store.Action) error {
	if err := tx.Save(a); err != nil {
		return err
	}
	switch a.Status {
	case store.Executed, store.Verified, store.Mismatch:
		if a.Turn != "" && a.Lag > 0 {
			return tx.NoteWrite(a.Turn, a.ID)
		}
	case store.Rejected, store.NoEffect:
		if a.Caller != "" && a.Result == nil { // it never reached the target
			return errors.Join(charge(tx, a, -1), tx.ForgetWrite(a.Caller, a.ID))
		}
		return charge(tx, a, -1)
	case store.Shadowed:
		return charge(tx, a, -1)
	}
	return nil
}

func outcomeEvent(a *store.Action) proof.Event {
	e := proof.Event{Kind: proof.KindOutcome, Action: a.ID, Outcome: string(a.Status), Code: a.Code, Message: a.Message, Detail: map[string]any{}}
	for name, value := range map[string][]byte{"result": a.Result, "after": a.After} {
		if value != nil {
			e.Detail[name] = proof.Digest(value)
		}
	}
	if a.UndoneBy != "" {
		e.Detail["undone_by"] = a.UndoneBy
	}
	return e
}

// recordDenial falls back to an event without detail, so that a request
// cannot keep its refusal off the record by being too large.
func (p *passage) recordDenial(refusal *Refusal) error {
	d := refusal.Decision
	e := p.actionEvent(policy.Deny)
	e.Resource, e.Code, e.Message, e.Fix = clip(e.Resource), string(d.Code), clip(d.Reason), clip(d.Fix)
	if p.entry != nil {
		p.entry.BlockedBy = refusal.BlockedBy
		if refusal.BlockedBy != "" {
			e.Detail["blocked_by"] = refusal.BlockedBy
		}
		return p.storeOrCountDenial(refusal, e)
	} else if !p.action.Durable && p.gate.denials.count(repeatKey{e.Type, e.Resource, e.Code}) {
		return p.gate.log.Err()
	} else if p.record(e) == nil {
		return nil
	} else if err := p.gate.log.Err(); err != nil {
		return err
	}
	e.Detail = nil
	return p.record(e)
}

// storeOrCountDenial answers a call that has been refused alike too often with the last such action.
func (p *passage) storeOrCountDenial(refusal *Refusal, e proof.Event) error {
	if p.waited() || p.entry.Content == "" {
		return p.storeDenial(refusal, e)
	}
	call := callKey{p.entry.Content, e.Code, e.Message, refusal.BlockedBy}
	if earlier, counted := p.gate.denials.countCall(call); counted {
		*p.entry, p.id = earlier, earlier.ID
		return nil
	}
	err := p.storeDenial(refusal, e)
	if err == nil && p.entry.Code == call.code {
		p.gate.denials.noteCall(call, *p.entry)
	}
	return err
}

// storeDenial leaves the key free unless the action had waited: whoever
// retries that one wants to know how it ended.
func (p *passage) storeDenial(refusal *Refusal, e proof.Event) error {
	next := *p.entry
	next.Status, next.Ended, next.Code, next.Message, next.Fix = store.Rejected, time.Now(), e.Code, e.Message, e.Fix
	p.action.Durable = p.waited()
	if !p.waited() {
		next.Claim, next.Args, next.Before, next.Turn = nil, nil, nil, ""
	} else if refusal.Decision.Code == policy.Expired {
		next.Status = store.Expired
		e = outcomeEvent(&next)
	}
	err := p.store(&next, e, func(tx *store.Tx) error {
		if _, err := p.findTwin(tx); err != nil {
			conflict, ok := errors.AsType[*Refusal](err)
			if !ok {
				return err
			} else if conflict.Decision.Code == policy.IdempotencyConflict && refusal.Decision.Code != policy.IdempotencyConflict {
				return conflict
			}
		}
		return tx.Save(&next)
	})
	if conflict, ok := errors.AsType[*Refusal](err); ok { // it comes first in the gate's order
		*refusal = *conflict
		return p.recordDenial(refusal)
	} else if err != nil {
		*p.entry = next
	}
	return err
}

func (p *passage) actor() string { return cmp.Or(p.action.Actor, p.gate.id.Actor.Name) }

func (p *passage) actionEvent(verdict policy.Verdict) proof.Event {
	e := proof.Event{
		Kind: proof.KindAction, Action: p.id, Type: p.action.Type, Actor: p.actor(), Resource: p.action.Resource,
		ContractDigest: p.action.ContractDigest, Decision: verdict.String(), Detail: p.action.Detail,
	}
	a := p.entry
	if a == nil {
		return e
	}
	e.Detail = map[string]any{"digest": a.Digest}
	maps.Copy(e.Detail, p.action.Detail)
	if len(a.Charges) > 0 {
		cost := make(map[string]any, len(a.Charges))
		for unit, amount := range a.Charges {
			cost[unit] = int(amount)
		}
		e.Detail["cost"] = cost
	}
	if a.Undoes != "" {
		e.Detail["undoes"] = a.Undoes
	}
	return e
}

func (p *passage) record(e proof.Event) error {
	e.Time = time.Now()
	if p.action.Durable {
		return p.gate.log.Commit(e)
	}
	return p.gate.log.Append(e)
}

// store runs change, which saves next, and appends e in the same transaction.
func (p *passage) store(next *store.Action, e proof.Event, change func(*store.Tx) error) error {
	e.Time = time.Now()
	draft, err := p.gate.log.Draft(e)
	if err != nil {
		return err
	}
	return p.transact(next, func(tx *store.Tx) error {
		if err := change(tx); err != nil {
			return err
		}
		return tx.Add(next.Run, draft)
	})
}

func (p *passage) transact(next *store.Action, change func(*store.Tx) error) error {
	submit := p.gate.keeper.store.Lightly
	if p.action.Durable {
		submit = p.gate.keeper.store.Atomically
	}
	if err := submit(change); err != nil {
		if errors.As(err, new(*store.UncertainError)) {
			p.disavow(*next)
		}
		return err
	}
	next.Version++
	*p.entry = *next
	p.gate.keeper.wake(p.id)
	return nil
}

// clip bounds text that a workload may have chosen.
func clip(s string) string {
	const longest = 8 << 10
	if len(s) > longest {
		return s[:longest] + "..."
	}
	return s
}
