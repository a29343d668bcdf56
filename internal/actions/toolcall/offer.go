package toolcall

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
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

// Offers asks a target what it has, listed or not. It pins nothing.
func (g *Gateway) Offers(ctx context.Context, name string) (all []Offer, err error) {
	e, done := g.currentContract()
	defer done()
	l := e.links[name]
	if l == nil {
		return nil, gate.Refuse(policy.InvalidRequest, fmt.Sprintf("the contract has no target %.80q", name), "")
	} else if d := policy.Environment(e.contract, l.spec); !d.Allowed() {
		return nil, &gate.Refusal{Decision: d}
	}
	host, _ := g.host()
	offered, err := l.tools(ctx, host, time.Now())
	for _, upstream := range slices.Sorted(maps.Keys(offered)) {
		o := Offer{Definition: offered[upstream]}
		for _, t := range e.contract.Tools {
			if t.Target != name || t.Upstream != upstream {
				continue
			}
			o.Listed = append(o.Listed, t.Name)
			if pin, found, failure := pinOf(g.Store, g.Service, t); found && !o.Changed() {
				o.Pinned = &pin
			} else {
				err = errors.Join(err, failure)
			}
		}
		all = append(all, o)
	}
	return all, err
}

func pinOf(s *store.Store, service string, t *contract.Tool) (store.Pin, bool, error) {
	if t.Pin != "" {
		return store.Pin{Digest: t.Pin}, true, nil
	}
	return store.Pins.Read(s, pinName(service, t))
}

// Pin accepts a definition, which Offers returned, for a listed tool.
func (g *Gateway) Pin(name string, d target.Definition, by string) error {
	e, done := g.currentContract()
	defer done()
	t := e.tools[name]
	if t == nil || t.spec.Upstream != d.Name {
		return unknownTool(name)
	} else if t.spec.Pin != "" {
		return gate.Refuse(policy.Conflict, "the contract itself pins "+name, "set tools."+name+".pin to "+d.Digest)
	}
	return g.Store.Atomically(func(tx *store.Tx) error { return t.pin(tx, d, by) })
}

func unknownTool(name string) *gate.Refusal {
	return &gate.Refusal{Decision: gate.ToolCall{Name: name}.Decide()}
}
