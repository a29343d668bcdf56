// Package e2b answers the protocol of E2B's SDKs: the routes that control sandboxes, those inside one, and its ports.
//
// It parses, calls and prints, and decides nothing. Every credential that it hands out stands for
// the token that asked for it, narrowed to one sandbox, and so ends with that token.
package e2b

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/frontend/envd"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/fleet"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
)

// A Service serves the sandboxes of one gateway. It is safe for concurrent use.
type Service struct {
	Sandboxes *fleet.Sandboxes
	Domain    string // a sandbox's port is at PORT-ID.Domain
	Key       []byte // from which access tokens are made

	searching sync.Mutex // held while the sandbox of a signed URL is looked for
}

// A Host is the server's side of one request.
type Host interface {
	// TokenName returns the name of the token that an API key is, or that it signs in to.
	TokenName(key string) (string, error)
	// Admit returns the caller for the token of a name, and counts the request against that token's limits, or those of a sandbox.
	Admit(tokenName, sandbox string) (fleet.Caller, error)
	// Body reads a small body.
	Body() ([]byte, error)
	// Explain returns the status and the sentence for an error.
	Explain(error) (status int, message string)
}

type kind uint8

const (
	control kind = iota
	inside
	preview
)

// A Request is one that this package answers.
type Request struct {
	// Pattern names its route, and holds nothing that the caller chose.
	Pattern string

	*Service
	host Host
	w    http.ResponseWriter
	r    *http.Request
	kind kind
	id   string
	port uint16
	act  func(*Request) error
	by   fleet.Caller
	key  string // the name of the caller's token
}

// Match returns nil for a request that is none of this protocol's.
func (s *Service) Match(w http.ResponseWriter, r *http.Request, host Host) *Request {
	x := &Request{Service: s, host: host, w: w, r: r}
	var addressed bool
	x.id, x.port, addressed = s.address(r)
	switch path := r.URL.Path; {
	case addressed && x.port != guest.Port:
		x.kind, x.Pattern, x.act = preview, "preview", (*Request).preview
	case addressed && path == "/health":
		x.kind, x.Pattern, x.act = inside, "GET /health", (*Request).health
	case envd.Handles(path):
		x.kind, x.Pattern, x.act = inside, "inside", (*Request).inside
	case addressed:
		x.kind, x.Pattern, x.act = inside, "inside", unsupported("this route inside a sandbox")
	case !x.matchControl():
		return nil
	}
	return x
}

// IsControl reports whether the request is for the gateway itself. Any other may come from a web page, and may have a body of any length.
func (x *Request) IsControl() bool { return x.kind == control }

// Serve answers the request. With an error it has written nothing, and may be called again.
func (x *Request) Serve() (err error) {
	if x.kind == control {
		if err := x.admitKey(); err != nil {
			return err
		}
	}
	return x.act(x)
}

// Refuse answers with an error, in the form that the route's client understands.
func (x *Request) Refuse(err error) {
	status, message := x.explain(err)
	if status == http.StatusServiceUnavailable {
		x.w.Header().Set("Retry-After", "1")
	}
	if x.kind == inside && envd.Handles(x.r.URL.Path) {
		envd.Refuse(x.w, x.r, status, message)
		return
	} else if x.kind != control && status == http.StatusNotFound {
		status = http.StatusBadGateway
	}
	_ = x.reply(status, failure{status, message})
}

type failure struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (x *Request) explain(err error) (status int, message string) {
	status, message = x.host.Explain(err)
	if x.kind != control && errors.Is(err, fleet.ErrPaused) {
		return http.StatusNotFound, "the sandbox is paused; connect to it to resume it"
	}
	return status, message
}

// reply returns nil, as a client that has gone can be told nothing more.
func (x *Request) reply(status int, value any) error {
	h := x.w.Header()
	h.Set("Cache-Control", "no-store")
	if value == nil {
		x.w.WriteHeader(status)
		return nil
	}
	h.Set("Content-Type", "application/json")
	h.Set("X-Content-Type-Options", "nosniff")
	x.w.WriteHeader(status)
	_ = json.NewEncoder(x.w).Encode(value)
	return nil
}

// read parses the body. A field that it does not know may be one that was to restrict the sandbox, and so is refused.
func (x *Request) read(into any) error {
	body, err := x.host.Body()
	if err != nil || len(body) == 0 {
		return err
	}
	decoder := json.NewDecoder(strings.NewReader(string(body)))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return invalid("%s cannot be %s", strings.TrimSpace("the body's "+wrong.Field), wrong.Value)
	} else if err != nil {
		return invalid("the body cannot be read: %.200s", strings.TrimPrefix(err.Error(), "json: "))
	} else if decoder.More() {
		return invalid("the body has more than one value")
	}
	return nil
}

func invalid(format string, args ...any) error {
	return gate.Refuse(policy.InvalidRequest, fmt.Sprintf(format, args...), "")
}

func notSupported(what, instead string) error {
	return gate.Refuse(policy.InvalidRequest, "Cordon does not support "+what, instead)
}

func unsupported(what string, instead ...string) func(*Request) error {
	return func(*Request) error { return notSupported(what, strings.Join(instead, "")) }
}
