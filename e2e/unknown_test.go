//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

// lossyShop returns the shop's contract with one more tool, whose answers prove nothing.
func (u *user) lossyShop() string {
	far := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	u.Cleanup(far.Close)
	return u.shop().contract(
		"targets:\n", fmt.Sprintf("targets:\n  bank: {http: {url: %q}, environment: sandbox}\n", far.URL),
		"tools:\n", "tools:\n  wire: {target: bank, approve: false, request: POST /wire, input: {type: object, properties: {to: {type: string}}}}\n")
}

func lostWrite(key string) string {
	return fmt.Sprintf(`{"tool": "wire", "idempotency_key": %q, "args": {"to": "private-order-%[1]s"}}`, key)
}

func TestAnUnknownWriteShowsUntilItIsSettled(t *testing.T) {
	u := newUser(t)
	in := u.inbox()
	u.setenv("CORDON_NOTIFY", `echo "$CORDON_ACTION" >>`+u.home+"/notified")
	g, who, boss := u.serving(u.lossyShop(), "--webhook", in.url), u.grantee(), u.token("boss", "operator")
	id := u.proposes(g, who, lostWrite("a"), "200 unknown").ID

	u.gets(in, 0, "action.ended "+id+" unknown")
	u.hears(g.background, "the outcome of wire is unknown; .* cordon settle "+id)
	u.eventually("the user's command", func() bool { return u.sh("cat ~/notified").out() == id })
	for _, args := range [][]string{{"approvals"}, {"approvals", id[:8]}} {
		u.cordon(args...).exits(0).says("action "+id, "private-order", "cordon settle "+id+" --happened", "cordon settle "+id+" --did-not-happen")
	}
	u.cordon("approve", id).exits(1).says("cordon settle " + id)
	var queue struct {
		Approvals []any
		Unknown   []struct{ ID, Status, Settle string }
	}
	u.cordon("approvals", "--json").exits(0).decode(&queue)
	if len(queue.Approvals) != 0 || len(queue.Unknown) != 1 || queue.Unknown[0].ID != id || !strings.Contains(queue.Unknown[0].Settle, "cordon settle") {
		t.Errorf("the queue is %+v", queue)
	}
	if text := u.scrape(g, boss); !strings.Contains(text, "\ncordon_actions_unknown 1\n") {
		t.Error(text)
	}

	u.asks(g, grantee{Token: boss}, "POST", "/v1/actions/"+id+"/settle", `{"happened": false, "reason": "the bank says so"}`, "200 failed")
	u.gets(in, 0, "action.ended "+id+" failed")
	u.cordon("approvals").exits(0).says("nothing waits")
	u.cordon("show", id).exits(0).says("token:boss found that it did not happen: the bank says so")
	if text := u.scrape(g, boss); !strings.Contains(text, "\ncordon_actions_unknown 0\n") {
		t.Error(text)
	}
	g.end(syscall.SIGTERM)
	if strings.Count(g.said(), "is unknown") != 1 {
		t.Errorf("it was not told once: %s", g.said())
	}
}

func TestABlockedWriteNamesTheUnknownOneEverywhere(t *testing.T) {
	long(t)
	u := newUser(t)
	var sent atomic.Int32
	far := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && sent.Add(1) == 1 {
			w.WriteHeader(http.StatusBadGateway)
		}
		fmt.Fprint(w, `{"paid": 20000, "refunded": 0}`)
	}))
	t.Cleanup(far.Close)
	g, who, boss := u.gateway((&shop{Server: far}).contract()), u.grantee(), u.token("boss", "operator")
	waiting := u.proposes(g, who, refundOf("big", "a", 900), waits).ID
	unknown := u.proposes(g, who, refundOf("lost", "a", 1), "200 unknown").ID
	blockedBy := `"blocked_by":"` + unknown + `"`

	if status, text := u.call(g, who.Token, "POST /v1/actions", refundOf("next", "a", 2)); status != 503 || !strings.Contains(text, blockedBy) {
		t.Errorf("got %d %s", status, text)
	}
	u.cordon("approve", waiting).exits(0)
	u.eventually("the approved write to be blocked", func() bool {
		_, text := u.call(g, who.Token, "GET /v1/actions/"+waiting, "")
		return strings.Contains(text, blockedBy)
	})
	u.cordon("actions").exits(0).says("blocked by " + unknown)
	u.cordon("actions", "--json").exits(0).says(`"blocked_by": "` + unknown)
	u.cordon("show", waiting).exits(0).says("blocked by action " + unknown)
	u.cordon("approvals").exits(0).says("blocks     " + waiting)
	if text := u.scrape(g, boss); !strings.Contains(text, "\ncordon_actions_blocked 1\n") || sent.Load() != 1 {
		t.Errorf("the target received %d writes: %s", sent.Load(), text)
	}

	u.cordon("settle", unknown, "--did-not-happen").exits(0)
	u.eventually("the approved write", func() bool { return sent.Load() == 2 })
	if shown := u.cordon("show", waiting, "--json").exits(0); strings.Contains(shown.stdout, "blocked_by") {
		t.Error(shown)
	}
}

func TestAWriteThatACrashLeftUnknownIsTold(t *testing.T) {
	u := newUser(t)
	arrived := make(chan struct{})
	far := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		close(arrived)
		<-r.Context().Done()
	}))
	t.Cleanup(far.Close)
	in := u.inbox()
	contract := fmt.Sprintf("targets: {bank: {http: {url: %q}, environment: sandbox}}\ntools: {wire: {target: bank, approve: false, request: POST /wire}}", far.URL)
	sender, who := u.serving(contract), u.grantee()
	watcher := u.serving(contract, "--webhook", in.url)
	go func() { _, _ = sender.try(who, "POST", "/v1/actions", `{"tool": "wire", "idempotency_key": "k"}`) }()
	<-arrived
	sender.end(syscall.SIGKILL)
	id := u.hears(watcher.background, `is unknown; .* cordon settle (\w+)`)
	u.gets(in, 0, "action.ended "+id+" unknown")

	// A gateway that starts later says it too, and the webhook is not told again.
	watcher.end(syscall.SIGTERM)
	u.hears(u.serving(contract, "--webhook", in.url).background, "cordon settle "+id)
	u.cordon("settle", id, "--happened").exits(0)
	u.gets(in, 0, "action.ended "+id+" executed")
}

func TestARunTellsOfItsUnknownWrite(t *testing.T) {
	u := newUser(t)
	u.need("curl")
	u.contract("%s", u.lossyShop())
	u.write("call.json", lostWrite("a"))
	if quiet := u.run("true").exits(0); strings.Contains(quiet.stderr, "unknown") {
		t.Error(quiet)
	}
	told := u.run(`curl -sS -d @call.json "$CORDON_URL/v1/actions"`).exits(0)
	var a answer
	told.decode(&a)
	if strings.Count(told.stderr, "cordon settle "+a.ID) != 1 {
		t.Error(told)
	}
}
