package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/runs/admission"
)

func (a *app) initCommand() *cobra.Command {
	var presets []string
	command := a.reporting(&cobra.Command{
		Use: "init", Short: "Write a cordon.yaml in the workspace, and trust it", Args: cobra.NoArgs,
		Long: "Write a cordon.yaml in the workspace, and trust it.\n" +
			"With no --preset, it suits the project's kind and the agents that are installed and signed in.",
		RunE: func(*cobra.Command, []string) error { return a.initialise(presets) },
	})
	command.Flags().StringSliceVar(&presets, "preset", nil, "extend the preset `NAME`: "+strings.Join(contractfile.Presets(), ", "))
	return command
}

func (a *app) initialise(presets []string) error {
	place, err := a.open()
	if err != nil {
		return err
	}
	c, plan, err := admission.Init(a.site, place, presets)
	if err != nil {
		return err
	} else if a.json {
		return a.printContract(c, true, plan.Notes)
	}
	if len(plan.Presets) > 0 {
		say("presets: %s", strings.Join(plan.Presets, ", "))
	} else {
		say("no preset suits this project; cordon init --help lists them")
	}
	for _, note := range plan.Notes {
		say("%s", note)
	}
	if len(c.Secrets) > 0 {
		say("to see whether a file in the workspace has a copy of a secret, run: cordon check")
	}
	say("wrote and trusted %s; after an edit, run: cordon trust", c.Sources[0].Path)
	return nil
}
