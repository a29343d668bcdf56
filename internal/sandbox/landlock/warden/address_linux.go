package warden

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/landlock/exchange"
)

type address exchange.Address

var (
	any4      = [16]byte{10: 0xff, 0xff}
	loopback4 = [16]byte{10: 0xff, 0xff, 127, 0, 0, 1}
	loopback6 = [16]byte{15: 1}
)

func (a address) is4() bool        { return [12]byte(a.IP[:]) == [12]byte(any4[:]) }
func (a address) isAny() bool      { return a.IP == any4 || a.IP == [16]byte{} }
func (a address) isLoopback() bool { return a.IP == loopback6 || a.is4() && a.IP[12] == 127 }

// orLoopback is where a connection to a goes.
func (a address) orLoopback() address {
	if a.IP == any4 {
		a.IP = loopback4
	} else if a.isAny() {
		a.IP = loopback6
	}
	return a
}

// suits says how well a socket that is bound to a takes what is sent to another address. Zero is not at all.
func (a address) suits(to address) int {
	switch {
	case a.Port != to.Port:
	case a.IP == to.IP:
		return 3
	case a.isAny() && a.is4() == to.is4():
		return 2
	case a.isAny() && !a.is4():
		return 1
	}
	return 0
}

func (a address) clashes(b address) bool { return max(a.suits(b), b.suits(a)) > 1 }

func anyAddress(family int) address {
	if family == unix.AF_INET {
		return address{IP: any4}
	}
	return address{}
}

func parseAddress(family int, name []byte) (a address, err error) {
	switch given := int(binary.NativeEndian.Uint16(name)); {
	case given != unix.AF_INET && given != family:
		return a, unix.EAFNOSUPPORT
	case given == unix.AF_INET && len(name) >= unix.SizeofSockaddrInet4:
		a.IP = any4
		copy(a.IP[12:], name[4:8])
	case len(name) >= unix.SizeofSockaddrInet6-4:
		a.IP = [16]byte(name[8:])
	default:
		return a, unix.EINVAL
	}
	a.Port = binary.BigEndian.Uint16(name[2:])
	return a, nil
}

func (a address) name(family int) []byte {
	if family == unix.AF_NETLINK { // the kernel's
		return netlinkName(0)
	}
	head := binary.BigEndian.AppendUint16(binary.NativeEndian.AppendUint16(nil, uint16(family)), a.Port)
	if family == unix.AF_INET {
		return slices.Concat(head, a.IP[12:], make([]byte, 8))
	}
	return slices.Concat(head, make([]byte, 4), a.IP[:], make([]byte, 4))
}

// onHost is a port of the host's 127.0.0.1, where every real socket of the workload is.
func onHost(family, port int) unix.Sockaddr {
	if family == unix.AF_INET {
		return &unix.SockaddrInet4{Addr: [4]byte(loopback4[12:]), Port: port}
	}
	return &unix.SockaddrInet6{Addr: loopback4, Port: port}
}

// portIn takes the result of Getsockname or Getpeername.
func portIn(name unix.Sockaddr, _ error) int {
	switch name := name.(type) {
	case *unix.SockaddrInet4:
		return name.Port
	case *unix.SockaddrInet6:
		return name.Port
	}
	return 0
}
