package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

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
	if len(c.Secrets) == 0 && c.Network.ProxyAuth == nil {
		return a.printContract(c, untrusted == nil, warnings)
	}
	// A source can be a command, so only a contract that a run would accept is resolved.
	accepted, err := a.site.Contract(choice, place)
	if err != nil {
		return a.printContract(c, untrusted == nil, append(warnings, "its secrets were not resolved, because it is not trusted"))
	}
	audit, err := a.site.Audit(accepted, place)
	if err != nil {
		return err
	}
	audit.Warnings = append(warnings, audit.Warnings...)
	return a.printAudit(accepted, untrusted == nil, audit)
}

func (a *app) printAudit(c *contract.Contract, trusted bool, audit run.Audit) (err error) {
	warnings, unresolved := []string{}, []string{}
	for _, warning := range audit.Warnings {
		warnings = append(warnings, audit.Conceal(warning))
	}
	if audit.Unresolved != nil {
		unresolved = strings.Split(audit.Unresolved.Error(), "\n")
	}
	if text := audit.Conceal(c.Text()); a.json {
		files := []string{}
		for _, source := range c.Sources {
			files = append(files, source.Path)
		}
		err = printJSON(map[string]any{
			"name": c.Name, "contract_digest": c.Digest(), "files": files, "trusted": trusted, "warnings": warnings, "resolved": text,
			"unresolved": unresolved, "exposures": append([]run.Exposure{}, audit.Exposures...),
		})
	} else {
		_, err = fmt.Printf("# digest: %s\n%s", c.Digest(), escapeLines(text))
		for _, warning := range warnings {
			say("%s", warning)
		}
	}
	for _, e := range audit.Exposures {
		say("%s contains the secret %s; %s", cmp.Or(e.Path, "the variable "+e.Variable), e.Secret, e.Fix)
	}
	if err = errors.Join(err, audit.Unresolved); err == nil && len(audit.Exposures) > 0 {
		return status(exitNegative)
	}
	return err
}
