package packet

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// outside is a whole packet for a workload that Cordon does not run.
var outside = map[string]string{
	Boundary: `task: Answers tickets
data_classification: internal
requester: support
approver: bea
risk_tier: low
zones:
  - {id: op, kind: operator, holds: people, owner: lead}
  - {id: ex, kind: execution, holds: agent, owner: platform}
  - {id: da, kind: data, holds: tickets, owner: support}
  - {id: se, kind: secret, holds: keys, owner: platform}
  - {id: pr, kind: provider, holds: model, owner: vendor}
  - {id: au, kind: audit, holds: logs, owner: security}
flows:
  - {id: in, direction: input, what: tickets, zone: da}
  - {id: out, direction: output, what: prompts, zone: pr}
crossings:
  - {id: read, from: ex, to: da, identity: agent, operation: read tickets, decision: allow, authority: role, mechanism: acl, observation: other rows, point: acl, observed_by: ci}
  - {id: net, from: ex, to: pr, identity: agent, operation: connect, decision: deny, authority: policy, mechanism: firewall, observation: a packet, point: firewall, observed_by: ci}
non_claims: [accuracy]
public: {title: A helper, summary: It answers tickets., non_claims: [Not that it is right.]}
`,
	Capability: `approval_path: the lead
egress: the model
credential_custody: a proxy
tools:
  - {id: reply, effect: write, schema: v3, scope: own ticket, approval: always, justification: to answer, point: reply, observed_by: ci}
refusals:
  - {id: denied, case: hidden, expected: refused, point: listed, observed_by: ci}
  - {id: unknown, case: unnamed, expected: not found, point: listed, observed_by: ci}
  - {id: arguments, case: wide, expected: invalid, point: scope, observed_by: ci}
  - {id: destinations, case: elsewhere, expected: dropped, point: firewall, observed_by: ci}
audit: {event: digests, point: audit, observed_by: ci}
`,
	Placement: `grouping: {name: realm, members: [helper], rationale: one team}
isolation: {boundary: vm, enforced_by: hypervisor, owner: platform, neighbours: none, shared: hardware}
alternatives: [{id: container, tradeoff: shares a kernel}]
properties: [{id: memory, claim: no escape, layer: vm, mechanism: paging, point: escape, observed_by: ci}]
residual_risks: [side channels]
`,
	Desired: `policy_revision: abc1
pins: {permission: p1, runtime: r1, provider: v1}
artifacts: [{id: image, digest: "sha256:` + strings.Repeat("a", 64) + `"}]
owner: platform
approver: security
target: cluster
preflight: a diff
rollback_target: abc0
settings:
  - {id: crossing.read, setting: acl.yaml}
  - {id: crossing.net, setting: firewall.yaml}
  - {id: tool.reply, setting: tools.yaml}
  - {id: property.memory, setting: vm.yaml}
  - {id: grouping, manual_control: kept by hand}
secrets: [{id: MODELKEY, reference: vault, fetched_by: proxy, owner: platform, rotation: monthly}]
observations:
  - {id: apply, claim: converges, point: apply, observed_by: ci}
  - {id: drift, claim: noticed, point: drift, observed_by: ci}
  - {id: secrets, claim: absent, point: no-secrets, observed_by: ci}
`,
	Recovery: `scope: staging
approver: bea
known_good: abc0
triggers: [{id: outage, fault: lost, expected: stops, restore: redeploy, checks: [tool], owner: platform, objective: 5m, observed_by: ci}]
promotion:
  - {id: canary, point: canary, observed_by: ci}
  - {id: authorisation, point: acl, observed_by: ci}
  - {id: egress, point: firewall, observed_by: ci}
  - {id: audit, point: audit, observed_by: ci}
  - {id: rollback, point: drill.outage, observed_by: ci}
  - {id: service-objective, point: slo, observed_by: ci}
on_failure: stop
non_claims: [night time]
`,
}

var outsidePoints = strings.Fields("acl firewall reply listed scope audit escape apply drift no-secrets canary slo")

