package packet

import (
	"fmt"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// A Result is what a packet shows, to somebody who trusts certain keys.
type Result struct {
	Workload  string   `json:"workload"`
	Revision  string   `json:"revision"`
	Fictional bool     `json:"fictional"`
	Claims    []string `json:"claims"`
	// Withheld says what each of the other claims lacks.
	Withheld map[string][]string `json:"withheld"`
	Gates    []Gate              `json:"gates"`
	// Promotion is the evidence that production-ready needs beyond the gates.
	Promotion []Row     `json:"promotion"`
	SignedBy  string    `json:"signed_by,omitempty"`
	Refused   []Refusal `json:"refused_receipts"`
	Drills    []Drill   `json:"drills"`
	Failures  []Failure `json:"failures"`
	// NotExecuted is what was left out or has not been done, as far as Cordon knows.
	NotExecuted []string `json:"not_executed"`
	// AsOf is when the newest receipt was entered in a log. Another host may have seen more since.
	AsOf time.Time `json:"as_of,omitzero"`
}

// A Gate is the state of one record.
type Gate struct {
	Record   string         `json:"record"`
	Design   certify.Status `json:"design"`
	Runtime  certify.Status `json:"runtime"`
	Reopened []string       `json:"reopened,omitempty"` // the aspects that have changed since its review
	Review   *Signature     `json:"review,omitempty"`   // of its answers as they are now
	Findings []Finding      `json:"findings"`           // against the design
	Rows     []Row          `json:"rows"`               // of the runtime gate
}

// A Finding is a design rule that does not hold.
type Finding struct {
	Rule    string `json:"rule"`
	File    string `json:"file"`
	Line    int    `json:"line"`
	Field   string `json:"field"`
	Message string `json:"message"`
}

func (f Finding) String() string {
	return fmt.Sprintf("%s:%d: %s: %s [%s]", f.File, f.Line, f.Field, f.Message, f.Rule)
}

// A Row is one thing that must be observed.
type Row struct {
	Rule   string         `json:"rule"`
	ID     string         `json:"id"`
	Point  string         `json:"point"`
	Status certify.Status `json:"status"`
	Detail string         `json:"detail,omitempty"` // what is missing, or went wrong
	// Unobserved says that no receipt speaks for its point.
	Unobserved bool `json:"unobserved,omitempty"`

	Claim    string            `json:"claim,omitempty"` // as the observer put it
	Receipt  string            `json:"receipt,omitempty"`
	Observer string            `json:"observer,omitempty"`
	Observed time.Time         `json:"observed,omitzero"`
	Identity string            `json:"identity,omitempty"`
	Scope    string            `json:"scope,omitempty"`
	Attempts []certify.Attempt `json:"attempts,omitempty"`
}

// A Refusal is a receipt that can make nothing pass.
type Refusal struct {
	File   string   `json:"file"`
	Reason string   `json:"reason"`
	Detail string   `json:"detail"`
	Shuts  []string `json:"shuts,omitempty"` // the records whose runtime gates it fails
}

// The reasons for a Refusal.
const (
	Forged    = "forged"
	Foreign   = "foreign"
	Outdated  = "outdated"
	Missing   = "missing"
	Untrusted = "untrusted" // it is in the log, and its signer's key is not among those given
)

// A Drill is the rehearsal that decided a trigger's row.
type Drill struct {
	certify.Rehearsal
	Own        *certify.OwnRehearsal `json:"own,omitempty"`
	Status     certify.Status        `json:"status"`
	Objective  float64               `json:"objective_seconds"`
	ApprovedBy string                `json:"approved_by"`
	Approved   time.Time             `json:"approved"`
	Decision   *Decision             `json:"decision,omitempty"`

	digest    string // of its receipt
	completed bool   // all but a decision speaks for it
}

// Check works out every gate and claim.
func (p *Packet) Check() *Result {
	now := p.Binding()
	r := &Result{Workload: now.Workload, Revision: now.Revision, Fictional: !p.records[Boundary].get("fictional").open(), Drills: []Drill{}}
	if said := p.records[Boundary].at("fictional"); said == "no" || said == "false" {
		r.Fictional = false
	}
	e := p.gather(now)
	facts := p.drafted()
	for _, k := range kinds {
		g := e.judgeDesign(k, facts[k.name])
		g.Rows = e.judgeRuntime(k, facts[k.name], r)
		r.Gates = append(r.Gates, g)
	}
	r.Promotion = e.judgePromotion(facts[Recovery], r)
	r.SignedBy = e.signedBy()
	r.Refused, r.Failures = e.refused, e.failures()
	r.shut()
	for i, g := range r.Gates {
		r.Gates[i].Runtime = worst(g.Rows)
	}
	if len(p.entries) > 0 {
		r.AsOf = p.entries[len(p.entries)-1].Entered
	}
	r.NotExecuted = p.notExecuted(r)
	r.conclude()
	return r
}

func (r *Result) gate(record string) *Gate {
	return &r.Gates[slices.IndexFunc(r.Gates, func(g Gate) bool { return g.Record == record })]
}

func worst(rows []Row) certify.Status {
	for _, status := range []certify.Status{certify.Fail, certify.NotRun} {
		if slices.ContainsFunc(rows, func(r Row) bool { return r.Status == status }) {
			return status
		}
	}
	if len(rows) == 0 {
		return certify.NotRun
	}
	return certify.Pass
}

// conclude computes the claims. Each includes those before it.
func (r *Result) conclude() {
	lacks := map[string][]string{}
	lack := func(claim string, unless bool, format string, args ...any) {
		if !unless {
			lacks[claim] = append(lacks[claim], fmt.Sprintf(format, args...))
		}
	}
	for _, g := range r.Gates {
		lack(proof.DesignReviewed, g.Design != certify.Fail, "the design gate of %s fails", g.Record)
		lack(proof.DesignReviewed, g.Design != certify.NotRun, "no trusted reviewer has signed the answers of %s", g.Record)
		claim := proof.IsolationVerified
		if g.Record == Desired || g.Record == Recovery {
			claim = proof.RecoveryProven
		}
		lack(claim, g.Runtime == certify.Pass, "the runtime gate of %s is %s", g.Record, g.Runtime.Words())
	}
	for _, row := range r.Promotion {
		lack(proof.ProductionReady, row.Status == certify.Pass, "the %s evidence is %s: %s", row.ID, row.Status.Words(), row.Detail)
	}
	lack(proof.ProductionReady, r.SignedBy != "", "no trusted reviewer has signed the packet as it is now")
	lack(proof.ProductionReady, !r.Fictional, "the packet is fictional")
	r.Claims, r.Withheld = []string{}, map[string][]string{}
	var earlier []string
	for _, claim := range proof.Claims() {
		if missing := append(earlier, lacks[claim]...); len(missing) > 0 {
			r.Withheld[claim], earlier = missing, []string{"it needs " + claim}
		} else {
			r.Claims = append(r.Claims, claim)
		}
	}
}

// Intact reports whether no receipt shuts a gate.
func (r *Result) Intact() bool {
	return !slices.ContainsFunc(r.Refused, func(refusal Refusal) bool { return refusal.Shuts != nil })
}

// Sound reports whether no gate fails.
func (r *Result) Sound() bool {
	return !slices.ContainsFunc(r.Gates, func(g Gate) bool { return g.Design == certify.Fail || g.Runtime == certify.Fail })
}
