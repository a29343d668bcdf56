package runcmd

import (
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/store"
)

func signCommand(a *invoke.Invocation) *cobra.Command {
	return a.OnRun("sign RUN", "Sign a run's applied commits and tags with your own git", invoke.NeedsRun(0), func(r store.Run, _ []string) error {
		done, err := changes.Sign(a.State, r.ID)
		left := []map[string]any{}
		if len(done.Moved) > 0 && !a.JSON {
			invoke.Say("signed %s and %s, and moved %s", invoke.Count(done.Commits, "commit"), invoke.Count(done.Tags, "tag"), invoke.Names(done.Moved))
		}
		for _, why := range slices.Sorted(maps.Keys(done.Left)) {
			invoke.Say("left %s unsigned: %s", invoke.Count(done.Left[why], "commit"), why)
			left = append(left, map[string]any{"commits": done.Left[why], "reason": why})
		}
		switch {
		case err != nil:
		case a.JSON:
			err = invoke.PrintJSON(map[string]any{"run": r.ID, "commits": done.Commits, "tags": done.Tags, "moved": append([]string{}, done.Moved...), "left": left})
		case len(done.Moved)+len(left) == 0:
			invoke.Say("run %s has applied nothing that is still to be signed", r.ID)
		}
		if err == nil && len(left) > 0 {
			return invoke.Status(invoke.ExitNegative)
		}
		return err
	})
}
