package runcmd

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/stage/diff"
)

// diffLines bounds each list that goes with a diff.
const diffLines = 100

type diffFlags struct {
	diff.DiffOptions
	color   string
	noPager bool
}

func diffCommand(a *invoke.Invocation) *cobra.Command {
	var f diffFlags
	command := a.Reporting(&cobra.Command{
		Use: "diff RUN[@CHECKPOINT [RUN@CHECKPOINT]] [PATH...]", Short: "Show a run's changes; when piped, as a patch for git apply",
		Args: func(command *cobra.Command, args []string) error {
			if f.color != "auto" && f.color != "always" && f.color != "never" {
				return errors.New("--color takes auto, always or never")
			}
			return invoke.NeedsRun(-1)(command, args)
		},
		RunE: func(_ *cobra.Command, args []string) error {
			r, paths, err := resolveRange(a, args, &f.DiffOptions)
			var chosen choice
			if err == nil && len(paths) > 0 {
				err = chosen.complete(r, paths)
			}
			if err != nil {
				return err
			}
			f.Paths = chosen.Paths
			return showDiff(a, r.ID, f)
		},
	})
	flags := command.Flags()
	flags.BoolVar(&f.Held, "held", false, "show only the held changes, those in git directories too")
	flags.BoolVar(&f.Ignored, "ignored", false, "also show the paths that git ignores")
	flags.BoolVar(&f.Stat, "stat", false, "show one line for each file")
	flags.StringVar(&f.color, "color", "auto", "`WHEN` to use colour: auto, always or never")
	flags.BoolVar(&f.noPager, "no-pager", false, "do not start a pager")
	return command
}

func showDiff(a *invoke.Invocation, id string, f diffFlags) (err error) {
	terminal, colours := invoke.IsTerminal(os.Stdout), invoke.UseColour(f.color)
	f.Readable = terminal || bool(colours)
	var (
		review changes.Review
		patch  *os.File
	)
	if a.JSON || f.Stat {
		review, err = changes.ListChanges(a.State, id, &f.DiffOptions)
	} else if review, patch, err = changes.Patch(a.State, id, f.DiffOptions); err == nil {
		defer patch.Close()
	}
	if err != nil {
		return err
	} else if a.JSON {
		return invoke.PrintJSON(reviewToJSON(review))
	} else if len(review.Changes) == 0 && f.Held {
		invoke.Say("run %s has no held changes", id)
	} else if len(review.Changes) == 0 && f.To != "" {
		invoke.Say("nothing differs between those checkpoints")
	} else if len(review.Changes) == 0 {
		invoke.Say("run %s has no staged changes", id)
	}
	show := func(out io.Writer) error { return f.show(out, review, patch, colours) }
	if terminal && !f.noPager && len(review.Changes) > 0 {
		err = a.Page(id, show)
	} else {
		err = invoke.Buffered(os.Stdout, show)
	}
	if err == nil {
		warn(id, review, diffLines)
	}
	return err
}

func (f diffFlags) show(out io.Writer, review changes.Review, patch *os.File, colours invoke.Palette) (err error) {
	notes := out
	if f.Stat {
		invoke.PrintStats(out, review, colours)
		for _, ref := range review.Refs {
			fmt.Fprintln(out, " "+invoke.Escape(describeRef(ref)))
		}
	} else if _, err = patch.Seek(0, io.SeekStart); err != nil {
		return err
	} else if f.Readable {
		err = invoke.PrintPatch(out, patch, colours)
	} else {
		notes = os.Stderr
		_, err = io.Copy(out, patch)
	}
	if _, ignored := splitIgnored(review.Notes, diff.Listed(review.Changes)); err == nil && len(ignored) > 0 && !f.Ignored && !f.Held {
		fmt.Fprintln(notes, "cordon: these change too, and git ignores them; --ignored shows them:")
		printIgnored(notes, review.Notes, ignored, diffLines)
		for _, name := range review.Packages {
			fmt.Fprintf(notes, "  %-8s  %s\n", "package", invoke.Escape(name))
		}
	}
	return err
}

func ShowChanges(a *invoke.Invocation, id string) error {
	review, err := changes.ListChanges(a.State, id, nil)
	if err == nil {
		printReview(review)
	}
	return err
}

func printReview(review changes.Review) {
	const most = 200
	changes := diff.Listed(review.Changes)
	fmt.Printf("\n%s\n", tallyIn(review.Notes, changes))
	plain, ignored := splitIgnored(review.Notes, changes)
	printChanges(os.Stdout, joinRenames(review.Notes, plain), most)
	printIgnored(os.Stdout, review.Notes, ignored, most)
	sayPackages(review.Notes)
	for _, ref := range review.Refs {
		fmt.Println(invoke.Escape(describeRef(ref)))
	}
	warnSecrets(review.Changes, most)
	warnGit(review)
}
