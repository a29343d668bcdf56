//go:build linux

package e2e

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// A billedModel answers each request with 100 tokens, at Anthropic's host, which no rule or secret has inspected.
type billedModel struct {
	heard, now, most atomic.Int64
	released         atomic.Bool
}

const askModel = `ask() { curl -sS --compressed -w ' %{http_code}\n' https://api.anthropic.com${3:-/v1/messages} -d "{\"max_tokens\": ${1:-100}, \"is\": \"$2\"}"; }; `

func (u *user) billedModel(more string) *billedModel {
	u.need("curl")
	m := &billedModel{}
	proxy := u.webProxy("plain", u.webServe("h1", m.ServeHTTP, "api.anthropic.com"), "")
	u.contract("network: {allow: [api.anthropic.com], proxy: %q, ca_files: [../ca.pem]}\n%s", proxy.URL, more)
	return m
}

func (m *billedModel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet {
		m.released.Store(m.released.Load() || r.URL.Path == "/release")
		fmt.Fprint(w, map[bool]string{true: "yes"}[m.now.Load() > 0])
		return
	}
	body, _ := io.ReadAll(r.Body)
	defer func() {
		for strings.Contains(string(body), "held") && !m.released.Load() && r.Context().Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		m.now.Add(-1)
	}()
	m.heard.Add(1)
	m.most.Store(max(m.most.Load(), m.now.Add(1)))
	switch says := func(word string) bool { return strings.Contains(string(body), word) }; {
	case says("overloaded"):
		w.WriteHeader(529)
	case says("endless"):
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, `data: {"type":"message_start","message":{"usage":{"input_tokens":7}}}`+"\n\n")
		for _ = http.NewResponseController(w).Flush(); r.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
			fmt.Fprint(w, ": more\n")
			_ = http.NewResponseController(w).Flush()
		}
	default:
		if says("slow") {
			time.Sleep(200 * time.Millisecond)
		}
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		fmt.Fprint(packed, `{"usage":{"input_tokens":60,"output_tokens":40}}`)
		_ = packed.Close()
	}
}

func (m *billedModel) has(t *testing.T, want int64) {
	t.Helper()
	if got := m.heard.Load(); got != want {
		t.Errorf("the model got %d requests, want %d", got, want)
	}
}

func TestTokensAreABudget(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.billedModel("budgets: {tokens: {per_run: 250, per_day: 400}}")
	u.run(askModel+"ask 9 overloaded; ask 9 '' /v1/messages/batches; ask 5000; ask; ask; ask").exits(0).
		says(" 529", "cannot count", "budgets.tokens.per_run is used up: 300 of 250", "invalid_request_error", " 400")
	m.has(t, 4)
	u.cordon("show", "last").says("300 tokens")
	u.cordon("log", "last").says("used: 60 in, 40 out")
	u.sh("cordon proof export last -o ../proof; cordon key public >../key; cordon proof verify ../proof --key ../key").exits(0).says("300 tokens", "4 requests, with 180 tokens of input and 120 of output")
	u.run(askModel + "ask; ask").says("budgets.tokens.per_day is used up: 400 of 400")
	m.has(t, 5)
}

func TestConcurrentRequestsPassATokenBudgetByOne(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.billedModel("budgets: {tokens: {per_run: 450}}")
	u.run(askModel + "for i in $(seq 20); do ask 200 slow & done; wait").exits(0)
	m.has(t, 5) // those that found the rest set aside waited, and were not refused
	if m.most.Load() > 3 {
		t.Errorf("%d ran at once", m.most.Load())
	}
	u.ok("sed s/450/150/ cordon.yaml >tight.yaml")
	u.cordon("test", "-c", "tight.yaml", "--replay", "last").exits(1).says("deny RUN_AMOUNT_LIMIT_EXCEEDED in place of allow")
}

func TestARequestThatWasGivenUpOrCutOffHoldsNothingUp(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.billedModel("budgets: {tokens: {per_day: 1000}}")
	const stream = `curl -sN https://api.anthropic.com/v1/messages -d '{"max_tokens": 2000, "is": "endless"}'`
	first := u.background("cordon", "run", "--", "sh", "-c", stream)
	u.hears(first, "(message_start)")
	u.run(`curl -s -m 0.5 https://api.anthropic.com/v1/messages -d '{}' || echo gave up`).says("gave up")
	first.end(syscall.SIGKILL)
	u.eventually("its recovery", func() bool { return !strings.Contains(u.cordon("runs").stdout, "running") })
	u.run(`curl -sS -m 50 https://api.anthropic.com/v1/messages -d '{}'`).says("budgets.tokens.per_day is used up")
	m.has(t, 1)
}

func TestARequestWhoseClientHasLeftIsNotSent(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.billedModel("budgets: {tokens: {per_run: 1000}}")
	u.run(askModel + `ask 2000 held & until curl -s https://api.anthropic.com/holds | grep -q yes; do sleep 0.05; done
		curl -s -m 0.5 https://api.anthropic.com/v1/messages -d '{}' || true; sleep 0.5; curl -s https://api.anthropic.com/release; wait; sleep 0.6`).exits(0)
	m.has(t, 1)
}

func TestAnAnswerThatIsCutOffCountsInFull(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.billedModel("budgets: {tokens: {per_run: 1000}}")
	// The stream's first event arrives though it never ends.
	u.run(askModel+`curl -sN https://api.anthropic.com/v1/messages -d '{"max_tokens": 2000, "is": "endless"}' | head -1; ask`).says("message_start", "2007 of 1000")
	m.has(t, 1)
}

func TestADelegationHasItsOwnTokens(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	m := u.billedModel(shellOnly + "delegation: {depth: 1}\nbudgets: {tokens: {per_run: 300}}")
	u.write("gate.yaml", "version: 1\nextends: [cordon.yaml]\n")
	g, parent := u.gateway(""), u.grantee()
	child := hosted{user: u, gateway: g, key: u.delegates(g, parent, `{"budgets": {"tokens": 100}}`).Token}.create(nil)
	child.shell(askModel+"ask >/dev/null; ask | grep -c 'delegated to run'", "1")
	child.with(parent.Token).create(nil).shell(askModel+"ask; ask; ask", "400")
	m.has(t, 3)
	u.cordon("show", parent.Run).says("300 tokens")
}

func TestAgentsStopAtATokenBudget(t *testing.T) {
	for _, c := range [][3]string{
		{"claude", "ANTHROPIC_API_KEY", "claude -p Mend --permission-mode acceptEdits"}, {"codex", "OPENAI_API_KEY", "codex exec -m scripted Mend"},
	} {
		t.Run(c[0], func(t *testing.T) {
			a := newAgentUser(t)
			a.setenv(c[1], agentKey)
			a.signsIn(c[0], c[0])
			a.ok("echo 'budgets: {tokens: {per_run: 2}}' >>../mock.yaml")
			r := a.sh("cordon run -c ../mock.yaml -- " + c[2])
			if r.code == 0 || strings.Contains(r.stdout, "Mended.") || !strings.Contains(r.stdout+r.stderr, "Cordon refused this request: budgets.tokens.per_run is used up") {
				t.Fatal(r)
			}
			_, _, paths := a.model.heard()
			if asked := strings.Count(strings.Join(paths, "\n"), "POST api."); asked != 1 {
				t.Errorf("the model got %q", paths)
			} else if refused := strings.Count(a.cordon("log", "last").stdout, "RUN_AMOUNT"); refused < 1 || refused > 2 { // Claude Code also asks for a title
				t.Errorf("it was refused %d times:\n%s", refused, a.cordon("log", "last"))
			}
		})
	}
}
