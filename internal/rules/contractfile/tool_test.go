package contractfile

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

const shop = `version: 1
waive: [disk]
files: {write: [/scratch]}
network: {allow: [docs.test], resolve: {git.test: 127.0.0.1}}
secrets:
  KEY: {from: "file:~/key", hosts: [model.test], in: ["header:x-api-key"]}
targets:
  shop: {http: {url: "http://127.0.0.1:8080"}, environment: sandbox}
  billing: {http: {url: "https://model.test", headers: {X-Api-Key: "${KEY}"}}, environment: production, mode: shadow}
  notes:
    mcp: {command: [~/bin/notes, --quiet]}
    environment: sandbox
    reach: {files: {write: [~/notes]}, network: {allow: [git.test]}, limits: {memory: 1GiB}, secrets: [KEY]}
tools:
  search: {target: notes, effect: read, allow: args.anything == 1}
  get_order:
    target: shop
    effect: read
    request: GET /orders/{id}?full=1
    input: {type: object, properties: {id: {type: string, pattern: "^[^<]+$"}}}
    output: {type: object, properties: {paid: {type: integer}, refunded: {type: integer}}}
  refund:
    target: shop
    request: POST /orders/{id}/refund
    input: {type: object, properties: {id: {type: string}, cents: {type: integer, maximum: 1.5}}}
    observe: {tool: get_order, args: '{"id": args.id}'}
    allow: args.cents <= before.paid
    approve: args.cents > 500
    approval: {count: 2, bind: [paid]}
    cost: {cents: args.cents}
    expect: after.refunded > before.refunded
    undo: {tool: charge, when: True}
  charge: {target: shop, hidden: true, request: POST /charge}
budgets:
  cents: {per_action: 0, per_run: 250}
`

func TestToolsLoad(t *testing.T) {
	c := mustLoadText(t, shop)
	refund, billing, reach := c.Tool("refund"), c.Target("billing"), c.Target("notes").Reach
	if refund.Method != "POST" || refund.Upstream != "refund" || refund.Approval.Expires != 24*time.Hour || refund.Undo.When != "true" ||
		!billing.Shadow || billing.Timeout != 30*time.Second || billing.Headers["x-api-key"] != "${KEY}" || *c.Budgets["cents"].PerAction != 0 {
		t.Errorf("got\n%s", c.Text())
	}
	if reach.Files.Workspace != contract.ReadOnly || !slices.Equal(reach.Files.Write, []string{"/home/u/notes"}) || !reach.Waives(contract.WaiveDisk) ||
		len(reach.Network.Barred) != 2 || len(reach.Network.Resolve) != 1 || !strings.Contains(reach.Text(), "file:~/key") {
		t.Errorf("reach:\n%s", reach.Text())
	}
	if c.Allow("localhost:8080") == nil || c.Allow("localhost:8081") != nil {
		t.Error("--allow must refuse the target's port alone")
	}
	body := func(c *contract.Contract) string { text, _, _ := strings.Cut(c.Text(), "# sha256"); return text }
	if again := mustLoadText(t, c.Text()); body(again) != body(c) {
		t.Errorf("its text loads as\n%s", again.Text())
	}
	var stored contract.Contract
	raw, err := json.Marshal(c)
	if err := errors.Join(err, json.Unmarshal(raw, &stored)); err != nil || stored.Digest() != c.Digest() || !reflect.DeepEqual(stored.Tools, c.Tools) {
		t.Errorf("%v; stored as\n%s", err, stored.Text())
	}
}

