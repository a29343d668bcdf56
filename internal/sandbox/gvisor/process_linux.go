package gvisor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/gvisor/inner"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

const killed = 128 + int(unix.SIGKILL)

// A process is a child of a guest.
type process struct {
	in      *instance
	id      int // zero for the main one
	streams [3]sandbox.Stream
	replies chan inner.Reply      // closed after the last, or when its guest is gone
	guest   atomic.Pointer[guest] // nil until it starts
	console sandbox.Process       // the runsc that brings a further process its terminal

	mu    sync.Mutex
	outer sandbox.Files // until Files takes them
	ends  []*os.File    // the inner ends of its pipes, until it starts
}

func (s *instance) newProcess(id int) *process {
	return &process{in: s, id: id, replies: make(chan inner.Reply, 16)}
}

func (s *instance) NewProcess(streams [3]sandbox.Stream) (_ sandbox.Process, err error) {
	select {
	case <-s.gone:
		return nil, sandbox.ErrNotRunning
	default:
	}
	p := s.newProcess(int(s.last.Add(1)))
	err = p.openPipes(streams)
	if err == nil && p.hasTerminal() {
		p.console, err = s.Host.NewProcess([3]sandbox.Stream{sandbox.Terminal, sandbox.Terminal, sandbox.Terminal})
	}
	if err != nil {
		p.End()
		return nil, err
	} else if p.console != nil {
		p.outer.Terminal = p.console.Files().Terminal
		s.own(p.outer.Terminal)
	}
	return p, nil
}

func (p *process) hasTerminal() bool { return slices.Contains(p.streams[:], sandbox.Terminal) }

func (p *process) openPipes(streams [3]sandbox.Stream) error {
	p.streams = streams
	for i, outer := range []**os.File{&p.outer.Stdin, &p.outer.Stdout, &p.outer.Stderr} {
		if streams[i] != sandbox.Pipe {
			continue
		}
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return err
		} else if i == unix.Stdin {
			slices.Reverse(ends[:])
		}
		_ = unix.Fchmod(ends[1], 0o666) // for /dev/stdout to open, where root's workload is another user
		*outer = os.NewFile(uintptr(ends[0]), "sandbox")
		p.ends = append(p.ends, os.NewFile(uintptr(ends[1]), "sandbox"))
		p.in.own(*outer)
		p.in.own(p.ends[len(p.ends)-1])
	}
	return nil
}

// receiveTerminal takes the master of the terminal that runsc has made.
func (p *process) receiveTerminal(listener *os.File) error {
	defer time.AfterFunc(startLimit, p.in.Kill).Stop()
	conn, err := accept(listener)
	if err != nil {
		return err
	}
	defer unix.Close(conn)
	control, size, err := make([]byte, unix.CmsgSpace(4)), 0, error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		_, size, _, _, err = unix.Recvmsg(conn, make([]byte, unix.PathMax), control, unix.MSG_CMSG_CLOEXEC)
	}
	messages, _ := unix.ParseSocketControlMessage(control[:size])
	if len(messages) != 1 {
		return errors.Join(err, errors.New("it sent no terminal"))
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err == nil {
		p.outer.Terminal = os.NewFile(uintptr(fds[0]), "sandbox")
		p.in.own(p.outer.Terminal)
	}
	return err
}

func (p *process) Files() (files sandbox.Files) {
	p.mu.Lock()
	defer p.mu.Unlock()
	files, p.outer = p.outer, files
	for _, file := range []*os.File{files.Stdin, files.Stdout, files.Stderr, files.Terminal} {
		p.in.disown(file)
	}
	return files
}

func (p *process) takeEnds() (ends []*os.File) {
	p.mu.Lock()
	defer p.mu.Unlock()
	ends, p.ends = p.ends, nil
	return ends
}

func (p *process) closeEnds(ends []*os.File) {
	for _, end := range ends {
		p.in.release(end)
	}
}

func (p *process) Start(c sandbox.Command) (err error) {
	s, ends := p.in, p.takeEnds()
	defer p.closeEnds(ends)
	s.freezing.Lock()
	defer s.freezing.Unlock()
	defer time.AfterFunc(startLimit, s.Kill).Stop()
	start := &inner.Start{Command: c, Streams: p.streams, Leads: p.id == 0 || p.console != nil}
	if p.id == 0 {
		return p.startMain(start, descriptors(ends))
	}
	g := s.first
	start.Foreground = true
	if !s.running || s.holds > 0 {
		err = sandbox.ErrNotRunning
	} else if p.console != nil {
		g, err = p.bringTerminal()
	}
	if err == nil {
		err = p.ask(g, start, descriptors(ends))
	}
	if err != nil {
		p.dropConsole()
	}
	return err
}

