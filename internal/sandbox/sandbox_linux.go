// Package sandbox runs a command in namespaces of its own, under Landlock and
// seccomp, with no capabilities and no route out.
//
// It trusts the kernel. The workload can reach what the plan's mounts show and
// what the supervisor relays, and nothing else; choosing those is the caller's
// job. When the supervisor ends, however it ends, the kernel ends the sandbox.
package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	_ "github.com/cordon-run/cordon/internal/sandbox/inside" // lets this binary be init
	"github.com/cordon-run/cordon/internal/sandbox/machine"
	"github.com/cordon-run/cordon/internal/sandbox/spawn"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// A Sandbox is one init process and all that runs below it.
type Sandbox struct {
	spawned    chan struct{} // closed once the fields below, or err, are set
	err        error
	pid, pidfd int // init's
	conn       *wire.Conn[wire.Request, wire.Reply]
	stderr     *os.File // init's, for the day it crashes
	hostID     int      // who the workload is on the host, when root starts it

	replies chan reply // all but sockets; closed when init is gone
	sockets chan []int // closed likewise
	asking  sync.Mutex // one socket at a time

	freezes  chan *wire.Failure // closed like sockets
	freezing sync.Mutex         // guards holds and running, and is held while init is asked
	holds    int
	running  bool
	killed   atomic.Bool

	files        map[wire.Role]*os.File
	size         func() machine.Size
	limits       *limiter
	reaped       chan struct{}
	killing, end sync.Once
	freeing      sync.WaitGroup
}

type reply struct {
	wire.Reply
	fds []int
}

// Start begins to make a sandbox, and returns at once so that the caller can
// prepare its plan meanwhile. An error shows in Prepare.
func Start() *Sandbox { return Adopt(spawn.Start()) }

// Adopt is Start for an init that is on its way already.
func Adopt(first *spawn.Init) *Sandbox {
	s := &Sandbox{
		spawned: make(chan struct{}), reaped: first.Reaped,
		replies: make(chan reply, 16), sockets: make(chan []int, 1), freezes: make(chan *wire.Failure, 1),
		files: map[wire.Role]*os.File{}, size: sync.OnceValue(machine.Measure),
	}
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

func (s *Sandbox) connect(first *spawn.Init) (err error) {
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

func (s *Sandbox) listen() {
	defer close(s.replies)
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
			s.replies <- reply{message, fds}
		}
	}
}

// next returns init's next reply, or why there is none.
func (s *Sandbox) next() (reply, error) {
	r, ok := <-s.replies
	switch {
	case !ok:
		s.kill()
		text, _ := io.ReadAll(io.LimitReader(s.stderr, 4096))
		if line, _, _ := strings.Cut(string(text), "\n"); line != "" {
			return r, fmt.Errorf("%w: %s", ErrInitLost, line)
		}
		return r, ErrInitLost
	case r.Kind == wire.Failed && r.Failure != nil:
		return r, r.Failure
	}
	return r, nil
}

// ErrInitLost means that the sandbox ended without saying how.
var ErrInitLost = errors.New("the sandbox's first process ended unexpectedly")

// expect sends a request and waits for its answer. If init has already failed,
// its reason matters more than the broken socket.
func (s *Sandbox) expect(kind wire.Kind, request wire.Request, fds ...int) (reply, error) {
	if err := s.conn.Send(request, fds...); err != nil && !errors.Is(err, unix.EPIPE) && !errors.Is(err, unix.ECONNRESET) {
		return reply{}, err
	}
	r, err := s.next()
	if err == nil && r.Kind != kind {
		wire.CloseAll(r.fds)
		err = errors.New("the sandbox answered out of turn")
	}
	return r, err
}

// Take returns a descriptor that init handed out, or nil. The caller closes it.
func (s *Sandbox) Take(role wire.Role) *os.File {
	file := s.files[role]
	delete(s.files, role)
	return file
}

// An ExecError says that the command itself could not be executed.
type ExecError struct {
	Command string
	Errno   syscall.Errno
}

func (e *ExecError) Error() string {
	if e.NotFound() {
		return e.Command + ": command not found in the sandbox"
	}
	return e.Command + ": cannot be executed: " + e.Errno.Error()
}

