package namespaces

import (
	"math"
	"strings"
	"syscall"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/sandbox/machine"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/spawn"
	"github.com/cordon-run/cordon/internal/sandbox/sandboxtest"
)

func TestDefaultLimitsOnASmallMachine(t *testing.T) {
	const (
		hog   = "dd if=/dev/zero of=/dev/null bs=64M count=1000000 & sleep "
		forks = "for i in $(seq 34); do sleep 9 & done; sleep "
	)
	under := func(own, parent contract.Limits) contract.Limits {
		c := &contract.Contract{Limits: own}
		c.Inherit(&contract.Contract{Limits: parent})
		return c.Limits
	}
	for _, c := range []struct {
		name, script string
		limits       contract.Limits
		want         sandbox.Limit
	}{
		{"modest", "sleep 0.3", contract.Limits{}, ""},
		{"memory", hog + "9", contract.Limits{}, sandbox.Memory},
		{"temporary files", "head -c 60M /dev/zero >/tmp/f; sleep 9", contract.Limits{}, sandbox.Memory},
		{"memory raised", hog + "0.3", contract.Limits{Memory: 1 << 30}, ""},
		{"memory lifted", hog + "0.3", contract.Limits{Memory: contract.Unlimited}, ""},
		{"raised by a child", hog + "9", under(contract.Limits{Memory: 1 << 30}, contract.Limits{}), sandbox.Memory},
		{"shared pages", "x=$(head -c 8M /dev/zero | tr '\\0' x); for i in $(seq 8); do (sleep 9; :) & done; sleep 0.3", contract.Limits{}, ""},
		{"processes", forks + "9", contract.Limits{}, sandbox.Processes},
		{"processes lifted", forks + "0.3", contract.Limits{Processes: contract.Unlimited}, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := adopt(spawn.Start())
			defer s.Close()
			s.size = func() machine.Size { return machine.Size{Memory: 64 << 20, GroupMemory: math.MaxInt64, Tasks: 40} }
			if _, err := s.Build(sandbox.Spec{Root: sandboxtest.SystemRoot(), Limits: layout.Limits(c.limits)}); err != nil {
				t.Fatal(err)
			}
			if err := s.Main().Start(sandbox.Command{Argv: []string{"sh", "-c", c.script}, Env: []string{"PATH=/usr/bin:/bin"}, Dir: "/"}); err != nil {
				t.Fatal(err)
			}
			exit, err := s.Main().Wait(func(syscall.Signal) {})
			if err != nil || exit.Exceeded != c.want || (exit.Code == 0) != (c.want == "") {
				t.Fatalf("%+v, %v", exit, err)
			}
			if c.want != "" && !strings.Contains(exit.Explain(), "set limits."+string(c.want)) {
				t.Error(exit.Explain())
			}
		})
	}
}
