package egress

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const pipeSize = 1 << 20

// sparePipes are lent for as long as data flows. A pipe for each idle
// connection would use up the user's allowance, and shrink all their pipes.
var sparePipes = make(chan [2]int, 4)

func borrowPipe() (pipe [2]int, err error) {
	select {
	case pipe = <-sparePipes:
	default:
		if err = unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err == nil {
			_, _ = unix.FcntlInt(uintptr(pipe[0]), unix.F_SETPIPE_SZ, pipeSize)
		}
	}
	return pipe, err
}

func returnPipe(pipe [2]int, empty bool) {
	if empty {
		select {
		case sparePipes <- pipe:
			return
		default:
		}
	}
	_, _ = unix.Close(pipe[0]), unix.Close(pipe[1])
}

// pump moves bytes inside the kernel until from has no more.
func pump(to, from net.Conn) error {
	plainFrom, fromOK := from.(*net.TCPConn)
	plainTo, toOK := to.(*net.TCPConn)
	if !fromOK || !toOK {
		return copyPlainly(to, from)
	}
	source, err := plainFrom.SyscallConn()
	if err != nil {
		return err
	}
	sink, err := plainTo.SyscallConn()
	if err != nil {
		return err
	}
	for {
		pipe, held, err := fill(source)
		if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
			return copyPlainly(to, from)
		}
		if err != nil || held == 0 {
			return err
		}
		err = empty(sink, pipe[0], held)
		returnPipe(pipe, err == nil)
		if err != nil {
			return errors.Join(errNobodyReads, err)
		}
	}
}

// fill waits for data and returns it in a borrowed pipe.
func fill(source syscall.RawConn) (pipe [2]int, held int, err error) {
	waitErr := source.Read(func(fd uintptr) bool {
		if pipe, err = borrowPipe(); err != nil {
			return true
		}
		held, err = splice(int(fd), pipe[1], pipeSize)
		if held == 0 {
			returnPipe(pipe, true)
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	if waitErr != nil {
		return pipe, 0, waitErr
	}
	return pipe, held, err
}

func empty(sink syscall.RawConn, pipe, held int) (err error) {
	waitErr := sink.Write(func(fd uintptr) bool {
		for err = nil; held > 0 && err == nil; {
			var n int
			n, err = splice(pipe, int(fd), held)
			held -= n
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return cmp.Or(waitErr, err)
}

func splice(from, to, size int) (int, error) {
	for {
		n, err := unix.Splice(from, nil, to, nil, size, unix.SPLICE_F_MOVE|unix.SPLICE_F_NONBLOCK)
		if !errors.Is(err, unix.EINTR) {
			return int(max(n, 0)), err
		}
	}
}

// acceptWaiting returns a connection that is already queued, or nil.
func acceptWaiting(listener *net.TCPListener) (conn *net.TCPConn) {
	raw, err := listener.SyscallConn()
	if err != nil {
		return nil
	}
	_ = raw.Control(func(fd uintptr) {
		if accepted, _, err := unix.Accept4(int(fd), unix.SOCK_CLOEXEC); err == nil {
			conn, _ = adopt(accepted)
		}
	})
	return conn
}

// adopt takes over a connected TCP socket.
func adopt(fd int) (*net.TCPConn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		_ = conn.Close()
		return nil, errors.New("not a TCP socket")
	}
	return tcp, nil
}

// copyPlainly is pump for TLS to a proxy, for data that must be looked at, or a moment when no descriptor is free for a pipe.
func copyPlainly(to io.Writer, from io.Reader) error {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if _, writeErr := to.Write(buffer[:n]); writeErr != nil {
			return errors.Join(errNobodyReads, writeErr)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
