package contractcmd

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
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/rules/catalog"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

type catalogFlags struct {
	key, trust, output, to string
	machine                bool
}

func CatalogCommand(a *invoke.Invocation) *cobra.Command {
	var f catalogFlags
	group := invoke.Group("catalog", "Sign and install an organisation's catalog of contracts")
	add := func(use, short string, do func(a *invoke.Invocation, f *catalogFlags, file string) error) *cobra.Command {
		command := a.Command(use, short, cobra.ExactArgs(strings.Count(use, " ")), func(args []string) error { return do(a, &f, strings.Join(args, "")) })
		group.AddCommand(command)
		return command
	}
	sign := add("sign FILE", "Check a catalog, embed its contracts, and sign it", signCatalog)
	sign.Flags().StringVar(&f.key, "key", "", "the organisation's private key `FILE`")
	sign.Flags().StringVarP(&f.output, "output", "o", "", "the signed `FILE` to write (default: beside the catalog, ending in .dsse.json)")
	verify := add("verify SIGNED", "Check a signed catalog's signature, contracts and expiry", verifyCatalog)
	plan := add("plan SIGNED", "Show what installing a catalog would change, widen and stop", planCatalog)
	install := add("install SIGNED", "Put a signed catalog in force, and keep the one before it", installCatalog)
	state := add("status", "Read back the installed catalog, and report drift", catalogStatus)
	rollback := add("rollback", "Put the previous catalog back in force", rollbackCatalog)
	uninstall := add("uninstall", "Go on without a catalog, and put that on record", uninstallCatalog)
	rotate := add("rotate FILE", "Have the organisation's key vouch for a new one", rotateKey)
	rotate.Flags().StringVar(&f.key, "key", "", "the organisation's current private key `FILE`")
	rotate.Flags().StringVar(&f.to, "to", "", "the new public key `FILE`")
	rotate.Flags().StringVarP(&f.output, "output", "o", "", "the signed `FILE` to write (default: beside the new key, ending in .rotation.json)")
	rotate.MarkFlagsOneRequired("key")
	rotate.MarkFlagsOneRequired("to")
	for _, command := range []*cobra.Command{verify, plan, install} {
		command.Flags().StringVar(&f.key, "key", "", "the organisation's public key `FILE`")
		command.Flags().StringVar(&f.trust, "trust", "", "a `FILE` of keys by role and name")
		command.MarkFlagsMutuallyExclusive("key", "trust")
	}
	verify.MarkFlagsOneRequired("key", "trust")
	sign.MarkFlagsOneRequired("key")
	for _, command := range []*cobra.Command{plan, install, state, rollback, uninstall} {
		command.Flags().BoolVar(&f.machine, "machine", false, "the machine's catalog, not the user's")
	}
	group.AddCommand(&cobra.Command{Use: "analyze", Short: "The built-in analyzer", Hidden: true, Args: cobra.NoArgs, RunE: analyze})
	return group
}

func ClassFlag(command *cobra.Command, choice *admission.Choice) {
	command.Flags().StringVar(&choice.Class, "class", "", "under a catalog, the `NAME` of the class")
}

