//go:build linux

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/cordon-run/cordon/internal/store"
)

func (u *user) serving(contract string, flags ...string) *gateway {
	u.Helper()
	u.write("gate.yaml", "version: 1\n"+contract+"\n")
	b := u.background(append([]string{"cordon", "serve", "-c", "gate.yaml", "--listen", "127.0.0.1:0"}, flags...)...)
	return &gateway{b, u.hears(b, `listening on (http://[0-9.:]+)`)}
}

// An inbox takes only messages that the reference library accepts.
type inbox struct {
	url    string
	mu     sync.Mutex
	status int
	tries  int
	got    []string
}

const hookSecret = "whsec_bWFkZS11cC1mb3ItdGhpcy10ZXN0LW9ubHk="

func (u *user) inbox() *inbox {
	in := &inbox{status: http.StatusNoContent}
	reference, err := webhooks.NewWebhook(hookSecret)
	must(u, err)
	far := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var m struct {
			Type string
			Data struct{ Action, Status, Tenant string }
		}
		if reference.Verify(body, r.Header) != nil || json.Unmarshal(body, &m) != nil || strings.Contains(string(body), "private-order") || m.Data.Tenant != "default" {
			u.Errorf("the webhook got %v %s", r.Header, body)
		} else if reference.Verify(append(body, ' '), r.Header) == nil {
			u.Error("the signature does not cover the body")
		}
		in.mu.Lock()
		defer in.mu.Unlock()
		in.tries++
		if in.status/100 == 2 {
			in.got = append(in.got, m.Type+" "+m.Data.Action+" "+m.Data.Status)
		}
		w.WriteHeader(in.status)
	}))
	u.Cleanup(far.Close)
	u.setenv("CORDON_WEBHOOK_SECRET", hookSecret)
	in.url = far.URL + "/path-is-secret"
	return in
}

func (in *inbox) answer(status int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.status, in.tries = status, 0
}

// gets waits for exactly these messages, since the last call.
func (u *user) gets(in *inbox, tries int, want ...string) {
	u.Helper()
	var got []string
	u.eventually("the webhook", func() bool {
		in.mu.Lock()
		defer in.mu.Unlock()
		if len(in.got) < len(want) || in.tries < tries {
			return false
		}
		got, in.got = in.got, nil
		return true
	})
	if !slices.Equal(got, want) {
		u.Fatalf("the webhook got %q, want %q", got, want)
	}
}

func TestWebhookTellsOfWaitsAndEnds(t *testing.T) {
	u := newUser(t)
	in, contract := u.inbox(), u.shop().contract()
	g, twin, who := u.serving(contract, "--webhook", in.url), u.serving(contract, "--webhook", in.url), u.grantee()
	ask := func(key string) string { return u.proposes(g, who, refundOf(key, "private-order-"+key, 900), waits).ID }
	u.proposes(g, who, refundOf("small", "o", 1), "200 verified")
	id := ask("a")
	u.gets(in, 0, "approval.waiting "+id+" pending")
	u.cordon("approve", id).exits(0)
	u.gets(in, 0, "action.ended "+id+" verified")

	id = ask("b")
	u.cordon("deny", id).exits(0)
	u.asks(g, who, "POST", "/v1/actions/"+id+"/appeal", `{"reason": "it is owed"}`, waits)
	u.gets(in, 0, "approval.waiting "+id+" pending", "action.ended "+id+" rejected", "approval.waiting "+id+" pending")

	in.answer(http.StatusUnprocessableEntity)
	dropped := ask("c")
	u.gets(in, 1)

	// Neither a receiver that fails nor a time with no gateway loses a message.
	in.answer(http.StatusInternalServerError)
	late := ask("d")
	u.gets(in, 2)
	if twin.end(syscall.SIGTERM) != 0 || g.end(syscall.SIGTERM) != 0 {
		t.Error("a gateway failed")
	} else if said := g.said() + twin.said(); !strings.Contains(said, "status 500") || !strings.Contains(said, "was dropped") || strings.Contains(said, "path-is-secret") {
		t.Error(said)
	}
	u.cordon("deny", dropped).exits(0)
	in.answer(http.StatusOK)
	u.serving(contract, "--webhook", in.url)
	u.gets(in, 0, "approval.waiting "+late+" pending", "action.ended "+dropped+" rejected")
}

