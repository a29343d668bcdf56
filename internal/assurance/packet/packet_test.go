package packet

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v3"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
)

func TestForgedForeignAndOutdatedReceiptsAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		reason string
		make   func(*rig) []byte
	}{
		"an unknown key":   {Forged, func(r *rig) []byte { f := r.foreign(); f.key = newKey(); return r.sign(f) }},
		"a key of no role": {Forged, func(r *rig) []byte { f := r.foreign(); f.key = r.reviewer; return r.sign(f) }},
		"not JSON":         {Forged, func(*rig) []byte { return []byte("PASS") }},
		"no identity":      {Forged, func(r *rig) []byte { f := r.foreign(); f.notes["identity"] = ""; return r.sign(f) }},
		"a later day":      {Forged, func(r *rig) []byte { f := r.foreign(); f.notes["time"] = "2999-01-01T00:00:00Z"; return r.sign(f) }},
		"another subject":  {Forged, func(r *rig) []byte { f := r.foreign(); f.notes["revision"] = "8"; return r.sign(f) }},
		"a changed payload": {Forged, func(r *rig) []byte {
			var good, bad map[string]any
			f := r.foreign()
			_ = json.Unmarshal(r.sign(f), &good)
			f.notes["scope"] = "production"
			_ = json.Unmarshal(r.sign(f), &bad)
			good["payload"] = bad["payload"]
			return must(json.Marshal(good))
		}},
		"an observer as the host": {Forged, func(r *rig) []byte {
			return must(proof.Sign(r.observer, probeType, nil, probeReceipt{r.load().Binding(), "x", &certify.Report{Checks: []certify.Check{passing("acl")}}}))
		}},
		"another workload": {Foreign, func(r *rig) []byte {
			defer r.edit(Boundary, "workload: other", "workload: helper")
			r.edit(Boundary, "workload: helper", "workload: other")
			return r.sign(r.foreign())
		}},
		"an earlier revision": {Outdated, func(r *rig) []byte {
			defer r.edit(Boundary, "revision: 6", "revision: 7")
			r.edit(Boundary, "revision: 7", "revision: 6")
			return r.sign(r.foreign())
		}},
	} {
		r := newRig(t)
		data := c.make(r)
		r.write("theirs", string(data))
		if _, err := r.load().Import(r.dir + "/theirs"); err == nil || !strings.Contains(err.Error(), c.reason) || len(r.load().receipts) > 1 {
			t.Errorf("%s is imported: %v", name, err)
		}
		r.write("receipts/by-hand", string(data))
		runtime := map[bool]string{true: "NNNNN", false: "FFFFF"}[c.reason == Outdated]
		if name == "an observer as the host" { // a probe speaks for no drill
			runtime = "FFFFN"
		}
		if result := r.gatesAre("PPPPP", runtime); len(result.Refused) != 1 || result.Refused[0].Reason != c.reason || result.Intact() != (c.reason == Outdated) {
			t.Errorf("%s: %v", name, result.Refused)
		}
	}
	r := newRig(t)
	r.write("theirs", "\uFEFF"+strings.ReplaceAll(string(r.sign(r.foreign())), "\n", "\r\n"))
	must(r.load().Import(r.dir + "/theirs"))
	r.gatesAre("PPPPP", "PPPPN")
	later := r.foreign()
	failing("escape:refused")(r, later)
	r.receive(later)
	r.gatesAre("PPPPP", "PPFPN")
	r.edit(Desired, "runtime: r1", "runtime: r2")
	if _, err := r.load().Import(r.dir + "/theirs"); err == nil || !strings.Contains(err.Error(), "change of runtime") {
		t.Error(err)
	}
}

func TestAChangeReopensOnlyItsGates(t *testing.T) {
	for _, c := range [][3]string{
		{"permission: p1", "permission: p2", "FFPFF"}, {"policy_revision: abc1", "policy_revision: abc2", "PFPFF"},
		{"runtime: r1", "runtime: r2", "PPFFF"}, {"provider: v1", "provider: v2", "FFPFF"}, {"sha256:a", "sha256:b", "FFFFF"},
	} {
		r := newRig(t)
		r.prove()
		must(r.load().Sign(r.reviewer))
		r.edit(Desired, c[0], c[1])
		if result := r.gatesAre(c[2], strings.ReplaceAll(c[2], "F", "N")); result.SignedBy != "" {
			t.Errorf("%s: the signature still counts", c[1])
		}
	}
}

