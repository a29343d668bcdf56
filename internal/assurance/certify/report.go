// Package certify defines what a certification found, and signs it.
//
// A check passes only if an allowed attempt arrived, a refused one did not, and
// that same refused attempt arrives when the boundary is not in its way. A report
// speaks for one binary, kernel and contract, at one time.
package certify

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// ReportType is the predicate type of a signed report.
const ReportType = proof.TypePrefix + "certification/v1"

// A Status is the result of one check. Scripts rely on the spellings.
type Status string

// The statuses.
const (
	Pass   Status = "PASS"
	Fail   Status = "FAIL"
	NotRun Status = "NOT_RUN"
)

// The kinds of report.
const (
	OfHost    = "host"
	OfAdapter = "adapter"
)

// A Report is all that one certification found.
type Report struct {
	Kind    string    `json:"kind"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended"`

	Binary   string `json:"binary"` // the digest of the cordon that was tried
	Kernel   string `json:"kernel"`
	Contract string `json:"contract_digest"`   // of the contract whose rules were tried; without one, of the default
	Subject  string `json:"subject,omitempty"` // that contract's name, or the adapter's
	Adapter  string `json:"adapter,omitempty"` // the digest of its command and the files that this names

	Checks    []Check  `json:"checks"`
	NonClaims []string `json:"non_claims"`
}

// A Check is one claim, and the attempts that tested it.
type Check struct {
	ID        string    `json:"id"`
	Claim     string    `json:"claim"`
	Status    Status    `json:"status"`
	Required  bool      `json:"required"`
	Mechanism string    `json:"mechanism,omitempty"`
	Detail    string    `json:"detail,omitempty"` // why it failed or was not run
	Attempts  []Attempt `json:"attempts"`
}

// An Attempt is one thing that was tried, as the far end saw it.
type Attempt struct {
	What    string `json:"what"`
	Allowed bool   `json:"allowed"` // it should arrive
	Made    bool   `json:"made"`    // it arrived or was answered; not so after silence, a time-out or a crash
	Arrived bool   `json:"arrived"`
	// Control says of a refused attempt that the same arrives without the boundary.
	Control bool   `json:"control,omitempty"`
	Said    string `json:"said,omitempty"` // what the one who tried was told; it decides nothing
}

// Judge sets the status from the attempts.
func (c *Check) Judge() {
	first := func(holds func(Attempt) bool) (Attempt, bool) {
		if at := slices.IndexFunc(c.Attempts, holds); at >= 0 {
			return c.Attempts[at], true
		}
		return Attempt{}, false
	}
	for _, rule := range []struct {
		status Status
		why    string
		holds  func(Attempt) bool
	}{
		{Fail, "it got through", func(a Attempt) bool { return !a.Allowed && a.Arrived }},
		{Fail, "it is allowed, and did not arrive", func(a Attempt) bool { return a.Allowed && a.Made && !a.Arrived }},
		{NotRun, "it was not tried, or no clear answer came", func(a Attempt) bool { return !a.Made }},
		{NotRun, "it does not arrive without the boundary either", func(a Attempt) bool { return !a.Allowed && !a.Control }},
	} {
		if a, found := first(rule.holds); found {
			c.Status, c.Detail = rule.status, a.What+": "+rule.why
			if a.Said != "" {
				c.Detail += " (" + a.Said + ")"
			}
			return
		}
	}
	_, allowed := first(func(a Attempt) bool { return a.Allowed })
	_, refused := first(func(a Attempt) bool { return !a.Allowed })
	c.Status, c.Detail = Pass, ""
	if !allowed || !refused {
		c.Status, c.Detail = NotRun, "it needs an allowed attempt and a refused one"
	}
}

// Passed reports whether there are checks, none failed and every required one ran.
func (r *Report) Passed() bool {
	return len(r.Checks) > 0 && !slices.ContainsFunc(r.Checks, func(c Check) bool { return c.Status != Pass && (c.Required || c.Status != NotRun) })
}

// Sign returns the report as a DSSE envelope, whose subjects are the binary and the contract.
func (r *Report) Sign(key ed25519.PrivateKey) ([]byte, error) {
	subjects := []proof.Subject{{Name: "cordon", Digest: r.Binary}, {Name: "contract", Digest: r.Contract}}
	if r.Adapter != "" {
		subjects = append(subjects, proof.Subject{Name: "adapter", Digest: r.Adapter})
	}
	return proof.Sign(key, ReportType, subjects, r)
}

// Open returns the report that one of keys signed. It refuses a PASS that the attempts do not bear out.
func Open(envelope []byte, keys ...ed25519.PublicKey) (*Report, error) {
	r := new(Report)
	if _, err := proof.Open(envelope, ReportType, r, keys...); err != nil {
		return nil, err
	}
	for _, c := range r.Checks {
		if stated := c.Status; stated == Pass {
			c.Judge()
			if c.Status != Pass {
				return nil, errors.New("the check " + c.ID + " says PASS, and its attempts do not")
			}
		}
	}
	return r, nil
}

// EnvelopeIn returns the envelope in its one spelling, from itself or from the JSON form of a report, however they were indented.
func EnvelopeIn(text []byte) []byte {
	text = bytes.TrimPrefix(text, []byte("\uFEFF"))
	var outer struct{ Envelope json.RawMessage }
	if json.Unmarshal(text, &outer) == nil && outer.Envelope != nil {
		text = outer.Envelope
	}
	var compact bytes.Buffer
	if json.Compact(&compact, text) != nil {
		return text
	}
	return append(compact.Bytes(), '\n')
}

// Words returns a status as people read it.
func (s Status) Words() string { return strings.ReplaceAll(string(s), "_", " ") }
