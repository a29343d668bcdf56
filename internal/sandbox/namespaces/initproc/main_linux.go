// Package initproc is process 1 of a sandbox. It builds the root and the
// network, starts the workload on the supervisor's word, and ends everything
// when the workload or the supervisor ends.
//
// It holds capabilities in the sandbox's user namespace, and no secret.
// Importing it makes a binary able to act as init.
package initproc

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/freezer"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/netns"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/spawn"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// Taking over here, and not in main, spares init the start-up work of the
// packages that only the supervisor needs.
func init() {
	if len(os.Args) == 1 && os.Args[0] == spawn.InitName && os.Getpid() == 1 {
		os.Exit(serve())
	}
	if len(os.Args) > 2 && os.Args[0] == wire.StrictName {
		os.Exit(becomeStrict(os.Args[1], os.Args[2:]))
	}
}

const controlFD = 3

// A box is the sandbox as init knows it.
type box struct {
	conn  *wire.Conn[wire.Reply, wire.Request]
	setup *wire.Setup
	ready wire.Ready

	passed     []int // from the supervisor, in the order of wire.Setup
	handed     []int // for the supervisor, in the order of ready.Roles
	tree       tree
	rootClosed bool
	ruleset    int // Landlock's, or -1
	confined   thread
	confining  <-chan error
	main       *process
	observer   *observer // nil unless executions are reported
	messages   *os.File  // to the guest, if the sandbox Hosts
	cgroups    []int     // the cgroup.procs files that each process joins
	timedOut   atomic.Bool
	taskBound  int                             // the workload's RLIMIT_NPROC, if that keeps limits.processes
	freezer    atomic.Pointer[freezer.Freezer] // nil unless the workload is held

	// launching is held while a child is started or reaped, as both wait for it. It guards further.
	launching sync.Mutex
	further   map[int]*process // by the supervisor's number, from Open until their end

	// helping is held while init answers one of the workload's calls. It guards the state of the parts.
	helping sync.Mutex
}

var steps = []struct {
	name string
	run  func(*box) error
}{
	{"set up the network", (*box).buildNetwork}, // needs no contract, so the supervisor loads that meanwhile
	{"receive the plan", (*box).receiveSetup},
	{"open the host's folders", (*box).openSources},
	{"take the workload's identity", (*box).become}, // after openSources, which may need root's to pass through /root
	{"build the root", (*box).buildRoot},
	{"open the standard streams", (*box).openMain},
	{"prepare the record of commands", (*box).openObserver},
	{"make room for the runtime", (*box).prepareHosting},
	{"prepare Landlock", (*box).buildRuleset},
	{"confine the workload", (*box).confine}, // on its own thread, during the next step
	{"build the root", (*box).closeRoot},
	{"make room for the runtime", (*box).finishHosting},
	{"confine the workload", (*box).awaitConfinement},
}

func serve() int {
	conn, err := wire.NewConn[wire.Reply, wire.Request](controlFD)
	if err != nil {
		return 1
	}
	b := &box{conn: conn, confined: newThread(), further: map[int]*process{}, ruleset: -1}
	for _, step := range steps {
		if err := step.run(b); err != nil {
			return b.fail(step.name, err)
		}
	}
	if err := conn.Send(wire.Reply{Kind: wire.IsReady, Ready: &b.ready}, b.handed...); err != nil {
		return 1
	}
	wire.CloseAll(b.handed)
	return b.serveRequests()
}

// serveRequests serves requests until the supervisor is gone.
func (b *box) serveRequests() int {
	for {
		request, _, err := b.conn.Receive()
		switch {
		case err != nil:
			return 1
		case request.Process != 0:
			b.serveFurther(request)
		case request.Start != nil && b.main.pid == 0:
			if err := b.startMain(request.Start); err != nil {
				return b.fail("start the command", err)
			}
		case request.Signal != nil && request.Signal.Clock:
			if err := b.keepTime(); err != nil {
				return b.fail("set the time limit", err)
			}
		case request.Signal != nil:
			b.main.signal(request.Signal)
		case request.Freeze != nil:
			b.answerFreeze(request.Freeze)
		case request.Socket != nil:
			b.sendSocket(request.Socket.IPv6)
		}
	}
}

func (b *box) fail(step string, err error) int {
	_ = b.conn.Send(failed(0, step, err))
	return 1
}

func failed(process int, step string, err error) wire.Reply {
	failure := &sandbox.Failure{Step: step, Text: err.Error()}
	if !errors.As(err, &failure) {
		errors.As(err, &failure.Errno)
	}
	return wire.Reply{Kind: wire.Failed, Process: process, Failure: failure}
}

func (b *box) buildNetwork() (err error) {
	b.ready.NoRedirect, err = netns.Build(b.handOut)
	return err
}

func (b *box) sendSocket(ipv6 bool) {
	domain := unix.AF_INET
	if ipv6 {
		domain = unix.AF_INET6
	}
	var fds []int
	fd, err := unix.Socket(domain, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		fds = append(fds, fd)
	}
	_ = b.conn.Send(wire.Reply{Kind: wire.SocketMade}, fds...)
	wire.CloseAll(fds)
}

func (b *box) receiveSetup() error {
	request, fds, err := b.conn.Receive()
	if err != nil {
		return err
	}
	if request.Setup == nil {
		return errors.New("the first request is not a plan")
	}
	mounts := len(fds) - request.Setup.Cgroups
	b.setup, b.passed, b.cgroups = request.Setup, fds[:mounts], fds[mounts:]
	b.ready.LandlockABI = landlockABI()
	b.ready.SocketGuard = "read-only overlays"
	if b.landlockGuardsSockets() {
		b.ready.SocketGuard = "Landlock"
	}
	return unix.Sethostname([]byte(sandbox.Hostname))
}

// take returns the next descriptor that came with the plan.
func (b *box) take() int {
	fd := b.passed[0]
	b.passed = b.passed[1:]
	return fd
}

// handOut gives a descriptor to the supervisor.
func (b *box) handOut(role wire.Role, fd int) {
	b.ready.Roles = append(b.ready.Roles, role)
	b.handed = append(b.handed, fd)
}

func (b *box) become() error {
	raiseOOMScore()
	if b.setup.Shifted {
		uid, gid := b.setup.UID, b.setup.GID
		if err := errors.Join(syscall.Setgroups(nil), syscall.Setresgid(gid, gid, gid), syscall.Setresuid(uid, uid, uid)); err != nil {
			return err
		}
		// A change of user clears the signal that the supervisor asked for.
		if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
			return err
		}
	}
	// The workload has the same user. This keeps it out of init's memory and descriptors.
	return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}

// raiseOOMScore has the kernel end the workload, which inherits the score, before
// the user's own programs if memory runs out.
func raiseOOMScore() {
	const path, score = "/proc/self/oom_score_adj", 500
	text, _ := os.ReadFile(path)
	if now, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && now < score {
		_ = os.WriteFile(path, []byte(strconv.Itoa(score)), 0)
	}
}