const governing = `version: 1
name: helper
limits: {time: 5m}
network: {allow: [docs.test], resolve: {docs.test: 192.0.2.1}}
secrets: {KEY: {from: "env:KEY", hosts: [docs.test]}}
targets: {shop: {http: {url: "https://shop.test"}, environment: sandbox}}
tools: {pay: {target: shop, request: POST /pay, why: It pays, allow: "1 < 2"}}
`

// governed returns a packet from init, with each question answered.
func governed(t *testing.T) *rig {
	r := newRig(t)
	r.dir = t.TempDir()
	r.write("cordon.yaml", governing)
	r.write("agent", "code")
	r.init()
	r.gatesAre("FFFFF", "NNNNN")
	for _, k := range kinds {
		r.write(k.file(), regexp.MustCompile(`(?m)^ *\w+: # .*$`).ReplaceAllStringFunc(r.text(k.name), func(line string) string {
			key, question, _ := strings.Cut(line, ": # ")
			if answer, ok := map[string]string{"risk_tier": "low", "objective": "1m", "date": "", "digest": "", "path": "agent", "permission": "", "runtime": "", "provider": "", "point": ""}[strings.TrimSpace(key)]; ok {
				return key + ": " + answer
			} else if strings.Contains(question, "(a list)") {
				return key + ": ['my \"' ]"
			}
			return key + ": 'my answer: #" + strings.TrimSpace(key) + "' # my comment"
		}))
	}
	r.review()
	r.gatesAre("PPPPP", "NNNNN")
	return r
}

func (r *rig) init() []string {
	return must(must(Draft(r.dir, must(contractfile.Load(r.dir+"/cordon.yaml", r.dir)), "")).Save())
}

// observe stands in for probe.
func (r *rig) observe(change func(*certify.Report)) {
	p := r.load()
	report := &certify.Report{Binary: p.Binary, Kernel: p.Kernel, Ended: time.Now()}
	for _, g := range p.Check().Gates[:4] {
		for _, row := range g.Rows {
			report.Checks = append(report.Checks, passing(row.Point))
		}
	}
	change(report)
	_, _, err := p.add("probe", r.host, probeType, probeReceipt{p.Binding(), "uid 1", report})
	must(0, err)
}

func TestAContractsChangeReopensOnlyItsGates(t *testing.T) {
	for _, c := range [][3]string{
		{"[docs.test], resolve", "[docs.test, more.test], resolve", "FFPFF"}, {"1 < 2", "1 < 3", "PFPFF"}, {"5m", "6m", "PPFFF"},
		{"192.0.2.1", "192.0.2.2", "FFPFF"}, {"shop.test", "other.test", "FFPFF"}, {"version: 1", "version: 1 # a comment", "PPPFP"},
	} {
		r := governed(t)
		r.observe(func(*certify.Report) {})
		r.gatesAre("PPPPP", "PPPPN")
		r.edit("cordon", c[0], c[1])
		runtime := strings.ReplaceAll(c[2], "F", "N")[:4] + "N"
		r.gatesAre(c[2], runtime)
		r.init()
		r.gatesAre(c[2], runtime)
		r.review()
		r.gatesAre("PPPPP", runtime)
	}
	r := governed(t)
	r.observe(func(report *certify.Report) { report.Kernel += "-older" })
	r.observe(func(report *certify.Report) { report.Binary = proof.Digest(nil) })
	r.gatesAre("PPPPP", "NNNNN")
	r.observe(func(report *certify.Report) { // a stated PASS with nothing behind it
		for i := range report.Checks {
			report.Checks[i].Status, report.Checks[i].Attempts = certify.Pass, report.Checks[i].Attempts[:1]
		}
	})
	r.gatesAre("PPPPP", "NNNNN")
	r.observe(func(*certify.Report) {})
	r.edit(Placement, "layer: sandbox", "layer: vm")
	r.gatesAre("PPFPP", "PPNPN")
	r.write("agent", "other code")
	r.gatesAre("FFFFF", "NNNNN")
}

