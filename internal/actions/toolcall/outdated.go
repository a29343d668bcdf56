package toolcall

import (
	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// CheckNewWork returns a *gate.Refusal while the contract is outdated. It is for whatever would
// begin under that contract's authority and is no tool call, such as a sandbox or a child run.
func (g *Gateway) CheckNewWork() error {
	if g.Outdated() == nil {
		return nil
	}
	return gate.Refuse(policy.Unavailable, "new work is refused, as the gateway's contract failed to reload", "have an operator correct it and reload")
}
