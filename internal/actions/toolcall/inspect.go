package toolcall

import (
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// Inspect returns the client of a shared target, or nil. What is sent through it passes no gate: it is for
// a certification, which must read a state for itself and show that a refused call would have arrived.
func (g *Gateway) Inspect(name string) target.Target {
	e, done := g.edition()
	defer done()
	if l := e.links[name]; l != nil && l.spec.Instance == contract.Shared {
		if i, _, err := l.use(Owner{}); err == nil { // it stays in use
			return i.Target
		}
	}
	return nil
}
