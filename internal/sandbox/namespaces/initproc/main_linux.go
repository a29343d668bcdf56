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
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/freezer"
	"github.com/cordon-run/cordon/internal/sandbox/keeper"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/netns"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/spawn"
	"github.com/cordon-run/cordon/internal/sandbox/ruleset"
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
	*keeper.Keeper // its Helping guards the state of the parts
	freezer.Namespace

	tree       tree
	rootClosed bool
	ruleset    int // Landlock's, or -1
	confining  <-chan error
	messages   *os.File // to the guest, if the sandbox Hosts
}

func serve() int {
	b := &box{ruleset: -1}
	var err error
	if b.Keeper, err = keeper.New(controlFD, b); err != nil {
		return 1
	}
	b.Socket = b.sendSocket
	b.Serve([]keeper.Step{
		{Name: "set up the network", Run: b.buildNetwork}, // needs no contract, so the supervisor loads that meanwhile
		{Name: "receive the plan", Run: b.receiveSetup},
		{Name: "open the host's folders", Run: b.openSources},
		{Name: "take the workload's identity", Run: b.become}, // after openSources, which may need root's to pass through /root
		{Name: "build the root", Run: b.buildRoot},
		{Name: "open the standard streams", Run: b.OpenMain},
		{Name: "prepare the record of commands", Run: b.OpenObserver},
		{Name: "make room for the runtime", Run: b.prepareHosting},
		{Name: "prepare Landlock", Run: b.buildRuleset},
		{Name: "confine the workload", Run: b.confine}, // on its own thread, during the next step
		{Name: "build the root", Run: b.closeRoot},
		{Name: "make room for the runtime", Run: b.finishHosting},
		{Name: "confine the workload", Run: b.awaitConfinement},
	})
	return 1
}

// NoteTerminal implements keeper.Workload. All that the sandbox can see are its own.
func (b *box) NoteTerminal(int) {}

// Change implements keeper.Workload.
func (b *box) Change(request *wire.Freeze) *sandbox.Failure {
	if request.Refresh {
		if err := b.tree.refresh(); err != nil {
			return &sandbox.Failure{Step: "refresh the workspace", Text: err.Error()}
		}
	} else if err := b.tree.coverLate(request.Cover); err != nil {
		return &sandbox.Failure{Step: "cover " + request.Cover.Path, Text: err.Error()}
	}
	return nil
}

func (b *box) buildNetwork() (err error) {
	b.Ready.NoRedirect, err = netns.Build(b.HandOut)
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
		_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") // nothing is lost on loopback, and BBR would pace it
		fds = append(fds, fd)
	}
	_ = b.Conn.Send(wire.Reply{Kind: wire.SocketMade}, fds...)
	wire.CloseAll(fds)
}

func (b *box) receiveSetup() error {
	if err := b.ReceiveSetup(); err != nil {
		return err
	}
	b.Ready.LandlockABI = ruleset.ABI()
	b.Ready.SocketGuard = "read-only overlays"
	if b.landlockGuardsSockets() {
		b.Ready.SocketGuard = "Landlock"
	}
	return unix.Sethostname([]byte(sandbox.Hostname))
}

// take returns the next descriptor that came with the plan.
func (b *box) take() int {
	fd := b.Passed[0]
	b.Passed = b.Passed[1:]
	return fd
}

func (b *box) become() error {
	keeper.RaiseOOMScore()
	if b.Setup.Shifted {
		uid, gid := b.Setup.UID, b.Setup.GID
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
