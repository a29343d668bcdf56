// Package contractcmd has the commands that write, check and explain contracts and catalogs.
package contractcmd

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func ContractFlag(command *cobra.Command, choice *admission.Choice) {
	command.Flags().StringVarP(&choice.File, "contract", "c", "", "the contract `FILE` (default: the cordon.yaml here or above)")
}

// PersonalFlags adds the flags by which a person adds to the project's contract, and includes their defaults.
func PersonalFlags(command *cobra.Command, choice *admission.Choice) {
	choice.Defaults = true
	command.Flags().StringSliceVar(&choice.Presets, "preset", nil, "add the preset `NAME`, as cordon init would")
	command.Flags().StringVar(&choice.Isolation, "isolation", "", "confine by `KIND`, whatever the contract says: auto, namespaces, landlock or gvisor")
	command.Flags().StringVar(&choice.Image, "image", "", "use the image `REF`, whatever the contract says: a registry's, oci:PATH or docker-archive:PATH")
	command.Flags().BoolFunc("no-defaults", "leave out your own defaults", func(value string) error {
		leftOut, err := strconv.ParseBool(value)
		choice.Defaults = !leftOut
		return err
	})
}

// Load opens the site, and reads a contract whether or not it is trusted.
func Load(a *invoke.Invocation, choice admission.Choice) (*contract.Contract, statedir.Place, error) {
	place, err := a.Open()
	if err != nil {
		return nil, place, err
	}
	c, err := choice.Load(place)
	return c, place, err
}

func printContract(a *invoke.Invocation, c *contract.Contract, trusted bool, warnings []string) error {
	if a.JSON {
		files := []string{}
		for _, source := range c.AllSources() {
			files = append(files, source.Path)
		}
		return invoke.PrintJSON(struct {
			Name     string   `json:"name"`
			Digest   string   `json:"contract_digest"`
			Files    []string `json:"files"`
			Trusted  bool     `json:"trusted"`
			Warnings []string `json:"warnings"`
			Resolved string   `json:"resolved"`
		}{c.Name, c.Digest(), files, trusted, append([]string{}, warnings...), c.Text()})
	}
	_, err := fmt.Printf("# digest: %s\n%s", c.Digest(), invoke.EscapeLines(c.Text()))
	invoke.SayEach(warnings)
	return err
}

func TrustCommand(a *invoke.Invocation) *cobra.Command {
	var choice admission.Choice
	command := a.Command("trust", "Accept the cordon.yaml here or above as it is now", cobra.NoArgs, func([]string) error { return trust(a, choice) })
	ContractFlag(command, &choice)
	command.Flags().StringVar(&choice.Digest, "contract-digest", "", "accept it only if it has this `DIGEST`")
	command.Flags().StringVar(&choice.Image, "image", "", "only pin anew the image `REF`, as --image, your defaults or a catalog name it")
	return command
}

func trust(a *invoke.Invocation, choice admission.Choice) error {
	if choice.Image != "" {
		return trustImage(a, choice)
	}
	c, place, err := Load(a, choice)
	if err != nil {
		return err
	}
	if len(c.Sources) == 0 {
		return &statedir.InputError{Msg: "there is no cordon.yaml here or above", Hint: "write one with: cordon init"}
	}
	err = admission.CheckTrust(a.State, c)
	untrusted, isNew := errors.AsType[*admission.UntrustedError](err)
	if isNew {
		fmt.Fprint(os.Stderr, invoke.EscapeLines(untrusted.Difference))
	} else if err != nil {
		return err
	}
	if err = pinImage(a, c, place); err == nil && isNew {
		err = admission.Trust(a.State, c)
	}
	if err != nil {
		return err
	} else if a.JSON {
		return printContract(a, c, true, nil)
	}
	invoke.Say("trusted %s (%s)", c.Sources[0].Path, c.Digest())
	return nil
}

// trustImage pulls with the network settings that a run here would have, which must be trusted.
func trustImage(a *invoke.Invocation, choice admission.Choice) error {
	choice.Defaults = true
	p, place, err := preview(a, choice)
	if err = cmp.Or(err, p.Untrusted); err != nil {
		return err
	} else if err := pinImage(a, p.Contract, place); err != nil || !a.JSON {
		return err
	}
	return printContract(a, p.Contract, true, nil)
}

func pinImage(a *invoke.Invocation, c *contract.Contract, place statedir.Place) error {
	digest, previous, err := reach.PinImage(a.State, c, place)
	if previous != "" && previous != digest {
		invoke.Say("pinned %s to %s, in place of %s", c.ImageName(), digest, previous)
	} else if digest != "" {
		invoke.Say("pinned %s to %s", c.ImageName(), digest)
	}
	return err
}

func InitCommand(a *invoke.Invocation) *cobra.Command {
	var presets []string
	var forUser bool
	var image string
	command := a.Reporting(&cobra.Command{
		Use: "init", Short: "Write a cordon.yaml in the workspace, and trust it", Args: cobra.NoArgs,
		Long: "Write a cordon.yaml in the workspace, and trust it.\n" +
			"With no --preset, it suits the project's kind and the agents that are installed and signed in.",
		RunE: func(*cobra.Command, []string) error { return initialise(a, presets, image, forUser) },
	})
	command.Flags().StringSliceVar(&presets, "preset", nil, "extend the preset `NAME`: "+strings.Join(contractfile.Presets(), ", "))
	command.Flags().BoolVar(&forUser, "user", false, "write your own defaults, which every run includes, and nothing in the workspace")
	command.Flags().StringVar(&image, "image", "", "have runs use the image `REF`, and pull it")
	command.MarkFlagsMutuallyExclusive("user", "image")
	return command
}

func initDefaults(a *invoke.Invocation, place statedir.Place, presets []string) error {
	c, plan, err := admission.InitDefaults(place, presets)
	if err != nil {
		return err
	} else if a.JSON {
		return printContract(a, c, true, plan.Notes)
	}
	invoke.SayEach(plan.Notes)
	invoke.Say("wrote %s, which every cordon run includes", c.Sources[0].Path)
	return nil
}

func initialise(a *invoke.Invocation, presets []string, image string, forUser bool) error {
	place, err := a.Open()
	if err != nil {
		return err
	} else if forUser {
		return initDefaults(a, place, presets)
	}
	c, plan, err := admission.Init(a.State, place, presets, image)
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
