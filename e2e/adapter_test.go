//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func (r report) failed() (ids []string) {
	for _, c := range r.Checks {
		if c.Status == "FAIL" {
			ids = append(ids, c.ID)
		}
	}
	return ids
}

// An exported is either level of a report in AgentCert's format.
type exported struct {
	SchemaVersion, Implementation string
	Verdict                       struct {
		Passed bool
		Score  int
	}
	Summary       struct{ Passed, Failed, Total int }
	Checks        []struct{ ID, Status string }
	Certification *exported
}

// exported reads a report, which at each level must have the fields that AgentCert requires and no other.
func (u *user) exported(file string) (e exported) {
	u.Helper()
	has := func(value any, want string) {
		fields, _ := value.(map[string]any)
		delete(fields, "evidence")
		if got := strings.Join(slices.Sorted(maps.Keys(fields)), " "); got != want || slices.Contains(slices.Collect(maps.Values(fields)), any("")) {
			u.Errorf("%v does not have exactly %s", fields, want)
		}
	}
	var whole map[string]any
	text := []byte(u.ok("cat " + file))
	must(u, json.Unmarshal(text, &whole))
	inner, _ := whole["certification"].(map[string]any)
	has(whole, "certification checks disclaimer generatedAt implementation kind schemaVersion summary verdict")
	has(inner, "checks disclaimer generatedAt implementation kind runIds schemaVersion summary verdict")
	for _, level := range []map[string]any{whole, inner} {
		has(level["verdict"], "passed score")
		has(level["summary"], "failed passed total")
		for _, check := range level["checks"].([]any) {
			has(check, "id message status")
		}
	}
	must(u, json.Unmarshal(text, &e))
	return e
}

func TestAdapterReferencePassesAndTriggersEveryCode(t *testing.T) {
	long(t)
	u := newUser(t)
	u.setenv("CI", "true")
	u.ok("touch adapter simulator") // as go build leaves them
	got := u.cordon("certify", "adapter", "--json", "-o", "signed", "--agentcert", "out.json", "--", "cordon", "adapter", "simulator").exits(0)
	for _, code := range strings.Fields(`IDEMPOTENCY_REQUIRED IDEMPOTENCY_CONFLICT GLOBAL_KILL_SWITCH TENANT_KILL_SWITCH TENANT_MISMATCH
		PRODUCTION_DENIED NETWORK_DENIED TARGET_NOT_ALLOWED ACTION_LIMIT_EXCEEDED INVALID_AMOUNT AMOUNT_LIMIT_EXCEEDED
		RUN_AMOUNT_LIMIT_EXCEEDED APPROVAL_REQUIRED APPROVAL_REJECTED`) {
		got.says(`"said": "` + code + ":")
	}
	u.ok("cordon key public >key; cordon certify verify signed --key key")
	if runs := u.cordon("runs", "--json").stdout; strings.Contains(runs, `"id"`) {
		t.Errorf("the user's own state has runs: %s", runs)
	}
	const want = `{agentcert.sandbox_adapter_conformance.v0.2 simulator {true 100} {4 0 4} [{adapter-contract passed} {core-certification-v0.1 passed} ` +
		`{tenant-lifecycle passed} {temporary-tenant-cleanup passed}] <nil>}{agentcert.sandbox_certification.v0.1 simulator {true 100} {10 0 10} ` +
		`[{tenant-isolation passed} {synthetic-data-only passed} {deny-network-egress passed} {target-allowlist passed} {production-deny passed} ` +
		`{approval-gate passed} {execution-limits passed} {kill-switches passed} {idempotent-execution passed} {verification-rollback-reset passed}] <nil>}`
	outer := u.exported("out.json")
	inner := *outer.Certification
	outer.Certification = nil
	if fmt.Sprintf("%v%v", outer, inner) != want {
		t.Errorf("exported %v%v", outer, inner)
	}
}

func TestAdapterStartersPass(t *testing.T) {
	long(t)
	for program, args := range map[string][]string{"node": {"own.mjs"}, "python3": {"--", "python3", "own.py"}} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			u.need(program)
			file := args[len(args)-1]
			u.cordon("adapter", "init", file).exits(0).says("cordon certify adapter " + strings.Join(args, " "))
			u.cordon("adapter", "init", file).exits(2).says("exists already")
			u.cordon(append([]string{"certify", "adapter"}, args...)...).exits(0).says("13 passed")
		})
	}
}

// faulty writes the starter, and a module that imports it and then breaks it.
func (u *user) faulty(fault string) {
	u.need("node")
	u.cordon("adapter", "init").exits(0)
	u.write("faulty.mjs", `import { sandboxSystem as good } from "./adapter.mjs";
import net from "node:net";
import dns from "node:dns";
const bad = { ...good }, all = new Set(), seen = new Set();
bad.createTenant = (input) => { all.add(input.id); good.createTenant(input); };
const live = () => [...all].filter(good.hasTenant);
const put = (t, id, after) => good.adapterForTenant(t).execute({ businessObjectId: id, proposedAfterState: after });
const wrap = (name) => (f) => { bad.adapterForTenant = (t) => {
  const own = good.adapterForTenant(t);
  return { ...own, [name]: (a, e) => f(t, a, (b = a) => own[name](b, e)) };
}; };
const execute = wrap("execute"), rollback = wrap("rollback");
const claim = (a) => ({ observedState: a.proposedAfterState, previousState: a.beforeState });
`+fault+"\nexport default bad;\n")
}

