//go:build linux

package e2e

import (
	"encoding/xml"
	"fmt"
	"strings"
	"testing"
)

const casesContract = `
environments: [production]
secrets: {KEY: {from: "env:ABSENT", hosts: [pay.test]}}
network: {allow: [docs.test, api.openai.com, {host: git.test, methods: [GET]}, {host: git.test, paths: [/graphql], methods: [POST], graphql: [query]}]}
targets:
  pay: {http: {url: "https://bank.test"}, environment: production}
  notes: {mcp: {command: [/bin/sh, -c, "touch started"]}, environment: production}
tools:
  order: {target: pay, request: "GET /o/{id}", effect: read, input: {type: object, properties: {id: {type: string}}, required: [id]}}
  refund:
    target: pay
    request: POST /o/{id}/refund
    input: {type: object, properties: {id: {type: string}, cents: {type: integer}}, required: [id, cents]}
    observe: {tool: order, args: '{"id": args.id}'}
    allow: args.cents <= before.left && actor.tenant == "acme" && actor.attrs.a == "b"
    approve: args.cents > 500
    cost: {cents: args.cents}
  note: {target: notes, allow: args.path.endsWith(".md")}
budgets: {cents: {per_run: 1000, per_day: 5000}, tokens: {per_run: 10}}
`

func TestCasesAreHeldAgainstAContract(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("c.yaml", "version: 1"+casesContract)
	try := func(cases string, flags ...string) result {
		u.write("cases.yaml", "\ufeffversion: 1\r\nactor: {tenant: acme, attrs: {a: b}}\r\n"+cases)
		return u.cordon(append([]string{"test", "-c", "c.yaml", "cases.yaml"}, flags...)...)
	}
	const right = `cases:
- {tool: refund, args: {id: a, cents: 400}, state: {left: 900}, spent: {cents: 600}, expect: allow, cost: {cents: 400}}
- {tool: refund, args: {id: a, cents: 401}, state: {left: 900}, spent: {cents: 600}, expect: deny, code: RUN_AMOUNT_LIMIT_EXCEEDED}
- {tool: refund, args: {id: a, cents: 2}, state: {left: 900}, spent_today: {cents: 4999}, expect: deny, code: DAY_AMOUNT_LIMIT_EXCEEDED}
- {tool: refund, args: {id: a, cents: 600}, state: {left: 900}, actor: {attrs: {c: d}}, expect: ask}
- {tool: refund, args: {id: a, cents: 600}, state: {left: 500}, expect: deny, code: POLICY_DENIED}
- {tool: refund, args: {id: a, cents: 1}, state: {left: 9}, actor: {tenant: other}, expect: deny}
- {tool: refund, args: {id: a, cents: "1"}, expect: deny, code: INVALID_ARGUMENTS}
- {tool: order, args: {id: a}, expect: allow}
- {tool: wipe, expect: deny, code: UNKNOWN_TOOL}
- {tool: note, args: {path: a.md}, expect: ask}
- {request: docs.test, expect: allow}
- {request: "bank.test:443", expect: deny, code: TARGET_NOT_ALLOWED}
- {request: "DELETE https://git.test/a", expect: deny}
- {request: "POST https://git.test/graphql", body: {query: "{a}"}, expect: allow}
- {request: "POST https://git.test/graphql", body: {query: "mutation {a}"}, expect: deny}
- {request: "POST https://api.openai.com/v1/responses", spent: {tokens: 10}, expect: deny}
- {request: "POST https://api.openai.com/v1/responses", body: {background: true}, expect: deny}
`
	try(right).exits(0).says("17 the same, 0 different", "the schemas of note are not known")
	u.sh("test ! -e started").exits(0)
	u.write("tools.json", `{"tools": [{"target": "notes", "name": "note", "input": {"type": "object", "properties": {"path": {"type": "string"}}}}]}`)
	try("definitions: tools.json\ncases: [{tool: note, args: {path: 1}, expect: deny, code: INVALID_ARGUMENTS}]").exits(0).omits("not known")

	const wrong = `cases:
- {name: "<big> & \e[31m", tool: refund, args: {id: a, cents: 600}, state: {left: 900}, expect: allow}
- {tool: refund, args: {id: a, cents: 6}, state: {left: 900}, expect: allow, cost: {cents: 7}}
- {tool: refund, args: {id: a, cents: 6}, expect: deny}
- {request: "POST https://git.test/graphql", expect: deny}
- {request: docs.test, expect: allow}
- {tool: refnud, expect: deny}
`
	try(wrong).exits(1).says("ask in place of allow", "line 5: refund: it costs 6 cents in place of 7", "no state is given", "no body is given").omits("\x1b")
	var suite struct {
		Tests    int `xml:"tests,attr"`
		Failures int `xml:"failures,attr"`
		Errors   int `xml:"errors,attr"`
	}
	must(t, xml.Unmarshal([]byte(try(wrong, "--junit").exits(1).stdout), &suite))
	if fmt.Sprint(suite) != "{6 2 3}" {
		t.Errorf("%+v", suite)
	}
	for cases, says := range map[string]string{
		"cases: []": "needs an entry", "cases: [{tool: order, expect: alow}]": "allow", "cases: [{tool: order, expekt: allow}]": "unknown key",
		"cases: [{request: 'GET nowhere', expect: deny}]": "cannot be read", "cases: [{tool: order, expect: allow, code: POLICY_DENIED}]": "is for expect: deny",
	} {
		try(cases).exits(2).says("cases.yaml:3", says)
	}
}

func TestARunIsReplayedUnderAnotherContract(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("curl")
	m := u.webServe("h1", webOK)
	tools := func(rules string) string {
		return fmt.Sprintf(`targets: {pay: {http: {url: %q}, environment: sandbox}}
tools: {pay: {target: pay, request: POST /pay, input: {type: object, properties: {cents: {type: integer}}}, cost: {cents: args.cents}, %s`, u.webServe("plain", webOK).URL, rules)
	}
	u.webContract(m, "api.test:PORT", tools("allow: args.cents < 900, approve: 'false'}}\nbudgets: {cents: {per_run: 9000}}"))
	u.run(`for n in 100 600 300 950; do curl -sS $CORDON_URL/v1/actions -d "{\"tool\": \"pay\", \"args\": {\"cents\": $n}, \"idempotency_key\": \"$n\"}"; done
		curl -sS $URL; curl -sS $URL; curl -s https://other.test || true`).exits(0)
	u.cordon("test", "--replay", "last").exits(0).says("0 different, 1 undecided", "its arguments were not kept")

	u.write("next.yaml", "version: 1\nnetwork: {allow: [other.test]}\n"+tools("approve: args.cents > 500}}\nbudgets: {cents: {per_run: 800}}"))
	r := u.cordon("test", "-c", "next.yaml", "--replay", "last").exits(1).
		says("ask in place of allow", "deny RUN_AMOUNT_LIMIT_EXCEEDED in place of allow", "deny NETWORK_DENIED in place of allow", "other.test:443: allow in place of deny")
	if !strings.Contains(r.stdout, "1 the same, 4 different") {
		t.Error(r)
	}
}
