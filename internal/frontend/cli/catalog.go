package cli

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/catalog"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

type catalogFlags struct {
	key, trust, output string
	machine            bool
}

func (a *app) catalogCommand() *cobra.Command {
	var f catalogFlags
	group := &cobra.Command{Use: "catalog", Short: "Sign and install an organisation's catalog of contracts", Args: cobra.NoArgs, RunE: needsCommand}
	add := func(use, short string, do func(f *catalogFlags, file string) error) *cobra.Command {
		command := a.reporting(&cobra.Command{
			Use: use, Short: short, Args: cobra.ExactArgs(strings.Count(use, " ")),
			RunE: func(_ *cobra.Command, args []string) error { return do(&f, strings.Join(args, "")) },
		})
		group.AddCommand(command)
		return command
	}
	sign := add("sign FILE", "Check a catalog, embed its contracts, and sign it", a.signCatalog)
	sign.Flags().StringVar(&f.key, "key", "", "the organisation's private key `FILE`")
	sign.Flags().StringVarP(&f.output, "output", "o", "", "the signed `FILE` to write (default: beside the catalog, ending in .dsse.json)")
	verify := add("verify SIGNED", "Check a signed catalog's signature, contracts and expiry", a.verifyCatalog)
	plan := add("plan SIGNED", "Show what installing a catalog would change, and mark each widening", a.planCatalog)
	install := add("install SIGNED", "Put a signed catalog in force, and keep the one before it", a.installCatalog)
	state := add("status", "Read back the installed catalog, and report drift", a.catalogStatus)
	rollback := add("rollback", "Put the previous catalog back in force", a.rollbackCatalog)
	for _, command := range []*cobra.Command{verify, plan, install} {
		command.Flags().StringVar(&f.key, "key", "", "the organisation's public key `FILE`")
		command.Flags().StringVar(&f.trust, "trust", "", "a `FILE` of keys by role and name")
		command.MarkFlagsMutuallyExclusive("key", "trust")
	}
	verify.MarkFlagsOneRequired("key", "trust")
	sign.MarkFlagsOneRequired("key")
	for _, command := range []*cobra.Command{plan, install, state, rollback} {
		command.Flags().BoolVar(&f.machine, "machine", false, "the machine's catalog, not the user's")
	}
	group.AddCommand(&cobra.Command{Use: "analyze", Short: "The built-in analyzer", Hidden: true, Args: cobra.NoArgs, RunE: analyze})
	return group
}

func classFlag(command *cobra.Command, choice *admission.Choice) {
	command.Flags().StringVar(&choice.Class, "class", "", "under a catalog, the `NAME` of the class")
}

func analyze(*cobra.Command, []string) error {
	var q catalog.Question
	if err := json.NewDecoder(os.Stdin).Decode(&q); err != nil {
		return &statedir.InputError{Msg: "read the question: " + err.Error()}
	}
	return printJSON(catalog.Analyze(q))
}

// inputs reads a signed catalog, and the organisation's keys if any were named.
func (f *catalogFlags) inputs(file string) (envelope []byte, keys []ed25519.PublicKey, err error) {
	if envelope, err = admission.ReadBounded(file); err != nil || f.key+f.trust == "" {
		return envelope, nil, err
	}
	text, err := admission.ReadBounded(f.key + f.trust)
	if err != nil {
		return nil, nil, err
	}
	if f.key != "" {
		keys = make([]ed25519.PublicKey, 1)
		keys[0], err = proof.ParsePublicKey(text)
	} else {
		var trust proof.Trust
		trust, err = proof.ParseTrust(text)
		keys = trust.Keys(proof.RoleOrganisation)
	}
	if err != nil {
		return nil, nil, &statedir.InputError{Msg: f.key + f.trust + ": " + err.Error()}
	} else if keys == nil {
		return nil, nil, &statedir.InputError{Msg: f.trust + " has no key with the role organisation"}
	}
	return envelope, keys, nil
}

func (a *app) signCatalog(f *catalogFlags, file string) error {
	text, err := admission.ReadBounded(f.key)
	if err != nil {
		return err
	}
	seed, err := proof.ParsePrivateKey(text)
	if err != nil {
		return &statedir.InputError{Msg: f.key + ": " + err.Error(), Hint: "make a key with: cordon key generate FILE"}
	}
	c, err := admission.SignCatalog(file, seed.Key())
	if err != nil {
		return err
	}
	if err := c.CheckTime(time.Now()); err != nil {
		say("%v, so it cannot be installed", err)
	}
	if f.output == "" {
		f.output = strings.TrimSuffix(file, filepath.Ext(file)) + ".dsse.json"
	}
	if info, err := os.Lstat(f.output); err == nil {
		for _, input := range []string{file, f.key} {
			if read, err := os.Stat(input); !info.Mode().IsRegular() || err == nil && os.SameFile(info, read) {
				return &statedir.InputError{Msg: f.output + " is an input, or not a regular file", Hint: "name another file with -o"}
			}
		}
	}
	if err := statedir.WriteAtOnce(f.output, c.Envelope); err != nil {
		return err
	}
	return a.printCatalog("signed", c, "as "+f.output, map[string]any{"file": f.output})
}