func TestInitKeepsAnswersAndFollowsTheContract(t *testing.T) {
	r := governed(t)
	r.edit(Boundary, "task:", "# mine\ntask:")
	r.edit(Placement, "alternatives:\n  - id: virtual machine", "alternatives:\n  - id: a second host")
	r.edit(Boundary, "non_claims:\n  - That", "non_claims:\n  - 'my \"'\n  - That")
	r.signAnswers()
	if written := r.init(); written != nil {
		t.Errorf("it rewrote %v", written)
	}
	for _, edit := range [][2]string{{"point: contract.network.docs.test:443", "point: tcp"}, {"id: other-hosts", "id: renamed"}} {
		r.edit(Boundary, edit[0], edit[1])
		if f := r.check().gate(Boundary).Findings; len(f) < 2 || f[1].Rule != "facts" {
			t.Errorf("%s: %v", edit[1], f)
		}
		r.init()
		r.gatesAre("PPPPP", "NNNNN")
	}
	r.edit("cordon", "tools: {pay:", "tools: {todo:")
	r.edit(Capability, "egress:", "# mine\negress:")
	r.init()
	r.review()
	p := r.load()
	tools, earlier := p.records[Capability].rows("tools"), must(os.ReadFile(r.files(".earlier/capability-*")[0]))
	if len(tools) != 1 || tools[0].at("id") != "todo" || p.records[Boundary].at("task") != "my answer: #task" || p.records[Boundary].texts("non_claims")[0] != `my "` ||
		len(p.records[Placement].rows("alternatives")) != 1 || !bytes.Contains(earlier, []byte("id: pay")) || !strings.Contains(p.texts["capability.yaml"], "# mine\negress:") {
		t.Error(p.texts)
	}
}

func TestNoRowBorrowsACheckOfCordons(t *testing.T) {
	for _, c := range [][4]string{
		{Boundary, "point: contract.network.docs.test:443", "point: tcp", "NPPPN"},
		{Boundary, "operation: Connect to any other host", "operation: Drop the database", "NPPPN"},
		{Capability, "tools:\n", "tools:\n  - {id: wire, point: tcp, observed_by: cordon}\n", "PNPPN"},
		{Placement, "id: teardown", "id: other", "PPNPN"},
	} {
		r := governed(t)
		r.observe(func(*certify.Report) {})
		r.edit(c[0], c[1], c[2])
		if _, runtime := r.check().summary(); runtime != c[3] {
			t.Errorf("%s: %s", c[2], runtime)
		}
	}
	r := governed(t)
	r.observe(func(report *certify.Report) { report.Checks = append(report.Checks, passing("tools.approval")) })
	r.edit(Recovery, "point: contract.network.unlisted", "point: tcp")
	r.signAnswers()
	if rows := r.check().Promotion; rows[1].Status != certify.Pass || rows[2].Status != certify.NotRun {
		t.Error(rows)
	}
	r.observe(func(report *certify.Report) { // each broke off after two attempts
		for i := range report.Checks {
			report.Checks[i].Status = certify.NotRun
		}
	})
	r.gatesAre("PPPPP", "NNNNN")
	r.observe(func(report *certify.Report) {
		report.Checks = append(report.Checks, certify.Check{ID: "sockets.abstract", Attempts: []certify.Attempt{{Made: true, Arrived: true}}})
	})
	r.gatesAre("PPPPP", "FPPPN")
}

func TestThePageShowsWhatWasWaivedOrLeftUndone(t *testing.T) {
	r := newRig(t)
	r.edit(Capability, "approval: always", "approval: never, unattended_because: it is harmless")
	r.edit(Desired, "target:", "not_executed: [the failover]\ntarget:")
	if text := string(r.load().Page(r.check()).Markdown()); !strings.Contains(text, "it is harmless") || !strings.Contains(text, "the failover") {
		t.Error(text)
	}
}

func TestInitOffersARowOnce(t *testing.T) {
	r := newRig(t)
	r.edit(Capability, "  - {id: reply", "#")
	if written, err := must(Draft(r.dir, nil, "")).Save(); err != nil || slices.Contains(written, "capability.yaml") {
		t.Error(written, err)
	}
}

