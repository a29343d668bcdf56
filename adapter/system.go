package adapter

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
)

// An Action proposes a new state for one object.
type Action struct {
	Type       string `json:"type"` // SUBMIT, PAY, SEND or UPDATE
	System     string `json:"system"`
	ObjectType string `json:"object_type"`
	ID         string `json:"id"`
	After      Object `json:"after"`
	Amount     int64  `json:"amount"`
	// Before is set for a rollback, unless the action made the object.
	Before Object `json:"before"`
	// Key is different for each write.
	Key string `json:"-"`
}

// A System carries out actions, and takes them back.
type System interface {
	Tenants
	// Execute leaves the object a.ID as a.After.
	Execute(ctx context.Context, tenant string, a Action) error
	// Rollback leaves it as a.Before, or removes it if that is nil.
	Rollback(ctx context.Context, tenant string, a Action) error
}

// FromSystem returns an adapter with the tools execute and rollback, for actions on the systems named.
func FromSystem(name string, s System, systems ...string) Adapter {
	return standard{s, name, systems}
}

type standard struct {
	System
	name    string
	systems []string
}

func (s standard) Describe() Description {
	systems, _ := json.Marshal(s.systems) // strings always encode
	input := func(more string) json.RawMessage {
		return fmt.Appendf(nil, `{"type": "object", "required": ["type", "system", "id", "after"], "properties": {
			"type": {"enum": ["SUBMIT", "PAY", "SEND", "UPDATE"]}, "system": {"enum": %s}, "object_type": {"type": "string"},
			"id": {"type": "string"}, "after": {"type": "object"}, "amount": {"type": "integer"}%s}}`, systems, more)
	}
	return Description{Name: s.name, Tools: []Tool{
		{Name: "execute", Title: s.name, Description: "Give one object a new state.", Input: input("")},
		{Name: "rollback", Description: "Take an action back.", Input: input(`, "before": {"type": ["object", "null"]}`)},
	}}
}

func (s standard) Call(ctx context.Context, c Call) (any, error) {
	a := Action{Key: c.Key}
	switch err := decode(c.Args, &a); {
	case err != nil:
		return nil, err
	case !slices.Contains(s.systems, a.System):
		return nil, fmt.Errorf("%w: there is no system %q", ErrRefused, a.System)
	case c.Tool == "execute":
		return Object{"id": a.ID}, s.Execute(ctx, c.Tenant, a)
	case c.Tool == "rollback":
		return Object{"id": a.ID}, s.Rollback(ctx, c.Tenant, a)
	}
	return nil, fmt.Errorf("%w: there is no tool %q", ErrRefused, c.Tool)
}
