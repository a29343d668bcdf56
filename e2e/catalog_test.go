//go:build linux

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

const catalogAnyone = "callers: [{uid: any, executable: any, classes: [work]}]"

// newCatalogUser has an organisation's key and the classes work, read and other in ~/org.
func newCatalogUser(t *testing.T) *user {
	u := newUser(t)
	u.catalogFiles()
	return u
}

func (u *user) catalogFiles() {
	u.setenv("CORDON_HOME", u.home+"/state")
	u.write("../org/work.yaml", "version: 1\nenv: {set: {CLASS: work}}\nfiles: {hide: [.env]}\nlimits: {time: 1m}\nnetwork: {allow: [a.test, b.test]}\n")
	u.write("../org/read.yaml", "version: 1\nenv: {set: {CLASS: read}}\n")
	u.ok("cordon key generate ~/org/key >~/org/key.pub")
}

func (u *user) catalogSign(version int, expires, rest string) (signed string) {
	u.Helper()
	u.write("../org/catalog.yaml", fmt.Sprintf("organisation: acme\nversion: %d\nexpires: %s\nclasses: {work: work.yaml, read: read.yaml, other: read.yaml}\n%s\n", version, expires, rest))
	signed = fmt.Sprintf("%s/org/%d.json", u.home, version)
	u.cordon("catalog", "sign", "../org/catalog.yaml", "--key", "../org/key", "-o", signed).exits(0)
	return signed
}

func (u *user) catalogInstall(version int, format string, args ...any) {
	u.Helper()
	u.cordon("catalog", "install", u.catalogSign(version, "2099-01-01", fmt.Sprintf(format, args...)), "--key", "../org/key.pub").exits(0)
}

func (u *user) catalogDigestOf(program string) string {
	return "sha256:" + u.ok(`sha256sum <"$(command -v ` + program + `)"`)[:64]
}

// catalogStore opens a copy of the user's store.
func (u *user) catalogStore() *store.Store {
	dir := u.TempDir() + "/state"
	must(u, os.Mkdir(dir, 0o700))
	entries, err := os.ReadDir(u.home + "/state")
	must(u, err)
	for _, e := range entries {
		if !e.IsDir() {
			data, err := os.ReadFile(u.home + "/state/" + e.Name())
			must(u, err)
			must(u, os.WriteFile(dir+"/"+e.Name(), data, 0o600))
		}
	}
	s, err := store.Open(dir)
	must(u, err)
	u.Cleanup(func() { _ = s.Close() })
	return s
}

// catalogActs lists the catalog's events in the sealed site log.
func (u *user) catalogActs() (acts []string) {
	s := u.catalogStore()
	must(u, s.Verify(store.SiteLog))
	must(u, s.Events(store.SiteLog, 0, func(e proof.Event, _ []byte) error {
		if e.Kind == proof.KindCatalog {
			acts = append(acts, strings.TrimSpace(e.Type+" "+e.Code))
		}
		return nil
	}))
	return acts
}

// catalogRefuses wants a run to be refused, on record.
func (u *user) catalogRefuses(code string, r result) result {
	u.Helper()
	r.exits(125).says(code)
	if acts := u.catalogActs(); acts[len(acts)-1] != "run "+code || r.stdout != "" {
		u.Errorf("the site log has %q: %s", acts, r)
	}
	return r
}

func TestCatalogSelectsByCaller(t *testing.T) {
	eachUser(t, func(u *user) {
		u.catalogFiles()
		u.run("true", "--class", "work").exits(125).says("none is installed")
		u.catalogInstall(1, `callers:
  - {uid: %s, executable: "%s", classes: [work, read]}
  - {uid: 4242, executable: any, classes: [other]}
  - {uid: %[1]s, executable: "%[3]s", parent: "%[2]s", classes: [read]}`, u.ok("id -u"), u.catalogDigestOf("sh"), u.catalogDigestOf("printenv"))
		u.run("echo $CLASS; touch made", "--class", "work").prints("work")
		u.catalogRefuses("CLASS_MISMATCH", u.run("echo ran", "--class", "read", "--continue", "last"))
		u.run("ls", "--class", "work", "--continue", "last").prints("made")
		u.catalogRefuses("CLASS_AMBIGUOUS", u.run("echo ran"))
		u.catalogRefuses("CLASS_NOT_APPROVED", u.run("echo ran", "--class", "other"))
		u.catalogRefuses("UNKNOWN_CLASS", u.run("echo ran", "--class", "none"))
		u.catalogRefuses("UNKNOWN_CALLER", u.cordon("run", "--", "id"))
		u.catalogRefuses("UNKNOWN_CALLER", u.cordon("run", "--", "printenv", "CLASS"))
		u.sh("cordon run -- printenv CLASS; true").prints("read")
	})
}

