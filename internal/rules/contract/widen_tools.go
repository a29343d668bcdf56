package contract

import (
	"maps"
	"slices"
)

// tools counts any change to a tool or a target: whether one condition implies another cannot be decided.
func (f *findings) tools(old, next *Contract) {
	for _, e := range next.Environments {
		f.note(!old.Names(e), "environments: adds %s", e)
	}
	f.note(next.Environments == nil && len(next.Targets) > 0 && !old.Names(Sandbox), "environments: adds %s", Sandbox)
	extra(f, "writes_require: removes %s", old.WritesRequire, next.WritesRequire)
	for _, t := range next.Targets {
		before := old.Target(t.Name)
		f.note(before == nil, "targets: adds %s", t.Name)
		f.note(before != nil && (old.TargetEntry(before) != next.TargetEntry(t) || before.Dir != t.Dir), "targets: changes %s", t.Name)
	}
	for _, t := range next.Tools {
		before := old.Tool(t.Name)
		f.note(before == nil, "tools: adds %s", t.Name)
		f.note(before != nil && before.Entry() != t.Entry(), "tools: changes %s", t.Name)
	}
	f.content(old, next)
	for _, unit := range slices.Sorted(maps.Keys(old.Budgets)) {
		bound := func(key string, old, next *int64) {
			f.note(old != nil && (next == nil || *next > *old), "budgets.%s.%s: is raised or removed", unit, key)
		}
		o, n := old.Budgets[unit], next.Budgets[unit]
		bound("per_action", o.PerAction, n.PerAction)
		bound("per_run", o.PerRun, n.PerRun)
		bound("per_day", o.PerDay, n.PerDay)
	}
}

// approvals notes where a reviewer could now grant more, or is no longer asked.
func (f *findings) approvals(old, next *Network) {
	f.note(next.AskUnlisted && !old.AskUnlisted, "network.unlisted: ask in place of deny")
	for _, b := range old.Barred {
		f.note(next.AskUnlisted && !next.Bars(b.Host, b.Port), "network.unlisted: ask now covers the former target at %s", b)
	}
	asking := &Network{}
	for _, rule := range next.Requests {
		if rule.Approve && !rule.Fallback {
			rule.WebSocket = true // it asks about upgrades too
			asking.Requests = append(asking.Requests, rule)
		}
	}
	for _, rule := range old.Requests {
		f.note(rule.Approve && !rule.Fallback && next.Overlaps(rule) && !allowsRequests(asking, rule), "network.allow: no longer asks about %s", rule)
	}
}
