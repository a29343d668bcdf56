//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"
)

const (
	mcpGreeting = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`
	mcpRing     = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"ring"}}`
)

func (s *till) sealed() {
	s.Helper()
	if events := s.events("last"); events[len(events)-1].Kind != "end" {
		s.Errorf("the log ends with %+v", events[len(events)-1])
	}
}

func TestMCPAnswersBeforeItEnds(t *testing.T) {
	s := newTill(t)
	s.permit(`actor.attrs.team == "ops"`)
	s.write("../calls", mcpGreeting+"\n["+mcpRing+"]\n"+mcpRing+"\n")
	for i, team := range []string{"sales", "ops"} {
		got := s.sh("cordon mcp -c ../till.yaml --actor ann --attr team=" + team + " <../calls").exits(0)
		if lines := strings.Split(got.out(), "\n"); len(lines) != 3 || !json.Valid([]byte("["+strings.Join(lines, ",")+"]")) {
			t.Error(got)
		}
		s.rang(int64(i))
		s.sealed()
	}
}

func TestMCPReloadsAndEnds(t *testing.T) {
	for how, code := range map[string]int{"signal": 0, "revoke": 1} {
		t.Run(how, func(t *testing.T) {
			s := newTill(t)
			p := s.start("mcp")
			fmt.Fprintf(p.input, "%s\n%s\n", mcpGreeting, mcpRing)
			p.await("stdout", "executed")
			p.reload("reloaded the contract")
			p.await("stdout", "notifications/tools/list_changed")
			if how == "revoke" {
				s.cordon("revoke", "last").exits(0)
			} else {
				must(t, p.Process.Signal(syscall.SIGTERM))
			}
			if err := p.Wait(); p.ProcessState.ExitCode() != code {
				t.Errorf("it ended with %v", err)
			}
			s.rang(1)
			s.sealed()
		})
	}
}
