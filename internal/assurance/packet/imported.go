package packet

import (
	"crypto"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

const (
	testResultType = "https://in-toto.io/attestation/test-result/v0.1"
	ownDescriptor  = "cordon-packet"
	clockSkew      = time.Minute
)

// A testResult is an in-toto statement by another system. A test is named POINT:allowed or POINT:refused, perhaps with more after another colon and a space.
type testResult struct {
	Type          string       `json:"_type"`
	Subject       []descriptor `json:"subject"`
	PredicateType string       `json:"predicateType"`
	Predicate     struct {
		Result        string       `json:"result"`
		Configuration []descriptor `json:"configuration"`
		Passed        []string     `json:"passedTests"`
		Warned        []string     `json:"warnedTests"`
		Failed        []string     `json:"failedTests"`
	} `json:"predicate"`
}

type descriptor struct {
	Name        string            `json:"name"`
	Digest      map[string]string `json:"digest"`
	Annotations json.RawMessage   `json:"annotations,omitempty"`
}

// circumstances is what a test result must say beyond its standard fields.
type circumstances struct {
	Binding
	Time     string `json:"time"`
	Identity string `json:"identity"`
	Scope    string `json:"scope"`
	Layer    string `json:"layer"`
	DryRun   *bool  `json:"dry_run"`
	// For a drill: the digest of its approval, and the time from the fault to the end of the repeated checks.
	Plan    string  `json:"plan,omitempty"`
	Seconds float64 `json:"seconds,omitempty"`
}

// Template returns a test result for another system to complete and sign.
func (p *Packet) Template() ([]byte, error) {
	t, err := newTestResult(circumstances{Binding: p.Binding()})
	if err != nil {
		return nil, err
	}
	return json.MarshalIndent(t, "", "  ")
}

func newTestResult(c circumstances) (testResult, error) {
	about := descriptor{Name: c.Workload, Digest: map[string]string{"sha256": digestOf(c.Binding)[len("sha256:"):]}}
	t := testResult{Type: "https://in-toto.io/Statement/v1", Subject: []descriptor{about}, PredicateType: testResultType}
	annotations, err := json.Marshal(c)
	t.Predicate.Configuration = []descriptor{{ownDescriptor, about.Digest, annotations}}
	t.Predicate.Passed, t.Predicate.Warned, t.Predicate.Failed = []string{}, []string{}, []string{}
	return t, err
}

func openTestResult(data []byte, trust proof.Trust) (b Binding, all []observation, err error) {
	payload, key, err := proof.OpenForeign(data, trust.Keys(proof.RoleObserver)...)
	if err != nil {
		return b, nil, err
	}
	var t testResult
	var c circumstances
	if err := json.Unmarshal(payload, &t); err != nil {
		return b, nil, fmt.Errorf("its statement: %w", err)
	}
	at := slices.IndexFunc(t.Predicate.Configuration, func(d descriptor) bool { return d.Name == ownDescriptor })
	if at < 0 || json.Unmarshal(t.Predicate.Configuration[at].Annotations, &c) != nil {
		return b, nil, errors.New("its configuration lacks the entry that cordon packet template gives")
	}
	when, err := time.Parse(time.RFC3339, c.Time)
	switch observer := trust.Name(proof.RoleObserver, key); {
	case observer == byCordon:
		return b, nil, errors.New("an observer cannot be named cordon")
	case err != nil || c.DryRun == nil || c.Identity == "" || c.Scope == "" || !slices.Contains(layers, c.Layer):
		return b, nil, errors.New("its annotations need time, identity, scope, dry_run and a layer of " + strings.Join(layers, ", "))
	case time.Until(when) > clockSkew: // or it would stay the newest, and hide later failures
		return b, nil, errors.New("its time is in the future")
	case !slices.ContainsFunc(t.Subject, func(d descriptor) bool {
		return d.Name == c.Workload && "sha256:"+d.Digest["sha256"] == digestOf(c.Binding)
	}):
		return b, nil, errors.New("its subject is not the workload that its annotations name")
	default:
		for _, check := range t.checks() {
			o := observation{Check: check, observer: observer, layer: c.Layer, identity: c.Identity, scope: c.Scope, time: when, dryRun: *c.DryRun, plan: c.Plan}
			if trigger, ok := strings.CutPrefix(check.ID, drillPoint); ok {
				o.rehearsal = rehearsalOf(trigger, check, when, c.Seconds)
			}
			all = append(all, o)
		}
	}
	return c.Binding, all, nil
}

func parseTest(test string) (point string, allowed, ok bool) {
	name, _, _ := strings.Cut(test, ": ")
	point, allowed = strings.CutSuffix(name, ":allowed")
	if !allowed {
		point, ok = strings.CutSuffix(name, ":refused")
	}
	return point, allowed, (allowed || ok) && point != ""
}

// inDoubt reports whether something went wrong that cannot be laid at any one point.
func (t testResult) inDoubt() bool {
	return t.Predicate.Result != "PASSED" && t.Predicate.Result != "WARNED" && len(t.Predicate.Failed) == 0 ||
		slices.ContainsFunc(t.Predicate.Failed, func(test string) bool {
			_, _, ok := parseTest(test)
			return !ok
		})
}

// checks takes the observer's word that what it was refused could otherwise be reached.
func (t testResult) checks() (all []certify.Check) {
	attempts, doubted := map[string][]certify.Attempt{}, t.inDoubt()
	for outcome, tests := range map[string][]string{"passed": t.Predicate.Passed, "warned": t.Predicate.Warned, "failed": t.Predicate.Failed} {
		for _, test := range tests {
			point, allowed, ok := parseTest(test)
			if !ok {
				continue
			}
			passed := outcome == "passed"
			made := outcome == "failed" || passed && !doubted
			attempts[point] = append(attempts[point], certify.Attempt{What: test, Allowed: allowed, Made: made, Arrived: made && passed == allowed, Control: !allowed})
		}
	}
	for _, point := range slices.Sorted(maps.Keys(attempts)) {
		slices.SortFunc(attempts[point], func(a, b certify.Attempt) int { return strings.Compare(a.What, b.What) })
		all = append(all, certify.Check{ID: point, Attempts: attempts[point]})
	}
	return all
}

// rehearsalOf reads tests named "drill.ID:allowed: before CHECK", "... after CHECK" and "drill.ID:refused: fault".
func rehearsalOf(trigger string, check certify.Check, began time.Time, seconds float64) *certify.Rehearsal {
	r := &certify.Rehearsal{Trigger: trigger, Began: began, Seconds: seconds}
	for _, a := range check.Attempts {
		_, what, _ := strings.Cut(a.What, ": ")
		phase, id, _ := strings.Cut(what, " ")
		checks := map[string]*[]certify.Check{"before": &r.Baseline, "after": &r.After}[phase]
		if phase == "fault" && !a.Allowed {
			r.Refusal = append(r.Refusal, a)
		} else if checks != nil {
			at := slices.IndexFunc(*checks, func(c certify.Check) bool { return c.ID == id })
			if at < 0 {
				at, *checks = len(*checks), append(*checks, certify.Check{ID: id})
			}
			(*checks)[at].Attempts = append((*checks)[at].Attempts, a)
		}
	}
	return r
}

// Import keeps a receipt from elsewhere, if a trusted key signed it for the workload as it is now.
func (p *Packet) Import(file string) (kept string, err error) {
	data, err := readBounded(file)
	if err != nil {
		return "", err
	}
	data = certify.EnvelopeIn(data)
	e := (&Packet{records: p.records, trust: p.trust}).gather(p.Binding())
	if refusal := e.take(file, data); refusal != nil {
		return "", &statedir.StateError{Msg: fmt.Sprintf("%s is refused as %s: %s", file, refusal.Reason, refusal.Detail)}
	}
	for _, all := range e.observations {
		if changed := all[0].changes(e.now, kindOf(Desired).aspects); changed != nil && !e.showsFailure(file) {
			return "", &statedir.StateError{Msg: fmt.Sprintf("%s is refused as %s: there was a change of %s since", file, Outdated, strings.Join(changed, ", "))}
		}
	}
	if len(e.observations) == 0 {
		return "", &statedir.StateError{Msg: file + " has no observation", Hint: "name each test POINT:allowed or POINT:refused"}
	}
	return p.keep("imported", data)
}

// A Testimony is what an observer saw of an allowed attempt and a refused one. Each result is PASS if what should
// happen was seen to. The tests themselves are not kept, as a command line may hold a secret.
type Testimony struct {
	Point, Scope, Layer string
	Results             [2]certify.Status
}

// CheckTestimony says why an observer's word could not be taken, before anything is tried.
func (p *Packet) CheckTestimony(key crypto.Signer, t Testimony) error {
	public, _ := key.Public().(ed25519.PublicKey)
	switch observer := p.trust.Name(proof.RoleObserver, public); {
	case observer == "" || observer == byCordon:
		return &statedir.StateError{Msg: "that key is not a trusted observer's", Hint: "give --trust a file with the line: observer NAME " + proof.EncodeKey(public)}
	case !slices.Contains(layers, t.Layer):
		return &statedir.InputError{Msg: "--layer takes one of: " + strings.Join(layers, ", ")}
	case strings.TrimSpace(t.Scope) == "":
		return &statedir.InputError{Msg: "--scope must say what is tried, and where"}
	}
	named := false
	for _, record := range p.records {
		record.walk(func(n *node) { named = named || strings.HasSuffix(n.path, ".point") && n.text == t.Point })
	}
	if !named || strings.Contains(t.Point, ": ") {
		return &statedir.InputError{Msg: fmt.Sprintf("no row has the point %.80q", t.Point)}
	}
	return nil
}

// Testify signs a test result as an observer, and keeps it.
func (p *Packet) Testify(key crypto.Signer, t Testimony) (kept string, err error) {
	result, err := newTestResult(circumstances{
		Binding: p.Binding(), Time: time.Now().UTC().Format(time.RFC3339Nano), Identity: identity(), Scope: t.Scope, Layer: t.Layer, DryRun: new(false),
	})
	if err != nil {
		return "", err
	}
	tests := &result.Predicate
	for i, test := range []string{t.Point + ":allowed: the observer's test", t.Point + ":refused: the observer's test"} {
		list := map[certify.Status]*[]string{certify.Pass: &tests.Passed, certify.Fail: &tests.Failed, certify.NotRun: &tests.Warned}[t.Results[i]]
		*list = append(*list, test)
	}
	switch {
	case len(tests.Failed) > 0:
		tests.Result = "FAILED"
	case len(tests.Warned) > 0:
		tests.Result = "WARNED"
	default:
		tests.Result = "PASSED"
	}
	kept, _, err = p.add("observed", key, testResultType, tests)
	return kept, err
}
