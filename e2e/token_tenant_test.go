//go:build linux

package e2e

import (
	"cmp"
	"crypto/ed25519"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// call returns the status and the body of any answer.
func (u *user) call(g *gateway, token, line, body string) (status int, text string) {
	u.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequest(method, g.url+path, strings.NewReader(body))
	must(u, err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	must(u, err)
	defer response.Body.Close()
	raw, err := io.ReadAll(response.Body)
	must(u, err)
	return response.StatusCode, string(raw)
}

func (u *user) token(name, role string, flags ...string) string {
	u.Helper()
	return u.cordon(append([]string{"token", "create", name, "--role", role}, flags...)...).exits(0).out()
}

// holdings are one of each thing that a tenant can have.
type holdings struct {
	tenant, run, pending, verdict, unknown, sandbox, hostKey string
	laptop                                                   *user
}

func newHoldings(t *testing.T, u *user, g *gateway, boss, tenant string, reviewer ed25519.PrivateKey) holdings {
	u.cordon("tenant", "create", tenant).exits(0)
	who := u.grantee("--tenant", tenant)
	h := holdings{tenant: tenant, run: who.Run, laptop: newUser(t)}
	h.unknown = u.proposes(g, who, lostWrite(tenant), "200 unknown").ID
	h.pending = u.proposes(g, who, refundOf("r", "order-of-"+tenant, 900), waits).ID
	h.sandbox = u.asks(g, who, "POST", "/v1/sandboxes", "{}", "201").ID
	for _, waiting := range u.asks(g, grantee{Token: boss}, "GET", "/v1/approvals", "", "200").Approvals {
		if s := waiting.Statement; s.Action == h.pending {
			s.Reviewer, s.Verdict = "bea", proof.Deny
			envelope, err := proof.SignApproval(reviewer, s)
			must(u, err)
			h.verdict = string(envelope)
		}
	}
	h.laptop.setenv("CORDON_HOME", h.laptop.top+"/state")
	h.laptop.run("true").exits(0)
	public := h.laptop.cordon("key", "public").exits(0).stdout
	u.write("../host.pem", public)
	u.cordon("host", "add", "laptop-of-"+tenant, "--key", "../host.pem", "--tenant", tenant).exits(0)
	key, err := proof.DecodeKey(strings.Split(public, "\n")[1])
	must(u, err)
	h.hostKey = hex.EncodeToString(key)
	return h
}

// A tenantProbe is a request about one tenant's holdings. id goes into the route's path.
type tenantProbe struct{ route, id, body string }

// probes come in an order in which each leaves what the next ones need.
func (h holdings) probes() []tenantProbe {
	tenant, run := fmt.Sprintf(`{"tenant": %q}`, h.tenant), fmt.Sprintf(`{"run": %q}`, h.run)
	return []tenantProbe{
		{"GET /v1/hosts/{id}", h.hostKey, ""},
		{"GET /v1/sandboxes/{id}", h.sandbox, ""},
		{"POST /v1/sandboxes/{id}/renew", h.sandbox, ""},
		{"GET /v1/sandboxes/{id}/tools", h.sandbox, ""},
		{"POST /v1/sandboxes/{id}/execute", h.sandbox, `{"name": "shell", "input": "true"}`},
		{"GET /v1/sandboxes/{id}/diff", h.sandbox, ""},
		{"DELETE /v1/sandboxes/{id}", h.sandbox, ""},
		{"POST /v1/approvals", "", h.verdict},
		{"POST /v1/actions/{id}/settle", h.unknown, `{"happened": true}`},
		{"POST /v1/pause", "", tenant},
		{"POST /v1/pause", "", run},
		{"POST /v1/resume", "", tenant},
		{"POST /v1/resume", "", run},
		{"POST /v1/runs", "", fmt.Sprintf(`{"actor": "bot", "tenant": %q}`, h.tenant)},
		{"POST /v1/runs/{id}/renew", h.run, ""},
		{"POST /v1/runs/{id}/revoke", h.run, ""},
		{"POST /v1/tenants/{id}/renew", h.tenant, ""},
		{"POST /v1/tenants/{id}/reset", h.tenant, ""},
		{"DELETE /v1/tenants/{id}", h.tenant, ""},
		{"POST /v1/tenants", "", fmt.Sprintf(`{"name": %q}`, h.tenant)},
	}
}

func (p tenantProbe) line() string { return strings.Replace(p.route, "{id}", p.id, 1) }

// routesOfTokens reads the API's description, which another test holds against the routes that are served.
func (u *user) routesOfTokens(g *gateway) (routes []string) {
	var doc struct {
		Paths map[string]map[string]struct{ Tags []string }
	}
	_, text := u.call(g, "", "GET /v1/openapi.json", "")
	must(u, json.Unmarshal([]byte(text), &doc))
	for path, methods := range doc.Paths {
		for method, operation := range methods {
			if tag := operation.Tags[0]; tag != "anyone" && tag != "agent" {
				routes = append(routes, strings.ToUpper(method)+" "+path)
			}
		}
	}
	return routes
}

func TestEveryRouteKeepsATokenToItsTenants(t *testing.T) {
	u := newUser(t)
	g := u.gateway(u.lossyShop() + "\n" + allHands)
	reviewer := proof.Seed{7}.Key()
	u.write("../bea.pem", string(proof.MarshalPublicKey(reviewer.Public().(ed25519.PublicKey))))
	u.cordon("reviewer", "add", "bea", "--key", "../bea.pem").exits(0)
	boss, limited := u.token("boss", "operator"), u.token("ours", "operator", "--tenant", "acme", "--tenant", "zenit")
	own, other := newHoldings(t, u, g, boss, "acme", reviewer), newHoldings(t, u, g, boss, "zenith", reviewer)
	u.cordon("token", "list").exits(0).says("acme,zenit", "all")
	u.cordon("pause", "--run", other.run).exits(0)

	tried := []string{"POST /v1/proofs", "POST /v1/reports"} // each has a test of its own
	ask := func(route, line, body string, statuses ...int) string {
		t.Helper()
		tried = append(tried, route)
		status, text := u.call(g, limited, cmp.Or(line, route), body)
		if !slices.Contains(statuses, status) {
			t.Errorf("%s %.60s: got %d %.300s, want %d", route, body, status, text, statuses)
		}
		secrets := []string{other.run, other.pending, other.unknown, other.sandbox, other.tenant}
		if slices.ContainsFunc(secrets, func(s string) bool { return strings.Contains(text, s) && !strings.Contains(line+body, s) }) {
			t.Errorf("%s tells of the other tenant: %.2000s", route, text)
		}
		return text
	}
	for route, wanted := range map[string][]string{
		"GET /v1/events":    {own.run, own.unknown, `"kind":"tenant"`},
		"GET /v1/approvals": {own.pending, own.unknown},
		"GET /v1/tenants":   {own.tenant},
		"GET /v1/sandboxes": {own.sandbox},
		"GET /metrics":      {"cordon_approvals_waiting 1\n", "cordon_actions_unknown 1\n", "cordon_runs_open 1\n", `cordon_pauses{scope="run"} 0`},
	} {
		text := ask(route, "", "", 200)
		if slices.ContainsFunc(wanted, func(s string) bool { return !strings.Contains(text, s) }) || strings.Contains(text, "cordon_actions_total") {
			t.Errorf("%s: want %q in %.2000s", route, wanted, text)
		}
	}

	operators := u.asks(g, grantee{Token: boss}, "POST", "/v1/sandboxes", "{}", "201").ID
	before := u.cordon("log", "site", "--json").stdout + u.cordon("log", other.run, "--json").stdout
	for _, p := range other.probes() {
		text := ask(p.route, p.line(), p.body, 403, 404)
		if p.id != "" && p.id != other.tenant { // another tenant's looks like one that does not exist
			p.id = strings.Repeat("0", len(p.id))
			if ask(p.route, p.line(), p.body, 404) != text {
				t.Errorf("%s gives away that it exists: %s", p.route, text)
			}
		}
	}
	ask("POST /v1/pause", "", "{}", 403)
	ask("POST /v1/resume", "", "{}", 403)
	ask("POST /v1/pause", "", `{"tenant": "zenit"}`, 404) // and zenith is not suggested
	ask("POST /v1/runs", "", `{"actor": "bot"}`, 403)
	ask("POST /v1/sandboxes", "", "{}", 403)
	ask("DELETE /v1/sandboxes/{id}", "DELETE /v1/sandboxes/"+operators, "", 404)
	other.laptop.setenv("CORDON_UPLOAD_TOKEN", limited)
	other.laptop.cordon("proof", "push", "last", "--to", g.url).fails().says("no host is registered")
	if after := u.cordon("log", "site", "--json").stdout + u.cordon("log", other.run, "--json").stdout; after != before {
		t.Errorf("a refused request changed something:\n%s\nwas:\n%s", after, before)
	}

	for _, p := range own.probes() {
		ask(p.route, p.line(), p.body, 200)
	}
	own.laptop.setenv("CORDON_UPLOAD_TOKEN", limited)
	own.laptop.cordon("proof", "push", "last", "--to", g.url).exits(0)
	for _, route := range u.routesOfTokens(g) {
		if !slices.Contains(tried, route) {
			t.Errorf("nothing here tries %s with a token that is limited to tenants", route)
		}
	}
}

// The first request of a push names the host, so only a client that skips it reaches this check.
func TestALimitedUploaderCannotPushAnotherTenantsProof(t *testing.T) {
	m := newTeam(t, "--tenant", "acme")
	far, err := url.Parse(m.url)
	must(t, err)
	var token atomic.Value
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(far)
		if r.In.Method == http.MethodPost {
			r.Out.Header.Set("Authorization", "Bearer "+token.Load().(string))
		}
	}})
	defer proxy.Close()
	m.url = proxy.URL
	m.laptop.run("true").exits(0)
	token.Store(m.server.token("theirs", "uploader", "--tenant", "zenith"))
	m.push("last").fails().says("no host is registered")
	m.holds(0)
	token.Store(m.server.token("ours", "uploader", "--tenant", "acme"))
	m.push("last").exits(0)
	m.holds(1)
}
