package packet

import (
	"cmp"
	"crypto/ed25519"
	"errors"
	"fmt"
	"iter"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/receiptlog"
	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// The predicate types of receipts.
const (
	probeType    = proof.TypePrefix + "packet-probe/v1"
	reviewType   = proof.TypePrefix + "packet-review/v1"
	approvalType = proof.TypePrefix + "packet-drill-approval/v1"
	drillType    = proof.TypePrefix + "packet-drill/v1"
	decisionType = proof.TypePrefix + "packet-decision/v1"
	signOffType  = proof.TypePrefix + "packet-sign-off/v1"
	summaryType  = proof.TypePrefix + "packet-summary/v1"
	manifestType = proof.TypePrefix + "packet/v1"
	// In the first format the host signed a drill's approval, under a name that was typed.
	firstPlanType = proof.TypePrefix + "packet-drill-plan/v1"
)

// A probeReceipt is a certification of the workload's contract, with the catalog's read-back.
type probeReceipt struct {
	Binding
	Identity string          `json:"identity"`
	Report   *certify.Report `json:"report"`
}

// An observation is what one receipt says of one enforcement point.
type observation struct {
	Binding
	certify.Check
	file, digest    string // of the receipt
	observer, layer string
	identity, scope string
	time            time.Time
	entered         time.Time // in a site log; zero if it is in none
	runtime         string    // of Cordon's own: the binary and kernel
	dryRun          bool

	plan      string // for a drill
	rehearsal *certify.Rehearsal
	own       *certify.OwnRehearsal
	late      bool // it missed its objective
}

// evidence is a packet's receipts that a trusted key signed, for this packet.
type evidence struct {
	*Packet
	now          Binding
	logged       map[string]receiptlog.Entry // by digest
	observations map[string][]observation    // by point, newest first
	approvals    map[string]approval         // by digest
	signOffs     map[string]signOff          // by file
	reviews      []review
	decisions    []Decision
	refused      []Refusal
}

func (p *Packet) gather(now Binding) *evidence {
	e := &evidence{Packet: p, now: now, logged: map[string]receiptlog.Entry{}, observations: map[string][]observation{},
		approvals: map[string]approval{}, signOffs: map[string]signOff{}, refused: []Refusal{}}
	for _, entry := range p.entries {
		e.logged[entry.Digest] = entry
	}
	taken := map[string]bool{}
	for _, file := range slices.Sorted(maps.Keys(p.receipts)) {
		data := certify.EnvelopeIn(p.receipts[file])
		if taken[proof.Digest(data)] {
			continue
		} else if refusal := e.take(file, data); refusal != nil {
			e.refused = append(e.refused, *refusal)
		}
		taken[proof.Digest(data)] = true
	}
	for _, gone := range p.missing(now) {
		e.refused = append(e.refused, Refusal{gone.File, Missing, "the site log has it; on the host that entered it, run: cordon packet restore", gatesOf(gone.Type)})
	}
	for _, all := range e.observations {
		for i := range all {
			e.holdToObjective(&all[i])
		}
		slices.SortStableFunc(all, func(a, b observation) int { // at the same time, the worse decides
			return cmp.Or(b.time.Compare(a.time), strings.Compare(string(a.Status), string(b.Status)))
		})
	}
	return e
}

// open checks a receipt's signature. keep files what is not an observation.
func (e *evidence) open(file string, data []byte) (b Binding, found []observation, keep func(), err error) {
	keep = func() {}
	hosts := e.trust.Keys(proof.RoleHost)
	switch kind := proof.PeekType(data); kind {
	case probeType:
		var r probeReceipt
		if _, err = proof.Open(data, kind, &r, hosts...); err == nil && r.Report != nil {
			b, found = r.Binding, r.observations()
		}
	case drillType:
		var r drillReceipt
		_, err = proof.Open(data, kind, &r, hosts...)
		b, found = r.Binding, []observation{r.observation()}
	case firstPlanType:
		var r struct {
			Binding
			Approver string            `json:"approver"`
			Time     time.Time         `json:"time"`
			Triggers map[string]string `json:"triggers"`
		}
		_, err = proof.Open(data, kind, &r, hosts...)
		b = r.Binding
	case approvalType:
		var r approval
		b, err = e.openSigned(data, kind, &r, &r.Signature)
		keep = func() { e.approvals[proof.Digest(data)] = r }
	case reviewType:
		var r review
		b, err = e.openSigned(data, kind, &r, &r.Signature)
		keep = func() { e.reviews = append(e.reviews, r) }
	case decisionType:
		r := Decision{file: file}
		b, err = e.openSigned(data, kind, &r, &r.Signature)
		keep = func() { e.decisions = append(e.decisions, r) }
	case signOffType, summaryType:
		var r signOff
		b, err = e.openSigned(data, kind, &r, &r.Signature)
		if kind == signOffType && b.Revision == e.now.Revision {
			keep = func() { e.signOffs[file] = r }
		}
	case testResultType:
		b, found, err = openTestResult(data, e.trust)
	default:
		err = errors.New("it is not a signed receipt of a kind that a packet takes")
	}
	return b, found, keep, err
}

// take returns a refusal if a receipt can make nothing pass. The failures in an outdated one still count.
func (e *evidence) take(file string, data []byte) (refusal *Refusal) {
	b, found, keep, err := e.open(file, data)
	digest, gates := proof.Digest(data), gatesOf(proof.PeekType(data))
	entry, logged := e.logged[digest]
	switch {
	case err != nil && logged: // it was sound when it was entered
		if !entry.Failed || entry.Type == decisionType {
			gates = nil
		}
		return &Refusal{file, Untrusted, "its signer is not trusted here; give their key with --trust", gates}
	case err != nil:
		return &Refusal{file, Forged, err.Error(), gates}
	case b.Workload != e.now.Workload && !logged:
		return &Refusal{file, Foreign, fmt.Sprintf("it is about the workload %.80q", b.Workload), gates}
	case b.Packet != e.now.Packet && b.Packet != "":
		return &Refusal{file, Foreign, "it belongs to another packet", gates}
	case b.Revision != e.now.Revision:
		refusal = &Refusal{File: file, Reason: Outdated, Detail: fmt.Sprintf("it is about revision %.40q", b.Revision)}
	}
	keep()
	for _, o := range found {
		o.Binding, o.file, o.digest, o.entered = b, file, digest, entry.Entered
		stated := o.Check // which can only make it worse: a check that broke off has nothing but attempts that went well
		o.Judge()
		if stated.Status == certify.Fail || stated.Status == certify.NotRun && o.Status == certify.Pass {
			o.Check = stated
		}
		e.observations[o.ID] = append(e.observations[o.ID], o)
	}
	return refusal
}

func (r probeReceipt) observations() (all []observation) {
	for _, c := range r.Report.Checks {
		scope := "A real run under a contract of the check's own, with fixtures"
		if strings.HasPrefix(c.ID, "contract.") {
			scope = "A real run under this rule of the workload's contract, with fixtures standing in"
		} else if strings.HasPrefix(c.ID, "desired.") {
			scope = "This host's own installation, read back; what must be refused was tried on a copy"
		}
		if len(c.Attempts) == 0 && c.Status == certify.NotRun { // keeps its reason
			c.Attempts = []certify.Attempt{{What: c.Claim, Said: c.Detail}}
		}
		all = append(all, observation{Check: c, observer: byCordon, layer: sandboxLayer, identity: r.Identity, scope: scope, time: r.Report.Ended, runtime: r.Report.Binary + r.Report.Kernel})
	}
	return all
}

func identity() string { return fmt.Sprintf("uid %d", os.Geteuid()) }

// AddProbe signs a report of this host, and keeps it as a receipt.
func (p *Packet) AddProbe(key ed25519.PrivateKey, r *certify.Report) (file string, err error) {
	file, _, err = p.add("probe", key, probeType, probeReceipt{p.Binding(), identity(), r})
	return file, err
}

// Texts returns the text of each record.
func (p *Packet) Texts() iter.Seq[string] { return maps.Values(p.texts) }
