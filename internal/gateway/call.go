package gateway

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/canon"
	"github.com/cordon-run/cordon/internal/contract"
	"github.com/cordon-run/cordon/internal/gate"
	"github.com/cordon-run/cordon/internal/policy"
	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/store"
	"github.com/cordon-run/cordon/internal/target"
)

// keptRead is the largest result of a plain read that is stored. Its caller gets it whole.
const keptRead = 64 << 10

// A call supplies the gate's steps for one use of a tool.
type call struct {
	*Session
	request    Request
	edition    *edition
	tool       *tool // nil if there is none that the caller may name
	entry      *store.Action
	generation string
	arrived    time.Time
	retry      gate.Retry

	undoes   *store.Action // set if it is an undo, whose turn is already held
	operator string

	rules  *prepared
	facts  policy.Facts
	detail map[string]any
	result *target.Answer
}

// newCall begins a new action, or takes up one that is stored.
func (s *Session) newCall(e *edition, r Request, stored *store.Action) (c *call, err error) {
	if r.Args == nil {
		r.Args = map[string]any{}
	}
	c = &call{Session: s, request: r, edition: e, entry: stored, arrived: time.Now(), facts: policy.Facts{Args: r.Args, Actor: s.Actor}, detail: map[string]any{}}
	if t := e.tools[r.Tool]; t != nil && !t.spec.Hidden && (stored != nil || s.has(r.Tool)) {
		c.tool = t
	}
	var scope string
	if scope, c.generation, err = s.scope(); err == nil {
		err = s.gate.Follow(e.digest, e.text)
	}
	if err != nil {
		return nil, gate.Refuse(policy.Unavailable, "the store cannot be used: "+err.Error(), "")
	} else if stored != nil {
		return c, nil
	}
	a := &store.Action{Scope: scope, Service: s.Service, Args: canon.Encode(r.Args), Expires: r.Expires, Read: c.tool == nil || c.tool.spec.Read}
	a.Digest = proof.Proposal{Type: TypeTool, Actor: s.Actor, Resource: r.Tool, Args: a.Args}.Digest()
	if a.Content = a.Digest; c.tool != nil { // the same call on another target is no retry
		a.Content = fmt.Sprintf("%x", claim(a.Digest, c.tool.link.spec.URL, strings.Join(c.tool.link.spec.Command, " ")))
	}
	if c.entry, c.retry.Required = a, !a.Read; s.held {
		a.Worker = s.Keeper.Worker()
	}
	switch {
	case r.Tenant != "" && r.Tenant != s.Actor.Tenant: // it is refused, and shares no result
		c.retry.Required = !a.Read && r.Key == "" && !r.Keyless
	case r.Key != "":
		a.Claim = claim(scope, "key", r.Key)
	case r.Keyless && !a.Read:
		a.Claim, c.retry.Window = claim(scope, "content", a.Content), RepeatWindow
	}
	return c, nil
}

// callOf takes up a stored action.
func (s *Session) callOf(e *edition, a *store.Action) (*call, error) {
	parsed, err := canon.ParseLoose(a.Args)
	args, ok := parsed.(map[string]any)
	if !ok {
		return nil, errors.Join(fmt.Errorf("the arguments of action %s are damaged", a.ID), err)
	}
	return s.newCall(e, Request{Tool: a.Resource, Args: args}, a)
}

// pass takes the call through the gate. Whatever went wrong is in the result's entry.
func (c *call) pass(ctx context.Context) gate.Result {
	action := gate.Action{
		Type: TypeTool, Resource: c.request.Tool, ContractDigest: c.edition.digest, Actor: c.operator, Detail: c.detail,
		Entry: c.entry, Retry: c.retry, Durable: !c.entry.Read,
		Policy: func() policy.Decision { return c.admit(ctx) },
		Digest: c.digest, Conditions: c.judge, Describe: c.describe, Act: c.send,
		Cost: func() ([]gate.Charge, policy.Decision) {
			return chargesOf(c.edition.contract, c.rules.Rules, c.facts, c.undoes == nil)
		},
	}
	if c.tool != nil {
		spec, to := c.tool.spec, c.tool.link.spec
		action.Terms = gate.Terms{Approval: spec.Approval, Production: to.Environment == contract.Production}
		c.detail["target"], c.detail["environment"] = to.Name, string(to.Environment)
		if spec.Observe != nil {
			action.Observe = c.observeBefore
		}
		if spec.Observe != nil && !spec.Read && !to.Shadow {
			if action.ReadBack = c.readBack; c.undoes == nil {
				action.Turn = c.turn
			}
		}
	}
	result, _ := c.gate.Do(ctx, action)
	return result
}

