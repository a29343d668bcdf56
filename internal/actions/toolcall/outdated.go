package toolcall

import (
	"github.com/cordon-run/cordon/internal/actions/gate"
)

// CheckNewWork returns a *gate.Refusal while the contract is outdated or its catalog has lapsed. It is for
// whatever would begin under that contract's authority and is no tool call, such as a command in a sandbox.
func (g *Gateway) CheckNewWork() error {
	if d := (gate.Provision{Outdated: g.Outdated() != nil}).Decide(); !d.Allowed() {
		return &gate.Refusal{Decision: d}
	} else if lapsed := g.Lapsed(); lapsed != nil {
		return lapsed
	}
	return nil
}
