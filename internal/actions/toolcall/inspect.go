package toolcall

import (
	"context"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// Inspect returns the client of a shared target. The gate decides on and records handing it out, and not what is
// then sent: it is for a certification, which must read a state for itself and show that a refused call would have arrived.
func (g *Gateway) Inspect(ctx context.Context, by gate.Principal, name string) (client target.Target, err error) {
	e, done := g.currentContract()
	defer done()
	err = g.DoOutsideRun(ctx, gate.Action{
		By: by, Kind: gate.Inspect, Resource: name, Durable: true,
		Act: func(_ context.Context, permit gate.Permit) (string, error) {
			if err := permit.Check(gate.TypeInspect); err != nil {
				return "", err
			}
			l := e.links[name]
			if l == nil || l.spec.Instance != contract.Shared {
				return "", gate.Refuse(policy.NotFound, "the contract has no shared target "+name, "")
			}
			i, _, err := l.use(Owner{}) // it stays in use
			if err == nil {
				client = i.Target
			}
			return "", err
		},
	})
	return client, err
}
