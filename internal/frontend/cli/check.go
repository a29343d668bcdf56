package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func (a *app) checkCommand() *cobra.Command {
	var choice admission.Choice
	var schema bool
	command := a.reporting(&cobra.Command{
		Use: "check", Short: "Check a contract, and print it resolved, with its digest", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if schema {
				_, err := os.Stdout.Write(contractfile.Schema())
				return err
			}
			return a.check(choice)
		},
	})
	contractFlag(command, &choice)
	classFlag(command, &choice)
	command.Flags().BoolVar(&schema, "schema", false, "print the JSON Schema of contracts, for an editor")
	return command
}

// preview opens the site, and works out the contract that a run would have.
func (a *app) preview(choice admission.Choice) (admission.Preview, statedir.Place, error) {
	place, err := a.open()
	if err != nil {
		return admission.Preview{}, place, err
	}
	p, err := admission.PreviewContract(a.site, choice, place)
	return p, place, err
}

func (a *app) check(choice admission.Choice) error {
	p, place, err := a.preview(choice)
	if err != nil {
		return err
	}
	c := p.Contract
	warnings, err := reach.Check(a.site, c, place)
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
		trusted = admission.CheckTrust(a.site, c) == nil
	}
	if len(c.Sources) == 0 {
		warnings = append(warnings, "there is no cordon.yaml here or above, so this is the default; write one with: cordon init")
	}
	if len(c.Secrets) == 0 && c.Network.ProxyAuth == nil {
		return a.printContract(c, trusted, warnings)
	}
	// A source can be a command, so only a contract that a run would accept is resolved.
	if p.Untrusted != nil {
		return a.printContract(c, trusted, append(warnings, "its secrets were not resolved, because it is not trusted"))
	}
	audit, err := reach.AuditSecrets(a.site, c, place)
	if err != nil {
		return err
	}
	audit.Warnings = append(warnings, audit.Warnings...)
	return a.printAudit(c, trusted, audit)
}

func (a *app) printAudit(c *contract.Contract, trusted bool, audit reach.Audit) (err error) {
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
			"unresolved": unresolved, "exposures": append([]reach.Exposure{}, audit.Exposures...),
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
