// Package namespaces is the back end that runs a workload in Linux namespaces of its own,
// under Landlock and seccomp, with no capabilities and no route out.
//
// It trusts the kernel, and needs user namespaces. When the supervisor ends, however it ends,
// the kernel ends the sandbox. The packages below this one are its private parts.
package namespaces

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/limits"
	"github.com/cordon-run/cordon/internal/sandbox/machine"
	_ "github.com/cordon-run/cordon/internal/sandbox/namespaces/initproc" // lets this binary be init
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/netns"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/spawn"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// A Backend makes sandboxes. Its zero value is ready for use, and safe for concurrent use.
type Backend struct{ ahead atomic.Pointer[instance] }

// An Init is a sandbox's first process, which has not been given a plan yet.
type Init = spawn.Init

// Ahead returns a back end whose first sandbox has an init that is on its way already.
func Ahead(first *Init) *Backend {
	b := &Backend{}
	b.ahead.Store(adopt(first))
	return b
}

// New implements sandbox.Backend.
func (b *Backend) New() sandbox.Instance {
	if s := b.ahead.Swap(nil); s != nil {
		return s
	}
	return adopt(spawn.Start())
}

// NewAsRoot implements sandbox.RootBackend. An init that was started ahead has the caller's own user, and so cannot serve.
func (b *Backend) NewAsRoot() sandbox.Instance { return adopt(spawn.StartAsRoot()) }

// Close ends the init that was started ahead, if no sandbox has used it.
func (b *Backend) Close() {
	if s := b.ahead.Swap(nil); s != nil {
		s.Close()
	}
}

// Undumpable keeps this process's memory from core dumps and from the user's other processes, and still lets it make sandboxes.
func Undumpable() error { return spawn.Undumpable() }

// IsolatedNetwork makes every address local in the caller's new network namespace, which has no other link.
func IsolatedNetwork() error { return netns.Isolate() }

// An instance is one init process and all that runs below it.
type instance struct {
	spawned    chan struct{} // closed once the fields below, or err, are set
	err        error
	pid, pidfd int // init's
	conn       *wire.Conn[wire.Request, wire.Reply]
	stderr     *os.File // init's, for the day it crashes
	hostID     int      // who the workload is on the host, when root starts it
	asRoot     bool

	hosts     bool
	hostFiles HostFiles

	main      *process
	routing   sync.Mutex       // guards further and last
	further   map[int]*process // those that have not ended; nil once init is gone
	last      int
	unclaimed sync.Map // by process, the sandbox.Files that nobody has taken

	sockets chan []int // closed when init is gone
	asking  sync.Mutex // one socket at a time

	freezes  chan *sandbox.Failure // closed like sockets
	freezing sync.Mutex            // guards holds and running, and is held while init is asked
	holds    int
	running  bool
	killed   atomic.Bool

	network      sandbox.Network
	mounts       *os.File
	executions   atomic.Pointer[os.File] // until Observe takes it
	size         func() machine.Size
	limits       *limits.Limiter
	reaped       chan struct{}
	killing, end sync.Once
	freeing      sync.WaitGroup
}

func adopt(first *spawn.Init) *instance {
	s := &instance{
		spawned: make(chan struct{}), reaped: first.Reaped, asRoot: first.AsRoot, further: map[int]*process{},
		sockets: make(chan []int, 1), freezes: make(chan *sandbox.Failure, 1), size: sync.OnceValue(machine.Measure),
	}
	s.main = &process{in: s, replies: make(chan reply, 16)}
	go s.size() // while init starts
	go func() {
		err := s.connect(first)
		if err != nil {
			s.err = diagnose(err)
		}
		close(s.spawned)
		if err == nil {
			s.listen()
		}
	}()
	return s
}

