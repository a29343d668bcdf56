package keeper

import (
	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/freezer"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

func (k *Keeper) answerFreeze(request *wire.Freeze) {
	reply := wire.Reply{Kind: wire.FreezeDone}
	if request.Refresh || request.Cover != nil {
		k.Helping.Lock()
		defer k.Helping.Unlock()
		reply.Failure = k.workload.Change(request)
	} else if request.Thaw {
		k.thaw()
	} else if err := k.freeze(); err != nil {
		reply.Failure = &sandbox.Failure{Step: "freeze the workload", Text: err.Error()}
	}
	_ = k.Conn.Send(reply)
}

// freeze takes over the processes that init has already sent SIGSTOP.
func (k *Keeper) freeze(signaled ...int) error {
	f := k.freezer.Load()
	if f == nil && k.Setup.Hosts {
		f = freezer.ForRuntime()
	} else if f == nil {
		f = freezer.New(k.workload, signaled...)
	}
	k.freezer.Store(f)
	err := f.StopAll()
	// The files must be still too, so a move that init is making for the workload ends first.
	k.Helping.Lock()
	defer k.Helping.Unlock()
	return err
}

func (k *Keeper) thaw() {
	if f := k.freezer.Load(); f != nil {
		f.Thaw()
		k.freezer.Store(nil)
	}
}

// stoppedItself tells a stop by job control from one that freezing caused.
func (k *Keeper) stoppedItself(status unix.WaitStatus) bool {
	traced := status>>16 != 0
	return !traced && k.freezer.Load() == nil && freezer.ThreadState(k.main.pid, k.main.pid) == 'T'
}
