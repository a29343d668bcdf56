package server

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/runs/fleet"
)

// A message is one JSON-RPC message from an agent, as it was parsed.
type message struct {
	*server
	session *toolcall.Session

	raw          []byte
	id           any // nil for a notification
	method       string
	params, meta object
	revision     string // as the body names it, which only a sessionless one does
	// notify sends a notification ahead of the answer. It is nil if the client takes none.
	notify func(method string, params object)
	// subscriptions is set if the connection outlasts the message, as it does over standard input.
	subscriptions *subscriptions

	elsewhere *fleet.Elsewhere // set if another gateway is to answer it
}

// A response answers a message.
type response struct {
	Version string    `json:"jsonrpc"`
	ID      any       `json:"id"`
	Result  any       `json:"result,omitempty"`
	Error   *rpcError `json:"error,omitempty"`

	status int // over HTTP
}

func notification(method string, params object) []byte {
	return encode(object{"jsonrpc": "2.0", "method": method, "params": params})
}

// parse returns the refusal of a message that cannot be read in one way only.
func (m *message) parse(ctx context.Context) *response {
	value, err := canon.Parse(m.raw)
	if err != nil {
		var envelope struct{ ID json.RawMessage } // only so that the client is not left waiting
		if json.Unmarshal(m.raw, &envelope) != nil && !json.Valid(m.raw) {
			return m.refuse(ctx, codeParseError, invalid("%v", err))
		} else if id, _ := canon.ParseLoose(envelope.ID); isID(id) {
			m.id = id
		}
		return m.refuse(ctx, codeInvalidRequest, invalid("%v", err))
	} else if _, batch := value.([]any); batch {
		return m.refuse(ctx, codeInvalidRequest, invalid("a batch is not accepted; send each message alone"))
	}
	f := formOf(value, "the message", "jsonrpc", "id", "method", "params")
	if id, has := f.fields["id"]; isID(id) {
		m.id = id
	} else if has {
		f.fail("id must be a string or a whole number")
	}
	m.method, m.params = f.name("method", maxToolName), f.object("params")
	if f.text("jsonrpc") != "2.0" {
		f.fail(`jsonrpc must be "2.0"`)
	} else if m.method == "tools/call" && m.id == nil {
		f.fail("a call needs an id")
	}
	m.meta, _ = m.params["_meta"].(object)
	m.revision, _ = m.meta[metaProtocolVersion].(string)
	if f.err != nil {
		return m.refuse(ctx, codeInvalidRequest, f.err)
	}
	return nil
}

func isID(value any) bool {
	switch value.(type) {
	case string, int64, uint64:
		return true
	}
	return false
}

func (m *message) refuse(ctx context.Context, code int64, err error) *response {
	record(ctx, m.session, err)
	status, r := refusalOf(err)
	return &response{Version: "2.0", ID: m.id, Error: &rpcError{Code: code, Message: r.text(), Data: encode(r)}, status: status}
}

func (m *message) dispatch(ctx context.Context) *response {
	if refused := m.checkRevision(ctx); refused != nil {
		return refused
	}
	handle := m.handler()
	if handle == nil {
		return m.refuseMethod(ctx)
	}
	result, err := handle(ctx)
	if recorded, ok := errors.AsType[*rpcError](err); ok {
		return m.fail(recorded)
	} else if err != nil {
		return m.refuse(ctx, codeInvalidParams, err)
	} else if m.revision >= sessionless {
		meta, _ := result["_meta"].(object)
		if meta == nil {
			meta = object{}
		}
		meta[metaServerInfo], result["_meta"], result["resultType"] = implementation(), meta, "complete"
	}
	return &response{Version: "2.0", ID: m.id, Result: result, status: http.StatusOK}
}

func (m *message) checkRevision(ctx context.Context) *response {
	if m.revision == "" {
		return nil
	} else if !slices.Contains(revisions, m.revision) {
		r := m.refuse(ctx, codeUnsupportedProtocolVersion, invalid("this revision of MCP is not supported"))
		r.Error.Data = encode(object{"supported": revisions, "requested": m.revision})
		return r
	} else if _, ok := m.meta[metaClientCapabilities].(object); !ok && m.revision >= sessionless {
		return m.refuse(ctx, codeInvalidParams, invalid("_meta lacks %s", metaClientCapabilities))
	}
	return nil
}
