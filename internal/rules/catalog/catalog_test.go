package catalog

import (
	"crypto/ed25519"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

const (
	zeros = "sha256:0000000000000000000000000000000000000000000000000000000000000000"
	ones  = "sha256:1111111111111111111111111111111111111111111111111111111111111111"

	example = `organisation: Café Ltd
version: 2
expires: 2099-01-31
classes: {a: a.yaml, b: b.yaml, c: b.yaml}
callers:
  - {uid: 7, executable: "` + zeros + `", classes: [a, b], analyzer: rules}
  - {uid: 8, executable: any, parent: "` + ones + `", classes: [c]}
analyzers:
  rules:
    floor: 0.8
    preflight: 5s
    rules:
      - {class: a, confidence: 0.9, args: [--a], endpoints: ["*.test:443"]}
      - {class: b, confidence: 0.85, exit: 0, changes: ["out/**"]}
verifiers: [{name: shape, digest: "` + zeros + `"}]
destinations: [~/results]
`
	classA = `version: 1
extends: [base/base.yaml, preset:go]
verify: [{name: shape, run: [/bin/true], digest: "` + zeros + `"}]
promote: {product: out, to: ~/results}
secrets: {KEY: {from: "file:/etc/a.key", hosts: [a.test]}}
`
)

func testKey() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(make([]byte, 32)) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sign signs the example after replacements in all of its files, and then removes them.
func sign(t *testing.T, oldNew ...string) (*Catalog, error) {
	dir := t.TempDir()
	defer os.RemoveAll(dir)
	must(t, os.Mkdir(filepath.Join(dir, "base"), 0o755))
	for name, text := range map[string]string{
		"catalog.yaml": example, "a.yaml": classA, "b.yaml": "version: 1\nfiles: {read: [/opt/b, ~/sdk]}\nlimits: {time: 1s}\n",
		"base/base.yaml": "version: 1\nfiles: {read: [~/sdk], hide: [.env]}\nnetwork: {allow: [a.test]}\n",
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(strings.NewReplacer(oldNew...).Replace(text)), 0o644))
	}
	return Sign(filepath.Join(dir, "catalog.yaml"), "/home/signer", testKey())
}

func mustSign(t *testing.T, oldNew ...string) *Catalog {
	t.Helper()
	c, err := sign(t, oldNew...)
	must(t, err)
	return c
}

func code(err error) Code {
	if r, ok := errors.AsType[*Refusal](err); ok {
		return r.Code
	} else if err != nil {
		return Code(err.Error())
	}
	return ""
}

func TestSignedCatalogStandsAlone(t *testing.T) {
	c := mustSign(t)
	a, err := c.Contract("a", "/home/caller")
	must(t, err)
	if !slices.Contains(a.Files.Read, "/home/caller/sdk") || a.Promote.To != "/home/caller/results" || a.Digest() != c.ClassDigest("a") {
		t.Errorf("%+v", a)
	}
	if mustSign(t, "\n", "\r\n").Digest != c.Digest {
		t.Error("the digest depends on the folder or on line ends")
	}
	other, _, _ := ed25519.GenerateKey(nil)
	if _, err := Open(c.Envelope, other); err == nil {
		t.Error("another key opened it")
	}
	if c.CheckTime(c.Expires.Add(-1)) != nil || code(c.CheckTime(c.Expires)) != Expired {
		t.Error("the expiry is not exact")
	}
}

func TestMistakesHaveALine(t *testing.T) {
	for _, m := range []struct {
		old, new, want string
		line           int
	}{
		{"callers:", "caller:", "unknown key", 5},
		{"version: 2", "version: 0", "whole number", 2},
		{"2099-01-31", "soon", "not a time", 3},
		{"uid: 7, ", "", "uid is missing", 6},
		{"uid: 8", "uid: any", "earlier entry", 7},
		{"[c]", "[d]", "not under classes", 7},
		{"analyzer: rules", "analyzer: other", "not under analyzers", 6},
		{"0.8\n", "NaN\n", "not a confidence", 10},
		{"    preflight: 5s\n", "", "preflight", 12},
		{"[{name: shape, digest", "[{name: other, digest", "not listed", 4},
		{`true], digest: "` + zeros + `"`, "true]", "not pinned", 4},
		{"[~/results]", "[/srv]", "not listed", 4},
		{"/bin/true", "./true", "relative path", 3},
		{"file:/etc/a.key", "file:a.key", "relative path", 5},
		{"[base/base.yaml", "[a.yaml", "cycle", 2},
	} {
		_, err := sign(t, m.old, m.new)
		if e, ok := errors.AsType[*contract.Error](err); !ok || e.Line != m.line || !strings.Contains(e.Msg, m.want) {
			t.Errorf("%s: got %v, want %q on line %d", m.new, err, m.want, m.line)
		}
	}
}