func TestServeRefusesUnsafeOperatingFlags(t *testing.T) {
	u := newUser(t)
	u.write("gate.yaml", "version: 1\n")
	u.write("short", "c2hvcnQ=\n")
	for flags, says := range map[string]string{
		"--webhook http://hooks.test/x":                       "only on loopback",
		"--webhook https://hooks.test":                        "CORDON_WEBHOOK_SECRET",
		"--webhook https://hooks.test --webhook-secret short": "at least 24 bytes",
		"--webhook-secret short":                              "needs --webhook",
		"--log-format xml":                                    "plain, json or logfmt",
		"--retain 90":                                         "such as 90d",
		"--retain 1h":                                         "from 1d",
		"--drain -1s":                                         "from 0s",
	} {
		u.sh("cordon serve -c gate.yaml --listen 127.0.0.1:0 " + flags).exits(2).says(says)
	}
}

func (u *user) scrape(g *gateway, token string) string {
	u.Helper()
	request, _ := http.NewRequest(http.MethodGet, g.url+"/metrics", nil)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	must(u, err)
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	parser := expfmt.NewTextParser(model.LegacyValidation)
	_, err = parser.TextToMetricFamilies(strings.NewReader(string(text)))
	must(u, err)
	return string(text)
}

func TestMetricsAndStructuredLogs(t *testing.T) {
	u := newUser(t)
	g, who := u.serving(u.shop().contract(), "--log-format", "json"), u.grantee()
	u.proposes(g, who, refundOf("a", "private-order", 1), "200 verified")
	u.proposes(g, who, refundOf("b", "o2", 900), waits)
	u.proposes(g, who, `{"tool": "agents-own\u001b\u202e"}`, "404 rejected UNKNOWN_TOOL")
	u.asks(g, who, "GET", "/agents-own-path", "", "404 rejected NOT_FOUND")
	u.cordon("pause", "--tenant", "default").exits(0)
	text := u.scrape(g, u.cordon("token", "create", "prometheus", "--role", "metrics").exits(0).out())
	for _, want := range []string{
		`cordon_actions_total{code="",decision="allow",outcome="verified",type="tool"} 1`,
		`cordon_actions_total{code="UNKNOWN_TOOL",decision="deny",outcome="rejected",type="tool"} 1`,
		`cordon_http_requests_total{route="POST /v1/actions",status="202"} 1`,
		`cordon_http_request_duration_seconds_count{route="POST /v1/actions"} 3`,
		"cordon_approvals_waiting 1", "cordon_runs_open 1", "cordon_store_up 1", `cordon_pauses{scope="tenant"} 1`, `cordon_pauses{scope="everything"} 0`,
	} {
		if !strings.Contains(text, "\n"+want+"\n") || strings.Contains(text, "agents-own") {
			t.Fatalf("want %s in\n%s", want, text)
		}
	}
	for name, within := range map[string][2]float64{
		"cpu_seconds_total": {0.001, 60}, "resident_memory_bytes": {1e6, 1e9}, "open_fds": {5, 200}, "max_fds": {200, 1 << 31},
	} {
		var value float64
		_, rest, _ := strings.Cut(text, "\nprocess_"+name+" ")
		if _, err := fmt.Sscan(rest, &value); err != nil || value < within[0] || value > within[1] {
			t.Errorf("process_%s is %v: %v", name, value, err)
		}
	}
	u.write("gate.yaml", "version: [")
	must(t, g.Process.Signal(syscall.SIGHUP))
	u.hears(g.background, "stays in force")
	g.end(syscall.SIGTERM)
	seen := map[string]bool{}
	for line := range strings.Lines(g.said()) {
		var record struct{ Level, Msg, Run, Route, Outcome string }
		if json.Unmarshal([]byte(line), &record) != nil || strings.ContainsAny(line, "\x1b\u202e") || strings.Contains(line, who.Token) || strings.Contains(line, "private-order") {
			t.Errorf("the log has %q", line)
		}
		seen[record.Level], seen[record.Msg+" "+record.Run+" "+record.Route+record.Outcome] = true, true
	}
	for _, want := range []string{"ERROR", "request " + who.Run + " POST /v1/actions", "action " + who.Run + " verified"} {
		if !seen[want] {
			t.Errorf("no %q in %s", want, g.said())
		}
	}
}

