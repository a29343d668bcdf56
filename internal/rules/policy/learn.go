package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// Learn returns the smallest contract that allows what needs name, as YAML, or
// "" if there are none. A pin lets a name reach a private address, and DNS
// chose that address, so pins are only comments.
func Learn(needs []Need) string {
	var allow, pins []string
	var rules []contract.RequestRule
	for _, need := range needs {
		switch {
		case need.Pin.IsValid():
			pins = append(pins, fmt.Sprintf("  #   %q: %q\n", need.Endpoint.Host, need.Pin))
		case need.Method == "":
			allow = append(allow, fmt.Sprintf("    - %q\n", need.Endpoint.Spec()))
		default:
			rules = append(rules, need.rule())
		}
	}
	for _, rule := range mergeRules(rules) {
		allow = append(allow, "    - "+rule.String()+"\n")
	}
	if len(allow)+len(pins) == 0 {
		return ""
	}
	text := "version: 1\nnetwork:\n"
	if len(allow) > 0 {
		text += "  allow:\n" + strings.Join(distinct(allow), "")
	}
	if len(pins) > 0 {
		text += "  # These names led to addresses that are not public. Pin one only if the run should reach that address.\n" +
			"  # resolve:\n" + strings.Join(distinct(pins), "")
	}
	return text
}

func distinct(values []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(values)))
}

// mergeRules joins rules for one method each, without allowing any pair of
// method and path that none of them allowed.
func mergeRules(rules []contract.RequestRule) []contract.RequestRule {
	rules = join(rules,
		func(a, b contract.RequestRule) bool {
			return slices.Equal(a.Methods, b.Methods) && (len(a.Paths) == 0) == (len(b.Paths) == 0)
		})
	return join(rules, func(a, b contract.RequestRule) bool { return slices.Equal(a.Paths, b.Paths) })
}

func join(rules []contract.RequestRule, alike func(a, b contract.RequestRule) bool) []contract.RequestRule {
	var joined []contract.RequestRule
	for _, rule := range rules {
		i := slices.IndexFunc(joined, func(other contract.RequestRule) bool {
			return other.Rule == rule.Rule && other.WebSocket == rule.WebSocket && alike(other, rule)
		})
		if i < 0 {
			joined = append(joined, rule)
			continue
		}
		joined[i].Methods = distinct(slices.Concat(joined[i].Methods, rule.Methods))
		joined[i].Paths = distinct(slices.Concat(joined[i].Paths, rule.Paths))
	}
	return joined
}
