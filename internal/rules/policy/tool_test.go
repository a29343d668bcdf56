package policy

import (
	"math"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
)

const shop = `version: 1
network: {allow: [docs.test, {host: git.test, methods: [GET], paths: ["/acme/**"]}]}
targets:
  shop: {http: {url: "https://shop.test"}, environment: sandbox}
  live: {mcp: {command: [live]}, environment: production}
tools:
  other: {target: live, effect: read}
  get: {target: shop, effect: read, request: GET /order}
  charge: {target: shop, request: POST /charge, approve: false}
  refund:
    target: shop
    request: POST /orders/{id}
    input: {properties: {id: {type: string}, cents: {type: number}, link: {format: uri}, note: {}, tags: {}}}
    text: [note]
    observe: {tool: get, args: '{"id": args.id}'}
    allow: args.cents <= before.paid && actor.attrs.team == "help"
    approve: args.cents > 500
    approval: {bind: [paid]}
    cost: {cents: args.cents}
    expect: after.paid == before.paid - args.cents
    undo: {tool: charge, args: '{"cents": before.paid - after.paid}', when: after.paid < before.paid}
budgets: {cents: {per_run: 1000}}
`

func compile(t testing.TB, text, tool string) (*contract.Contract, *Rules) {
	t.Helper()
	c, err := contractfile.Bundle{"./main": text}.Load("/c/main", "/h")
	if err != nil {
		t.Fatal(err)
	}
	r, err := Compile(c, c.Tool(tool), c.Tool(tool).Input, nil)
	if err != nil {
		t.Fatal(err)
	}
	return c, r
}

func object(t testing.TB, text string) map[string]any {
	t.Helper()
	v, err := canon.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return v.(map[string]any)
}

func TestAdmit(t *testing.T) {
	_, r := compile(t, shop, "refund")
	for code, cases := range map[Code][]string{
		"": {`"id":"a/b"`, `"id":"1","note":"see https://hush.test"`, `"id":"1","tags":["// comment","file: a","a:b","/usr"]`,
			`"id":"1","link":"https://DOCS.test/a?b"`, `"id":"1","link":"see https://docs.test and https://git.test/acme/x"`},
		InvalidArguments: {``, `"id":""`, `"id":".."`, `"id":1`, `"id":"1","cents":"hush"`, `"id":"1","extra":"hush"`},
		NetworkDenied: {`"extra":"https://hush.test"`, `"https://hush.test":1`, `"tags":[{"ftp://hush.test":1}]`, `"tags":"//hush.test"`,
			`"tags":" HTTP:/hush"`, `"tags":"https:\\\\hush"`, `"tags":"http:/\n/hush"`, `"tags":"https://docs.test"`,
			`"link":"https://hush.test"`, `"link":"http://docs.test"`, `"link":"https://docs.test@hush.test"`, `"link":"https://docs.test\\.hush.test"`,
			`"link":"https://docs.test\t.hush.test"`, `"link":"https://docs.test @hush.test"`, `"link":"https://docs.test/?u=https://hush.test"`,
			`"link":"https://git.test/hush"`, `"link":"https://git.test/acme/../hush"`, `"link":"https://git.test/acme/ /../../hush"`,
			`"link":"https://shop.test"`, `"link":"file:///hush"`},
	} {
		for _, args := range cases {
			if d := r.Admit(object(t, "{"+args+"}")); d.Code != code || d.Allowed() != (code == "") || strings.Contains(d.Reason+d.Fix, "hush") {
				t.Errorf("%s: %+v, want %q", args, d, code)
			}
		}
	}
}

func facts(t testing.TB, cents, before, after string) Facts {
	return Facts{object(t, `{"id":"7","cents":`+cents+`}`), proof.Actor{Attrs: map[string]string{"team": "help"}}, object(t, before), object(t, after)}
}

