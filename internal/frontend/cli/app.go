package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"log/slog"

	"strings"

	"encoding/json"

	"github.com/cordon-run/cordon/internal/assurance/packet"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// An app is one invocation.
type app struct {
	workspace string
	json      bool
	site      *statedir.Dir
	parsed    bool // the arguments were accepted, so an error is no longer one of usage
}

// needsCommand serves a command that only groups others.
func needsCommand(command *cobra.Command, _ []string) error {
	fmt.Fprint(os.Stderr, command.UsageString())
	return status(exitUsage)
}

// reporting gives a command the --json flag.
func (a *app) reporting(command *cobra.Command) *cobra.Command {
	command.Flags().BoolVar(&a.json, "json", false, "print JSON")
	return command
}

// open opens the site and finds the workspace.
func (a *app) open() (statedir.Place, error) { return a.openWith(changes.Open) }

func (a *app) openWith(open func(notify func(string)) (*statedir.Dir, error)) (statedir.Place, error) {
	place, err := statedir.Locate(a.workspace)
	if err == nil {
		a.site, err = open(func(text string) { sayAt(slog.LevelWarn, "%s", text) })
	}
	if err == nil {
		a.site.Progress, a.site.Vouch = progressLine(), packet.Vouch
	}
	return place, err
}

// resolve opens the site and finds a run.
func (a *app) resolve(ref string, mutating bool) (store.Run, error) {
	place, err := a.open()
	if err != nil {
		return store.Run{}, err
	}
	if strings.Contains(ref, "@") {
		return store.Run{}, &statedir.InputError{Msg: ref + " is a checkpoint, and this command takes a run", Hint: "go back to it first with: cordon rewind " + ref}
	}
	return a.site.Store.Resolve(ref, place.Workspace, mutating)
}

// needsRun accepts a RUN and at most more further arguments, or any number if more is negative.
func needsRun(more int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) == 0 {
			return &statedir.InputError{Msg: "name a run: an id, the start of one, or last"}
		} else if more < 0 {
			return nil
		}
		return cobra.MaximumNArgs(1+more)(command, args)
	}
}

func printJSON(value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err == nil {
		_, err = os.Stdout.Write(append(escapeJSON(text), '\n'))
	}
	return err
}
