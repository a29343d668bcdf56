package signoffcmd

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/assurance/packet"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/frontend/cli/contractcmd"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/explain"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// packing is what the commands of a packet share.
type packing struct {
	*invoke.Invocation
	dir, trustFile string

	*packet.Packet
	trust proof.Trust
	place statedir.Place
}

func PacketCommand(a *invoke.Invocation) *cobra.Command {
	p := &packing{Invocation: a}
	command := invoke.Group("packet", "Keep the records on which a workload is adopted, and work out what they show",
		p.initCommand(), p.reviewCommand(), p.checkCommand(), p.templateCommand(), p.importCommand(), p.signCommand(),
		p.renderCommand(), p.exportCommand(), p.verifyCommand(), p.installCommand(), p.declassifyCommand())
	command.AddCommand(p.observingCommands()...)
	command.PersistentFlags().StringVar(&p.dir, "dir", "packet", "the packet's `DIR`")
	command.PersistentFlags().StringVar(&p.trustFile, "trust", "", "a `FILE` with lines of ROLE NAME KEY, beside this host's keys and reviewers; for verify, in their place")
	return command
}

// loaded makes a command that has the packet read, and the keys that it trusts.
func (p *packing) loaded(use, short string, args cobra.PositionalArgs, act func(args []string) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: args, RunE: func(_ *cobra.Command, args []string) (err error) {
		home, _ := os.UserHomeDir()
		if p.Packet, err = packet.Load(p.dir, home); err != nil {
			return err
		} else if p.place, err = p.Open(); err != nil {
			return err
		} else if p.trust, err = ownTrust(p.State.Store); err != nil {
			return err
		} else if p.trustFile != "" {
			more, err := invoke.ParseFlagFile("trust", p.trustFile, proof.ParseTrust)
			p.trust = append(p.trust, more...)
			if err != nil {
				return err
			}
		}
		return act(args)
	}}
}

// ownTrust leaves out the local reviewer key, which an unconfined agent could use.
func ownTrust(s *store.Store) (trust proof.Trust, err error) {
	for _, key := range s.PublicKeys() {
		trust = append(trust, proof.TrustedKey{Role: proof.RoleHost, Name: "this host", Key: key})
	}
	reviewers, err := store.Reviewers.List(s)
	for _, r := range reviewers {
		if key, bad := proof.DecodeKey(r.Key); bad == nil && r.Role != store.RankViewer {
			trust = append(trust, proof.TrustedKey{Role: proof.RoleReviewer, Name: r.Name, Key: key})
		}
	}
	return trust, err
}

func (p *packing) initCommand() *cobra.Command {
	var choice admission.Choice
	var name string
	var external bool
	command := p.Reporting(&cobra.Command{
		Use: "init", Short: "Write the five records, or bring their facts up to date; answers are kept", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			var c *contract.Contract
			if _, err := os.Stat(filepath.Join(p.dir, packet.Desired+".yaml")); choice.File != "" || err != nil && !external {
				if c, _, err = contractcmd.Load(p.Invocation, choice); err != nil {
					return err
				} else if len(c.Sources) == 0 {
					return &statedir.InputError{Msg: "there is no cordon.yaml here or above", Hint: "name a contract with -c, or give --external for a workload that Cordon does not run"}
				}
			}
			home, _ := os.UserHomeDir()
			made, written, err := packet.Init(p.dir, home, c, name)
			if err != nil {
				return err
			}
			open := 0
			for _, g := range made.Check(nil).Gates {
				open += len(g.Findings)
			}
			return p.Report(map[string]any{"dir": p.dir, "written": append([]string{}, written...), "open": open},
				"%s; %s open, which cordon packet check lists", p.wrote(written), invoke.Count(open, "point"))
		},
	})
	contractcmd.ContractFlag(command, &choice)
	command.Flags().StringVar(&name, "workload", "", "the workload's `NAME` (default: the contract's)")
	command.Flags().BoolVar(&external, "external", false, "describe a workload that Cordon does not run")
	command.MarkFlagsMutuallyExclusive("external", "contract")
	return command
}

func (p *packing) wrote(files []string) string {
	if len(files) == 0 {
		return "no record in " + p.dir + " needed a change"
	} else if _, err := os.Stat(filepath.Join(p.dir, ".earlier")); err == nil {
		return "wrote " + strings.Join(files, ", ") + " in " + p.dir + ", and kept their earlier text, with your comments, in .earlier there"
	}
	return "wrote " + strings.Join(files, ", ") + " in " + p.dir
}

func (p *packing) reviewCommand() *cobra.Command {
	var reviewer string
	command := p.Reporting(p.loaded("review [RECORD...] --reviewer NAME", "Note that somebody has reviewed the records, for the workload as it is now", invoke.Required("reviewer", cobra.ArbitraryArgs),
		func(records []string) error {
			if err := operator.CheckName("a reviewer", reviewer); err != nil {
				return err
			}
			written, err := p.Review(reviewer, records)
			if err != nil {
				return err
			}
			return p.Report(map[string]any{"written": append([]string{}, written...)}, "%s", p.wrote(written))
		}))
	command.Flags().StringVar(&reviewer, "reviewer", "", "the reviewer's `NAME`")
	return command
}

