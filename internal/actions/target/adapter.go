package target

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
)

// stateTool is the read that every adapter offers.
const stateTool = "state"

// An adapter is a program that speaks the protocol in docs/adapters.md.
type adapter struct {
	lister
	ids atomic.Int64 // of requests
}

func newAdapter(b base) *adapter {
	a := &adapter{lister: lister{base: b, parse: parseDescription}}
	a.reconnector = newReconnector(true, a.open)
	a.fetch = func(ctx context.Context, l link) ([]json.RawMessage, error) {
		page, err := a.describe(ctx, l)
		return []json.RawMessage{page}, err
	}
	return a
}

// open waits for a description, so that a command that cannot start is known to have been sent nothing.
func (a *adapter) open(ctx context.Context) (link, error) {
	p, err := a.startPipe(ctx, nil)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, max(a.spec.Timeout, dialTimeout))
	defer cancel()
	page, err := a.describe(ctx, p)
	if err == nil {
		_, err = parseDescription(page)
	}
	if err != nil {
		return nil, p.abandon(err)
	}
	return p, nil
}

func (a *adapter) describe(ctx context.Context, l link) (json.RawMessage, error) {
	return result(ctx, l, request{id: a.ids.Add(1), method: "describe", params: []byte("{}")})
}

func parseDescription(page json.RawMessage) ([]Definition, error) {
	var description struct {
		Protocol int
		Tools    []Definition
	}
	if json.Unmarshal(page, &description) != nil || description.Protocol != 1 {
		return nil, errors.New("it does not describe itself as an adapter of protocol 1")
	}
	if slices.ContainsFunc(description.Tools, func(d Definition) bool { return d.Name == stateTool }) {
		return nil, errors.New("it describes a tool named state, which is built in")
	}
	return append(description.Tools, Definition{
		Name: stateTool, Description: "Read one object by its id, or without an id all of them.",
		Input:       json.RawMessage(`{"type":"object","properties":{"id":{"type":"string"}},"additionalProperties":false}`),
		Annotations: json.RawMessage(`{"readOnlyHint":true}`),
	}), nil
}

func (a *adapter) Call(ctx context.Context, c Call) (Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, a.spec.Timeout)
	defer cancel()
	l, err := a.reconnector.get(ctx)
	if err != nil {
		return Answer{}, a.conceal(err)
	}
	r := request{id: a.ids.Add(1), method: "state", proceed: c.Proceed, params: fmt.Appendf(nil, `{"tenant":%s`, quote(c.Tenant))}
	if c.Tool.Upstream != stateTool {
		r.method, r.params = "call", fmt.Appendf(r.params, `,"tool":%s,"args":%s`, quote(c.Tool.Upstream), c.args())
		if c.key() != "" {
			r.params = fmt.Appendf(r.params, `,"idempotency_key":%s`, quote(c.key()))
		}
	}
	r.params = append(r.params, '}')
	m, err := l.ask(ctx, r)
	if err != nil {
		return Answer{}, a.conceal(err)
	}
	if answer, failed := m.failure(func(code int64) bool { return code != internalError }); failed {
		return answer, nil
	}
	if r.method == "call" {
		return Answer{Value: valueOf(m.Result)}, nil
	}
	var objects map[string]json.RawMessage
	if json.Unmarshal(m.Result, &objects) != nil || objects == nil {
		return Answer{}, a.conceal(errors.New("its state is not an object"))
	}
	if id, one := c.Values["id"]; one {
		return Answer{Value: valueOf(objects[word(id)])}, nil
	}
	return Answer{Value: valueOf(m.Result)}, nil
}

func (a *adapter) tenant(ctx context.Context, verb, id string, seed json.RawMessage) (json.RawMessage, error) {
	ctx, cancel := context.WithTimeout(ctx, a.spec.Timeout)
	defer cancel()
	params, err := json.Marshal(struct { // which also puts the seed on one line
		Tenant string          `json:"tenant"`
		Seed   json.RawMessage `json:"seed,omitempty"`
	}{id, seed})
	if err != nil {
		return nil, &NotSent{errors.New("the seed is not JSON")}
	}
	l, err := a.reconnector.get(ctx)
	if err != nil {
		return nil, a.conceal(err)
	}
	value, err := result(ctx, l, request{id: a.ids.Add(1), method: "tenant." + verb, params: params})
	return value, a.conceal(err)
}

func (a *adapter) Has(ctx context.Context, id string) (bool, error) {
	value, err := a.tenant(ctx, "has", id, nil)
	if err == nil && string(value) != "true" && string(value) != "false" {
		err = a.conceal(errors.New("tenant.has gave neither true nor false"))
	}
	return string(value) == "true", err
}

func (a *adapter) Create(ctx context.Context, id string, seed json.RawMessage) error {
	_, err := a.tenant(ctx, "create", id, orEmpty(seed))
	return err
}

func (a *adapter) Reset(ctx context.Context, id string, seed json.RawMessage) error {
	_, err := a.tenant(ctx, "reset", id, orEmpty(seed))
	return err
}

func (a *adapter) Delete(ctx context.Context, id string) error {
	_, err := a.tenant(ctx, "delete", id, nil)
	return err
}

func orEmpty(seed json.RawMessage) json.RawMessage {
	if absent(seed) {
		return json.RawMessage("{}")
	}
	return seed
}

func (a *adapter) LinkNumber() int { return a.reconnector.LinkNumber() }
func (a *adapter) Close()          { a.reconnector.close() }
