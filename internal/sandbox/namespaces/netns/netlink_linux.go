package netns

import (
	"encoding/binary"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// Init writes its few netlink messages itself. Each library for that imports
// package net, which Go initialises late, and init would then pay for starting
// every package of the supervisor's before it could begin.

// A netlink is a socket on which the kernel answers before a send returns.
type netlink int

func dialNetlink(protocol int) (netlink, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, protocol)
	return netlink(fd), os.NewSyscallError("socket", err)
}

// acknowledged are the flags of a request whose answer send waits for.
const acknowledged = unix.NLM_F_REQUEST | unix.NLM_F_ACK | unix.NLM_F_CREATE

// send returns the first error with which the kernel answers the messages.
func (n netlink) send(messages ...[]byte) error {
	if err := unix.Sendto(int(n), slices.Concat(messages...), 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return os.NewSyscallError("sendto", err)
	}
	due := 0
	for _, m := range messages {
		if binary.NativeEndian.Uint16(m[6:])&unix.NLM_F_ACK != 0 {
			due++
		}
	}
	for buffer := make([]byte, 4096); due > 0; {
		size, _, err := unix.Recvfrom(int(n), buffer, unix.MSG_DONTWAIT)
		if err != nil {
			return os.NewSyscallError("recvfrom", err)
		}
		answers, err := syscall.ParseNetlinkMessage(buffer[:size])
		if err != nil {
			return err
		}
		for _, answer := range answers {
			if answer.Header.Type != unix.NLMSG_ERROR || len(answer.Data) < 4 {
				continue
			} else if code := int32(binary.NativeEndian.Uint32(answer.Data)); code != 0 {
				return os.NewSyscallError("netlink", unix.Errno(-code))
			}
			due--
		}
	}
	return nil
}

func message(kind, flags uint16, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	head := make([]byte, unix.SizeofNlMsghdr)
	binary.NativeEndian.PutUint32(head, uint32(len(head)+len(body)))
	binary.NativeEndian.PutUint16(head[4:], kind)
	binary.NativeEndian.PutUint16(head[6:], flags)
	return append(head, body...)
}

func attribute(kind uint16, data []byte) []byte {
	head := binary.NativeEndian.AppendUint16(binary.NativeEndian.AppendUint16(nil, uint16(unix.SizeofNlAttr+len(data))), kind)
	return slices.Concat(head, data, make([]byte, -len(data)&(unix.NLA_ALIGNTO-1)))
}

func nested(kind uint16, inner ...[]byte) []byte {
	return attribute(kind|unix.NLA_F_NESTED, slices.Concat(inner...))
}

func text(kind uint16, value string) []byte { return attribute(kind, append([]byte(value), 0)) }

// number is in network order, as nftables wants it.
func number(kind uint16, value int) []byte {
	return attribute(kind, binary.BigEndian.AppendUint32(nil, uint32(value)))
}
