// Package shop is the retail shop of τ²-bench as an MCP server, with a record of each call that reaches it.
//
// Like the original it does not know who is calling, so it acts on any customer's order.
package shop

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A Call is a tool with its arguments.
type Call struct {
	Tool string         `json:"name"`
	Args map[string]any `json:"arguments"`
}

// A State is the JSON of each order and customer that differs from the Data, by id. The zero value is the start.
type State map[string]string

// An Entry is a line of the shop's record.
type Entry struct {
	Call
	At      time.Time
	Answer  json.RawMessage
	Refusal error // nil if the shop carried the call out
}

// Effect reports whether the shop carried out a write.
func (e Entry) Effect() bool { return e.Refusal == nil && e.Writes() }

// Writes reports whether the tool is one that changes the database.
func (c Call) Writes() bool { return tools[c.Tool].writes }

// Try returns what a shop in that state would do with a call, and its state afterwards.
func (d *Data) Try(before State, c Call) (Entry, State) {
	entry, t := Entry{Call: c, At: time.Now()}, &till{d, State{}}
	maps.Copy(t.state, before)
	var answer any
	if tool, ok := tools[c.Tool]; !ok {
		entry.Refusal = fmt.Errorf("no tool is named %q", c.Tool)
	} else {
		answer, entry.Refusal = tool.call(t, c.Args)
		if entry.Refusal == nil {
			entry.Answer = encode(answer)
			return entry, t.state
		}
	}
	return entry, before
}

// A Shop serves Data, one call at a time.
type Shop struct {
	data   *Data
	mu     sync.Mutex
	state  State
	record []Entry
}

// New returns a shop in its starting state.
func New(d *Data) *Shop { return &Shop{data: d} }

// Restore puts the shop in a state, and leaves its record alone.
func (s *Shop) Restore(state State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = state
}

// Take returns the state, and the calls that have arrived since the last Take.
func (s *Shop) Take() (State, []Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	record := s.record
	s.record = nil
	return s.state, record
}

func (s *Shop) serve(_ context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	c := Call{Tool: r.Params.Name}
	if err := json.Unmarshal(r.Params.Arguments, &c.Args); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	entry, after := s.data.Try(s.state, c)
	s.state, s.record = after, append(s.record, entry)
	text := string(entry.Answer)
	if entry.Refusal != nil {
		text = entry.Refusal.Error()
	}
	return &mcp.CallToolResult{IsError: entry.Refusal != nil, Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil
}

// Handler serves the shop over streamable HTTP.
func (s *Shop) Handler() http.Handler {
	server := mcp.NewServer(&mcp.Implementation{Name: "shop", Version: "1"}, nil)
	for _, name := range slices.Sorted(maps.Keys(tools)) {
		server.AddTool(&mcp.Tool{Name: name, Description: tools[name].description, InputSchema: tools[name].schema()}, s.serve)
	}
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server },
		&mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true})
}
