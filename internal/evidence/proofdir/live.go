package proofdir

import (
	"fmt"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// A Widening is an endpoint that a person allowed during the run.
type Widening struct {
	Endpoint string    `json:"endpoint"`
	By       string    `json:"by"`
	Time     time.Time `json:"time"`
}

// A Publication is a port that a person published during the run.
type Publication struct {
	Port uint16    `json:"port"`
	By   string    `json:"by"`
	Time time.Time `json:"time"`
}

// Planted lists the first of the protected files that a run wrote directly.
type Planted struct {
	Count int64    `json:"count"`
	Paths []string `json:"paths,omitempty"`
}

func (t *tally) noteLive(e proof.Event) error {
	switch e.Kind {
	case proof.KindAllow:
		t.Widenings = append(t.Widenings, Widening{e.Resource, e.Actor, e.Time})
	case proof.KindPublish:
		var d struct{ Port uint16 }
		if err := e.ReadDetail(&d); err != nil || e.Actor == "" { // the contract has those of the start
			return err
		}
		t.Published = append(t.Published, Publication{d.Port, e.Actor, e.Time})
	case proof.KindExec:
		t.Execs++
	case proof.KindSync:
		t.Syncs++
	case proof.KindRewind:
		t.Rewinds++
	case proof.KindFork:
		run, _ := e.Detail["run"].(string)
		t.ForkedFrom = clip(run, maxName)
	case proof.KindProtected:
		t.Planted = new(Planted)
		return e.ReadDetail(t.Planted)
	}
	return nil
}

func (r *Report) describeLive() {
	for _, w := range r.Widenings {
		r.claim("%q widened it beyond its contract, to reach %q, at %s.", w.By, w.Endpoint, w.Time.Format(time.RFC3339))
	}
	for _, p := range r.Published {
		r.claim("%q widened it beyond its contract, to publish port %d, at %s.", p.By, p.Port, p.Time.Format(time.RFC3339))
	}
	if r.Execs > 0 {
		r.disclaim("That its actions and its result are the workload's doing alone: a person started %s inside it.", plural(r.Execs, "command"))
	}
	if r.Syncs > 0 {
		r.disclaim("That its result is the workload's doing alone: the user's own edits were brought in %s.", plural(r.Syncs, "time"))
	}
	if r.Rewinds > 0 {
		r.disclaim("That its result is all that the workload did: a person took changes back %s.", plural(r.Rewinds, "time"))
	}
	if r.ForkedFrom != "" {
		r.disclaim("That its result is this run's doing alone: it began with the changes of run %q.", r.ForkedFrom)
	}
	if p := r.Planted; p != nil {
		r.disclaim("What it changed in the workspace: that was live, so nothing was staged, verified or promoted.")
		if p.Count == 0 {
			r.claim("It made or changed no protected file.")
			return
		}
		r.claim("It made or changed %s, which the host may run or obey: %s.", plural(p.Count, "protected file"),
			listed(len(p.Paths), func(i int) string { return fmt.Sprintf("%.200q", p.Paths[i]) }))
	}
	for _, p := range r.Promotions {
		if p.MidRun && p.Outcome == outcomeApplied {
			r.claim("Action %s promoted one moment of the stage while the run went on.", p.Action)
		}
	}
}
