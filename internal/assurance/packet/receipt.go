package packet

import (
	"crypto"
	"crypto/ed25519"
	"errors"
	"fmt"
	"iter"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// The predicate types of receipts.
const (
	probeType    = proof.TypePrefix + "packet-probe/v1"
	planType     = proof.TypePrefix + "packet-drill-plan/v1"
	drillType    = proof.TypePrefix + "packet-drill/v1"
	signOffType  = proof.TypePrefix + "packet-sign-off/v1"
	summaryType  = proof.TypePrefix + "packet-summary/v1"
	manifestType = proof.TypePrefix + "packet/v1"
)

// A probeReceipt is a certification of the workload's contract, with the catalog's read-back.
type probeReceipt struct {
	Binding
	Identity string          `json:"identity"`
	Report   *certify.Report `json:"report"`
}

// A planReceipt is an operator's approval of drills, and so fixes what they are to show.
type planReceipt struct {
	Binding
	Approver string            `json:"approver"`
	Time     time.Time         `json:"time"`
	Triggers map[string]string `json:"triggers"` // the digest of each row
}

type drillReceipt struct {
	Binding
	Binary    string            `json:"binary"`
	Kernel    string            `json:"kernel"`
	Identity  string            `json:"identity"`
	Plan      string            `json:"plan"` // the digest of its planReceipt
	Rehearsal certify.Rehearsal `json:"rehearsal"`
}

// A signOff is a reviewer's signature over a packet, or over a public summary of it.
type signOff struct {
	Binding
	Reviewer string    `json:"reviewer"`
	Time     time.Time `json:"time"`
	Digest   string    `json:"digest"`
}

// An observation is what one receipt says of one enforcement point.
type observation struct {
	Binding
	certify.Check
	file, observer, layer string
	identity, scope       string
	time                  time.Time
	runtime               string // of Cordon's own: the binary and kernel
	dryRun                bool

	plan      string // for a drill
	rehearsal *certify.Rehearsal
}

// evidence is a packet's receipts that a trusted key signed, for this workload.
type evidence struct {
	*Packet
	trust        proof.Trust
	now          Binding
	observations map[string][]observation // by point, newest first
	plans        map[string]planReceipt   // by digest
	signOffs     map[string]signOff       // by file
	refused      []Refusal
}

func (p *Packet) gather(trust proof.Trust, now Binding) *evidence {
	e := &evidence{Packet: p, trust: trust, now: now, observations: map[string][]observation{}, plans: map[string]planReceipt{}, signOffs: map[string]signOff{}, refused: []Refusal{}}
	for _, file := range slices.Sorted(maps.Keys(p.receipts)) {
		if reason, err := e.take(file, p.receipts[file]); err != nil {
			e.refused = append(e.refused, Refusal{file, reason, err.Error()})
		}
	}
	for _, all := range e.observations {
		slices.SortStableFunc(all, func(a, b observation) int { // at the same time, the worse decides
			if order := b.time.Compare(a.time); order != 0 {
				return order
			}
			return strings.Compare(string(a.Status), string(b.Status))
		})
	}
	return e
}

// take returns the reason if a receipt counts for nothing at all.
func (e *evidence) take(file string, data []byte) (reason string, err error) {
	data = certify.EnvelopeIn(data)
	var b Binding
	var found []observation
	keep := func() {}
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
	case planType:
		var r planReceipt
		_, err = proof.Open(data, kind, &r, hosts...)
		b, keep = r.Binding, func() { e.plans[proof.Digest(data)] = r }
	case signOffType, summaryType:
		var r signOff
		var key ed25519.PublicKey
		if key, err = proof.Open(data, kind, &r, e.trust.Keys(proof.RoleReviewer)...); err == nil && !slices.ContainsFunc(e.trust.Named(proof.RoleReviewer, r.Reviewer), func(k ed25519.PublicKey) bool { return k.Equal(key) }) {
			err = fmt.Errorf("its key is not that of the reviewer %.80q", r.Reviewer)
		}
		b = r.Binding
		if kind == signOffType {
			keep = func() { e.signOffs[file] = r }
		}
	case testResultType:
		b, found, err = openTestResult(data, e.trust)
	default:
		err = errors.New("it is not a signed receipt of a kind that a packet takes")
	}
	if err != nil {
		return Forged, err
	} else if b.Workload != e.now.Workload {
		return Foreign, fmt.Errorf("it is about the workload %.80q", b.Workload)
	} else if b.Revision != e.now.Revision {
		return Outdated, fmt.Errorf("it is about revision %.40q", b.Revision)
	}
	keep()
	for _, o := range found {
		o.Binding, o.file = b, file
		stated := o.Check // which can only make it worse: a check that broke off has nothing but attempts that went well
		o.Judge()
		if stated.Status == certify.Fail || stated.Status == certify.NotRun && o.Status == certify.Pass {
			o.Check = stated
		}
		e.observations[o.ID] = append(e.observations[o.ID], o)
	}
	return "", nil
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

// observation has all that a rehearsal tried, so that any attempt which went wrong fails it.
func (r drillReceipt) observation() observation {
	o := observation{
		observer: byCordon, layer: sandboxLayer, identity: r.Identity, scope: "A scratch copy of the contract, with fixtures",
		time: r.Rehearsal.Began, runtime: r.Binary + r.Kernel, plan: r.Plan, rehearsal: &r.Rehearsal,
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
	return o
}

// digest covers all that a reviewer signs for: the records, the workload, and every receipt but reviewers' own.
func (p *Packet) digest() string {
	parts := object{"subject": p.Subject}
	for file, text := range p.texts {
		parts[file] = proof.Digest([]byte(text))
	}
	for _, data := range p.receipts {
		if kind := proof.PeekType(certify.EnvelopeIn(data)); kind != signOffType && kind != summaryType {
			parts[proof.Digest(certify.EnvelopeIn(data))] = true
		}
	}
	return digestOf(parts)
}

func (e *evidence) signedBy() (reviewer string) {
	now := e.digest()
	for _, file := range slices.Sorted(maps.Keys(e.signOffs)) {
		if e.signOffs[file].Digest == now {
			reviewer = e.signOffs[file].Reviewer
		} else {
			e.refused = append(e.refused, Refusal{file, Outdated, "the packet has changed since it was signed"})
		}
	}
	return reviewer
}

// add signs a receipt and keeps it. It returns its file and its digest.
func (p *Packet) add(name string, key crypto.Signer, kind string, predicate any) (file, digest string, err error) {
	b := p.Binding()
	data, err := proof.SignWith(key, kind, []proof.Subject{{Name: b.Workload, Digest: digestOf(b)}}, predicate)
	if err != nil {
		return "", "", err
	}
	file, err = p.keep(name, data)
	return file, proof.Digest(data), err
}

func (p *Packet) keep(name string, data []byte) (file string, err error) {
	file = path.Join(receiptsDir, fmt.Sprintf("%s-%s-%.8s.json", time.Now().UTC().Format("20060102T150405"), name, proof.Digest(data)[len("sha256:"):]))
	if err = os.MkdirAll(filepath.Join(p.Dir, receiptsDir), 0o777); err == nil {
		err = statedir.WriteAtOnce(filepath.Join(p.Dir, file), data)
	}
	p.receipts[file] = data
	return file, err
}

// reviewerOf returns the name under which a key is trusted to sign.
func reviewerOf(key crypto.Signer, trust proof.Trust) (string, error) {
	public, _ := key.Public().(ed25519.PublicKey)
	if name := trust.Name(proof.RoleReviewer, public); name != "" {
		return name, nil
	}
	return "", &statedir.StateError{Msg: "that key is not a trusted reviewer's", Hint: "register it with cordon reviewer add NAME --key FILE, or list it in a file for --trust"}
}

// Sign adds a reviewer's signature over the packet as it is now.
func (p *Packet) Sign(key crypto.Signer, trust proof.Trust) (file string, err error) {
	reviewer, err := reviewerOf(key, trust)
	if err == nil {
		file, _, err = p.add("sign-off", key, signOffType, signOff{p.Binding(), reviewer, time.Now().UTC(), p.digest()})
	}
	return file, err
}

func identity() string { return fmt.Sprintf("uid %d", os.Geteuid()) }

// AddProbe signs a report of this host, and keeps it as a receipt.
func (p *Packet) AddProbe(key ed25519.PrivateKey, r *certify.Report) (file string, err error) {
	file, _, err = p.add("probe", key, probeType, probeReceipt{p.Binding(), identity(), r})
	return file, err
}

// AddDrill signs the rehearsal of a trigger on this host, and keeps it as a receipt.
func (p *Packet) AddDrill(key ed25519.PrivateKey, trigger, plan string, r certify.Rehearsal) error {
	_, _, err := p.add("drill-"+trigger, key, drillType, drillReceipt{p.Binding(), p.Binary, p.Kernel, identity(), plan, r})
	return err
}

// Texts returns the text of each record.
func (p *Packet) Texts() iter.Seq[string] { return maps.Values(p.texts) }
