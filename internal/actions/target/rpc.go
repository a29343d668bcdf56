package target

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
)

// A link carries JSON-RPC to one process or one session.
type link interface {
	ask(context.Context, request) (*message, error)
	// ended returns why the link is of no more use, or nil.
	ended() error
	close()
}

// A request is written by hand, so that the arguments leave as they were digested.
type request struct {
	id       int64
	method   string
	params   []byte
	header   http.Header // over HTTP only
	write    bool
	proceed  func() error
	progress func(progress, total float64, message string)
}

func (r request) encode() []byte {
	return fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%d,"method":"%s","params":%s}`+"\n", r.id, r.method, r.params)
}

func cancellation(id int64) []byte {
	return fmt.Appendf(nil, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}`+"\n", id)
}

// A message is anything that a target sends.
type message struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params json.RawMessage `json:"params"`
	Result json.RawMessage `json:"result"`
	Error  *rpcError       `json:"error"`

	status   int    // set if HTTP failed, and then Result is its body
	redirect string // where that status points, if it does
}

type rpcError struct {
	Code    int64           `json:"code"`
	Message string          `json:"message"`
	Data    json.RawMessage `json:"data,omitempty"`
}

const (
	methodNotFound = -32601
	internalError  = -32603
)

var errNoMethod = errors.New("it has no such method")

// failure returns the answer that a failed reply stands for. early says which codes come before a tool begins.
func (m *message) failure(early func(code int64) bool) (Answer, bool) {
	if m.Error == nil {
		if m.status == 0 {
			return Answer{}, false
		}
		return statusAnswer(m.status, m.Result, m.redirect), true
	}
	value, _ := json.Marshal(m.Error)
	refused := early(m.Error.Code)
	if m.status != 0 {
		refused = refuses(m.status) && m.Error.Code != internalError
	}
	return Answer{
		Value: value, Refused: refused, Doubtful: !refused, Status: m.status,
		Message: fmt.Sprintf("the target answered with error %d", m.Error.Code),
	}, true
}

// result is for a request that carries no arguments of an agent's, so its error may quote the target.
func result(ctx context.Context, l link, r request) (json.RawMessage, error) {
	m, err := l.ask(ctx, r)
	if err != nil {
		return nil, err
	}
	if m.redirect != "" {
		return nil, fmt.Errorf("it redirects to %s (status %d); Cordon follows no redirect, so write that address in the contract if you trust it", m.redirect, m.status)
	} else if m.Error != nil && m.Error.Code == methodNotFound {
		return nil, fmt.Errorf("%s failed with error %d: %w", r.method, m.Error.Code, errNoMethod)
	} else if m.Error != nil {
		return nil, fmt.Errorf("%s failed with error %d: %.200q", r.method, m.Error.Code, m.Error.Message)
	} else if m.status != 0 {
		return nil, fmt.Errorf("%s failed with status %d", r.method, m.status)
	}
	return m.Result, nil
}

type progress struct {
	Token    int64   `json:"progressToken"`
	Progress float64 `json:"progress"`
	Total    float64 `json:"total"`
	Message  string  `json:"message"`
}

func (m *message) asProgress() (p progress, ok bool) {
	ok = m.Method == "notifications/progress" && json.Unmarshal(m.Params, &p) == nil
	return p, ok
}