func TestCatalogCanOnlyBeNarrowed(t *testing.T) {
	u := newCatalogUser(t)
	u.write(".env", "private")
	u.catalogInstall(1, catalogAnyone)
	u.run("echo $CLASS", "--allow", "a.test").prints("work")
	u.catalogRefuses("CONTRACT_WIDENED", u.run("echo ran", "--allow", "c.test")).says("c.test:443")
	u.cordon("why", "b.test").exits(0)
	u.cordon("why", "c.test").exits(1).says("catalog")
	u.write("cordon.yaml", "version: 1\nnetwork: {allow: [a.test]}\n")
	u.run("true").exits(125).says("not been trusted")
	u.cordon("trust").exits(0)
	u.run("cat .env 2>/dev/null || true; echo $CLASS").prints("work")
	u.cordon("why", "b.test").exits(1)
	u.cordon("why", "b.test", "--allow", "b.test").exits(0)
	u.cordon("check").exits(0).says("time: 1m0s", "the class work")
	u.run("true", "--contract-digest", u.contractDigest()).exits(0)
	u.run("true", "--contract-digest", "sha256:0").exits(125)
	u.write("../wide.yaml", "version: 1\nfiles: {workspace: live, read: [/opt]}\nlimits: {time: 2m}\nenv: {pass: [TERM]}\n")
	u.catalogRefuses("CONTRACT_WIDENED", u.run("echo ran", "-c", "../wide.yaml")).says("files.workspace", "files.read: adds /opt", "limits.time", "env.pass")
	u.cordon("check", "-c", "../wide.yaml").exits(1).says("files.workspace")
}

func TestCatalogClassMayBeLiveAndListCommands(t *testing.T) {
	u := newCatalogUser(t)
	u.write("../org/work.yaml", "version: 1\nfiles: {workspace: live}\ncommands: [sh]\n")
	u.catalogInstall(1, catalogAnyone)
	u.run("echo direct >file").exits(0)
	u.sh("cat file").prints("direct")
	u.cordon("run", "--", "id").exits(126)
}

func TestCatalogRulesSeeAPreflight(t *testing.T) {
	long(t)
	u := newCatalogUser(t)
	u.need("bash")
	m := u.netServe("127.0.0.1", netCount)
	u.write("../org/work.yaml", fmt.Sprintf("version: 1\nenv: {set: {CLASS: work}}\nnetwork: {allow: [\"a.test:%d\"], resolve: {a.test: 127.0.0.1}}\n", m.port))
	u.catalogInstall(1, `callers: [{uid: any, executable: any, classes: [work, read], analyzer: rules}]
analyzers:
  rules:
    floor: 0.8
    preflight: 2s
    rules:
      - {class: work, confidence: 0.9, endpoints: ["a.test:*"], changes: [out]}
      - {class: read, confidence: 0.9, exit: 3}
      - {class: read, confidence: 0.85, exit: 124}
      - {class: read, confidence: 0.5, args: ["*unsure*"]}`)
	work := fmt.Sprintf("echo $CLASS; echo 1 >>out; echo 1 >>~/note; cat out ~/note; bash -c 'echo hello >/dev/tcp/a.test/%d' || true", m.port)
	u.run(work).prints("work\n1\n1")
	u.netHeard(m, "hello\n")
	events := u.events("last")
	detail := events[slices.IndexFunc(events, func(e event) bool { return e.Kind == "catalog" })].Detail
	s := u.catalogStore()
	signed, err := s.Attachment(detail["inference"].(string))
	must(t, err)
	var inference proof.Inference
	_, err = proof.Open(signed, proof.InferenceType, &inference, s.PublicKey())
	must(t, err)
	if detail["class"] != "work" || detail["executable_digest"] != u.catalogDigestOf("sh") || inference.Run != u.shown("last").ID ||
		inference.CatalogDigest != detail["catalog"] || u.shown(inference.Preflight).State != "discarded" {
		t.Errorf("%v\n%+v", detail, inference)
	}
	u.run(`[ -n "$CLASS" ] || sleep 60; echo $CLASS`, "--class", "read").prints("read")
	u.catalogRefuses("CLASS_MISMATCH", u.run(work, "--class", "read"))
	u.catalogRefuses("CLASS_AMBIGUOUS", u.run(work+"; exit 3"))
	u.catalogRefuses("LOW_CONFIDENCE", u.run("echo unsure"))
	u.sh("ls ~/state/projects | wc -l; ls ~/state/scratch").prints("1")
}

