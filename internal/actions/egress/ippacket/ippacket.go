// Package ippacket builds the few IP packets that the proxy sends into a sandbox in another
// address's name, and reads the TCP segments that open connections there.
package ippacket

import (
	"encoding/binary"
	"net/netip"
	"slices"
)

// The numbers of the protocols.
const (
	icmp4 = 1
	tcp   = 6
	udp   = 17
	icmp6 = 58
)

const hopLimit = 64

// Datagram returns a UDP packet.
func Datagram(from, to netip.AddrPort, data []byte) []byte {
	message := append(make([]byte, 8, 8+len(data)), data...)
	binary.BigEndian.PutUint16(message[0:], from.Port())
	binary.BigEndian.PutUint16(message[2:], to.Port())
	binary.BigEndian.PutUint16(message[4:], uint16(len(message)))
	sum := checksumBetween(from.Addr(), to.Addr(), udp, message)
	if sum == 0 { // which would mean "none"
		sum = 0xffff
	}
	binary.BigEndian.PutUint16(message[6:], sum)
	return wrap(from.Addr(), to.Addr(), udp, message)
}

// Unreachable returns the ICMP error that makes the UDP socket at sender fail at once with "connection refused".
func Unreachable(sender, target netip.AddrPort) []byte {
	from, to := target.Addr(), sender.Addr()
	message := append(make([]byte, 8), Datagram(sender, target, nil)...)
	if to.Is4() {
		message[0], message[1] = 3, 3
		binary.BigEndian.PutUint16(message[2:], checksum(message))
		return wrap(from, to, icmp4, message)
	}
	message[0], message[1] = 1, 4
	binary.BigEndian.PutUint16(message[2:], checksumBetween(from, to, icmp6, message))
	return wrap(from, to, icmp6, message)
}

// wrap leaves IPv4's header checksum to the kernel.
func wrap(from, to netip.Addr, protocol byte, message []byte) []byte {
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
