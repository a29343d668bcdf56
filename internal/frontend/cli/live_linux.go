package cli

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage/revise"
)

func (a *app) allowCommand() *cobra.Command {
	var save bool
	command := a.reporting(&cobra.Command{
		Use: "allow RUN HOST[:PORT]", Short: "Let a live run reach one more host", Args: cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			r, err := a.resolve(args[0], true)
			if err != nil {
				return err
			}
			done := struct {
				Run      string `json:"run"`
				Endpoint string `json:"endpoint"`
				Live     bool   `json:"live"`
				Saved    string `json:"saved,omitempty"`
			}{Run: r.ID, Endpoint: args[1]}
			if done.Live, err = changes.Allow(a.site, r, args[1]); err != nil {
				return err
			} else if done.Live {
				say("run %s may now reach %s", r.ID, args[1])
			} else if !save {
				return &statedir.StateError{Msg: "run " + r.ID + " has ended", Hint: "pass --save to put the host in its contract for later runs"}
			}
			if save {
				if done.Saved, err = changes.SaveAllow(a.site, r, args[1]); err != nil {
					return err
				}
				say("it is under network.allow in %s, for later runs", done.Saved)
			}
			if a.json {
				return printJSON(done)
			}
			return nil
		},
	})
	command.Flags().BoolVar(&save, "save", false, "also add it to the run's contract file")
	return command
}

func (a *app) syncCommand() *cobra.Command {
	return a.reporting(&cobra.Command{
		Use: "sync RUN", Short: "Bring your own edits and commits into a run, live or staged", Args: needsRun(0),
		RunE: func(_ *cobra.Command, args []string) error {
			r, err := a.resolve(args[0], true)
			if err != nil {
				return err
			}
			done, err := changes.Sync(a.site, r.ID)
			if err == nil {
				err = a.reportSync(r.ID, done)
			}
			if err == nil && len(done.Conflicts) > 0 {
				return status(exitNegative)
			}
			return err
		},
	})
}

func (a *app) reportSync(id string, done *revise.Synced) error {
	if a.json {
		merged, final, conflicts := []pathJSON{}, []pathJSON{}, []reasonJSON{}
		for _, path := range done.Final {
			final = append(final, pathToJSON(path))
		}
		for _, path := range done.Merged {
			merged = append(merged, pathToJSON(path))
		}
		for _, c := range done.Conflicts {
			conflicts = append(conflicts, reasonJSON{pathToJSON(c.Path), c.Why})
		}
		return printJSON(map[string]any{"run": id, "merged": merged, "final": final, "conflicts": conflicts, "notes": append([]string{}, done.Notes...)})
	}
	say("run %s now sees your edits", id)
	for _, path := range done.Merged {
		_, _ = os.Stderr.WriteString("  merged    " + escape(path) + "\n")
	}
	for _, c := range done.Conflicts {
		_, _ = os.Stderr.WriteString("  conflict  " + escape(c.Path+": "+c.Why) + "\n")
	}
	if len(done.Final) > 0 {
		say("you have changed these since they were applied, so undo will leave them as they are: %s", shorten(strings.Join(done.Final, ", "), 400))
	}
	for _, note := range done.Notes {
		say("%s", note)
	}
	if len(done.Conflicts) > 0 {
		say("for each conflict the run keeps its version and you keep yours; make them agree on either side, then sync or apply again")
	}
	return nil
}
