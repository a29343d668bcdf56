package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/runs/supervisor"
	"github.com/cordon-run/cordon/internal/sandbox"
)

func (a *app) doctorCommand() *cobra.Command {
	return a.reporting(&cobra.Command{
		Use: "doctor", Short: "Say what this host can enforce, and how to mend what it cannot", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if _, err := a.open(); err != nil {
				return err
			}
			findings, err := supervisor.Examine(a.site)
			if err != nil {
				return err
			}
			ready := !slices.ContainsFunc(findings, func(f supervisor.Finding) bool { return f.Status == supervisor.Missing })
			if a.json {
				err = printJSON(map[string]any{"kernel": sandbox.Kernel(), "state": a.site.Home, "ready": ready, "checks": findings})
			} else {
				err = a.printFindings(findings)
			}
			if err == nil && !ready {
				return status(exitNegative)
			}
			return err
		},
	})
}

func (a *app) printFindings(findings []supervisor.Finding) error {
	fmt.Printf("Linux %s, state in %s\n\n", sandbox.Kernel(), escape(a.site.Home))
	table := newTable()
	for _, f := range findings {
		fmt.Fprintf(table, "%s\t%s\t%s\n", f.Name, f.Status, escape(f.Mechanism))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for _, f := range findings {
		if f.Fix != "" {
			fmt.Printf("\n%s: %s\n", f.Name, escapeLines(f.Fix))
		}
	}
	return nil
}