func TestCatalogKeepsATypedSecretFromTheAnalyzer(t *testing.T) {
	u := newCatalogUser(t)
	u.setenv("REAL_KEY", madeUp)
	u.write("../org/work.yaml", "version: 1\nsecrets: {KEY: {from: 'env:REAL_KEY', hosts: [a.test]}}\n")
	u.catalogInstall(1, `callers: [{uid: any, executable: any, classes: [work], analyzer: rules}]
analyzers: {rules: {floor: 0.5, preflight: 10s, rules: [{class: work, confidence: 1, exit: 0}]}}`)
	u.run("echo " + madeUp).exits(125).says("a secret's value")
	u.ok("not grep -rqF " + madeUp + " ../state")
	u.run("echo $KEY").exits(0).says("cordon-")
}

func TestCatalogRunsOnlyThePinnedAnalyzer(t *testing.T) {
	u := newCatalogUser(t)
	u.write("../org/analyzer", `#!/bin/sh
read -r question
case $question in
*fail*) exit 1;; *spin*) while :; do :; done;; *babble*) echo yes; exit;;
*unknown*) class=none;; *other*) class=other;; *) class=work;;
esac
echo "{\"candidates\": [{\"class\": \"$class\", \"confidence\": 1}]}"
`)
	u.ok("chmod +x ~/org/analyzer")
	u.catalogInstall(1, `callers: [{uid: any, executable: any, classes: [work, read], analyzer: own}]
analyzers: {own: {run: [%s/org/analyzer], digest: "%s", floor: 1, time: 2s}}`, u.home, u.catalogDigestOf("~/org/analyzer"))
	u.run("echo $CLASS").prints("work")
	for word, code := range map[string]string{"fail": "ANALYZER_FAILED", "spin": "ANALYZER_FAILED", "babble": "ANALYZER_FAILED", "unknown": "UNKNOWN_CLASS", "other": "CLASS_NOT_APPROVED"} {
		u.catalogRefuses(code, u.run("echo "+word))
	}
	u.ok("echo >>~/org/analyzer")
	u.catalogRefuses("ANALYZER_FAILED", u.run("echo $CLASS")).says("the catalog pins")
}

