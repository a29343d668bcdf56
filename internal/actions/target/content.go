package target

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/cordon-run/cordon/internal/base/tracing"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// Library is what an MCP server's Target can do besides. Both methods work as Tools does, and
// name each definition as a contract's entry names it in Upstream.
type Library interface {
	// Resources returns the resources and their templates. Annotations holds name and mimeType.
	Resources(ctx context.Context, since time.Time) (map[string]Definition, error)
	// Prompts returns the prompts. Annotations holds arguments, in the server's order, and Input a schema of them.
	Prompts(ctx context.Context, since time.Time) (map[string]Definition, error)
}

func (t *mcpTarget) Resources(ctx context.Context, since time.Time) (map[string]Definition, error) {
	return t.resources.Tools(ctx, since)
}

func (t *mcpTarget) Prompts(ctx context.Context, since time.Time) (map[string]Definition, error) {
	return t.prompts.Tools(ctx, since)
}

// contentLister lists what methods give, unless the server has not declared the capability.
func (t *mcpTarget) contentLister(capability string, parse func(json.RawMessage) ([]Definition, error), methods ...string) *lister {
	return &lister{base: t.base, reconnector: t.reconnector, parse: parse, fetch: func(ctx context.Context, l link) (all []json.RawMessage, err error) {
		if absent(l.(*session).capabilities[capability]) {
			return nil, nil
		}
		for _, method := range methods {
			pages, err := t.pages(ctx, l, method)
			if err != nil && !errors.Is(err, errNoMethod) { // many servers have resources and no templates
				return nil, err
			}
			all = append(all, pages...)
		}
		return all, nil
	}}
}

// parseResources leaves out the size and the times, which change with the content and would break a pin.
func parseResources(page json.RawMessage) (all []Definition, err error) {
	var list struct{ Resources, ResourceTemplates []json.RawMessage }
	err = json.Unmarshal(page, &list)
	for _, raw := range append(list.Resources, list.ResourceTemplates...) {
		var r struct{ URI, URITemplate, Name, Title, Description, MIMEType string }
		flaw := flawOf(json.Unmarshal(raw, &r))
		if uri := r.URI + r.URITemplate; uri != "" {
			all = append(all, Definition{
				Name: contract.ResourcePrefix + uri, Title: r.Title, Description: r.Description, Flaw: flaw,
				Annotations: canon.Encode(map[string]any{"name": r.Name, "mimeType": r.MIMEType}),
			})
		}
	}
	return all, err
}

func parsePrompts(page json.RawMessage) (all []Definition, err error) {
	var list struct{ Prompts []json.RawMessage }
	err = json.Unmarshal(page, &list)
	for _, raw := range list.Prompts {
		var p struct {
			Name, Title, Description string
			Arguments                []struct {
				Name        string `json:"name"`
				Title       string `json:"title,omitempty"`
				Description string `json:"description,omitempty"`
				Required    bool   `json:"required"`
			}
		}
		flaw := flawOf(json.Unmarshal(raw, &p))
		properties, required := map[string]any{}, []any{}
		for _, argument := range p.Arguments {
			properties[argument.Name] = map[string]any{"type": "string"}
			if argument.Required {
				required = append(required, argument.Name)
			}
		}
		arguments, _ := json.Marshal(map[string]any{"arguments": p.Arguments})
		if p.Name != "" {
			all = append(all, Definition{
				Name: contract.PromptPrefix + p.Name, Title: p.Title, Description: p.Description, Flaw: flaw, Annotations: arguments,
				Input: canon.Encode(map[string]any{"type": "object", "properties": properties, "required": required}),
			})
		}
	}
	return all, err
}

// readContent reads a resource or gets a prompt. The answer's value has the members that MCP defines for it, and no others.
func (t *mcpTarget) readContent(ctx context.Context, s *session, c Call) (Answer, error) {
	_, name := contract.SplitName(c.Tool.Upstream)
	r := request{id: t.ids.Add(1), method: "prompts/get", proceed: c.Proceed, header: http.Header{}}
	members := []string{`"name":` + string(quote(name)), `"arguments":` + string(c.args())}
	if c.Tool.IsResource() {
		uri, err := c.Tool.Expand(c.Values)
		if err != nil {
			return Answer{}, &NotSent{err}
		}
		name, r.method, members = uri, "resources/read", []string{`"uri":` + string(quote(uri))}
	}
	r.params = s.params(members, traceMeta(ctx))
	tracing.Pass(ctx, r.header)
	if s.stateless() {
		r.header.Set("Mcp-Name", headerValue(name))
	}
	t.introduce(r.header, c.Actor, c.Tenant)
	m, err := s.ask(ctx, r)
	if err != nil {
		return Answer{}, err
	} else if answer, failed := m.failure(func(int64) bool { return true }); failed {
		return answer, nil
	}
	answer, err := contentAnswer(m.Result, c.Tool.IsResource())
	if err == nil && c.Watch != nil && !answer.Refused {
		err = t.watch(ctx, s, name, c.Watch)
	}
	return answer, err
}

func contentAnswer(raw json.RawMessage, isResource bool) (Answer, error) {
	var r struct {
		Contents, Messages      json.RawMessage
		Description, ResultType string
	}
	isList := func(raw json.RawMessage) bool { return len(raw) > 0 && raw[0] == '[' }
	switch err := json.Unmarshal(raw, &r); {
	case err != nil:
	case r.ResultType != "" && r.ResultType != "complete":
		return Answer{Value: valueOf(nil), Refused: true, Message: wantsMore}, nil
	case isResource && isList(r.Contents):
		return Answer{Value: valueOf(fmt.Appendf(nil, `{"contents":%s}`, []byte(r.Contents)))}, nil
	case !isResource && isList(r.Messages):
		return Answer{Value: valueOf(fmt.Appendf(nil, `{"description":%s,"messages":%s}`, quote(r.Description), []byte(r.Messages)))}, nil
	}
	return Answer{}, errors.New("its answer is not the resource or prompt that was asked for")
}
