package contract

import (
	"slices"
)

// inspected lists the endpoints whose requests are read: those that a request rule or a secret names.
func inspected(c *Contract) (rules []Rule) {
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
func uninspected(old, next *Contract) (lost []Rule) {
	kept := inspected(next)
	check := func(r Rule) {
		if next.Network.AllowsAll(r) && !slices.ContainsFunc(kept, func(k Rule) bool { return covers(k, r) }) {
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

// KeepInspected has c read the requests that base reads, where both allow the whole endpoint.
func (c *Contract) KeepInspected(base *Contract) {
	for _, rule := range uninspected(base, c) {
		if base.Network.AllowsAll(rule) { // else it is a widening
			c.Network.Requests = append(c.Network.Requests, RequestRule{Rule: rule})
		}
	}
}

// InspectsAll reports whether next has a rule or a secret for each endpoint that old inspects.
// If not, a reviewer who lets an unlisted host through would open a tunnel to one.
func InspectsAll(old, next *Contract) bool {
	kept := inspected(next)
	return every(inspected(old), func(r Rule) bool {
		return slices.ContainsFunc(kept, func(k Rule) bool { return covers(k, r) })
	})
}
