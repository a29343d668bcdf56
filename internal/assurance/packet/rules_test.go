package packet

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
)

// Each case breaks one rule in a packet that passes.
var designCases = []struct{ rule, record, old, next, says string }{
	{"header", Placement, "reviewer: bea", "reviewer: TODO", "reviewer: unanswered"},
	{"header", Recovery, "revision: 7", "revision: 8", "differs"},
	{"current", Capability, "  policy: \"", "  policy: \"0", "reopened by a change of policy"},
	{"signed", Boundary, "task: Answers tickets", "task: Deletes tickets", "reopened by an edit"},
	{"B1", Boundary, "task: Answers tickets", "task: x", "task: unanswered"},
	{"no-values", Desired, "reference: vault", "reference: AKIA" + "MADEUPMADEUPMADE", "an AWS key"},
	{"B1", Boundary, "risk_tier: low", "risk_tier:", "risk_tier: unanswered"},
	{"B1", Boundary, "non_claims: [accuracy]", "non_claims: ['?']", "non_claims"},
	{"B2", Boundary, "kind: audit", "kind: data", "kind audit"},
	{"B2", Boundary, ", owner: vendor", "", "owner: unanswered"},
	{"B3", Boundary, "zone: da", "zone: nowhere", "not under zones"},
	{"B3", Boundary, "zone: da", "zone: se", "no crossing"},
	{"B3", Boundary, "direction: output", "direction: input", "no output"},
	{"B4", Boundary, "authority: role, ", "", "crossings[read].authority"},
	{"B4", Boundary, "observation: a packet, ", "", "crossings[net].observation"},
	{"B4", Boundary, "from: ex, to: pr", "from: elsewhere, to: pr", "not under zones"},
	{"B5", Boundary, "decision: deny", "decision: allow", "no crossing is denied"},
	{"C1", Capability, "justification: to answer, ", "", "tools[reply].justification"},
	{"C1", Capability, "schema: v3, ", "", "tools[reply].schema"},
	{"C1", Capability, "scope: own ticket, ", "", "tools[reply].scope"},
	{"C1", Capability, "approval: always, ", "", "tools[reply].approval"},
	{"C2", Capability, "id: unknown", "id: other", `no row "unknown"`},
	{"C2", Capability, "expected: refused, ", "", "refusals[denied].expected"},
	{"C3", Capability, "approval: always", "approval: never", "unattended_because"},
	{"C4", Capability, "credential_custody: a proxy", "", "credential_custody"},
	{"P1", Placement, "enforced_by: hypervisor", "enforced_by: Realm", "contains nothing"},
	{"P1", Placement, "grouping: {name: realm, members: [helper], rationale: one team}", "", "grouping.members"},
	{"P2", Placement, ", tradeoff: shares a kernel", "", "tradeoff"},
	{"P2", Placement, "[{id: container, tradeoff: shares a kernel}]", "", "no alternative"},
	{"P3", Placement, "point: escape, ", "", "properties[memory].point"},
	{"P3", Placement, "mechanism: paging, ", "", "properties[memory].mechanism"},
	{"P3", Placement, "boundary: vm", "boundary: host", "at the layer host"},
	{"P4", Placement, "[side channels]", "[]", "residual_risks"},
	{"D1", Desired, "id: tool.reply", "id: tool.other", `no row "tool.reply"`},
	{"D1", Desired, ", manual_control: kept by hand", "", "neither a setting"},
	{"D2", Desired, ", rotation: monthly", "", "secrets[MODELKEY].rotation"},
	{"D3", Desired, "rollback_target: abc0", "", "rollback_target"},
	{"D4", Desired, `, digest: "sha256:` + strings.Repeat("a", 64) + `"`, "", "neither a path nor a digest"},
	{"D5", Desired, "id: drift", "id: other", `no row "drift"`},
	{"R1", Recovery, "restore: redeploy, ", "", "triggers[outage].restore"},
	{"R1", Recovery, "checks: [tool], ", "", "triggers[outage].checks"},
	{"R1", Recovery, "expected: stops, ", "", "triggers[outage].expected"},
	{"R1", Recovery, "objective: 5m, ", "", "objective: unanswered"},
	{"R2", Recovery, "known_good: abc0", "", "known_good"},
}

