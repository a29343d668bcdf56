package sandboxtest

import (
	"bufio"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/sandbox"
)

func endingASession(t *testing.T, b sandbox.Backend) {
	s := idle(t, b, sandbox.Spec{})
	p, files := s.further(piped, "setsid sleep 60 & (sleep 60 &); echo ready; sleep 60")
	out := bufio.NewReader(files.Stdout)
	_, err := out.ReadString('\n')
	s.must(err)
	p.End()
	s.expectExit(p, 137)
	s.expectAll(out, "") // which ends only if each sleep has

	p, files = s.further(piped, "sleep 60 & exit 4")
	s.expectExit(p, 4)
	s.expectAll(files.Stdout, "")

	p, err = s.NewProcess(piped)
	s.must(err)
	files = p.Files()
	defer files.Close()
	p.End()
	s.expectAll(files.Stdout, "")

	s.Main().End()
	p, _ = s.further(piped, "sleep 60")
	s.Kill()
	if exit, err := p.Wait(nil); err != nil || !exit.WithSandbox {
		t.Errorf("with its sandbox, it ended as %+v, %v", exit, err)
	}
}

func observing(t *testing.T, b sandbox.Backend) {
	const many = 100 // of these, more than a pipe holds
	s := &subject{Instance: b.New(), t: t}
	defer s.Close()
	report, err := s.Build(sandbox.Spec{Root: SystemRoot(), Streams: threePipes, Observe: true})
	s.must(err)
	all := make(chan []sandbox.Execution, 1)
	if report.Unobserved == "" {
		next := s.Observe()
		go func() {
			var seen []sandbox.Execution
			for some := next(); len(some) > 0; some = next() {
				seen = append(seen, some...)
			}
			all <- seen
		}()
	}
	files := s.Main().Files()
	defer files.Close()
	long := strings.Repeat("x", 2*sandbox.MaxObserved)
	script := fmt.Sprintf(`cd /usr; env PATH=/none:/nor:/usr/bin true '' "$(printf '\377')"; /none/at-all 2>/dev/null
		i=0; while [ $((i += 1)) -le %d ]; do /usr/bin/true "$0" more; done; echo done; exec >&-; read line`, many)
	s.must(s.Main().Start(command("sh", "-c", script, long)))
	s.expectAll(files.Stdout, "done\n")
	p, _ := s.further(piped, "uname")
	s.expectExit(p, 0)
	s.Kill() // which must lose nothing
	if report.Unobserved != "" {
		t.Log("the back end runs the workload, and says:", report.Unobserved)
		return
	}
	want := []sandbox.Execution{
		{Argv: []string{"sh", "-c", script, long}, Dir: "/"},
		{Argv: []string{"env", "PATH=/none:/nor:/usr/bin", "true", "", "\xff"}, Dir: "/usr"},
		{Argv: []string{"true", "", "\xff"}, Dir: "/usr"},
	}
	want = append(want, slices.Repeat([]sandbox.Execution{{Argv: []string{"/usr/bin/true", long}, Dir: "/usr", Cut: true}}, many)...)
	want = append(want, sandbox.Execution{Argv: []string{"sh", "-c", "uname"}, Dir: "/", Further: true}, sandbox.Execution{Argv: []string{"uname"}, Dir: "/", Further: true})
	got := <-all
	if len(got) != len(want) {
		t.Errorf("%d executions were reported, want %d", len(got), len(want))
	}
	for i, w := range want[:min(len(got), len(want))] {
		if g := got[i]; !slices.Equal(g.Argv, w.Argv) || g.Dir != w.Dir || g.Cut != w.Cut || g.Further != w.Further || g.Time.IsZero() {
			t.Fatalf("execution %d is %.60q in %s, cut %v, further %v; want %.60q", i, g.Argv, g.Dir, g.Cut, g.Further, w.Argv)
		}
	}
}

// A signal must not interrupt an execve, as it cannot outside. The shell's handlers have no SA_RESTART.
func observedUnderSignals(t *testing.T, b sandbox.Backend) {
	s := &subject{Instance: b.New(), t: t}
	defer s.Close()
	report, err := s.Build(sandbox.Spec{Root: SystemRoot(), Streams: piped, Observe: true})
	s.must(err)
	if report.Unobserved == "" {
		next := s.Observe()
		go func() {
			for len(next()) > 0 {
				continue
			}
		}()
	}
	files := s.Main().Files()
	defer files.Close()
	// The signals come to an end, or a process that is traced would never get past them.
	const pestered = `trap : WINCH; (i=0; while [ $((i += 1)) -le 2000 ] && kill -WINCH $$; do :; done) 2>/dev/null & sleep 0.002; exec true`
	s.must(s.Main().Start(command("sh", "-c", `for i in $(seq 30); do sh -c "$0" || echo failed; done; echo done`, pestered)))
	s.expectAll(files.Stdout, "done\n")
}
