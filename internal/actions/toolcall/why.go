package toolcall

import (
	"encoding/json"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// Why decides on a call without contacting anything, as if nothing had been
// spent. open says what could not be checked that way, if anything.
func Why(s *store.Store, service string, c *contract.Contract, name string, f policy.Facts) (d policy.Decision, open string, err error) {
	listed := c.Tool(name)
	if listed == nil || listed.Hidden {
		return unknownTool(name).Decision, "", nil
	} else if d := policy.Environment(c, c.Target(listed.Target)); !d.Allowed() {
		return d, "", nil
	}
	t := *listed
	input := t.Input
	if input == nil && c.Target(t.Target).Kind != contract.HTTPTarget {
		pin, _, err := store.Pins.Read(s, pinName(service, &t))
		input = pin.Input
		if err != nil {
			return d, "", err
		} else if input == nil {
			input, open = json.RawMessage(`{"type":"object","additionalProperties":true}`), "the target's schema is not stored here, so the arguments were not held against it"
			t.Input = input
		}
	}
	if t.Observe != nil && f.Before == nil {
		open = "what depends on the observed state was not checked; give that with --before JSON"
		t = withoutState(c, t, input)
	}
	rules, err := policy.Compile(c, &t, input, nil)
	if err != nil {
		return d, "", err
	}
	d = rules.Admit(f.Args)
	if !d.Allowed() {
		return d, "", nil
	}
	d = rules.Judge(f)
	if d.Verdict == policy.Deny {
		return d, "", nil
	}
	charges, priced := chargesOf(c, rules, f, true)
	for _, charge := range charges {
		if priced.Allowed() {
			priced = policy.Afford(charge.Unit, charge.Budget, charge.Amount, 0, 0)
		}
	}
	if !priced.Allowed() {
		return priced, "", nil
	}
	return d, open, nil
}

// withoutState leaves out the conditions that cannot do without an observation. One for approval then asks.
func withoutState(c *contract.Contract, t contract.Tool, input json.RawMessage) contract.Tool {
	bare := contract.Tool{Name: t.Name, Target: t.Target, Read: t.Read, Input: t.Input, Path: t.Path, URLs: t.URLs, Text: t.Text, Approve: "true"}
	keep := func(set func(*contract.Tool)) {
		with := bare
		set(&with)
		if _, err := policy.Compile(c, &with, input, nil); err == nil {
			bare = with
		}
	}
	keep(func(with *contract.Tool) { with.Allow = t.Allow })
	keep(func(with *contract.Tool) { with.Approve = t.Approve })
	keep(func(with *contract.Tool) { with.Cost = t.Cost })
	return bare
}
