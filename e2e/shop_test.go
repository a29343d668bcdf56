//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

const shopContract = `targets:
  shop: {http: {url: "URL", idempotency_header: Idempotency-Key}, lag: 300ms, environment: sandbox}
tools:
  get_order:
    target: shop
    effect: read
    request: GET /orders/{id}
    input: {type: object, properties: {id: {type: string}}, required: [id]}
    output: {type: object, properties: {paid: {type: integer}, refunded: {type: integer}}}
  refund:
    target: shop
    why: Customers return goods
    request: POST /orders/{id}/refund
    input: {type: object, properties: {id: {type: string}, cents: {type: integer}, note: {type: string}}, required: [id, cents]}
    observe: {tool: get_order, args: '{"id": args.id}'}
    allow: args.cents <= before.paid - before.refunded
    approve: args.cents > 500
    approval: {expires: 24h}
    cost: {cents: args.cents}
    expect: after.refunded == before.refunded + args.cents
    undo: {tool: charge, args: '{"id": args.id, "cents": args.cents}'}
  charge:
    target: shop
    hidden: true
    request: POST /orders/{id}/charge
    input: {type: object, properties: {id: {type: string}, cents: {type: integer}}}
budgets:
  actions: {per_run: 100}
  cents: {per_action: 10000, per_run: 25000, per_day: 100000}`

// A shop is an HTTP API with its own record of the writes that reached it. It ignores idempotency keys.
type shop struct {
	*httptest.Server
	mu       sync.Mutex
	refunded map[string]int
	writes   []shopWrite
	after    func(*http.Request) // called once a write has had its effect
}

type shopWrite struct {
	Verb, Order, Key, Note string
	Cents                  int
	Header                 http.Header
}

func (u *user) shop() *shop {
	s := &shop{refunded: map[string]int{}}
	s.Server = httptest.NewServer(s.routes())
	u.Cleanup(s.Close)
	return s
}

func (s *shop) routes() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /orders/{id}", func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		fmt.Fprintf(w, `{"paid": 20000, "refunded": %d}`, s.refunded[r.PathValue("id")])
	})
	routes.HandleFunc("POST /orders/{id}/{verb}", func(w http.ResponseWriter, r *http.Request) {
		write := shopWrite{Verb: r.PathValue("verb"), Order: r.PathValue("id"), Key: r.Header.Get("Idempotency-Key"), Header: r.Header}
		if json.NewDecoder(r.Body).Decode(&write) != nil {
			http.Error(w, "bad body", http.StatusBadRequest)
			return
		}
		s.mu.Lock()
		s.writes = append(s.writes, write)
		s.refunded[write.Order] += map[string]int{"refund": write.Cents, "charge": -write.Cents}[write.Verb]
		after := s.after
		s.mu.Unlock()
		if after != nil {
			after(r)
		}
		fmt.Fprintf(w, `{"ok": true, "by": %q}`, r.Header.Get("X-Api-Key"))
	})
	return routes
}

func (s *shop) contract(edits ...string) string {
	return strings.ReplaceAll(strings.NewReplacer(edits...).Replace(shopContract), "URL", s.URL)
}

func (s *shop) all() []shopWrite {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]shopWrite(nil), s.writes...)
}

func (s *shop) then(after func(*http.Request)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.after = after
}

// received wants exactly these writes to have arrived, in order.
func (u *user) received(s *shop, want ...string) {
	u.Helper()
	var got []string
	for _, w := range s.all() {
		got = append(got, fmt.Sprint(w.Verb, " ", w.Order, " ", w.Cents))
	}
	if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
		u.Fatalf("the shop received %q, want %q", got, want)
	}
}

// A background is a command that runs while a test goes on.
type background struct {
	*exec.Cmd
	mu    sync.Mutex
	text  bytes.Buffer
	ended chan struct{}
}

func (b *background) Write(text []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(text)
}

func (b *background) said() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (b *background) end(by syscall.Signal) int {
	_ = b.Process.Signal(by)
	return b.status()
}

func (b *background) status() int {
	<-b.ended
	return b.ProcessState.ExitCode()
}

