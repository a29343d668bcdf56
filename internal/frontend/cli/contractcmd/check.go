package contractcmd

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/explain"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func CheckCommand(a *invoke.Invocation) *cobra.Command {
	var choice admission.Choice
	var schema bool
	command := a.Command("check", "Check a contract, and print it resolved, with its digest", cobra.NoArgs, func([]string) error {
		if schema {
			_, err := os.Stdout.Write(contractfile.Schema())
			return err
		}
		return check(a, choice)
	})
	ContractFlag(command, &choice)
	ClassFlag(command, &choice)
	PersonalFlags(command, &choice)
	command.Flags().BoolVar(&schema, "schema", false, "print the JSON Schema of contracts, for an editor")
	return command
}

// preview opens the site, and works out the contract that a run would have.
func preview(a *invoke.Invocation, choice admission.Choice) (admission.Preview, statedir.Place, error) {
	place, err := a.Open()
	if err != nil {
		return admission.Preview{}, place, err
	}
	p, err := admission.PreviewContract(a.State, choice, place)
	return p, place, err
}

func check(a *invoke.Invocation, choice admission.Choice) error {
	p, place, err := preview(a, choice)
	if err != nil {
		return err
	}
	c := p.Contract
	warnings, err := explain.Check(a.State, c, place)
	if err != nil {
		return err
	}
	var untrusted *admission.UntrustedError
	if errors.As(p.Untrusted, &untrusted) {
		warnings = append(warnings, untrusted.Error()+"; accept it with: cordon trust")
	} else if p.Untrusted != nil && choice.File == "" {
		return p.Untrusted
	}
	trusted := p.Untrusted == nil
	if p.Catalog != nil {
		warnings = append(warnings, fmt.Sprintf("version %d of the catalog of %s governs, with the class %s", p.Catalog.Version, p.Catalog.Organisation, p.Class))
	} else if choice.File != "" {
		trusted = admission.CheckTrust(a.State, p.Project) == nil
	}
	warnings = append(warnings, p.Notes...)
	if own := c.DefaultSources; len(own) > 0 {
		warnings = append(warnings, "this includes your defaults in "+own[0].Path+", as cordon run does; for the digest that others and a gateway get, add --no-defaults")
	} else if len(c.Sources) == 0 && len(choice.Presets) == 0 {
		warnings = append(warnings, "there is no cordon.yaml here or above, so this is the default; write one with: cordon init")
	}
	if len(c.Secrets) == 0 && c.Network.ProxyAuth == nil {
		return printContract(a, c, trusted, warnings)
	}
	// A source can be a command, so only a contract that a run would accept is resolved.
	if p.Untrusted != nil {
		return printContract(a, c, trusted, append(warnings, "its secrets were not resolved, because it is not trusted"))
	}
	audit, err := explain.AuditSecrets(a.State, c, place)
	if err != nil {
		return err
	}
	audit.Warnings = append(warnings, audit.Warnings...)
	return printAudit(a, c, trusted, audit)
}

func printAudit(a *invoke.Invocation, c *contract.Contract, trusted bool, audit explain.Audit) (err error) {
	warnings, unresolved := []string{}, []string{}
	for _, warning := range audit.Warnings {
		warnings = append(warnings, audit.Conceal(warning))
	}
	if audit.Unresolved != nil {
		unresolved = strings.Split(audit.Unresolved.Error(), "\n")
	}
	if text := audit.Conceal(c.Text()); a.JSON {
		files := []string{}
		for _, source := range c.AllSources() {
			files = append(files, source.Path)
		}
		err = invoke.PrintJSON(map[string]any{
			"name": c.Name, "contract_digest": c.Digest(), "files": files, "trusted": trusted, "warnings": warnings, "resolved": text,
			"unresolved": unresolved, "exposures": append([]explain.Exposure{}, audit.Exposures...),
		})
	} else {
		_, err = fmt.Printf("# digest: %s\n%s", c.Digest(), invoke.EscapeLines(text))
		invoke.SayEach(warnings)
	}
	for _, e := range audit.Exposures {
		invoke.Say("%s contains the secret %s; %s", e.Where(), e.Secret, e.Fix)
	}
	if err = errors.Join(err, audit.Unresolved); err == nil && len(audit.Exposures) > 0 {
		return invoke.Status(invoke.ExitNegative)
	}
	return err
}