func TestCallersMatchOnEveryField(t *testing.T) {
	c := mustSign(t)
	for _, m := range []struct {
		uid                int
		executable, parent string
		want               Code
	}{{7, zeros, "", ""}, {7, ones, "", UnknownCaller}, {9, zeros, ones, UnknownCaller}, {8, ones, ones, ""}, {8, ones, zeros, UnknownCaller}, {8, ones, "", UnknownCaller}} {
		if _, err := c.Match(m.uid, m.executable, m.parent); code(err) != m.want {
			t.Errorf("%v: %v", m, err)
		}
	}
}

func TestAnswersFailClosed(t *testing.T) {
	c := mustSign(t)
	answer := strings.NewReplacer("<", `{"class":"`, "=", `","confidence":`, ">", "}")
	for candidates, want := range map[string]Code{
		"<b=0.7>,<a=0.8>": "", "<a=0.79>": LowConfidence, "": LowConfidence, "<a=0.9>,<b=0.9>": Ambiguous,
		"<a=0.9>,<x=0.1>": UnknownClass, "<c=1>,<a=0.9>": Unapproved, "<a=1.1>": AnalyzerFailed, "<a=1>,<a=0.1>": AnalyzerFailed, "<a=1>]}{[": AnalyzerFailed,
	} {
		parsed, err := ParseAnswer([]byte(`{"candidates":[` + answer.Replace(candidates) + "]}"))
		class := ""
		if err == nil {
			class, err = c.Decide(c.Callers[0], parsed, "")
		}
		if code(err) != want || (class == "a") != (want == "") {
			t.Errorf("%s: %q, %v", candidates, class, err)
		}
	}
}

func TestPreflightGetsOnlyWhatEveryClassHas(t *testing.T) {
	c := mustSign(t)
	trial, err := c.PreflightContract(c.Callers[0], "/h")
	must(t, err)
	const want = "version: 1\nfiles:\n  workspace: staged\n  read:\n    - /h/sdk\n  hide:\n    - \".env\"\n    - /etc/a.key\n    - /h/results\nlimits:\n  time: 1s\n"
	if trial.Text() != want {
		t.Errorf("got\n%s", trial.Text())
	}
}

func TestPlanMarksWidenings(t *testing.T) {
	old := mustSign(t)
	if changes, err := Plan(old, old, "/h"); err != nil || len(changes) != 0 {
		t.Fatalf("%v, %v", changes, err)
	}
	for _, m := range [][3]string{
		{"2099", "2100", "expires"}, {"floor: 0.8", "floor: 0.7", "floor"}, {"[c]", "[c, a]", "callers: adds a"},
		{", analyzer: rules", "", "chosen by the caller"}, {"[~/results]", "[~/results, /srv]", "destinations: adds /srv"},
		{"allow: [a.test]", "allow: [a.test, b.test]", "network.allow: adds b.test:443"}, {", hide: [.env]", "", "files.hide"},
		{"time: 1s", "time: 2s", "limits.time"}, {"\nverify:", "\n#", "verify: removes"},
	} {
		next := mustSign(t, m[0], m[1])
		widenings := func(from, to *Catalog) (text string) {
			changes, err := Plan(from, to, "/h")
			must(t, err)
			for _, change := range changes {
				if change.Widening {
					text += change.What
				}
			}
			return text
		}
		wantBack := ""
		if m[2] == "files.hide" { // the class has a verifier, so this widens in both directions
			wantBack = "class a: files.hide: hides .env from the verifiers"
		}
		if there, back := widenings(old, next), widenings(next, old); !strings.Contains(there, m[2]) || back != wantBack {
			t.Errorf("%s: widens %q, and the reverse %q", m[1], there, back)
		}
	}
}

func TestOnlyRollbackGoesBack(t *testing.T) {
	two, three, now := mustSign(t), mustSign(t, "version: 2", "version: 3"), time.Now()
	s, err := State{}.Install(two, now)
	must(t, err)
	s, err = s.Install(three, now)
	must(t, err)
	stranger := *three
	stranger.Key = proof.Seed{9}.Key().Public().(ed25519.PublicKey)
	for _, m := range []struct {
		state State
		c     *Catalog
		want  Code
	}{
		{s, two, Older}, {s, three, ""}, {s, &stranger, Untrusted}, {s.Rollback(), three, ""}, {s.Rollback(), two, ""},
		{s.Rollback(), mustSign(t, "version: 2", "version: 3 # again"), Older}, {s.Rollback(), mustSign(t, "2099", "2098"), Older},
		{s, mustSign(t, "version: 2", "version: 4", "2099", "2001"), Expired}, {s, mustSign(t, "version: 2", "version: 4", "Ltd", "Inc"), Untrusted},
	} {
		if next, err := m.state.Install(m.c, now); code(err) != m.want || next.Highest != three.Revision() {
			t.Errorf("%+v with version %d: %v", m.state, m.c.Version, err)
		}
	}
}
