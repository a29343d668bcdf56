package initproc

import (
	"syscall"

	"github.com/cordon-run/cordon/internal/sandbox/keeper"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/hosting"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

func (b *box) prepareHosting() (err error) {
	if b.Setup.Hosts {
		b.messages, err = hosting.Prepare(b.HandOut)
	}
	return err
}

func (b *box) finishHosting() error {
	if !b.Setup.Hosts {
		return nil
	}
	return hosting.Finish(b.tree.shown, b.Setup.Root.LateCovers, b.HandOut)
}

// Launch implements keeper.Workload. The confined thread keeps its rights until it has started a runtime, whose namespace takes them away.
func (b *box) Launch(s *wire.Start, sys *syscall.SysProcAttr, main bool, fork func() error) error {
	const acrossMounts = "GIT_DISCOVERY_ACROSS_FILESYSTEM" // or git, started in a part, would not find its repository
	if len(b.tree.partSets) > 0 && keeper.Variable(s.Env, acrossMounts) == "" {
		s.Env = append(s.Env, acrossMounts+"=1")
	}
	if !main || !b.Setup.Hosts {
		return fork()
	} else if err := hosting.Enter(sys, b.Setup.UID, b.Setup.GID, fork); err != nil {
		return err
	}
	return b.dropRights()
}

// SignalAll implements keeper.Workload.
func (b *box) SignalAll(signal syscall.Signal) {
	if b.Setup.Hosts && signal == syscall.SIGTERM {
		_ = b.messages.Close() // the guest sends the signal
	} else {
		b.Namespace.SignalAll(signal)
	}
}
