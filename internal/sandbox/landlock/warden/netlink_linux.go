package warden

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"
)

// Programs list the network's interfaces by netlink, and some fail without it. They get a datagram
// socket on which the warden answers that there is loopback and nothing else.

const netlinkPort = 1

func netlinkName(port int) []byte {
	return slices.Concat(binary.NativeEndian.AppendUint16(nil, unix.AF_NETLINK), []byte{0, 0}, word(port), word(0))
}

func netlinkAttribute(kind uint16, data []byte) []byte {
	head := binary.NativeEndian.AppendUint16(binary.NativeEndian.AppendUint16(nil, uint16(unix.SizeofRtAttr+len(data))), kind)
	return slices.Concat(head, data, make([]byte, -len(data)&(unix.RTA_ALIGNTO-1)))
}

func answerNetlink(request []byte) []byte {
	if len(request) < unix.SizeofNlMsghdr {
		return nil
	}
	reply := func(kind uint16, parts ...[]byte) []byte {
		body := slices.Concat(parts...)
		head := binary.NativeEndian.AppendUint16(binary.NativeEndian.AppendUint16(word(unix.SizeofNlMsghdr+len(body)), kind), unix.NLM_F_MULTI)
		return slices.Concat(head, request[8:12], word(netlinkPort), body)
	}
	const index = 1
	name, done := []byte("lo\x00"), reply(unix.NLMSG_DONE, word(0))
	addressOf := func(family, prefix byte, ip []byte) []byte {
		return reply(unix.RTM_NEWADDR, []byte{family, prefix, unix.IFA_F_PERMANENT, unix.RT_SCOPE_HOST}, word(index), netlinkAttribute(unix.IFA_ADDRESS, ip))
	}
	switch binary.NativeEndian.Uint16(request[4:]) {
	case unix.RTM_GETLINK:
		link := slices.Concat(binary.NativeEndian.AppendUint16([]byte{0, 0}, unix.ARPHRD_LOOPBACK), word(index), word(unix.IFF_UP|unix.IFF_LOOPBACK|unix.IFF_RUNNING), word(0))
		return append(reply(unix.RTM_NEWLINK, link, netlinkAttribute(unix.IFLA_IFNAME, name), netlinkAttribute(unix.IFLA_ADDRESS, make([]byte, 6))), done...)
	case unix.RTM_GETADDR:
		return slices.Concat(addressOf(unix.AF_INET, 8, loopback4[12:]), addressOf(unix.AF_INET6, 128, loopback6[:]), done)
	}
	return reply(unix.NLMSG_ERROR, word(-int(unix.EOPNOTSUPP)), request[:unix.SizeofNlMsghdr])
}
