package contractfile

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

const notesTargets = "version: 1\ntargets:\n  notes: {mcp: {url: 'http://127.0.0.1:9/mcp'}, environment: sandbox}\n  api: {http: {url: 'http://127.0.0.1:9'}, environment: sandbox}\n"

func loadContent(t *testing.T, text string) (*contract.Contract, error) {
	dir := t.TempDir()
	file := filepath.Join(dir, "cordon.yaml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(file, dir)
}

func withContent(t *testing.T, text string) *contract.Contract {
	t.Helper()
	c, err := loadContent(t, notesTargets+text)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestContentSurvivesTextAndJSON(t *testing.T) {
	c := withContent(t, `resources: {page: {target: notes, uri: "notes://pages/{id}", allow: 'args.id != "x"'}}
prompts: {page: {target: notes, name: summarize, text: [body]}}`)
	again, err := loadContent(t, c.Text())
	rules, _, _ := strings.Cut(c.Text(), "# sha256")
	if err != nil || !strings.HasPrefix(again.Text(), rules) || len(again.Content) != 2 {
		t.Fatalf("%v:\n%s", err, c.Text())
	}
	stored, _ := json.Marshal(c)
	if err := json.Unmarshal(stored, again); err != nil || again.Digest() != c.Digest() {
		t.Errorf("the stored copy differs: %v", err)
	}
}

func TestContentMistakes(t *testing.T) {
	for text, want := range map[string]string{
		`resources: {a: {target: notes}}`:                                               "has no uri",
		`resources: {a: {target: notes, uri: "{+any}"}}`:                                "must start with a scheme",
		`resources: {a: {target: notes, uri: "n://{a"}}`:                                "no URI template",
		`resources: {a: {target: notes, uri: "n://{a}", allow: args.b == ""}}`:          "resources.a.allow",
		`resources: {a: {target: notes, uri: "n://"}, b: {target: notes, uri: "n://"}}`: "has the uri of resources.a",
		`prompts: {a: {target: api}}`:                                                   "needs an mcp target",
		`prompts: {a: {allow: "false"}}`:                                                `there is no prompt "a"`,
		`prompts: {a: {target: notes, cost: {cents: 1}}}`:                               "no budget for the unit",
	} {
		if _, err := loadContent(t, notesTargets+text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: %v, want %q", text, err, want)
		}
	}
	if _, err := Delegate(withContent(t, ""), "version: 1\nprompts: {a: {target: notes}}"); !strings.Contains(fmt.Sprint(err), "cannot have prompts") {
		t.Errorf("a delegated contract with prompts: %v", err)
	}
}

func TestContentCountsAsWidening(t *testing.T) {
	const page, secret = `page: {target: notes, uri: "n://p/{id}"}`, `secret: {target: notes, uri: "n://p/secret", allow: "false"}`
	old := withContent(t, "resources: {"+page+", "+secret+"}")
	for text, want := range map[string]string{
		"resources: {" + secret + "}":                       "",
		"resources: {" + page + "}":                         "resources.secret: is removed, so resources.page decides on it",
		"prompts: {a: {target: notes}}":                     "prompts: adds a",
		`resources: {secret: {target: notes, uri: "n://"}}`: "resources: changes secret",
	} {
		if got := strings.Join(contract.Widenings(old, withContent(t, text)), "; "); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestAURIStaysInsideItsTemplate(t *testing.T) {
	c := withContent(t, `resources:
  page: {target: notes, uri: "n://p/{id}"}
  index: {target: notes, uri: "n://p/index"}
  file: {target: notes, uri: "file:///srv/{+path}"}
  deep: {target: notes, uri: "file:///srv/deep{/path*}"}
  find: {target: notes, uri: "n://find{?q,n}"}`)
	for uri, want := range map[string]string{
		"n://p/7":                  "resource:page n://p/7",
		"n://p/%c3%a9%20%41":       "resource:page n://p/%C3%A9%20A",
		"n://p/index":              "resource:index n://p/index",
		"file:///srv/a/b.md":       "resource:file file:///srv/a/b.md",
		"file:///srv/deep/a/b":     "resource:deep file:///srv/deep/a/b",
		"n://find?q=a%2F..%3F&n=2": "resource:find n://find?q=a%2F..%3F&n=2",
		"n://find?n=2":             "resource:find n://find?n=2",
		"n://p/a/b":                "unlisted",
		"xn://p/7":                 "unlisted",
		"n://p/%ff":                "unlisted",
		"n://p/..":                 "refused",
		"n://p/a%2Fb":              "refused",
		"n://p/a%00":               "refused",
		"file:///srv/../etc":       "refused",
		"file:///srv/%2e%2e/etc":   "refused",
		"file:///srv/%252e%252e/x": "refused",
		"file:///srv/..%5Cetc":     "refused",
		"file:///srv//etc":         "refused",
		"file:///srv/key?.md":      "refused",
	} {
		got := "unlisted"
		if entry, args := c.ResourceAt(uri); entry != nil {
			sent, err := entry.Expand(args)
			got = entry.Name + " " + sent
			if err != nil {
				got = "refused"
			}
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", uri, got, want)
		}
	}
}
