// Package remote is the supervisor's side of a sandbox whose init speaks package wire: its processes, freezing and limits.
package remote

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/limits"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// An Init is a sandbox's first process, as its back end has started it.
type Init interface {
	// Kill returns when nothing of the sandbox runs. It is called more than once.
	Kill()
	// Reaped is closed once init has ended.
	Reaped() <-chan struct{}
	// Adapt puts a command in the sandbox's terms.
	Adapt(sandbox.Command) sandbox.Command
}

// An Instance has the methods of a sandbox.Instance that are alike in all such back ends.
type Instance struct {
	Limits *limits.Limiter // set before Build

	init   Init
	conn   *wire.Conn[wire.Request, wire.Reply]
	stderr *os.File // init's, for the day it crashes

	main      *process
	routing   sync.Mutex       // guards further and last
	further   map[int]*process // those that have not ended; nil once init is gone
	last      int
	unclaimed sync.Map // by process, the sandbox.Files that nobody has taken

	sockets chan []int // closed when init is gone
	asking  sync.Mutex // one socket at a time

	freezes  chan *sandbox.Failure // closed when init is gone
	freezing sync.Mutex            // guards holds and running, and is held while init is asked
	holds    int
	running  bool
	killed   atomic.Bool

	executions atomic.Pointer[os.File] // until Observe takes it
}

// Connect takes over the socket to an init, and its standard error.
func Connect(init Init, control int, stderr *os.File) (s *Instance, err error) {
	s = &Instance{init: init, stderr: stderr, further: map[int]*process{}, sockets: make(chan []int, 1), freezes: make(chan *sandbox.Failure, 1)}
	s.main = &process{in: s, replies: make(chan reply, 16)}
	if s.conn, err = wire.NewConn[wire.Request, wire.Reply](control); err == nil {
		go s.listen()
	}
	return s, err
}

func (s *Instance) listen() {
	defer s.endReplies()
	defer close(s.sockets)
	defer close(s.freezes)
	for {
		message, fds, err := s.conn.Receive()
		if err != nil {
			return
		} else if message.Kind == wire.SocketMade {
			s.sockets <- fds
		} else if message.Kind == wire.FreezeDone {
			wire.CloseAll(fds)
			s.freezes <- message.Failure
		} else {
			s.route(reply{message, fds})
		}
	}
}

// Set gives init its plan, and waits until all is in place. The caller owns the files, but for the streams and Executions.
func (s *Instance) Set(setup *wire.Setup, fds []int) (*wire.Ready, map[wire.Role]*os.File, error) {
	r, err := s.main.expect(wire.IsReady, wire.Request{Setup: setup}, fds...)
	if err != nil {
		return nil, nil, err
	}
	files, err := r.files()
	s.main.setFiles(files)
	s.executions.Store(files[wire.Executions])
	return r.Ready, files, err
}

// Socket implements sandbox.Instance.
func (s *Instance) Socket(ipv6 bool) (int, error) {
	s.asking.Lock()
	defer s.asking.Unlock()
	if err := s.conn.Send(wire.Request{Socket: &wire.Socket{IPv6: ipv6}}); err != nil {
		return -1, err
	}
	fds := <-s.sockets
	if len(fds) != 1 {
		wire.CloseAll(fds)
		return -1, errors.New("the sandbox gave no socket")
	}
	return fds[0], nil
}

// Usage implements sandbox.Instance.
func (s *Instance) Usage() sandbox.Usage { return s.Limits.Usage() }

// StartClock begins the time that Limits.Time bounds, in a sandbox that Hosts.
func (s *Instance) StartClock() { s.main.signal(wire.Signal{Clock: true}) }

// KillAll kills every process but init. Unlike Kill, it leaves init to say which limit was passed.
func (s *Instance) KillAll() { s.main.signal(wire.Signal{Signal: syscall.SIGKILL, All: true}) }

// ObserveFrom has Observe read a pipe of what wire.AppendExecution writes, as init sees no program of the workload's. It takes the pipe over.
func (s *Instance) ObserveFrom(pipe *os.File) { s.executions.Store(pipe) }

// Kill implements sandbox.Instance.
func (s *Instance) Kill() {
	s.killed.Store(true)
	s.init.Kill()
}

// Free releases all that a sandbox which has ended still holds.
func (s *Instance) Free() {
	_, _, _ = s.conn.Close(), s.stderr.Close(), s.executions.Swap(nil).Close()
	s.Limits.Close()
	s.unclaimed.Range(func(p, _ any) bool {
		p.(*process).Files().Close()
		return true
	})
}

// Freeze implements sandbox.Instance.
func (s *Instance) Freeze() error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	s.holds++
	if !s.running {
		return nil
	}
	defer s.Limits.Freeze(true) // afterwards, because init must see each thread stop
	return s.askFreeze(wire.Freeze{})
}

// Thaw implements sandbox.Instance.
func (s *Instance) Thaw() error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	if s.holds == 0 {
		return nil
	}
	s.holds--
	if s.holds > 0 || !s.running {
		return nil
	}
	s.Limits.Freeze(false)
	return s.askFreeze(wire.Freeze{Thaw: true})
}

// Refresh implements sandbox.Instance.
func (s *Instance) Refresh() error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	return s.askFreeze(wire.Freeze{Refresh: true})
}

// Cover implements sandbox.Instance.
func (s *Instance) Cover(c sandbox.Cover) error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	return s.askFreeze(wire.Freeze{Cover: &c})
}

// askFreeze succeeds if init has gone, because so has the workload.
func (s *Instance) askFreeze(f wire.Freeze) error {
	_ = s.conn.Send(wire.Request{Freeze: &f}) // if it fails, so does listen
	if failure := <-s.freezes; failure != nil {
		return failure
	}
	return nil
}
