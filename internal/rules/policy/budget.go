package policy

import (
	"fmt"
	"maps"
	"slices"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// Cost returns what the call would spend, by unit. It leaves out the count of actions.
func (r *Rules) Cost(f Facts) (map[string]int64, Decision) {
	costs, vars := map[string]int64{}, f.vars()
	for _, unit := range slices.Sorted(maps.Keys(r.tool.Cost)) {
		key := "cost." + unit
		v, err := r.conditions[key].Value(vars)
		if err != nil {
			return nil, Denying(InvalidAmount, r.failure(key, err).Error(), "")
		}
		amount, whole := v.(int64)
		if !whole || amount < 0 {
			return nil, Denying(InvalidAmount, r.key(key)+" is negative, or not a whole number", "send a whole amount of zero or more")
		}
		costs[unit] = amount
	}
	return costs, Allowing(r.key("cost"))
}

// Afford decides whether amount may be spent on top of what the run and the day have spent.
func Afford(unit string, b contract.Budget, amount, spentRun, spentDay int64) Decision {
	if amount < 0 {
		return Denying(InvalidAmount, "the cost in "+unit+" is negative", "send a whole amount of zero or more")
	}
	for _, bound := range [...]struct {
		key   string
		most  *int64
		spent int64
		code  Code
	}{
		{"per_action", b.PerAction, 0, AmountLimit},
		{"per_run", b.PerRun, spentRun, RunAmountLimit},
		{"per_day", b.PerDay, spentDay, DayAmountLimit},
	} {
		if bound.most == nil || amount <= *bound.most-max(bound.spent, 0) {
			continue
		}
		if unit == contract.Actions {
			bound.code = ActionLimit
		}
		key := "budgets." + unit + "." + bound.key
		return Denying(bound.code, fmt.Sprintf("this would go over %s, which is %d", key, *bound.most), "spend less, or raise "+key)
	}
	return Allowing("budgets." + unit)
}

// HasLeft decides whether something whose cost is not yet known may begin.
func HasLeft(unit string, b contract.Budget, spentRun, spentDay int64) Decision {
	usedUp := func(code Code, bound string, most, spent int64) Decision {
		key := "budgets." + unit + "." + bound
		return Denying(code, fmt.Sprintf("%s is used up: %d of %d are spent", key, spent, most), "raise "+key)
	}
	if b.PerRun != nil && spentRun >= *b.PerRun {
		return usedUp(RunAmountLimit, "per_run", *b.PerRun, spentRun)
	} else if b.PerDay != nil && spentDay >= *b.PerDay {
		return usedUp(DayAmountLimit, "per_day", *b.PerDay, spentDay)
	}
	return Allowing("budgets." + unit)
}

// WithinOwnBudget decides whether a proposal may cost amount. Its budget bounds only the units that it names.
func WithinOwnBudget(budget map[string]int64, unit string, amount int64) Decision {
	if most, named := budget[unit]; named && amount > most {
		// The amount is left out, as it may come from observed state, which an agent is not shown.
		return Denying(ProposalLimit, fmt.Sprintf("this would go over the proposal's own budget, which is %d %s", most, unit), "propose it again with a higher budget, or spend less")
	}
	return Allowing("budget")
}

// CheckOwnBudget refuses a proposal's budget that would bound nothing, as with a misspelt unit.
func CheckOwnBudget(c *contract.Contract, budget map[string]int64) Decision {
	for _, unit := range slices.Sorted(maps.Keys(budget)) {
		if _, known := c.Budgets[unit]; !known && unit != contract.Actions {
			return Denying(InvalidRequest, fmt.Sprintf("budget: the contract has no unit %.80q", unit), "name a unit under its budgets, or actions")
		} else if budget[unit] < 0 {
			return Denying(InvalidRequest, "budget."+unit+" is negative", "send a whole amount of zero or more")
		}
	}
	return Allowing("budget")
}

// Uncounted refuses what would have a model work outside a budget of tokens.
func Uncounted(what string) Decision {
	return Denying(PolicyDenied, "Cordon cannot count the tokens of "+what+", so budgets.tokens would not hold", "send an ordinary request, or take that budget out")
}
