package signoffcmd

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/certify/host"
	"github.com/cordon-run/cordon/internal/assurance/observe"
	"github.com/cordon-run/cordon/internal/assurance/packet"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func (p *packing) observingCommands() []*cobra.Command {
	var samples, approver string
	probe := p.Reporting(p.loaded("probe", "Try the workload's boundaries and read the catalog back, and keep the signed receipt", cobra.NoArgs, func([]string) error { return p.probe(samples) }))
	probe.Flags().StringVar(&samples, "samples", "", "as for certify host (default: a samples.json in the packet)")
	drill := p.Reporting(p.loaded("drill [TRIGGER...] --approve NAME", "Rehearse failures, one at a time and on a scratch copy", cobra.ArbitraryArgs, func(only []string) error { return p.drill(only, approver) }))
	drill.Flags().StringVar(&approver, "approve", "", "the `NAME` of the record's approver, who agrees to the drills; without it, they are only shown")
	return []*cobra.Command{probe, drill}
}

func (p *packing) probe(file string) (err error) {
	var samples host.Samples
	if _, err := os.Stat(filepath.Join(p.dir, "samples.json")); file == "" && err == nil {
		file = filepath.Join(p.dir, "samples.json")
	}
	if file != "" {
		if samples, err = readSamples(file); err != nil {
			return err
		}
	}
	ctx, stop := invoke.UntilSignal()
	defer stop()
	kept, report, err := observe.Probe(ctx, p.Packet, p.State, p.place, samples)
	if err != nil {
		return err
	} else if p.JSON {
		err = invoke.PrintJSON(map[string]any{"receipt": kept, "checks": report.Checks})
	} else if err = printChecks(report); err == nil {
		invoke.Say("kept the receipt as %s; see the gates with: cordon packet check", kept)
	}
	if err == nil && slices.ContainsFunc(report.Checks, func(c certify.Check) bool { return c.Status == certify.Fail }) {
		return invoke.Status(invoke.ExitNegative)
	}
	return err
}

func (p *packing) drill(only []string, approver string) error {
	triggers, named, err := p.Triggers(only)
	if err != nil {
		return err
	} else if approver != named {
		for _, t := range triggers {
			invoke.Say("%s: %s. Expected: %s. Mended within %s", t.ID, t.Fault, t.Expected, t.Objective)
		}
		return &statedir.StateError{Msg: "nothing was rehearsed, as the record's approver has not agreed", Hint: "they do so with: --approve " + invoke.CommandLine([]string{named})}
	}
	plan, err := p.Approve(p.State, triggers, approver)
	if err != nil {
		return err
	}
	ctx, stop := invoke.UntilSignal()
	defer stop()
	var rehearsed []string
	for _, t := range triggers {
		if !t.Own {
			invoke.Say("%s is for its own observer to rehearse now, under the plan %s", t.ID, plan)
		} else if err := observe.Drill(ctx, p.Packet, p.State, t.ID, plan); err != nil {
			return err
		} else {
			rehearsed = append(rehearsed, t.ID)
		}
	}
	r := p.Check(p.trust)
	rows := slices.DeleteFunc(r.Gates[len(r.Gates)-1].Rows, func(row packet.Row) bool { return !slices.Contains(rehearsed, row.ID) })
	if p.JSON {
		err = invoke.PrintJSON(map[string]any{"plan": plan, "rows": rows, "drills": r.Drills})
	} else {
		err = invoke.PrintList(p.Invocation, "", rows, "Cordon itself had nothing to rehearse", "RESULT\tTRIGGER\tTOOK\t", func(row packet.Row) []string {
			took := "-"
			if at := slices.IndexFunc(r.Drills, func(d packet.Drill) bool { return d.Trigger == row.ID }); at >= 0 {
				took = fmt.Sprintf("%.2f s of %g s", r.Drills[at].Seconds, r.Drills[at].Objective)
			}
			return []string{row.Status.Words(), row.ID, took, row.Detail}
		})
	}
	if err == nil && slices.ContainsFunc(rows, func(row packet.Row) bool { return row.Status != certify.Pass }) {
		return invoke.Status(invoke.ExitNegative)
	}
	return err
}
