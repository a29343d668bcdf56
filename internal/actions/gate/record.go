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
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// admit records the intent. For an entry, that same transaction claims its
// key, consumes its approvals and reserves its charges.
func (ev *evaluation) admit(context.Context) error {
	e := ev.actionEvent(policy.Allow)
	e.Outcome = Admitted
	if ev.entry == nil {
		err := ev.record(e)
		ev.queued = errors.Is(err, sqldb.ErrUnreachable)
		return err
	}
	next := *ev.entry
	next.Status, next.Worker, next.Started = store.InFlight, ev.gate.registry.worker.ID, time.Now()
	next.Code, next.Message, next.Fix, next.BlockedBy = "", "", "", ""
	ev.action.Durable = ev.action.Durable || ev.waited()
	for _, c := range ev.charges {
		ev.action.Durable = ev.action.Durable || c.Budget != contract.Budget{}
	}
	return ev.store(&next, e, func(tx *store.Tx) error {
		lapsed, err := ev.findTwin(tx)
		if err == nil {
			err = ev.checkStanding(tx)
		}
		if err == nil && (ev.unlock != nil || next.Undoes != "" && next.LockKey != "") {
			err = tx.CheckLock(next.LockKey)
		}
		if err == nil {
			err = checkUnblocked(tx, &next)
		}
		if err == nil && ev.waited() {
			err = checkAnswers(tx, ev.entry)
		}
		if err == nil {
			_, err = ev.afford(tx)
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
func (ev *evaluation) afford(tx *store.Tx) (costs []proof.Cost, err error) {
	for _, c := range ev.charges {
		byRun, byDay, err := tx.Spent(ev.entry.Run, ev.entry.Actor.Tenant, c.Unit, time.Now())
		if err != nil {
			return nil, err
		} else if d := policy.Afford(c.Unit, c.Budget, c.Amount, byRun, byDay); !d.Allowed() {
			return nil, denial(d)
		} else if err := ev.affordAbove(tx, c); err != nil {
			return nil, err
		} else if c.Unit != contract.Actions || c.Budget != (contract.Budget{}) {
			costs = append(costs, proof.Cost{Unit: c.Unit, Amount: c.Amount, SpentRun: byRun, SpentDay: byDay, PerRun: c.Budget.PerRun, PerDay: c.Budget.PerDay})
		}
	}
	return costs, nil
}

// affordAbove holds a child's charge against its own share, and the budget and share of each ancestor.
func (ev *evaluation) affordAbove(tx *store.Tx, c Charge) error {
	lineage, err := tx.Lineage(ev.entry.Run)
	for _, r := range lineage {
		spent, _, err := tx.Spent(r.ID, ev.entry.Actor.Tenant, c.Unit, time.Now())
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
func (ev *evaluation) conclude(outcome string, said policy.Decision) error {
	e := proof.Event{Kind: proof.KindOutcome, Action: ev.id, Outcome: outcome, Code: string(said.Code), Message: clip(said.Reason)}
	if ev.entry == nil {
		return ev.record(e)
	}
	next := *ev.entry
	next.Status, next.Ended, next.Fix = store.Status(outcome), time.Now(), cmp.Or(said.Fix, next.Fix)
	next.Code, next.Message = cmp.Or(e.Code, next.Code), cmp.Or(e.Message, next.Message)
	if next.Status == store.Rejected || next.Status == store.NoEffect && next.Undoes != "" { // an operator may try that again
		next.Claim = nil
	}
	err := ev.store(&next, outcomeEvent(&next), func(tx *store.Tx) error { return end(tx, &next) })
	if errors.Is(err, store.ErrChanged) { // another machine took this one for dead, or a repeat took its claim
		if err = ev.recordLate(next); err == nil {
			*ev.entry = next
		}
	}
	if err == nil {
		return nil
	}
	ev.gate.registry.retryLater(func() error { return ev.recordOrCutOff(next) })
	if next.Status == store.Rejected {
		*ev.entry = next
	} else { // it ran, and nothing says so yet
		ev.entry.Status, ev.entry.Message = store.Unknown, "it was sent, and its outcome could not be recorded"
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
		if a.LockKey != "" && a.Lag > 0 {
			return tx.NoteWrite(a.LockKey, a.ID)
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
func (ev *evaluation) recordDenial(refusal *Refusal) error {
	d := refusal.Decision
	e := ev.actionEvent(policy.Deny)
	e.Resource, e.Code, e.Message, e.Fix = clip(e.Resource), string(d.Code), clip(d.Reason), clip(d.Fix)
	if ev.entry != nil {
		ev.entry.BlockedBy = refusal.BlockedBy
		if refusal.BlockedBy != "" {
			e.Detail["blocked_by"] = refusal.BlockedBy
		}
		return ev.storeOrCountDenial(refusal, e)
	} else if !ev.action.Durable && ev.gate.denials.count(repeatKey{e.Type, e.Resource, e.Code}) {
		return ev.gate.log.Err()
	} else if ev.record(e) == nil {
		return nil
	} else if err := ev.gate.log.Err(); err != nil {
		return err
	}
	e.Detail = nil
	return ev.record(e)
}

// storeOrCountDenial answers a call that has been refused alike too often with the last such action.
func (ev *evaluation) storeOrCountDenial(refusal *Refusal, e proof.Event) error {
	if ev.waited() || ev.entry.Content == "" {
		return ev.storeDenial(refusal, e)
	}
	call := callKey{ev.entry.Content, e.Code, e.Message, refusal.BlockedBy}
	if earlier, counted := ev.gate.denials.countCall(call); counted {
		*ev.entry, ev.id = earlier, earlier.ID
		return nil
	}
	err := ev.storeDenial(refusal, e)
	if err == nil && ev.entry.Code == call.code {
		ev.gate.denials.noteCall(call, *ev.entry)
	}
	return err
}

// storeDenial leaves the key free unless the action had waited: whoever
// retries that one wants to know how it ended.
func (ev *evaluation) storeDenial(refusal *Refusal, e proof.Event) error {
	next := *ev.entry
	next.Status, next.Ended, next.Code, next.Message, next.Fix = store.Rejected, time.Now(), e.Code, e.Message, e.Fix
	ev.action.Durable = ev.waited()
	if !ev.waited() {
		next.Claim, next.Args, next.Before, next.LockKey = nil, nil, nil, ""
	} else if refusal.Decision.Code == policy.Expired {
		next.Status = store.Expired
		e = outcomeEvent(&next)
	}
	err := ev.store(&next, e, func(tx *store.Tx) error {
		if _, err := ev.findTwin(tx); err != nil {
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
		return ev.recordDenial(refusal)
	} else if err != nil {
		*ev.entry = next
	}
	return err
}

func (ev *evaluation) actor() string { return cmp.Or(ev.action.By.name, ev.gate.id.Actor.Name) }

func (ev *evaluation) actionEvent(verdict policy.Verdict) proof.Event {
	e := proof.Event{
		Kind: proof.KindAction, Action: ev.id, Type: ev.kind.name, Actor: ev.actor(), Resource: ev.action.Resource,
		ContractDigest: ev.action.ContractDigest, Decision: verdict.String(), Detail: ev.action.Detail,
	}
	a := ev.entry
	if a == nil {
		return e
	}
	e.Detail = map[string]any{"digest": a.Digest}
	maps.Copy(e.Detail, ev.action.Detail)
	if len(a.Charges) > 0 {
		e.Detail["cost"] = amountsDetail(a.Charges)
	}
	if len(a.Budget) > 0 {
		e.Detail["budget"] = amountsDetail(a.Budget)
	}
	if !a.Expires.IsZero() {
		e.Detail["expires"] = a.Expires.UTC()
	}
	if a.Undoes != "" {
		e.Detail["undoes"] = a.Undoes
	}
	return e
}

func amountsDetail(amounts map[string]int64) map[string]any {
	detail := make(map[string]any, len(amounts))
	for unit, amount := range amounts {
		detail[unit] = int(amount)
	}
	return detail
}

func (ev *evaluation) record(e proof.Event) error {
	e.Time = time.Now()
	if ev.action.Durable {
		return ev.gate.log.Commit(e)
	}
	return ev.gate.log.Append(e)
}

// store runs change, which saves next, and appends e in the same transaction.
func (ev *evaluation) store(next *store.Action, e proof.Event, change func(*store.Tx) error) error {
	e.Time = time.Now()
	draft, err := ev.gate.log.Draft(e)
	if err != nil {
		return err
	}
	return ev.transact(next, func(tx *store.Tx) error {
		if err := change(tx); err != nil {
			return err
		}
		return tx.Add(next.Run, draft)
	})
}

// transact runs change beside the transactions of other tenants, and never beside an operator's act.
func (ev *evaluation) transact(next *store.Action, change func(*store.Tx) error, more ...store.Lock) error {
	submit := ev.gate.registry.store.UpdateNoSync
	if ev.action.Durable {
		submit = ev.gate.registry.store.Atomically
	}
	if err := submit(change, append(more, store.TenantLock(next.Actor.Tenant), store.LogLock(next.Run))...); err != nil {
		if errors.As(err, new(*sqldb.UncertainError)) {
			ev.retract(*next)
		}
		return err
	}
	next.Version++
	*ev.entry = *next
	ev.gate.registry.wake(ev.id)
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
