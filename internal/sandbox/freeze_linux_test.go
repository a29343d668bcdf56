package sandbox

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// A subject is a workload whose output is counted.
type subject struct {
	*Sandbox
	t     *testing.T
	mu    sync.Mutex
	lines []string
	stops atomic.Int32
	exit  chan Exit
}

func systemRoot() (root wire.Root) {
	for _, dir := range []string{"/usr", "/bin", "/lib", "/lib64"} {
		if target, err := os.Readlink(dir); err == nil {
			root.Links = append(root.Links, wire.Link{Path: dir, Target: target})
		} else if _, err := os.Stat(dir); err == nil {
			root.Mounts = append(root.Mounts, wire.Mount{Source: dir, Target: dir})
		}
	}
	return root
}

func prepare(t *testing.T, streams [3]wire.Stream) *subject {
	t.Helper()
	s := &subject{Sandbox: Start(), t: t, exit: make(chan Exit, 1)}
	t.Cleanup(s.Close)
	if _, err := s.Prepare(Plan{Root: systemRoot(), Contract: contract.Default(), Streams: streams}); err != nil {
		t.Fatal(err)
	}
	return s
}

var piped = [3]wire.Stream{wire.Null, wire.Pipe, wire.SameAsStdout}

func (s *subject) run(out io.Reader, argv ...string) {
	s.t.Helper()
	if _, err := exec.LookPath(filepath.Join("/usr/bin", argv[0])); err != nil {
		s.t.Skip(err)
	}
	if err := s.Exec(wire.Start{Argv: argv, Env: []string{"PATH=/usr/bin:/bin"}, Dir: "/", Foreground: true}); err != nil {
		s.t.Fatal(err)
	}
	go func() {
		for lines := bufio.NewScanner(out); lines.Scan(); {
			s.mu.Lock()
			s.lines = append(s.lines, lines.Text())
			s.mu.Unlock()
		}
	}()
	go func() {
		exit, err := s.Wait(func(syscall.Signal) { s.stops.Add(1) })
		if err != nil {
			exit.Code = -1
		}
		s.exit <- exit
	}()
}

func (s *subject) output() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.lines, "\n")
}

func (s *subject) expectRunning() {
	s.t.Helper()
	before := strings.Count(s.output(), "tick")
	for deadline := time.Now().Add(10 * time.Second); strings.Count(s.output(), "tick") < before+3; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("it does not run: %.500s", s.output())
		}
	}
}

func (s *subject) expectStill() {
	s.t.Helper()
	time.Sleep(100 * time.Millisecond) // for what is in the pipe
	before := s.output()
	time.Sleep(200 * time.Millisecond)
	if s.output() != before {
		s.t.Fatal("it ran while frozen")
	}
}

func (s *subject) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

const ticking = "while :; do echo tick; sleep 0.01; done"

func TestFreezeHolds(t *testing.T) {
	for name, argv := range map[string][]string{
		"forks":   {"sh", "-c", "for i in 1 2 3; do (" + ticking + ") & done; wait"},
		"SIGCONT": {"sh", "-c", "for i in 1 2; do (while :; do kill -CONT -1; echo tick; sleep 0.002; done) & done; wait"},
		"timer and threads": {"python3", "-uc", `
import ctypes, threading, time
c, timer = ctypes.CDLL(None), ctypes.c_void_p()
assert c.timer_create(1, (ctypes.c_int * 16)(0, 0, 18, 0), ctypes.byref(timer)) == 0
assert c.timer_settime(timer, 0, (ctypes.c_long * 4)(0, 1000000, 0, 1000000), None) == 0
def tick():
    while True: print("tick"); time.sleep(0.002)
threading.Thread(target=tick).start(); tick()`},
		"traced": {"python3", "-uc", `
import ctypes, os, time
c = ctypes.CDLL(None)
if os.fork() == 0:
    assert c.ptrace(0, 0, 0, 0) == 0
    while True: print("tick"); time.sleep(0.002)
while True:
    pid, status = os.wait()
    c.ptrace(7, pid, 0, os.WSTOPSIG(status))`},
		"chain": {"python3", "-uc", `
import os, time
if os.fork(): time.sleep(60)
while True:
    if os.fork(): os._exit(0)
    print("tick")`},
	} {
		t.Run(name, func(t *testing.T) {
			s := prepare(t, piped)
			s.run(s.Take(wire.Stdout), argv...)
			for range 2 {
				s.expectRunning()
				s.must(s.Freeze())
				s.expectStill()
				s.must(s.Thaw())
			}
			s.expectRunning()
			s.must(s.Freeze())
			s.Kill()
			if exit := <-s.exit; exit.Code != 137 || s.stops.Load() != 0 {
				t.Errorf("exit %d after %d stops", exit.Code, s.stops.Load())
			}
			s.must(s.Thaw())
			s.must(s.Freeze())
		})
	}
}

func TestFreezeBeforeExecNests(t *testing.T) {
	s := prepare(t, piped)
	s.must(s.Freeze())
	s.run(s.Take(wire.Stdout), "sh", "-c", ticking)
	s.must(s.Freeze())
	s.must(s.Thaw())
	s.expectStill()
	if s.output() != "" {
		t.Fatalf("it wrote %q", s.output())
	}
	s.must(s.Thaw())
	s.expectRunning()
	if s.stops.Load() != 0 {
		t.Error("the freeze was reported as a stop")
	}
}

func TestThawLeavesTheStoppedStopped(t *testing.T) {
	s := prepare(t, piped)
	s.run(s.Take(wire.Stdout), "sh", "-c", ticking)
	s.expectRunning()
	s.Signal(wire.Signal{Signal: syscall.SIGSTOP})
	s.expectStill()
	s.must(s.Freeze())
	s.must(s.Thaw())
	s.expectStill()
	if s.stops.Load() > 1 {
		t.Errorf("%d stops were reported", s.stops.Load())
	}
	s.Signal(wire.Signal{Signal: syscall.SIGCONT})
	s.expectRunning()
}

func TestShellDoesNotSeeAFreeze(t *testing.T) {
	s := prepare(t, [3]wire.Stream{wire.Terminal, wire.Terminal, wire.Terminal})
	terminal := s.Take(wire.Master)
	s.run(terminal, "bash", "--norc", "-i")
	_, _ = terminal.WriteString("sh -c '" + ticking + "'\n")
	var all sync.WaitGroup
	s.expectRunning()
	for range 4 {
		all.Go(func() {
			for range 10 {
				if s.Freeze() != nil || s.Thaw() != nil {
					t.Error("a freeze failed")
				}
			}
		})
	}
	all.Wait()
	s.expectRunning()
	if strings.Contains(s.output(), "Stopped") {
		t.Error(s.output())
	}
}
