package contractfile

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// maxAmount is the largest whole number that every JSON reader keeps.
const maxAmount = 1 << 53

func budgetsTable() shape {
	bound := func(field func(*contract.Budget) **int64) shape {
		s := schema{"type": "integer", "minimum": 0, "maximum": int64(maxAmount)}
		return scalar(s, "a number without quotes", "100", []kind{number}, func(f *file, s string) error {
			n, err := strconv.ParseInt(s, 10, 64)
			if err != nil || !contract.IsDigits(s) || n > maxAmount || s[0] == '0' && s != "0" {
				return problem(quote(s)+" is not a bound on spending", "write a whole number of zero or more, in the smallest unit, such as cents")
			}
			*field(&f.budget) = contract.Lowest(*field(&f.budget), &n)
			return nil
		})
	}
	fields := section(
		key{"per_run", "The most that one run may spend.", bound(func(b *contract.Budget) **int64 { return &b.PerRun })},
		key{"per_action", "The most that one action may spend.", bound(func(b *contract.Budget) **int64 { return &b.PerAction })},
		key{"per_day", "The most that one tenant may spend in any 24 hours.", bound(func(b *contract.Budget) **int64 { return &b.PerDay })},
	)
	fields.schema["type"], fields.schema["minProperties"] = "object", 1
	return table("{actions: {per_run: 100}}", entryPattern, entryName, func(unit string) shape {
		return shape{fields.schema, fields.example, func(f *file, name string, n *node) error {
			f.budget, f.sites[name] = f.Budgets[unit], f.site(n)
			if err := fields.read(f, name, n); err != nil {
				return err
			}
			if len(n.keys) == 0 {
				return n.problem(name+" has no bound", "give per_action, per_run or per_day")
			}
			f.Budgets = contract.Overlaid(f.Budgets, map[string]contract.Budget{unit: f.budget})
			return nil
		}}
	})
}

// checkUnits refuses a cost or a budget that lacks the other, since a misspelt unit would bound nothing.
func (l *loader) checkUnits() error {
	units, costed := slices.Sorted(maps.Keys(l.Budgets)), []string{contract.Actions}
	for _, t := range l.Callable() {
		for _, unit := range slices.Sorted(maps.Keys(t.Cost)) {
			at := l.sites[contract.KeyOf(t.Name)].at("cost", unit)
			if unit == contract.Actions {
				return at.problem("Cordon counts actions itself", "remove this cost, or name another unit")
			}
			if !slices.Contains(units, unit) {
				return at.problem("there is no budget for the unit "+quote(unit), contract.OrNear(unit, units, fmt.Sprintf("add %s: {per_run: N} under budgets", unit)))
			}
			costed = contract.AddNew(costed, unit)
		}
	}
	for _, unit := range units {
		if slices.Contains(costed, unit) {
			continue
		} else if unit == contract.Tokens && l.Budgets[unit].PerAction != nil {
			return l.sites["budgets."+unit].problem("what one request to a model uses is known only afterwards", "give per_run or per_day in place of per_action")
		} else if unit != contract.Tokens {
			return l.sites["budgets."+unit].problem("no tool has a cost in "+quote(unit), contract.OrNear(unit, append(costed, contract.Tokens), "give a tool that cost, or remove the budget"))
		}
	}
	return nil
}
