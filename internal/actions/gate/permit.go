package gate

import "github.com/cordon-run/cordon/internal/rules/policy"

// A Permit shows that the gate has allowed and recorded an action. A function that has an
// outward effect takes one, and checks it first, as a test of the source requires. Only Gate.Do makes one that passes.
type Permit struct{ of *evaluation }

// Check returns a *Refusal unless the permit is for an action of this type, whose Act has not returned.
func (p Permit) Check(actionType string) error {
	if p.of == nil || p.of.kind.name != actionType || !p.of.acting.Load() {
		return Refuse(policy.PolicyDenied, "the gate gave no permit for this "+actionType, "")
	}
	return nil
}
