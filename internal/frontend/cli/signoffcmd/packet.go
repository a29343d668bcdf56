package signoffcmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/assurance/packet"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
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
		p.approveCommand(), p.decideCommand(), p.observeCommand(), p.restoreCommand(),
		p.renderCommand(), p.exportCommand(), p.verifyCommand(), p.installCommand(), p.declassifyCommand())
	command.AddCommand(p.observingCommands()...)
	command.PersistentFlags().StringVar(&p.dir, "dir", "packet", "the packet's `DIR`")
	command.PersistentFlags().StringVar(&p.trustFile, "trust", "", "a `FILE` with lines of ROLE NAME KEY, beside this host's keys and reviewers; for verify, in their place")
	return command
}

// loaded makes a command that has the packet read, and the keys that it trusts.
func (p *packing) loaded(use, short string, args cobra.PositionalArgs, act func(args []string) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: args, RunE: func(_ *cobra.Command, args []string) (err error) {
		if p.place, err = p.Open(); err != nil {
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
		if p.Packet, err = packet.Load(p.dir, p.State, p.trust); err != nil {
			return err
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

// adding makes a command that adds a receipt. It first puts back any that are missing, so that the new one follows them all.
func (p *packing) adding(use, short string, args cobra.PositionalArgs, act func(args []string) error) *cobra.Command {
	return p.loaded(use, short, args, func(args []string) error {
		restored, err := p.Restore()
		if err != nil {
			return err
		} else if len(restored) > 0 {
			invoke.Say("put back %s that the site log has and the folder lacked", invoke.Count(len(restored), "receipt"))
		}
		err = act(args)
		if errors.Is(err, context.Canceled) {
			return &statedir.StateError{Msg: "interrupted; what had not ended was not recorded"}
		}
		return err
	})
}

func (p *packing) restoreCommand() *cobra.Command {
	return p.Reporting(p.loaded("restore", "Put back the receipts that this host entered in its log, and that are missing", cobra.NoArgs, func([]string) error {
		restored, err := p.Restore()
		if err != nil {
			return err
		}
		return p.Report(map[string]any{"restored": append([]string{}, restored...)}, "put back %s", invoke.Count(len(restored), "receipt"))
	}))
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
	return p.Reporting(p.adding("import FILE", "Add a signed test result from another system", invoke.NeedsOne("a signed test result"), func(args []string) error {
		kept, err := p.Import(args[0])
		if err != nil {
			return err
		}
		return p.Report(map[string]any{"receipt": kept}, "kept it as %s", kept)
	}))
}

func (p *packing) render(r *packet.Result, file string) (err error) {
	text := p.Packet.Page(r).Markdown()
	if !strings.EqualFold(filepath.Ext(file), ".md") {
		text, err = p.Packet.Page(r).HTML()
	}
	if err == nil {
		err = statedir.WriteAtOnce(file, text)
	}
	return err
}

func (p *packing) renderCommand() *cobra.Command {
	var output string
	command := p.Reporting(p.loaded("render", "Write the packet as one page of HTML, and as Markdown", cobra.NoArgs, func([]string) error {
		files, r := []string{filepath.Join(p.dir, "packet.html"), filepath.Join(p.dir, "packet.md")}, p.Check()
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
		if err := p.Export(to); err != nil {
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
		summary, findings := p.Summarise(conceal)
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
		reviewer, err := p.Declassify(summary, output, key)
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
