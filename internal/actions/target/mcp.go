package target

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cordon-run/cordon/internal/base/tracing"
)

// An mcpTarget is a client of an MCP server. The MCP SDK is not used, as it caches
// listings, can repeat a call, and reads every number as a float.
type mcpTarget struct {
	lister
	resources, prompts *lister
	watches            watches
	web                *web         // nil for a command
	ids                atomic.Int64 // of requests
	// skipDiscovery has the next session start with a handshake. One session is opened at a time.
	skipDiscovery bool
}

func newMCP(b base) *mcpTarget {
	t := &mcpTarget{lister: lister{base: b, parse: parseTools}}
	if len(b.spec.Command) == 0 {
		t.web = newWeb(b)
	}
	t.reconnector, t.fetch = newReconnector(t.web == nil, t.open), t.toolPages
	t.resources = t.contentLister("resources", parseResources, "resources/list", "resources/templates/list")
	t.prompts = t.contentLister("prompts", parsePrompts, "prompts/list")
	return t
}

func (t *mcpTarget) Close() {
	t.reconnector.close()
	if t.web != nil {
		t.web.close()
	}
}

// params joins members of params and of its _meta, each already JSON.
func (s *session) params(members, meta []string) []byte {
	if s.stateless() {
		meta = append(meta, `"io.modelcontextprotocol/protocolVersion":`+string(quote(s.version)),
			`"io.modelcontextprotocol/clientInfo":{"name":"cordon","version":"1"},"io.modelcontextprotocol/clientCapabilities":{}`)
	}
	if len(meta) > 0 {
		members = append(members, `"_meta":{`+strings.Join(meta, ",")+"}")
	}
	return []byte("{" + strings.Join(members, ",") + "}")
}

const maxPages = 1000

// pages follows a list's cursors, which are opaque: only a missing or null one ends it. Some servers
// mean the end by an empty one, so there it also ends at an error or at a page that was seen before.
func (t *mcpTarget) pages(ctx context.Context, l link, method string) (pages []json.RawMessage, err error) {
	var cursor []string
	wasEmpty := false
	for size := 0; size <= maxAnswer && len(pages) < maxPages; {
		page, err := result(ctx, l, request{id: t.ids.Add(1), method: method, params: l.(*session).params(cursor, nil)})
		repeated := slices.ContainsFunc(pages, func(earlier json.RawMessage) bool { return bytes.Equal(earlier, page) })
		switch {
		case wasEmpty && (repeated || err != nil && ctx.Err() == nil && l.ended() == nil):
			return pages, nil
		case err != nil:
			return nil, err
		case repeated:
			return nil, errors.New("the cursors of " + method + " lead round in a circle")
		}
		pages, size = append(pages, page), size+len(page)
		var more struct{ NextCursor json.RawMessage }
		if bytes.Contains(page, []byte(`"nextCursor"`)) { // spares most listings a second reading
			err = json.Unmarshal(page, &more)
		}
		if absent(more.NextCursor) {
			return pages, err
		}
		cursor, wasEmpty = []string{`"cursor":` + string(more.NextCursor)}, string(more.NextCursor) == `""`
	}
	return nil, errors.New("its answer to " + method + " is over 8 MiB or 1000 pages")
}

// toolPages gives none for a server that has only resources or prompts.
func (t *mcpTarget) toolPages(ctx context.Context, l link) ([]json.RawMessage, error) {
	pages, err := t.pages(ctx, l, "tools/list")
	if errors.Is(err, errNoMethod) && absent(l.(*session).capabilities["tools"]) {
		return nil, nil
	}
	return pages, err
}

func parseTools(page json.RawMessage) (all []Definition, err error) {
	var list struct{ Tools []json.RawMessage }
	err = json.Unmarshal(page, &list)
	for _, raw := range list.Tools {
		var t struct {
			Name, Title, Description               string
			InputSchema, OutputSchema, Annotations json.RawMessage
		}
		flaw := flawOf(json.Unmarshal(raw, &t))
		all = append(all, Definition{
			Name: t.Name, Title: t.Title, Description: t.Description, Flaw: flaw,
			Input: t.InputSchema, Output: t.OutputSchema, Annotations: t.Annotations,
		})
	}
	return all, err
}

// beforeTool reports whether an error is about the request itself: its syntax, its method, its
// parameters, or a sign-in that must come first. A tool that has begun can end in any other.
func beforeTool(code int64) bool {
	return slices.Contains([]int64{-32700, -32600, -32601, -32602, -32042}, code)
}

