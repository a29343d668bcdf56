package run

// Inside returns the sandboxes of an agent that is itself confined. They end with its run, which must have tools.
func Inside(x *session) *Sandboxes {
	all := x.site.newSandboxes(x.Tools().Session.Gateway, x.Place.Workspace, SandboxOptions{Max: maxSandboxesInside})
	all.confined = x.row.ID
	x.OnStop(func() {
		for _, id := range all.Close() {
			x.site.Notify("a sandbox of this run has staged changes: cordon diff " + id)
		}
	})
	return all
}
