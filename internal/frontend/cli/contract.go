package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func contractFlag(command *cobra.Command, choice *admission.Choice) {
	command.Flags().StringVarP(&choice.File, "contract", "c", "", "the contract `FILE` (default: the cordon.yaml here or above)")
}

// load opens the site, and reads a contract whether or not it is trusted.
func (a *app) load(choice admission.Choice) (*contract.Contract, statedir.Place, error) {
	place, err := a.open()
	if err != nil {
		return nil, place, err
	}
	c, err := choice.Load(place)
	return c, place, err
}

func (a *app) printContract(c *contract.Contract, trusted bool, warnings []string) error {
	if a.json {
		files := []string{}
		for _, source := range c.Sources {
			files = append(files, source.Path)
		}
		return printJSON(struct {
			Name     string   `json:"name"`
			Digest   string   `json:"contract_digest"`
			Files    []string `json:"files"`
			Trusted  bool     `json:"trusted"`
			Warnings []string `json:"warnings"`
			Resolved string   `json:"resolved"`
		}{c.Name, c.Digest(), files, trusted, append([]string{}, warnings...), c.Text()})
	}
	_, err := fmt.Printf("# digest: %s\n%s", c.Digest(), escapeLines(c.Text()))
	for _, warning := range warnings {
		say("%s", warning)
	}
	return err
}

func (a *app) trustCommand() *cobra.Command {
	var choice admission.Choice
	command := a.reporting(&cobra.Command{
		Use: "trust", Short: "Accept the cordon.yaml here or above as it is now", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return a.trust(choice) },
	})
	contractFlag(command, &choice)
	command.Flags().StringVar(&choice.Digest, "contract-digest", "", "accept it only if it has this `DIGEST`")
	return command
}

func (a *app) trust(choice admission.Choice) error {
	c, _, err := a.load(choice)
	if err != nil {
		return err
	}
	if len(c.Sources) == 0 {
		return &statedir.InputError{Msg: "there is no cordon.yaml here or above", Hint: "write one with: cordon init"}
	}
	var untrusted *admission.UntrustedError
	if err = admission.CheckTrust(a.site, c); errors.As(err, &untrusted) {
		fmt.Fprint(os.Stderr, escapeLines(untrusted.Difference))
		err = admission.Trust(a.site, c)
	}
	if err != nil {
		return err
	} else if a.json {
		return a.printContract(c, true, nil)
	}
	say("trusted %s (%s)", c.Sources[0].Path, c.Digest())
	return nil
}