// NotFound tells a missing command from one that may not run.
func (e *ExecError) NotFound() bool { return e.Errno == unix.ENOENT || e.Errno == unix.ENOTDIR }

// Exec starts the workload.
func (s *Sandbox) Exec(start wire.Start) error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	start.Frozen = s.holds > 0
	started, err := s.expect(wire.Started, wire.Request{Start: &start})
	var failure *wire.Failure
	if errors.As(err, &failure) && failure.Step == wire.StepExec {
		return &ExecError{Command: start.Argv[0], Errno: failure.Errno}
	}
	s.running = err == nil
	if s.running {
		s.limits.watch(started.TaskBound, func() { s.Signal(wire.Signal{Signal: unix.SIGKILL, All: true}) })
	}
	return err
}

// Signal has init signal the workload.
func (s *Sandbox) Signal(signal wire.Signal) { _ = s.conn.Send(wire.Request{Signal: &signal}) }

// Socket returns a new TCP socket that belongs to the sandbox's network.
func (s *Sandbox) Socket(ipv6 bool) (int, error) {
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

// An Exit says how a workload ended.
type Exit struct {
	Code     int   // 128+n after signal n
	Exceeded Limit // the limit that it ran into, if any
	// Default is that limit in words, if it was the machine's default and not the contract's.
	Default string
	// Inferred is set if the workload was seen with all the processes that it may have. It may not have asked for more.
	Inferred bool
}

// Explain says which limit the workload ran into, and how a default is raised.
func (e Exit) Explain() string {
	if e.Default == "" {
		return "the contract's limits." + string(e.Exceeded)
	}
	return fmt.Sprintf("the default limit on %[1]s (%[2]s); to raise it, set limits.%[1]s in the contract, or set that to none", e.Exceeded, e.Default)
}

// Wait returns once the workload and every descendant have ended. It calls
// stopped each time a signal stops the workload.
func (s *Sandbox) Wait(stopped func(syscall.Signal)) (Exit, error) {
	for {
		r, err := s.next()
		wire.CloseAll(r.fds)
		if err == nil && r.Kind == wire.Stopped {
			stopped(syscall.Signal(r.Code))
			continue
		}
		s.kill()
		broken := s.limits.exceeded()
		exit := Exit{Code: r.Code & 0xff, Exceeded: broken.limit, Default: broken.byDefault}
		if exit.Exceeded == "" && (r.AtTaskBound || s.limits.atTaskBound.Load()) {
			exit.Exceeded, exit.Inferred = Processes, true
		}
		if r.TimedOut {
			exit.Exceeded, exit.Default, exit.Inferred = Time, "", false
		}
		if errors.Is(err, ErrInitLost) && s.killed.Load() {
			exit.Code, err = 128+int(unix.SIGKILL), nil
		}
		return exit, err
	}
}

// Kill ends the workload, frozen or not, and returns when nothing of it is left.
func (s *Sandbox) Kill() {
	s.killed.Store(true)
	s.kill()
}

// kill ends init, and with it all that is left. Whatever init claims, only its
// end shows that nothing inside still runs.
func (s *Sandbox) kill() {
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
// Further lines name its cgroups. Call it after Prepare.
func (s *Sandbox) Identity() string {
	return strings.Join(slices.AppendSeq([]string{identity(strconv.Itoa(s.pid))}, maps.Values(s.limits.cgroups.made)), "\n")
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
			removeLeft(strings.Split(groups, "\n"))
			return true
		}
		time.Sleep(10 * time.Millisecond)
	}
	return false
}

// End ends the sandbox, and begins to free what it held. Its mounts may outlast the call.
func (s *Sandbox) End() {
	s.end.Do(func() {
		s.kill()
		if s.err != nil {
			return
		}
		_ = s.conn.Close()
		_ = s.stderr.Close()
		files := slices.Collect(maps.Values(s.files))
		s.freeing.Go(func() {
			s.limits.close()
			for _, file := range files {
				_ = file.Close()
			}
		})
	})
}

// Close is End, and returns once all is freed.
func (s *Sandbox) Close() {
	s.End()
	s.freeing.Wait()
}
