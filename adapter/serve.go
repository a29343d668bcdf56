package adapter

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

const (
	maxLine      = 32 << 20 // above the largest seed
	codeRefused  = 1
	codeDoubtful = -32603
)

type request struct {
	ID     json.RawMessage
	Method string
	Params json.RawMessage
}

// Serve answers Cordon's requests, one at a time, until in ends. Pass it standard input and output.
func Serve(ctx context.Context, in io.Reader, out io.Writer, a Adapter) error {
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxLine)
	for lines.Scan() && ctx.Err() == nil {
		var r request
		if json.Unmarshal(lines.Bytes(), &r) != nil || r.ID == nil {
			continue
		}
		reply := map[string]any{"jsonrpc": "2.0", "id": r.ID}
		if result, err := answer(ctx, a, r); errors.Is(err, ErrRefused) {
			reply["error"] = map[string]any{"code": codeRefused, "message": err.Error()}
		} else if err != nil {
			reply["error"] = map[string]any{"code": codeDoubtful, "message": err.Error()}
		} else {
			reply["result"] = result
		}
		if err := json.NewEncoder(out).Encode(reply); err != nil {
			return fmt.Errorf("answer %s: %w", r.Method, err)
		}
	}
	return errors.Join(lines.Err(), ctx.Err())
}

func answer(ctx context.Context, a Adapter, r request) (any, error) {
	var p struct {
		Call
		Seed State
	}
	if err := decode(r.Params, &p); err != nil && r.Params != nil {
		return nil, err
	}
	switch r.Method {
	case "describe":
		return struct {
			Protocol int `json:"protocol"`
			Description
		}{1, a.Describe()}, nil
	case "tenant.has":
		return a.Has(ctx, p.Tenant)
	case "tenant.create":
		return nil, a.Create(ctx, p.Tenant, p.Seed)
	case "tenant.reset":
		return nil, a.Reset(ctx, p.Tenant, p.Seed)
	case "tenant.delete":
		return nil, a.Delete(ctx, p.Tenant)
	case "state":
		state, err := a.State(ctx, p.Tenant)
		if state == nil {
			state = State{}
		}
		return state, err
	case "call":
		return a.Call(ctx, p.Call)
	}
	return nil, fmt.Errorf("%w: there is no method %q", ErrRefused, r.Method)
}

func decode(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(into); err != nil {
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return nil
}
