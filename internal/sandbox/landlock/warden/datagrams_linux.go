package warden

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/landlock/exchange"
)

// A real UDP socket sends wherever sendmsg says, which a filter cannot read. So the workload gets one end of a
// pair, which reaches only the warden, and the calls that carry addresses are trapped by its number.

const (
	maxDatagram = 65507
	maxFlows    = 1024 // destinations of one socket
)

type datagrams struct {
	end     *os.File // the warden's
	to      address  // where it is connected, unless the port is zero
	sources []address
	flows   map[address]*os.File // to the supervisor
}

func packetPair(flags int) (ours *os.File, theirs int, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|flags, 0)
	if err != nil {
		return nil, -1, err
	}
	_ = unix.SetNonblock(ends[0], true)
	return os.NewFile(uintptr(ends[0]), "datagrams"), ends[1], nil
}

// eachPacket holds no buffer while it waits. An empty packet cannot be told from the end, and counts as that.
func eachPacket(from *os.File, take func([]byte)) {
	raw, err := from.SyscallConn()
	for size := 1; err == nil && size > 0; {
		var data []byte
		err = raw.Read(func(fd uintptr) bool {
			var failure error
			size, _, failure = unix.Recvfrom(int(fd), nil, unix.MSG_PEEK|unix.MSG_TRUNC)
			if failure == nil {
				data = make([]byte, size)
				size, _ = unix.Read(int(fd), data)
			}
			return !errors.Is(failure, unix.EAGAIN)
		})
		if err == nil && size > 0 {
			take(data)
		}
	}
}

// offer drops a packet for which there is no room, as UDP allows.
func offer(to *os.File, data []byte) error {
	raw, err := to.SyscallConn()
	if err == nil && raw.Control(func(fd uintptr) { err = unix.Send(int(fd), data, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) }) != nil {
		return io.ErrClosedPipe
	}
	return err
}

func (n *network) newDatagrams(s *socket, flags int) (err error) {
	d := &datagrams{flows: map[address]*os.File{}}
	if d.end, s.fd, err = packetPair(flags); err != nil {
		return err
	}
	s.datagrams, s.local = d, anyAddress(s.family).name(s.family)
	go eachPacket(d.end, func(data []byte) { // what is written with no address
		n.mu.Lock()
		defer n.mu.Unlock()
		_ = n.route(s, d.to, data)
	})
	return nil
}

func (d *datagrams) close() {
	if d != nil {
		_ = d.end.Close()
		for _, flow := range d.flows {
			_ = flow.Close()
		}
	}
}

func freeDatagramFD(c caller) int {
	for number := lastDatagramFD; number >= firstDatagramFD; number-- {
		if _, err := os.Lstat(c.fd(number)); err != nil {
			return number
		}
	}
	return -1
}

func (n *network) receiverAt(to address) (best *socket) {
	for _, s := range n.sockets {
		if s.datagrams != nil && s.at.suits(to) > 0 && (best == nil || s.at.suits(to) > best.at.suits(to)) {
			best = s
		}
	}
	return best
}

func (n *network) bindDatagrams(s *socket, at address) error {
	isTaken := func() bool {
		for _, other := range n.sockets {
			if other.datagrams != nil && other.at.clashes(at) {
				return true
			}
		}
		return false
	}
	if at.Port == 0 {
		const first, count = 32768, 28000
		at.Port = uint16(first + time.Now().UnixMicro()%count)
		for isTaken() && at.Port < 1<<16-1 {
			at.Port++
		}
	} else if isTaken() {
		n.collect()
	}
	if isTaken() {
		return unix.EADDRINUSE
	}
	s.at, s.local = at, at.name(s.family)
	return nil
}

