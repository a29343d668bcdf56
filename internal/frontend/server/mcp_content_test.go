package server

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
)

const notes = `version: 1
targets:
  notes: {mcp: {url: %q}, environment: sandbox}
tools:
  odd: {target: notes, effect: read}
  plain: {target: notes, effect: read}
resources:
  index: {target: notes, uri: "notes://index"}
  locked: {target: notes, uri: "notes://pages/locked", allow: "false"}
  page: {target: notes, uri: "notes://pages/{+path}", allow: '!args.path.startsWith("private")'}
prompts:
  sum: {target: notes, name: summarize}
`

// serveNotes puts the official server behind the rig. Each read that reaches it is noted as a write would be.
func (r *rig) serveNotes(stateless bool, pages int) *mcp.Server {
	s := mcp.NewServer(&mcp.Implementation{Name: "notes"}, &mcp.ServerOptions{
		PageSize:           200,
		SubscribeHandler:   func(context.Context, *mcp.SubscribeRequest) error { return nil },
		UnsubscribeHandler: func(context.Context, *mcp.UnsubscribeRequest) error { return nil },
	})
	read := func(_ context.Context, q *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.writes = append(r.writes, q.Params.URI)
		if strings.HasSuffix(q.Params.URI, "gone") {
			return nil, mcp.ResourceNotFoundError(q.Params.URI)
		}
		return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{URI: q.Params.URI, Text: "text of " + q.Params.URI}}}, nil
	}
	s.AddResource(&mcp.Resource{URI: "notes://index", Name: "Index", Description: "All pages"}, read)
	for _, path := range []string{"keys", "pages/private", "pages/locked"} {
		s.AddResource(&mcp.Resource{URI: "notes://" + path, Name: "hidden"}, read)
	}
	for i := range pages {
		s.AddResource(&mcp.Resource{URI: fmt.Sprint("notes://pages/", i), Name: "hidden", Description: "hidden"}, read)
	}
	s.AddResourceTemplate(&mcp.ResourceTemplate{URITemplate: "notes://pages/{+path}", Name: "Page"}, read)
	for _, name := range []string{"summarize", "hidden"} {
		s.AddPrompt(&mcp.Prompt{Name: name, Arguments: []*mcp.PromptArgument{{Name: "topic", Required: true}, {Name: "style"}}},
			func(_ context.Context, q *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
				return &mcp.GetPromptResult{Messages: []*mcp.PromptMessage{{Role: "user", Content: &mcp.TextContent{Text: "sum up " + q.Params.Arguments["topic"]}}}}, nil
			})
	}
	for name, id := range map[string]string{"odd": `{"pattern":"(a)\\1"}`, "plain": `{"type":"integer"}`} {
		s.AddTool(&mcp.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object","properties":{"id":` + id + `}}`)},
			func(_ context.Context, q *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				return &mcp.CallToolResult{StructuredContent: q.Params.Arguments}, nil
			})
	}
	far := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s }, &mcp.StreamableHTTPOptions{Stateless: stateless}))
	r.Cleanup(func() {
		r.reload() // which ends the session
		far.Close()
	})
	file := filepath.Join(r.TempDir(), "cordon.yaml")
	r.ok(os.WriteFile(file, fmt.Appendf(nil, notes, far.URL), 0o600))
	c := must(contractfile.Load(file, filepath.Dir(file)))
	r.ok(r.gateway.Load(c, c.Text(), func(t *contract.Target, _ toolcall.Owner) (target.Target, error) {
		return target.New(t, target.Options{}), nil
	}, true))
	return s
}

// says checks the result or the error of a client's call, which must not show what the contract leaves out.
func (r *rig) says(want string) func(result any, err error) {
	return func(result any, err error) {
		r.Helper()
		got := string(encode(result))
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) || err == nil && strings.Contains(got, "hidden") {
			r.Errorf("got %.600s, want %s", got, want)
		}
	}
}

func (c client) read(uri string) (*mcp.ReadResourceResult, error) {
	return c.ReadResource(c.Context(), &mcp.ReadResourceParams{URI: uri})
}

func (c client) prompt(name string, args map[string]string) (*mcp.GetPromptResult, error) {
	return c.GetPrompt(c.Context(), &mcp.GetPromptParams{Name: name, Arguments: args})
}

