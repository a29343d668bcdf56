package fleet

import (
	"github.com/cordon-run/cordon/internal/runs/supervisor"
)

// Inside returns the sandboxes of an agent that is itself confined. They end with its run, which must have tools.
func Inside(x *supervisor.Run) *Sandboxes {
	all := newSandboxes(x.State, x.Tools().Session.Gateway, x.Place.Workspace, SandboxOptions{Max: maxSandboxesInside})
	all.confined = x.Row.ID
	x.OnStop(func() {
		for _, id := range all.Close() {
			x.State.Notify("a sandbox of this run has staged changes: cordon diff " + id)
		}
	})
	return all
}