func (n *network) connectDatagrams(s *socket, name []byte) error {
	if binary.NativeEndian.Uint16(name) == unix.AF_UNSPEC {
		s.datagrams.to, s.peer = address{}, nil
		return nil
	}
	to, err := parseAddress(s.family, name)
	if err == nil && s.at.Port == 0 {
		err = n.bindDatagrams(s, anyAddress(s.family))
	}
	if err == nil {
		s.datagrams.to = to.orLoopback()
		s.local, s.peer = s.sourceFor(to).name(s.family), s.datagrams.to.name(s.family)
	}
	return err
}

func (s *socket) sourceFor(to address) address {
	from := s.at
	if from.isAny() && to.is4() {
		from.IP = any4
	}
	return from.orLoopback()
}

func (s *socket) deliver(from address, data []byte) {
	d := s.datagrams
	if (d.to.Port == 0 || d.to == from) && offer(d.end, data) == nil && d.to.Port == 0 && len(d.sources) < maxFlows {
		d.sources = append(d.sources, from)
	}
}

// route sends a datagram to another of the workload's sockets, or else to the supervisor.
func (n *network) route(s *socket, to address, data []byte) error {
	if s.family == unix.AF_NETLINK {
		return offer(s.datagrams.end, answerNetlink(data))
	} else if to.Port == 0 {
		return unix.EDESTADDRREQ
	} else if s.at.Port == 0 && n.bindDatagrams(s, anyAddress(s.family)) != nil {
		return unix.EAGAIN
	} else if len(data) == 0 {
		return nil
	}
	if other := n.receiverAt(to); other != nil && to.isLoopback() {
		other.deliver(s.sourceFor(to), data)
		return nil
	}
	flows := s.datagrams.flows
	if flow := flows[to]; flow != nil {
		_ = offer(flow, data)
		return nil
	} else if len(flows) >= maxFlows {
		return unix.ENOBUFS
	}
	flow, theirs, err := packetPair(0)
	if err != nil {
		return err
	}
	flows[to] = flow
	_ = offer(flow, data)
	go func() {
		_ = n.conn.Send(exchange.Message{Kind: exchange.Datagrams, At: exchange.Address(to)}, theirs) // if it fails, the flow ends
		closeAll(theirs)
		eachPacket(flow, func(answer []byte) {
			n.mu.Lock()
			defer n.mu.Unlock()
			s.deliver(to, answer)
		})
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(flows, to)
		if s.datagrams.to == to { // nothing listens there
			s.deliver(to, nil)
		}
		_ = flow.Close()
	}()
	return nil
}

// A message is a struct msghdr, or the same in the arguments of sendto or recvfrom.
type message struct {
	name, nameSizeAt uint64
	nameSize         int
	parts            [][2]uint64 // address and size
}

const messageSize, manyMessageSize = 56, 64

func readMessage(c caller, at uint64) (m message, err error) {
	const mostParts = 1024
	head, err := c.read(at, messageSize)
	if err != nil {
		return m, err
	}
	number := binary.NativeEndian.Uint64
	m = message{name: number(head), nameSizeAt: at + 8, nameSize: int(binary.NativeEndian.Uint32(head[8:]))}
	if number(head[24:]) > mostParts {
		return m, unix.EMSGSIZE
	}
	parts, err := c.read(number(head[16:]), 16*int(number(head[24:])))
	for ; len(parts) > 0; parts = parts[16:] {
		m.parts = append(m.parts, [2]uint64{number(parts), number(parts[8:])})
	}
	return m, err
}

// transfer answers a send or a receive.
func (n *network) transfer(c caller, s *socket) (size int, err error) {
	m := message{name: c.Args[4], nameSize: c.int(5), nameSizeAt: c.Args[5], parts: [][2]uint64{{c.Args[1], c.Args[2]}}}
	if c.Call != unix.SYS_SENDTO && c.Call != unix.SYS_RECVFROM {
		if m, err = readMessage(c, c.Args[1]); err != nil {
			return 0, err
		}
	}
	switch c.Call {
	case unix.SYS_SENDTO, unix.SYS_SENDMSG:
		return n.send(c, s, m)
	case unix.SYS_SENDMMSG:
		return n.sendMany(c, s)
	}
	return later(c, func(c caller) (int, error) { return n.awaitDatagram(c, s, m) })
}

