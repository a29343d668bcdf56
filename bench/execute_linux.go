package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A harness is the official MCP client, on the standard streams of cordon mcp.
type harness struct {
	*mcp.ClientSession
	pid int
}

func (w workspace) harness(flags ...string) harness {
	cmd := w.command(append([]string{"cordon", "mcp"}, flags...)...)
	session, err := mcp.NewClient(&mcp.Implementation{Name: "bench", Version: "1"}, nil).Connect(context.Background(), &mcp.CommandTransport{Command: cmd, TerminateDuration: time.Minute}, nil)
	check(err)
	return harness{session, cmd.Process.Pid}
}

func (h harness) call(name string, args map[string]string) string {
	result, err := h.CallTool(context.Background(), &mcp.CallToolParams{Name: name, Arguments: args})
	check(err)
	text, ok := result.Content[0].(*mcp.TextContent)
	if !ok || result.IsError {
		check(fmt.Errorf("%s: %+v", name, result.Content[0]))
	}
	return text.Text
}

// fresh provisions a sandbox and executes true in it.
func (h harness) fresh() (id string) {
	var made struct{ ID string }
	check(json.Unmarshal([]byte(h.call("cordon_provision", map[string]string{})), &made))
	h.call("shell", map[string]string{"command": "true", "sandbox": made.ID})
	return made.ID
}

func execute(l *lab) []figure {
	w := l.workspace("execute", "sandbox_tools: [shell]")
	peer := rested(w.seconds(bubblewrap...))
	compare := func(what string, target float64, trial func() float64) figure {
		ours, theirs := medians(101, rested(trial), peer)
		return figure{what, milliseconds(ours), "bubblewrap " + milliseconds(theirs), ours / theirs, target, false, "x"}
	}
	h := w.harness("--warm", "2")
	live := compare("execute true, through MCP", 0.5, func() float64 {
		began := time.Now()
		h.call("shell", map[string]string{"command": "true"})
		return time.Since(began).Seconds()
	})
	warm := compare("provision from the pool, and execute", 1, func() float64 {
		began := time.Now()
		id := h.fresh()
		took := time.Since(began)
		h.call("cordon_close", map[string]string{"sandbox": id})
		time.Sleep(50 * time.Millisecond) // or the peer would pay for the pool's refill
		return took.Seconds()
	})
	check(h.Close())
	const idle = 200
	h = w.harness()
	for range idle {
		h.fresh()
	}
	time.Sleep(2 * time.Second)
	total, processes := proportionalMemory(h.pid)
	check(h.Close())
	if processes != 2*idle+1 {
		check(fmt.Errorf("found %d processes for %d sandboxes", processes, idle))
	}
	return []figure{live, warm, {"200 idle sandboxes: PSS of each", fmt.Sprintf("%.0f MB in all", total), "", total / idle, 10, false, " MB"}}
}
