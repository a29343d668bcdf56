package catalog

import (
	"slices"
	"strings"
	"testing"
)

func TestToolWidenings(t *testing.T) {
	const class = `network: {allow: [a.test, {host: a.test, methods: [POST], approve: true}]}
targets: {notes: {mcp: {command: [notes]}, environment: sandbox}}
tools: {save: {target: notes}}
budgets: {actions: {per_run: 5}}`
	old, err := compose([]string{class})
	must(t, err)
	for _, c := range [][3]string{
		{"per_run: 5", "per_run: 4, per_day: 9", ""},
		{"save: {target: notes}", "", ""},
		{"methods: [POST]", "methods: [POST, PUT]", ""},
		{"per_run: 5", "per_run: 6", "budgets.actions.per_run: is raised or removed"},
		{"per_run: 5", "per_day: 5", "budgets.actions.per_run: is raised or removed"},
		{"target: notes", "target: notes, approve: false", "tools: changes save"},
		{"save:", "drop:", "tools: adds drop"},
		{"sandbox", "sandbox, reach: {files: {write: [/n]}}", "targets: changes notes"},
		{"sandbox", "sandbox, reach: {files: {hide: [/n]}}", "targets: changes notes"},
		{"tools:", "environments: [sandbox, production]\ntools:", "environments: adds production"},
		{"{allow:", "{unlisted: ask, allow:", "network.unlisted: ask in place of deny"},
		{", approve: true", "", "network.allow: no longer asks about {host: a.test, methods: [POST], approve: true}"},
	} {
		next, err := compose([]string{strings.Replace(class, c[0], c[1], 1)})
		must(t, err)
		if got := Widenings(old, next); strings.Join(got, "\n") != c[2] {
			t.Errorf("%q for %q: %q, want %q", c[1], c[0], got, c[2])
		}
	}
	own, err := compose([]string{"network: {allow: [a.test]}"})
	must(t, err)
	must(t, Narrow(old, own))
	if lines := strings.Split(own.Text(), "\n"); !slices.Contains(lines, "    per_run: 5") || !strings.Contains(own.Text(), "approve: true") {
		t.Errorf("it did not inherit the budget and the approval:\n%s", own.Text())
	}
}