func TestFactsReadAsSentences(t *testing.T) {
	r := governed(t)
	r.edit("cordon", "allow: [docs.test]", `allow: [{host: docs.test, methods: [GET, HEAD], paths: ["/a/**"]}]`)
	r.edit("cordon", "limits:", "files: {home: [~/.vimrc]}\nlimits:")
	r.init()
	for _, want := range []string{"Send GET or HEAD /a/** to docs.test:443", "Read a copy of ~/.vimrc"} {
		if !strings.Contains(r.text(Boundary), want) {
			t.Errorf("no %q in %s", want, r.text(Boundary))
		}
	}
}

func TestRecordsFitTheirSchemas(t *testing.T) {
	r := newRig(t)
	r.dir = t.TempDir()
	if _, err := must(Draft(r.dir, nil, "outside")).Save(); err != nil {
		t.Fatal(err)
	}
	r.gatesAre("FFFFF", "NNNNN")
	for _, dir := range []string{r.dir, governed(t).dir, newRig(t).dir} {
		for _, k := range kinds {
			var schema jsonschema.Schema
			var record map[string]any
			must(0, json.Unmarshal(must(os.ReadFile(filepath.Join(r.dir, k.schemaFile()))), &schema))
			must(0, yaml.Unmarshal(must(os.ReadFile(filepath.Join(dir, k.file()))), &record))
			asJSON := strings.ReplaceAll(string(must(json.Marshal(record))), `T00:00:00Z"`, `"`) // the YAML library reads a date as a time
			must(0, json.Unmarshal([]byte(asJSON), &record))
			resolved := must(schema.Resolve(nil))
			if err := resolved.Validate(record); err != nil {
				t.Error(k.name, err)
			} else {
				record["evidence_level"] = "PASS"
				if resolved.Validate(record) == nil {
					t.Error("the schema takes any level")
				}
			}
		}
	}
}

func TestMistakesHaveAFileAndALine(t *testing.T) {
	for _, c := range []struct {
		old, next, says string
		line            int
	}{
		{"risk_tier: low", "risk_teir: low", "unknown key", 10}, {"risk_tier: low", "risk_tier: none", "choices", 10}, {"2026-01-31", "2026-02-31", "not a date", 4},
		{"id: ex,", "id: op,", "repeated", 13}, {"task: Answers tickets", "task: [a]", "single value", 6}, {"requester: support", "task: again", "task", 8},
		{"  - {id: da", "\t- {id: da", "tab", 14},
	} {
		r := newRig(t)
		r.edit(Boundary, c.old, c.next)
		_, err := Load(r.dir, r.site, r.trust)
		if e, ok := errors.AsType[*contract.Error](err); !ok || e.Line != c.line || filepath.Base(e.File) != "boundary.yaml" || !strings.Contains(e.Msg, c.says) {
			t.Errorf("%s: %v", c.next, err)
		}
	}
	r := newRig(t)
	r.prove()
	must(r.load().Sign(r.reviewer))
	r.write("boundary.yaml", "\uFEFF"+strings.ReplaceAll(r.text(Boundary), "\n", "\r\n"))
	if claims := r.check().Claims; len(claims) != 4 {
		t.Errorf("as Windows saves it: %v", claims)
	}
	r.edit(Boundary, "task:", "fictional: yes\ntask:")
	r.signAnswers()
	must(r.load().Sign(r.reviewer))
	if lacks := r.check().Withheld[proof.ProductionReady]; !slices.Equal(lacks, []string{"the packet is fictional"}) {
		t.Error(lacks)
	}
}

func TestTextStaysText(t *testing.T) {
	r := newRig(t)
	const hostile = `"</text><script>alert(1)</script> | ![a](https://x.test/y) \u202e"`
	for _, old := range []string{"Answers tickets", "read tickets", "accuracy", "people"} {
		r.edit(Boundary, old, hostile)
	}
	f := r.drilled()
	f.passed = append(f.passed, "acl:allowed: <img src=x onerror=alert(1)>")
	r.receive(f)
	p := r.load()
	page, text := string(must(p.Page(p.Check()).HTML())), string(p.Page(p.Check()).Markdown())
	if strings.Contains(page, "<script") || strings.Contains(page, "<img") || strings.Count(page, "&lt;script&gt;") < 5 || !strings.Contains(page, `\u202e`) || regexp.MustCompile(`(href|src)="`).MatchString(page) {
		t.Error(page)
	}
	if regexp.MustCompile(`[^\\](<|\]\(|://)`).MatchString(text) || !strings.Contains(text, `\<script\>`) || strings.Contains(text+page, "\u202e") {
		t.Error(text)
	}
}

