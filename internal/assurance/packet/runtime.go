package packet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
)

// The enforcement points that are not checks of certify.
const (
	PointApply    = "desired.apply"
	PointDrift    = "desired.drift"
	PointExposure = "desired.exposure"
	drillPoint    = "drill."
)

func (e *evidence) judgeRuntime(k kind, facts *node, r *Result) (all []Row) {
	record := e.records[k.name]
	// table has the record's rows in their order, and then those that it should have.
	table := func(rule, key string, needed ...string) {
		for _, n := range record.rows(key) {
			var row Row
			switch k.name {
			case Recovery:
				row = e.judgeDrill(n, r)
			case Placement:
				row = e.judgeProperty(n)
			default:
				row, _ = e.observe(rule, k, n, n.at("point"), "")
			}
			all = append(all, row.confined(k.fields().child(key), n, facts.row(key, n.at("id"))))
		}
		for _, want := range facts.rows(key) {
			if id := want.at("id"); want.at("source") != "" && !slices.Contains(needed, id) {
				needed = append(slices.Clip(needed), id)
			}
		}
		for _, id := range needed {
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
		table("C6", "refusals", refusalCases...)
		audit := record.get("audit")
		row, _ := e.observe("C7", k, audit, audit.at("point"), "")
		row.ID = "audit"
		all = append(all, row.confined(k.fields().child("audit"), audit, facts.get("audit")))
	case Placement:
		table("P5", "properties")
	case Desired:
		table("D6", "observations", desiredRows...)
	case Recovery:
		table("R3", "triggers", e.rehearsed()...)
	}
	return all
}

// rehearsed lists the triggers with a current drill, so that one which missed its objective cannot just be dropped.
func (e *evidence) rehearsed() (ids []string) {
	current := func(o observation) bool { return e.unfit(o, kindOf(Recovery), o.observer, "") == "" }
	for _, point := range slices.Sorted(maps.Keys(e.observations)) {
		if id, ok := strings.CutPrefix(point, drillPoint); ok && slices.ContainsFunc(e.observations[point], current) {
			ids = append(ids, id)
		}
	}
	return ids
}

// unless takes a pass away.
func (row Row) unless(holds bool, why string) Row {
	if row.Status == certify.Pass && !holds {
		row.Status, row.Detail = certify.NotRun, why
	}
	return row
}

// confined keeps a row from borrowing the result of a check that tried something else. fact is the row as the contract gives it.
func (row Row) confined(f field, n, fact *node) Row {
	asGiven := fact != nil && !slices.ContainsFunc(f.fields, func(c field) bool {
		return c.fact && !fact.get(c.name).open() && !n.get(c.name).same(fact.get(c.name))
	})
	return row.unless(row.Observer != byCordon || asGiven && fact.at("observed_by") == byCordon, "Cordon observes only the contract's rows, as packet init writes them").
		unless(f.name == "triggers" || !strings.HasPrefix(row.Point, drillPoint), "a drill speaks only for its trigger")
}

func (e *evidence) judgeProperty(n *node) Row {
	row, _ := e.observe("P5", kindOf(Placement), n, n.at("point"), cmp.Or(n.at("layer"), "unnamed"))
	return row.unless(n.at("layer") != layers[0], "a shared process has no enforcement of its own")
}

// gateOf says which record answers for a point that no row names.
func gateOf(point string) string {
	switch area, _, _ := strings.Cut(point, "."); area {
	case "drill":
		return Recovery
	case "desired":
		return Desired
	case "tools":
		return Capability
	}
	return Boundary
}

// unlistedFailures has each observer's newest word on a point, if that is a failure which decides no row. So no edit hides one.
func (e *evidence) unlistedFailures(k kind, r *Result) (all []Row) {
	listed := slices.Clone(r.Promotion)
	for _, g := range r.Gates {
		listed = append(listed, g.Rows...)
	}
	for _, point := range slices.Sorted(maps.Keys(e.observations)) {
		heard := map[string]bool{}
		for _, o := range e.observations[point] {
			if gateOf(point) != k.name || heard[o.observer] || o.Status == certify.NotRun || e.unfit(o, k, o.observer, "") != "" {
				continue
			}
			heard[o.observer] = true
			if o.Status == certify.Fail && !slices.ContainsFunc(listed, func(row Row) bool {
				return row.Point == point && row.Observer == o.observer && row.Status == certify.Fail
			}) {
				all = append(all, o.decide(Row{Rule: "failures", ID: point, Point: point}))
			}
		}
	}
	return all
}

func (o observation) decide(row Row) Row {
	row.Status, row.Detail, row.Claim, row.Attempts = o.Status, o.Detail, o.Claim, o.Attempts
	row.Receipt, row.Observer, row.Observed, row.Identity, row.Scope = o.file, o.observer, o.time, o.identity, o.scope
	return row
}

// observe lets the newest observation that fits decide a row. If layer is not empty, it must be of that layer.
func (e *evidence) observe(rule string, k kind, n *node, point, layer string) (Row, *observation) {
	row := Row{Rule: rule, ID: n.at("id"), Point: point, Status: certify.NotRun}
	for _, o := range e.observations[point] {
		if why := e.unfit(o, k, n.at("observed_by"), layer); why != "" {
			row.Detail = cmp.Or(row.Detail, o.file+" "+why)
			continue
		}
		return o.decide(row), &o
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
func (e *evidence) judgePromotion(facts *node, r *Result) (all []Row) {
	for _, id := range promotionKinds {
		n := e.records[Recovery].row("promotion", id)
		row, _ := e.observe("R5", kindOf(Recovery), n, n.at("point"), "")
		if trigger, ok := strings.CutPrefix(row.Point, drillPoint); ok {
			drills := r.Gates[len(r.Gates)-1].Rows
			row.Status, row.Detail = certify.NotRun, "there is no such trigger"
			if at := slices.IndexFunc(drills, func(d Row) bool { return d.ID == trigger }); at >= 0 {
				row = drills[at].unless(id == "rollback", "a drill is evidence only of rollback")
			}
		} else {
			row = row.unless(row.Observer != byCordon || row.Point == facts.row("promotion", id).at("point"), "that check of Cordon's is no evidence of this; it needs an observer of the real service")
		}
		row.Rule, row.ID = "R5", id
		all = append(all, row.unless(!slices.ContainsFunc(all, func(other Row) bool { return other.Point == row.Point }), "its point is already the evidence of another kind"))
	}
	return all
}
