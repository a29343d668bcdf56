package fleet

import (
	"context"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
)

// A Caller is whoever asks for a sandbox. The zero value finds none, and is refused any.
type Caller struct {
	principal gate.Principal
	session   *toolcall.Session // an agent's
}

// Agent returns the caller that acts for a session's run, and has only that run's sandboxes.
func Agent(s *toolcall.Session) Caller {
	if s == nil {
		return Caller{}
	}
	return Caller{gate.Agent(), s}
}

// Operator returns a caller that may use any sandbox, and whose recipe may grant anything.
func Operator(name string) Caller { return Caller{principal: gate.Operator(name)} }

func (by Caller) isOperator() bool { return by.principal.IsOperator() }
func (by Caller) isAgent() bool    { return by.session != nil }

// name is the actor that a log gives for it.
func (by Caller) name() string {
	if by.isAgent() {
		return by.session.Actor.Name
	}
	return by.principal.Name()
}

func (by Caller) mayUse(b *Sandbox) bool {
	return by.isOperator() || by.isAgent() && b.owner == by.session.Run
}

// do takes an action through the gate of an agent's run, or else through the site's, which refuses the zero Caller.
func (all *Sandboxes) do(ctx context.Context, by Caller, a gate.Action) error {
	if by.isAgent() {
		_, err := by.session.Do(ctx, a)
		return err
	}
	a.By = by.principal
	return all.gateway.DoOutsideRun(ctx, a)
}
