package egress

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/secrets/secret"
	"github.com/cordon-run/cordon/internal/store"
)

const heldValue = "sk-0123456789abcdefghij"

type pending struct {
	proof.Review
	ctx    context.Context
	answer chan bool
}

// A bench is a proxy between a client and a server, with the test as its reviewer.
type bench struct {
	*Proxy
	t           *testing.T
	permits     *gate.Gate
	asked       chan pending
	arrived     chan string
	lookups     atomic.Int32
	front, host string
	placeholder string
}

func (*bench) NoteLookup(string) {}

func (*bench) Reject(context.Context, string, gate.Action, policy.Decision) {}

func (b *bench) Do(ctx context.Context, a gate.Action) (gate.Result, error) {
	d, err := b.decide(ctx, a)
	if err != nil {
		return gate.Result{Decision: d}, err
	}
	if request, ok := a.Kind.(gate.Request); ok { // the bench was its reviewer, and a real gate need only give the permit
		request.Probe = true
		a.Kind = request
	} else if unlisted, ok := a.Kind.(gate.Unlisted); ok {
		e := unlisted.Endpoint
		a.Kind = gate.Connect{Network: &contract.Network{Allow: []contract.Rule{{Host: e.Host, Port: e.Port, Protocol: e.Protocol}}}, Endpoint: e}
	}
	return b.permits.Do(ctx, gate.Action{By: a.By, Kind: a.Kind, Act: a.Act})
}

func realGate(t *testing.T) *gate.Gate {
	s, err := store.OpenAt(t.TempDir(), "")
	if err != nil {
		t.Fatal(err)
	}
	gates, err := gate.NewRegistry(s)
	if err != nil {
		t.Fatal(err)
	}
	g := gates.Open(gate.Identity{Run: store.SiteLog, Actor: proof.Actor{Tenant: store.DefaultTenant}}, s.Log(store.SiteLog))
	t.Cleanup(func() {
		g.Close()
		gates.Close()
		_ = s.Close()
	})
	return g
}

func (b *bench) decide(ctx context.Context, a gate.Action) (policy.Decision, error) {
	pass := func() policy.Decision {
		d := a.Kind.Decide()
		if d.Verdict != policy.Deny && a.Validate != nil {
			if refused, ok := errors.AsType[*gate.Refusal](a.Validate(ctx)); ok {
				return refused.Decision
			}
		}
		if d.Verdict != policy.Deny && a.Observe != nil && a.Observe(ctx) != nil {
			return policy.Denying(policy.Unavailable, "not observed", "")
		}
		if d.Verdict != policy.Deny && a.Conditions != nil {
			if c := a.Conditions(); !c.Allowed() {
				return c
			}
		}
		return d
	}
	d := pass()
	if d.Verdict == policy.Ask {
		review, err := a.Describe(ctx)
		if coded := (refusal{}); errors.As(err, &coded) {
			return coded.Decision(), err
		}
		p := pending{review, ctx, make(chan bool)}
		b.asked <- p
		select {
		case yes := <-p.answer:
			d = policy.Denying(policy.ApprovalRejected, "not on a Friday", "")
			if yes {
				d = pass()
			}
		case <-ctx.Done():
			d = policy.Denying(policy.Expired, "withdrawn", "")
		}
	}
	if d.Verdict == policy.Deny {
		return d, errors.New(d.Reason)
	}
	return d, nil
}

func newBench(t *testing.T, change func(*contract.Contract, contract.Rule)) *bench {
	b := &bench{t: t, permits: realGate(t), asked: make(chan pending, 8), arrived: make(chan string, 8)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		b.arrived <- fmt.Sprint(r.RequestURI, " ", r.Header.Get("Authorization"), " ", proof.Digest(body))
		switch r.URL.Path {
		case "/drop":
			panic(http.ErrAbortHandler)
		case "/hang":
			<-r.Context().Done()
			b.arrived <- "cut"
		}
		_, _ = io.WriteString(w, "done")
	}))
	t.Cleanup(server.Close)
	b.host = strings.Replace(server.Listener.Addr().String(), "127.0.0.1", "git.test", 1)
	rule, _ := contract.ParseRule(b.host)
	c := contract.Default()
	c.Network.Resolve = map[string]netip.Addr{"git.test": loopbacks()[0]}
	change(c, rule)
	secrets, err := secret.Open(t.Context(), c, secret.Options{Env: []string{"KEY=" + heldValue}})
	listener, listenErr := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err = errors.Join(err, listenErr); err != nil {
		t.Fatal(err)
	}
	b.Proxy, b.front, b.placeholder = New(&c.Network, b, secrets, nil), listener.Addr().String(), secrets.Placeholders()["KEY"]
	b.resolve = func(context.Context, string) ([]netip.Addr, error) {
		b.lookups.Add(1)
		return loopbacks()[:1], nil
	}
	b.SpoolIn(t.TempDir())
	b.ServeForward(listener)
	t.Cleanup(b.Close)
	return b
}

