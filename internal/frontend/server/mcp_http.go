package server

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/canon"
)

const (
	revisionHeader = "Mcp-Protocol-Version"
	methodHeader   = "Mcp-Method"
	nameHeader     = "Mcp-Name"
	mirrorKeyword  = "x-mcp-header"
)

// mcp answers in plain JSON, unless a notification comes first.
func (x *exchange) mcp() error {
	ctx, m := x.r.Context(), &message{server: x.server, session: x.session, raw: x.body}
	if refused := m.parse(ctx); refused != nil {
		return x.reply(refused.status, refused)
	} else if m.id == nil {
		x.w.WriteHeader(http.StatusAccepted)
		return nil
	} else if refused := m.checkHeaders(ctx, x.r.Header); refused != nil {
		return x.reply(refused.status, refused)
	}
	streaming := false
	event := func(line []byte) { x.send(fmt.Appendf(nil, "event: message\ndata: %s\n", line)) }
	if slices.ContainsFunc(x.r.Header["Accept"], func(kinds string) bool { return strings.Contains(kinds, "text/event-stream") }) {
		m.notify = func(method string, params object) {
			if !streaming {
				streaming = true
				x.begin(http.StatusOK, "text/event-stream")
			}
			event(notification(method, params))
		}
	}
	r := m.answer(ctx)
	if m.elsewhere != nil {
		return m.elsewhere
	} else if !streaming {
		return x.reply(r.status, r)
	}
	event(encode(r))
	return nil
}

// checkHeaders refuses headers that would tell a proxy something other than the body does. Nothing is taken from them.
func (m *message) checkHeaders(ctx context.Context, h http.Header) *response {
	differs := func(name string) *response {
		return m.refuse(ctx, codeHeaderMismatch, invalid("the header %s is missing, or differs from the body", name))
	}
	switch revision := h.Get(revisionHeader); {
	case m.revision == "" && revision >= sessionless:
		return m.refuse(ctx, codeInvalidParams, invalid("_meta lacks %s", metaProtocolVersion))
	case m.revision != "" && revision != m.revision:
		return differs(revisionHeader)
	case revision == "":
	case revision < sessionless && !slices.Contains(revisions, revision):
		return m.refuse(ctx, codeInvalidRequest, invalid("this revision of MCP is not supported"))
	case revision < sessionless:
	case h.Get(methodHeader) != m.method:
		return differs(methodHeader)
	case m.method == "resources/read" && headerValue(h.Get(nameHeader)) != m.params["uri"], m.method == "prompts/get" && headerValue(h.Get(nameHeader)) != m.params["name"]:
		return differs(nameHeader)
	case m.method != "tools/call":
	case headerValue(h.Get(nameHeader)) != m.params["name"]:
		return differs(nameHeader)
	default:
		name, _ := m.params["name"].(string)
		if l, _ := m.session.Listed(name); bytes.Contains(l.Input, []byte(mirrorKeyword)) {
			if header := unmirrored(members(l.Input), m.params["arguments"], h); header != "" {
				return differs(header)
			}
		}
	}
	return nil
}

// unmirrored returns a header that should repeat an argument, as the schema says, and does not.
func unmirrored(schema object, value any, h http.Header) string {
	if name, ok := schema[mirrorKeyword].(string); ok {
		name = "Mcp-Param-" + name
		text, isText := value.(string)
		if !isText {
			text = string(canon.Encode(value))
		}
		if given := h.Values(name); (len(given) == 0) != (value == nil) || value != nil && headerValue(given[0]) != text {
			return name
		}
	}
	properties, _ := schema["properties"].(object)
	values, _ := value.(object)
	for name, property := range properties {
		inner, _ := property.(object)
		if header := unmirrored(inner, values[name], h); header != "" {
			return header
		}
	}
	return ""
}

func headerValue(value string) string {
	encoded, starts := strings.CutPrefix(value, "=?base64?")
	if encoded, ends := strings.CutSuffix(encoded, "?="); starts && ends {
		if text, err := base64.StdEncoding.DecodeString(encoded); err == nil {
			return string(text)
		}
	}
	return value
}
