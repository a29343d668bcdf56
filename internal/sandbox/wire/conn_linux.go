package wire

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"reflect"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	maxMessage = 16 << 20 // well above the kernel's limit on a command line
	maxFiles   = 253      // SCM_MAX_FD
)

// A Conn sends values of type Out and receives values of type In, each with
// descriptors. Any goroutine may send; one receives.
type Conn[Out, In any] struct {
	file    *os.File
	sending sync.Mutex
}

// NewConn takes over fd, one end of a stream socket pair.
func NewConn[Out, In any](fd int) (*Conn[Out, In], error) {
	unix.CloseOnExec(fd)
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, fmt.Errorf("control socket: %w", err)
	}
	return &Conn[Out, In]{file: os.NewFile(uintptr(fd), "control socket")}, nil
}

// Close ends the conversation.
func (c *Conn[Out, In]) Close() error { return c.file.Close() }

// Send sends a message with copies of the descriptors.
func (c *Conn[Out, In]) Send(message Out, fds ...int) error {
	if len(fds) > maxFiles {
		return fmt.Errorf("%d descriptors in one message; the limit is %d", len(fds), maxFiles)
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	frame := appendValue(make([]byte, 4, 1024), reflect.ValueOf(message))
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	raw, err := c.file.SyscallConn()
	if err != nil {
		return err
	}
	var sent int
	var sendErr error
	if err := raw.Write(func(fd uintptr) bool {
		sent, sendErr = unix.SendmsgN(int(fd), frame, rights, nil, unix.MSG_NOSIGNAL)
		return sendErr != unix.EAGAIN
	}); err != nil {
		return err
	}
	if sendErr != nil || sent == len(frame) {
		return sendErr
	}
	_, err = c.file.Write(frame[sent:])
	return err
}

// Receive waits for a message. The caller owns the descriptors.
func (c *Conn[Out, In]) Receive() (message In, fds []int, err error) {
	size, fds, err := c.header()
	if err == nil && size > maxMessage {
		err = fmt.Errorf("message of %d bytes; the limit is %d", size, maxMessage)
	}
	if err == nil {
		body := make([]byte, size)
		if _, err = io.ReadFull(c.file, body); err == nil {
			message, err = decode[In](body)
		}
	}
	if err != nil {
		CloseAll(fds)
		return message, nil, err
	}
	return message, fds, nil
}

func (c *Conn[Out, In]) header() (size uint32, fds []int, err error) {
	raw, err := c.file.SyscallConn()
	if err != nil {
		return 0, nil, err
	}
	header, control := make([]byte, 4), make([]byte, unix.CmsgSpace(4*maxFiles))
	var got, controlSize int
	var receiveErr error
	if err := raw.Read(func(fd uintptr) bool {
		got, controlSize, _, _, receiveErr = unix.Recvmsg(int(fd), header, control, unix.MSG_CMSG_CLOEXEC)
		return receiveErr != unix.EAGAIN
	}); err != nil {
		return 0, nil, err
	}
	if receiveErr != nil {
		return 0, nil, receiveErr
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlSize])
	if err != nil {
		return 0, nil, err
	}
	for i := range messages {
		if rights, err := unix.ParseUnixRights(&messages[i]); err == nil {
			fds = append(fds, rights...)
		}
	}
	_, err = io.ReadFull(c.file, header[got:])
	return binary.BigEndian.Uint32(header), fds, err
}

// CloseAll closes each descriptor.
func CloseAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
