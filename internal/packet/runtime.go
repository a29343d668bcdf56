package packet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/certify"
)

// The enforcement points that are not checks of certify.
const (
	pointApply    = "desired.apply"
	pointDrift    = "desired.drift"
	pointExposure = "desired.exposure"
	drillPoint    = "drill."
)

func (e *evidence) judgeRuntime(k kind, r *Result) (all []Row) {
	record := e.records[k.name]
	table := func(rule, key string) {
		for _, n := range record.rows(key) {
			row, _ := e.observe(rule, k, n, n.at("point"), "")
			all = append(all, row)
		}
	}
	needs := func(rule, key string, ids []string) {
		for _, id := range ids {
			if record.row(key, id) == nil {
				all = append(all, Row{Rule: rule, ID: id, Status: certify.NotRun, Detail: "the record has no such row under " + key})
			}
		}
	}
	switch k.name {
	case Boundary:
		table("B6", "crossings")
	case Capability:
		table("C5", "tools")
		table("C6", "refusals")
		needs("C6", "refusals", refusalCases)
		row, _ := e.observe("C7", k, record.get("audit"), record.get("audit").at("point"), "")
		row.ID = "audit"
		all = append(all, row)
	case Placement:
		for _, n := range record.rows("properties") {
			row, _ := e.observe("P5", k, n, n.at("point"), cmp.Or(n.at("layer"), "unnamed"))
			if row.Status == certify.Pass && n.at("layer") == layers[0] {
				row.Status, row.Detail = certify.NotRun, "a shared process has no enforcement of its own"
			}
			all = append(all, row)
		}
	case Desired:
		table("D6", "observations")
		needs("D6", "observations", desiredRows)
	case Recovery:
		for _, n := range record.rows("triggers") {
			all = append(all, e.judgeDrill(n, r))
		}
	}
	return all
}

// observe lets the newest observation that fits decide a row. If layer is not empty, it must be of that layer.
func (e *evidence) observe(rule string, k kind, n *node, point, layer string) (Row, *observation) {
	row := Row{Rule: rule, ID: n.at("id"), Point: point, Status: certify.NotRun}
	for _, o := range e.observations[point] {
		if why := e.unfit(o, k, n.at("observed_by"), layer); why != "" {
			row.Detail = cmp.Or(row.Detail, o.file+" "+why)
			continue
		}
		row.Status, row.Detail, row.Claim, row.Attempts = o.Status, o.Detail, o.Claim, o.Attempts
		row.Receipt, row.Observer, row.Observed, row.Identity, row.Scope = o.file, o.observer, o.time, o.identity, o.scope
		return row, &o
	}
	if point == "" {
		row.Detail = "it names no enforcement point"
	} else if row.Detail == "" {
		row.Detail = "no receipt has an observation of " + point
	}
	if !n.get("status").open() {
		row.Detail += "; its typed status counts for nothing"
	}
	return row, nil
}

// unfit says why an observation does not speak for a row, or returns "".
func (e *evidence) unfit(o observation, k kind, observer, layer string) string {
	switch changed := o.changes(e.now, k.aspects); {
	case o.observer != observer:
		return fmt.Sprintf("is by %s, and this row is to be observed by %s", o.observer, cmp.Or(observer, "nobody yet"))
	case changed != nil:
		return "is outdated by a change of " + strings.Join(changed, ", ")
	case o.observer == byCordon && o.runtime != e.Binary+e.Kernel:
		return "is outdated by a change of runtime: another Cordon binary or kernel"
	case o.dryRun:
		return "is of a dry run"
	case layer != "" && o.layer != layer:
		return fmt.Sprintf("is of the layer %s, which says nothing of %s", o.layer, layer)
	case o.identity == "" || o.scope == "":
		return "records no identity or scope"
	}
	return ""
}

