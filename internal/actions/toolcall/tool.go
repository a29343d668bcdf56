package toolcall

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// A tool is one entry of a loadedContract.
type tool struct {
	spec    *contract.Tool
	link    *link
	loaded  *loadedContract
	gateway *Gateway
	// watched is set for a write that observes nothing, and changes what another observes.
	watched bool
	ready   atomic.Pointer[prepared] // as it was last accepted
}

// prepared is a tool whose definition is the pinned one, with its rules compiled against that.
type prepared struct {
	*tool
	*policy.Rules
	definition target.Definition
	observer   *prepared
	from       Owner  // whose instance gave the definition
	digest     string // of its rules, and of the definitions that they rest on
}

// A RulesError says that a tool's conditions do not fit its target's schemas.
type RulesError struct{ Err error }

func (e *RulesError) Error() string { return e.Err.Error() }

// Decision makes a refusal of it.
func (e *RulesError) Decision() policy.Decision {
	return policy.Denying(policy.PolicyDenied, e.Error(), "correct the contract")
}

// prepare contacts no target in an environment that the contract does not name.
// The definition that it checks is that of the caller's instance, and no older than since.
func (t *tool) prepare(ctx context.Context, caller Owner, since time.Time) (*prepared, error) {
	if d := policy.Environment(t.loaded.contract, t.link.spec); !d.Allowed() {
		return nil, &gate.Refusal{Decision: d}
	}
	p := &prepared{tool: t, from: t.link.ownerFor(caller)}
	var err error
	if p.definition, err = t.offered(ctx, caller, since); err != nil {
		return nil, err
	}
	var state json.RawMessage
	if step := t.spec.Observe; step != nil {
		if p.observer, err = t.loaded.tools[step.Tool].prepare(ctx, caller, since); err != nil {
			return nil, err
		}
		state, p.digest = p.observer.output(), p.observer.digest
	}
	if last := t.ready.Load(); last != nil && last.definition.Digest == p.definition.Digest && last.observer == p.observer {
		return last, nil
	}
	if err := t.checkPin(p.definition); err != nil {
		return nil, err
	}
	p.Rules, err = policy.Compile(t.loaded.contract, t.spec, p.input(), state)
	if _, theirs := errors.AsType[*policy.SchemaError](err); theirs { // the contract's own were checked as it loaded
		return nil, t.unusable(err.Error(), "give the tool a schema of your own under input, or the one that it observes under output")
	} else if err != nil {
		return nil, &RulesError{err}
	}
	p.digest = proof.Digest([]byte(p.Digest() + p.definition.Digest + p.digest))
	t.ready.Store(p)
	return p, nil
}

func (t *tool) offered(ctx context.Context, caller Owner, since time.Time) (target.Definition, error) {
	spec := t.link.spec
	if spec.Kind == contract.HTTPTarget {
		return target.Definition{}, nil
	}
	section, _ := contract.SplitName(t.spec.Name)
	all, err := t.link.definitions(ctx, caller, section, since.Add(-spec.Recheck))
	if err != nil {
		return target.Definition{}, fmt.Errorf("the target %s does not answer: %w", spec.Name, err)
	}
	d, ok := all[t.spec.Upstream]
	if d.Flaw != "" {
		return d, t.unusable(d.Flaw, "have the server corrected")
	} else if !ok && (!t.spec.IsResource() || t.spec.Pin != "") { // a server need not list each resource that it has
		return d, gate.Refuse(policy.SchemaChanged, fmt.Sprintf("the target %s does not offer %s", spec.Name, t.spec.Upstream), "see what it offers with: cordon tools "+spec.Name)
	}
	return d, nil
}

func (t *tool) unusable(why, fix string) error {
	return gate.Refuse(policy.Unavailable, fmt.Sprintf("%s of the target %s cannot be used: %s", t.spec.Upstream, t.spec.Target, why), fix)
}

func (p *prepared) input() json.RawMessage  { return either(p.spec.Input, p.definition.Input) }
func (p *prepared) output() json.RawMessage { return either(p.spec.Output, p.definition.Output) }

func either(first, second json.RawMessage) json.RawMessage {
	if first != nil {
		return first
	}
	return second
}

func pinName(service string, t *contract.Tool) string {
	name := proof.Escape(service) + "\n" + t.Target + "\n" + t.Upstream
	if t.IsResource() || t.IsPrompt() { // a tool's name at its target may start as theirs do
		name += "\ncontent"
	}
	return name
}

