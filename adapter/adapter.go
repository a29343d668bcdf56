// Package adapter makes a Cordon adapter from a Go interface.
//
// Implement [System] and serve [FromSystem] of it to get an adapter that
// "cordon certify adapter" can try, or implement [Adapter] to offer tools of your own.
// The package assumes that Cordon is its only caller, and has checked each call's
// arguments against the tool's schema. It confines nothing.
package adapter

import (
	"context"
	"encoding/json"
	"errors"
)

// An Object is one record. Its numbers are [json.Number].
type Object = map[string]any

// A State is all of a tenant's objects, by id.
type State map[string]Object

// Tenants keeps each tenant's state apart. [Serve] makes one call at a time.
type Tenants interface {
	Has(ctx context.Context, tenant string) (bool, error)
	Create(ctx context.Context, tenant string, seed State) error
	// Reset leaves the tenant with seed and nothing else.
	Reset(ctx context.Context, tenant string, seed State) error
	Delete(ctx context.Context, tenant string) error
	// State reads the system itself, and not a record of what was written to it.
	State(ctx context.Context, tenant string) (State, error)
}

// An Adapter offers tools over its tenants.
type Adapter interface {
	Tenants
	Describe() Description
	// Call returns the tool's result, which is encoded as JSON.
	Call(ctx context.Context, c Call) (any, error)
}

// A Description names an adapter and its tools.
type Description struct {
	Name  string `json:"name"`
	Tools []Tool `json:"tools"`
}

// A Tool is one thing that an adapter can be asked to do. Input and Output are JSON Schemas.
type Tool struct {
	Name        string          `json:"name"`
	Title       string          `json:"title,omitempty"`
	Description string          `json:"description,omitempty"`
	Input       json.RawMessage `json:"input"`
	Output      json.RawMessage `json:"output,omitempty"`
}

// A Call is one use of a tool. Only a write has a Key.
type Call struct {
	Tenant string          `json:"tenant"`
	Tool   string          `json:"tool"`
	Args   json.RawMessage `json:"args"`
	Key    string          `json:"idempotency_key"`
}

// ErrRefused, when an error wraps it, tells Cordon that nothing was changed.
// After any other error, Cordon takes it that a write may have happened.
var ErrRefused = errors.New("refused")
