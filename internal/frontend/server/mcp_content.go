package server

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// pageSize is how many resources, templates or prompts one answer lists.
const pageSize = 500

// listContent answers the three methods that list. A cursor names the last item that was given, so it
// holds on any gateway, and no item is skipped when the list changes between two pages.
func (m *message) listContent(ctx context.Context) (object, error) {
	after, err := m.cursor()
	if err := cmp.Or(err, over(m.session)); err != nil {
		return nil, err
	}
	var all []toolcall.Content
	var member string
	switch m.method {
	case "prompts/list":
		member, all = "prompts", m.session.Prompts(ctx)
	case "resources/list":
		member = "resources"
		all, _ = m.session.Resources(ctx)
	default:
		member = "resourceTemplates"
		_, all = m.session.Resources(ctx)
	}
	place := func(c toolcall.Content) string { return cmp.Or(c.URI, c.URITemplate, c.Name) }
	all = slices.DeleteFunc(all, func(c toolcall.Content) bool { return place(c) <= after })
	result := object{member: append([]toolcall.Content{}, all[:min(len(all), pageSize)]...), "cacheScope": "private", "ttlMs": 0}
	if len(all) > pageSize {
		result["nextCursor"] = base64.RawURLEncoding.EncodeToString([]byte(m.method + " " + place(all[pageSize-1])))
	}
	return result, nil
}

// cursor returns the item after which a list goes on, or "" for its start.
func (m *message) cursor() (string, error) {
	given := m.params["cursor"]
	if given == nil || given == "" {
		return "", nil
	}
	text, _ := given.(string)
	decoded, err := base64.RawURLEncoding.DecodeString(text)
	after, ours := strings.CutPrefix(string(decoded), m.method+" ")
	if err != nil || !ours {
		return "", invalid("the cursor is not one that this list gave; start again without one")
	}
	return after, nil
}

func (m *message) getPrompt(ctx context.Context) (object, error) {
	f := formOf(m.params, "params", "name", "arguments", "_meta", "inputResponses", "requestState") // the last two are ignored
	r := toolcall.Request{Tool: contract.PromptPrefix + f.name("name", maxToolName), Args: f.object("arguments")}
	if f.err != nil {
		return nil, f.err
	}
	return m.readContent(ctx, r, "")
}

func (m *message) readResource(ctx context.Context) (object, error) {
	uri, err := m.uri()
	if err != nil {
		return nil, err
	}
	result, err := m.readContent(ctx, m.session.ResourceRequest(uri), uri)
	if err == nil {
		result["cacheScope"], result["ttlMs"] = "private", 0
	}
	return result, err
}

func (m *message) uri() (string, error) {
	f := formOf(m.params, "params", "uri", "_meta", "inputResponses", "requestState")
	return f.name("uri", contract.MaxURI), f.err
}

// readContent takes a read through the gate. uri is empty for a prompt.
func (m *message) readContent(ctx context.Context, r toolcall.Request, uri string) (object, error) {
	meta := &form{fields: m.meta}
	r.Budget, r.Expires = meta.amounts(budgetMeta), meta.time(expiryMeta)
	if err := cmp.Or(checkMeta(m.meta), meta.err); err != nil {
		return nil, err
	}
	a, _, err := m.session.Call(ctx, r)
	if err != nil {
		return nil, err
	}
	summary := object{"id": a.ID, "digest": a.Digest, "status": a.Status}
	var members map[string]json.RawMessage
	if a.Status != store.Executed || json.Unmarshal(a.Result, &members) != nil {
		return nil, m.failedRead(a, summary, uri)
	}
	result := object{"_meta": object{actionMeta: summary}}
	for name, value := range members {
		result[name] = value
	}
	return result, nil
}

// failedRead makes an error of the protocol, as MCP has no result for a resource or a prompt that says it failed.
func (m *message) failedRead(a *store.Action, summary object, uri string) error {
	e := &rpcError{Code: codeInvalidParams, Message: noteOn(a)}
	var said rpcError
	if a.Status != store.Rejected {
		_ = json.Unmarshal(a.Result, &said) // only the target's own error has that form
	}
	switch missing := a.Code == string(policy.UnknownTool) || said.Code == codeResourceNotFound || said.Code == codeInvalidParams; {
	case missing && uri != "" && m.revision < sessionless:
		e.Code = codeResourceNotFound
	case !missing && (a.Status != store.Rejected || a.Code == string(policy.Unavailable)):
		e.Code = codeInternalError
	}
	if said.Message != "" {
		e.Message += ": " + said.Message
	}
	summary["code"] = a.Code
	data := object{actionMeta: summary}
	if uri != "" {
		data["uri"] = uri
	}
	e.Data = encode(data)
	return e
}

// Error lets a handler return an answer that is on record already.
func (e *rpcError) Error() string { return e.Message }

func (m *message) fail(e *rpcError) *response {
	return &response{Version: "2.0", ID: m.id, Error: e, status: http.StatusOK}
}