func (a *app) verifyCatalog(f *catalogFlags, file string) error {
	envelope, keys, err := f.inputs(file)
	if err != nil {
		return err
	}
	c, err := admission.OpenCatalog(envelope, keys)
	if err == nil {
		err = c.CheckTime(time.Now())
	}
	if err != nil {
		return err
	}
	return a.printCatalog("verified", c, "with the classes "+strings.Join(c.Classes(), ", "), map[string]any{})
}

func (a *app) printCatalog(verb string, c *catalog.Catalog, rest string, fields map[string]any) error {
	if !a.json {
		_, err := fmt.Println(escape(fmt.Sprintf("%s version %d of the catalog of %s %s", verb, c.Version, c.Organisation, rest)))
		return err
	}
	classes := map[string]string{}
	for _, class := range c.Classes() {
		classes[class] = c.ClassDigest(class)
	}
	fields["organisation"], fields["version"], fields["expires"] = c.Organisation, c.Version, c.Expires
	fields["digest"], fields["key"], fields["classes"] = c.Digest, proof.EncodeKey(c.Key), classes
	return printJSON(fields)
}

func (a *app) planCatalog(f *catalogFlags, file string) error {
	return a.changeCatalog(f, file, "would install", admission.CatalogDir.Plan)
}

func (a *app) installCatalog(f *catalogFlags, file string) error {
	return a.changeCatalog(f, file, "installed", admission.CatalogDir.Install)
}

func (a *app) changeCatalog(f *catalogFlags, file, verb string, do func(admission.CatalogDir, []byte, []ed25519.PublicKey) (*admission.CatalogPlan, error)) error {
	envelope, keys, err := f.inputs(file)
	if err != nil {
		return err
	}
	if _, err := a.open(); err != nil {
		return err
	}
	shelf := admission.UserCatalogDir(a.site, f.machine)
	plan, err := do(shelf, envelope, keys)
	if err != nil {
		return err
	}
	return a.printCatalogPlan(verb, shelf, plan)
}

func (a *app) rollbackCatalog(f *catalogFlags, _ string) error {
	if _, err := a.open(); err != nil {
		return err
	}
	shelf := admission.UserCatalogDir(a.site, f.machine)
	plan, err := shelf.Rollback()
	if err != nil {
		return err
	}
	return a.printCatalogPlan("went back to", shelf, plan)
}

func (a *app) printCatalogPlan(verb string, shelf admission.CatalogDir, plan *admission.CatalogPlan) error {
	if inForce, _ := admission.CatalogDirInForce(a.site); inForce.Machine && !shelf.Machine {
		say("the machine has a catalog, which governs in place of the user's")
	}
	widenings := 0
	for _, change := range plan.Changes {
		mark := "        "
		if change.Widening {
			mark = "WIDENS  "
			widenings++
		}
		if !a.json {
			fmt.Println(mark + escape(change.What))
			for line := range strings.Lines(escapeLines(change.Diff)) {
				fmt.Print("          " + line)
			}
		}
	}
	rest := fmt.Sprintf("for the %s: %s, %s", shelf.Scope(), count(len(plan.Changes), "change"), count(widenings, "widening"))
	return a.printCatalog(verb, plan.Catalog, rest, map[string]any{"scope": shelf.Scope(), "changes": plan.Changes, "widenings": widenings})
}

func (a *app) catalogStatus(f *catalogFlags, _ string) (err error) {
	if _, err := a.open(); err != nil {
		return err
	}
	shelf, _ := admission.CatalogDirInForce(a.site)
	if f.machine {
		shelf = admission.UserCatalogDir(a.site, true)
	}
	s := shelf.Status()
	switch {
	case a.json:
		err = printJSON(s)
	case !s.Installed:
		fmt.Println("no catalog is installed")
	case !s.Expires.IsZero():
		fmt.Println(escape(fmt.Sprintf("version %d of the catalog of %s is installed for the %s, until %s", s.Current.Version, s.Organisation, s.Scope, s.Expires.Format(time.RFC3339))))
		fmt.Printf("digest    %s\nkey       %s\nclasses   %s\n", s.Current.Digest, escape(s.Key), strings.Join(s.Classes, ", "))
		if s.Previous.Digest != "" {
			fmt.Printf("previous  version %d\n", s.Previous.Version)
		}
	}
	for _, drift := range s.Drift {
		say("%s", drift)
	}
	if err == nil && len(s.Drift) > 0 {
		return status(exitNegative)
	}
	return err
}
