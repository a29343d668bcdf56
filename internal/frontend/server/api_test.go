package server

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

func TestDocumentListsTheRoutes(t *testing.T) {
	paths, n := dig(document(), "paths").(object), 0
	for _, methods := range paths {
		n += len(methods.(object))
	}
	for _, r := range routes() {
		if got := fmt.Sprint(dig(paths, r.path, strings.ToLower(r.method), "tags")); got != "["+string(r.access)+"]" {
			t.Errorf("%s %s is for %s, and documented for %s", r.method, r.path, r.access, got)
		}
	}
	if n != len(routes()) {
		t.Errorf("%d routes are documented, and %d served", n, len(routes()))
	}
}

func TestEachRouteWithEachToken(t *testing.T) {
	r := newRig(t, Options{})
	public := []string{"/healthz", "/openapi.json", "/v1/openapi.json"}
	agent := []string{"/mcp", "/v1/actions", "/v1/actions/{id}", "/v1/actions/{id}/appeal", "/v1/tools", "/v1/delegations", "/v1/runs/{id}/events"}
	monitor := []string{"/v1/events", "/v1/pause", "/v1/runs/{id}/revoke", "/metrics"}
	scraper, uploader := must(r.ops.CreateToken("scrape", store.Scraper, 0)), must(r.ops.CreateToken("push", store.Uploader, 0))
	for _, route := range routes() {
		opens := map[string]bool{r.agent: slices.Contains(agent, route.path) || strings.HasPrefix(route.path, "/v1/sandboxes"), r.monitor: slices.Contains(monitor, route.path), r.operator: !slices.Contains(agent, route.path)}
		opens[scraper], opens[uploader] = route.path == "/metrics", route.path == "/v1/proofs" || route.path == "/v1/reports" || route.path == "/v1/hosts/{id}"
		for _, token := range []string{"", "wrong", r.agent, r.monitor, scraper, uploader, r.operator} {
			if route.path == "/metrics" && opens[token] { // the answer is not JSON
				got := r.open(token, "GET /metrics", "")
				answer{t, got.StatusCode, got.Header, must(io.ReadAll(got.Body))}.is(200, "cordon_store_up 1")
				got.Body.Close()
				continue
			}
			a := r.do(token, route.method+" "+strings.Replace(route.path, "{id}", "none", 1), "[]")
			switch open, valid := opens[token]; {
			case slices.Contains(public, route.path):
				a.is(200)
			case strings.HasPrefix(route.path, metadataPath):
				a.is(404, "lists no issuers")
			case !valid:
				a.is(401, "UNAUTHENTICATED")
			case !open:
				a.is(403, "FORBIDDEN")
			case a.status == 401 || a.status == 403 || a.status >= 500:
				t.Errorf("%s: %d %s", route.path, a.status, a.body)
			}
		}
	}
	r.do("", "GET /v1//tools", "").is(404, "NOT_FOUND")
	r.do(r.agent, "GET /mcp", "").is(405, "INVALID_REQUEST")
	r.received("")
}

func TestInsideHasOnlyTheAgentsRoutes(t *testing.T) {
	r, l := newRig(t, Options{}), must(net.Listen("tcp", "127.0.0.1:0"))
	defer Inside(l, r.session(), nil)()
	r.url = "http://" + l.Addr().String()
	for _, route := range routes() {
		if !slices.Contains([]access{anyone, agents, harnesses}, route.access) {
			r.do(r.operator, route.method+" "+strings.Replace(route.path, "{id}", r.run, 1), "").is(404, "no such route")
		}
	}
	r.do("", "POST /v1/actions", pay(1, "a"), "Host", "evil.test").is(403, "FORBIDDEN")
	r.do("", "POST /v1/actions", pay(1, "a"), "Origin", "http://evil.test").is(403, "FORBIDDEN")
	r.do("", "POST /v1/actions", pay(1, "a"), "Origin", "null").is(403, "FORBIDDEN")
	r.do("", "POST /v1/actions", pay(1, "a"), "Sec-Fetch-Site", "cross-site").is(403, "FORBIDDEN")
	r.received("")
	r.do("", "POST /v1/actions", pay(1, "a"), "Host", "localhost:1", "Origin", "http://localhost:1").is(200)
	r.received(`/pay{"n":1}`)
}

