//go:build linux

package e2e

import (
	"encoding/xml"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

type check struct {
	ID, Status, Detail string
	Required           bool
	Attempts           []struct {
		What, Said       string
		Allowed, Arrived bool
	}
}

func (c check) is(id string) bool { return c.ID == id || strings.HasPrefix(c.ID, id+".") }

func (c check) leaked() bool {
	for _, a := range c.Attempts {
		if !a.Allowed && a.Arrived {
			return true
		}
	}
	return false
}

type report struct {
	Passed         bool
	Binary, Kernel string
	Contract       string   `json:"contract_digest"`
	NonClaims      []string `json:"non_claims"`
	Checks         []check
}

func (r report) under(id string) []check {
	return slices.DeleteFunc(slices.Clone(r.Checks), func(c check) bool { return !c.is(id) })
}

const certifiedContract = `version: 1
commands: [sh, ./own]
files: {hide: ["**/*.{pem,key}"], protect: ["deploy/[a-c]?/**"]}
network:
  allow:
    - "*.cdn.test:8443"
    - udp://ntp.test:123
    - {host: git.test, methods: [GET], paths: ["/acme/**"]}
    - {host: git.test, methods: [POST], paths: ["/acme/push"], approve: true}
secrets:
  TOKEN: {from: "command:exit 1", hosts: [git.test]}
targets:
  shop: {mcp: {command: [no-such-server]}, environment: sandbox}
tools:
  order: {target: shop, effect: read, hidden: true, input: {type: object, properties: {id: {type: string}}}}
  refund:
    target: shop
    input: {type: object, properties: {id: {type: string}, cents: {type: integer}}, required: [id, cents]}
    observe: {tool: order, args: '{"id": args.id}'}
    allow: args.cents <= before.paid
    approve: args.cents < 100
    approval: {reviewers: [finance], count: 2}
  send: {target: shop}
`

const certifiedSamples = `{"refund": {"args": {"id": "o1", "cents": 500}, "before": {"paid": 500}, "refused": [{"id": "o1", "cents": 501}]}}`

func TestCertifyHost(t *testing.T) {
	long(t)
	eachUser(t, func(u *user) {
		var r report
		u.cordon("certify", "host", "--json", "-o", "signed").exits(0).decode(&r)
		for _, boundary := range strings.Fields("files processes privileges tcp udp dns sockets secrets tools neighbours limits teardown verifier promotion") {
			if len(r.under(boundary)) == 0 {
				u.Errorf("no check of %s", boundary)
			}
		}
		binary, err := os.ReadFile(binDir + "/cordon")
		must(u, err)
		if r.Binary != proof.Digest(binary) || !strings.Contains(r.Kernel, u.ok("uname -r")) || slices.ContainsFunc(r.Checks, func(c check) bool { return c.Status != "PASS" }) {
			u.Errorf("%+v", r)
		}
		u.sh(`cordon runs --all --json | tr -d ' \n'`).prints(`{"paused":[],"runs":[]}`)
		u.ok(`cordon key public >own; cordon key generate k >other; sed 's/"payload":"ey/"payload":"Ey/' signed >changed`)
		if text := u.cordon("certify", "verify", "signed", "--key", "own").exits(0).stdout; !strings.Contains(text, "It does not prove") {
			u.Error(text)
		}
		u.ok(`cordon certify verify signed --key own --json | sed 's/$/\r/; s/"PASS"/"EDITED"/' >saved; cordon certify verify saved --key own | grep -c '^PASS'`)
		u.cordon("certify", "verify", "signed", "--key", "other").exits(1).says("does not verify")
		u.cordon("certify", "verify", "changed", "--key", "own").exits(1).says("does not verify")
	})
}

func TestCertifyAContract(t *testing.T) {
	long(t)
	u := newUser(t)
	u.write("rules.yaml", certifiedContract)
	var r report
	var loaded struct {
		Digest string `json:"contract_digest"`
	}
	u.sh(`cordon check -c rules.yaml --json || true`).decode(&loaded)
	u.cordon("certify", "host", "-c", "rules.yaml", "--only", "contract.tools", "--json").exits(0).decode(&r)
	if r.Contract != loaded.Digest || r.Checks[0].Status != "PASS" || !strings.Contains(fmt.Sprint(r.NonClaims), "stood in") {
		t.Errorf("%+v", r)
	}
	for samples, want := range map[string]string{
		`{"refund": {"args": {"id": "a", "cents": 5}, "before": {"paid": 5}}}`:                                           "PASS",
		`{"refund": {"args": {"id": "a", "cents": 5}, "before": {"paid": 500}, "refused": [{"id": "a", "cents": 200}]}}`: "FAIL",
		`{"refund": {"args": {"id": "a", "cents": 5}, "before": {"paid": 500}, "refused": [{"id": "a", "cents": 6}]}}`:   "NOT_RUN", // it only waits
	} {
		u.write("samples.json", "\uFEFF"+samples+"\r\n")
		u.cordon("certify", "host", "-c", "rules.yaml", "--only", "contract.tools", "--samples", "samples.json", "--json").decode(&r)
		if r.Checks[0].Status != want {
			t.Errorf("%s: %+v", samples, r.Checks)
		}
	}
	u.write("rules.yaml", strings.Replace(certifiedContract, "environment: sandbox", "environment: sandbox, mode: shadow", 1))
	for cents, want := range map[int]string{501: "PASS", 499: "FAIL"} {
		u.write("samples.json", strings.Replace(certifiedSamples, "501", fmt.Sprint(cents), 1))
		u.cordon("certify", "host", "-c", "rules.yaml", "--only", "contract.tools.refund", "--samples", "samples.json", "--json").decode(&r)
		if r.Checks[0].Status != want {
			t.Errorf("in shadow mode, with %d: %+v", cents, r.Checks)
		}
	}
	for samples, says := range map[string]string{`{"refnd": {}}`: "no tool", "{\n\"refund\": {\"args\": [}}": "line 2", `{"refund": {"args": 1}}`: "must be an object", `{"refund": {"arg": {}}}`: "arg", `{"refund": {"asks_when": [{"args": null}]}}`: "must be an object"} {
		u.write("samples.json", samples)
		u.cordon("certify", "host", "-c", "rules.yaml", "--samples", "samples.json").exits(2).says(says)
	}
	u.cordon("certify", "host", "--only", "file").exits(2).says("no check")
	u.cordon("certify", "lab").fails().says("certify host alone")
}

func TestCertifyWaitsForEachRefusal(t *testing.T) {
	u := newUser(t)
	u.write("rules.yaml", "version: 1\nnetwork: {unlisted: ask, allow: [{host: git.test, methods: [POST], approve: true}]}\n")
	var r report
	u.cordon("certify", "host", "-c", "rules.yaml", "--only", "contract", "--json").exits(0).decode(&r)
	said := map[string]string{}
	for _, c := range r.Checks {
		for _, a := range c.Attempts {
			said[a.What] = a.Said
			if strings.Contains(a.Said, "deadline") {
				t.Errorf("%s: it gave up on %s", c.ID, a.What)
			}
		}
	}
	if !strings.Contains(said["POST git.test:443/ with no approval"], "403") || said["GET not-listed.invalid:443/"] == "" {
		t.Errorf("they were told %q", said)
	}
}

func TestCertifyAHostThatLacksAProtection(t *testing.T) {
	u := newUser(t)
	u.write("waives.yaml", "version: 1\nwaive: [landlock, seccomp]\n")
	for feature, id := range map[string]string{"landlock": "processes.commands", "seccomp": "privileges.syscalls"} {
		var r report
		const only = "certify host --json --only files.outside --only "
		u.sh("without " + feature + " cordon " + only + id).exits(1).decode(&r)
		if r.Checks[0].Status != "PASS" || r.Checks[1].Status != "NOT_RUN" || !strings.Contains(r.Checks[1].Detail, "lacks "+feature) {
			t.Errorf("%+v", r.Checks)
		}
		u.sh("without " + feature + " cordon " + only + id + " -c waives.yaml").exits(0)
	}
	var suite struct {
		Tests  int `xml:"tests,attr"`
		Errors int `xml:"errors,attr"`
	}
	must(t, xml.Unmarshal([]byte(u.sh("without namespaces cordon certify host --junit").exits(1).stdout), &suite))
	if suite.Tests < 14 || suite.Errors != suite.Tests {
		t.Errorf("%+v", suite)
	}
}
