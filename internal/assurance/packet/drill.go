package packet

import (
	"cmp"
	"crypto"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// An approval is the approver's consent to drills, and so fixes what they are to show.
type approval struct {
	Signature
	Triggers   map[string]string  `json:"triggers"`   // the digest of each row
	Objectives map[string]float64 `json:"objectives"` // in seconds
	// KnownGood is the digest of the contract that is put back. The binding has the artifacts'.
	KnownGood string `json:"known_good,omitempty"`
}

type drillReceipt struct {
	Binding
	Binary    string                `json:"binary"`
	Kernel    string                `json:"kernel"`
	Identity  string                `json:"identity"`
	Plan      string                `json:"plan"` // the digest of its approval
	Rehearsal certify.Rehearsal     `json:"rehearsal"`
	Own       *certify.OwnRehearsal `json:"own,omitempty"`
}

// A Trigger is a failure as the record declares it.
type Trigger struct {
	ID, Fault, Expected string
	Objective           time.Duration
	// Own says that Cordon rehearses it. Another system's is only approved here.
	Own bool
}

// A Plan is the drills that are asked for.
type Plan struct {
	Triggers []Trigger
	Approver string
	Command  string
	Checks   []string
	// Approval is the digest of the approver's signature over all of this, if the packet has one.
	Approval string
}

// Plan returns the named triggers, or all. It refuses until the record passes its design gate.
func (p *Packet) Plan(only []string) (plan Plan, err error) {
	record, e := p.records[Recovery], p.gather(p.Binding())
	if findings := e.judgeDesign(kindOf(Recovery), p.drafted()[Recovery]).Findings; len(findings) > 0 {
		return plan, &statedir.StateError{Msg: findings[0].String(), Hint: "expectations and objectives come before a drill; see all that is open with: cordon packet check"}
	}
	for _, id := range only {
		if record.row("triggers", id) == nil {
			return plan, &statedir.InputError{Msg: fmt.Sprintf("%s has no trigger %.80q", kindOf(Recovery).file(), id)}
		}
	}
	plan = Plan{Approver: record.at("approver"), Command: record.at("command"), Checks: record.texts("checks")}
	for _, n := range record.rows("triggers") {
		if len(only) == 0 || slices.Contains(only, n.at("id")) {
			objective, _ := time.ParseDuration(n.at("objective"))
			plan.Triggers = append(plan.Triggers, Trigger{n.at("id"), n.at("fault"), n.at("expected"), objective, n.at("observed_by") == byCordon})
		}
	}
	if slices.ContainsFunc(plan.Triggers, func(t Trigger) bool { return t.Own }) && (record.get("command").open() || record.get("checks").open()) {
		return plan, &statedir.StateError{Msg: "a drill runs the workload itself, and " + kindOf(Recovery).file() + " lacks its command or its checks", Hint: "answer those, and review the record again"}
	}
	for digest, a := range e.approvals {
		covers := !slices.ContainsFunc(plan.Triggers, func(t Trigger) bool { return e.unapproved(a, record.row("triggers", t.ID)) != "" })
		if covers && a.KnownGood == p.knownGood() && a.Time.After(e.approvals[plan.Approval].Time) {
			plan.Approval = digest
		}
	}
	return plan, nil
}

// Approver names whoever must agree to a drill.
func (p *Packet) Approver() string { return p.records[Recovery].at("approver") }

func (p *Packet) knownGood() string {
	if p.Contract == "" {
		return ""
	}
	return proof.Digest([]byte(p.Contract))
}

// Approve signs what the drills are to show, and the revision that they restore. It returns the receipt's digest.
func (p *Packet) Approve(plan Plan, key crypto.Signer) (digest string, err error) {
	s, err := p.signature(key)
	if err != nil {
		return "", err
	} else if !strings.EqualFold(s.Reviewer, plan.Approver) {
		return "", &statedir.StateError{Msg: fmt.Sprintf("that is the key of %s, and the record's approver is %.80q", s.Reviewer, plan.Approver), Hint: "the approver must be a trusted reviewer, under that name"}
	}
	a := approval{s, map[string]string{}, map[string]float64{}, p.knownGood()}
	for _, t := range plan.Triggers {
		a.Triggers[t.ID], a.Objectives[t.ID] = p.planOf(p.records[Recovery].row("triggers", t.ID)), t.Objective.Seconds()
	}
	_, digest, err = p.add("approval", key, approvalType, a)
	return digest, err
}

// AddDrill signs the rehearsal of a trigger on this host, and keeps it as a receipt.
func (p *Packet) AddDrill(plan string, r certify.Rehearsal, own *certify.OwnRehearsal) error {
	_, _, err := p.add("drill", p.site.Store.SigningKey(), drillType, drillReceipt{p.Binding(), p.Binary, p.Kernel, identity(), plan, r, own})
	return err
}

// observation has all that a rehearsal tried, so that any attempt which went wrong fails it.
func (r drillReceipt) observation() observation {
	o := observation{
		observer: byCordon, layer: sandboxLayer, identity: r.Identity, scope: "A scratch copy of the contract, with fixtures",
		time: r.Rehearsal.Began, runtime: r.Binary + r.Kernel, plan: r.Plan, rehearsal: &r.Rehearsal, own: r.Own,
	}
	o.ID = drillPoint + r.Rehearsal.Trigger
	add := func(phase string, attempts []certify.Attempt) {
		for _, a := range attempts {
			a.What = phase + ": " + a.What
			o.Attempts = append(o.Attempts, a)
		}
	}
	for _, c := range r.Rehearsal.Baseline {
		add("before", c.Attempts)
	}
	add("under the fault", r.Rehearsal.Refusal)
	add("in the restore", r.Rehearsal.Restored)
	for _, c := range r.Rehearsal.After {
		add("after", c.Attempts)
	}
	if own := r.Own; own != nil {
		o.scope = "The workload's own command and contract, in a scratch state folder; and a copy of the contract, with fixtures"
		add("the workload before", own.Before)
		add("the workload under the fault", own.Refusal)
		add("the workload after", own.After)
	}
	if problem := r.Rehearsal.Problem; problem != "" {
		o.Status, o.Detail = certify.Fail, problem
		if len(r.Rehearsal.Baseline) == 0 { // nothing was broken yet
			o.Status = certify.NotRun
			o.Attempts = append([]certify.Attempt{{What: "the drill", Said: problem}}, o.Attempts...)
		}
	}
	return o
}

// seconds is the longer of the times that the fixtures and the workload took to recover.
func (o observation) seconds() float64 {
	if o.own == nil {
		return o.rehearsal.Seconds
	}
	return max(o.rehearsal.Seconds, o.own.Seconds)
}

// holdToObjective makes a failure of a drill that took longer than was approved.
func (e *evidence) holdToObjective(o *observation) {
	if o.rehearsal == nil || o.Status == certify.Fail {
		return
	}
	if objective, approved := e.approvals[o.plan].Objectives[o.rehearsal.Trigger]; approved && o.seconds() > objective {
		o.Status, o.late = certify.Fail, true
		o.Detail = fmt.Sprintf("it took %.3f s, and the objective is %g s", o.seconds(), objective)
	}
}

// planOf digests what is declared of a drill beforehand.
func (p *Packet) planOf(trigger *node) string {
	record := p.records[Recovery]
	parts := object{"checks": trigger.texts("checks"), "own checks": record.texts("checks")}
	for _, key := range []string{"scope", "known_good", "command"} {
		parts[key] = record.at(key)
	}
	for _, key := range []string{"id", "fault", "expected", "restore", "objective", "observed_by"} {
		parts[key] = trigger.at(key)
	}
	return digestOf(parts)
}

// unapproved says why an approval does not cover a trigger as it stands now, or returns "".
func (e *evidence) unapproved(a approval, trigger *node) string {
	if !strings.EqualFold(a.Reviewer, e.records[Recovery].at("approver")) || a.changes(e.now, kindOf(Recovery).aspects) != nil {
		return "had no approval that the record's approver signed"
	} else if a.Triggers[trigger.at("id")] != e.planOf(trigger) {
		return "was approved before its expectations, commands or objective were changed"
	}
	return ""
}

func (e *evidence) judgeDrill(n *node, r *Result) Row {
	row, o := e.observe("R3", kindOf(Recovery), n, drillPoint+n.at("id"), "")
	if o == nil || o.rehearsal == nil {
		return row
	} else if o.late {
		row.Rule = "R4"
	}
	plan := e.approvals[o.plan]
	lack := cmp.Or(e.unapproved(plan, n), incomplete(*o, n, plan))
	row = row.unless(lack == "", o.file+" "+lack)
	drill := Drill{Rehearsal: *o.rehearsal, Own: o.own, Objective: plan.Objectives[n.at("id")], ApprovedBy: plan.Reviewer, Approved: plan.Time,
		Decision: cmp.Or(e.decisionOn(*o, Rollback), e.decisionOn(*o, Accept)), digest: o.digest, completed: row.Status == certify.Pass}
	switch d := drill.Decision; {
	case !drill.completed:
	case d == nil:
		row.Rule, row.Status, row.Detail = "R6", certify.NotRun, AwaitsDecision
	case d.Verdict == Rollback:
		row.Rule, row.Status, row.Detail = "R6", certify.Fail, d.Reviewer+" turned it down: "+d.Note
	}
	drill.Status, drill.Seconds = row.Status, o.seconds()
	r.Drills = append(r.Drills, drill)
	return row
}

// AwaitsDecision is the detail of a drill's row that lacks nothing else.
const AwaitsDecision = "it went as expected, and waits for a reviewer's: cordon packet decide --accept"

// incomplete says what an approved drill has not shown, or returns "".
func incomplete(o observation, trigger *node, plan approval) string {
	switch r := o.rehearsal; {
	case plan.Time.After(r.Began):
		return "had no approval beforehand"
	case len(r.Refusal) == 0:
		return "observed no refusal under the fault"
	case r.Seconds <= 0:
		return "has no measured time"
	case o.observer == byCordon && (o.own == nil || len(o.own.After) == 0):
		return "did not run the workload's own command and checks"
	case o.observer == byCordon && o.own.KnownGood != plan.KnownGood:
		return "did not restore the revision that was approved"
	}
	for _, id := range trigger.texts("checks") {
		passes := func(c certify.Check) bool {
			c.Judge()
			return c.ID == id && c.Status == certify.Pass
		}
		if !slices.ContainsFunc(o.rehearsal.Baseline, passes) || !slices.ContainsFunc(o.rehearsal.After, passes) {
			return "did not pass the check " + id + " both before and after"
		}
	}
	return ""
}

// notExecuted lists what the receipts say was left out, and each point that nothing has tried.
func (p *Packet) notExecuted(r *Result) []string {
	all, untried := []string{}, []string{}
	for _, d := range r.Drills {
		if d.Own != nil {
			all = append(all, d.Own.NotExecuted...)
		}
	}
	if p.Contract != "" {
		all = append(all, "No probe contacted a real host or target: fixtures stood in for them.", "No drill rolled the installed catalog back, or restored this host's real store.")
	}
	for _, g := range append(slices.Clone(r.Gates), Gate{Rows: r.Promotion}) {
		for _, row := range g.Rows {
			if row.Status == certify.NotRun && row.Detail != AwaitsDecision {
				untried = append(untried, cmp.Or(row.Point, row.ID))
			}
		}
	}
	slices.Sort(all)
	slices.Sort(untried)
	if len(untried) > 0 {
		all = append(all, "Not tried, for the workload as it is now: "+strings.Join(slices.Compact(untried), ", ")+".")
	}
	return slices.Compact(all)
}