func TestResourcesAndPrompts(t *testing.T) {
	for _, transport := range []string{"http", "stdio"} {
		for _, revision := range revisions[:2] {
			t.Run(transport+" "+revision, func(t *testing.T) {
				r := newRig(t, Options{})
				s := r.serveNotes(transport == "http", 1)
				c, topic := r.connect(transport, revision), map[string]string{"topic": "tea"}
				r.says(`"uri":"notes://index"},{"name":"notes://pages/0","uri":"notes://pages/0"}]`)(c.ListResources(t.Context(), nil))
				r.says(`"uriTemplate":"notes://pages/{+path}"`)(c.ListResourceTemplates(t.Context(), nil))
				r.says(`[{"name":"topic","required":true},{"name":"style"}],"name":"sum"`)(c.ListPrompts(t.Context(), nil))
				r.says("text of notes://index")(c.read("notes://index"))
				r.says("text of notes://pages/a/b")(c.read("notes://pages/%61/b"))
				r.says("not found")(c.read("notes://pages/gone"))
				r.says("UNKNOWN_TOOL: there is no resource")(c.read("notes://keys"))
				r.says("POLICY_DENIED")(c.read("notes://pages/%70rivate"))
				r.says("POLICY_DENIED")(c.read("notes://pages/locked"))
				r.says("INVALID_ARGUMENTS")(c.read("notes://pages/%6cocked"))
				r.says("INVALID_ARGUMENTS")(c.read("notes://pages/../keys"))
				r.says("sum up tea")(c.prompt("sum", topic))
				r.says("INVALID_ARGUMENTS")(c.prompt("sum", nil))
				r.says("UNKNOWN_TOOL: there is no prompt")(c.prompt("hidden", topic))
				r.received("notes://index notes://pages/a/b notes://pages/gone")
				r.logged("UNKNOWN_TOOL", 2)
				recorded := map[string]bool{}
				r.eventually(func() bool {
					r.ok(r.gateway.Store.Events(r.run, 0, func(e proof.Event, _ []byte) error {
						recorded[e.Resource+e.Code] = true
						return nil
					}))
					return recorded["resource:index"] && recorded["prompt:sum"] && recorded["resource:<notes://keys>UNKNOWN_TOOL"]
				})

				s.AddPrompt(&mcp.Prompt{Name: "summarize", Description: "hidden"}, nil)
				r.eventually(func() bool {
					_, err := c.prompt("sum", topic)
					return strings.Contains(fmt.Sprint(err), "SCHEMA_CHANGED")
				})
				r.says(`"name":"sum"`)(c.ListPrompts(t.Context(), nil))
			})
		}
	}
}

func TestResourcesComeInPages(t *testing.T) {
	r := newRig(t, Options{})
	r.serveNotes(true, pageSize+1)
	c, seen := r.connect("http", sessionless), map[string]int{}
	for resource, err := range c.Resources(t.Context(), nil) {
		r.ok(err)
		seen[resource.URI]++
	}
	first := must(c.ListResources(t.Context(), nil))
	if len(seen) != pageSize+2 || len(first.Resources) != pageSize {
		t.Errorf("%d resources, %d on the first page", len(seen), len(first.Resources))
	}
	r.says("the cursor is not one")(c.ListPrompts(t.Context(), &mcp.ListPromptsParams{Cursor: first.NextCursor}))
	r.says("the cursor is not one")(c.ListTools(t.Context(), &mcp.ListToolsParams{Cursor: "made-up"}))
}

func TestAChildHasOnlyTheContentThatItWasGiven(t *testing.T) {
	r := newRig(t, Options{})
	r.serveNotes(true, 1)
	r.agent = r.do(r.agent, "POST /v1/delegations", `{"tools":["resource:page"]}`).is(201).get("token")
	c := r.connect("http", sessionless)
	r.says("text of")(c.read("notes://pages/0"))
	r.says("UNKNOWN_TOOL")(c.read("notes://index"))
	r.says("UNKNOWN_TOOL")(c.read("notes://pages/locked"))
	r.says("UNKNOWN_TOOL")(c.prompt("sum", nil))
	r.says(`"prompts":[]`)(c.ListPrompts(t.Context(), nil))
	r.says(`"resources":[{"name":"notes://pages/0","uri":"notes://pages/0"}]`)(c.ListResources(t.Context(), nil))
	r.received("notes://pages/0")
}

func TestASubscriberHearsOfAChange(t *testing.T) {
	for transport, revision := range map[string]string{"http": sessionless, "stdio": revisions[1]} {
		t.Run(transport, func(t *testing.T) {
			r := newRig(t, Options{})
			s := r.serveNotes(transport == "http", 1)
			c := r.connect(transport, revision)
			_ = c.Subscribe(t.Context(), &mcp.SubscribeParams{URI: "notes://keys"}) // one revision refuses it, and the other leaves it out
			r.logged("UNKNOWN_TOOL", 1)
			r.ok(c.Subscribe(t.Context(), &mcp.SubscribeParams{URI: "notes://index"}))
			r.eventually(func() bool {
				for _, uri := range []string{"notes://keys", "notes://index"} {
					r.ok(s.ResourceUpdated(t.Context(), &mcp.ResourceUpdatedNotificationParams{URI: uri}))
				}
				time.Sleep(10 * time.Millisecond)
				return len(c.updated) > 0
			})
			if uri := <-c.updated; uri != "notes://index" {
				t.Errorf("it heard of %s", uri)
			}
		})
	}
}

func TestAnUnusableToolIsLeftOut(t *testing.T) {
	r := newRig(t, Options{})
	r.serveNotes(true, 0)
	c := r.connect("stdio", sessionless)
	if tools := must(c.ListTools(t.Context(), nil)).Tools; len(tools) != 1 || tools[0].Name != "plain" {
		t.Errorf("listed: %s", encode(tools))
	}
	c.call("odd", nil, true, "odd of the target notes cannot be used", "back-reference")
	c.call("plain", object{"id": 1}, false, `{"id":1}`)
}

func TestLongIdentifiersPassUnchanged(t *testing.T) {
	r := newRig(t, Options{})
	r.serveNotes(true, 0)
	for _, id := range []string{"9007199254740993", "-9223372036854775808", "18446744073709551615"} {
		r.do(r.agent, "POST /mcp", rpc(`{"name":"plain","arguments":{"id":`+id+`}}`)).is(200, `"structuredContent":{"id":`+id+`}`)
	}
	r.reload()
	pay := func(id string) answer {
		return r.propose(`{"tool":"pay","args":{"n":` + id + `},"idempotency_key":"k"}`)
	}
	pay("-9007199254740993").is(200)
	pay("-9007199254740992").is(409, "IDEMPOTENCY_CONFLICT")
	r.received(`/pay{"n":-9007199254740993}`)
}