func TestAnExportIsJudgedByTrustedKeysAlone(t *testing.T) {
	r := newRig(t)
	r.prove()
	must(r.load().Sign(r.reviewer))
	export := func() string {
		dir := filepath.Join(t.TempDir(), "out")
		must(0, r.load().Export(dir))
		return dir
	}
	for role, want := range map[string]int{"none": 4, proof.RoleReviewer: 0, proof.RoleObserver: 1} {
		trust := slices.DeleteFunc(slices.Clone(r.trust), func(k proof.TrustedKey) bool { return k.Role == role })
		if claims := must(Open(export(), trust)).Check().Claims; len(claims) != want {
			t.Errorf("without %s: %v", role, claims)
		}
	}
	if _, err := Open(export(), r.trust[:0]); !errors.Is(err, ErrBroken) {
		t.Error(err)
	}
	for _, change := range []func(dir string) error{
		func(dir string) error {
			return os.WriteFile(dir+"/placement.yaml", []byte(r.text(Placement)+"# x\n"), 0o600)
		},
		func(dir string) error { return os.Remove(must(filepath.Glob(dir + "/receipts/*"))[0]) },
		func(dir string) error { return os.WriteFile(dir+"/receipts/more", nil, 0o600) },
	} {
		dir := export()
		must(0, change(dir))
		if _, err := Open(dir, r.trust); !errors.Is(err, ErrBroken) {
			t.Error(err)
		}
	}
}

func TestASummaryHoldsNothingPrivate(t *testing.T) {
	conceal := func(text string) string { return strings.ReplaceAll(text, "plainsecret", "x") }
	for text, found := range map[string]string{
		"It is at db.corp.test": "host name", "at localhost": "host name", "via proxy:8080": "host name", "See 10.1.2.3": "address", "See fd00::1": "address", "ann@corp": "e-mail",
		"In /srv/data": "path", "In ~/work": "path", `In C:\\data`: "path", "At https://x": "URL", "Key AKIA" + "MADEUPMADEUPMADE": "AWS", "Key 9f86d081884c7d659a2feaa0c55ad015": "token",
		"Ask Bea": "person", "Ask bea": "person", "Uses MODELKEY": "secret", "It is plainsecret": "secret's value", `Zero\u200bwidth`: "invisible",
		"In `/srv`": "path", "dir=/srv": "path", "In $HOME/x": "path", "In ~ann": "path", "At db[.]corp": "host name", "At ｄｂ．ｃｏｒｐ": "host name", "At db。corp": "host name", "At пример.рф": "host name",
		"Ask _bea_": "person", "Ask Okafor": "person", "Ask the  night   shift": "person", "On the cluster": "person",
	} {
		r := newRig(t)
		r.edit(Boundary, "requester: support", "requester: Ngozi Okafor (night shift)")
		r.edit(Boundary, "It answers tickets.", `"`+text+`"`)
		if summary, findings := r.load().Summarise(conceal); summary != "" || len(findings) != 1 || !strings.Contains(findings[0].Message, found) || findings[0].Line == 0 {
			t.Errorf("%s: %v", text, findings)
		}
	}
	r := newRig(t)
	r.edit(Boundary, "It answers tickets.", `"It reads and/or writes 3.5 tickets a day, e.g. refunds: all at 9:30."`)
	r.signAnswers()
	r.prove()
	summary, findings := r.load().Summarise(conceal)
	if findings != nil || !strings.Contains(summary, "| recovery-proven | yes |") || regexp.MustCompile(`staging|sha256|firewall|receipts/|bea\b`).MatchString(summary) {
		t.Error(findings, summary)
	}
	if _, err := r.load().Declassify(summary, r.dir+"/public.md", r.host); err == nil {
		t.Error("the host signed it off")
	} else if _, err := os.Stat(r.dir + "/public.md"); err == nil {
		t.Error("it was written all the same")
	}
	must(r.load().Declassify(summary, r.dir+"/public.md", r.reviewer))
	if string(must(os.ReadFile(r.dir+"/public.md"))) != summary || !r.check().Sound() {
		t.Error(r.check().Refused)
	}
}
