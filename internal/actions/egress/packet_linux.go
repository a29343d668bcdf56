package egress

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

const hopLimit = 64

// answerPacket is a datagram from a flow's target to its socket inside.
func answerPacket(f flow, data []byte) []byte { return udpPacket(f.target, f.inside, data) }

// unreachablePacket is the ICMP error that makes the socket inside fail at once
// with "connection refused".
func unreachablePacket(f flow) []byte {
	from, to := f.target.Addr(), f.inside.Addr()
	message := append(make([]byte, 8), udpPacket(f.inside, f.target, nil)...)
	if to.Is4() {
		message[0], message[1] = 3, 3
		binary.BigEndian.PutUint16(message[2:], checksum(message))
		return ipPacket(from, to, unix.IPPROTO_ICMP, message)
	}
	message[0], message[1] = 1, 4
	binary.BigEndian.PutUint16(message[2:], checksumBetween(from, to, unix.IPPROTO_ICMPV6, message))
	return ipPacket(from, to, unix.IPPROTO_ICMPV6, message)
}

func udpPacket(from, to netip.AddrPort, data []byte) []byte {
	message := append(make([]byte, 8, 8+len(data)), data...)
	binary.BigEndian.PutUint16(message[0:], from.Port())
	binary.BigEndian.PutUint16(message[2:], to.Port())
	binary.BigEndian.PutUint16(message[4:], uint16(len(message)))
	sum := checksumBetween(from.Addr(), to.Addr(), unix.IPPROTO_UDP, message)
	if sum == 0 { // which would mean "none"
		sum = 0xffff
	}
	binary.BigEndian.PutUint16(message[6:], sum)
	return ipPacket(from.Addr(), to.Addr(), unix.IPPROTO_UDP, message)
}

// ipPacket leaves IPv4's header checksum to the kernel.
func ipPacket(from, to netip.Addr, protocol byte, message []byte) []byte {
	size := len(message)
	header := []byte{0x60, 0, 0, 0, byte(size >> 8), byte(size), protocol, hopLimit}
	if to.Is4() {
		size += 20
		header = []byte{0x45, 0, byte(size >> 8), byte(size), 0, 0, 0, 0, hopLimit, protocol, 0, 0}
	}
	return slices.Concat(header, from.AsSlice(), to.AsSlice(), message)
}

func checksumBetween(from, to netip.Addr, protocol byte, message []byte) uint16 {
	return checksum(from.AsSlice(), to.AsSlice(), []byte{0, protocol, byte(len(message) >> 8), byte(len(message))}, message)
}

// checksum is that of RFC 1071. Only the last part may have an odd length.
func checksum(parts ...[]byte) uint16 {
	var sum uint64
	for _, part := range parts {
		for i, b := range part {
			sum += uint64(b) << (8 * (1 - i%2))
		}
	}
	for sum > 0xffff {
		sum = sum&0xffff + sum>>16
	}
	return ^uint16(sum)
}