func approving(c *contract.Contract, rule contract.Rule) {
	c.Network.Requests = []contract.RequestRule{{Rule: rule, Methods: []string{"POST"}, Approve: true}, {Rule: rule, Methods: []string{"GET"}}}
	c.Secrets = []contract.Secret{{
		Name: "KEY", From: contract.SecretSource{Kind: "env", Value: "KEY"}, Hosts: []contract.Rule{rule},
		In: []contract.Place{{Kind: "header", Name: "authorization"}}, PlainHTTP: true,
	}}
}

func asking(c *contract.Contract, _ contract.Rule) { c.Network.AskUnlisted = true }

func (b *bench) send(ctx context.Context, method, path, body string) chan string {
	request, _ := http.NewRequestWithContext(ctx, method, "http://"+b.host+path, strings.NewReader(body))
	request.Header.Set("Idempotency-Key", "k")
	if b.placeholder != "" {
		request.Header.Set("Authorization", b.placeholder)
	}
	result := make(chan string, 1)
	go func() {
		response, err := (&http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: b.front})}).RoundTrip(request)
		if err != nil {
			result <- "failed"
			return
		}
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		result <- fmt.Sprint(response.StatusCode, " ", string(text))
	}()
	return result
}

func await[T any](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(5 * time.Second):
		t.Fatal("nothing came")
	}
	return value
}

func (b *bench) expect(got string, parts ...string) {
	b.t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			b.t.Errorf("%q lacks %q", got, part)
		}
	}
}

func (b *bench) expectQuiet() {
	b.t.Helper()
	time.Sleep(50 * time.Millisecond)
	if len(b.asked)+len(b.arrived) > 0 {
		b.t.Fatalf("%d more questions, and %d more requests", len(b.asked), len(b.arrived))
	}
}

func TestApprovedBytesAreSent(t *testing.T) {
	b := newBench(t, approving)
	for _, body := range []string{"", "hello", strings.Repeat("large", maxInMemory)} {
		result, digest := b.send(t.Context(), "POST", "/x?y=1", body), proof.Digest([]byte(body))
		p := await(t, b.asked)
		b.expect(string(p.Proposal.Args), digest, b.placeholder, `"url":"http://`+b.host+`/x?y=1"`)
		if left, _ := os.ReadDir(b.spooler.dir); len(left) > 0 || bytes.Contains(p.Encode(), []byte(heldValue)) {
			t.Errorf("files %v, review %s", left, p.Encode())
		}
		b.expectQuiet()
		p.answer <- true
		b.expect(await(t, b.arrived), "/x?y=1 "+heldValue+" "+digest)
		b.expect(await(t, result), "200 done")
	}
	result := b.send(t.Context(), "POST", "/x", "hello")
	p := await(t, b.asked)
	b.expect(strings.Join(p.Details, "\n"), "body: hello")
	p.answer <- false
	b.expect(await(t, result), "403", "APPROVAL_REJECTED", "not on a Friday")
	b.expectQuiet()
}

func TestApprovedRequestIsNotReplayed(t *testing.T) {
	b := newBench(t, approving)
	b.expect(await(t, b.send(t.Context(), "GET", "/warm", ""))+await(t, b.arrived), "200 done/warm")
	result := b.send(t.Context(), "POST", "/drop", "")
	await(t, b.asked).answer <- true
	b.expect(await(t, result)+await(t, b.arrived), "502", "/drop")
	b.expectQuiet()
}

func TestQuestionEndsWithItsClient(t *testing.T) {
	b := newBench(t, approving)
	for _, body := range []string{"", "four"} {
		ctx, cancel := context.WithCancel(t.Context())
		b.send(ctx, "POST", receivePack, body)
		p := await(t, b.asked)
		cancel()
		await(t, p.ctx.Done())
	}
	b.expect(await(t, b.send(t.Context(), "POST", receivePack, flushPacket)), "200")
	b.expectQuiet()
}

func TestSpoolLimits(t *testing.T) {
	s := &spooler{each: 4, all: 6}
	take := func(body string) (*spool, policy.Code) {
		kept, err := s.take(strings.NewReader(body), -1)
		var coded refusal
		errors.As(err, &coded)
		return kept, coded.Decision().Code
	}
	_, large := take("12345")
	first, fits := take("1234")
	_, full := take("123")
	first.close()
	if _, freed := take("123"); large != policy.InvalidRequest || fits != "" || full != policy.RateLimited || freed != "" {
		t.Error(large, fits, full, freed)
	}
}