type rig struct {
	*testing.T
	dir                      string
	host, observer, reviewer ed25519.PrivateKey
	trust                    proof.Trust
	site                     *statedir.Dir
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey() ed25519.PrivateKey {
	_, key, _ := ed25519.GenerateKey(nil)
	return key
}

// newRig returns the packet reviewed, and with no observation.
func newRig(t *testing.T) *rig {
	site := sharedSite
	r := &rig{T: t, dir: t.TempDir(), site: site, host: site.Store.SigningKey(), observer: newKey(), reviewer: newKey()}
	for role, key := range map[string]ed25519.PrivateKey{"host here": r.host, "observer ci": r.observer, "reviewer bea": r.reviewer} {
		r.trust = append(r.trust, must(proof.ParseTrust([]byte(role+" "+proof.EncodeKey(key.Public().(ed25519.PublicKey)))))...)
	}
	r.put(outside)
	basis := r.load().Binding().Basis
	for _, k := range kinds {
		text := r.text(k.name) + "basis:\n"
		for _, a := range k.aspects {
			text += fmt.Sprintf("  %s: %q\n", a, basis[a])
		}
		r.write(k.file(), text)
	}
	r.signAnswers()
	return r
}

// sites are slow to make, and packets with ids of their own can share one.
var sharedSite *statedir.Dir

func TestMain(m *testing.M) {
	home := must(os.MkdirTemp("", "packet-test-"))
	sharedSite = openSite(home)
	status := m.Run()
	_ = sharedSite.Close()
	_ = os.RemoveAll(home)
	os.Exit(status)
}

func openSite(home string) *statedir.Dir {
	return &statedir.Dir{Home: home, Store: must(store.OpenAt(home, ""))}
}

// signAnswers is a review that leaves the files as they are spelled.
func (r *rig) signAnswers() {
	p := r.load()
	signed := review{must(p.signature(r.reviewer)), map[string]string{}}
	for _, k := range kinds {
		signed.Answers[k.name] = p.answers(k)
	}
	_, _, err := p.add("review", r.reviewer, reviewType, signed)
	must(0, err)
}

func (r *rig) review() {
	_, _, err := r.load().Review(r.reviewer, nil)
	must(0, err)
}

func (r *rig) decide(verdict string, points ...string) error {
	_, _, err := r.load().Decide(r.reviewer, verdict, "as agreed", points)
	return err
}

// prove brings the packet to recovery-proven.
func (r *rig) prove() {
	r.receive(r.drilled())
	must(0, r.decide(Accept))
}

func (r *rig) put(records map[string]string) {
	for name, text := range records {
		if name == Boundary {
			text += "packet: " + rand.Text() + "\n"
		}
		r.write(name+".yaml", "workload: helper\nrevision: 7\nreviewer: bea\ndate: 2026-01-31\nevidence_level: design\n"+text)
	}
}

func (r *rig) write(name, text string) {
	if err := os.WriteFile(filepath.Join(r.dir, name), []byte(text), 0o600); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) text(record string) string {
	return string(must(os.ReadFile(filepath.Join(r.dir, record+".yaml"))))
}

func (r *rig) edit(record, old, next string) {
	r.Helper()
	if !strings.Contains(r.text(record), old) {
		r.Fatalf("%s has no %q", record, old)
	}
	r.write(record+".yaml", strings.Replace(r.text(record), old, next, 1))
}

func (r *rig) load() *Packet { return must(Load(r.dir, r.site, r.trust)) }

func (r *rig) check() *Result { return r.load().Check() }

// A foreign is a test result as another system would write it.
type foreign struct {
	key            ed25519.PrivateKey
	notes          map[string]any
	passed, failed []string
	result         string
}

func (r *rig) foreign() *foreign {
	f := &foreign{key: r.observer, result: "PASSED", notes: map[string]any{"time": time.Now().Format(time.RFC3339Nano), "identity": "agent", "scope": "staging", "layer": "vm", "dry_run": false}}
	for _, point := range outsidePoints {
		f.passed = append(f.passed, point+":allowed", point+":refused: from inside")
	}
	return f
}

// drilled adds a drill, with its approval.
func (r *rig) drilled() *foreign {
	p := r.load()
	digest, err := p.Approve(must(p.Plan(nil)), r.reviewer)
	f := r.foreign()
	f.notes["plan"], f.notes["seconds"] = must(digest, err), 60
	for _, test := range []string{"allowed: before tool", "refused: before tool", "refused: fault", "allowed: after tool", "refused: after tool"} {
		f.passed = append(f.passed, "drill.outage:"+test)
	}
	return f
}

// sign completes the template, and spells the envelope otherwise than Cordon does.
func (r *rig) sign(f *foreign) []byte {
	var statement map[string]any
	must(0, json.Unmarshal(must(r.load().Template()), &statement))
	predicate := statement["predicate"].(map[string]any)
	predicate["result"], predicate["passedTests"], predicate["failedTests"] = f.result, f.passed, f.failed
	for key, value := range f.notes {
		predicate["configuration"].([]any)[0].(map[string]any)["annotations"].(map[string]any)[key] = value
	}
	payload := must(json.MarshalIndent(statement, "", " "))
	const kind = "application/vnd.in-toto+json"
	signature := ed25519.Sign(f.key, fmt.Appendf(nil, "DSSEv1 %d %s %d %s", len(kind), kind, len(payload), payload))
	return must(json.MarshalIndent(map[string]any{"payloadType": kind, "payload": payload, "signatures": []any{map[string]any{"sig": base64.RawURLEncoding.EncodeToString(signature)}}}, "", " "))
}

func (r *rig) receive(f *foreign) { must(r.load().keep("ci", certify.EnvelopeIn(r.sign(f)))) }

// summary has a letter for each gate's design, then for each one's runtime.
func (r *Result) summary() (design, runtime string) {
	for _, g := range r.Gates {
		design, runtime = design+string(g.Design[0]), runtime+string(g.Runtime[0])
	}
	return design, runtime
}

func (r *rig) gatesAre(design, runtime string) *Result {
	r.Helper()
	result := r.check()
	if d, u := result.summary(); d != design || u != runtime {
		r.Errorf("the gates are %s %s, want %s %s: %s", d, u, design, runtime, must(json.Marshal(result)))
	}
	return result
}

func passing(id string) certify.Check {
	return certify.Check{ID: id, Attempts: []certify.Attempt{{Allowed: true, Made: true, Arrived: true}, {Made: true, Control: true}}}
}
