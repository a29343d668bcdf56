package contract

import (
	"fmt"
	"maps"
	"slices"
)

// Tokens is the unit in which Cordon counts what models read and write.
const Tokens = "tokens"

// Lowest returns the lower of two bounds, of which nil is none.
func Lowest(a, b *int64) *int64 {
	if a == nil || b != nil && *b < *a {
		return b
	}
	return a
}

func (c *Contract) budgetsText() string {
	bound := func(key string, n *int64) string {
		if n == nil {
			return ""
		}
		return fmt.Sprintf("%s: %d\n", key, *n)
	}
	var entries []string
	for _, unit := range slices.Sorted(maps.Keys(c.Budgets)) {
		b := c.Budgets[unit]
		entries = append(entries, block(YamlString(unit), bound("per_action", b.PerAction), bound("per_run", b.PerRun), bound("per_day", b.PerDay)))
	}
	return block("budgets", entries...)
}