func TestProbesOfOtherRoutesAreRefusalsOfTheRun(t *testing.T) {
	r, l := newRig(t, Options{}), must(net.Listen("tcp", "127.0.0.1:0"))
	r.do(r.monitor, "POST /v1/resume", "{}").is(403, "FORBIDDEN")
	r.do(r.agent, "POST /v1/pause", "{}").is(403, "FORBIDDEN")
	r.do(r.agent, "GET /v1/approvals", "").is(403, "FORBIDDEN")
	r.logged("FORBIDDEN", 2)
	defer Inside(l, r.session(), nil)()
	r.url = "http://" + l.Addr().String()
	r.do("", "GET /favicon.ico", "").is(404)
	r.do("", "POST /v1/pause", "{}").is(404)
	r.logged("FORBIDDEN", 3)
	for range 150 {
		r.do("", "POST /v1/pause", "{}").is(404)
	}
	own, counted := 0, 0
	r.eventually(func() bool {
		own, counted = 0, 0
		r.ok(r.gateway.Store.Events(r.run, 0, func(e proof.Event, _ []byte) error {
			var d proof.RepeatedDetail
			if e.Kind == proof.KindRepeated {
				r.ok(e.ReadDetail(&d))
				counted += int(d.Count)
			} else if e.Code == "FORBIDDEN" {
				own++
			}
			return nil
		}))
		return own == 100 && counted == 53
	})
}

func TestMalformedActionsAreRefusedOnRecord(t *testing.T) {
	r := newRig(t, Options{})
	bodies := []string{
		``, `{`, `[]`, `{"tool":1}`, `{"tool":"get","args":[]}`, `{"tool":"get","actor":"root"}`, `{"Tool":"get"}`,
		`{"tool":"get","tool":"pay"}`, `{"tool":"get","expires_at":"soon"}`, `{"tool":"get","expires_at":"0001-01-01T00:00:00Z"}`,
		`{"tool":"pay","idempotency_key":"k","args":{"n":1,"n":2}}`, `{"tool":"pay","idempotency_key":"k","args":{"n":1,"N":2}}`,
		`{"tool":"pay","args":{"n":18446744073709551617},"idempotency_key":"k"}`, pay(1, strings.Repeat("k", maxKey+1)), `{"tool":"` + strings.Repeat("t", maxToolName+1) + `"}`,
		`{"tool":"get","args":{"a":` + strings.Repeat("[", 63) + strings.Repeat("]", 63) + `}}`,
	}
	for _, body := range bodies {
		r.propose(body).is(400, "INVALID_REQUEST")
	}
	r.do(r.agent, "POST /v1/actions?wait=long", pay(1, "k")).is(400, "INVALID_REQUEST")
	r.logged("INVALID_REQUEST", len(bodies)+1)
	r.received("")
	r.propose(pay(1, strings.Repeat("k", maxKey))).is(200, "executed", `"result":{"ok":true}`)
	r.received(`/pay{"n":1}`)
}

func TestStatusesAreTheSameOnFetch(t *testing.T) {
	r := newRig(t, Options{})
	for _, c := range []struct {
		body, says string
		status     int
	}{
		{pay(1, "a"), "executed", 200},
		{`{"tool":"rehearse","idempotency_key":"b"}`, "shadowed", 200},
		{`{"tool":"checked","idempotency_key":"c"}`, "mismatch", 200},
		{pay(200, "d"), "pending", 202},
		{pay(2, "a"), "IDEMPOTENCY_CONFLICT", 409},
		{pay(2, ""), "IDEMPOTENCY_REQUIRED", 400},
		{pay(2000, "e"), "POLICY_DENIED", 403},
		{`{"tool":"pay","idempotency_key":"f"}`, "INVALID_ARGUMENTS", 422},
		{`{"tool":"secret"}`, "UNKNOWN_TOOL", 404},
		{`{"tool":"get","tenant":"other"}`, "TENANT_MISMATCH", 403},
		{`{"tool":"get","expires_at":"2001-01-01T00:00:00Z"}`, "EXPIRED", 410},
	} {
		id := r.propose(c.body).is(c.status, c.says).get("id")
		if a := r.do(r.agent, "GET /v1/actions/"+id, "").is(c.status, c.says); strings.Contains(string(a.body), `"observed"`) {
			t.Errorf("the observed state is shown: %s", a.body)
		}
	}
	r.received(`/pay{"n":1} /checked{}`)
}

func TestAnothersActionLooksMissing(t *testing.T) {
	r := newRig(t, Options{})
	id := r.propose(pay(1, "a")).get("id")
	_, other := r.grant("ann", "other")
	missing := string(r.do(other, "GET /v1/actions/none", "").is(404).body)
	r.do(other, "GET /v1/actions/"+id, "").is(404, missing)
	r.do(other, "POST /v1/actions/"+id+"/appeal", `{"reason":"please"}`).is(404, missing)
	r.do(r.agent, "GET /v1/actions/"+id, "").is(200)
}

