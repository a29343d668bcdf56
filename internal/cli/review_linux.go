package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/run"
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

func (a *app) showChanges(id string) error {
	review, err := a.site.Review(id, nil)
	if err == nil {
		printReview(review)
	}
	return err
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
