package server

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/base/version"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

func implementation() *mcp.Implementation {
	return &mcp.Implementation{Name: "cordon", Version: version.Name()}
}

func newProtocol() http.Handler {
	sdk := mcp.NewServer(implementation(), &mcp.ServerOptions{Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{ListChanged: true}}})
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return sdk },
		&mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true, DisableLocalhostProtection: true}) // screen has done that
}

// delegate has the SDK's stateless handler answer, whichever way the message came.
func (m *message) delegate(ctx context.Context) *response {
	switch m.method {
	case "initialize", "ping", "server/discover":
	default:
		r := m.refuse(ctx, jsonrpc.CodeMethodNotFound, noMethod())
		if m.revision < sessionless { // there, 404 means that the session is lost
			r.status = http.StatusOK
		}
		return r
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "/mcp", bytes.NewReader(m.raw))
	if err != nil {
		return m.refuse(ctx, jsonrpc.CodeInternalError, err)
	}
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}, methodHeader: {m.method}, revisionHeader: {m.revision},
	}
	got := &capture{header: http.Header{}, status: http.StatusOK}
	m.protocol().ServeHTTP(got, request)
	var answer struct {
		Result json.RawMessage
		Error  *jsonrpc.Error
	}
	if json.Unmarshal(got.Bytes(), &answer) != nil {
		return m.refuse(ctx, jsonrpc.CodeInvalidRequest, invalid("%.200s", strings.TrimSpace(got.String())))
	} else if answer.Error != nil {
		return &response{Version: "2.0", ID: m.id, Error: answer.Error, status: got.status}
	}
	return &response{Version: "2.0", ID: m.id, Result: answer.Result, status: got.status}
}

func noMethod() error {
	return gate.Refuse(policy.NotFound, "there is no such method: Cordon serves only tools", "")
}

type capture struct {
	bytes.Buffer
	header http.Header
	status int
}

func (c *capture) Header() http.Header    { return c.header }
func (c *capture) WriteHeader(status int) { c.status = status }
