// Package cli is the command line. It puts together the commands of the packages below it, which parse, call and print.
package cli

import (
	"errors"
	"fmt"
	"io"
	"log"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cordon-run/cordon/internal/frontend/cli/actioncmd"
	"github.com/cordon-run/cordon/internal/frontend/cli/contractcmd"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/frontend/cli/recordcmd"
	"github.com/cordon-run/cordon/internal/frontend/cli/runcmd"
	"github.com/cordon-run/cordon/internal/frontend/cli/signoffcmd"
)

// Main runs a command line and returns its exit status.
func Main(args []string) int {
	log.SetOutput(io.Discard) // net/http would print what a server sent out of turn, secrets included
	a := &invoke.Invocation{}
	root := rootFor(a, args)
	root.SetArgs(args)
	endTrace := trace(root, args)
	command, err := root.ExecuteC()
	if a.State != nil {
		if closeErr := a.State.Close(); err == nil {
			err = closeErr
		}
	}
	status := a.Conclude(command, err)
	endTrace(status)
	return status
}

// rootFor spares cordon run the making of every other command.
func rootFor(a *invoke.Invocation, args []string) *cobra.Command {
	if len(args) == 0 || args[0] != "run" {
		return root(a)
	}
	root := bareRoot(a)
	root.AddCommand(runcmd.RunCommand(a))
	return root
}

func bareRoot(a *invoke.Invocation) *cobra.Command {
	root := &cobra.Command{
		Use:   "cordon",
		Short: "Run an untrusted command confined, with its writes staged and its network denied",
		Example: `  cordon run -- sh -c 'go test ./... && git commit -am fix'
  cordon diff last
  cordon apply last`,
		SilenceErrors: true, SilenceUsage: true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error {
			err := errors.Join(command.ValidateFlagGroups(), refuseEmptyFlags(command))
			a.Parsed = err == nil
			return err
		},
		RunE: invoke.NeedsCommand,
	}
	root.PersistentFlags().StringVar(&a.Workspace, "workspace", "", "the workspace `DIR` (default: the git root, else the current folder)")
	return root
}

func root(a *invoke.Invocation) *cobra.Command {
	root := bareRoot(a)
	root.AddCommand(contractcmd.InitCommand(a), contractcmd.CheckCommand(a), contractcmd.TrustCommand(a), contractcmd.WhyCommand(a), contractcmd.TestCommand(a), recordcmd.RunsCommand(a), recordcmd.LogCommand(a), recordcmd.KeyCommand(a))

	root.AddCommand(contractcmd.CatalogCommand(a), actioncmd.ToolsCommand(a), runcmd.UndoCommand(a), signoffcmd.CertifyCommand(a), signoffcmd.AdapterCommand())
	root.AddCommand(signoffcmd.PacketCommand(a), recordcmd.VersionCommand(a), recordcmd.ProofCommand(a), recordcmd.StoreCommand(a))
	root.AddCommand(actioncmd.ServeCommand(a), actioncmd.MCPCommand(a), actioncmd.ConsoleCommand(a))
	root.AddCommand(operatorCommands(a)...)
	root.AddCommand(runcmd.SandboxCommands(a)...)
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

func operatorCommands(a *invoke.Invocation) []*cobra.Command {
	return []*cobra.Command{
		actioncmd.GrantCommand(a), actioncmd.RenewCommand(a), actioncmd.ApprovalsCommand(a), actioncmd.ApproveCommand(a), actioncmd.DenyCommand(a), actioncmd.AppealCommand(a),
		actioncmd.ReviewerCommand(a), actioncmd.PauseCommand(a), actioncmd.ResumeCommand(a), actioncmd.RevokeCommand(a), actioncmd.ReadmitCommand(a), actioncmd.ActionsCommand(a), actioncmd.SettleCommand(a),
		actioncmd.TenantCommand(a), actioncmd.TokenCommand(a), actioncmd.MonitorCommand(), recordcmd.HostCommand(a), recordcmd.ShowCommand(a),
	}
}

// Commands returns the tree of commands, for what describes it.
func Commands() *cobra.Command { return root(new(invoke.Invocation)) }
