//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// A payer is an agent of a till at which a payment costs its argument, and needs a reviewer over 100.
type payer struct {
	*till
	server     *gatewayProcess
	api, token string
	grant      string
}

func newPayer(t *testing.T, environment, more string) *payer {
	p := &payer{till: newTill(t)}
	p.need("curl")
	p.write("../till.yaml", fmt.Sprintf(`version: 1
environments: [%[2]s]
targets: {till: {http: {url: %[1]q}, environment: %[2]s}}
tools:
  pay:
    target: till
    request: POST /pay
    input: {type: object, properties: {cents: {type: integer}}, required: [cents]}
    allow: args.cents < 1000
    approve: args.cents > 100
    approval: {expires: 2h}
    cost: {cents: args.cents}
  own: {target: till, request: POST /own, approve: "false", input: {type: object, properties: {idempotency_key: {type: string}}}}
  look: {target: till, effect: read, request: GET /look}
budgets: {cents: {per_run: 100000}}
%[3]s
`, p.url, environment, more))
	p.serve("127.0.0.1:0")
	return p.as("ann")
}

func (p *payer) serve(address string) {
	server := p.start("serve", "--listen", address, "--hold", "0s")
	p.Cleanup(func() { _ = server.Wait() })
	p.server, p.api = server, server.await("stderr", `http://127\.0\.0\.1:\d+`)
}

func (p *payer) as(actor string) *payer {
	var granted struct{ Run, Token string }
	p.cordon("grant", "--actor", actor, "--json").exits(0).decode(&granted)
	other := *p
	other.token, other.grant = granted.Token, granted.Run
	return &other
}

func (p *payer) post(path, body string) result {
	p.Helper()
	return p.finish(p.command("curl", "-sS", "--oauth2-bearer", p.token, "-H", "Content-Type: application/json", "-H", "Accept: application/json, text/event-stream", "-d", body, p.api+path)).exits(0)
}

func (p *payer) pay(cents int, key, more string) result {
	p.Helper()
	return p.post("/v1/actions", fmt.Sprintf(`{"tool": "pay", "args": {"cents": %d}, "idempotency_key": %q%s}`, cents, key, more))
}

func (p *payer) callTool(name, arguments, meta string) result {
	p.Helper()
	return p.post("/mcp", fmt.Sprintf(`{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": %q, "arguments": {%s}, "_meta": {%s}}}`, name, arguments, meta))
}

type proposed struct {
	ID, Digest, Status string
	Expires            time.Time `json:"expires_at"`
}

func (r result) proposed() (a proposed) { r.Helper(); r.decode(&a); return a }

func TestAProposalIsHeldToItsOwnBudget(t *testing.T) {
	p := newPayer(t, "sandbox", "")
	p.pay(50, "a", `, "budget": {"cents": 49}`).says("PROPOSAL_BUDGET_EXCEEDED")
	p.pay(500, "a", `, "budget": {"cents": 499}`).says("PROPOSAL_BUDGET_EXCEEDED")
	p.pay(50, "a", `, "budget": {"actions": 0}`).says("PROPOSAL_BUDGET_EXCEEDED")
	p.callTool("pay", `"cents": 50`, `"cordon.run/budget": {"cents": 49}`).says("PROPOSAL_BUDGET_EXCEEDED")
	for _, bad := range []string{`{"cent": 50}`, `{"cents": -1}`, `{"cents": 1.5}`, `{"cents": "50"}`, `50`} {
		p.pay(50, "a", `, "budget": `+bad).says("INVALID_REQUEST")
		p.callTool("pay", `"cents": 50`, `"cordon.run/budget": `+bad).says("INVALID_REQUEST")
	}
	p.rang(0)
	p.pay(50, "a", `, "budget": {"cents": 50}`).says("executed")
	p.pay(50, "a", `, "budget": {"cents": 50}`).says(`"replayed":true`)
	p.pay(50, "a", `, "budget": {"cents": 60}`).says("IDEMPOTENCY_CONFLICT")
	p.callTool("pay", `"cents": 7`, `"cordon.run/budget": {"cents": 7}`).says("executed")
	p.callTool("pay", `"cents": 7`, `"cordon.run/budget": {"cents": 8}`).says("IDEMPOTENCY_CONFLICT")
	p.rang(2)

	waiting := p.pay(500, "b", `, "budget": {"cents": 600}`).proposed()
	p.cordon("approve", waiting.ID, "--digest", waiting.Digest).exits(0).says("Its own budget is 600 cents")
	p.eventually("the approved payment", func() bool { return p.writes.Load() == 3 })
	// A proof verifies only if the proposal that a reviewer was shown has the digest that was signed.
	p.sh("cordon key trust >~/trust; cordon proof export " + p.grant + " --disclose -o ~/proof; cordon proof verify ~/proof --trust ~/trust; cat ~/proof/attachments/*").
		exits(0).says(`"budget":{"cents":600},"salt"`)
}

