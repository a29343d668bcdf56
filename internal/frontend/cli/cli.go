// Package cli is the command line: it parses, calls and prints.
//
// It decides nothing. Data goes to standard output and all else to standard
// error, and text that a workload chose is escaped before it is shown.
package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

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

// Main runs a command line and returns its exit status.
func Main(args []string) int {
	log.SetOutput(io.Discard) // net/http would print what a server sent out of turn, secrets included
	a := &app{}
	root := a.rootFor(args)
	root.SetArgs(args)
	command, err := root.ExecuteC()
	if a.site != nil {
		if closeErr := a.site.Close(); err == nil {
			err = closeErr
		}
	}
	return a.conclude(command, err)
}

// rootFor spares cordon run the making of every other command.
func (a *app) rootFor(args []string) *cobra.Command {
	if len(args) == 0 || args[0] != "run" {
		return a.root()
	}
	root := a.bareRoot()
	root.AddCommand(a.runCommand())
	return root
}

func (a *app) bareRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "cordon",
		Short: "Run an untrusted command confined, with its writes staged and its network denied",
		Example: `  cordon run -- sh -c 'go test ./... && git commit -am fix'
  cordon diff last
  cordon apply last`,
		SilenceErrors: true, SilenceUsage: true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error {
			err := errors.Join(command.ValidateFlagGroups(), refuseEmptyFlags(command))
			a.parsed = err == nil
			return err
		},
		RunE: needsCommand,
	}
	root.PersistentFlags().StringVar(&a.workspace, "workspace", "", "the workspace `DIR` (default: the git root, else the current folder)")
	return root
}

func (a *app) root() *cobra.Command {
	root := a.bareRoot()
	root.AddCommand(a.initCommand(), a.checkCommand(), a.trustCommand(), a.whyCommand(), a.runsCommand(), a.logCommand(), a.keyCommand())
	proofs := a.proofCommand()
	proofs.AddCommand(a.proofPushCommand())
	root.AddCommand(proofs)
	root.AddCommand(a.catalogCommand(), a.toolsCommand(), a.undoCommand(), a.certifyCommand(), adapterCommand())
	root.AddCommand(a.packetCommand(), a.versionCommand())
	root.AddCommand(a.serveCommands()...)
	root.AddCommand(a.consoleCommands()...)
	root.AddCommand(a.storeCommands()...)
	root.AddCommand(a.operatorCommands()...)
	root.AddCommand(a.sandboxCommands()...)
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Args = func(_ *cobra.Command, args []string) error {
		_, _, err := root.Find(args)
		return err
	}
	return root
}

// refuseEmptyFlags catches an unset shell variable, which would otherwise read
// as no contract, no digest or no workspace.
func refuseEmptyFlags(command *cobra.Command) (err error) {
	command.Flags().Visit(func(flag *pflag.Flag) {
		if flag.Value.Type() == "string" && flag.Value.String() == "" {
			err = fmt.Errorf("--%s is empty", flag.Name)
		}
	})
	return err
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