func TestEachDesignRule(t *testing.T) {
	if r := newRig(t).gatesAre("PPPPP", "NNNNN"); !slices.Equal(r.Claims, []string{"design-reviewed"}) {
		t.Error(r.Claims)
	}
	for _, c := range designCases {
		r := newRig(t)
		r.edit(c.record, c.old, c.next)
		result := r.check()
		g := result.gate(c.record)
		if g.Design != certify.Fail || len(result.Claims) > 0 || !slices.ContainsFunc(g.Findings, func(f Finding) bool {
			return f.Rule == c.rule && f.Line > 0 && f.File == c.record+".yaml" && strings.Contains(f.String(), c.says)
		}) {
			t.Errorf("%s, without %q: %v", c.rule, c.old, g.Findings)
		}
	}
}

func without(test string) func(*rig, *foreign) {
	return func(_ *rig, f *foreign) {
		f.passed = slices.DeleteFunc(f.passed, func(name string) bool { return strings.HasPrefix(name, test) })
	}
}

func failing(test string) func(*rig, *foreign) {
	return func(r *rig, f *foreign) {
		without(test)(r, f)
		f.failed, f.result = append(f.failed, test), "FAILED"
	}
}

func noting(key string, value any) func(*rig, *foreign) {
	return func(_ *rig, f *foreign) { f.notes[key] = value }
}

var runtimeCases = []struct {
	rule, runtime, says string
	change              func(*rig, *foreign)
}{
	{"B6", "NPPPP", "an allowed attempt and a refused one", without("acl:refused")},
	{"B6", "NPPPP", "an allowed attempt and a refused one", without("acl:allowed")},
	{"B6", "FPPPP", "it got through", failing("acl:refused")},
	{"B6", "NPPPP", "typed status counts for nothing", func(r *rig, f *foreign) {
		without("acl:")(r, f)
		r.edit(Boundary, "point: acl,", "point: acl, status: PASS,")
	}},
	{"B6", "NPPPP", "to be observed by other", func(r *rig, _ *foreign) { r.edit(Boundary, "acl, observed_by: ci", "acl, observed_by: other") }},
	{"B6", "NNNNN", "dry run", noting("dry_run", true)},
	{"B6", "NNNNN", "not tried", func(_ *rig, f *foreign) { f.result = "FAILED" }},
	{"B6", "NNNNN", "not tried", func(_ *rig, f *foreign) { f.failed, f.result = []string{"acl:refused:misspelt"}, "FAILED" }},
	{"B6", "NPPPP", "only for its trigger", func(r *rig, _ *foreign) { r.edit(Boundary, "point: acl", "point: drill.outage") }},
	{"failures", "FPPPP", "it got through", func(r *rig, f *foreign) {
		failing("reply:refused")(r, f)
		r.edit(Capability, "point: reply", "point: scope")
	}},
	{"R5", "PPPPP", "only of rollback", func(r *rig, _ *foreign) { r.edit(Recovery, "point: canary, observed_by: ci", "point: drill.outage") }},
	{"C5", "PFPPP", "did not arrive", failing("reply:allowed")},
	{"C6", "PFPPP", "it got through", failing("listed:refused")},
	{"C6", "PNPPP", "no receipt", without("scope:")},
	{"C7", "PFPPP", "it got through", failing("audit:refused")},
	{"P5", "PPNPP", "says nothing of vm", noting("layer", "sandbox")},
	{"P5", "PPFPP", "it got through", failing("escape:refused")},
	{"P5", "PPNPP", "no enforcement of its own", func(r *rig, f *foreign) {
		f.notes["layer"] = "shared-process"
		r.edit(Placement, "layer: vm", "layer: shared-process")
		r.edit(Placement, "boundary: vm", "boundary: shared-process")
	}},
	{"D6", "PPPNP", "no receipt", without("apply:")},
	{"D6", "PPPFP", "it got through", failing("drift:refused")},
	{"D6", "PPPFP", "it got through", failing("no-secrets:refused")},
	{"R3", "PPPPF", "it got through", failing("drill.outage:refused: fault")},
	{"R3", "PPPPN", "no refusal", without("drill.outage:refused: fault")},
	{"R3", "PPPPN", "both before and after", without("drill.outage:refused: after")},
	{"R3", "PPPPN", "no approval", noting("plan", "")},
	{"R3", "PPPPN", "no approval beforehand", noting("time", time.Now().Add(-time.Hour).Format(time.RFC3339))},
	{"R3", "PPPPN", "no measured time", noting("seconds", 0)},
	{"R3", "PPPPN", "were changed", func(r *rig, _ *foreign) { r.edit(Recovery, "objective: 5m", "objective: 1h") }},
	{"R3", "PPPPN", "no such row", func(_ *rig, f *foreign) { f.passed = append(f.passed, "drill.dropped:refused: fault") }},
	{"R4", "PPPPF", "the objective is 300 s", noting("seconds", 301)},
	{"R5", "PPPPP", "no receipt", without("canary:")},
	{"R5", "PPPPP", "it got through", failing("slo:refused")},
	{"R5", "PPPPP", "another kind", func(r *rig, _ *foreign) { r.edit(Recovery, "point: slo", "point: acl") }},
}

