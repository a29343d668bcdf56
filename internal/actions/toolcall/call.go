package toolcall

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// keptRead is the largest result of a plain read that is stored. Its caller gets it whole.
const keptRead = 64 << 10

// A call supplies the gate's steps for one use of a tool.
type call struct {
	*Session
	request    Request
	loaded     *loadedContract
	tool       *tool // nil if there is none that the caller may name
	entry      *store.Action
	caller     Owner
	generation string // of its tenant
	arrived    time.Time
	needsKey   bool
	lapsed     *gate.Refusal // set if the catalog did not stand when it arrived

	undoes *call // set if it is an undo, whose lock is already held
	by     gate.Principal

	rules   *prepared
	facts   policy.Facts
	lagEnds time.Time // until then, a read may be from before an earlier write to its resource
	seen    any       // the state as it was last read after the write
	detail  map[string]any
	result  *target.Answer
}

// newCall begins a new action, or takes up one that is stored.
func (s *Session) newCall(e *loadedContract, r Request, stored *store.Action) (c *call, err error) {
	if r.Args == nil {
		r.Args = map[string]any{}
	}
	c = &call{Session: s, by: gate.Agent(), request: r, loaded: e, entry: stored, arrived: time.Now(), facts: policy.Facts{Args: r.Args, Actor: s.Actor}, detail: map[string]any{}}
	if t := e.tools[r.Tool]; t != nil && !t.spec.Hidden && (stored != nil || s.has(r.Tool)) {
		c.tool = t
	}
	scope, standing, err := s.scope()
	c.caller, c.generation = s.owner(standing), standing.Generation
	if err == nil {
		c.lapsed, err = s.follow(e)
	}
	if err != nil {
		return nil, gate.Refuse(policy.Unavailable, "the store cannot be used: "+err.Error(), "")
	} else if stored != nil {
		return c, nil
	}
	a := &store.Action{Scope: scope, Service: s.Service, Args: canon.Encode(r.Args), Expires: r.Expires, Budget: r.Budget, Read: c.tool == nil || c.tool.spec.Read}
	proposal := proof.Proposal{Type: gate.TypeTool, Actor: s.Actor, Resource: r.Tool, Args: a.Args}
	a.Content = proposal.Digest()
	if c.tool != nil { // the same call on another target is no retry
		a.Content = digestOf(a.Content, c.tool.link.spec.URL, strings.Join(c.tool.link.spec.Command, " "))
	}
	write := a.Content // without a key, another budget must not make a second write of it
	if len(r.Budget) > 0 {
		a.Content = digestOf(a.Content, string(proof.CompactJSON(r.Budget)))
	}
	proposal.Budget, proposal.Salt = r.Budget, proof.NewSalt() // only now, as a retry has another salt
	a.Salt, a.Digest = proposal.Salt, proposal.Digest()
	c.entry, c.needsKey = a, !a.Read
	if s.held {
		a.Worker = s.Gates.Worker()
	}
	if !a.Read {
		a.Caller, a.Subject = digestOf(scope, target.Address(c.tool.link.spec, "", nil)), c.subject()
		r.Keyless = r.Keyless && !e.contract.NeedsKey(c.tool.spec)
	}
	switch {
	case r.Tenant != "" && r.Tenant != s.Actor.Tenant: // it is refused, and shares no result
		c.needsKey = !a.Read && r.Key == "" && !r.Keyless
	case r.Key != "":
		a.Claim = claim(scope, "key", r.Key)
	case !r.Keyless || a.Read:
	case c.tool.spec.Repeats:
		a.Claim = claim(scope, "key", rand.Text())
	case c.tool.link.spec.Instance == contract.PerRun: // another run's instance never had it
		a.Claim, a.Keyless = claim(scope, "content", write, s.Run), true
	default:
		a.Claim, a.Keyless = claim(scope, "content", write), true
	}
	return c, nil
}

