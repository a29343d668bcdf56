package keeper

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/freezer"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// serveFurther answers a request about a process other than the main one. Its failure does not end the sandbox.
func (k *Keeper) serveFurther(r wire.Request) {
	k.launching.Lock()
	defer k.launching.Unlock()
	p, reply := k.further[r.Process], wire.Reply{Kind: wire.Started, Process: r.Process}
	var handed []int
	var err error
	switch {
	case r.Open != nil:
		reply.Kind, reply.Ready = wire.IsReady, &wire.Ready{}
		p, err = k.openStreams(r.Open.Streams, func(role wire.Role, fd int) {
			reply.Ready.Roles, handed = append(reply.Ready.Roles, role), append(handed, fd)
		})
		k.further[r.Process] = p
		defer wire.CloseAll(handed)
	case p == nil: // it has ended
		return
	case r.Signal != nil && r.Signal.End && p.pid == 0:
		err = sandbox.ErrNotRunning
	case r.Signal != nil && r.Signal.End:
		freezer.EndSessionIn(k.workload, p.pid)
		return
	case r.Signal != nil:
		r.Signal.Foreground = false // it leads its own session
		k.signal(p, r.Signal)
		return
	case r.Start != nil && p.pid == 0:
		err = k.startFurther(p, r.Start)
	}
	if err != nil || r.Start != nil {
		wire.CloseAll(append(p.opened, p.terminal))
		p.opened, p.terminal = nil, -1
	}
	if err != nil {
		delete(k.further, r.Process)
		reply, handed = failed(r.Process, "start the command", err), nil
	}
	_ = k.Conn.Send(reply, handed...)
}

func (k *Keeper) startFurther(p *process, s *wire.Start) error {
	signal.Notify(make(chan os.Signal, 1), Ignored...) // a child does not inherit a handler
	defer signal.Ignore(Ignored...)
	k.noteLeader(0, false, true)
	defer func() { k.noteLeader(p.pid, p.pid > 0, false) }()
	session := &syscall.SysProcAttr{Setsid: true, Setctty: p.terminal >= 0, Ctty: slices.Index(p.stdio[:], p.terminal)}
	err := k.confinedly(func() error {
		// The workload may have made the path a link to one of init's descriptors, in /proc.
		dir, err := unix.Openat2(unix.AT_FDCWD, s.Dir, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS})
		if err == nil {
			err = unix.Fchdir(dir)
			_ = unix.Close(dir)
		} else if errors.Is(err, unix.ENOSYS) { // the filter's answer, where all of those have a path anyway
			err = unix.Chdir(s.Dir)
		}
		if err != nil {
			return fmt.Errorf("enter %s: %w", s.Dir, err)
		}
		return k.launch(p, s, session)
	})
	if err != nil && p.pid > 0 { // it has not got its limits
		_ = unix.Kill(p.pid, unix.SIGKILL)
	}
	return err
}

// leadsFurther reports whether a session is that of a further process.
func (k *Keeper) leadsFurther(session int) bool {
	if os.Getpid() == session {
		return false
	}
	k.leading.Lock()
	defer k.leading.Unlock()
	return k.starting || k.leaders[session]
}

// noteLeader has its own lock, as a child may make trapped calls while it is being started.
func (k *Keeper) noteLeader(pid int, leads, starting bool) {
	k.leading.Lock()
	defer k.leading.Unlock()
	k.starting = starting
	if leads {
		k.leaders[pid] = true
	} else {
		delete(k.leaders, pid)
	}
}

// BetweenLaunches calls f while init has no child that has yet to execute its program.
func (k *Keeper) BetweenLaunches(f func()) {
	k.launching.Lock()
	defer k.launching.Unlock()
	f()
}