func (p *packing) templateCommand() *cobra.Command {
	return p.loaded("template", "Print an in-toto test result for another system to complete and sign", cobra.NoArgs, func([]string) error {
		text, err := p.Template()
		if err == nil {
			_, err = os.Stdout.Write(append(invoke.EscapeJSON(text), '\n'))
		}
		return err
	})
}

func (p *packing) importCommand() *cobra.Command {
	return p.Reporting(p.loaded("import FILE", "Add a signed test result from another system", invoke.NeedsOne("a signed test result"), func(args []string) error {
		kept, err := p.Import(args[0], p.trust)
		if err != nil {
			return err
		}
		return p.Report(map[string]any{"receipt": kept}, "kept it as %s", kept)
	}))
}

func (p *packing) signCommand() *cobra.Command {
	var file string
	command := p.Reporting(p.loaded("sign --key FILE", "Sign the packet as it is now, as a reviewer", invoke.Required("key", cobra.NoArgs), func([]string) error {
		key, err := invoke.ReadSigner(file)
		if err != nil {
			return err
		}
		kept, err := p.Sign(key, p.trust)
		if err != nil {
			return err
		}
		return p.Report(map[string]any{"receipt": kept}, "signed it, in %s; any change to a record, a receipt or the workload voids that", kept)
	}))
	command.Flags().StringVar(&file, "key", "", "the reviewer's key `FILE`")
	return command
}

func (p *packing) render(r *packet.Result, file string) (err error) {
	text := p.Markdown(r)
	if !strings.EqualFold(filepath.Ext(file), ".md") {
		text, err = p.HTML(r)
	}
	if err == nil {
		err = statedir.WriteAtOnce(file, text)
	}
	return err
}

func (p *packing) renderCommand() *cobra.Command {
	var output string
	command := p.Reporting(p.loaded("render", "Write the packet as one page of HTML, and as Markdown", cobra.NoArgs, func([]string) error {
		files, r := []string{filepath.Join(p.dir, "packet.html"), filepath.Join(p.dir, "packet.md")}, p.Check(p.trust)
		if output != "" {
			files = []string{output}
		}
		for _, file := range files {
			if err := p.render(r, file); err != nil {
				return err
			}
		}
		return p.Report(map[string]any{"written": files}, "wrote %s", strings.Join(files, " and "))
	}))
	command.Flags().StringVarP(&output, "output", "o", "", "write only `FILE`: Markdown if it ends in .md, else HTML")
	return command
}

func (p *packing) exportCommand() *cobra.Command {
	var to string
	command := p.Reporting(p.loaded("export -o DIR", "Bundle the records with their receipts, for another machine", invoke.Required("output", cobra.NoArgs), func([]string) error {
		if err := p.Export(to, p.State.Store.SigningKey()); err != nil {
			return err
		}
		return p.Report(map[string]any{"dir": to}, "wrote %s; the keys that verify it are printed by: cordon key trust", to)
	}))
	command.Flags().StringVarP(&to, "output", "o", "", "write to `DIR`, which must be new or empty")
	return command
}

func (p *packing) installCommand() *cobra.Command {
	return p.AsOperator("install DIR", "Put an exported packet where the catalog looks for its contract's claims", invoke.NeedsOne("the exported packet's folder"), func(_ operator.Service, args []string) error {
		digest, err := packet.Install(args[0], p.State.Home)
		if err != nil {
			return err
		}
		return p.Report(map[string]any{"contract_digest": digest}, "installed it for the contract %s; the catalog's keys judge it at each start", digest)
	})
}

func (p *packing) declassifyCommand() *cobra.Command {
	var file, output string
	command := p.loaded("declassify [--key FILE -o FILE]", "Write a public summary, once a reviewer signs it off", cobra.NoArgs, func([]string) error {
		conceal := func(text string) string { return text }
		if c := p.Live(); c != nil {
			audit, err := explain.AuditSecrets(p.State, c, p.place)
			if err != nil {
				return err
			}
			conceal = audit.Conceal
			if audit.Unresolved != nil {
				invoke.Say("some secrets could not be resolved, so their values were looked for by form alone")
			}
		}
		summary, findings := p.Summarise(p.trust, conceal)
		for _, f := range findings {
			f.File = filepath.Join(p.dir, f.File)
			invoke.Say("%s", f)
		}
		if len(findings) > 0 {
			return invoke.Status(invoke.ExitNegative)
		} else if file == "" {
			fmt.Print(summary)
			return &statedir.StateError{Msg: "that is a draft, and nothing was written", Hint: "a reviewer who has read it signs it off with: cordon packet declassify --key FILE -o summary.md"}
		}
		key, err := invoke.ReadSigner(file)
		if err != nil {
			return err
		}
		reviewer, err := p.Declassify(summary, output, key, p.trust)
		if err == nil {
			invoke.Say("wrote %s, which %s has signed off; the signature stays in the packet", output, reviewer)
		}
		return err
	})
	command.Flags().StringVar(&file, "key", "", "the `FILE` with the key of the reviewer who signs it off")
	command.Flags().StringVarP(&output, "output", "o", "", "the summary's `FILE`")
	command.MarkFlagsRequiredTogether("key", "output")
	return command
}
