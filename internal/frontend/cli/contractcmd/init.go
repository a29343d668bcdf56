package contractcmd

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/runs/admission"
)

func InitCommand(a *invoke.Invocation) *cobra.Command {
	var presets []string
	command := a.Reporting(&cobra.Command{
		Use: "init", Short: "Write a cordon.yaml in the workspace, and trust it", Args: cobra.NoArgs,
		Long: "Write a cordon.yaml in the workspace, and trust it.\n" +
			"With no --preset, it suits the project's kind and the agents that are installed and signed in.",
		RunE: func(*cobra.Command, []string) error { return initialise(a, presets) },
	})
	command.Flags().StringSliceVar(&presets, "preset", nil, "extend the preset `NAME`: "+strings.Join(contractfile.Presets(), ", "))
	return command
}

func initialise(a *invoke.Invocation, presets []string) error {
	place, err := a.Open()
	if err != nil {
		return err
	}
	c, plan, err := admission.Init(a.State, place, presets)
	if err != nil {
		return err
	} else if a.JSON {
		return printContract(a, c, true, plan.Notes)
	}
	if len(plan.Presets) > 0 {
		invoke.Say("presets: %s", strings.Join(plan.Presets, ", "))
	} else {
		invoke.Say("no preset suits this project; cordon init --help lists them")
	}
	invoke.SayEach(plan.Notes)
	if len(c.Secrets) > 0 {
		invoke.Say("to see whether a file in the workspace has a copy of a secret, run: cordon check")
	}
	invoke.Say("wrote and trusted %s; after an edit, run: cordon trust", c.Sources[0].Path)
	return nil
}