// startMain only has the guest check the command of a frozen sandbox. The guest reads the real request after the thaw.
func (p *process) startMain(start *inner.Start, pipes []int) (err error) {
	s := p.in
	s.StartClock()
	start.Check = s.holds > 0
	if err := p.ask(s.first, start, pipes); err != nil {
		return err
	}
	s.running = true
	if !start.Check {
		return nil
	}
	for range s.holds {
		err = errors.Join(err, s.Host.Freeze())
	}
	if err != nil {
		return err
	}
	start.Check = false
	return s.first.Send(inner.Request{Start: start}, pipes...)
}

// bringTerminal has runsc start a guest on the process's terminal, and pass on that terminal's signals.
func (p *process) bringTerminal() (*guest, error) {
	// Without --detach, runsc takes this flag only to say that its streams are a terminal.
	if err := p.console.Start(p.in.command("exec", "--console-socket=-", container, inner.Path)); err != nil {
		return nil, fmt.Errorf("start runsc: %w", err)
	}
	return p.in.greet()
}

func (p *process) ask(g *guest, start *inner.Start, pipes []int) error {
	p.guest.Store(g)
	if !g.adopt(p) {
		return sandbox.ErrNotRunning
	} else if err := g.Send(inner.Request{Process: p.id, Start: start}, pipes...); err != nil && !errors.Is(err, unix.EPIPE) {
		return err
	}
	switch reply, ok := <-p.replies; {
	case !ok:
		return sandbox.ErrNotRunning
	case reply.Kind == inner.Started:
		return nil
	case reply.Failure == nil:
		return errors.New("the sandbox answered out of turn")
	case reply.Failure.Step == wire.StepExec:
		return &sandbox.ExecError{Command: start.Argv[0], Errno: reply.Failure.Errno}
	default:
		return reply.Failure
	}
}

// dropConsole ends the guest that a further process had to itself, and with that its runsc.
func (p *process) dropConsole() {
	if p.console == nil {
		return
	} else if g := p.guest.Load(); g != nil {
		p.in.release(g)
	} else {
		p.console.End()
	}
}

func (p *process) Signal(signal syscall.Signal) { p.signal(inner.Signal{Signal: signal}) }

func (p *process) Continue(foreground bool) {
	p.signal(inner.Signal{Signal: unix.SIGCONT, Foreground: foreground})
}

func (p *process) End() {
	if p.id == 0 {
		return
	}
	p.Files().Close()
	p.closeEnds(p.takeEnds())
	if p.guest.Load() == nil {
		p.dropConsole()
	}
	p.signal(inner.Signal{End: true})
}

func (p *process) signal(signal inner.Signal) {
	if g := p.guest.Load(); g != nil {
		_ = g.Send(inner.Request{Process: p.id, Signal: &signal})
	}
}

func (p *process) Wait(stopped func(syscall.Signal)) (sandbox.Exit, error) {
	last := inner.Reply{Kind: inner.Started}
	for last = range p.replies {
		if last.Kind == inner.Stopped && p.id == 0 {
			stopped(syscall.Signal(last.Code))
		}
	}
	s, ended := p.in, last.Kind == inner.Exited || last.Kind == inner.Failed
	if last.Kind == inner.Failed { // after a check had found nothing wrong
		last.Code = 126
	}
	if p.id != 0 {
		p.dropConsole()
		if ended {
			return sandbox.Exit{Code: last.Code & 0xff}, nil
		}
		// The workload can kill a further guest alone.
		return sandbox.Exit{Code: killed, WithSandbox: p.console == nil || s.awaitEnd()}, nil
	}
	if ended || !s.awaitEnd() {
		s.KillAll()
	}
	<-s.gone
	return s.outcome(last, ended)
}

// awaitEnd gives a runsc whose guest has gone a moment to end, and to say why.
func (s *instance) awaitEnd() bool {
	select {
	case <-s.gone:
		return true
	case <-time.After(2 * time.Second):
		return false
	}
}

// outcome joins what the guest has claimed of the main process to what init has seen of runsc.
func (s *instance) outcome(last inner.Reply, ended bool) (sandbox.Exit, error) {
	exit := s.exit
	switch {
	case s.err != nil:
		return exit, s.err
	case ended:
		exit.Code = last.Code & 0xff
	case exit.Code == killed || exit.Exceeded != "":
		exit.Code = killed
	default:
		return exit, fmt.Errorf("gVisor ended unexpectedly: %s", s.orComplaint(fmt.Errorf("status %d", exit.Code)))
	}
	if exit.Exceeded == "" && last.AtTaskBound && s.terms.Processes > 0 {
		exit.Exceeded, exit.Inferred = sandbox.Processes, true
	}
	return exit, nil
}
