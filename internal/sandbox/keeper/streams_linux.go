package keeper

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// OpenMain makes init the leader of a session on the main process's terminal. That
// process is a job in it, as it would be under a shell, and so can be stopped.
func (k *Keeper) OpenMain() (err error) {
	k.main, err = k.openStreams(k.Setup.Streams, k.HandOut)
	if err == nil && k.main.terminal >= 0 {
		err = unix.IoctlSetInt(k.main.terminal, unix.TIOCSCTTY, 0)
	}
	return err
}

// openStreams makes a process's standard descriptors, and gives their other ends to hand.
// None is the caller's: through /proc, a descriptor can be opened again with other rights.
func (k *Keeper) openStreams(streams [3]sandbox.Stream, hand func(wire.Role, int)) (p *process, err error) {
	p = &process{terminal: -1}
	for i, stream := range streams {
		switch stream {
		case sandbox.Terminal:
			if p.terminal < 0 {
				p.terminal, err = k.openTerminal(hand)
			}
			p.stdio[i] = p.terminal
		case sandbox.Pipe:
			p.stdio[i], err = openPipe(wire.Stdin+wire.Role(i), hand)
		case sandbox.SameAsStdout:
			p.stdio[i] = p.stdio[1]
		default:
			p.stdio[i], err = unix.Open("/dev/null", unix.O_RDWR|unix.O_CLOEXEC, 0)
		}
		if err != nil {
			return p, err
		} else if stream == sandbox.Pipe || stream == sandbox.Null {
			p.opened = append(p.opened, p.stdio[i])
		}
	}
	return p, nil
}

func openPipe(role wire.Role, hand func(wire.Role, int)) (int, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return -1, err
	}
	theirs, ours := ends[0], ends[1]
	if role == wire.Stdin {
		theirs, ours = ours, theirs
	}
	hand(role, theirs)
	return ours, nil
}

func (k *Keeper) openTerminal(hand func(wire.Role, int)) (int, error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags, 0)
	if err != nil {
		return -1, fmt.Errorf("open a terminal: %w", err)
	}
	hand(wire.Master, master)
	k.workload.NoteTerminal(master)
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return -1, err
	}
	peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags)
	if errno != 0 {
		return -1, errno
	}
	return int(peer), nil
}