func (u *user) background(argv ...string) *background {
	return u.backgroundWith(func(*background) {}, argv...)
}

func (u *user) backgroundWith(prepare func(*background), argv ...string) *background {
	b := &background{Cmd: u.command(argv...), ended: make(chan struct{})}
	b.Stdout, b.Stderr = b, b
	prepare(b)
	must(u, b.Start())
	go func() {
		defer close(b.ended)
		_ = b.Wait()
	}()
	u.Cleanup(func() {
		b.end(syscall.SIGKILL)
		if strings.Contains(b.said(), "DATA RACE") || u.Failed() {
			u.Errorf("%q said: %s", argv, b.said())
		}
	})
	return b
}

// hears waits for output that matches, and returns its last group.
func (u *user) hears(b *background, pattern string) (found string) {
	u.Helper()
	u.eventually(pattern, func() bool {
		over := false
		select {
		case <-b.ended:
			over = true
		default:
		}
		match := regexp.MustCompile(pattern).FindStringSubmatch(b.said())
		if match != nil {
			found = match[len(match)-1]
		} else if over {
			u.Fatalf("it ended without saying %s", pattern)
		}
		return match != nil
	})
	return found
}

// A gateway is cordon serve on the workspace's gate.yaml.
type gateway struct {
	*background
	url string
}

func (u *user) gateway(contract string) *gateway {
	u.Helper()
	if contract != "" {
		u.write("gate.yaml", "version: 1\n"+contract+"\n")
	}
	b := u.background("cordon", "serve", "-c", "gate.yaml", "--listen", "127.0.0.1:0")
	return &gateway{b, u.hears(b, `listening on (\S+)\n`)}
}

type grantee struct{ Run, Token string }

func (u *user) grantee(flags ...string) (g grantee) {
	u.Helper()
	u.cordon(append([]string{"grant", "--json", "--actor", "helpdesk"}, flags...)...).exits(0).decode(&g)
	return g
}

// An answer is an action as the HTTP API gives it.
type answer struct {
	HTTP                              int
	ID, Digest, Status, Code, Message string
	BlockedBy                         string `json:"blocked_by"`
	Approvals                         []struct{ Statement proof.Approval }
	Unknown                           []struct {
		ID   string
		Sent time.Time
	}
	Result json.RawMessage
}

func (a answer) String() string {
	return strings.TrimSpace(fmt.Sprint(a.HTTP, " ", a.Status, " ", a.Code))
}

func (g *gateway) try(who grantee, method, path, body string) (a answer, err error) {
	request, _ := http.NewRequest(method, g.url+path, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+who.Token)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return a, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	a.HTTP = response.StatusCode
	if err == nil {
		err = json.Unmarshal(text, &a)
	}
	return a, err
}

func refundOf(key, order string, cents int) string {
	return fmt.Sprintf(`{"tool": "refund", "idempotency_key": %q, "args": {"id": %q, "cents": %d}}`, key, order, cents)
}

// proposes wants an answer such as "200 verified".
func (u *user) proposes(g *gateway, who grantee, body, want string) answer {
	u.Helper()
	return u.asks(g, who, "POST", "/v1/actions", body, want)
}

func (u *user) awaits(g *gateway, who grantee, a answer, want string) answer {
	u.Helper()
	return u.asks(g, who, "GET", "/v1/actions/"+a.ID+"?wait=60s", "", want)
}

func (u *user) asks(g *gateway, who grantee, method, path, body, want string) answer {
	u.Helper()
	a, err := g.try(who, method, path, body)
	must(u, err)
	if a.String() != want {
		u.Fatalf("%s %s %s: got %s (%s), want %s", method, path, body, a, a.Message, want)
	}
	return a
}

const waits = "202 pending APPROVAL_REQUIRED"

// queued waits until one action waits for a reviewer, and returns its id.
func (u *user) queued() (id string) {
	u.Helper()
	u.eventually("an action to wait", func() bool {
		var list struct{ Approvals []struct{ ID string } }
		u.cordon("approvals", "--json").exits(0).decode(&list)
		if len(list.Approvals) == 1 {
			id = list.Approvals[0].ID
		}
		return id != ""
	})
	return id
}
