package initproc

import (
	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/freezer"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

func (b *box) answerFreeze(request *wire.Freeze) {
	reply := wire.Reply{Kind: wire.FreezeDone}
	if request.Refresh {
		b.helping.Lock()
		defer b.helping.Unlock()
		if err := b.tree.refresh(); err != nil {
			reply.Failure = &sandbox.Failure{Step: "refresh the workspace", Text: err.Error()}
		}
	} else if request.Cover != nil {
		b.helping.Lock()
		defer b.helping.Unlock()
		if err := b.tree.coverLate(request.Cover); err != nil {
			reply.Failure = &sandbox.Failure{Step: "cover " + request.Cover.Path, Text: err.Error()}
		}
	} else if request.Thaw {
		b.thaw()
	} else if err := b.freeze(); err != nil {
		reply.Failure = &sandbox.Failure{Step: "freeze the workload", Text: err.Error()}
	}
	_ = b.conn.Send(reply)
}

// freeze takes over the processes that init has already sent SIGSTOP.
func (b *box) freeze(signaled ...int) error {
	f := b.freezer.Load()
	if f == nil {
		f = freezer.New(signaled...)
		b.freezer.Store(f)
	}
	err := f.StopAll()
	// The files must be still too, so a move that init is making for the workload ends first.
	b.helping.Lock()
	defer b.helping.Unlock()
	return err
}

func (b *box) thaw() {
	if f := b.freezer.Load(); f != nil {
		f.Thaw()
		b.freezer.Store(nil)
	}
}

// stoppedItself tells a stop by job control from one that freezing caused.
func (b *box) stoppedItself(status unix.WaitStatus) bool {
	traced := status>>16 != 0
	return !traced && b.freezer.Load() == nil && freezer.ThreadState(b.main.pid, b.main.pid) == 'T'
}