// Each mistake is one edit away from shop, which loads.
func TestToolMistakes(t *testing.T) {
	for _, m := range []struct {
		old, new string
		line     int
		says     string
	}{
		{"[docs.test]", "[localhost:8080]", 8, "round the gate"},
		{"[docs.test]", "[git.test:8080]", 8, "round the gate"},
		{"[docs.test]", `["*.test:8080"]`, 8, "round the gate"},
		{"[docs.test]", "[{host: model.test, methods: [GET]}]", 9, "round the gate"},
		{"allow: [git.test]", "allow: [model.test]", 13, "round the gate"},
		{"[/scratch]", `["~"]`, 13, "without the gate"},
		{"secrets: [KEY]", "secrets: [KEX]", 13, "no secret"},
		{"hosts: [model.test]", "hosts: [b.test]", 9, "secrets.KEY.hosts"},
		{"X-Api-Key", "Authorization", 9, "secrets.KEY.in"},
		{"//127", "//u:p@127", 8, "user or password"},
		{"production", "Production", 9, `"production"`},
		{"mode: shadow", "timeout: 11m", 9, "at most 10m"},
		{"mode: shadow", "mcp: {}", 9, "exactly one"},
		{"search:", "cordon_search:", 15, "reserved"},
		{"target: notes", "target: note", 15, `did you mean "notes"`},
		{"{id}/refund", "{order}/refund", 24, "not declared"},
		{"full=1", "id2=1&{id}", 19, "fixed"},
		{"args.cents <= before.paid", "args.cent <= before.paid", 27, `did you mean "cents"`},
		{"before.paid", "before.pain", 27, `did you mean "paid"`},
		{"before.paid", "after.paid", 27, "only in expect"},
		{"args.anything", "before.anything", 15, "observe"},
		{"args.cents > 500", "500", 28, "true or false"},
		{"bind: [paid]", "bind: [pad]", 29, "not declared"},
		{"count: 2", "count: 6", 29, "1 to 5"},
		{"tool: get_order", "tool: charge", 26, "needs a read"},
		{"tool: charge", "tool: search", 32, "needs a write"},
		{"{cents: args", "{cent: args", 30, `did you mean "cents"`},
		{"budgets:", "budgets:\n  action: {per_run: 1}", 35, `did you mean "actions"`},
		{", request: POST /charge", "", 33, "no request"},
		{"maximum: 1.5", `$ref: "https://a.test/s"`, 25, "does not point into"},
	} {
		_, err := loadText(t, strings.Replace(shop, m.old, m.new, 1))
		if e, ok := errors.AsType[*contract.Error](err); !ok || e.Line != m.line || e.File == "" || !strings.Contains(e.Msg+e.Hint, m.says) {
			t.Errorf("%s: %#v, want %q on line %d", m.new, err, m.says, m.line)
		}
	}
}

func TestExtendingOnlyTightensTools(t *testing.T) {
	extend := func(text string) (*contract.Contract, error) {
		dir := t.TempDir()
		write(t, dir, "base.yaml", strings.Replace(shop, "network: {", "network: {unlisted: deny, ", 1))
		return Load(write(t, dir, contract.FileName, v1+"extends: [base.yaml]\n"+text), "/home/u")
	}
	c, err := extend(`network: {unlisted: ask}
tools: {refund: {allow: args.cents < 9, approve: false}, charge: {approve: false}}
budgets: {cents: {per_run: 300, per_day: 7}}`)
	if err != nil {
		t.Fatal(err)
	}
	if b, refund := c.Budgets["cents"], c.Tool("refund"); *b.PerRun != 250 || *b.PerDay != 7 || c.Network.AskUnlisted || c.Tool("charge").Approve != "(true) || (false)" ||
		refund.Allow != "(args.cents <= before.paid) && (args.cents < 9)" || refund.Approve != "(args.cents > 500) || (false)" {
		t.Errorf("got\n%s", c.Text())
	}
	for text, says := range map[string]string{
		"tools: {refund: {hidden: true}}":          "base.yaml:23:5",
		"targets: {shop: {mode: shadow}}":          "base.yaml:8:10",
		"tools: {refund: {allow: true) || (true}}": "Syntax error",
		"tools: {refnud: {allow: false}}":          "no tool",
	} {
		if _, err := extend(text); err == nil || !strings.Contains(err.Error(), says) || !strings.Contains(err.Error(), "cordon.yaml:3:") {
			t.Errorf("%s: %v, want %q", text, err, says)
		}
	}
}
