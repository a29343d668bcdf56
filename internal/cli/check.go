package cli

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/contract"
	"github.com/cordon-run/cordon/internal/run"
)

func (a *app) checkCommand() *cobra.Command {
	var choice run.Choice
	var schema bool
	command := a.reporting(&cobra.Command{
		Use: "check", Short: "Check a contract, and print it resolved, with its digest", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if schema {
				_, err := os.Stdout.Write(contract.Schema())
				return err
			}
			return a.check(choice)
		},
	})
	contractFlag(command, &choice)
	command.Flags().BoolVar(&schema, "schema", false, "print the JSON Schema of contracts, for an editor")
	return command
}

func (a *app) check(choice run.Choice) error {
	c, place, err := a.load(choice)
	if err != nil {
		return err
	}
	warnings, err := a.site.Check(c, place)
	if err != nil {
		return err
	}
	var untrusted *run.UntrustedError
	if err := a.site.CheckTrust(c); errors.As(err, &untrusted) && choice.File == "" {
		warnings = append(warnings, untrusted.Error()+"; accept it with: cordon trust")
	} else if err != nil && untrusted == nil {
		return err
	}
	if len(c.Sources) == 0 {
		warnings = append(warnings, "there is no cordon.yaml here or above, so this is the default; write one with: cordon init")
	}
	return a.printContract(c, untrusted == nil, warnings)
}
