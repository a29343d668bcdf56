package runcmd

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/store"
)

// resolveAt finds the run of RUN or RUN@CHECKPOINT.
func resolveAt(a *invoke.Invocation, ref string, mutating bool) (r store.Run, checkpoint string, err error) {
	ref, checkpoint, named := strings.Cut(ref, "@")
	if named && checkpoint == "" {
		return r, "", &statedir.InputError{Msg: ref + "@ names no checkpoint", Hint: "list them with: cordon checkpoints " + ref}
	}
	r, err = a.Resolve(ref, mutating)
	return r, checkpoint, err
}

// resolveRange reads the run and up to two checkpoints of it, and returns the arguments that follow.
func resolveRange(a *invoke.Invocation, args []string, o *diff.DiffOptions) (r store.Run, rest []string, err error) {
	if r, o.To, err = resolveAt(a, args[0], false); err != nil || o.To == "" || len(args) == 1 {
		return r, args[1:], err
	}
	ref, second, named := strings.Cut(args[1], "@")
	other, _ := a.State.Store.Resolve(ref, r.Workspace, false)
	switch {
	case !named || other.ID == "": // it is a path
		return r, args[1:], nil
	case other.ID != r.ID || second == "":
		return r, nil, &statedir.InputError{Msg: args[1] + " is not a checkpoint of run " + r.ID, Hint: "name two of the same run"}
	}
	o.From, o.To = o.To, second
	return r, args[2:], nil
}

// leftOut says what a checkpoint does not hold.
func leftOut(parts []string) []string {
	out := []string{"running processes", "the private home and temporary files", "what the run has done outside the workspace"}
	if len(parts) > 0 {
		out = append(out, "your own later edits in "+invoke.Names(parts))
	}
	return out
}

func checkpointCommand(a *invoke.Invocation) *cobra.Command {
	var name string
	command := a.OnRun("checkpoint RUN", "Keep a run's files and git state as they are now", invoke.NeedsRun(0), func(r store.Run, _ []string) error {
		made, parts, err := changes.TakeCheckpoint(a.State, r.ID, name)
		if err != nil {
			return err
		} else if a.JSON {
			return invoke.PrintJSON(map[string]any{"run": r.ID, "checkpoint": made.Number, "name": made.Name, "left_out": leftOut(parts)})
		}
		invoke.Say("made checkpoint %d; go back to it with: cordon rewind %s@%[1]d", made.Number, r.ID)
		invoke.Say("it leaves out: %s", strings.Join(leftOut(parts), "; "))
		return nil
	})
	command.Flags().StringVar(&name, "name", "", "a `NAME` to use in place of its number")
	return command
}

type checkpointJSON struct {
	Number int       `json:"number"`
	Name   string    `json:"name"`
	Time   time.Time `json:"time"`
	Why    string    `json:"reason,omitempty"`
	Digest string    `json:"digest"`
}

func checkpointsCommand(a *invoke.Invocation) *cobra.Command {
	return a.Command("checkpoints RUN", "List the moments that a run can be taken back to", invoke.NeedsRun(0), func(args []string) error {
		r, err := a.Resolve(args[0], false)
		if err != nil {
			return err
		}
		found, err := changes.ListCheckpoints(a.State, r.ID)
		if err != nil {
			return err
		} else if !a.JSON {
			return printCheckpoints(found)
		}
		var list []checkpointJSON
		for _, c := range found.All {
			c.Time = c.Time.UTC()
			list = append(list, checkpointJSON(c))
		}
		return invoke.PrintJSON(map[string]any{"run": r.ID, "checkpoints": list, "left_out": leftOut(found.Parts)})
	})
}

func printCheckpoints(found changes.Checkpoints) error {
	table := invoke.NewTable()
	fmt.Fprintln(table, "NUMBER\tTIME\tAGO\tNAME")
	for _, c := range found.All {
		label := cmp.Or(c.Name, "("+cmp.Or(c.Why, "asked for")+")")
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\n", c.Number, invoke.LocalTime(c.Time), time.Since(c.Time).Round(time.Second), invoke.Escape(label))
	}
	err := table.Flush()
	invoke.Say("they leave out: %s", strings.Join(leftOut(found.Parts), "; "))
	return err
}

func rewindCommand(a *invoke.Invocation) *cobra.Command {
	return a.Command("rewind RUN@CHECKPOINT [PATH...]", "Take a run's files and git state back to a checkpoint, live or staged", invoke.NeedsRun(-1), func(args []string) error {
		r, checkpoint, err := resolveAt(a, args[0], true)
		if err != nil {
			return err
		} else if checkpoint == "" {
			return &statedir.InputError{Msg: "name a checkpoint, as in " + args[0] + "@0", Hint: "list them with: cordon checkpoints " + args[0]}
		}
		var chosen choice
		if err := chosen.complete(r, args[1:]); err != nil {
			return err
		}
		replaced, err := changes.Rewind(a.State, r.ID, checkpoint, chosen.Paths)
		if err != nil {
			return err
		} else if a.JSON {
			return invoke.PrintJSON(map[string]any{"run": r.ID, "checkpoint": checkpoint, "replaced": replaced.Number})
		}
		invoke.Say("took run %s back to checkpoint %s; what it had is in checkpoint %d", r.ID, checkpoint, replaced.Number)
		if r.State == store.Running {
			invoke.Say("its programs go on as they were, and have not been told")
		}
		return nil
	})
}

func discardPaths(a *invoke.Invocation, r store.Run, paths []string) error {
	var chosen choice
	if err := chosen.complete(r, paths); err != nil {
		return err
	}
	done, err := changes.DiscardPaths(a.State, r.ID, chosen.Paths)
	if err != nil {
		return err
	} else if a.JSON {
		return invoke.PrintJSON(map[string]any{"run": r.ID, "discarded": true, "changes": changesToJSON(done.Changes), "replaced": done.Replaced.Number})
	}
	what := tallyIn(diff.Notes{}, diff.Listed(done.Changes))
	if len(diff.Listed(done.Changes)) == 0 {
		what = "the git changes"
	}
	invoke.Say("discarded %s of run %s; get them back with: cordon rewind %[2]s@%d", what, r.ID, done.Replaced.Number)
	if len(done.Committed) > 0 {
		invoke.Say("the run's commits still change %s; to drop those too, discard .git", invoke.Names(done.Committed))
	}
	return nil
}