func analyze(*cobra.Command, []string) error {
	var q catalog.Question
	if err := json.NewDecoder(os.Stdin).Decode(&q); err != nil {
		return &statedir.InputError{Msg: "read the question: " + err.Error()}
	}
	return invoke.PrintJSON(catalog.Analyze(q))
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

func (f *catalogFlags) privateKey() (ed25519.PrivateKey, error) {
	text, err := admission.ReadBounded(f.key)
	if err != nil {
		return nil, err
	}
	seed, err := proof.ParsePrivateKey(text)
	if err != nil {
		return nil, &statedir.InputError{Msg: f.key + ": " + err.Error(), Hint: "make a key with: cordon key generate FILE"}
	}
	return seed.Key(), nil
}

// write puts signed in the file that -o names, or else in beside with another ending. It replaces no input.
func (f *catalogFlags) write(signed []byte, file, beside, ending string) error {
	if f.output == "" {
		f.output = strings.TrimSuffix(beside, filepath.Ext(beside)) + ending
	}
	if info, err := os.Lstat(f.output); err == nil {
		for _, input := range []string{file, f.key, f.to} {
			if read, err := os.Stat(input); !info.Mode().IsRegular() || err == nil && os.SameFile(info, read) {
				return &statedir.InputError{Msg: f.output + " is an input, or not a regular file", Hint: "name another file with -o"}
			}
		}
	}
	return statedir.WriteAtOnce(f.output, signed)
}

func rotateKey(a *invoke.Invocation, f *catalogFlags, file string) error {
	old, err := f.privateKey()
	if err != nil {
		return err
	}
	text, err := admission.ReadBounded(f.to)
	if err != nil {
		return err
	}
	next, err := proof.ParsePublicKey(text)
	if err != nil {
		return &statedir.InputError{Msg: f.to + ": " + err.Error(), Hint: "name the public key, which cordon key generate prints"}
	}
	signed, organisation, err := catalog.Rotate(file, old, next, time.Now())
	if err != nil {
		return err
	} else if err := f.write(signed, file, f.to, ".rotation.json"); err != nil {
		return err
	} else if a.JSON {
		return invoke.PrintJSON(map[string]any{"organisation": organisation, "key": proof.EncodeKey(next), "file": f.output})
	}
	_, err = fmt.Println(invoke.Escape(fmt.Sprintf("wrote %s; list it last under rotations in %s, raise the version, and sign with the new key", f.output, file)))
	return err
}

func signCatalog(a *invoke.Invocation, f *catalogFlags, file string) error {
	key, err := f.privateKey()
	if err != nil {
		return err
	}
	c, err := admission.SignCatalog(file, key)
	if err != nil {
		return err
	}
	if err := c.CheckTime(time.Now()); err != nil {
		invoke.Say("%v, so it cannot be installed", err)
	}
	if err := f.write(c.Envelope, file, file, ".dsse.json"); err != nil {
		return err
	}
	return printCatalog(a, "signed", c, "as "+f.output, map[string]any{"file": f.output})
}

func verifyCatalog(a *invoke.Invocation, f *catalogFlags, file string) error {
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
	return printCatalog(a, "verified", c, "with the classes "+strings.Join(c.Classes(), ", "), map[string]any{})
}

func printCatalog(a *invoke.Invocation, verb string, c *catalog.Catalog, rest string, fields map[string]any) error {
	if !a.JSON {
		_, err := fmt.Println(invoke.Escape(fmt.Sprintf("%s version %d of the catalog of %s %s", verb, c.Version, c.Organisation, rest)))
		return err
	}
	classes := map[string]string{}
	for _, class := range c.Classes() {
		classes[class] = c.ClassDigest(class)
	}
	fields["organisation"], fields["version"], fields["expires"] = c.Organisation, c.Version, c.Expires
	fields["digest"], fields["key"], fields["classes"] = c.Digest, proof.EncodeKey(c.Key), classes
	return invoke.PrintJSON(fields)
}

func planCatalog(a *invoke.Invocation, f *catalogFlags, file string) error {
	return changeCatalog(a, f, file, "would install", admission.CatalogDir.Plan)
}

func installCatalog(a *invoke.Invocation, f *catalogFlags, file string) error {
	return changeCatalog(a, f, file, "installed", admission.CatalogDir.Install)
}

func changeCatalog(a *invoke.Invocation, f *catalogFlags, file, verb string, do func(admission.CatalogDir, []byte, []ed25519.PublicKey) (*admission.CatalogPlan, error)) error {
	envelope, keys, err := f.inputs(file)
	if err != nil {
		return err
	}
	if _, err := a.Open(); err != nil {
		return err
	}
	shelf := admission.UserCatalogDir(a.State, f.machine)
	plan, err := do(shelf, envelope, keys)
	if err != nil {
		return err
	}
	return printCatalogPlan(a, verb, shelf, plan)
}

func rollbackCatalog(a *invoke.Invocation, f *catalogFlags, _ string) error {
	if _, err := a.Open(); err != nil {
		return err
	}
	shelf := admission.UserCatalogDir(a.State, f.machine)
	plan, err := shelf.Rollback()
	if err != nil {
		return err
	}
	return printCatalogPlan(a, "went back to", shelf, plan)
}

func uninstallCatalog(a *invoke.Invocation, f *catalogFlags, _ string) error {
	if _, err := a.Open(); err != nil {
		return err
	}
	dir := admission.UserCatalogDir(a.State, f.machine)
	last, err := dir.Uninstall()
	if err != nil {
		return err
	}
	if other, governs := admission.CatalogDirInForce(a.State); governs {
		invoke.Say("the %s's catalog governs", other.Scope())
	}
	if a.JSON {
		return invoke.PrintJSON(map[string]any{"scope": dir.Scope(), "organisation": last.Organisation, "version": last.Current.Version, "digest": last.Current.Digest})
	}
	_, err = fmt.Printf("uninstalled the %s's catalog\n", dir.Scope())
	return err
}

func printCatalogPlan(a *invoke.Invocation, verb string, shelf admission.CatalogDir, plan *admission.CatalogPlan) error {
	if inForce, _ := admission.CatalogDirInForce(a.State); inForce.Machine && !shelf.Machine {
		invoke.Say("the machine has a catalog, which governs in place of the user's")
	}
	widenings := 0
	for _, change := range plan.Changes {
		mark := "        "
		if change.Widening {
			mark = "WIDENS  "
			widenings++
		}
		if !a.JSON {
			fmt.Println(mark + invoke.Escape(change.What))
			for line := range strings.Lines(invoke.EscapeLines(change.Diff)) {
				fmt.Print("          " + line)
			}
		}
	}
	if !a.JSON {
		for _, stop := range plan.Stops {
			fmt.Println("STOPS   " + invoke.Escape(stop))
		}
	}
	rest := fmt.Sprintf("for the %s: %s, %s", shelf.Scope(), invoke.Count(len(plan.Changes), "change"), invoke.Count(widenings, "widening"))
	return printCatalog(a, verb, plan.Catalog, rest, map[string]any{"scope": shelf.Scope(), "changes": plan.Changes, "widenings": widenings, "stops": plan.Stops})
}

func catalogStatus(a *invoke.Invocation, f *catalogFlags, _ string) (err error) {
	if _, err := a.Open(); err != nil {
		return err
	}
	shelf, _ := admission.CatalogDirInForce(a.State)
	if f.machine {
		shelf = admission.UserCatalogDir(a.State, true)
	}
	s := shelf.Status()
	switch {
	case a.JSON:
		err = invoke.PrintJSON(s)
	case !s.Installed && len(s.Drift) == 0:
		fmt.Println("no catalog is installed")
	case !s.Expires.IsZero():
		fmt.Println(invoke.Escape(fmt.Sprintf("version %d of the catalog of %s is installed for the %s, until %s", s.Current.Version, s.Organisation, s.Scope, s.Expires.Format(time.RFC3339))))
		fmt.Printf("digest    %s\nkey       %s\nclasses   %s\n", s.Current.Digest, invoke.Escape(s.Key), strings.Join(s.Classes, ", "))
		for _, key := range s.Retired {
			fmt.Printf("retired   %s\n", invoke.Escape(key))
		}
		if s.Previous.Digest != "" {
			fmt.Printf("previous  version %d\n", s.Previous.Version)
		}
	}
	invoke.SayEach(s.Drift)
	if err == nil && len(s.Drift) > 0 {
		return invoke.Status(invoke.ExitNegative)
	}
	return err
}