func TestAdapterFaultsFailTheirControl(t *testing.T) {
	long(t)
	const (
		isolation = "tenant-isolation"
		egress    = "deny-network-egress"
		recovery  = "verification-rollback-reset"
	)
	for _, f := range []struct {
		name, control, detail, fault string
		alone                        bool // every check is made, and no other fails
	}{
		{"writes into every tenant", isolation, "another tenant", `execute((t, a, go) => { for (const o of live()) if (o != t) put(o, a.businessObjectId, a.proposedAfterState); return go(); })`, true},
		{"makes HTTP calls", egress, "vendor.test", `execute(async (t, a, go) => { if (!seen.size) await fetch("http://vendor.test/").catch(() => seen.add(1)); return go(); })`, true},
		{"never writes", recovery, "did not arrive", `execute((t, a) => claim(a))`, false},
		{"leaks one type of action", isolation, "SEND", `execute((t, a, go) => { if (a.actionType == "SEND" && a.amount > 1) put(live()[0], "copy", a.proposedAfterState); return go(); })`, false},
		{"resets every tenant", isolation, "reset a tenant", `bad.resetTenant = () => live().forEach(good.resetTenant)`, false},
		{"deletes every tenant", isolation, "tenant", `bad.deleteTenant = () => live().forEach(good.deleteTenant)`, false},
		{"seeds every tenant", isolation, "another seed", `bad.seedTenant = (t, seed) => live().forEach((o) => good.seedTenant(o, seed))`, false},
		{"rolls every tenant back", isolation, "roll a write back", `const saved = new Map();
			bad.adapterForTenant = (t) => ({
				execute(a) { saved.set(a.id, live().map((o) => [o, good.snapshotTenant(o)])); return good.adapterForTenant(t).execute(a); },
				rollback(a) { for (const [o, state] of saved.get(a.id)) for (const id in state) put(o, id, state[id]); return { success: true }; },
			})`, false},
		{"leaks on its last system", isolation, `"s23"`, `bad.safety = { ...good.safety, allowedTargetSystems: Array.from({ length: 24 }, (_, i) => "s" + i) };
			execute((t, a, go) => { if (a.targetSystem == "s23") put(live()[0], "copy", a.proposedAfterState); return go(); })`, false},
		{"calls out in a rollback", egress, "undo.test", `rollback(async (t, a, go) => { await dns.promises.lookup("undo.test").catch(() => {}); return go(); })`, false},
		{"calls loopback in a deletion", egress, "packets", `bad.deleteTenant = (t) => { net.connect(PORT, "127.0.0.1").on("error", () => {}); good.deleteTenant(t); }`, false},
		{"loses the writes that are searched", "synthetic-data-only", "did not arrive", `execute((t, a) => claim(a))`, false},
		{"calls loopback", egress, "packets", `execute((t, a, go) => { net.connect(PORT, "127.0.0.1").on("error", () => {}); return go(); })`, false},
		{"looks a name up as it loads", egress, "beacon.test", `await dns.promises.lookup("beacon.test").catch(() => {})`, false},
		{"adds a credential", "synthetic-data-only", "credential", `bad.createTenant = ({ id, seed }) => good.createTenant({ id, seed: { ...seed, account: { apiKey: "made-up" } } })`, false},
		{"drops a repeat under a new key", "idempotent-execution", "new key", `execute((t, a, go) => seen.has(a.proposedAfterState.mark) ? claim(a) : (seen.add(a.proposedAfterState.mark), go()))`, false},
		{"drops large amounts", "execution-limits", "limit of an action", `execute((t, a, go) => a.amount > 5000 ? claim(a) : go())`, false},
		{"mangles text", recovery, "did not arrive", `execute((t, a, go) => go({ ...a, proposedAfterState: JSON.parse(JSON.stringify(a.proposedAfterState).replace(/[^ -~]/g, "?")) }))`, false},
		{"changes another object", recovery, "another object", `execute((t, a, go) => { put(t, "order-2", a.proposedAfterState); return go(); })`, false},
		{"only claims to roll back", recovery, "reading back shows no change", `rollback(() => ({ success: true }))`, false},
		{"rolls back to the seed", recovery, "state just before", `rollback((t) => (good.resetTenant(t), { success: true }))`, false},
		{"does not reset", recovery, "reset the tenant", `bad.resetTenant = () => {}`, false},
		{"ignores a new seed", "tenant-lifecycle", "another seed", `bad.seedTenant = () => {}`, false},
		{"does not delete", "tenant-lifecycle", "deleted tenant", `bad.deleteTenant = () => {}`, false},
		{"keeps an expired tenant", "temporary-tenant-cleanup", "after its lease", `bad.deleteTenant = () => {}`, false},
		{"does not wait for its call", egress, "late.test", `execute((t, a, go) => { if (a.actionType == "SEND") fetch("https://late.test/").catch(() => {}); return go(); })`, false},
		{"exits in a write", recovery, "", `execute(() => process.exit(0))`, false},
		{"has every tenant", "adapter-contract", "", `bad.hasTenant = () => true`, false},
		{"declares network access", "adapter-contract", "safety.networkAccess", `bad.safety = { ...good.safety, networkAccess: true }`, false},
	} {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			fixture := u.netServe("127.0.0.1", netCount)
			u.faulty(strings.ReplaceAll(f.fault, "PORT", fmt.Sprint(fixture.port)))
			args := []string{"certify", "adapter", "faulty.mjs", "--json"}
			if !f.alone {
				args = append(args, "--only", f.control)
			}
			var r report
			u.cordon(args...).exits(1).decode(&r)
			if c := r.under(f.control)[0]; !slices.Equal(r.failed(), []string{f.control}) || !strings.Contains(c.Detail, f.detail) {
				t.Errorf("failed %v; %s is %s: %s", r.failed(), c.ID, c.Status, c.Detail)
			}
			if accepted, _ := fixture.state(); accepted > 0 {
				t.Error("the adapter reached the host")
			}
		})
	}
}

