package fleet

import (
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
)

// Inside returns the sandboxes of an agent that is itself confined. They end with its run, which must have tools.
func Inside(s *statedir.Dir, x *supervisor.Run) *Sandboxes {
	origin := admission.Origin{Catalog: x.CatalogDigest, Class: x.Class}
	if x.Program != nil {
		origin.Executable = x.Program.Digest
	}
	all := newSandboxes(s, x.Tools().Session.Gateway, func() admission.Origin { return origin }, x.Place.Workspace, Options{Max: maxSandboxesInside})
	all.confined = x.RunID()
	x.OnStop(func() {
		for _, id := range all.Close() {
			s.Notify("a sandbox of this run has staged changes: cordon diff " + id)
		}
	})
	return all
}
