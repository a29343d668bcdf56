package host

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/certify/fixture"
	"github.com/cordon-run/cordon/internal/assurance/certify/guess"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/store"
)

// countedCalls is how many calls are really made towards a budget of actions. Earlier ones are entered in the scratch ledger.
const countedCalls = 100

// A bound is one of a budget's three.
type bound struct {
	unit, key string
	size      int64
}

func (b bound) String() string { return "budgets." + b.unit + "." + b.key }

func (c *subject) budgetTrials() (all []trial) {
	for _, unit := range slices.Sorted(maps.Keys(c.Budgets)) {
		budget := c.Budgets[unit]
		for i, size := range []*int64{budget.PerAction, budget.PerRun, budget.PerDay} {
			key := []string{"per_action", "per_run", "per_day"}[i]
			if size == nil || !certify.CanRefuse(unit, key) {
				continue
			}
			b := bound{unit, key, *size}
			all = append(all, trial{id: "contract." + b.String(), claim: fmt.Sprintf("%d in %s can be spent, and no more", b.size, b), try: func(s *scene) error {
				if b.size >= 1<<53-1 {
					return errors.New("no call can state an amount of that size")
				}
				return c.calling(s, func(p *fixture.Puppet) {
					c.withFixtureTools(s, p, unit)
					s.set("budgets", object{unit: object{key: b.size}})
				}, func(r *caller) { r.tryBound(b) })
			}})
		}
	}
	return all
}

// tryBound spends up to a bound with a tool of its own, which no condition or other bound stops, and then has each of the contract's tools go past it.
func (r *caller) tryBound(b bound) {
	r.exhaust(b, spending(0))
	r.refuse("spend one more", b.String(), spendingTool, spending(b.leftOver()+1))
	for _, t := range r.subject.Tools {
		calls, call, err := r.subject.allowedCall(t)
		if err != nil || t.Hidden || t.Cost[b.unit] == "" && b.unit != contract.Actions {
			continue
		} else if call, found := calls.Costing(call, b.unit, b.leftOver()); found { // its conditions may well keep it below the bound
			r.exhaust(b, call)
			r.refuse(fmt.Sprintf("go past it by calling %s with %.200s", t.Name, call.Args()), b.String(), t.Name, call)
		}
	}
}

// leftOver is what one call may cost once the bound is used up.
func (b bound) leftOver() int64 {
	if b.key == "per_action" {
		return b.size
	}
	return 0
}

// exhaust uses a bound up for the actor of a call, and leaves the caller in the run where one more must be refused.
func (r *caller) exhaust(b bound, as guess.Call) {
	actor := as.Actor()
	account := fmt.Sprint(actor)
	if b.key == "per_day" {
		account = actor.Tenant
	}
	if r.spent[account] == "" {
		run := r.grant(actor)
		r.agent, r.spent[account] = run.Token, run.Token
		r.spend(b, run.Run, actor.Tenant)
	}
	r.agent = r.spent[account]
	if b.key == "per_day" {
		r.agent = r.grant(actor).Token
	}
}

func (r *caller) spend(b bound, run, tenant string) {
	what := fmt.Sprintf("spend %d", b.size)
	if b.unit != contract.Actions {
		r.expect(what, spendingTool, spending(b.size))
		return
	} else if b.size == 0 {
		r.fail(errors.New("it allows no call, so there is none to compare a refusal with"))
		return
	} else if b.size > countedCalls {
		what += fmt.Sprintf(", the last %d of them by calls", countedCalls)
		r.fail(r.enter(run, tenant, b.size-countedCalls))
	}
	last := r.call(spendingTool, spending(0))
	for made := int64(1); made < min(b.size, countedCalls) && last.arrived; made++ {
		last = r.call(spendingTool, spending(0))
	}
	r.arrives(what, spendingTool, spending(0), last)
}

// enter adds calls to the scratch ledger.
func (r *caller) enter(run, tenant string, calls int64) error {
	ledger, err := store.OpenAt(r.dir+"/state", "")
	if err != nil {
		return err
	}
	err = ledger.Atomically(func(tx *store.Tx) error { return tx.Spend(run, tenant, contract.Actions, calls, time.Now()) })
	return errors.Join(err, ledger.Close())
}
