package toolcall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// An Offer is a tool that a target has, as an operator sees it.
type Offer struct {
	target.Definition
	Listed []string   // the contract's names for it
	Pinned *store.Pin // nil if it never was; only Digest is set if the contract pins it
}

// Changed reports whether it is blocked until it is pinned again.
func (o Offer) Changed() bool { return o.Pinned != nil && o.Pinned.Digest != o.Digest }

// Offers asks a target what tools it has, listed or not. It pins nothing.
func (g *Gateway) Offers(ctx context.Context, name string) ([]Offer, error) {
	return g.OffersUnder(ctx, name, "tools")
}

// OffersUnder is Offers for one of a contract's keys: tools, resources or prompts.
func (g *Gateway) OffersUnder(ctx context.Context, name, section string) (all []Offer, err error) {
	e, done := g.currentContract()
	defer done()
	l := e.links[name]
	if l == nil {
		return nil, gate.Refuse(policy.InvalidRequest, fmt.Sprintf("the contract has no target %.80q", name), "")
	} else if d := policy.Environment(e.contract, l.spec); !d.Allowed() {
		return nil, &gate.Refusal{Decision: d}
	}
	host, _ := g.host()
	offered, err := l.definitions(ctx, host, section, time.Now())
	for _, upstream := range slices.Sorted(maps.Keys(offered)) {
		o, replaced := Offer{Definition: offered[upstream]}, false
		for _, t := range e.contract.Callable() {
			if under, _ := contract.SplitName(t.Name); under != section || t.Target != name || t.Upstream != upstream {
				continue
			}
			o.Listed, replaced = append(o.Listed, t.Name), replaced || t.Input != nil
			if pin, found, failure := pinOf(g.Store, g.Service, t); found && !o.Changed() {
				o.Pinned = &pin
			} else {
				err = errors.Join(err, failure)
			}
		}
		if !replaced {
			o.Flaw = cmp.Or(o.Flaw, flawIn(section, o.Definition))
		}
		all = append(all, o)
	}
	return all, err
}

// flawIn says why no entry could use a definition as it is, if none could.
func flawIn(section string, d target.Definition) string {
	if section == "resources" {
		if _, err := contract.URIArguments(strings.TrimPrefix(d.Name, contract.ResourcePrefix)); err != nil {
			return "its URI: " + err.Error()
		}
	} else if err := policy.CheckSchema(d.Input); err != nil {
		return "its input schema: " + err.Error()
	}
	return ""
}

func pinOf(s *store.Store, service string, t *contract.Tool) (store.Pin, bool, error) {
	if t.Pin != "" {
		return store.Pin{Digest: t.Pin}, true, nil
	}
	return StoredPin(s, service, t)
}

// Pin accepts a definition, which Offers returned, for a listed tool.
func (g *Gateway) Pin(name string, d target.Definition, by string) error {
	e, done := g.currentContract()
	defer done()
	t := e.tools[name]
	if t == nil || t.spec.Upstream != d.Name {
		return unknownTool(name)
	} else if t.spec.Pin != "" {
		return gate.Refuse(policy.Conflict, "the contract itself pins "+name, "set "+contract.KeyOf(name)+".pin to "+d.Digest)
	}
	return g.Store.Atomically(func(tx *store.Tx) error { return t.pin(tx, d, by) })
}

func unknownTool(name string) *gate.Refusal {
	return &gate.Refusal{Decision: gate.ToolCall{Name: name}.Decide()}
}

// StoredPin returns the definition of a tool that a store has pinned for a service.
func StoredPin(s *store.Store, service string, t *contract.Tool) (store.Pin, bool, error) {
	return store.Pins.Read(s, pinName(service, t))
}
