package server

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	revisionHeader = "Mcp-Protocol-Version"
	methodHeader   = "Mcp-Method"
	nameHeader     = "Mcp-Name"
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
	if !streaming {
		return x.reply(r.status, r)
	}
	event(encode(r))
	return nil
}

// checkHeaders refuses headers that would tell a proxy something other than the body does. Nothing is taken from them.
func (m *message) checkHeaders(ctx context.Context, h http.Header) *response {
	differs := func(name string) *response {
		return m.refuse(ctx, mcp.CodeHeaderMismatch, invalid("the header %s is missing, or differs from the body", name))
	}
	switch revision := h.Get(revisionHeader); {
	case m.revision == "" && revision >= sessionless:
		return m.refuse(ctx, jsonrpc.CodeInvalidParams, invalid("_meta lacks %s", mcp.MetaKeyProtocolVersion))
	case m.revision != "" && revision != m.revision:
		return differs(revisionHeader)
	case revision == "":
	case revision < sessionless && !slices.Contains(mcp.SupportedProtocolVersions(), revision):
		return m.refuse(ctx, jsonrpc.CodeInvalidRequest, invalid("this revision of MCP is not supported"))
	case revision < sessionless:
	case h.Get(methodHeader) != m.method:
		return differs(methodHeader)
	case m.method == "tools/call" && headerText(h.Get(nameHeader)) != m.params["name"]:
		return differs(nameHeader)
	}
	return nil
}

func headerText(value string) string {
	encoded, starts := strings.CutPrefix(value, "=?base64?")
	if encoded, ends := strings.CutSuffix(encoded, "?="); starts && ends {
		if text, err := base64.StdEncoding.DecodeString(encoded); err == nil {
			return string(text)
		}
	}
	return value
}
