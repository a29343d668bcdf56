package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/run"
	"github.com/cordon-run/cordon/internal/store"
)

func (a *app) diffCommand() *cobra.Command {
	var held bool
	command := a.reporting(&cobra.Command{
		Use: "diff RUN", Short: "Print a run's changes as a patch", Args: needsRun(0),
		RunE: func(_ *cobra.Command, args []string) error {
			r, err := a.resolve(args[0], false)
			if err != nil {
				return err
			}
			if held {
				return a.printDiff(r.ID, "held", a.site.ReviewHeld)
			}
			return a.diff(r.ID)
		},
	})
	command.Flags().BoolVar(&held, "held", false, "print only the held changes, those in git directories too")
	return command
}

func (a *app) diff(id string) error { return a.printDiff(id, "staged", a.site.Review) }

func (a *app) printDiff(id, kind string, read func(string, io.Writer) (run.Review, error)) error {
	if a.json {
		review, err := read(id, nil)
		if err != nil {
			return err
		}
		return printJSON(reviewToJSON(review))
	}
	out := bufio.NewWriter(os.Stdout)
	var patch io.Writer = out
	if isTerminal(os.Stdout) {
		patch = &escaper{to: out}
	}
	review, err := read(id, patch)
	if err = errors.Join(err, out.Flush()); err != nil {
		return err
	}
	if len(review.Changes) == 0 {
		say("run %s has no %s changes", id, kind)
	}
	warn(review, 100)
	return nil
}

func (a *app) showCommand() *cobra.Command {
	return a.reporting(&cobra.Command{
		Use: "show RUN", Short: "Show a run: its state, protections and changes", Args: needsRun(0),
		RunE: func(_ *cobra.Command, args []string) error {
			r, err := a.resolve(args[0], false)
			if err != nil {
				return err
			}
			if a.json {
				return printJSON(toJSON(r))
			}
			if err := printRun(r); err != nil || r.State != store.Staged && r.State != store.Applied {
				return err
			}
			review, err := a.site.Review(r.ID, nil)
			if err == nil {
				printReview(review)
			}
			return err
		},
	})
}

func printRun(r store.Run) error {
	table := newTable()
	row := func(name, value string) {
		if value != "" {
			fmt.Fprintf(table, "%s\t%s\n", name, escape(value))
		}
	}
	row("run", r.ID)
	row("state", string(r.State))
	if r.Incomplete {
		row("log", "incomplete: its last events may be missing")
	}
	row("command", commandLine(r.Command))
	row("exit", exitText(r))
	row("workspace", r.Workspace)
	row("continues", r.Continues)
	row("started", r.Started.Local().Format(time.DateTime))
	if r.ExitCode != nil {
		row("took", r.Ended.Sub(r.Started).Round(time.Millisecond).String())
	}
	row("contract", r.ContractName)
	row("digest", r.ContractDigest)
	for _, key := range slices.Sorted(maps.Keys(r.Labels)) {
		row("label", key+"="+r.Labels[key])
	}
	fmt.Fprintln(table)
	for _, p := range r.Protections {
		fmt.Fprintf(table, "%s\t%s\t%s\n", p.Name, p.Status, escape(p.Mechanism))
	}
	return table.Flush()
}

func printReview(review run.Review) {
	changes := listed(review.Changes)
	fmt.Printf("\n%s\n", tally(changes))
	printChanges(os.Stdout, changes, 200)
	for _, ref := range review.Refs {
		fmt.Println(escape(describeRef(ref)))
	}
	warnSecrets(review.Changes, 200)
	warnGit(review)
}