func TestConcurrentRetriesShareOneResult(t *testing.T) {
	r := newRig(t, Options{})
	var calls sync.WaitGroup
	ids := make([]string, 20)
	for i := range ids {
		calls.Go(func() {
			ids[i] = r.propose(`{"tool":"slow","idempotency_key":"k"}`).is(200, `"ok":true`).get("id")
		})
	}
	r.eventually(func() bool { return r.inFlight() == 20 })
	r.release()
	calls.Wait()
	if len(slices.Compact(ids)) != 1 {
		t.Errorf("the actions are %q", ids)
	}
	r.received("/slow{}")
}

func (r *rig) inFlight() int {
	r.meter.mu.Lock()
	defer r.meter.mu.Unlock()
	if a := r.meter.accounts[[3]string{r.run}]; a != nil {
		return a.inFlight
	}
	return 0
}

// idle reports that every share has been given back, which happens only after its answer is sent.
func (r *rig) idle() bool {
	r.meter.mu.Lock()
	defer r.meter.mu.Unlock()
	for _, a := range r.meter.accounts {
		if a.inFlight != 0 || a.buffered != 0 {
			return false
		}
	}
	return r.meter.buffered == 0
}

func TestDenialAppealAndApproval(t *testing.T) {
	r := newRig(t, Options{})
	path := "/v1/actions/" + r.propose(pay(200, "k")).is(202, "expires_at").get("id")
	r.propose(pay(200, "k")).is(202, `"replayed":true`)
	r.review("rita", proof.Deny)
	r.do(r.agent, "GET "+path, "").is(403, "APPROVAL_REJECTED")
	r.do(r.agent, "POST "+path+"/appeal", `{"reason":"it is <due> & owed"}`).is(202)
	r.do(r.agent, "GET "+path+"?wait=20ms", "").is(202)
	r.received("")
	r.review("ravi", proof.Approve)
	r.do(r.agent, "GET "+path+"?wait=20s", "").is(200, "executed")
	r.received(`/pay{"n":200}`)
}

func TestOperatorsGrantAndStop(t *testing.T) {
	r := newRig(t, Options{})
	r.do(r.operator, "POST /v1/tenants", `{"name":"acme","seed":{"password":"x"}}`).is(400)
	r.do(r.operator, "POST /v1/tenants", `{"name":"acme","seed":{"a":1},"ttl":"2h"}`).is(200)
	r.do(r.operator, "POST /v1/tenants/acme/renew", "").is(200)
	r.do(r.operator, "POST /v1/tenants/acme/reset", "").is(200)
	r.do(r.operator, "GET /v1/tenants", "").is(200, "acme")
	r.do(r.operator, "POST /v1/runs", `{"actor":"bo","attrs":{"a":1}}`).is(400)
	granted := r.do(r.operator, "POST /v1/runs", `{"actor":"bo","tenant":"acme","attrs":{"a":"b"}}`).is(200)
	r.run, r.agent = granted.get("run"), granted.get("token")
	r.do(r.operator, "POST /v1/runs/"+r.run+"/renew", `{"ttl":"5m"}`).is(200)
	r.do(r.monitor, "POST /v1/pause", `{"tenant":"acme"}`).is(200, `"confirmed":true`)
	r.propose(pay(1, "a")).is(423, "TENANT_KILL_SWITCH")
	r.do(r.agent, "GET /v1/tools", "").is(200, `"pay"`)
	r.do(r.operator, "POST /v1/resume", `{"tenant":""}`).is(400)
	r.do(r.operator, "POST /v1/resume", `{"tenant":"acme"}`).is(200)
	r.propose(pay(2, "a")).is(200)
	r.do(r.monitor, "POST /v1/runs/"+r.run+"/revoke", "").is(200)
	r.propose(pay(3, "b")).is(403, "REVOKED")
	r.do(r.agent, "GET /v1/tools", "").is(403, "REVOKED")
	r.do(r.operator, "DELETE /v1/tenants/acme", "").is(200)
	r.received(`/pay{"n":2}`)
}

