package gate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/base/wait"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// holdPatience is how long an action waits for others to show what they really cost. One on a machine that is lost never does.
const holdPatience = 5 * time.Minute

// errHeld says that a budget is used up only by estimates.
var errHeld = errors.New("the rest of the budget is set aside")

// A Hold is the estimate that was charged for an action whose cost is known only afterwards. It stands until it is settled.
type Hold struct {
	gate   *Gate
	action string
	charge Charge
	at     time.Time
	once   sync.Once
}

// Hold returns what was set aside for the action, or nil. Act must have it settled.
func (p Permit) Hold() *Hold { return p.of.hold }

// setAside admits an action while any of its budget is left, after the estimates of the actions
// under way. So the budget is passed by at most one action, and by what the others cost beyond their estimates.
func (ev *evaluation) setAside(ctx context.Context) error {
	if ev.action.Estimate == nil || ev.hold != nil {
		return nil
	}
	h := &Hold{gate: ev.gate, action: ev.id, charge: ev.action.Estimate()}
	for began, rest := time.Now(), 5*time.Millisecond; ; rest = min(2*rest, 250*time.Millisecond) {
		h.at = time.Now()
		err := h.change(ev.gate.registry.store.Atomically, h.charge.Amount, h.charge.Amount, nil, func(tx *store.Tx) error {
			return h.checkRoom(tx, time.Since(began) < holdPatience)
		})
		if err == nil {
			ev.hold = h
		}
		if !errors.Is(err, errHeld) {
			return err
		}
		wait.For(ctx, rest)
		if err := ev.checkLiveness(ctx); err != nil {
			return err
		}
	}
}

// checkRoom holds what is spent against the day's bound, the run's, and those of the runs above it.
func (h *Hold) checkRoom(tx *store.Tx, patient bool) error {
	id, c := h.gate.id, h.charge
	lineage, err := tx.Lineage(id.Run)
	if err != nil {
		return err
	} else if len(lineage) == 0 {
		lineage = []store.Run{{ID: id.Run}}
	}
	var held error
	for _, r := range lineage {
		byRun, byDay, err := tx.Spent(r.ID, id.Actor.Tenant, c.Unit, h.at)
		if err != nil {
			return err
		}
		budget := c.Budget
		budget.PerRun = r.Share.Bound(c.Unit, budget.PerRun)
		d := policy.HasLeft(c.Unit, budget, byRun, byDay)
		if d.Allowed() {
			continue
		}
		heldByRun, heldByDay, err := tx.Spent(r.ID, id.Actor.Tenant, store.Unsettled(c.Unit), h.at)
		if err != nil {
			return err
		} else if settled := policy.HasLeft(c.Unit, budget, byRun-max(0, heldByRun), byDay-max(0, heldByDay)); !settled.Allowed() {
			d = settled
		} else if patient {
			held = errHeld
			continue
		}
		if d.Code == policy.RunAmountLimit && budget.PerRun != c.Budget.PerRun {
			d.Reason, d.Fix = fmt.Sprintf("%s, by what was delegated to run %s", d.Reason, r.ID), "ask its parent for more"
		}
		return denial(d)
	}
	return held
}

// change adds to what is spent and to the part of it that is unsettled, and records that, in one transaction.
func (h *Hold) change(submit func(func(*store.Tx) error, ...store.Lock) error, spent, unsettled int64, more map[string]any, check func(*store.Tx) error) error {
	id, unit := h.gate.id, h.charge.Unit
	e := proof.Event{Kind: proof.KindSpend, Action: h.action, Time: time.Now(), Detail: map[string]any{"unit": unit, "amount": int(spent)}}
	if more == nil { // so that the log says in which second it was spent
		e.Time = h.at
	}
	maps.Copy(e.Detail, more)
	draft, err := h.gate.log.Draft(e)
	if err != nil {
		return err
	}
	return submit(func(tx *store.Tx) error {
		if err := check(tx); err != nil {
			return err
		}
		return errors.Join(tx.Spend(id.Run, id.Actor.Tenant, unit, spent, h.at), tx.Spend(id.Run, id.Actor.Tenant, store.Unsettled(unit), unsettled, h.at), tx.Add(id.Run, draft))
	}, store.TenantLock(id.Actor.Tenant), store.LogLock(id.Run))
}

// Used is what an action with a Hold came to cost.
type Used struct {
	Input, Output int64
	Estimated     bool
}

// Settle replaces the estimate. Only its first call counts, and h may be nil.
func (h *Hold) Settle(u Used) {
	if h == nil {
		return
	}
	cost, detail := u.Input+u.Output, map[string]any{"input": int(u.Input), "output": int(u.Output), "estimated": u.Estimated}
	h.once.Do(func() {
		write := func() error {
			return h.change(h.gate.registry.store.UpdateNoSync, cost-h.charge.Amount, -h.charge.Amount, detail, func(*store.Tx) error { return nil })
		}
		if err := write(); err != nil && !errors.As(err, new(*sqldb.UncertainError)) { // made twice, it would give back too much
			h.gate.registry.retryLater(write)
		}
	})
}

// KeepEstimates makes final what was set aside for the actions of a run that a crash cut off, so that nothing waits for them.
func KeepEstimates(s *store.Store, r store.Run) error {
	unsettled := store.Unsettled(contract.Tokens)
	if counted, err := hasSpent(s, r.ID, contract.Tokens); err != nil || !counted {
		return err
	}
	open := map[string]proof.Event{}
	err := s.Events(r.ID, 0, func(e proof.Event, _ []byte) error {
		if _, settles := e.Detail["input"]; e.Kind == proof.KindSpend && settles {
			delete(open, e.Action)
		} else if e.Kind == proof.KindSpend {
			open[e.Action] = e
		}
		return nil
	})
	if err != nil || len(open) == 0 {
		return err
	}
	return s.UpdateNoSync(func(tx *store.Tx) error {
		for _, e := range open {
			var d struct{ Amount int64 }
			left, _, err := tx.Spent(r.ID, r.Tenant, unsettled, time.Now()) // none, if this was done before
			if err := errors.Join(err, e.ReadDetail(&d)); err != nil {
				return err
			} else if err := tx.Spend(r.ID, r.Tenant, unsettled, -min(d.Amount, max(0, left)), e.Time); err != nil {
				return err
			}
		}
		return nil
	}, store.TenantLock(r.Tenant))
}

func hasSpent(s *store.Store, run, unit string) (found bool, err error) {
	err = s.View(func(tx *store.Tx) error {
		all, err := tx.Spending(run)
		_, found = all[unit]
		return err
	})
	return found, err
}
