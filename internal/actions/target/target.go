// Package target makes tool calls on HTTP APIs, MCP servers and adapters.
//
// It sends a write at most once, and says when certainly nothing was sent. It
// assumes that the gate has allowed the call, and cannot tell whether a target
// did what it answered.
package target

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/secrets/redact"
)

// Secrets are the credentials that a target's headers may name.
type Secrets interface {
	Placeholders() map[string]string
	Judge(e policy.Endpoint, header http.Header, rawQuery string, tls, loopback bool) policy.Decision
	Attach(ctx context.Context, e policy.Endpoint, header http.Header, rawQuery string) (query string, names []string, r *redact.Redactor, err error)
	Rejected(names []string)
	Redactor() *redact.Redactor
	ProxyAuthorization(context.Context) (string, error)
}

// Options say how a target is reached.
type Options struct {
	Secrets Secrets
	// Network gives pins, roots and the company's proxy. The environment's proxy is never used.
	Network *contract.Network
	// SignIn is set for a target with oauth.
	SignIn SignIn
	// Tenant, if set, is the only one that it serves.
	Tenant string
	// Start starts a target's command. Its context lasts until the target is closed.
	Start func(context.Context) (Process, error)
}

// A Process is a running command: its standard output and input. Close kills it.
type Process interface {
	Read([]byte) (int, error)
	Write([]byte) (int, error)
	Close() error
	// Why gives, once it has ended, its exit status and the tail of its standard error.
	Why() string
}

// A Complainer is a Process whose output is kept for the operator.
type Complainer interface {
	// Complain tells the operator its last lines, once it has ended.
	Complain()
}

// A Target is safe for concurrent use.
type Target interface {
	// Tools returns what the target offers, from a listing that began no earlier
	// than since. It is nil for an HTTP target. Callers share the map.
	Tools(ctx context.Context, since time.Time) (map[string]Definition, error)
	// Call makes one call. After any error but *NotSent, it may have arrived.
	Call(ctx context.Context, c Call) (Answer, error)
	Close()
}

// Tenants is what an adapter's Target can do besides.
type Tenants interface {
	Has(ctx context.Context, id string) (bool, error)
	Create(ctx context.Context, id string, seed json.RawMessage) error
	Reset(ctx context.Context, id string, seed json.RawMessage) error
	Delete(ctx context.Context, id string) error
	// LinkNumber numbers the process that the next call will reach, so it rises as soon as one has ended.
	LinkNumber() int
}

// A Definition is a tool as its target describes it.
type Definition struct {
	Name, Title, Description   string
	Input, Output, Annotations json.RawMessage // in canonical form, or nil
	Digest                     string          // of all the above
	Flaw                       string          `json:"-"` // why it cannot be used, if it cannot
}

// A Call is one use of a tool.
type Call struct {
	Tool        *contract.Tool
	Args        []byte         // in canonical form
	Values      map[string]any // Args, parsed
	Tenant, Key string         // Key is sent only with a write
	Actor       string
	// Proceed, if set, is called once, just before the first byte. An error sends nothing.
	Proceed func() error
	// Progress, if set, must not block.
	Progress func(progress, total float64, message string)
	// Watch, if set, follows the resource once it has been read.
	Watch *Watch
}

// An Answer is what a target said, with held secrets taken out.
type Answer struct {
	Value    json.RawMessage // what conditions see; always valid JSON
	MCP      json.RawMessage // the CallToolResult, from an MCP target
	Refused  bool            // the target said that it did not do it
	Vague    bool            // with Refused: it said that it failed, and its protocol does not say how far it got
	Doubtful bool            // it failed in a way that leaves the effect open
	Status   int             // from HTTP, or 0
	Message  string          // set if Refused or Doubtful; holds none of the target's text
}

// NotSent means that certainly nothing reached the target.
type NotSent struct{ Err error }

func (e *NotSent) Error() string { return e.Err.Error() }
func (e *NotSent) Unwrap() error { return e.Err }

// New dials and starts nothing.
func New(t *contract.Target, o Options) Target {
	if o.Network == nil {
		o.Network = &contract.Network{}
	}
	b := base{t, o}
	switch t.Kind {
	case contract.MCPTarget:
		return newMCP(b)
	case contract.AdapterTarget:
		return newAdapter(b)
	}
	return &api{base: b, web: newWeb(b)}
}

// base is what every kind of target has.
type base struct {
	spec *contract.Target
	Options
}

// introduce tells a remote target for whom a request is made, if its entry asks for that.
func (b base) introduce(header http.Header, actor, tenant string) {
	for name, value := range map[string]string{b.spec.ActorHeader: actor, b.spec.TenantHeader: tenant} {
		if name != "" && value != "" {
			header.Set(name, url.PathEscape(value))
		}
	}
}

func (c Call) key() string {
	if c.Tool.Read {
		return ""
	}
	return c.Key
}

func (c Call) args() []byte {
	if len(c.Args) == 0 {
		return []byte("{}")
	}
	return c.Args
}