func TestEventsFollowUntilTheTokenIsRevoked(t *testing.T) {
	r := newRig(t, Options{})
	stream := r.open(r.monitor, "GET /v1/events?follow=true", "")
	defer stream.Body.Close()
	id, lines := r.propose(pay(1, "a")).get("id"), bufio.NewReader(stream.Body)
	for line := ""; !strings.Contains(line, id); {
		line = must(lines.ReadString('\n'))
		if strings.Contains(line, `"token"`) {
			t.Errorf("an event from before: %s", line)
		}
	}
	r.do(r.monitor, "GET /v1/events?after="+stream.Header.Get("Cordon-Cursor"), "").is(200, id, `"run":"`+r.run)
	r.do(r.monitor, "GET /v1/events?after=x", "").is(400)
	r.ok(r.ops.RevokeToken("watch"))
	if rest := must(io.ReadAll(lines)); !strings.Contains(string(rest), "UNAUTHENTICATED") {
		t.Errorf("the stream ended with %s", rest)
	}
	r.do(r.monitor, "POST /v1/pause", "").is(401)
}

func TestShuttingDownEndsWaitsAndStreams(t *testing.T) {
	r := newRig(t, Options{})
	stream := r.open(r.monitor, "GET /v1/events?follow=true", "")
	defer stream.Body.Close()
	var waiting sync.WaitGroup
	waiting.Go(func() { r.do(r.agent, "POST /v1/actions?wait=5m", pay(200, "k")).is(202) })
	r.eventually(func() bool { return r.inFlight() == 1 })
	r.shutDown()
	waiting.Wait()
	must(io.ReadAll(stream.Body))
}

func TestSizeLimits(t *testing.T) {
	r := newRig(t, Options{})
	for _, rest := range []string{
		fmt.Sprintf("Content-Length: %d\r\n\r\n", maxBody+1), // and no body follows
		fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", maxBody+1, strings.Repeat(" ", maxBody+1)),
	} {
		conn := must(net.Dial("tcp", r.url[len("http://"):]))
		fmt.Fprintf(conn, "POST /v1/actions HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\n%s", r.agent, rest)
		got, err := http.ReadResponse(bufio.NewReader(conn), nil)
		r.ok(err)
		answer{t, got.StatusCode, got.Header, must(io.ReadAll(got.Body))}.is(413, "INVALID_REQUEST")
		got.Body.Close()
		conn.Close()
	}
	r.do(r.agent, "POST /v1/actions", pay(1, "a"), "X-Long", strings.Repeat("x", maxHeaders)).is(431, "INVALID_REQUEST")
	r.received("")
	r.propose(pay(1, "a") + strings.Repeat(" ", maxBody-len(pay(1, "a")))).is(200)
	r.received(`/pay{"n":1}`)
}

func TestRateIsPerRun(t *testing.T) {
	r := newRig(t, Options{Rate: 1})
	r.do(r.agent, "GET /v1/tools", "").is(200)
	if r.propose(pay(1, "a")).is(429, "RATE_LIMITED").header.Get("Retry-After") == "" {
		t.Error("no Retry-After")
	}
	_, r.agent = r.grant("bo", "")
	r.propose(pay(2, "a")).is(200)
	r.received(`/pay{"n":2}`)
}

func TestRequestsAndBytesInFlight(t *testing.T) {
	r := newRig(t, Options{})
	hold := func(run string, bytes int) *share {
		s := must(r.meter.enter(store.Token{Role: store.Agent, Run: run}, ""))
		r.ok(s.buffer(bytes))
		return s
	}
	for _, c := range []struct{ runs, each, bytes int }{{1, maxInFlight, 0}, {1, 1, maxBufferedEach}, {4, 1, maxBufferedTotal / 4}} {
		var held []*share
		for i := range c.runs * c.each {
			if c.runs == 1 {
				held = append(held, hold(r.run, c.bytes))
			} else {
				held = append(held, hold(fmt.Sprint(i), c.bytes))
			}
		}
		r.propose(pay(1, "a")).is(429, "RATE_LIMITED")
		r.do(r.operator, "POST /v1/resume", "{}").is(200)
		for _, s := range held {
			s.leave()
		}
		r.eventually(r.idle)
	}
	r.received("")
	r.propose(pay(1, "a")).is(200)
}

func TestFailedAuthenticationsLockNobodyOut(t *testing.T) {
	r := newRig(t, Options{})
	r.do("wrong", "GET /v1/tools", "").is(401)
	r.eventually(func() bool {
		for range 20 {
			r.open("wrong", "GET /v1/tools", "").Body.Close()
		}
		return r.do("wrong", "GET /v1/tools", "").status == 429
	})
	r.propose(pay(1, "a")).is(200)
	r.do(r.monitor, "POST /v1/pause", "").is(200)
}
