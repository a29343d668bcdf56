package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/contract"
	"github.com/cordon-run/cordon/internal/run"
)

func contractFlag(command *cobra.Command, choice *run.Choice) {
	command.Flags().StringVarP(&choice.File, "contract", "c", "", "the contract `FILE` (default: the cordon.yaml here or above)")
}

func (a *app) initCommand() *cobra.Command {
	return a.reporting(&cobra.Command{
		Use: "init", Short: "Write a cordon.yaml in the workspace, and trust it", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			place, err := a.open()
			if err != nil {
				return err
			}
			path := filepath.Join(place.Workspace, contract.FileName)
			if _, err := a.site.Check(contract.Default(), place); err != nil {
				return err
			}
			if err := writeNew(path, contract.Starter(filepath.Base(place.Workspace))); err != nil {
				return err
			}
			c, err := run.Choice{File: path}.Load(place)
			if err == nil {
				err = a.site.Trust(c)
			}
			if err != nil || a.json {
				return errors.Join(err, a.printContract(c, true, nil))
			}
			say("wrote and trusted %s; after an edit, run: cordon trust", path)
			return nil
		},
	})
}

func writeNew(path string, text []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, os.ErrExist) {
		return &run.StateError{Msg: path + " exists already", Hint: "see what it allows with: cordon check"}
	} else if err != nil {
		return err
	}
	_, err = file.Write(text)
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(path)
	}
	return err
}

// load opens the site, and reads a contract whether or not it is trusted.
func (a *app) load(choice run.Choice) (*contract.Contract, run.Place, error) {
	place, err := a.open()
	if err != nil {
		return nil, place, err
	}
	c, err := choice.Load(place)
	return c, place, err
}

func (a *app) printContract(c *contract.Contract, trusted bool, warnings []string) error {
	if c == nil {
		return nil
	}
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
	var choice run.Choice
	command := a.reporting(&cobra.Command{
		Use: "trust", Short: "Accept the cordon.yaml here or above as it is now", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return a.trust(choice) },
	})
	contractFlag(command, &choice)
	command.Flags().StringVar(&choice.Digest, "contract-digest", "", "accept it only if it has this `DIGEST`")
	return command
}

func (a *app) trust(choice run.Choice) error {
	c, _, err := a.load(choice)
	if err != nil {
		return err
	}
	if len(c.Sources) == 0 {
		return &run.InputError{Msg: "there is no cordon.yaml here or above", Hint: "write one with: cordon init"}
	}
	var untrusted *run.UntrustedError
	if err = a.site.CheckTrust(c); errors.As(err, &untrusted) {
		fmt.Fprint(os.Stderr, escapeLines(untrusted.Difference))
		err = a.site.Trust(c)
	}
	if err != nil {
		return err
	} else if a.json {
		return a.printContract(c, true, nil)
	}
	say("trusted %s (%s)", c.Sources[0].Path, c.Digest())
	return nil
}