// callOf takes up a stored action.
func (s *Session) callOf(e *loadedContract, a *store.Action) (*call, error) {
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
		By: c.by, Kind: c.kind(), Resource: c.request.Tool, ContractDigest: c.loaded.digest, Detail: c.detail,
		Entry: c.entry, NeedsClaim: c.needsKey, Durable: !c.entry.Read,
		Validate: c.validate, Digest: c.digest, Conditions: c.judge, Describe: c.describe, Act: c.send,
		Cost: func() ([]gate.Charge, policy.Decision) {
			return chargesOf(c.loaded.contract, c.rules.Rules, c.facts, c.undoes == nil)
		},
	}
	if c.tool != nil {
		spec, to := c.tool.spec, c.tool.link.spec
		action.Terms = gate.Terms{Approval: spec.Approval, Production: to.Environment == contract.Production}
		c.detail["target"], c.detail["environment"] = to.Name, string(to.Environment)
		if spec.Observe != nil {
			action.Prepare = func(ctx context.Context) error { return c.provide(ctx, c.rules.observer.link) }
			action.Observe = c.observeBefore
		}
		if observed := spec.Observe != nil || c.undoes != nil && c.undoes.rules.observer != nil; observed && !spec.Read && !to.Shadow {
			action.ReadBack = c.readBack
			if c.undoes == nil {
				action.LockKey = c.lockKey
			}
		} else if c.tool.watched && c.undoes == nil && !to.Shadow {
			action.LockKey = func() (string, error) { return c.entry.Subject, nil }
		}
		if !spec.Read {
			c.entry.Lag = max(c.entry.Lag, to.Lag)
		}
	}
	result, _ := c.gate.Do(ctx, action)
	return result
}

func (c *call) kind() gate.ToolCall {
	k := gate.ToolCall{
		Name: c.request.Tool, OtherTenant: c.request.Tenant != "" && c.request.Tenant != c.Actor.Tenant,
		Outdated: c.Outdated() != nil, Compensating: c.undoes != nil && !c.by.IsOperator(), Lapsed: c.lapsed,
	}
	if c.lapsed != nil && c.entry.Status == store.Pending { // with this code, an approved action waits for the catalog
		k.Lapsed = gate.Refuse(policy.Unavailable, c.lapsed.Decision.Reason, c.lapsed.Decision.Fix)
	}
	if c.tool != nil {
		k.Tool = c.tool.spec
	}
	return k
}

// live returns a *gate.Refusal if the call must not go on.
func (c *call) live() error { return c.gate.LiveFor(c.by, gate.TypeTool) }

// validate fetches the tool's definition from its target, and holds the arguments against that.
func (c *call) validate(ctx context.Context) (err error) {
	c.rules, err = c.tool.prepare(ctx, c.caller, c.arrived)
	if undo := c.tool.spec.Undo; err == nil && undo != nil && c.undoes == nil { // or a reviewer would be promised what cannot be done
		_, err = c.loaded.tools[undo.Tool].prepare(ctx, c.caller, c.arrived)
	}
	if err != nil {
		return &gate.Refusal{Decision: decisionFor(err)}
	} else if d := c.rules.Admit(c.facts.Args); !d.Allowed() {
		return &gate.Refusal{Decision: d}
	}
	return nil
}

func decisionFor(err error) policy.Decision {
	if refusal, ok := errors.AsType[*gate.Refusal](err); ok {
		return refusal.Decision
	} else if faulty, ok := errors.AsType[*RulesError](err); ok {
		return faulty.Decision()
	}
	return policy.Denying(policy.Unavailable, err.Error(), "")
}

func (c *call) observeBefore(ctx context.Context) (err error) {
	if c.facts.Before, err = c.observeSettled(ctx, c.observe); err == nil {
		c.entry.Before = canon.Encode(c.facts.Before)
		c.detail["before"] = proof.Digest(c.entry.Before)
	}
	return err
}

// observeSettled returns a reading that cannot be from before the last write to the resource, whose lock the caller holds.
// One that agrees with what that write was seen to leave will do. Any other is repeated until reads can lag no longer,
// as is any for an operator's undo, which a read from before the write would show as done.
func (c *call) observeSettled(ctx context.Context, read func(context.Context) (any, error)) (any, error) {
	if c.entry.LockKey == "" {
		return read(ctx)
	}
	last, err := c.Store.LastWriteUnder(c.entry.LockKey)
	if err != nil {
		return nil, err
	} else if last == nil {
		return read(ctx)
	}
	end := time.Now().Add(min(last.Lag, last.Lag-time.Since(last.Ended))) // the clock may have gone back
	c.lagEnds = end
	left, _ := canon.ParseLoose(last.After)
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		over := !time.Now().Before(end)
		state, err := read(ctx)
		if err != nil || over || last.Shown && !c.by.IsOperator() && c.rules.Equivalent(left, state) {
			return state, err
		}
		time.Sleep(min(pause, time.Until(end)))
		if err := c.live(); err != nil {
			return nil, err
		}
	}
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
	}
	answer, err := c.ask(ctx, by.link, target.Call{Tool: by.spec, Args: canon.Encode(args), Values: args})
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
	p := proof.Proposal{Type: gate.TypeTool, Actor: c.Actor, Resource: c.request.Tool, Args: c.entry.Args, Rules: c.rules.digest, Budget: c.entry.Budget, Salt: c.entry.Salt}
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
