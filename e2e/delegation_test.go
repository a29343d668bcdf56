//go:build linux

package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
)

func (u *user) fetchesText(g *gateway, who grantee, method, path, body string, status int) string {
	u.Helper()
	request, err := http.NewRequest(method, g.url+path, strings.NewReader(body))
	must(u, err)
	request.Header.Set("Authorization", "Bearer "+who.Token)
	response, err := http.DefaultClient.Do(request)
	must(u, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(u, err)
	if response.StatusCode != status {
		u.Fatalf("%s %s %s: got %d %s, want %d", method, path, body, response.StatusCode, text, status)
	}
	return string(text)
}

func (u *user) delegates(g *gateway, parent grantee, body string) (child grantee) {
	u.Helper()
	must(u, json.Unmarshal([]byte(u.fetchesText(g, parent, "POST", "/v1/delegations", body, http.StatusCreated)), &child))
	return child
}

func TestDelegationGivesOnlyAShare(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	s := u.shop()
	g := u.gateway(s.contract("per_run: 25000", "per_run: 500", "allow: args", `allow: actor.name == "helpdesk" && args`) + "\nnetwork: {allow: [docs.test]}")
	parent := u.grantee()
	for body, want := range map[string]string{
		`{"tools": ["charge"]}`:                                    "403 rejected POLICY_DENIED",
		`{"budgets": {"cents": 501}}`:                              "403 rejected POLICY_DENIED",
		`{"contract": "{version: 1, network: {allow: [x.test]}}"}`: "403 rejected POLICY_DENIED",
		`{"budgets": {"cents": "1"}}`:                              "400 rejected INVALID_REQUEST",
		`{"ttl": "-1s"}`:                                           "400 rejected INVALID_REQUEST",
	} {
		u.asks(g, parent, "POST", "/v1/delegations", body, want)
	}
	child := u.delegates(g, parent, `{"name": "refunder", "tools": ["refund"], "budgets": {"cents": 300}, "contract": "{version: 1, network: {allow: [docs.test]}}"}`)
	u.asks(g, child, "POST", "/v1/delegations", `{}`, "403 rejected POLICY_DENIED")
	if listed := u.fetchesText(g, child, "GET", "/v1/tools", "", 200); !strings.Contains(listed, `"refund"`) || strings.Contains(listed, "get_order") {
		t.Fatal(listed)
	}
	const read = `{"tool": "get_order", "args": {"id": "a"}}`
	u.proposes(g, child, read, "404 rejected UNKNOWN_TOOL")
	u.proposes(g, parent, read, "200 executed")

	first := u.proposes(g, parent, refundOf("1", "a", 100), "200 verified")
	u.asks(g, child, "GET", "/v1/actions/"+first.ID, "", "404 rejected NOT_FOUND")
	u.awaits(g, child, u.proposes(g, child, refundOf("1", "a", 250), "200 verified"), "200 verified")
	u.proposes(g, child, refundOf("2", "a", 51), "403 rejected RUN_AMOUNT_LIMIT_EXCEEDED")
	u.proposes(g, parent, refundOf("2", "a", 151), "403 rejected RUN_AMOUNT_LIMIT_EXCEEDED")
	u.proposes(g, parent, refundOf("3", "a", 140), "200 verified")
	u.proposes(g, child, refundOf("3", "a", 11), "403 rejected RUN_AMOUNT_LIMIT_EXCEEDED")

	u.cordon("pause", "--run", parent.Run).exits(0)
	u.proposes(g, child, refundOf("4", "a", 1), "423 rejected RUN_PAUSED")
	u.cordon("resume", "--run", parent.Run).exits(0)
	u.proposes(g, child, refundOf("4", "a", 1), "200 verified")
	u.cordon("revoke", parent.Run).exits(0)
	u.proposes(g, child, refundOf("5", "a", 1), "403 rejected REVOKED")
	u.received(s, "refund a 100", "refund a 250", "refund a 140", "refund a 1")

	for run, other := range map[string]string{parent.Run: child.Run, child.Run: parent.Run} {
		u.cordon("show", run).exits(0).says(other)
		u.cordon("show", run, "--json").exits(0).says(other)
		u.proved(run, "").says(other)
	}
}

func TestDelegationEventsByRange(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	g := u.gateway(u.shop().contract())
	parent, stranger := u.grantee(), u.grantee()
	child := u.delegates(g, parent, `{"tools": ["refund"]}`)
	done := u.proposes(g, child, refundOf("1", "a", 5), "200 verified")
	events := func(who grantee, run, query string, status int) string {
		t.Helper()
		return u.fetchesText(g, who, "GET", "/v1/runs/"+run+"/events"+query, "", status)
	}
	all := events(child, "self", "", 200)
	if !strings.Contains(all, done.ID) || !strings.Contains(all, `"verified"`) || strings.Contains(all, "before") || strings.Contains(all, "workspace") {
		t.Fatal(all)
	}
	if got, lines := events(parent, child.Run, "?from=2&to=3", 200), strings.SplitAfter(all, "\n"); got != lines[1]+lines[2] {
		t.Fatalf("got\n%sof\n%s", got, all)
	} else if got := events(child, child.Run, "?from=1000", 200); got != "" {
		t.Fatal(got)
	}
	events(child, "self", "?from=x", 400)
	events(child, parent.Run, "", 404)
	events(stranger, child.Run, "", 404)
	events(parent, "site", "", 404)
}
