package target

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// An mcpTarget is a client of an MCP server. The MCP SDK is not used, as it caches
// listings, can repeat a call, and reads every number as a float.
type mcpTarget struct {
	lister
	web *web         // nil for a command
	ids atomic.Int64 // of requests
	// skipDiscovery has the next session start with a handshake. One session is opened at a time.
	skipDiscovery bool
}

func newMCP(b base) *mcpTarget {
	t := &mcpTarget{lister: lister{base: b, parse: parseTools}}
	if len(b.spec.Command) == 0 {
		t.web = newWeb(b)
	}
	t.reconnector, t.fetch = newReconnector(t.web == nil, t.open), t.pages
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

func (t *mcpTarget) pages(ctx context.Context, l link) (pages []json.RawMessage, err error) {
	var cursor []string
	for size := 0; size <= maxAnswer && len(pages) < maxPages; {
		page, err := result(ctx, l, request{id: t.ids.Add(1), method: "tools/list", params: l.(*session).params(cursor, nil)})
		if err != nil {
			return nil, err
		}
		pages, size = append(pages, page), size+len(page)
		var more struct{ NextCursor string }
		if strings.Contains(string(page), `"nextCursor"`) { // spares most listings a second reading
			err = json.Unmarshal(page, &more)
		}
		if more.NextCursor == "" {
			return pages, err
		}
		cursor = []string{`"cursor":` + string(quote(more.NextCursor))}
	}
	return nil, errors.New("its list of tools is over 8 MiB or 1000 pages")
}

func parseTools(page json.RawMessage) (all []Definition, err error) {
	var list struct {
		Tools []struct {
			Name, Title, Description               string
			InputSchema, OutputSchema, Annotations json.RawMessage
		}
	}
	err = json.Unmarshal(page, &list)
	for _, t := range list.Tools {
		all = append(all, Definition{
			Name: t.Name, Title: t.Title, Description: t.Description,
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
	m, err := l.ask(ctx, t.request(ctx, l.(*session), c))
	if err != nil {
		return Answer{}, t.conceal(err)
	}
	if answer, failed := m.failure(beforeTool); failed {
		text := answer.Message
		if m.Error != nil {
			text = m.Error.Message
		}
		answer.MCP = errorResult(text)
		return answer, nil
	}
	answer, err := toolAnswer(m.Result)
	return answer, t.conceal(err)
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
	r.params = s.params([]string{`"name":` + string(quote(c.Tool.Upstream)), `"arguments":` + string(c.args())}, meta)
	if t.web != nil && s.stateless() {
		d, ok := t.known(c.Tool.Upstream)
		if !ok {
			tools, _ := t.Tools(ctx, time.Time{}) // without it, a server that wants headers refuses the call
			d = tools[c.Tool.Upstream]
		}
		r.header = callHeader(c, d.Input)
	}
	t.introduce(r.header, c.Actor, c.Tenant)
	return r
}

func errorResult(text string) json.RawMessage {
	return fmt.Appendf(nil, `{"content":[{"type":"text","text":%s}],"isError":true}`, quote(text))
}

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
		const text = "the target asked for more input or time, which Cordon does not give"
		asked := r.ResultType == "input_required"
		return Answer{Value: valueOf(nil), MCP: errorResult(text), Refused: asked, Doubtful: !asked, Message: text}, nil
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
