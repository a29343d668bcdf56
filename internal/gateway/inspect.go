package gateway

import "github.com/cordon-run/cordon/internal/target"

// Inspect returns the client of a target, or nil. What is sent through it passes no gate: it is for
// a certification, which must read a state for itself and show that a refused call would have arrived.
func (g *Gateway) Inspect(name string) target.Target {
	e, done := g.edition()
	defer done()
	if l := e.links[name]; l != nil {
		return l.Target
	}
	return nil
}
