package initproc

import (
	"syscall"

	"github.com/cordon-run/cordon/internal/sandbox/namespaces/hosting"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

func (b *box) prepareHosting() (err error) {
	if b.setup.Hosts {
		b.messages, err = hosting.Prepare(b.handOut)
	}
	return err
}

func (b *box) finishHosting() error {
	if !b.setup.Hosts {
		return nil
	}
	return hosting.Finish(b.tree.shown, b.setup.Root.LateCovers, b.handOut)
}

// launchMain runs on the confined thread. That keeps its rights until it has started a runtime, whose namespace takes them away.
func (b *box) launchMain(s *wire.Start, sys *syscall.SysProcAttr) error {
	launch := func() error { return b.launch(b.main, s, sys) }
	if !b.setup.Hosts {
		return launch()
	} else if err := hosting.Enter(sys, b.setup.UID, b.setup.GID, launch); err != nil {
		return err
	}
	return b.dropRights()
}