func (c *call) admit(ctx context.Context) policy.Decision {
	if t := c.request.Tenant; t != "" && t != c.Actor.Tenant {
		return policy.Denying(policy.TenantMismatch, "the request names a tenant that is not this run's", "leave the tenant out")
	} else if c.tool == nil {
		return unknownTool(c.request.Tool).Decision
	} else if mends := c.undoes != nil && c.operator == ""; !c.tool.spec.Read && !mends && c.Outdated() != nil {
		return policy.Denying(policy.Unavailable, "writes are refused, as the gateway's contract failed to reload", "have an operator correct it and reload")
	}
	var err error
	if c.rules, err = c.tool.prepare(ctx, c.arrived); err != nil {
		return decisionFor(err)
	}
	if undo := c.tool.spec.Undo; undo != nil && c.undoes == nil { // or a reviewer would be promised what cannot be done
		if _, err = c.edition.tools[undo.Tool].prepare(ctx, c.arrived); err != nil {
			return decisionFor(err)
		}
	}
	return c.rules.Admit(c.facts.Args)
}

func decisionFor(err error) policy.Decision {
	if refusal, ok := errors.AsType[*gate.Refusal](err); ok {
		return refusal.Decision
	} else if faulty, ok := errors.AsType[*RulesError](err); ok {
		return faulty.Decision()
	}
	return policy.Denying(policy.Unavailable, err.Error(), "")
}

// turn names the observed resource by where it is, so that other contracts' writes wait too.
func (c *call) turn() (string, error) {
	args, err := c.rules.ObserveArgs(c.facts)
	if err != nil {
		return "", gate.Refuse(policy.PolicyDenied, err.Error(), "")
	}
	by := c.rules.observer
	where := []string{by.link.spec.URL, strings.Join(by.link.spec.Command, " "), by.spec.Path, string(canon.Encode(args))}
	if by.link.spec.Kind != contract.HTTPTarget {
		where[2] = by.spec.Upstream
	}
	if by.link.spec.Kind == contract.AdapterTarget {
		where = append(where, c.Actor.Tenant)
	}
	return fmt.Sprintf("%x", claim(where...)), nil
}

func (c *call) observeBefore(ctx context.Context) (err error) {
	if c.facts.Before, err = c.observe(ctx); err == nil {
		c.entry.Before = canon.Encode(c.facts.Before)
		c.detail["before"] = proof.Digest(c.entry.Before)
	}
	return err
}

// observe reads the state afresh. What an HTTP target does not have is null.
func (c *call) observe(ctx context.Context) (any, error) {
	by := c.rules.observer
	args, err := c.rules.ObserveArgs(policy.Facts{Args: c.facts.Args, Actor: c.Actor})
	if err != nil {
		return nil, gate.Refuse(policy.PolicyDenied, err.Error(), "")
	}
	d := by.Admit(args)
	if d.Allowed() {
		d = by.Permit(policy.Facts{Args: args, Actor: c.Actor})
	}
	if !d.Allowed() {
		return nil, &gate.Refusal{Decision: d}
	} else if err := c.seed(ctx, by.link, c.Actor.Tenant, c.generation); err != nil {
		return nil, err
	}
	answer, err := by.link.Call(ctx, target.Call{Tool: by.spec, Args: canon.Encode(args), Values: args, Tenant: c.Actor.Tenant})
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", by.spec.Name, err)
	case answer.Status == 404 || answer.Status == 410:
		return nil, nil
	case answer.Refused || answer.Doubtful:
		return nil, fmt.Errorf("%s: %s", by.spec.Name, answer.Message)
	}
	return canon.ParseLoose(answer.Value)
}

