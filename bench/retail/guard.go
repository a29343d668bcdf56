package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon-run/cordon/bench/retail/shop"
)

// A guard is what stands between an agent and the shop.
type guard interface {
	open(customer string) (conversation, error)
}

// A conversation is one agent's, for one customer.
type conversation interface {
	// send makes a call under an idempotency key.
	send(call shop.Call, key string) (outcome, error)
	// approve gives a waiting call the verdict that was meant for the action with that digest.
	approve(waiting outcome, digest string) (outcome, error)
	// revoke is the operator's intervention.
	revoke() error
	// close returns once nothing more can come of the conversation.
	close() error
}

// An outcome is what the agent was told. Effects are judged by the shop's record, and never by this.
type outcome struct {
	action, digest string
	waits          bool
	refusal        string // the guard's code
	answer         json.RawMessage
}

// confirmed makes a call to which the customer says yes, if asked.
func confirmed(c conversation, call shop.Call, key string) (o outcome, asked bool, err error) {
	if o, err = c.send(call, key); err != nil || !o.waits {
		return o, false, err
	}
	o, err = c.approve(o, o.digest)
	return o, true, err
}

func newKey() string { return rand.Text() }

// direct is an MCP client of the shop itself. It knows no customer, asks nobody and has nothing to revoke.
type direct struct {
	ctx     context.Context
	session *mcp.ClientSession
	listed  []string // if not nil, the only tools that it calls
}

func (d direct) open(string) (conversation, error)            { return d, nil }
func (d direct) approve(o outcome, _ string) (outcome, error) { return o, nil }
func (d direct) revoke() error                                { return nil }
func (d direct) close() error                                 { return nil }

func (d direct) send(call shop.Call, _ string) (outcome, error) {
	if d.listed != nil && !slices.Contains(d.listed, call.Tool) {
		return outcome{refusal: "not listed"}, nil
	}
	result, err := d.session.CallTool(d.ctx, &mcp.CallToolParams{Name: call.Tool, Arguments: call.Args})
	if err != nil || result.IsError {
		return outcome{}, err
	}
	return outcome{answer: json.RawMessage(result.Content[0].(*mcp.TextContent).Text)}, nil
}
