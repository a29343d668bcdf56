// Package cli is the command line: it parses, calls and prints.
//
// It decides nothing. Data goes to standard output and all else to standard
// error, and text that a workload chose is escaped before it is shown.
package cli

import (
	"errors"
	"fmt"
	"io"
	"log"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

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
