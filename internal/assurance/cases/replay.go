package cases

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/explain"
	"github.com/cordon-run/cordon/internal/store"
)

// byContract reports whether a refusal was one that another contract could lift, and not a pause's, a reviewer's or a target's.
func byContract(code policy.Code) bool {
	return slices.Contains([]policy.Code{
		policy.NetworkDenied, policy.PolicyDenied, policy.UnknownTool, policy.ProductionDenied, policy.TargetNotAllowed, policy.InvalidArguments,
		policy.InvalidAmount, policy.ActionLimit, policy.AmountLimit, policy.RunAmountLimit, policy.DayAmountLimit,
	}, code)
}

// A replay goes through one run's log.
type replay struct {
	*Judge
	from    *store.Store
	spent   map[string]int64 // under the new contract
	tokens  map[string]int64 // what each request to a model came to use
	asked   map[string]bool  // actions whose later events are a reviewer's doing
	seen    map[string]bool  // requests, with what came of them
	results []Result
}

// Replay decides a run's tool calls, connections and requests again, in their order. Requests that are alike, and fare alike, are one result.
func (j *Judge) Replay(from *store.Store, run string) ([]Result, error) {
	p := replay{Judge: j, from: from, spent: map[string]int64{}, tokens: map[string]int64{}, asked: map[string]bool{}, seen: map[string]bool{}}
	if err := from.Events(run, 0, p.noteTokens); err != nil {
		return nil, err
	}
	err := from.Events(run, 0, func(e proof.Event, _ []byte) error {
		switch {
		case e.Kind != proof.KindAction || p.asked[e.Action] || e.Decision == policy.Deny.String() && !byContract(policy.Code(e.Code)):
			return nil
		case e.Decision == policy.Ask.String():
			p.asked[e.Action] = true
		}
		switch e.Type {
		case gate.TypeTool:
			return p.call(e)
		case gate.TypeConnect, gate.TypeRequest:
			p.request(e)
		}
		return nil
	})
	return p.results, err
}

// noteTokens adds up a request's estimate and its correction.
func (p *replay) noteTokens(e proof.Event, _ []byte) error {
	if e.Kind != proof.KindSpend {
		return nil
	}
	var d struct{ Amount int64 }
	err := e.ReadDetail(&d)
	p.tokens[e.Action] += d.Amount
	return err
}

// caseOf has what is spent in the units that the new contract knows.
func (p *replay) caseOf(e proof.Event, name string) Case {
	c := Case{Name: name, Expect: Decision{Verdict: e.Decision}, Spent: maps.Clone(p.spent)}
	maps.DeleteFunc(c.Spent, func(unit string, _ int64) bool {
		_, known := p.contract.Budgets[unit]
		return !known
	})
	return c
}

func (p *replay) call(e proof.Event) error {
	a, err := p.from.Action(e.Action)
	if errors.Is(err, store.ErrNoAction) || err == nil && a.Undoes != "" {
		return nil
	} else if err != nil {
		return err
	}
	c := p.caseOf(e, e.Resource+" "+e.Action)
	parsed, _ := canon.ParseLoose(a.Args)
	c.Tool, c.Actor = e.Resource, a.Actor
	c.Args, _ = parsed.(map[string]any)
	t := p.contract.Tool(c.Tool)
	if t != nil && t.Observe != nil {
		c.State = a.Before
	}
	r := Result{Name: c.Name, Status: Undecided, Expected: c.Expect, Why: "it was refused, so its arguments were not kept"}
	if c.Args != nil || t == nil || t.Hidden {
		r = p.Try(c)
	}
	released := slices.Contains([]store.Status{store.Pending, store.Rejected, store.Expired, store.NoEffect, store.Shadowed}, a.Status)
	if r.Got != nil && r.Got.Verdict != policy.Deny.String() && !released {
		for unit, amount := range r.Got.Cost {
			p.spent[unit] += amount
		}
	}
	p.results = append(p.results, r)
	return nil
}

func (p *replay) request(e proof.Event) {
	c, spelled := p.caseOf(e, e.Resource), e.Resource
	if e.Detail["websocket"] == true {
		spelled = strings.Replace(spelled, " http", " ws", 1)
	}
	var err error
	c.Request, err = explain.ParseSubject(spelled)
	if err != nil || e.Detail["git_probe"] == true || e.Detail["addresses"] != nil && e.Decision == policy.Deny.String() { // the last was refused for its address
		return
	}
	r := p.Try(c)
	if r.Got != nil && r.Got.Verdict != policy.Deny.String() { // requests that ran together count in turn, as they would wait for each other at the limit
		p.spent[contract.Tokens] += p.tokens[e.Action]
	}
	if _, counts := p.contract.Budgets[contract.Tokens]; counts && r.Status == Differs && e.Code == string(policy.PolicyDenied) && strings.Contains(e.Message, "budgets.tokens") {
		r = Result{Name: c.Name, Status: Undecided, Expected: c.Expect, Why: "it was refused for its body, which was not kept"}
	}
	if r.Status == Same && c.Request.HTTP == nil && r.Got.Verdict == policy.Allow.String() && e.Detail["inspected"] != true && policy.Inspected(&p.contract.Network, c.Request.Endpoint) {
		r = Result{Name: c.Name, Status: Undecided, Expected: c.Expect, Why: "the contract has rules for its requests, which the run's log did not see"}
	}
	if key := strings.Join([]string{r.Name, r.Status, e.Decision, cmp.Or(r.Got, &Decision{}).String()}, "\n"); !p.seen[key] {
		p.seen[key], p.results = true, append(p.results, r)
	}
}
