package signoffcmd

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/assurance/packet"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func requireFlag(command *cobra.Command, claims *[]string) *cobra.Command {
	command.Flags().StringArrayVar(claims, "require", nil, "exit 0 only if the packet has the `CLAIM`: "+strings.Join(proof.Claims(), ", "))
	return command
}

func (p *packing) checkCommand() *cobra.Command {
	var claims []string
	return requireFlag(p.Reporting(p.loaded("check", "Work out every gate and claim, and name what each lacks", cobra.NoArgs, func([]string) error {
		return p.printResult(p.Check(), claims)
	})), &claims)
}

func (p *packing) verifyCommand() *cobra.Command {
	var claims []string
	var page string
	command := requireFlag(p.Reporting(&cobra.Command{
		Use: "verify DIR --trust FILE", Short: "Work out an exported packet's gates offline, from trusted keys alone", Args: invoke.Required("trust", invoke.NeedsOne("the exported packet's folder")),
		RunE: func(_ *cobra.Command, args []string) (err error) {
			if p.trust, err = invoke.ParseFlagFile("trust", p.trustFile, proof.ParseTrust); err != nil {
				return err
			} else if p.Packet, err = packet.Open(args[0], p.trust); err != nil {
				return err
			}
			r := p.Check()
			if page != "" {
				if err := p.render(r, page); err != nil {
					return err
				}
			}
			return p.printResult(r, claims)
		},
	}), &claims)
	command.Flags().StringVar(&page, "render", "", "also write the page to `FILE`, or Markdown if it ends in .md")
	return command
}

func (p *packing) printResult(r *packet.Result, required []string) (err error) {
	for _, claim := range required {
		if !slices.Contains(proof.Claims(), claim) {
			return &statedir.InputError{Msg: fmt.Sprintf("--require %.40q is not a claim", claim), Hint: "use one of: " + strings.Join(proof.Claims(), ", ")}
		}
	}
	if p.JSON {
		err = invoke.PrintJSON(r)
	} else {
		err = printGates(r, p.Dir)
	}
	met := len(required) > 0 && r.Intact() || r.Sound()
	if !r.Intact() {
		invoke.Say("a receipt is missing or cannot be believed, so nothing that is required of this packet holds")
	}
	for _, claim := range required {
		if lacks := r.Withheld[claim]; lacks != nil {
			met = false
			invoke.Say("the packet is not %s: %s", claim, strings.Join(lacks, "; "))
		}
	}
	if err == nil && !met {
		return invoke.Status(invoke.ExitNegative)
	}
	return err
}

func printGates(r *packet.Result, dir string) error {
	lines := findings(r, dir)
	table := invoke.NewTable()
	fmt.Fprintln(table, "RECORD\tDESIGN\tRUNTIME")
	for _, g := range r.Gates {
		fmt.Fprintf(table, "%s\t%s\t%s\n", g.Record, g.Design.Words(), g.Runtime.Words())
	}
	for _, g := range r.Gates {
		lines = append(lines, unobserved(g)...)
	}
	for _, one := range r.Refused {
		lines = append(lines, fmt.Sprintf("%s is %s: %s", one.File, one.Reason, one.Detail))
	}
	if len(lines) > 0 {
		lines = append([]string{""}, lines...)
	}
	lines = append(lines, "")
	if !r.AsOf.IsZero() {
		lines = append(lines, "newest receipt on record: "+invoke.LocalTime(r.AsOf))
	}
	lines = append(lines, "claims: "+cmp.Or(strings.Join(r.Claims, ", "), "none"))
	if len(r.Claims) < len(proof.Claims()) {
		next := proof.Claims()[len(r.Claims)]
		lines = append(lines, "not "+next+":")
		for _, lack := range r.Withheld[next] {
			lines = append(lines, "  - "+lack)
		}
	}
	err := table.Flush()
	for _, line := range lines {
		_, failure := fmt.Println(invoke.Escape(line))
		err = errors.Join(err, failure)
	}
	return err
}

// findings lists each place once, though several rules may rest on one answer.
func findings(r *packet.Result, dir string) (lines []string) {
	seen := map[packet.Finding]bool{}
	for _, g := range r.Gates {
		for _, f := range g.Findings {
			f.File = filepath.Join(dir, f.File)
			line := f.String()
			f.Rule = ""
			if !seen[f] {
				lines = append(lines, line)
			}
			seen[f] = true
		}
	}
	return lines
}

// unobserved puts the rows that lack the same on one line.
func unobserved(g packet.Gate) (lines []string) {
	var reasons []string
	rows := map[string][]string{}
	for _, row := range g.Rows {
		why, what := row.Status.Words()+", "+row.Detail, row.ID
		if row.Unobserved {
			why, what = why+"; it lacks an observation of", row.Point
		}
		if row.Unobserved && row.Detail == packet.NoReceipt {
			why = row.Status.Words() + ", no receipt has an observation of"
		}
		if row.Receipt != "" && row.Detail == "" || row.Rule == "receipts" || slices.Contains(rows[why], what) {
			continue
		} else if rows[why] == nil {
			reasons = append(reasons, why)
		}
		rows[why] = append(rows[why], what)
	}
	for _, why := range reasons {
		lines = append(lines, g.Record+": "+why+": "+strings.Join(rows[why], ", "))
	}
	return lines
}
