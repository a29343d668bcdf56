//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"testing"

	otlptrace "go.opentelemetry.io/proto/slim/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"
)

const (
	callersTrace = "4bf92f3577b34da6a3ce929d0e0e4736"
	traceparent  = "00-" + callersTrace + "-00f067aa0ba902b7-01"
)

// A collector reads OTLP with OpenTelemetry's own types.
type collector struct {
	mu    sync.Mutex
	spans map[string][2]string // the name and the parent, by id, of those in the caller's trace
}

func (u *user) collector() *collector {
	c := &collector{spans: map[string][2]string{}}
	far := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var batch otlptrace.ExportTraceServiceRequest
		if err := proto.Unmarshal(body, &batch); err != nil || strings.Contains(string(body), "private") {
			u.Errorf("the collector got %q (%v)", body, err)
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, s := range batch.ResourceSpans[0].ScopeSpans[0].Spans {
			if fmt.Sprintf("%x", s.TraceId) == callersTrace {
				c.spans[fmt.Sprintf("%x", s.SpanId)] = [2]string{s.Name, fmt.Sprintf("%x", s.ParentSpanId)}
			}
		}
	}))
	u.Cleanup(far.Close)
	u.env = append(u.env, "OTEL_EXPORTER_OTLP_ENDPOINT="+far.URL)
	return c
}

// path names a span and those above it, from the caller's down.
func (c *collector) path(id string) string {
	if span, known := c.spans[id]; known {
		return c.path(span[1]) + " > " + span[0]
	} else if id == traceparent[36:52] {
		return "caller"
	}
	return "lost"
}

func (u *user) traced(c *collector, want string) {
	u.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	var paths []string
	for id := range c.spans {
		if c.path(id) == want {
			return
		}
		paths = append(paths, c.path(id))
	}
	u.Errorf("no span is %q among %q", want, paths)
}

func TestTracesJoinTheCallersAndReachTheTarget(t *testing.T) {
	u := newUser(t)
	c, s, passed := u.collector(), u.shop(), make(chan string, 8)
	s.then(func(r *http.Request) { passed <- r.Header.Get("Traceparent") })
	g, who := u.serving(s.contract()), u.grantee()
	send := func(path, body string) result {
		return u.finish(u.command("curl", "-sS", "-H", "Authorization: Bearer "+who.Token, "-H", "traceparent: "+traceparent, g.url+path, "-d", body)).exits(0)
	}
	send("/v1/actions", refundOf("private-key", "private-order", 1)).says("verified")
	send("/v1/actions", `{"tool": "private-name"}`).says("UNKNOWN_TOOL")
	send("/private-path?private", "").says("NOT_FOUND")
	send("/mcp", `{"jsonrpc": "2.0", "id": "private", "method": "private"}`).says("error")
	var waiting answer
	send("/v1/actions", refundOf("large", "private-order", 900)).decode(&waiting)
	u.cordon("approve", waiting.ID).exits(0)
	u.awaits(g, who, waiting, "200 verified")
	g.end(syscall.SIGTERM)
	const proposed = "caller > POST /v1/actions > gate tool refund"
	u.traced(c, "caller > POST /v1/actions > gate tool")
	u.traced(c, "caller > POST /mcp > _OTHER")
	for _, want := range []string{proposed, proposed + " > gate tool refund"} {
		if got := <-passed; len(got) != len(traceparent) || c.path(got[36:52]) != want {
			t.Errorf("the target got the traceparent %q, want that of %s", got, want)
		}
	}

	const call = `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "get_order", "arguments": {"id": "private"}, "_meta": {%s}}}`
	mcp := func(meta, parent string) {
		u.finish(u.command("sh", "-c", `echo "$1" | TRACEPARENT=$2 cordon mcp -c gate.yaml`, "sh", fmt.Sprintf(call, meta), parent)).exits(0).says("paid")
	}
	mcp(`"traceparent": "`+traceparent+`"`, "")
	u.traced(c, "caller > tools/call > gate tool get_order")
	mcp("", traceparent)
	u.traced(c, "caller > cordon mcp > tools/call > gate tool get_order")
}

// The MCP target is another gateway, which joins the trace in its turn.
func TestTracesPassToAnMCPTarget(t *testing.T) {
	u := newUser(t)
	c := u.collector()
	g := u.serving(u.shop().contract())
	u.write("outer.yaml", fmt.Sprintf(`version: 1
secrets: {INNER: {from: "env:INNER", hosts: [%q], plain_http: true}}
targets:
  inner: {mcp: {url: "%s/mcp", headers: {Authorization: "Bearer ${INNER}"}}, environment: sandbox}
tools:
  get_order: {target: inner, effect: read}
`, strings.TrimPrefix(g.url, "http://"), g.url))
	u.env = append(u.env, "TRACEPARENT="+traceparent, "INNER="+u.grantee().Token)
	const call = `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "get_order", "arguments": {"id": "private"}}}`
	u.finish(u.command("sh", "-c", `echo "$1" | cordon mcp -c outer.yaml`, "sh", call)).exits(0).says("paid")
	g.end(syscall.SIGTERM)
	const outer = "caller > cordon mcp > tools/call > gate tool get_order"
	u.traced(c, outer+" > POST /mcp")
	u.traced(c, outer+" > tools/call > gate tool get_order")
}

func TestTracesOfARun(t *testing.T) {
	u := newUser(t)
	c := u.collector()
	u.env = append(u.env, "TRACEPARENT="+traceparent)
	u.run(`curl -s http://private.test/private || true`).exits(0)
	u.traced(c, "caller > cordon run > gate connect")
	u.env = append(u.env, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc")
	u.run("true").exits(0).says("no traces are sent", "over HTTP only")
}