// checkPin pins a definition at first sight, unless the contract has.
func (t *tool) checkPin(d target.Definition) error {
	if d.Digest == "" {
		return nil
	}
	want, fix := t.spec.Pin, "review it with cordon tools, then update its pin in the contract"
	if want == "" || t.spec.Lock != "" {
		fix = "review it with cordon tools, then accept it with: cordon tools --pin " + t.spec.Name
	}
	if want == "" {
		err := t.gateway.Store.Atomically(func(tx *store.Tx) error {
			pin, found, err := store.Pins.Get(tx, pinName(t.gateway.Service, t.spec))
			want = pin.Digest
			if err != nil || found {
				return err
			}
			want = d.Digest
			return t.pin(tx, d, "")
		})
		if err != nil {
			return err
		}
	}
	if want != d.Digest {
		return gate.Refuse(policy.SchemaChanged, fmt.Sprintf("the target %s has changed the schema or description of %s since it was pinned", t.spec.Target, t.spec.Upstream), fix)
	}
	return nil
}

func (t *tool) pin(tx *store.Tx, d target.Definition, by string) error {
	pin := store.Pin{Digest: d.Digest, Title: d.Title, Description: d.Description, Input: d.Input, Output: d.Output, Annotations: d.Annotations}
	return errors.Join(store.Pins.Put(tx, pinName(t.gateway.Service, t.spec), pin), tx.Note(proof.Event{
		Kind: proof.KindPin, Actor: by, ContractDigest: t.loaded.digest, Resource: t.spec.Target + "/" + t.spec.Upstream, Detail: map[string]any{"digest": d.Digest},
	}))
}

// A Listing is a tool as an agent sees it.
type Listing struct {
	Name        string          `json:"name"`
	Title       string          `json:"title,omitempty"`
	Description string          `json:"description,omitempty"`
	Read        bool            `json:"read"`
	MayAsk      bool            `json:"may_ask"`
	Input       json.RawMessage `json:"input"`
	Output      json.RawMessage `json:"output,omitempty"`
	Annotations json.RawMessage `json:"-"`
	Repeats     bool            `json:"-"`
	NeedsKey    bool            `json:"-"` // over MCP too
}

func (g *Gateway) listings(ctx context.Context, caller Owner) []Listing {
	e, done := g.currentContract()
	defer done()
	all := []Listing{}
	for _, p := range e.shown(ctx, e.contract.Tools, caller, time.Now()) {
		all = append(all, p.listing())
	}
	return all
}

// shown never gives a definition that is not pinned, or one that only another tenant's instance has given.
func (e *loadedContract) shown(ctx context.Context, specs []*contract.Tool, caller Owner, since time.Time) (all []*prepared) {
	silent := map[*link]bool{}
	for _, spec := range specs {
		t, offered := e.tools[spec.Name], false
		if spec.Hidden {
			continue
		} else if !silent[t.link] {
			_, err := t.prepare(ctx, caller, since)
			offered = err == nil
			_, refused := errors.AsType[*gate.Refusal](err)
			_, faulty := errors.AsType[*RulesError](err)
			silent[t.link] = err != nil && !refused && !faulty
		}
		if p := t.ready.Load(); p != nil && (offered || p.from.Tenant == t.link.ownerFor(caller).Tenant) {
			all = append(all, p)
		}
	}
	return all
}

// Listed returns a tool as it was last accepted, if an agent may see it.
func (g *Gateway) Listed(name string) (Listing, bool) {
	e, done := g.currentContract()
	defer done()
	if t := e.tools[name]; t != nil && !t.spec.Hidden {
		if p := t.ready.Load(); p != nil {
			return p.listing(), true
		}
	}
	return Listing{}, false
}

func (p *prepared) listing() Listing {
	return Listing{
		Name: p.spec.Name, Title: p.definition.Title, Description: cmp.Or(p.spec.Description, p.definition.Description, p.spec.Why),
		Read: p.spec.Read, Repeats: p.spec.Repeats, NeedsKey: p.loaded.contract.NeedsKey(p.spec), MayAsk: p.MayAsk(),
		Input: either(p.input(), json.RawMessage(contract.NoArguments)), Output: p.output(), Annotations: p.definition.Annotations,
	}
}