func TestEveryRequestExpires(t *testing.T) {
	p := newPayer(t, "sandbox", "")
	began := time.Now()
	for cents, want := range map[int]time.Duration{1: 15 * time.Minute, 500: 2 * time.Hour} {
		a := p.pay(cents, fmt.Sprint(cents), "").proposed()
		if a.Expires.Before(began.Add(want)) || a.Expires.After(time.Now().Add(want)) {
			t.Errorf("a payment of %d expires at %s", cents, a.Expires)
		}
		if !slices.ContainsFunc(p.events(p.grant), func(e event) bool {
			logged, _ := time.Parse(time.RFC3339, fmt.Sprint(e.Detail["expires"]))
			return e.Action == a.ID && logged.Equal(a.Expires)
		}) {
			t.Errorf("the log lacks the expiry of %+v", a)
		}
	}
	p.callTool("pay", `"cents": 2`, `"cordon.run/expires_at": "2001-01-01T00:00:00Z"`).says("EXPIRED")
	p.callTool("pay", `"cents": 2`, `"cordon.run/expires_at": "soon"`).says("INVALID_REQUEST")
	soon := time.Now().Add(2 * time.Second)
	late := p.pay(600, "late", fmt.Sprintf(`, "expires_at": %q`, soon.Format(time.RFC3339Nano))).proposed()
	time.Sleep(time.Until(soon))
	p.cordon("approve", late.ID).exits(1)
	p.rang(1)
}

func TestWritesCanRequireAKey(t *testing.T) {
	for environment, more := range map[string]string{"sandbox": "writes_require: [idempotency_key]", "production": ""} {
		p := newPayer(t, environment, more)
		var listing struct {
			Result struct {
				Tools []struct {
					Name        string
					InputSchema struct{ Required []string }
				}
			}
		}
		p.post("/mcp", `{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}`).decode(&listing)
		if got := fmt.Sprint(listing.Result.Tools[:3]); got != "[{look {[]}} {own {[idempotency_key]}} {pay {[cents idempotency_key]}}]" {
			t.Errorf("%s lists %s", environment, got)
		}
		p.callTool("pay", `"cents": 1`, "").says("IDEMPOTENCY_REQUIRED")
		p.callTool("pay", `"cents": 1, "idempotency_key": ""`, "").says("IDEMPOTENCY_REQUIRED")
		p.callTool("own", "", "").says("IDEMPOTENCY_REQUIRED")
		p.rang(0)
		for range 2 {
			p.callTool("pay", `"cents": 1, "idempotency_key": "a"`, "").says("executed")
			p.callTool("pay", `"cents": 1`, `"cordon.run/idempotency_key": "b"`).says("executed")
			p.callTool("own", `"idempotency_key": "c"`, "").says("executed")
		}
		p.rang(3)
		p.callTool("look", "", "").says("executed")
	}
}

func TestWritesCanRequireAReviewer(t *testing.T) {
	p := newPayer(t, "sandbox", "writes_require: [approval]")
	p.cordon("why", "-c", "../till.yaml", "--tool", "pay", "--args", `{"cents": 1}`).says("writes_require")
	a := p.pay(1, "a", "").says("pending").proposed()
	p.callTool("own", "", "").says("pending")
	p.pay(5000, "b", "").says("POLICY_DENIED")
	p.rang(0)
	p.cordon("approve", a.ID).exits(0).says("requires that of every write")
	p.eventually("the approved payment", func() bool { return p.writes.Load() == 1 })
	p.callTool("look", "", "").says("executed")
}

func TestCatalogKeepsWhatWritesRequire(t *testing.T) {
	u := newCatalogUser(t)
	u.write("../org/work.yaml", "version: 1\nwrites_require: [approval, idempotency_key]\n")
	u.catalogInstall(1, catalogAnyone)
	u.write("../own.yaml", "version: 1\nwrites_require: []\n")
	u.cordon("check", "-c", "../own.yaml").exits(0).says("writes_require:\n  - approval\n  - idempotency_key")
	u.write("../org/work.yaml", "version: 1\n")
	u.cordon("catalog", "plan", u.catalogSign(2, "2099-01-01", catalogAnyone)).exits(0).says(
		"WIDENS  class work: writes_require: removes approval", "WIDENS  class work: writes_require: removes idempotency_key")
}
