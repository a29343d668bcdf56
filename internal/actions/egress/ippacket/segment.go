package ippacket

import (
	"bytes"
	"encoding/binary"
	"net/netip"

	"golang.org/x/net/bpf"
)

// Offsets in a TCP header, and its least size.
const (
	sequenceAt = 4
	ackAt      = 8
	sizeAt     = 12
	flagsAt    = 13
	checksumAt = 16
	urgentAt   = 18
	headerSize = 20
)

// The flags of a segment.
const (
	syn = 0x02
	rst = 0x04
	ack = 0x10
)

// MaxHeaders is the most that the headers of IPv4 and TCP take together.
const MaxHeaders = 120

// admitted marks a SYN that may reach a listener. It stands in the urgent pointer, which means
// nothing there. It is no secret: a connection that skips the wait meets the gate when it is accepted.
const admitted = 0xc0d0

// A Segment is the header of a TCP segment.
type Segment struct {
	From, To netip.AddrPort
	header   []byte
}

// Parse4 reads a TCP segment in an IPv4 packet.
func Parse4(packet []byte) (Segment, bool) {
	if len(packet) < 20 {
		return Segment{}, false
	}
	start := min(len(packet), 4*int(packet[0]&0xf))
	return Parse(netip.AddrFrom4([4]byte(packet[12:])), netip.AddrFrom4([4]byte(packet[16:])), packet[start:])
}

// Parse reads a TCP segment. It keeps none of its data, which the sender will send again.
func Parse(from, to netip.Addr, data []byte) (Segment, bool) {
	if len(data) < headerSize {
		return Segment{}, false
	}
	size := 4 * int(data[sizeAt]>>4)
	if size < headerSize || size > len(data) {
		return Segment{}, false
	}
	return Segment{
		From: netip.AddrPortFrom(from, binary.BigEndian.Uint16(data)), To: netip.AddrPortFrom(to, binary.BigEndian.Uint16(data[2:])),
		header: bytes.Clone(data[:size]),
	}, true
}

// Opens reports whether the segment asks for a connection.
func (s Segment) Opens() bool { return s.header[flagsAt]&(syn|ack|rst) == syn }

// Accepts reports whether it grants one.
func (s Segment) Accepts() bool { return s.header[flagsAt]&(syn|ack|rst) == syn|ack }

// Refuses reports whether it is the kernel's answer for a port on which nothing listens.
func (s Segment) Refuses() bool {
	return s.header[flagsAt]&(syn|ack|rst) == rst|ack && s.Sequence() == 0
}

// Sequence is the same for a segment that is sent again.
func (s Segment) Sequence() uint32 { return binary.BigEndian.Uint32(s.header[sequenceAt:]) }

// Admission returns the opening segment again, as a packet that HoldFilter lets pass.
func (s Segment) Admission() []byte {
	header := bytes.Clone(s.header)
	binary.BigEndian.PutUint16(header[urgentAt:], admitted)
	return sealed(s.From, s.To, header)
}

// Refusal returns the packet that makes the sender's connect fail with "connection refused".
func (s Segment) Refusal() []byte {
	header := make([]byte, headerSize)
	binary.BigEndian.PutUint16(header, s.To.Port())
	binary.BigEndian.PutUint16(header[2:], s.From.Port())
	binary.BigEndian.PutUint32(header[ackAt:], s.Sequence()+1)
	header[sizeAt], header[flagsAt] = headerSize/4<<4, rst|ack
	return sealed(s.To, s.From, header)
}

func sealed(from, to netip.AddrPort, header []byte) []byte {
	binary.BigEndian.PutUint16(header[checksumAt:], 0)
	binary.BigEndian.PutUint16(header[checksumAt:], checksumBetween(from.Addr(), to.Addr(), tcp, header))
	return wrap(from.Addr(), to.Addr(), tcp, header)
}

// HoldFilter is for a listening socket. It drops each opening segment but an Admission, so that connect waits.
func HoldFilter() []bpf.Instruction {
	return []bpf.Instruction{
		bpf.LoadAbsolute{Off: flagsAt, Size: 1},
		bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: syn | ack},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: syn, SkipTrue: 3},
		bpf.LoadAbsolute{Off: urgentAt, Size: 2},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: admitted, SkipTrue: 1},
		bpf.RetConstant{},
		bpf.RetConstant{Val: ^uint32(0)},
	}
}

// TapFilter is for a raw TCP socket. It passes the headers of handshakes and resets, but not an Admission.
func TapFilter(ipv6 bool) []bpf.Instruction {
	var findHeader bpf.Instruction = bpf.LoadMemShift{}
	if ipv6 { // such a socket gets no IP header
		findHeader = bpf.LoadConstant{Dst: bpf.RegX}
	}
	return []bpf.Instruction{
		findHeader,
		bpf.LoadIndirect{Off: flagsAt, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpBitsNotSet, Val: syn | rst, SkipTrue: 2},
		bpf.LoadIndirect{Off: urgentAt, Size: 2},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: admitted, SkipTrue: 1},
		bpf.RetConstant{},
		bpf.RetConstant{Val: MaxHeaders},
	}
}
