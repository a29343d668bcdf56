// Package keeper is the part of a sandbox's first process, its init, that starts, watches, freezes and ends
// the workload on the supervisor's word. The back end says how it is confined, and which processes it has.
package keeper

import (
	"errors"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/freezer"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// A Workload is the back end's part.
type Workload interface {
	freezer.Scope
	// Launch runs on the confined thread. It calls fork, and may first change how that starts the process.
	Launch(s *wire.Start, sys *syscall.SysProcAttr, main bool, fork func() error) error
	// NoteTerminal is told of each terminal that is made for a process.
	NoteTerminal(master int)
	// Change refreshes or covers files.
	Change(*wire.Freeze) *sandbox.Failure
}

// A Keeper is the sandbox as init knows it.
type Keeper struct {
	Conn       *wire.Conn[wire.Reply, wire.Request]
	Setup      *wire.Setup
	Ready      wire.Ready
	Confined   Thread          // from which every process is started
	StrictPath string          // where that thread finds this binary
	Passed     []int           // the descriptors that came with Setup, but for the cgroups
	Socket     func(ipv6 bool) // answers a request for one, unless it is nil
	Helping    sync.Mutex      // held while init changes files for the workload

	workload  Workload
	handed    []int // for the supervisor, in the order of Ready.Roles
	main      *process
	observer  *observer // nil unless executions are reported
	cgroups   []int     // the cgroup.procs files that each process joins
	timedOut  atomic.Bool
	ending    atomic.Bool
	taskBound int                             // the workload's RLIMIT_NPROC, if that keeps limits.processes
	freezer   atomic.Pointer[freezer.Freezer] // nil unless the workload is held

	// launching is held while a child is started or reaped, as both wait for it. It guards further.
	launching sync.Mutex
	further   map[int]*process // by the supervisor's number, from Open until their end

	leading  sync.Mutex // guards the rest
	leaders  map[int]bool
	starting bool
}

// New takes over the socket to the supervisor.
func New(control int, workload Workload) (*Keeper, error) {
	conn, err := wire.NewConn[wire.Reply, wire.Request](control)
	return &Keeper{Conn: conn, StrictPath: wire.StrictPath, Confined: NewThread(), workload: workload, further: map[int]*process{}, leaders: map[int]bool{}}, err
}

// A Step is a part of building a sandbox.
type Step struct {
	Name string
	Run  func() error
}

// Serve builds the sandbox, and serves requests until the supervisor is gone or one fails.
func (k *Keeper) Serve(steps []Step) {
	for _, step := range steps {
		if err := step.Run(); err != nil {
			k.Fail(step.Name, err)
			return
		}
	}
	_ = k.Conn.Send(wire.Reply{Kind: wire.IsReady, Ready: &k.Ready}, k.handed...) // if it fails, so does the next Receive
	wire.CloseAll(k.handed)
	for {
		request, _, err := k.Conn.Receive()
		switch {
		case err != nil:
			return
		case request.Process != 0:
			k.serveFurther(request)
		case request.Start != nil && k.main.pid == 0:
			if err := k.startMain(request.Start); err != nil {
				k.Fail("start the command", err)
				return
			}
		case request.Signal != nil && request.Signal.Clock:
			if err := k.keepTime(); err != nil {
				k.Fail("set the time limit", err)
				return
			}
		case request.Socket != nil && k.Socket != nil:
			k.Socket(request.Socket.IPv6)
		case request.Signal != nil:
			k.signal(k.main, request.Signal)
		case request.Freeze != nil:
			k.answerFreeze(request.Freeze)
		}
	}
}

// ReceiveSetup waits for the plan.
func (k *Keeper) ReceiveSetup() error {
	request, fds, err := k.Conn.Receive()
	if err != nil {
		return err
	} else if request.Setup == nil {
		return errors.New("the first request is not a plan")
	}
	mounts := len(fds) - request.Setup.Cgroups
	k.Setup, k.Passed, k.cgroups = request.Setup, fds[:mounts], fds[mounts:]
	return nil
}

// HandOut gives a descriptor to the supervisor.
func (k *Keeper) HandOut(role wire.Role, fd int) {
	k.Ready.Roles, k.handed = append(k.Ready.Roles, role), append(k.handed, fd)
}

// Fail tells the supervisor, and returns an exit status.
func (k *Keeper) Fail(step string, err error) int {
	_ = k.Conn.Send(failed(0, step, err))
	return 1
}

func failed(process int, step string, err error) wire.Reply {
	failure := &sandbox.Failure{Step: step, Text: err.Error()}
	if !errors.As(err, &failure) {
		errors.As(err, &failure.Errno)
	}
	return wire.Reply{Kind: wire.Failed, Process: process, Failure: failure}
}