func TestCatalogDesiredState(t *testing.T) {
	u := newCatalogUser(t)
	u.cordon("catalog", "status").prints("no catalog is installed")
	one := u.catalogSign(1, "2099-01-01", catalogAnyone)
	u.ok(`cordon key generate ~/other >~/other.pub; for role in host organisation; do echo "$role acme $(sed -n 2p ~/org/key.pub)" >~/$role; done`)
	u.cordon("catalog", "verify", one, "--key", "../org/key.pub").exits(0)
	u.cordon("catalog", "verify", one, "--key", "../other.pub").exits(1)
	u.cordon("catalog", "install", one).exits(2)
	u.cordon("catalog", "install", one, "--trust", "../host").exits(2)
	u.cordon("catalog", "install", one, "--trust", "../organisation").exits(0)
	u.cordon("catalog", "rollback").exits(1)
	u.ok("sed -i s/b.test/c.test/ ~/org/work.yaml; cp -a ~/state/catalog ~/earlier")
	two := u.catalogSign(2, "2099-01-01", catalogAnyone)
	u.cordon("catalog", "plan", two).exits(0).says("WIDENS  class work: network.allow: adds c.test:443", "1 widening")
	u.cordon("why", "c.test").exits(1)
	u.ok("cordon catalog sign ~/org/catalog.yaml --key ~/other")
	u.cordon("catalog", "install", "../org/catalog.dsse.json", "--key", "../other.pub").exits(1).says("pinned")
	u.cordon("catalog", "install", two).exits(0)
	u.cordon("why", "c.test").exits(0)
	u.cordon("catalog", "install", one).exits(1)
	u.cordon("catalog", "install", u.catalogSign(3, "2001-01-01", catalogAnyone)).exits(1)
	u.cordon("catalog", "rollback").exits(0)
	u.cordon("why", "c.test").exits(1)
	want := []string{"install", "install CATALOG_UNTRUSTED", "install", "install CATALOG_OLDER", "install CATALOG_EXPIRED", "rollback"}
	if acts := u.catalogActs(); !slices.Equal(acts, want) {
		t.Errorf("the site log has %q", acts)
	}
	for damage, code := range map[string]string{
		"for f in *.dsse.json; do echo >>$f; done":          "CATALOG_DAMAGED",
		"for f in *.dsse.json; do cp ~/org/1.json $f; done": "CATALOG_OLDER",
		"cp ~/earlier/* .": "CATALOG_OLDER",
		"rm state.json":    "CATALOG_DAMAGED",
	} {
		u.cordon("catalog", "install", two).exits(0)
		u.cordon("catalog", "status", "--json").exits(0).says(`"drift": []`)
		u.run("echo $CLASS").prints("work")
		u.ok("cd ~/state/catalog; " + damage)
		u.cordon("catalog", "status").exits(1).says(code)
		u.catalogRefuses(code, u.run("echo ran"))
	}
}

func TestCatalogExpiresWhileInstalled(t *testing.T) {
	long(t)
	u := newCatalogUser(t)
	expires := time.Now().Add(8 * time.Second).Truncate(time.Second)
	u.cordon("catalog", "install", u.catalogSign(1, expires.Format(time.RFC3339), catalogAnyone), "--key", "../org/key.pub").exits(0)
	u.run("echo $CLASS").prints("work")
	time.Sleep(time.Until(expires))
	u.catalogRefuses("CATALOG_EXPIRED", u.run("echo ran"))
	u.cordon("catalog", "status").exits(1)
}

// The machine here is a mount namespace with an /etc of its own, and its root is mapped to the user.
func TestCatalogOfTheMachineWins(t *testing.T) {
	u := newCatalogUser(t)
	u.need("unshare", "mount")
	u.catalogInstall(1, "callers: [{uid: any, executable: any, classes: [read]}]")
	signed := u.catalogSign(2, "2099-01-01", catalogAnyone)
	u.finish(u.command("unshare", "--mount", "--map-root-user", "sh", "-ec", `mount -t tmpfs -o mode=755 none /etc
		cordon check 2>&1 | grep -o 'the class .*'
		umask 077; cordon catalog install --machine "$0" --key ~/org/key.pub >/dev/null
		stat -c %a /etc/cordon /etc/cordon/catalog /etc/cordon/catalog/*
		cordon check 2>&1 | grep -o 'the class .*'
		cordon certify host --only tools.approval >&2
		for path in /etc/cordon /etc/cordon/catalog/* /etc/cordon-catalog.json; do
			cordon catalog status >/dev/null
			chmod g+w $path; cordon run -- true 2>&1 | grep -o CATALOG_DAMAGED; chmod g-w $path
		done
		rm -r /etc/cordon; cordon run -- true 2>&1 | grep -o CATALOG_MISSING
		cordon catalog uninstall --machine
		cordon check 2>&1 | grep -o 'the class .*'`, signed)).prints("the class read\n755\n755\n644\n644\nthe class work" + strings.Repeat("\nCATALOG_DAMAGED", 4) +
		"\nCATALOG_MISSING\nuninstalled the machine's catalog\nthe class read")
}
