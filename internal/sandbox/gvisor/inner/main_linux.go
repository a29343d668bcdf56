package inner

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/commands"
	"github.com/cordon-run/cordon/internal/sandbox/freezer"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/hosting"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// Packages are initialised on a locked thread, which tracing needs.
func init() {
	if len(os.Args) == 1 && os.Args[0] == Path {
		if err := serve(); err != nil {
			fmt.Fprintln(os.Stderr, "cordon:", err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// first is the process number of the guest that runsc starts with. Others serve one terminal each.
const first = 1

// A guest has one thread that starts, traces and reaps, and owns all of this.
type guest struct {
	conn       *wire.Conn[Reply, Request]
	terms      Terms
	allowed    []string // what may be executed, if Terms has Commands
	linksTTY   bool     // see linkDevTTY
	traces     bool
	messages   *os.File         // init's, which only the first guest reads
	executions *os.File         // nil unless they are reported
	processes  map[int]*process // by the supervisor's number
	taskBound  int
}

type process struct {
	id, pid  int
	leads    bool
	terminal bool
	started  bool // the supervisor has been told so
	ended    *unix.WaitStatus
}

type request struct {
	Request
	fds []int
}

func serve() error {
	conn, err := connect()
	if err != nil {
		return fmt.Errorf("reach the supervisor: %w", err)
	}
	g := &guest{conn: conn, processes: map[int]*process{}}
	children, requests := make(chan os.Signal, 1), make(chan request)
	signal.Notify(children, unix.SIGCHLD)
	// gVisor does not spare process 1 these, and a child does not inherit a handler.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGTSTP)
	go func() {
		defer close(requests)
		for {
			message, fds, err := conn.Receive()
			if err != nil {
				return
			}
			requests <- request{message, fds}
		}
	}()
	for {
		select {
		case <-children:
			g.reap()
		case r, open := <-requests:
			if !open {
				freezer.EndSession(os.Getpid())
				return nil
			}
			g.answer(r)
		}
	}
}

func connect() (*wire.Conn[Reply, Request], error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	} else if err := unix.Connect(fd, &unix.SockaddrUnix{Name: hosting.GuestSocket}); err != nil {
		return nil, err
	}
	return wire.NewConn[Reply, Request](fd)
}

func (g *guest) answer(r request) {
	switch p := g.processes[r.Process]; {
	case r.Terms != nil:
		g.accept(*r.Terms, r.fds)
		_ = g.conn.Send(Reply{Kind: Ready, Traces: g.traces})
	case r.Start != nil:
		g.start(r.Process, r.Start, r.fds)
	case p == nil: // it has ended
	case r.Signal.End:
		freezer.EndSession(p.session())
	default:
		p.signal(r.Signal)
	}
}

func (g *guest) accept(terms Terms, fds []int) {
	g.terms, g.allowed = terms, commands.Executables(terms.Commands, terms.Path)
	unix.Umask(terms.Umask)
	g.traces = terms.Commands != nil || refusesNoAutomount()
	if terms.Observe && g.traces {
		g.executions = os.NewFile(uintptr(fds[0]), "executions")
	}
	if terms.Observe {
		fds = fds[1:]
	}
	if len(fds) == 1 {
		_ = unix.SetNonblock(fds[0], true)
		g.messages = os.NewFile(uintptr(fds[0]), "messages")
	}
}

func (g *guest) start(id int, s *Start, pipes []int) {
	p := &process{id: id, leads: s.Leads}
	g.processes[id] = p
	err := g.launch(p, s, pipes)
	wire.CloseAll(pipes)
	if err != nil || s.Check {
		delete(g.processes, id)
	}
	if err != nil {
		failure := &sandbox.Failure{Step: "start the command", Text: err.Error()}
		errors.As(err, &failure)
		_ = g.conn.Send(Reply{Kind: Failed, Process: id, Failure: failure})
		return
	}
	_ = g.conn.Send(Reply{Kind: Started, Process: id})
	p.started = true
	if p.ended != nil {
		g.finish(p, *p.ended)
	} else if p.leads && !s.Check && g.messages != nil {
		go relay(g.messages, p.pid)
	}
}

// relay gives init's messages to the main process's standard error. They end when the time is over.
func relay(messages *os.File, pid int) {
	for buffer := make([]byte, 4096); ; {
		n, err := messages.Read(buffer)
		if err != nil {
			_ = unix.Kill(-1, unix.SIGTERM)
			return
		}
		if stderr, err := unix.Open(procPath(pid, "fd/2"), unix.O_WRONLY|unix.O_APPEND|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0); err == nil {
			_, _ = unix.Write(stderr, buffer[:n])
			_ = unix.Close(stderr)
		}
	}
}

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// reap collects orphans too, and lets traced processes go on.
func (g *guest) reap() {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG|unix.WUNTRACED|unix.WALL, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if pid <= 0 {
			return
		} else if status.Stopped() && g.traces && !g.resume(pid, status) {
			continue
		}
		for _, p := range g.processes {
			switch {
			case p.pid != pid:
			case !status.Stopped():
				g.finish(p, status)
			case p.leads && p.started:
				_ = g.conn.Send(Reply{Kind: Stopped, Process: p.id, Code: int(status.StopSignal())})
			}
		}
	}
}

func (g *guest) finish(p *process, status unix.WaitStatus) {
	if !p.started {
		p.ended = &status
		return
	}
	delete(g.processes, p.id)
	reply := Reply{Kind: Exited, Process: p.id, Code: status.ExitStatus()}
	if status.Signaled() {
		reply.Code = 128 + int(status.Signal())
	}
	if p.leads && os.Getpid() == first { // the supervisor now ends the kernel
		reply.AtTaskBound = reply.Code != 0 && g.terms.Processes > 1 && countTasks()+1 >= g.taskBound
	} else {
		freezer.EndSession(p.session())
	}
	_ = g.conn.Send(reply)
	if p.leads && os.Getpid() != first { // which lets go of the terminal
		os.Exit(0)
	}
}

func (p *process) session() int {
	if p.leads {
		return os.Getpid()
	}
	return p.pid
}

func (p *process) signal(s *Signal) {
	// A shell inside may have given the terminal to a job of its own, which keeps it.
	if group, err := unix.IoctlGetUint32(terminal, unix.TIOCGPGRP); s.Foreground && p.terminal && err == nil && int(group) == os.Getpid() {
		_ = unix.IoctlSetPointerInt(terminal, unix.TIOCSPGRP, p.pid)
	}
	if unix.Kill(-p.pid, s.Signal) != nil { // it has left its group
		_ = unix.Kill(p.pid, s.Signal)
	}
}