func (t *mcpTarget) Call(ctx context.Context, c Call) (Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, t.spec.Timeout)
	defer cancel()
	l, err := t.reconnector.get(ctx)
	if err != nil {
		return Answer{}, t.conceal(err)
	}
	ask := t.callTool
	if c.Tool.IsResource() || c.Tool.IsPrompt() {
		ask = t.readContent
	}
	answer, err := ask(ctx, l.(*session), c)
	return answer, t.conceal(err)
}

func (t *mcpTarget) callTool(ctx context.Context, s *session, c Call) (Answer, error) {
	m, err := s.ask(ctx, t.request(ctx, s, c))
	if err != nil {
		return Answer{}, err
	}
	if answer, failed := m.failure(beforeTool); failed {
		text := answer.Message
		if m.Error != nil {
			text = m.Error.Message
		} else if m.redirect != "" {
			text += ": " + m.redirect
		}
		answer.MCP = errorResult(text)
		return answer, nil
	}
	return toolAnswer(m.Result)
}

func (t *mcpTarget) request(ctx context.Context, s *session, c Call) request {
	r := request{id: t.ids.Add(1), method: "tools/call", write: !c.Tool.Read, proceed: c.Proceed, progress: c.Progress, header: http.Header{}}
	var meta []string
	if c.key() != "" {
		meta = append(meta, `"cordon.run/idempotency_key":`+string(quote(c.key())))
	}
	if c.Progress != nil {
		meta = append(meta, fmt.Sprintf(`"progressToken":%d`, r.id))
	}
	r.params = s.params([]string{`"name":` + string(quote(c.Tool.Upstream)), `"arguments":` + string(c.args())}, append(meta, traceMeta(ctx)...))
	if t.web != nil && s.stateless() {
		d, ok := t.known(c.Tool.Upstream)
		if !ok {
			tools, _ := t.Tools(ctx, time.Time{}) // without it, a server that wants headers refuses the call
			d = tools[c.Tool.Upstream]
		}
		r.header = callHeader(c, d.Input)
	}
	tracing.Pass(ctx, r.header)
	t.introduce(r.header, c.Actor, c.Tenant)
	return r
}

// traceMeta returns the member of _meta that passes the trace on, if there is one.
func traceMeta(ctx context.Context) []string {
	if parent := tracing.Parent(ctx); parent != "" {
		return []string{`"traceparent":` + string(quote(parent))}
	}
	return nil
}

func errorResult(text string) json.RawMessage {
	return fmt.Appendf(nil, `{"content":[{"type":"text","text":%s}],"isError":true}`, quote(text))
}

const wantsMore = "the target asked for more input or time, which Cordon does not give"

func toolAnswer(raw json.RawMessage) (Answer, error) {
	var r struct {
		Content, StructuredContent json.RawMessage
		IsError                    bool
		ResultType                 string
	}
	var items []struct{ Type, Text string }
	if absent(raw) || json.Unmarshal(raw, &r) != nil || !absent(r.Content) && json.Unmarshal(r.Content, &items) != nil {
		return Answer{}, errors.New("its answer is not the result of a tool")
	}
	if r.ResultType != "" && r.ResultType != "complete" {
		asked := r.ResultType == "input_required"
		return Answer{Value: valueOf(nil), MCP: errorResult(wantsMore), Refused: asked, Doubtful: !asked, Message: wantsMore}, nil
	}
	if absent(r.Content) {
		r.Content = json.RawMessage("[]")
	}
	a := Answer{Refused: r.IsError, Vague: r.IsError, MCP: append([]byte(`{"content":`), r.Content...)}
	var texts []string
	for _, item := range items {
		if item.Type == "text" {
			texts = append(texts, item.Text)
		}
	}
	switch {
	case !absent(r.StructuredContent):
		a.Value, a.MCP = valueOf(r.StructuredContent), fmt.Appendf(a.MCP, `,"structuredContent":%s`, []byte(r.StructuredContent))
	case len(texts) == 0:
		a.Value = valueOf(nil)
	case len(items) == 1 && texts[0] != "":
		a.Value = valueOf([]byte(texts[0]))
	default:
		a.Value = quote(strings.Join(texts, "\n"))
	}
	if r.IsError {
		a.Message, a.MCP = "the tool reported an error", append(a.MCP, `,"isError":true`...)
	}
	a.MCP = append(a.MCP, '}')
	return a, nil
}
