package stdio

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// A canceller ends waits on the caller's descriptors. Those are shared with
// other programs, so they cannot be made non-blocking for Go's own poller.
type canceller int

func newCanceller() (canceller, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	return canceller(fd), err
}

func (c canceller) cancel() { _, _ = unix.Write(int(c), []byte{1, 0, 0, 0, 0, 0, 0, 1}) }

func (c canceller) close() { _ = unix.Close(int(c)) }

const forever = -1

// wait reports whether fd became ready, and whether to go on at all.
func (c canceller) wait(fd int, events int16, milliseconds int) (ready, live bool) {
	fds := []unix.PollFd{{Fd: int32(fd), Events: events}, {Fd: int32(c), Events: unix.POLLIN}}
	for {
		if _, err := unix.Poll(fds, milliseconds); !errors.Is(err, unix.EINTR) {
			return fds[0].Revents != 0, err == nil && fds[1].Revents == 0
		}
	}
}

// write writes all of data to a non-blocking descriptor.
func (c canceller) write(fd int, data []byte) bool {
	for len(data) > 0 {
		n, err := unix.Write(fd, data)
		if errors.Is(err, unix.EAGAIN) {
			if _, live := c.wait(fd, unix.POLLOUT, forever); live {
				continue
			}
		}
		if err != nil {
			return false
		}
		data = data[n:]
	}
	return true
}

// A patient writer waits even if another program, as Node does, has made the
// descriptor that they share non-blocking.
type patient struct{ file *os.File }

func (p patient) Write(data []byte) (written int, err error) {
	for {
		n, err := p.file.Write(data[written:])
		written += n
		if !errors.Is(err, unix.EAGAIN) {
			return written, err
		}
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(p.file.Fd()), Events: unix.POLLOUT}}, forever)
	}
}

// pending returns how many bytes wait to be read from a pipe or terminal.
func pending(fd int) int {
	n, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ)
	return int(n)
}
