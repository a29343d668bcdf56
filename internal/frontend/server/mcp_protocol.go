package server

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/base/version"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// sessionless is the first revision of MCP that has no handshake.
const sessionless = "2026-07-28"

// revisions are those of MCP that are served, newest first.
var revisions = []string{sessionless, "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"}

// The error codes of JSON-RPC and of MCP.
const (
	codeParseError                 = -32700
	codeInvalidRequest             = -32600
	codeMethodNotFound             = -32601
	codeInvalidParams              = -32602
	codeInternalError              = -32603
	codeResourceNotFound           = -32002
	codeHeaderMismatch             = -32020
	codeUnsupportedProtocolVersion = -32022
)

// The members of _meta that MCP defines.
const (
	metaProtocolVersion    = "io.modelcontextprotocol/protocolVersion"
	metaClientCapabilities = "io.modelcontextprotocol/clientCapabilities"
	metaServerInfo         = "io.modelcontextprotocol/serverInfo"
	metaSubscriptionID     = "io.modelcontextprotocol/subscriptionId"
)

type rpcError struct {
	Code    int64           `json:"code"`
	Message string          `json:"message"`
	Data    json.RawMessage `json:"data,omitempty"`
}

func implementation() object { return object{"name": "cordon", "version": version.Name()} }

func (m *message) capabilities() object {
	c, _ := m.session.Contract()
	all := object{}
	for _, list := range listsOf(c) {
		all[list] = object{"listChanged": true}
	}
	if resources, ok := all["resources"].(object); ok {
		resources["subscribe"] = m.subscriptions != nil || m.revision >= sessionless
	}
	return all
}

// handler returns nil for a method that the message's revision does not have.
func (m *message) handler() func(context.Context) (object, error) {
	switch handshake := m.revision < sessionless; {
	case m.method == "tools/call":
		return m.call
	case m.method == "tools/list":
		return m.list
	case m.method == "resources/list", m.method == "resources/templates/list", m.method == "prompts/list":
		return m.listContent
	case m.method == "resources/read":
		return m.readResource
	case m.method == "prompts/get":
		return m.getPrompt
	case (m.method == "resources/subscribe" || m.method == "resources/unsubscribe") && handshake:
		return m.subscribe
	case m.method == "subscriptions/listen":
		return m.listen
	case m.method == "initialize" && handshake:
		return m.initialize
	case m.method == "ping" && handshake:
		return func(context.Context) (object, error) { return object{}, nil }
	case m.method == "server/discover" && !handshake:
		return func(context.Context) (object, error) {
			return object{"supportedVersions": revisions, "capabilities": m.capabilities(), "ttlMs": 0, "cacheScope": "private"}, nil
		}
	}
	return nil
}

// initialize agrees to the client's revision, or offers the newest that has a handshake. It keeps no state.
func (m *message) initialize(context.Context) (object, error) {
	if m.params == nil {
		return nil, invalid("initialize needs params")
	}
	revision, _ := m.params["protocolVersion"].(string)
	if !slices.Contains(revisions[1:], revision) {
		revision = revisions[1]
	}
	return object{"protocolVersion": revision, "capabilities": m.capabilities(), "serverInfo": implementation()}, nil
}

func (m *message) refuseMethod(ctx context.Context) *response {
	r := m.refuse(ctx, codeMethodNotFound, gate.Refuse(policy.NotFound, "there is no such method: Cordon serves tools, resources and prompts", ""))
	if m.revision < sessionless { // there, 404 means that the session is lost
		r.status = http.StatusOK
	}
	return r
}
