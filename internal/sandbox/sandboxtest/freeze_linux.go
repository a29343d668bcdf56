package sandboxtest

import (
	"errors"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/sandbox"
)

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

const ticking = "while :; do echo tick; sleep 0.01; done"

func freezeHolds(t *testing.T, b sandbox.Backend) {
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
			s := build(t, b, sandbox.Spec{Streams: piped})
			s.run(argv...)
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

func freezeBeforeStartNests(t *testing.T, b sandbox.Backend) {
	s := build(t, b, sandbox.Spec{Streams: piped})
	s.must(s.Freeze())
	s.run("sh", "-c", ticking)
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

func thawLeavesTheStoppedStopped(t *testing.T, b sandbox.Backend) {
	s := build(t, b, sandbox.Spec{Streams: piped})
	s.run("sh", "-c", ticking)
	s.expectRunning()
	s.Main().Signal(syscall.SIGSTOP)
	s.expectStill()
	s.must(s.Freeze())
	s.must(s.Thaw())
	s.expectStill()
	if s.stops.Load() > 1 {
		t.Errorf("%d stops were reported", s.stops.Load())
	}
	s.Main().Signal(syscall.SIGCONT)
	s.expectRunning()
}

func shellDoesNotSeeAFreeze(t *testing.T, b sandbox.Backend) {
	s := build(t, b, sandbox.Spec{Streams: onTerminal})
	s.run("bash", "--norc", "-i")
	_, _ = s.files.Terminal.WriteString("sh -c '" + ticking + "'\n")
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

func furtherProcessesFreezeToo(t *testing.T, b sandbox.Backend) {
	s := idle(t, b, sandbox.Spec{})
	p, files := s.further(piped, ticking)
	go s.collect(files.Stdout)
	s.expectRunning()
	late, err := s.NewProcess(piped)
	s.must(err)
	s.must(s.Freeze())
	s.expectStill()
	if err := late.Start(command("true")); !errors.Is(err, sandbox.ErrNotRunning) {
		t.Errorf("a start while frozen: %v", err)
	}
	s.must(s.Thaw())
	s.expectRunning()
	s.Kill()
	s.expectExit(p, 137)
}
