package initproc

import (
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
func (b *box) serveFurther(r wire.Request) {
	b.launching.Lock()
	defer b.launching.Unlock()
	p, reply := b.further[r.Process], wire.Reply{Kind: wire.Started, Process: r.Process}
	var handed []int
	var err error
	switch {
	case r.Open != nil:
		reply.Kind, reply.Ready = wire.IsReady, &wire.Ready{}
		p, err = openStreams(r.Open.Streams, func(role wire.Role, fd int) {
			reply.Ready.Roles, handed = append(reply.Ready.Roles, role), append(handed, fd)
		})
		b.further[r.Process] = p
		defer wire.CloseAll(handed)
	case p == nil: // it has ended
		return
	case r.Signal != nil && r.Signal.End && p.pid == 0:
		err = sandbox.ErrNotRunning
	case r.Signal != nil && r.Signal.End:
		freezer.EndSession(p.pid)
		return
	case r.Signal != nil:
		r.Signal.Foreground = false // it leads its own session
		p.signal(r.Signal)
		return
	case r.Start != nil && p.pid == 0:
		err = b.startFurther(p, r.Start)
	}
	if err != nil || r.Start != nil {
		wire.CloseAll(append(p.opened, p.terminal))
		p.opened, p.terminal = nil, -1
	}
	if err != nil {
		delete(b.further, r.Process)
		reply, handed = failed(r.Process, "start the command", err), nil
	}
	_ = b.conn.Send(reply, handed...)
}

func (b *box) startFurther(p *process, s *wire.Start) error {
	signal.Notify(make(chan os.Signal, 1), ignored...) // a child does not inherit a handler
	defer signal.Ignore(ignored...)
	session := &syscall.SysProcAttr{Setsid: true, Setctty: p.terminal >= 0, Ctty: slices.Index(p.stdio[:], p.terminal)}
	err := b.confined.do(func() error {
		// The workload may have made the path a link to one of init's descriptors, in /proc.
		dir, err := unix.Openat2(unix.AT_FDCWD, s.Dir, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS})
		if err == nil {
			err = unix.Fchdir(dir)
			_ = unix.Close(dir)
		}
		if err != nil {
			return fmt.Errorf("enter %s: %w", s.Dir, err)
		}
		return b.launch(p, s, session)
	})
	if err != nil && p.pid > 0 { // it has not got its limits
		_ = unix.Kill(p.pid, unix.SIGKILL)
	}
	return err
}

// leadsFurther reports whether a session is that of a further process.
func (b *box) leadsFurther(session int) bool {
	b.launching.Lock()
	defer b.launching.Unlock()
	for _, p := range b.further {
		if p.pid == session {
			return true
		}
	}
	return false
}