func (n *network) sendMany(c caller, s *socket) (sent int, err error) {
	for ; sent < min(c.int(2), 64) && err == nil; sent++ {
		at, size := c.Args[1]+uint64(sent*manyMessageSize), 0
		var m message
		if m, err = readMessage(c, at); err == nil {
			size, err = n.send(c, s, m)
		}
		if err != nil && sent > 0 {
			return sent, nil
		} else if err == nil {
			err = c.write(piece{at + messageSize, word(size)})
		}
	}
	return sent, err
}

func (n *network) send(c caller, s *socket, m message) (int, error) {
	to := s.datagrams.to
	if m.name != 0 && s.family != unix.AF_NETLINK {
		name, err := readName(c, m.name, m.nameSize)
		if err == nil {
			to, err = parseAddress(s.family, name)
		}
		if err != nil {
			return 0, err
		}
	}
	var data []byte
	for _, part := range m.parts {
		if part[1] > uint64(maxDatagram-len(data)) {
			return 0, unix.EMSGSIZE
		}
		more, err := c.read(part[0], int(part[1]))
		if err != nil {
			return 0, err
		}
		data = append(data, more...)
	}
	return len(data), n.route(s, to.orLoopback(), data)
}

func (n *network) awaitDatagram(c caller, s *socket, m message) (int, error) {
	flags := c.int(3)
	if c.Call == unix.SYS_RECVMSG {
		flags = c.int(2)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for began := time.Now(); s.fd >= 0; {
		size, err := s.receive(c, m, flags)
		if !errors.Is(err, unix.EAGAIN) || flags&unix.MSG_DONTWAIT != 0 || !blocks(s.fd) {
			return size, err
		}
		if limit, err := unix.GetsockoptTimeval(s.fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO); err == nil && limit.Nano() > 0 && time.Since(began).Nanoseconds() > limit.Nano() {
			return 0, unix.EAGAIN
		}
		fd := s.fd
		n.mu.Unlock()
		ended := !isReady(fd, unix.POLLIN, lookEvery) && c.interrupted() || !c.waiting()
		n.mu.Lock()
		if ended {
			return 0, unix.EINTR
		}
	}
	return 0, unix.EBADF
}

func (s *socket) receive(c caller, m message, flags int) (int, error) {
	d, buffer := s.datagrams, make([]byte, maxDatagram)
	whole, _, err := unix.Recvfrom(s.fd, buffer, unix.MSG_DONTWAIT|flags&unix.MSG_PEEK)
	if err != nil {
		return 0, err
	}
	if whole == 0 { // stands for the message that a port cannot be reached
		return 0, unix.ECONNREFUSED
	}
	from := d.to
	if len(d.sources) > 0 {
		from = d.sources[0]
		if flags&unix.MSG_PEEK == 0 {
			d.sources = d.sources[1:]
		}
	}
	pieces, err := namePieces(c, from.name(s.family), m.name, m.nameSizeAt)
	size, outcome := 0, 0
	for _, part := range m.parts {
		taken := int(min(part[1], uint64(whole-size)))
		pieces, size = append(pieces, piece{part[0], buffer[size : size+taken]}), size+taken
	}
	if size < whole {
		outcome = unix.MSG_TRUNC
	}
	if flags&unix.MSG_TRUNC != 0 {
		size = whole
	}
	if c.Call != unix.SYS_RECVFROM { // no control data, and the flags
		pieces = append(pieces, piece{c.Args[1] + 40, append(make([]byte, 8), word(outcome)...)})
	}
	if c.Call == unix.SYS_RECVMMSG { // which gets one at a time
		pieces, size = append(pieces, piece{c.Args[1] + messageSize, word(size)}), 1
	}
	return size, errors.Join(err, c.write(pieces...))
}
