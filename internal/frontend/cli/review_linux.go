package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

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

func (a *app) diffCommand() *cobra.Command {
	var f diffFlags
	command := a.reporting(&cobra.Command{
		Use: "diff RUN[@CHECKPOINT [RUN@CHECKPOINT]] [PATH...]", Short: "Show a run's changes; when piped, as a patch for git apply",
		Args: func(command *cobra.Command, args []string) error {
			if f.color != "auto" && f.color != "always" && f.color != "never" {
				return errors.New("--color takes auto, always or never")
			}
			return needsRun(-1)(command, args)
		},
		RunE: func(_ *cobra.Command, args []string) error {
			r, paths, err := a.resolveRange(args, &f.DiffOptions)
			var chosen choice
			if err == nil && len(paths) > 0 {
				err = chosen.complete(r, paths)
			}
			if err != nil {
				return err
			}
			f.Paths = chosen.Paths
			return a.diff(r.ID, f)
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

func (a *app) diff(id string, f diffFlags) (err error) {
	terminal, colours := isTerminal(os.Stdout), useColour(f.color)
	f.Readable = terminal || bool(colours)
	var (
		review changes.Review
		patch  *os.File
	)
	if a.json || f.Stat {
		review, err = changes.ListChanges(a.site, id, &f.DiffOptions)
	} else if review, patch, err = changes.Patch(a.site, id, f.DiffOptions); err == nil {
		defer patch.Close()
	}
	if err != nil {
		return err
	} else if a.json {
		return printJSON(reviewToJSON(review))
	} else if len(review.Changes) == 0 && f.Held {
		say("run %s has no held changes", id)
	} else if len(review.Changes) == 0 && f.To != "" {
		say("nothing differs between those checkpoints")
	} else if len(review.Changes) == 0 {
		say("run %s has no staged changes", id)
	}
	show := func(out io.Writer) error { return f.show(out, review, patch, colours) }
	if terminal && !f.noPager && len(review.Changes) > 0 {
		err = a.page(id, show)
	} else {
		err = buffered(os.Stdout, show)
	}
	if err == nil {
		warn(review, diffLines)
	}
	return err
}

func (f diffFlags) show(out io.Writer, review changes.Review, patch *os.File, colours palette) (err error) {
	notes := out
	if f.Stat {
		printStats(out, review, colours)
		for _, ref := range review.Refs {
			fmt.Fprintln(out, " "+escape(describeRef(ref)))
		}
	} else if _, err = patch.Seek(0, io.SeekStart); err != nil {
		return err
	} else if f.Readable {
		err = printPatch(out, patch, colours)
	} else {
		notes = os.Stderr
		_, err = io.Copy(out, patch)
	}
	if _, ignored := splitIgnored(review.Notes, diff.Listed(review.Changes)); err == nil && len(ignored) > 0 && !f.Ignored && !f.Held {
		fmt.Fprintln(notes, "cordon: these change too, and git ignores them; --ignored shows them:")
		printIgnored(notes, review.Notes, ignored, diffLines)
		for _, name := range review.Packages {
			fmt.Fprintf(notes, "  %-8s  %s\n", "package", escape(name))
		}
	}
	return err
}

func (a *app) showChanges(id string) error {
	review, err := changes.ListChanges(a.site, id, nil)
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
		fmt.Println(escape(describeRef(ref)))
	}
	warnSecrets(review.Changes, most)
	warnGit(review)
}
