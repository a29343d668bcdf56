package host

import (
	"encoding/json"
	"maps"
	"net"
	"net/http"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/assurance/certify/guess"
)

// A puppet stands in for all of a contract's targets. Each tool is a path of it.
type puppet struct {
	url string

	mu     sync.Mutex // guards the rest
	answer json.RawMessage
	calls  map[string]int
}

func (p *puppet) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls[strings.TrimPrefix(r.URL.Path, "/")]++
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(p.answer)
}

// receives reports whether a tool is called while do runs.
func (p *puppet) receives(tool string, answer json.RawMessage, do func()) bool {
	p.mu.Lock()
	p.answer, p.calls = answer, map[string]int{}
	p.mu.Unlock()
	do()
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.calls[tool] > 0
}

// withPuppet keeps what decides whether a call is sent, and leaves out how it is sent and what follows.
func (c *subject) withPuppet(s *scene) (*puppet, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &puppet{url: "http://" + l.Addr().String()}
	serve(l, p)
	targets, tools := c.section("targets"), c.section("tools")
	for name, entry := range targets {
		real, _ := entry.(object)
		target := object{"http": object{"url": p.url}, "environment": real["environment"]}
		targets[name] = target
		if real["mode"] != nil {
			target["mode"] = real["mode"]
		}
	}
	for name, entry := range tools {
		tool, _ := entry.(object)
		tool = maps.Clone(tool)
		if tool["input"] == nil && tool["request"] == nil { // its target has the schema
			tool["input"] = json.RawMessage(guess.AnyArguments)
		}
		for _, key := range []string{"name", "pin", "approval", "expect", "undo"} {
			delete(tool, key)
		}
		tool["request"], tools[name] = "POST /"+name, tool
	}
	s.rules["targets"], s.rules["tools"] = targets, tools
	for _, key := range []string{"environments", "budgets"} {
		if c.text[key] != nil {
			s.rules[key] = c.text[key]
		}
	}
	return p, nil
}
