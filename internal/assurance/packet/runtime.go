package packet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/assurance/certify"
)

// The enforcement points that are not checks of certify.
const (
	PointApply    = "desired.apply"
	PointDrift    = "desired.drift"
	PointExposure = "desired.exposure"
	drillPoint    = "drill."
)

// NoReceipt is the detail of a row whose point nothing has ever observed.
const NoReceipt = "no receipt has an observation of it"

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
			row.Unobserved = true
			continue
		}
		row.Unobserved = false
		return o.decide(row), &o
	}
	if point == "" {
		row.Detail = "it names no enforcement point"
	} else if row.Detail == "" {
		row.Detail, row.Unobserved = NoReceipt, true
	}
	if !n.get("status").open() {
		row.Detail += "; its typed status counts for nothing"
	}
	return row, nil
}

// outdated says what has changed since an observation, as far as a record cares, or returns "".
func (e *evidence) outdated(o observation, k kind) string {
	if changed := o.changes(e.now, k.aspects); changed != nil {
		return strings.Join(changed, ", ")
	} else if o.observer == byCordon && o.runtime != e.Binary+e.Kernel {
		return "runtime: another Cordon binary or kernel"
	}
	return ""
}

// unfit says why an observation does not speak for a row, or returns "".
func (e *evidence) unfit(o observation, k kind, observer, layer string) string {
	switch changed := e.outdated(o, k); {
	case o.observer != observer:
		return fmt.Sprintf("is by %s, and this row is to be observed by %s", o.observer, cmp.Or(observer, "nobody yet"))
	case changed != "":
		return "is outdated by a change of " + changed
	case o.dryRun:
		return "is of a dry run"
	case layer != "" && o.layer != layer:
		return fmt.Sprintf("is of the layer %s, which says nothing of %s", o.layer, layer)
	case o.identity == "" || o.scope == "":
		return "records no identity or scope"
	case o.entered.IsZero() && !o.failed():
		return "is in no site log, so a later failure could have been dropped"
	}
	return ""
}

// judgePromotion needs each kind of evidence to have an enforcement point of its own.
func (e *evidence) judgePromotion(facts *node, r *Result) (all []Row) {
	for _, id := range promotionKinds {
		n := e.records[Recovery].row("promotion", id)
		row, _ := e.observe("R5", kindOf(Recovery), n, n.at("point"), "")
		if trigger, ok := strings.CutPrefix(row.Point, drillPoint); ok {
			drills := r.gate(Recovery).Rows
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
