package target

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

type shop struct {
	*mcp.Server
	far              record
	lists            atomic.Int32
	began, cancelled chan struct{}
}

func (s *shop) offer(name string, handle mcp.ToolHandler) {
	schema := json.RawMessage(`{"type":"object","properties":{"region":{"type":"string","x-mcp-header":"Region"}}}`)
	s.AddTool(&mcp.Tool{Name: name, InputSchema: schema}, handle)
}

func newShop() *shop {
	s := &shop{began: make(chan struct{}), cancelled: make(chan struct{})}
	s.Server = mcp.NewServer(&mcp.Implementation{Name: "shop"}, &mcp.ServerOptions{PageSize: 2})
	s.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, r mcp.Request) (mcp.Result, error) {
			if method == "tools/list" {
				s.lists.Add(1)
			}
			return next(ctx, method, r)
		}
	})
	s.offer("echo", func(ctx context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		s.far.add("%s %v", []byte(r.Params.Arguments), r.Params.Meta["cordon.run/idempotency_key"])
		if token := r.Params.GetProgressToken(); token != nil {
			_ = r.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: 1, Total: 2, Message: "half"})
		}
		return &mcp.CallToolResult{StructuredContent: json.RawMessage(`{"id":9007199254740993}`)}, nil
	})
	s.offer("broken", func(_ context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		failed := &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: "oops"}
		_ = json.Unmarshal(r.Params.Arguments, failed)
		return nil, failed
	})
	s.offer("slow", func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		close(s.began)
		select {
		case <-ctx.Done():
			close(s.cancelled)
		case <-time.After(5 * time.Second):
		}
		return nil, ctx.Err()
	})
	return s
}

func (s *shop) handler(stateless bool) http.Handler {
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s.Server },
		&mcp.StreamableHTTPOptions{Stateless: stateless, PropagateRequestCancellation: true})
}

type piped struct{ net.Conn }

func (piped) Why() string { return "it left" }

func (s *shop) reach(t *testing.T, way string) Target {
	if way != "command" {
		return open(t, contract.Target{Kind: contract.MCPTarget, URL: serve(t, s.handler(way == "stateless").ServeHTTP)}, Options{})
	}
	return open(t, contract.Target{Kind: contract.MCPTarget, Command: []string{"shop"}}, Options{Start: func(ctx context.Context) (Process, error) {
		ours, theirs := net.Pipe()
		_, err := s.Connect(ctx, &mcp.IOTransport{Reader: theirs, Writer: theirs}, nil)
		return piped{ours}, err
	}})
}

func TestMCP(t *testing.T) {
	for _, way := range []string{"stateless", "session", "command"} {
		t.Run(way, func(t *testing.T) {
			s := newShop()
			target := s.reach(t, way)
			c := call("echo", `{"note":"<&>","region":" é"}`)
			var steps record
			c.Progress = func(progress, total float64, message string) { steps.add("%v/%v %s", progress, total, message) }
			_ = failure(t, target, paused(c), true)
			a := answer(t, target, c)
			same(t, string(a.Value), `{"id":9007199254740993}`)
			same(t, string(a.MCP), `{"content":[],"structuredContent":{"id":9007199254740993}}`)
			same(t, s.far.take(), string(c.Args)+" k1")
			same(t, steps.take(), "1/2 half")
			for _, args := range []string{`{}`, `{"code":0}`, `{"code":-32000}`, `{"code":-32001}`, `{"code":409}`} {
				same(t, answer(t, target, call("broken", args)).Doubtful, true)
			}
			same(t, answer(t, target, call("absent", `{}`)).Refused, true)

			ctx, cancel := context.WithCancel(t.Context())
			go func() { <-s.began; cancel() }()
			_, err := target.Call(ctx, call("slow", `{}`))
			same(t, errors.Is(err, context.Canceled), true)
			select {
			case <-s.cancelled:
			case <-time.After(3 * time.Second):
				t.Error("the server was not told of the cancellation")
			}
		})
	}
}

func TestMCPListings(t *testing.T) {
	for _, way := range []string{"stateless", "session", "command"} {
		t.Run(way, func(t *testing.T) {
			s := newShop()
			target, began := s.reach(t, way), time.Now()
			count := func(since time.Time) int {
				tools, err := target.Tools(t.Context(), since)
				same(t, err, nil)
				return len(tools)
			}
			same(t, count(began), 3)
			time.Sleep(50 * time.Millisecond) // the server announces its first tools late
			count(began)
			before := s.lists.Load()
			count(began)
			same(t, s.lists.Load(), before)
			count(time.Now())
			same(t, s.lists.Load(), before+2)
			s.offer("new", nil)
			for count(began) != 4 {
				time.Sleep(10 * time.Millisecond)
				if time.Since(began) > 5*time.Second {
					t.Fatal("the announced change was missed")
				}
			}
		})
	}
}

func TestMCPWriteIsNotRepeatedAndASessionIsMadeAgain(t *testing.T) {
	s := newShop()
	var handler atomic.Value
	handler.Store(s.handler(false))
	target := open(t, contract.Target{Kind: contract.MCPTarget, URL: serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if bytes.Contains(body, []byte("drop")) {
			s.far.add("dropped")
			drop(w)
			return
		}
		handler.Load().(http.Handler).ServeHTTP(w, r)
	})}, Options{})
	answer(t, target, call("echo", `{}`))
	_ = failure(t, target, call("drop", `{}`), false)
	handler.Store(s.handler(false))
	_ = failure(t, target, call("echo", `{"n":1}`), true)
	answer(t, target, call("echo", `{"n":2}`))
	same(t, s.far.take(), "{} k1\ndropped\n"+`{"n":2} k1`)
}

func TestToolAnswers(t *testing.T) {
	for raw, want := range map[string]string{
		`{"content":[{"type":"text","text":"{\"a\":1}"}]}`:                    `{"a":1} false`,
		`{"content":[{"type":"text","text":"no"}],"isError":true}`:            `"no" true`,
		`{"content":[{"type":"text","text":"1"},{"type":"text","text":"2"}]}`: `"1\n2" false`,
		`{"resultType":"input_required","requestState":"x"}`:                  `null true`,
	} {
		a, err := toolAnswer([]byte(raw))
		same(t, err, nil)
		same(t, fmt.Sprintf("%s %v", []byte(a.Value), a.Refused), want)
	}
}

func TestDigestCoversMeaningAndNotSpelling(t *testing.T) {
	digest := func(description, input string) string {
		d := Definition{Name: "a", Description: description, Input: []byte(input)}
		same(t, d.seal(), nil)
		return d.Digest
	}
	first := digest("x", `{"a":1,"b":2}`)
	same(t, digest("x", `{"b": 2, "a": 1}`), first)
	same(t, digest("y", `{"a":1,"b":2}`) == first || digest("x", `{"a":1}`) == first, false)
}
