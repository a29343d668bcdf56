// Package exchange is what a sandbox with no network of its own and its supervisor say about connections.
//
// Each message that needs an answer comes with a line, a socket on which only that is given.
package exchange

import (
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// An Address has an IPv4 address in its mapped form.
type Address struct {
	IP   [16]byte
	Port uint16
}

// A Kind says what a Message is.
type Kind uint8

// The kinds. The first three come from the sandbox.
const (
	Connect   Kind = iota // an Answer on the line admits it, and the next brings the socket; closing the line refuses it
	Datagrams             // in place of a line, it has the socket that carries them
	Served                // the workload listens on that port; there is no line
	Listen                // for a listener that only the workload reaches
	Dial                  // for a connection to one of the workload's listeners
)

// A Message is about one address.
type Message struct {
	Kind Kind
	At   Address
}

// An Answer has a socket, unless it has an Errno.
type Answer struct{ Errno syscall.Errno }

// A Conn carries messages both ways, and a Line answers.
type (
	Conn = wire.Conn[Message, Message]
	Line = wire.Conn[Answer, Answer]
)

// Ask sends a message, and returns its line.
func Ask(conn *Conn, m Message) (*Line, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(ends[1])
	if err := conn.Send(m, ends[1]); err != nil {
		_ = unix.Close(ends[0])
		return nil, err
	}
	return wire.NewConn[Answer, Answer](ends[0])
}

// Socket waits for the answer that has one.
func Socket(line *Line) (int, error) {
	answer, fds, err := line.Receive()
	switch {
	case err != nil:
		return -1, err
	case len(fds) != 1:
		wire.CloseAll(fds)
		return -1, max(answer.Errno, unix.EPERM)
	}
	return fds[0], nil
}