func TestEachRuntimeRule(t *testing.T) {
	r := newRig(t)
	r.receive(r.drilled())
	if row := r.gatesAre("PPPPP", "PPPPN").gate(Recovery).Rows[0]; row.Rule != "R6" {
		t.Errorf("with no decision: %+v", row)
	}
	must(0, r.decide(Accept))
	if claims := r.gatesAre("PPPPP", "PPPPP").Claims; len(claims) != 3 {
		t.Errorf("unsigned, it has %v", claims)
	}
	must(r.load().Sign(r.reviewer))
	if result := r.check(); len(result.Claims) != 4 || result.SignedBy != "bea" || !result.Sound() {
		t.Errorf("%+v", result)
	}
	for _, c := range runtimeCases {
		r := newRig(t)
		f := r.drilled()
		c.change(r, f)
		r.signAnswers()
		r.receive(f)
		_ = r.decide(Accept) // if there is a drill to accept
		must(r.load().Sign(r.reviewer))
		result := r.gatesAre("PPPPP", c.runtime)
		rows := result.Promotion
		for _, g := range result.Gates {
			rows = append(rows, g.Rows...)
		}
		if len(result.Claims) == 4 || !slices.ContainsFunc(rows, func(row Row) bool { return row.Rule == c.rule && strings.Contains(row.Detail, c.says) }) {
			t.Errorf("%s, %s: %v %+v", c.rule, c.says, result.Claims, rows)
		}
	}
}

func TestTheManualHasEachRule(t *testing.T) {
	tested := []string{"facts", "receipts", "R6"} // by tests of their own
	for _, c := range designCases {
		tested = append(tested, c.rule)
	}
	for _, c := range runtimeCases {
		tested = append(tested, c.rule)
	}
	var documented []string
	for _, match := range regexp.MustCompile("(?m)^\\| `([A-Z][0-9]|header|current|facts|failures|receipts|signed|no-values)` \\|").FindAllStringSubmatch(string(must(os.ReadFile("../../../docs/packet.md"))), -1) {
		documented = append(documented, match[1])
	}
	slices.Sort(tested)
	if !slices.Equal(slices.Compact(tested), slices.Sorted(slices.Values(documented))) {
		t.Errorf("tested: %v\ndocumented: %v", tested, documented)
	}
}
