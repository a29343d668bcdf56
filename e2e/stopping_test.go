//go:build linux

package e2e

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestStoppingFailsOnAStoreThatNothingHasUsed(t *testing.T) {
	u := newUser(t)
	const unused = "no run or gateway has ever used the store"
	var status struct{ Address string }
	u.cordon("store", "status", "--json").exits(0).decode(&status)
	u.sh("cordon tenant create acme; cordon token create ops --role operator").exits(0)
	for _, line := range []string{"pause", "pause", "pause --tenant acme", "pause --run last", "revoke 6b4a1f", "resume --all", "pause --json"} {
		u.sh("cordon "+line).exits(1).says(unused, status.Address, "CORDON_HOME")
	}

	// A gateway is use enough, even once it has ended with no run. The pause from before it holds.
	u.gateway("name: idle").end(syscall.SIGTERM)
	u.cordon("resume").exits(0).says("lifted the pause of everything in the store " + status.Address)
	u.cordon("pause").exits(0).says("everything is paused in the store " + status.Address)
	u.cordon("revoke", "6b4a1f").exits(2)

	ran := newUser(t)
	ran.run("true").exits(0)
	var paused struct{ Store string }
	ran.cordon("pause", "--json").exits(0).decode(&paused)
	if !strings.HasSuffix(paused.Store, "cordon.db") {
		t.Errorf("the store is %q", paused.Store)
	}
}

func TestStoppingNamesADatabaseWithoutItsPassword(t *testing.T) {
	long(t)
	u := newUser(t)
	u.onPostgres()
	location, err := url.Parse(u.getenv("CORDON_STORE"))
	must(t, err)
	password, _ := location.User.Password()
	password = cmp.Or(password, "made-up-password")
	location.User = url.UserPassword(location.User.Username(), password)
	u.setenv("CORDON_STORE", location.String())
	unused := u.cordon("pause").exits(1).says("has ever used the store " + location.Host)
	g := u.gateway(u.lossyShop())
	resumed := u.cordon("resume").exits(0).says(location.Host)
	id := u.proposes(g, u.grantee("--tenant", "acme"), lostWrite("k"), "200 unknown").ID
	u.hears(g.background, "cordon settle "+id)
	u.cordon("pause", "--tenant", "acne").exits(2).says("did you mean acme?")
	paused := u.cordon("pause", "--tenant", "acme", "--json").exits(0).says(location.Host)
	if said := fmt.Sprint(unused.stderr, resumed.stderr, paused.stdout, paused.stderr); strings.Contains(said, password) {
		t.Error(said)
	}
}

func TestAFailedReloadStopsNewWorkAndSaysWhy(t *testing.T) {
	u := newUser(t)
	s := u.shop()
	contract := s.contract() + "\n" + allHands + "delegation: {depth: 2}\n"
	g, who, boss := u.gateway(contract), u.grantee(), u.token("boss", "operator")
	u.hears(g.background, `the console is at http://localhost:\d+/console/; to sign in, .* cordon console link`)
	harness := &builder{user: u, url: g.url, token: who.Token}
	used, fresh, seeded := harness.provision(nil), harness.provision(nil), harness.provision(fields{"resources": fields{"files": fields{"a": "b"}}})
	used.do("shell", "echo kept >note", "")
	used.do("shell", fields{"command": "sleep 600", "background": true}, "", "job 1")
	reload := func(text, says string) {
		u.write("gate.yaml", "version: 1\n"+text)
		must(u, g.Process.Signal(syscall.SIGHUP))
		u.hears(g.background, says)
	}

	reload(contract+"private_slip: true\n", "writes are refused")
	const refused = "503 rejected UNAVAILABLE"
	u.proposes(g, who, refundOf("1", "a", 5), refused)
	u.asks(g, who, "POST", "/v1/delegations", "{}", refused)
	u.asks(g, who, "POST", "/v1/sandboxes", "{}", refused)
	u.asks(g, grantee{Token: boss}, "POST", "/v1/sandboxes", "{}", refused)
	used.do("shell", "touch late", "policy", "failed to reload")
	used.do("write_file", fields{"path": "late", "content": ""}, "policy", "failed to reload")
	seeded.do("read_file", fields{"path": "a"}, "policy", "failed to reload")
	u.received(s)

	u.proposes(g, who, `{"tool": "get_order", "args": {"id": "a"}}`, "200 executed")
	used.do("read_file", fields{"path": "note"}, "", "kept")
	used.do("shell", fields{"job": 1, "kill": true}, "", "has ended")
	fresh.do("list_files", fields{}, "")
	fresh.ask(200, "DELETE", "/"+fresh.id, nil)
	if status, text := u.call(g, "", "GET /healthz", ""); status != 503 || !strings.Contains(text, "failed to reload") || strings.Contains(text, "private_slip") {
		t.Errorf("health is %d %s", status, text)
	} else if text := u.scrape(g, boss); !strings.Contains(text, "\ncordon_contract_reload_failed 1\n") {
		t.Error(text)
	}
	u.cordon("log", "site").exits(0).says("reload", "failed", "private_slip")

	reload(contract, "reloaded the contract")
	u.proposes(g, who, refundOf("1", "a", 5), "200 verified")
	u.asks(g, who, "POST", "/v1/delegations", "{}", "201")
	used.do("shell", "test ! -e late", "")
	seeded.do("read_file", fields{"path": "a"}, "", "b")
	harness.provision(nil)
	u.asks(g, who, "GET", "/healthz", "", "200 ok")
	if text := u.scrape(g, boss); !strings.Contains(text, "\ncordon_contract_reload_failed 0\n") {
		t.Error(text)
	} else if !slices.ContainsFunc(u.events("site"), func(e event) bool { return e.Kind == "reload" && e.Outcome == "loaded" }) {
		t.Error("the reload that worked is not in the site log")
	}
	u.provenPage("--since 1h --until now").exits(0)
}

func TestADiscardNamesWhoAskedForIt(t *testing.T) {
	u := newUser(t)
	g, who, boss := u.gateway(allHands), u.grantee(), u.token("boss", "operator")
	harness := &builder{user: u, url: g.url, token: who.Token}
	for _, c := range []struct{ token, line, body, actor string }{
		{who.Token, "DELETE /v1/sandboxes/ID?discard=true", "", "helpdesk"},
		{who.Token, "POST /mcp", `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "cordon_close", "arguments": {"sandbox": "ID", "discard": true}}}`, "helpdesk"},
		{boss, "DELETE /v1/sandboxes/ID?discard=true", "", "token:boss"},
	} {
		b := harness.provision(nil)
		run := b.do("shell", "touch made", "").Run
		b.ask(200, "GET", "/"+b.id+"/diff", nil)
		if status, text := u.call(g, c.token, strings.Replace(c.line, "ID", b.id, 1), strings.Replace(c.body, "ID", b.id, 1)); status != 200 {
			t.Fatalf("%s: %d %s", c.line, status, text)
		}
		by := ""
		for _, e := range u.events(run) {
			if e.Kind == "discard" {
				by = e.Actor
			} else if e.Actor != "" && e.Actor != "helpdesk" {
				t.Errorf("%s: the %s event names %s", c.line, e.Kind, e.Actor)
			}
		}
		if by != c.actor {
			t.Errorf("%s: the discard is %q's, want %q's", c.line, by, c.actor)
		}
	}
}
