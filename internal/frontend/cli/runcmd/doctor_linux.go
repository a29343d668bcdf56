package runcmd

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/frontend/cli/contractcmd"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
	"github.com/cordon-run/cordon/internal/sandbox/machine"
)

func doctorCommand(a *invoke.Invocation) *cobra.Command {
	var kind string
	command := a.AsOperator("doctor", "Say what this host can enforce, and how to mend what it cannot", cobra.NoArgs, func(operator.Service, []string) error {
		isolation, err := contractcmd.Isolation(kind)
		if err != nil {
			return err
		}
		findings, err := supervisor.Examine(a.State, isolation)
		if err != nil {
			return err
		}
		ready := !slices.ContainsFunc(findings, func(f supervisor.Finding) bool { return f.Status == supervisor.Missing })
		if a.JSON {
			err = invoke.PrintJSON(map[string]any{"kernel": machine.Kernel(), "state": a.State.Home, "ready": ready, "checks": findings})
		} else {
			err = printFindings(a, findings)
		}
		if err == nil && !ready {
			return invoke.Status(invoke.ExitNegative)
		}
		return err
	})
	command.Flags().StringVar(&kind, "isolation", "", "examine the isolation `KIND`: auto, namespaces, landlock or gvisor")
	return command
}

func printFindings(a *invoke.Invocation, findings []supervisor.Finding) error {
	fmt.Printf("Linux %s, state in %s\n\n", machine.Kernel(), invoke.Escape(a.State.Home))
	table := invoke.NewTable()
	for _, f := range findings {
		fmt.Fprintf(table, "%s\t%s\t%s\n", f.Name, f.Status, invoke.Escape(f.Mechanism))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for _, f := range findings {
		if f.Fix != "" {
			fmt.Printf("\n%s: %s\n", f.Name, invoke.EscapeLines(f.Fix))
		}
	}
	return nil
}
