package packet

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/assurance/certify"
)

// A Failure is a failed observation that no newer one has made good.
type Failure struct {
	Row
	// Outdated says that the workload has changed since. Only then does a decision settle it.
	Outdated bool      `json:"outdated"`
	Decision *Decision `json:"decision,omitempty"`
	digest   string
}

// Settled reports whether a reviewer decided on a rollback, and what failed is no longer the workload.
func (f Failure) Settled() bool { return f.Outdated && f.Decision != nil }

// showsFailure also counts a reviewer's decision to roll back.
func (e *evidence) showsFailure(file string) bool {
	if slices.ContainsFunc(e.decisions, func(d Decision) bool { return d.file == file && d.Verdict == Rollback }) {
		return true
	}
	for _, all := range e.observations {
		if slices.ContainsFunc(all, func(o observation) bool { return o.file == file && o.failed() }) {
			return true
		}
	}
	return false
}

func (o observation) failed() bool { return o.Status == certify.Fail && !o.dryRun }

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

// failures goes through every receipt, of any revision and whether or not a row names its point. So no edit hides one.
func (e *evidence) failures() []Failure {
	all := []Failure{}
	for _, point := range slices.Sorted(maps.Keys(e.observations)) {
		current := func(o observation) bool { return e.outdated(o, kindOf(gateOf(point))) == "" }
		for _, f := range e.observations[point] {
			// A pass must be later by its own clock and in the log, so that neither an old nor a back-dated one counts.
			makesGood := func(o observation) bool {
				return o.Status == certify.Pass && o.observer == f.observer && o.layer == f.layer && !o.dryRun &&
					o.time.After(f.time) && o.entered.After(f.entered) && (current(o) || !current(f))
			}
			if f.failed() && !slices.ContainsFunc(e.observations[point], makesGood) {
				all = append(all, Failure{f.decide(Row{Rule: "failures", ID: point, Point: point}), !current(f), e.decisionOn(f, Rollback), f.digest})
			}
		}
	}
	return all
}

// shut fails the gates of the failures that are open, and of the receipts that are missing or forged.
func (r *Result) shut() {
	for _, f := range r.Failures {
		shown := func(row Row) bool {
			return row.Point == f.Point && row.Observer == f.Observer && row.Status == certify.Fail
		}
		if f.Settled() || slices.ContainsFunc(r.Gates, func(g Gate) bool { return slices.ContainsFunc(g.Rows, shown) }) {
			continue
		}
		rows := &r.gate(gateOf(f.Point)).Rows
		if f.Observer != byCordon && slices.ContainsFunc(r.Promotion, func(row Row) bool { return row.Point == f.Point }) && !r.names(f.Point) {
			rows = &r.Promotion
		}
		if f.Outdated {
			f.Detail += "; the workload has changed since, so it needs a newer pass or a reviewer's: cordon packet decide --rollback"
		}
		if !slices.ContainsFunc(*rows, shown) {
			*rows = append(*rows, f.Row)
		}
	}
	for _, one := range r.Refused {
		for _, record := range one.Shuts {
			g := r.gate(record)
			g.Rows = append(g.Rows, Row{Rule: "receipts", ID: one.File, Status: certify.Fail, Detail: fmt.Sprint("a receipt is ", one.Reason)})
		}
	}
}

func (r *Result) names(point string) bool {
	return slices.ContainsFunc(r.Gates, func(g Gate) bool {
		return slices.ContainsFunc(g.Rows, func(row Row) bool { return row.Point == point })
	})
}

// gatesOf lists the records that a receipt of a type may speak for.
func gatesOf(receiptType string) []string {
	switch receiptType {
	case probeType:
		return []string{Boundary, Capability, Placement, Desired}
	case drillType, approvalType, firstPlanType:
		return []string{Recovery}
	}
	return []string{Boundary, Capability, Placement, Desired, Recovery}
}