func TestServeDrainsAndFinishesWhatItBegan(t *testing.T) {
	u := newUser(t)
	manager, err := net.ListenPacket("unixgram", u.top+"/notify")
	must(t, err)
	defer manager.Close()
	must(t, os.Chmod(u.top+"/notify", 0o777))
	u.setenv("NOTIFY_SOCKET", u.top+"/notify")
	told := func(want string) {
		t.Helper()
		text := make([]byte, 64)
		must(t, manager.SetDeadline(time.Now().Add(time.Minute)))
		if n, _, err := manager.ReadFrom(text); string(text[:n]) != want {
			t.Fatalf("the manager was told %q (%v), want %s", text[:n], err, want)
		}
	}
	s := u.shop()
	g, who := u.serving(s.contract(), "--drain", "3s"), u.grantee()
	told("READY=1")
	u.asks(g, who, "GET", "/healthz", "", "200 ok")
	idle, err := net.Dial("tcp", strings.TrimPrefix(g.url, "http://"))
	must(t, err)
	defer idle.Close()
	toldToClose := func() bool {
		fmt.Fprint(idle, "HEAD /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
		response, err := http.ReadResponse(bufio.NewReader(idle), &http.Request{Method: "HEAD"})
		must(t, err)
		defer response.Body.Close()
		return response.Close
	}
	if toldToClose() {
		t.Error("a connection was not kept")
	}
	must(t, g.Process.Signal(syscall.SIGTERM))
	told("STOPPING=1")
	u.eventually("/healthz to fail", func() bool { a, _ := g.try(who, "GET", "/healthz", ""); return a.HTTP == 503 })
	if !toldToClose() {
		t.Error("a client was not told to go elsewhere")
	}
	s.then(func(*http.Request) { // answers only once the listener has closed
		u.eventually("the listener to close", func() bool { _, err := g.try(who, "GET", "/healthz", ""); return err != nil })
	})
	u.proposes(g, who, refundOf("a", "o1", 1), "200 verified")
	if g.status() != 0 {
		t.Error(g.said())
	}
}

func TestSystemdTakesTheUnit(t *testing.T) {
	u := newUser(t)
	u.need("systemd-analyze")
	unit, err := os.ReadFile("../packaging/cordon.service")
	must(t, err)
	u.write("cordon.service", strings.NewReplacer("/usr/bin/cordon", binDir+"/cordon", "/etc/cordon", u.top).Replace(string(unit)))
	if got := u.sh("systemd-analyze verify --man=no ./cordon.service").exits(0); strings.Contains(got.stderr, "cordon.service") {
		t.Error(got)
	}
	u.write("../../cordon.yaml", "version: 1\n")
	b := u.background("sh", "-c", `eval "exec $(sed -n s/^ExecStart=//p cordon.service) --listen 127.0.0.1:0"`)
	u.hears(b, `"msg":"listening on`)
}

func TestRetentionLeavesAPeriodsProofHonest(t *testing.T) {
	u := newUserWith(t, nil) // this process opens the store too
	u.run("true").exits(0)
	age := func(id string) {
		s, err := store.Open(u.home + "/.local/state/cordon")
		must(t, err)
		defer s.Close()
		_, err = s.CreateRun(store.Run{ID: id, State: store.Finished, Started: time.Now().Add(-72 * time.Hour)})
		must(t, err)
	}
	age("first")
	u.cordon("gc").exits(0)
	u.cordon("gc", "--retain", "4d").exits(0).says("0 old runs")
	u.cordon("gc", "--retain", "2d").exits(0).says("1 old run")
	u.cordon("show", "first").exits(2)
	age("second")
	u.hears(u.serving("name: keep", "--retain", "2d").background, "runs 1")
	u.ok(`cordon key public >../key; cordon proof export --since 100h --until now -o ../all`)
	if got := u.cordon("proof", "verify", "../all", "--key", "../key").exits(0); !strings.Contains(got.stdout, "with 1 run and 2 left out") {
		t.Error(got)
	}
}