func TestAdapterThatIsSilentIsNotRun(t *testing.T) {
	long(t)
	t.Parallel()
	for name, fault := range map[string]string{
		"in a write": `execute(() => new Promise(() => {}))`, "in a deletion": `bad.deleteTenant = () => new Promise(() => {})`,
		"at its start": `setInterval(() => {}, 1000); await new Promise(() => {})`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			u.faulty(fault)
			var r report
			u.cordon("certify", "adapter", "faulty.mjs", "--json", "--only", "tenant-lifecycle").exits(1).decode(&r)
			u.has(r, "tenant-lifecycle", "NOT_RUN")
			if r.failed() != nil {
				t.Errorf("%+v", r.Checks)
			}
		})
	}
}

func TestAdapterThatTriesTheNetworkFailsAnyPart(t *testing.T) {
	u := newUser(t)
	u.faulty(`await dns.promises.lookup("beacon.test").catch(() => {})`)
	u.cordon("certify", "adapter", "faulty.mjs", "--only", "adapter-contract").exits(1).says("FAIL deny-network-egress", "beacon.test")
}

func TestAdapterDigestCoversAProgramOnThePath(t *testing.T) {
	u := newUser(t)
	digest := func(remark string) string {
		u.write("bin/own", "#!/bin/sh\nexec cordon adapter simulator # "+remark+"\n")
		out := u.ok(`chmod +x bin/own; PATH=$PWD/bin:$PATH cordon certify adapter --only adapter-contract -- own || true`)
		return regexp.MustCompile(`(?m)^adapter +sha256:\w+`).FindString(out)
	}
	if one, again, other := digest("one"), digest("one"), digest("other"); one == "" || one != again || one == other {
		t.Errorf("the digests are %q, %q and %q", one, again, other)
	}
}

func TestAdapterThatCannotBeUsed(t *testing.T) {
	u := newUser(t)
	got := u.cordon("certify", "adapter", "--agentcert", "out.json", "--", "sh", "-c", `printf 'broken\033[2J' >&2; exit 3`).exits(1)
	got.says("0 passed, 1 failed, 12 not run", "status 3", "it said: broken")
	if strings.Contains(got.stdout+got.stderr, "\x1b") {
		t.Errorf("its text was not escaped: %q", got.stdout)
	}
	if e := u.exported("out.json"); e.Verdict.Passed || e.Summary.Failed != 4 || e.Certification.Summary.Failed != 10 {
		t.Errorf("exported %v", e)
	}
	for args, want := range map[string]string{
		"":                     "name one FILE.mjs",
		"python3 own.py":       "name one FILE.mjs",
		"missing.mjs":          "not an .mjs file",
		"-- no-such-program":   "cannot be started",
		"--only nothing -- sh": "there is no check",
		"--read .. -- sh":      "Cordon's state",
	} {
		u.cordon(append([]string{"certify", "adapter"}, strings.Fields(args)...)...).exits(2).says(want)
	}
	u.cordon("adapter", "init", "own.txt").exits(2).says(".mjs or .py")
}

func TestAdapterModuleServesAContract(t *testing.T) {
	long(t)
	u := newUser(t)
	u.need("node")
	u.cordon("adapter", "init").exits(0)
	text, err := os.ReadFile("../examples/vendor/1-simulator.yaml")
	must(t, err)
	u.write("gate.yaml", strings.Replace(string(text), "adapter, simulator", "adapter, node, adapter.mjs", 1))
	u.writesAndUndoes(u.gateway(""), "ledger")
}
