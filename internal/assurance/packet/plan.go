package packet

import (
	"fmt"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// A Trigger is a failure as the record declares it.
type Trigger struct {
	ID, Fault, Expected, Objective string
	// Own says that Cordon rehearses it. Another system's is only approved here.
	Own bool
}

// Triggers returns the named triggers, or all, and who must approve them. It refuses while the record's design gate fails.
func (p *Packet) Triggers(only []string) (all []Trigger, approver string, err error) {
	record := p.records[Recovery]
	if findings, _ := p.judgeDesign(kindOf(Recovery), p.facts()[Recovery], p.Binding()); len(findings) > 0 {
		return nil, "", &statedir.StateError{Msg: findings[0].String(), Hint: "expectations and objectives come before a drill; see all that is open with: cordon packet check"}
	}
	for _, id := range only {
		if record.row("triggers", id) == nil {
			return nil, "", &statedir.InputError{Msg: fmt.Sprintf("%s has no trigger %.80q", kindOf(Recovery).file(), id)}
		}
	}
	for _, n := range record.rows("triggers") {
		if len(only) == 0 || slices.Contains(only, n.at("id")) {
			all = append(all, Trigger{n.at("id"), n.at("fault"), n.at("expected"), n.at("objective"), n.at("observed_by") == byCordon})
		}
	}
	return all, record.at("approver"), nil
}

// Approve records, in the site log and in a receipt, what the drills are to show. It returns the receipt's digest.
func (p *Packet) Approve(site *statedir.Dir, triggers []Trigger, approver string) (plan string, err error) {
	r := planReceipt{p.Binding(), approver, time.Now().UTC(), map[string]string{}}
	for _, t := range triggers {
		r.Triggers[t.ID] = p.planOf(p.records[Recovery].row("triggers", t.ID))
	}
	if _, plan, err = p.add("plan", site.Store.SigningKey(), planType, r); err != nil {
		return "", err
	}
	return plan, site.Store.Atomically(func(tx *store.Tx) error {
		return tx.Note(proof.Event{Kind: proof.KindDrill, Actor: site.Operator().By, Resource: r.Workload, Outcome: "approved", Detail: map[string]any{"plan": plan, "approver": approver}})
	})
}
