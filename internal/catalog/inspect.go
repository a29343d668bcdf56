package catalog

import (
	"slices"

	"github.com/cordon-run/cordon/internal/contract"
)

// inspected lists the endpoints whose requests are read: those that a request rule or a secret names.
func inspected(c *contract.Contract) (rules []contract.Rule) {
	for _, r := range c.Network.Requests {
		rules = append(rules, r.Rule)
	}
	for _, s := range c.Secrets {
		rules = append(rules, s.Hosts...)
	}
	return rules
}

// uninspected lists the endpoints that old inspects and to which next opens a
// tunnel, which would carry any protocol, and requests for any host.
func uninspected(old, next *contract.Contract) (lost []contract.Rule) {
	kept := inspected(next)
	check := func(r contract.Rule) {
		if allowsAll(&next.Network, r) && !slices.ContainsFunc(kept, func(k contract.Rule) bool { return covers(k, r) }) {
			lost, kept = append(lost, r), append(kept, r)
		}
	}
	for _, r := range inspected(old) {
		check(r)
		for _, open := range next.Network.Allow {
			if covers(r, open) {
				check(open)
			}
		}
	}
	return lost
}