func (s *instance) connect(first *spawn.Init) (err error) {
	<-first.Spawned
	if first.Err != nil {
		return first.Err
	}
	s.pid, s.pidfd, s.stderr, s.hostID = first.PID, first.PIDFD, first.Stderr, first.HostID
	if s.conn, err = wire.NewConn[wire.Request, wire.Reply](first.Control); err != nil {
		_, _, _ = unix.Close(first.Control), unix.Close(first.PIDFD), first.Stderr.Close() // init ends with its socket
	}
	return err
}

func (s *instance) listen() {
	defer s.endReplies()
	defer close(s.sockets)
	defer close(s.freezes)
	for {
		message, fds, err := s.conn.Receive()
		switch {
		case err != nil:
			return
		case message.Kind == wire.SocketMade:
			s.sockets <- fds
		case message.Kind == wire.FreezeDone:
			wire.CloseAll(fds)
			s.freezes <- message.Failure
		default:
			s.route(reply{message, fds})
		}
	}
}

func (s *instance) Network() sandbox.Network { return s.network }

func (s *instance) Socket(ipv6 bool) (int, error) {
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

func (s *instance) Kill() {
	s.killed.Store(true)
	s.kill()
}

// kill ends init, and with it all that is left. Whatever init claims, only its
// end shows that nothing inside still runs.
func (s *instance) kill() {
	<-s.spawned
	if s.err == nil {
		s.killing.Do(func() {
			_ = unix.PidfdSendSignal(s.pidfd, unix.SIGKILL, nil, 0)
			<-s.reaped
			_ = unix.Close(s.pidfd)
		})
	}
}

// Identity names the sandbox's init for as long as it exists, and never another process.
// Further lines name its cgroups.
func (s *instance) Identity() string {
	return strings.Join(append([]string{identity(strconv.Itoa(s.pid))}, s.limits.Groups()...), "\n")
}

func identity(pid string) string {
	stat, _ := os.ReadFile("/proc/" + pid + "/stat")
	const state, startTime = 0, 19
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= startTime || fields[state] == "Z" {
		return ""
	}
	return pid + " " + fields[startTime]
}

// AwaitEnd reports whether the sandbox of a supervisor that was killed has
// gone, and gives the kernel a moment to finish it. It then removes its cgroups.
func AwaitEnd(id string) bool {
	id, groups, _ := strings.Cut(id, "\n")
	pid, _, _ := strings.Cut(id, " ")
	for range 200 {
		if id == "" || identity(pid) != id {
			limits.RemoveLeft(strings.Split(groups, "\n"))
			return true
		}
		time.Sleep(10 * time.Millisecond)
	}
	return false
}

func (s *instance) End() {
	s.end.Do(func() {
		s.kill()
		if s.err != nil {
			return
		}
		_ = s.conn.Close()
		_ = s.stderr.Close()
		s.freeing.Go(func() {
			s.limits.Close()
			s.network.Close()
			s.unclaimed.Range(func(p, _ any) bool {
				p.(*process).Files().Close()
				return true
			})
			_, _ = s.mounts.Close(), s.executions.Swap(nil).Close()
		})
	})
}

func (s *instance) Close() {
	s.End()
	s.freeing.Wait()
}

func (s *instance) Freeze() error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	s.holds++
	if !s.running {
		return nil
	}
	defer s.limits.Freeze(true) // afterwards, because init must see each thread stop
	return s.askFreeze(wire.Freeze{})
}

func (s *instance) Thaw() error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	if s.holds == 0 {
		return nil
	}
	s.holds--
	if s.holds > 0 || !s.running {
		return nil
	}
	s.limits.Freeze(false)
	return s.askFreeze(wire.Freeze{Thaw: true})
}

func (s *instance) Refresh() error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	return s.askFreeze(wire.Freeze{Refresh: true})
}

func (s *instance) Cover(c sandbox.Cover) error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	return s.askFreeze(wire.Freeze{Cover: &c})
}

// askFreeze succeeds if init has gone, because so has the workload.
func (s *instance) askFreeze(f wire.Freeze) error {
	_ = s.conn.Send(wire.Request{Freeze: &f}) // if it fails, so does listen
	if failure := <-s.freezes; failure != nil {
		return failure
	}
	return nil
}
