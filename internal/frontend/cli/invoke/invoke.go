// Package invoke is what every command shares: its flags, the open state folder, printing, and advice on errors.
//
// Data goes to standard output and all else to standard error. Text that a workload chose is escaped before it is shown.
package invoke

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"log/slog"

	"strings"

	"encoding/json"
	"errors"

	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// An Invocation is one invocation.
type Invocation struct {
	Workspace string
	JSON      bool
	State     *statedir.Dir
	Parsed    bool // the arguments were accepted, so an error is no longer one of usage
}

// NeedsCommand serves a command that only groups others.
func NeedsCommand(command *cobra.Command, _ []string) error {
	fmt.Fprint(os.Stderr, command.UsageString())
	return Status(exitUsage)
}

// Reporting gives a command the --json flag.
func (a *Invocation) Reporting(command *cobra.Command) *cobra.Command {
	command.Flags().BoolVar(&a.JSON, "json", false, "print JSON")
	return command
}

// Open opens the site and finds the workspace.
func (a *Invocation) Open() (statedir.Place, error) { return a.OpenWith(changes.Open) }

// OpenWith is Open with another way to open the state folder.
func (a *Invocation) OpenWith(open func(notify func(string)) (*statedir.Dir, error)) (statedir.Place, error) {
	place, err := statedir.Locate(a.Workspace)
	if err == nil {
		a.State, err = open(func(text string) { SayAt(slog.LevelWarn, "%s", text) })
	}
	if err == nil {
		a.State.Progress = progressLine()
	}
	return place, err
}

// Resolve opens the site and finds a run.
func (a *Invocation) Resolve(ref string, mutating bool) (store.Run, error) {
	place, err := a.Open()
	if err != nil {
		return store.Run{}, err
	}
	if strings.Contains(ref, "@") {
		return store.Run{}, &statedir.InputError{Msg: ref + " is a checkpoint, and this command takes a run", Hint: "go back to it first with: cordon rewind " + ref}
	}
	return a.State.Store.Resolve(ref, place.Workspace, mutating)
}

// ResolveLive is Resolve for a command that acts on a run which goes on. If last is ambiguous, it is the only such run.
func (a *Invocation) ResolveLive(ref string) (store.Run, error) {
	r, err := a.Resolve(ref, true)
	ambiguous, ok := errors.AsType[*store.AmbiguousError](err)
	if !ok || ref != store.Last {
		return r, err
	}
	var live []store.Run
	for _, state := range []store.State{store.Running, store.Granted} {
		runs, listErr := a.State.Store.Runs(store.Filter{Workspace: ambiguous.Runs[0].Workspace, State: state, Limit: 2})
		if listErr != nil {
			return r, listErr
		}
		live = append(live, runs...)
	}
	if len(live) != 1 {
		return r, err
	}
	return live[0], nil
}

// NeedsRun accepts a RUN and at most more further arguments, or any number if more is negative.
func NeedsRun(more int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) == 0 {
			return &statedir.InputError{Msg: "name a run: an id, the start of one, or last"}
		} else if more < 0 {
			return nil
		}
		return cobra.MaximumNArgs(1+more)(command, args)
	}
}

// PrintJSON prints a value on standard output, in a form that is safe for a terminal.
func PrintJSON(value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err == nil {
		_, err = os.Stdout.Write(append(EscapeJSON(text), '\n'))
	}
	return err
}
