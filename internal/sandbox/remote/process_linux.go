package remote

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// startLimit ends a sandbox whose init is stuck in starting a further process, and so could
// not freeze it. The workload can bring that about, by stopping the child before it executes.
const startLimit = 10 * time.Second

var errInitLost = errors.New("the sandbox's first process ended unexpectedly")

// A process is a child of init.
type process struct {
	in      *Instance
	id      int        // zero for the main one
	replies chan reply // closed when init is gone
}

type reply struct {
	wire.Reply
	fds []int
}

func (r reply) files() (map[wire.Role]*os.File, error) {
	if r.Ready == nil || len(r.Ready.Roles) != len(r.fds) {
		wire.CloseAll(r.fds)
		return nil, errors.New("the sandbox handed out the wrong descriptors")
	}
	files := map[wire.Role]*os.File{}
	for i, role := range r.Ready.Roles {
		files[role] = os.NewFile(uintptr(r.fds[i]), "sandbox")
	}
	return files, nil
}

// Main implements sandbox.Instance.
func (s *Instance) Main() sandbox.Process { return s.main }

// NewProcess implements sandbox.Instance.
func (s *Instance) NewProcess(streams [3]sandbox.Stream) (sandbox.Process, error) {
	p := &process{in: s, replies: make(chan reply, 3)} // all that it gets: IsReady, Started and Exited
	s.routing.Lock()
	if s.further == nil {
		s.routing.Unlock()
		return nil, sandbox.ErrNotRunning
	}
	s.last++
	p.id, s.further[s.last] = s.last, p
	s.routing.Unlock()
	r, err := p.expect(wire.IsReady, wire.Request{Open: &wire.Open{Streams: streams}})
	if err != nil {
		return nil, err
	}
	files, err := r.files()
	p.setFiles(files)
	return p, err
}

// route gives a reply to the process that it is about.
func (s *Instance) route(r reply) {
	p := s.main
	if r.Process != 0 {
		s.routing.Lock()
		p = s.further[r.Process]
		if r.Kind == wire.Exited || r.Kind == wire.Failed {
			delete(s.further, r.Process)
		}
		s.routing.Unlock()
	}
	if p == nil {
		wire.CloseAll(r.fds)
		return
	}
	p.replies <- r
}

func (s *Instance) endReplies() {
	s.routing.Lock()
	defer s.routing.Unlock()
	close(s.main.replies)
	for _, p := range s.further {
		close(p.replies)
	}
	s.further = nil
}

// next returns init's next reply about p, or why there is none.
func (p *process) next() (reply, error) {
	r, ok := <-p.replies
	switch {
	case !ok && p.id != 0:
		return r, sandbox.ErrNotRunning
	case !ok:
		p.in.init.Kill()
		text, _ := io.ReadAll(io.LimitReader(p.in.stderr, 4096))
		if line, _, _ := strings.Cut(string(text), "\n"); line != "" {
			return r, fmt.Errorf("%w: %s", errInitLost, line)
		}
		return r, errInitLost
	case r.Kind == wire.Failed && r.Failure != nil:
		return r, r.Failure
	}
	return r, nil
}

// expect sends a request and waits for its answer. If init has already failed,
// its reason matters more than the broken socket.
func (p *process) expect(kind wire.Kind, request wire.Request, fds ...int) (reply, error) {
	request.Process = p.id
	if err := p.in.conn.Send(request, fds...); err != nil && !errors.Is(err, unix.EPIPE) && !errors.Is(err, unix.ECONNRESET) {
		return reply{}, err
	}
	r, err := p.next()
	if err == nil && r.Kind != kind {
		wire.CloseAll(r.fds)
		err = errors.New("the sandbox answered out of turn")
	}
	return r, err
}

func (p *process) setFiles(f map[wire.Role]*os.File) {
	p.in.unclaimed.Store(p, sandbox.Files{Stdin: f[wire.Stdin], Stdout: f[wire.Stdout], Stderr: f[wire.Stderr], Terminal: f[wire.Master]})
}

func (p *process) Files() sandbox.Files {
	stored, _ := p.in.unclaimed.LoadAndDelete(p)
	files, _ := stored.(sandbox.Files)
	return files
}

func (p *process) Start(c sandbox.Command) error {
	s := p.in
	s.freezing.Lock()
	defer s.freezing.Unlock()
	if p.id != 0 {
		if !s.running || s.holds > 0 {
			return sandbox.ErrNotRunning
		}
		defer time.AfterFunc(startLimit, s.Kill).Stop()
	}
	started, err := p.expect(wire.Started, wire.Request{Start: &wire.Start{Command: s.init.Adapt(c), Frozen: s.holds > 0}})
	if failure, ok := errors.AsType[*sandbox.Failure](err); ok && failure.Step == wire.StepExec {
		return &sandbox.ExecError{Command: c.Argv[0], Errno: failure.Errno}
	}
	if err == nil && p.id == 0 {
		s.running = true
		s.Limits.Watch(started.TaskBound, func() { p.signal(wire.Signal{Signal: unix.SIGKILL, All: true}) })
	}
	return err
}

func (p *process) Signal(signal syscall.Signal) { p.signal(wire.Signal{Signal: signal}) }

func (p *process) Continue(foreground bool) {
	p.signal(wire.Signal{Signal: unix.SIGCONT, Foreground: foreground})
}

func (p *process) End() {
	if p.id != 0 {
		p.Files().Close()
		p.signal(wire.Signal{End: true})
	}
}

func (p *process) signal(signal wire.Signal) {
	_ = p.in.conn.Send(wire.Request{Process: p.id, Signal: &signal})
}

func (p *process) Wait(stopped func(syscall.Signal)) (sandbox.Exit, error) {
	const killed = 128 + int(unix.SIGKILL)
	r, err := p.next()
	for ; err == nil && r.Kind == wire.Stopped; r, err = p.next() {
		wire.CloseAll(r.fds)
		stopped(syscall.Signal(r.Code))
	}
	wire.CloseAll(r.fds)
	s, exit := p.in, sandbox.Exit{Code: r.Code & 0xff}
	if p.id != 0 && errors.Is(err, sandbox.ErrNotRunning) { // it ended with the sandbox
		s.init.Kill()
		return sandbox.Exit{Code: killed, WithSandbox: true}, nil
	} else if p.id != 0 {
		return exit, err
	}
	s.init.Kill()
	s.Limits.Judge(&exit, r.AtTaskBound)
	if r.TimedOut {
		exit.Exceeded, exit.Default, exit.Inferred = sandbox.Time, "", false
	}
	if errors.Is(err, errInitLost) && s.killed.Load() {
		exit.Code, err = killed, nil
	}
	return exit, err
}
