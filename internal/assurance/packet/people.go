package packet

import (
	"crypto"
	"crypto/ed25519"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// A Signature is the part that each receipt by a person has.
type Signature struct {
	Binding
	Reviewer string    `json:"reviewer"`
	Time     time.Time `json:"time"`
}

// A review is a reviewer's word on the answers of some records.
type review struct {
	Signature
	Answers map[string]string `json:"answers"` // their digest, by record
}

// A signOff is a reviewer's signature over a packet, or over a public summary of it.
type signOff struct {
	Signature
	Digest string `json:"digest"`
}

// What a reviewer can decide.
const (
	Accept   = "accept"
	Rollback = "rollback"
)

// A Decision is what a reviewer made of some drills or failures.
type Decision struct {
	Signature
	Verdict string    `json:"verdict"`
	Note    string    `json:"note,omitempty"`
	On      []Decided `json:"on"`

	file string
}

// Decided names one observation.
type Decided struct {
	Point   string `json:"point"`
	Receipt string `json:"receipt"` // its digest
}

const maxNote = 2000

// openSigned fills a person's receipt, of which s is a part, if the reviewer whom it names signed it.
func (e *evidence) openSigned(data []byte, kind string, receipt any, s *Signature) (Binding, error) {
	key, err := proof.Open(data, kind, receipt, e.trust.Keys(proof.RoleReviewer)...)
	if err == nil && !slices.ContainsFunc(e.trust.Named(proof.RoleReviewer, s.Reviewer), func(k ed25519.PublicKey) bool { return k.Equal(key) }) {
		err = fmt.Errorf("its key is not that of the reviewer %.80q", s.Reviewer)
	}
	return s.Binding, err
}

// ReviewerOf returns the name under which a key is trusted to sign.
func (p *Packet) ReviewerOf(key crypto.Signer) (string, error) {
	public, _ := key.Public().(ed25519.PublicKey)
	if name := p.trust.Name(proof.RoleReviewer, public); name != "" {
		return name, nil
	}
	return "", &statedir.StateError{Msg: "that key is not a trusted reviewer's", Hint: "register it with cordon reviewer add NAME --key FILE, or list it in a file for --trust"}
}

func (p *Packet) signature(key crypto.Signer) (Signature, error) {
	reviewer, err := p.ReviewerOf(key)
	return Signature{p.Binding(), reviewer, time.Now().UTC()}, err
}

// Review signs the answers of the named records, or of all, for the workload as it is now.
func (p *Packet) Review(key crypto.Signer, records []string) (written []string, file string, err error) {
	for _, name := range records {
		if !slices.ContainsFunc(kinds, func(k kind) bool { return k.name == name }) {
			return nil, "", &statedir.InputError{Msg: fmt.Sprintf("there is no record %.40q", name), Hint: "name boundary, capability, placement, desired-state or recovery"}
		}
	}
	s, err := p.signature(key)
	if err != nil {
		return nil, "", err
	}
	chosen := slices.DeleteFunc(slices.Clone(kinds), func(k kind) bool { return len(records) > 0 && !slices.Contains(records, k.name) })
	for _, k := range chosen {
		record := p.records[k.name]
		record.get("reviewer").text, record.get("date").text = s.Reviewer, s.Time.Format(time.DateOnly)
		for _, a := range k.aspects {
			record.get("basis").get(string(a)).text = s.Basis[a]
		}
	}
	if written, err = p.save(false); err != nil {
		return written, "", err
	}
	r := review{s, map[string]string{}}
	for _, k := range chosen {
		r.Answers[k.name] = p.answers(k)
	}
	file, _, err = p.add("review", key, reviewType, r)
	return written, file, err
}

// answers digests what a record says, however it is spelled.
func (p *Packet) answers(k kind) string {
	said := object{}
	p.records[k.name].walk(func(n *node) {
		earlier, _ := said[n.path].([]string) // a list's items share their path
		said[n.path] = append(earlier, n.text)
	})
	return digestOf(said)
}

// reviewOf returns the signature over a record's answers as they are now, and whether any others were ever signed.
func (e *evidence) reviewOf(k kind) (s *Signature, others bool) {
	now := e.answers(k)
	for _, r := range e.reviews {
		if r.Answers[k.name] == now && r.Reviewer == e.records[k.name].at("reviewer") && r.changes(e.now, k.aspects) == nil {
			s = &r.Signature
		}
		others = others || r.Answers[k.name] != ""
	}
	return s, others
}

// Decide records a reviewer's verdict on the named points. With none, Accept takes each drill that waits, and Rollback each failure.
func (p *Packet) Decide(key crypto.Signer, verdict, note string, points []string) (d Decision, file string, err error) {
	d = Decision{Verdict: verdict, Note: strings.TrimSpace(note)}
	if len(d.Note) > maxNote || verdict == Rollback && d.Note == "" {
		return d, "", &statedir.InputError{Msg: "--note takes up to 2,000 bytes, and a rollback needs one that says what is stopped or put back"}
	} else if d.Signature, err = p.signature(key); err != nil {
		return d, "", err
	}
	r := p.Check()
	for _, drill := range r.Drills { // a drill that went well by its checks can still be turned down
		named := slices.Contains(points, drillPoint+drill.Trigger)
		if drill.completed && (verdict == Accept && drill.Decision == nil && (named || len(points) == 0) || verdict == Rollback && named) {
			d.On = append(d.On, Decided{drillPoint + drill.Trigger, drill.digest})
		}
	}
	for _, f := range r.Failures {
		if verdict == Rollback && f.Decision == nil && (len(points) == 0 || slices.Contains(points, f.Point)) {
			d.On = append(d.On, Decided{f.Point, f.digest})
		}
	}
	awaited := map[string]string{Accept: "drill that has passed", Rollback: "failure"}[verdict]
	for _, point := range points {
		if !slices.ContainsFunc(d.On, func(on Decided) bool { return on.Point == point }) {
			return d, "", &statedir.StateError{Msg: fmt.Sprintf("no %s waits for a decision at the point %.80q", awaited, point), Hint: "see: cordon packet check"}
		}
	}
	if len(d.On) == 0 {
		return d, "", &statedir.StateError{Msg: "no " + awaited + " waits for a decision", Hint: "see: cordon packet check"}
	}
	file, _, err = p.add("decision", key, decisionType, d)
	return d, file, err
}

func (e *evidence) decisionOn(o observation, verdict string) *Decision {
	for _, d := range e.decisions {
		if d.Verdict == verdict && slices.Contains(d.On, Decided{o.ID, o.digest}) {
			return &d
		}
	}
	return nil
}

// digest covers all that a reviewer signs off: the records, the workload, and every receipt but sign-offs.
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
			e.refused = append(e.refused, Refusal{File: file, Reason: Outdated, Detail: "the packet has changed since it was signed"})
		}
	}
	return reviewer
}

// Sign adds a reviewer's signature over the packet as it is now.
func (p *Packet) Sign(key crypto.Signer) (file string, err error) {
	s, err := p.signature(key)
	if err == nil {
		file, _, err = p.add("sign-off", key, signOffType, signOff{s, p.digest()})
	}
	return file, err
}