func TestDescribePush(t *testing.T) {
	packet := func(s string) string { return fmt.Sprintf("%04x%s", len(s)+4, s) }
	none, a, z := strings.Repeat("0", 40), strings.Repeat("a", 40), strings.Repeat("f", 40)
	push := packet(a+" "+z+" refs/heads/main\x00 report-status push-options") + packet(none+" "+z+" refs/tags/v1\n") +
		packet(a+" "+none+" refs/heads/old") + "0000" + packet("ci.skip") + "0000PACK"
	want := "update refs/heads/main " + a + ".." + z + "|create refs/tags/v1 at " + z + "|delete refs/heads/old (was " + a + ")|push option: ci.skip"
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, _ = io.WriteString(w, push)
	_ = w.Close()
	const unread = "This push cannot be read in full, so it may change any ref."
	for _, c := range [][3]string{{"", push, want}, {"gzip", zipped.String(), want}, {"br", push, unread}, {"", push[:30], unread}, {"", packet("x") + "0000", unread}} {
		if got := strings.Join(describePush(strings.NewReader(c[1]), http.Header{"Content-Encoding": {c[0]}}), "|"); got != c[2] {
			t.Errorf("got %q, want %q", got, c[2])
		}
	}
}

func TestUnlistedHostIsAskedAboutOnce(t *testing.T) {
	b := newBench(t, asking)
	ctx, giveUp := context.WithCancel(t.Context())
	abandoned := b.send(ctx, "GET", "/abandoned", "")
	p := await(t, b.asked)
	giveUp()
	await(t, abandoned)
	first, second := b.send(t.Context(), "GET", "/a", ""), b.send(t.Context(), "GET", "/a", "")
	b.expectQuiet()
	p.answer <- true
	for _, result := range []chan string{first, second, b.send(t.Context(), "GET", "/a", "")} {
		b.expect(await(t, result)+await(t, b.arrived), "200 done/a ")
	}
	b.expectQuiet()
}

func TestDenialIsRememberedUntilAllowed(t *testing.T) {
	b := newBench(t, asking)
	result := b.send(t.Context(), "GET", "/", "")
	await(t, b.asked).answer <- false
	b.expect(await(t, result), "403", "not on a Friday")
	b.expect(await(t, b.send(t.Context(), "GET", "/", "")), "403", "not on a Friday")
	b.expectQuiet()
	rule, _ := contract.ParseRule(b.host)
	if err := b.allow(rule); err != nil {
		t.Fatal(err)
	}
	b.expect(await(t, b.send(t.Context(), "GET", "/", "")), "200 done")
}

func TestApprovedNameIsStillChecked(t *testing.T) {
	b := newBench(t, func(c *contract.Contract, _ contract.Rule) { c.Network.AskUnlisted, c.Network.Resolve = true, nil })
	result := b.send(t.Context(), "GET", "/", "")
	p := await(t, b.asked)
	if b.lookups.Load() != 0 {
		t.Error("a lookup left before the approval")
	}
	p.answer <- true
	b.expect(await(t, result), "403", "ADDRESS_REFUSED")
	b.expectQuiet()
}

func TestSever(t *testing.T) {
	tunnel := func(c *contract.Contract, rule contract.Rule) { c.Network.Allow = []contract.Rule{rule} }
	for _, change := range []func(*contract.Contract, contract.Rule){tunnel, approving} {
		b := newBench(t, change)
		result := b.send(t.Context(), "GET", "/hang", "")
		await(t, b.arrived)
		b.Sever()
		b.expect(await(t, result)+" "+await(t, b.arrived), "failed cut")
		b.expect(await(t, b.send(t.Context(), "GET", "/", "")), "200 done")
	}
}

func TestSeverCutsInboundAndLeavesCordonsOwn(t *testing.T) {
	inside := func(bool) (int, error) { return unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0) }
	own, err := new(Proxy).ListenInside(0, inside)
	outside, listenErr := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err = errors.Join(err, listenErr); err != nil {
		t.Fatal(err)
	}
	defer own.Close()
	at := netip.MustParseAddrPort(own.Addr().String())
	b := newBench(t, func(c *contract.Contract, _ contract.Rule) { c.Network.Publish = []uint16{at.Port()} })
	b.serve(outside, func(visitor *net.TCPConn) { b.admit(visitor, at, inside) })
	for address, want := range map[net.Addr]error{outside.Addr(): unix.ECONNRESET, own.Addr(): nil} {
		visitor, err := net.Dial("tcp", address.String())
		if err != nil {
			t.Fatal(err)
		}
		server, _ := own.Accept()
		b.Sever()
		_, _ = server.Write([]byte("x"))
		if _, err := visitor.Read(make([]byte, 1)); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		_, _ = visitor.Close(), server.Close()
	}
}
