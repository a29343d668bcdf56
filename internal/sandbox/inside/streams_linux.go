package inside

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// openStreams makes the workload's standard descriptors. None is the
// caller's: through /proc, a descriptor can be opened again with other rights.
func (b *box) openStreams() (err error) {
	for i, stream := range b.setup.Streams {
		switch stream {
		case wire.Terminal:
			if b.terminal < 0 {
				err = b.openTerminal()
			}
			b.stdio[i] = b.terminal
		case wire.Pipe:
			b.stdio[i], err = b.openPipe(wire.Stdin + wire.Role(i))
		case wire.SameAsStdout:
			b.stdio[i] = b.stdio[1]
		default:
			b.stdio[i], err = unix.Open("/dev/null", unix.O_RDWR|unix.O_CLOEXEC, 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *box) openPipe(role wire.Role) (int, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return -1, err
	}
	theirs, ours := ends[0], ends[1]
	if role == wire.Stdin {
		theirs, ours = ours, theirs
	}
	b.hand(role, theirs)
	return ours, nil
}

// openTerminal makes init the leader of a session on a new terminal. The
// workload is a job in it, as it would be under a shell, and so can be stopped.
func (b *box) openTerminal() error {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/pts/ptmx", flags, 0)
	if err != nil {
		return fmt.Errorf("open a terminal: %w", err)
	}
	b.hand(wire.Master, master)
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return err
	}
	peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags)
	if errno != 0 {
		return errno
	}
	b.terminal = int(peer)
	return unix.IoctlSetInt(b.terminal, unix.TIOCSCTTY, 0)
}

// closeStreams leaves the pipes to the workload, so that they end with it.
func (b *box) closeStreams() {
	for i, stream := range b.setup.Streams {
		if stream == wire.Pipe || stream == wire.Null {
			_ = unix.Close(b.stdio[i])
		}
	}
}