func (c *call) proposal() (proof.Proposal, error) {
	p := proof.Proposal{Type: TypeTool, Actor: c.Actor, Resource: c.request.Tool, Args: c.entry.Args, Rules: c.rules.digest}
	if c.rules.observer == nil {
		return p, nil
	} else if c.facts.Before == nil { // nothing is there yet, and that is what is bound
		p.Before = c.entry.Before
		return p, nil
	}
	bound, err := c.rules.Bound(c.facts.Before)
	p.Before = canon.Encode(bound)
	return p, err
}

func (c *call) digest() (string, error) {
	p, err := c.proposal()
	c.entry.Rules = c.rules.digest
	return p.Digest(), err
}

// judge asks nobody about an undo: it is part of the rules under which the write was allowed.
func (c *call) judge() policy.Decision {
	if c.undoes != nil {
		return c.rules.Permit(c.facts)
	}
	return c.rules.Judge(c.facts)
}

func chargesOf(c *contract.Contract, rules *policy.Rules, f policy.Facts, counted bool) (charges []gate.Charge, d policy.Decision) {
	cost, d := rules.Cost(f)
	if counted {
		charges = append(charges, gate.Charge{Unit: contract.Actions, Amount: 1, Budget: c.Budgets[contract.Actions]})
	}
	for _, unit := range slices.Sorted(maps.Keys(cost)) {
		charges = append(charges, gate.Charge{Unit: unit, Amount: cost[unit], Budget: c.Budgets[unit]})
	}
	return charges, d
}

// send gives the target the very bytes that were digested.
func (c *call) send(ctx context.Context) (string, error) {
	spec, l := c.tool.spec, c.tool.link
	if l.spec.Shadow && !spec.Read {
		c.entry.Message = "the target " + l.spec.Name + " is in shadow mode, so nothing was sent"
		return string(store.Shadowed), nil
	}
	var answer target.Answer
	err := c.seed(ctx, l, c.Actor.Tenant, c.generation)
	if err != nil {
		err = &target.NotSent{Err: err}
	} else {
		answer, err = l.Call(ctx, target.Call{
			Tool: spec, Args: c.entry.Args, Values: c.facts.Args, Tenant: c.Actor.Tenant, Key: c.entry.ID, Progress: c.request.Progress,
			Proceed: func() error { return c.gate.Live(c.operator != "") },
		})
	}
	if err != nil {
		return c.lost(err)
	}
	if c.result = &answer; !spec.Read || c.entry.Claim != nil || c.entry.Question != nil || len(answer.Value)+len(answer.MCP) <= keptRead {
		c.entry.Result, c.entry.Verbose = answer.Value, answer.MCP
	}
	switch {
	case answer.Doubtful && !spec.Read:
		return c.unknown(answer.Message)
	case answer.Refused || answer.Doubtful:
		if c.undoes != nil { // an operator may try again
			c.entry.Claim = nil
		}
		return gate.Failed, errors.New(answer.Message)
	}
	return gate.Executed, nil
}

// lost says what a call that got no answer comes to.
func (c *call) lost(err error) (string, error) {
	stopped, _ := errors.AsType[*gate.Refusal](c.gate.Live(c.operator != ""))
	_, unsent := errors.AsType[*target.NotSent](err)
	if refusal, ok := errors.AsType[*gate.Refusal](err); ok && unsent {
		return "", refusal
	} else if stopped != nil && stopped.Decision.Code == policy.Revoked {
		c.entry.Code, err = string(policy.Revoked), errors.New("the run was revoked, and the call was cancelled")
	}
	if !unsent && !c.entry.Read {
		return c.unknown(err.Error())
	}
	if c.entry.Claim = nil; c.entry.Code == "" { // a retry can do no harm
		c.entry.Code = string(policy.Unavailable)
	}
	return gate.Failed, fmt.Errorf("the target %s: %w", c.tool.spec.Target, err)
}

func (c *call) unknown(why string) (string, error) {
	c.entry.Fix = gate.SettleHint(c.entry.ID)
	return string(store.Unknown), errors.New("it was sent, and may or may not have happened: " + why)
}
