package signoffcmd

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/certify/guess"
	"github.com/cordon-run/cordon/internal/assurance/observe"
	"github.com/cordon-run/cordon/internal/assurance/packet"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func (p *packing) observingCommands() []*cobra.Command {
	var samples string
	var approver person
	probe := p.Reporting(p.adding("probe", "Try the workload's boundaries and read the catalog back, and keep the signed receipt", cobra.NoArgs, func([]string) error { return p.probe(samples) }))
	probe.Flags().StringVar(&samples, "samples", "", "as for certify host (default: a samples.json in the packet)")
	drill := p.Reporting(p.adding("drill [TRIGGER...] [--key FILE]", "Rehearse failures with the workload's own command, once the record's approver has agreed", cobra.ArbitraryArgs,
		func(only []string) error { return p.drill(only, approver) }))
	return []*cobra.Command{probe, approver.flags(drill, "approve")}
}

func (p *packing) probe(file string) (err error) {
	var samples guess.Samples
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

// approved returns a plan that the approver signs now, or has signed before.
func (p *packing) approved(only []string, approver person) (packet.Plan, error) {
	plan, err := p.Plan(only)
	if err != nil || approver == (person{}) && plan.Approval != "" {
		return plan, err
	}
	showPlan(plan)
	if approver == (person{}) {
		return plan, &statedir.StateError{Msg: "nothing was rehearsed, as " + plan.Approver + " has not agreed", Hint: "they do so with: cordon packet approve --key FILE"}
	}
	key, err := p.keyOf(approver)
	if err == nil {
		plan.Approval, err = p.Approve(plan, key)
	}
	return plan, err
}

func (p *packing) drill(only []string, approver person) error {
	plan, err := p.approved(only, approver)
	if err != nil {
		return err
	}
	ctx, stop := invoke.UntilSignal()
	defer stop()
	var rehearsed []string
	for _, t := range plan.Triggers {
		if !t.Own {
			invoke.Say("%s is for its own observer to rehearse now, under the plan %s", t.ID, plan.Approval)
		} else if err := observe.Drill(ctx, p.Packet, p.State, p.place, plan, t); err != nil {
			return err
		} else {
			rehearsed = append(rehearsed, t.ID)
		}
	}
	r := p.Check()
	rows := slices.DeleteFunc(r.Gates[len(r.Gates)-1].Rows, func(row packet.Row) bool { return !slices.Contains(rehearsed, row.ID) })
	for i, row := range rows {
		if row.Detail == packet.AwaitsDecision { // which is not the drill's to give
			rows[i].Status, rows[i].Detail = certify.Pass, ""
		}
	}
	if p.JSON {
		err = invoke.PrintJSON(map[string]any{"plan": plan.Approval, "rows": rows, "drills": r.Drills})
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
	} else if err == nil && len(rows) > 0 {
		invoke.Say("these count once a reviewer has read them, and signed: cordon packet decide --accept --key FILE")
	}
	return err
}
