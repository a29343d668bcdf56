package runcmd

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/stage/revise"
	"github.com/cordon-run/cordon/internal/store"
)

func syncCommand(a *invoke.Invocation) *cobra.Command {
	return a.OnRun("sync RUN", "Bring your own edits and commits into a run, live or staged", invoke.NeedsRun(0), func(r store.Run, _ []string) error {
		done, err := changes.Sync(a.State, r.ID)
		if err == nil {
			err = reportSync(a, r.ID, done)
		}
		if err == nil && len(done.Conflicts) > 0 {
			return invoke.Status(invoke.ExitNegative)
		}
		return err
	})
}

func reportSync(a *invoke.Invocation, id string, done *revise.Synced) error {
	if a.JSON {
		conflicts := []reasonJSON{}
		for _, c := range done.Conflicts {
			conflicts = append(conflicts, reasonJSON{pathToJSON(c.Path), c.Why})
		}
		return invoke.PrintJSON(map[string]any{"run": id, "merged": pathsToJSON(done.Merged), "final": pathsToJSON(done.Final), "conflicts": conflicts, "notes": append([]string{}, done.Notes...)})
	}
	invoke.Say("run %s now sees your edits", id)
	for _, path := range done.Merged {
		_, _ = os.Stderr.WriteString("  merged    " + invoke.Escape(path) + "\n")
	}
	for _, c := range done.Conflicts {
		_, _ = os.Stderr.WriteString("  conflict  " + invoke.Escape(c.Path+": "+c.Why) + "\n")
	}
	if len(done.Final) > 0 {
		invoke.Say("you have changed these since they were applied, so undo will leave them as they are: %s", invoke.Names(done.Final))
	}
	invoke.SayEach(done.Notes)
	if len(done.Conflicts) > 0 {
		invoke.Say("for each conflict the run keeps its version and you keep yours; make them agree on either side, then sync or apply again")
	}
	return nil
}
