package stdio

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// carefulBytes is how much input is handed over a page at a time. A workload
// that has read this much is taken to want the rest.
const carefulBytes = 1 << 20

// A feeder copies standard input to the workload's pipe. From a file or a pipe
// it takes only what the workload has read, so that a command in a shell's
// "while read" loop leaves the next lines to the loop.
type feeder struct {
	pipe   int
	cancel canceller
	done   chan struct{}
	buffer []byte
}

func feed(pipe *os.File) (*feeder, error) {
	cancel, err := newCanceller()
	if err != nil {
		return nil, err
	}
	f := &feeder{pipe: int(pipe.Fd()), cancel: cancel, done: make(chan struct{}), buffer: make([]byte, 64<<10)}
	go func() {
		defer close(f.done)
		defer pipe.Close()
		if unix.SetNonblock(f.pipe, true) == nil && f.lend() {
			f.copy()
		}
	}()
	return f, nil
}

// lend reports whether there may be more to copy.
func (f *feeder) lend() bool {
	// A pipe of one page is writable only when it is empty.
	if _, err := unix.FcntlInt(uintptr(f.pipe), unix.F_SETPIPE_SZ, os.Getpagesize()); err != nil {
		return true
	}
	for total := 0; total < carefulBytes; {
		if _, live := f.cancel.wait(0, unix.POLLIN, forever); !live {
			return false
		}
		n, err := f.peek()
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
			continue
		} else if errors.Is(err, unix.EPIPE) {
			return false // the workload has closed its input
		} else if err != nil {
			break // a socket or a device, which cannot be looked into
		}
		_, live := f.cancel.wait(f.pipe, unix.POLLOUT, forever)
		left := pending(f.pipe)
		if n > left {
			_, _ = unix.Read(0, f.buffer[:n-left])
		}
		if n == 0 || left > 0 || !live {
			return false
		}
		total += n
	}
	_, _ = unix.FcntlInt(uintptr(f.pipe), unix.F_SETPIPE_SZ, len(f.buffer))
	return true
}

// peek puts the next input in the pipe and leaves it in standard input too.
func (f *feeder) peek() (int, error) {
	offset, err := unix.Seek(0, 0, io.SeekCurrent)
	if err != nil {
		n, err := unix.Tee(0, f.pipe, os.Getpagesize(), unix.SPLICE_F_NONBLOCK)
		return int(n), err
	}
	var info unix.Stat_t
	if unix.Fstat(0, &info) != nil || info.Mode&unix.S_IFMT != unix.S_IFREG {
		return 0, unix.EINVAL
	}
	n, err := unix.Pread(0, f.buffer[:os.Getpagesize()], offset)
	if err != nil {
		return 0, err
	}
	return unix.Write(f.pipe, f.buffer[:n])
}

func (f *feeder) copy() {
	for {
		if _, live := f.cancel.wait(0, unix.POLLIN, forever); !live {
			return
		}
		n, err := unix.Read(0, f.buffer)
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
			continue
		}
		if n <= 0 || !f.cancel.write(f.pipe, f.buffer[:n]) {
			return
		}
	}
}

func (f *feeder) close() {
	if f != nil {
		f.cancel.cancel()
		<-f.done
		f.cancel.close()
	}
}
