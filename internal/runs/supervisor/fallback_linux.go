package supervisor

import (
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/landlock"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces"
)

// newOrFallback returns a sandbox of a back end. Under isolation: auto it is one of
// Landlock's if the host refuses namespaces for good, and then the refusal comes too.
func newOrFallback(b sandbox.Backend, c *contract.Contract) (sandbox.Instance, *sandbox.HostError) {
	first, ok := b.(*namespaces.Backend)
	if !ok || c.Isolation.OrAuto() != contract.Auto || c.Nested || c.Image != (contract.Image{}) {
		return b.New(), nil
	}
	box, refusal := first.NewUnlessRefused()
	if refusal == nil {
		return box, nil
	} else if landlock.Check() == nil {
		return landlock.Backend{}.New(), refusal
	}
	return b.New(), nil // its refusal has the better advice
}

// markMoved tells the stage if the back end cannot show its copy at the workspace's path.
func (x *Run) markMoved() error {
	if x.staged == nil || x.box.Network().Exchange == nil {
		return nil
	}
	return x.staged.View.MarkMoved()
}

// tellOfIsolation says what a person's run has in place of what they may expect.
func (x *Run) tellOfIsolation() error {
	if x.Purpose != ForCommand {
		return nil
	}
	if x.fellBack != nil {
		fix := x.fellBack.Fix
		if strings.Contains(fix, "\n") {
			fix = "see cordon doctor"
		}
		x.state.Notify("using isolation: landlock, since " + x.fellBack.Cause + "; for the stronger namespaces, " + fix)
	}
	if x.box.Network().Exchange != nil {
		for _, text := range x.report.Notes {
			x.state.Notify(text)
		}
	}
	return nil
}