// planOf digests what is declared of a drill beforehand.
func (p *Packet) planOf(trigger *node) string {
	parts := object{"checks": trigger.texts("checks"), "scope": p.records[Recovery].at("scope"), "known_good": p.records[Recovery].at("known_good")}
	for _, key := range []string{"id", "fault", "expected", "restore", "objective", "observed_by"} {
		parts[key] = trigger.at(key)
	}
	return digestOf(parts)
}

func (e *evidence) judgeDrill(n *node, r *Result) Row {
	row, o := e.observe("R3", kindOf(Recovery), n, drillPoint+n.at("id"), "")
	if o == nil || o.rehearsal == nil {
		return row
	}
	plan, approved := e.plans[o.plan]
	objective, _ := time.ParseDuration(n.at("objective"))
	unrun := func(format string, args ...any) {
		row.Status, row.Detail = certify.NotRun, fmt.Sprintf(format, args...)
	}
	switch missing := unrepeated(n.texts("checks"), o.rehearsal); {
	case row.Status == certify.Fail:
	case o.rehearsal.Problem != "":
		row.Status, row.Detail = certify.Fail, o.rehearsal.Problem
		if len(o.rehearsal.Baseline) == 0 { // nothing was broken yet
			row.Status = certify.NotRun
		}
	case row.Status != certify.Pass:
	case !approved || plan.Time.After(o.rehearsal.Began) || plan.Approver != e.records[Recovery].at("approver") || plan.changes(e.now, kindOf(Recovery).aspects) != nil:
		unrun("%s had no approval by the record's approver beforehand", o.file)
	case plan.Triggers[n.at("id")] != e.planOf(n):
		unrun("its expectations or objective were changed after %s was approved", o.file)
	case len(o.rehearsal.Refusal) == 0:
		unrun("%s observed no refusal under the fault", o.file)
	case missing != "":
		unrun("%s did not pass the check %s both before and after", o.file, missing)
	case o.rehearsal.Seconds <= 0:
		unrun("%s has no measured time", o.file)
	case o.rehearsal.Seconds > objective.Seconds():
		row.Rule, row.Status, row.Detail = "R4", certify.Fail, fmt.Sprintf("it took %.3f s, and the objective is %s", o.rehearsal.Seconds, n.at("objective"))
	}
	r.Drills = append(r.Drills, Drill{*o.rehearsal, row.Status, objective.Seconds(), plan.Approver, plan.Time})
	return row
}

func unrepeated(declared []string, r *certify.Rehearsal) string {
	for _, id := range declared {
		passes := func(c certify.Check) bool {
			c.Judge()
			return c.ID == id && c.Status == certify.Pass
		}
		if !slices.ContainsFunc(r.Baseline, passes) || !slices.ContainsFunc(r.After, passes) {
			return id
		}
	}
	return ""
}

// judgePromotion needs each kind of evidence to have an enforcement point of its own.
func (e *evidence) judgePromotion(r *Result) (all []Row) {
	record := e.records[Recovery]
	for _, id := range promotionKinds {
		n := record.row("promotion", id)
		row, _ := e.observe("R5", kindOf(Recovery), n, n.at("point"), "")
		if trigger, ok := strings.CutPrefix(row.Point, drillPoint); ok {
			drills := r.Gates[len(r.Gates)-1].Rows
			row.Status, row.Detail = certify.NotRun, "there is no such trigger"
			if at := slices.IndexFunc(drills, func(d Row) bool { return d.ID == trigger }); at >= 0 {
				row.Status, row.Detail = drills[at].Status, drills[at].Detail
			}
		}
		if row.ID = id; row.Status == certify.Pass && slices.ContainsFunc(all, func(other Row) bool { return other.Point == row.Point }) {
			row.Status, row.Detail = certify.NotRun, "its point is already the evidence of another kind"
		} else if row.Status == certify.Pass && row.Observer == byCordon && (id == "canary" || id == "service-objective") {
			row.Status, row.Detail = certify.NotRun, "Cordon observes only fixtures; this must come from an observer of the real service"
		}
		all = append(all, row)
	}
	return all
}