func TestJudgeAndCost(t *testing.T) {
	c, r := compile(t, shop, "refund")
	for cents, want := range map[string][2]Code{
		"500": {}, "501": {ApprovalRequired}, "901": {PolicyDenied}, "-1": {"", InvalidAmount}, "0.5": {"", InvalidAmount}, `"5"`: {PolicyDenied, InvalidAmount},
	} {
		f := facts(t, cents, `{"paid":900}`, `{}`)
		costs, d := r.Cost(f)
		if got := [2]Code{r.Judge(f).Code, d.Code}; got != want || d.Allowed() && costs["cents"] != f.Args["cents"] {
			t.Errorf("%s: %v and %v, want %v", cents, got, costs, want)
		}
	}
	if d := r.Permit(facts(t, "1", `{}`, `{}`)); d.Reason != "tools.refund.allow could not be evaluated: before.paid is missing" {
		t.Errorf("%+v", d)
	}
	for tool, asks := range map[string]bool{"refund": true, "charge": false, "get": false} {
		if _, r := compile(t, shop, tool); r.MayAsk() != asks {
			t.Errorf("%s: MayAsk is not %v", tool, asks)
		}
	}
	expect(t, "production", Environment(c, c.Target("live")), ProductionDenied)
	expect(t, "sandbox", Environment(c, c.Target("shop")), "")
	c.Environments = []contract.Environment{contract.Production}
	expect(t, "named production", Environment(c, c.Target("live")), "")
	expect(t, "unnamed sandbox", Environment(c, c.Target("shop")), TargetNotAllowed)
}

func TestReadBack(t *testing.T) {
	_, r := compile(t, shop, "refund")
	for after, want := range map[string]struct {
		expected, undone bool
		undo             string
	}{`{"paid":5.5}`: {true, false, `{"cents":5}`}, `{"paid":10.5,"seen":2}`: {false, true, `{}`}} {
		f := facts(t, "5", `{"paid":10.5}`, after)
		expected, _ := r.Expect(f)
		undone, _ := r.Undone(f)
		args, applies, err := r.UndoArgs(f)
		if expected != want.expected || undone != want.undone || applies == undone || string(canon.Encode(args)) != want.undo {
			t.Errorf("%s: %v %v %v %v", after, expected, undone, args, err)
		}
	}
	if args, err := r.ObserveArgs(facts(t, "5", `{}`, `{}`)); args["id"] != "7" {
		t.Errorf("%v, %v", args, err)
	}
	if _, err := r.Bound(map[string]any{}); err == nil {
		t.Error("a missing field was bound")
	}
}

func TestDigestCoversWhatTheToolDependsOn(t *testing.T) {
	_, r := compile(t, shop, "refund")
	for old, changes := range map[string]bool{"> 500": true, "shop.test": true, "GET /order": true, "POST /charge": true, "  other": false, "per_run: 1000": false} {
		if _, next := compile(t, strings.Replace(shop, old, old+"0", 1), "refund"); (next.Digest() != r.Digest()) != changes {
			t.Errorf("editing %q: changed is not %v", old, changes)
		}
	}
}

func TestAfford(t *testing.T) {
	b := contract.Budget{PerAction: new(int64(10)), PerRun: new(int64(20)), PerDay: new(int64(30))}
	for spend, code := range map[[3]int64]Code{
		{10, 10, 20}: "", {11}: AmountLimit, {10, 11}: RunAmountLimit, {10, 0, 21}: DayAmountLimit, {-1}: InvalidAmount, {1, math.MaxInt64}: RunAmountLimit,
	} {
		expect(t, string(code), Afford("cents", b, spend[0], spend[1], spend[2]), code)
	}
	expect(t, "actions", Afford(contract.Actions, b, 1, 20, 0), ActionLimit)
}

func TestScreenSeed(t *testing.T) {
	filler := strings.Repeat("Q7", 12)
	for _, member := range []string{`"password":1`, `"apiKey":1`, `"client_secret":1`, `"X-Auth-Token":1`, `"v":"AKIA` + filler + `"`, `"v":"sk_live_` + filler + `"`,
		`"v":"ghp_` + filler + `"`, `"v":"xoxb-` + filler + `"`, `"v":"eyJ` + filler + `.e30.x"`, `"v":"-----BEGIN RSA PRIVATE KEY-----"`,
		`"v":"Bearer ` + filler + `"`, `"v":"postgres://u:` + filler + `@db"`, `"ghp_` + filler + `":1`} {
		if err := ScreenSeed(object(t, `{"a":[{`+member+`}]}`)); err == nil || !strings.Contains(err.Error(), "seed.a[0]") || strings.Contains(err.Error(), "Q7") {
			t.Errorf("%s: %v", member, err)
		}
	}
	if err := ScreenSeed(object(t, `{"maxTokens":1,"token_count":2,"secretary":"the bearer of news","key":"https://a.test:1/@b"}`)); err != nil {
		t.Error(err)
	}
}

func BenchmarkDecide(b *testing.B) {
	_, r := compile(b, shop, "refund")
	f := facts(b, "5", `{"paid":900}`, `{}`)
	for b.Loop() {
		r.Admit(f.Args)
		r.Judge(f)
		r.Cost(f)
	}
}
