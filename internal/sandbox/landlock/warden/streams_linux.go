package warden

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/landlock/exchange"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// The workload's ports exist only in the warden's table. Each listener really is on some free port of the host's
// loopback, where it ignores all but the warden's connections. The warden keeps that port bound for as long as it
// may connect there, so that it never reaches a server of the host.

type listener struct {
	at              address
	port            int // the host's
	holder, watcher int
}

// holdPort returns a socket that keeps a free port, which only the warden's further sockets can share.
func holdPort(family int) (fd, port int, err error) {
	if fd, err = newSocket(family, unix.SOCK_STREAM); err != nil {
		return -1, 0, err
	}
	if err := errors.Join(unix.Bind(fd, onHost(family, 0)), unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)); err != nil {
		closeAll(fd)
		return -1, 0, err
	}
	return fd, portIn(unix.Getsockname(fd)), nil
}

func sharePort(fd, family, port int) error {
	return errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1), unix.Bind(fd, onHost(family, port)))
}

// inUse also forgets the listeners that have been closed.
func (n *network) inUse(at address) bool {
	n.listeners = slices.DeleteFunc(n.listeners, func(l *listener) bool {
		gone := (l.at.Port == at.Port || len(n.listeners)%64 == 0) && !isOpen(l.watcher)
		if gone {
			closeAll(l.holder, l.watcher)
		}
		return gone
	})
	return slices.ContainsFunc(n.listeners, func(l *listener) bool { return l.at.clashes(at) })
}

func (n *network) listenerAt(to address) (best *listener) {
	n.inUse(to)
	for _, l := range n.listeners {
		if l.at.suits(to) > 0 && (best == nil || l.at.suits(to) > best.at.suits(to)) {
			best = l
		}
	}
	return best
}

func (n *network) isTaken(s *socket, at address) bool {
	return !s.shares && n.inUse(at)
}

func (n *network) bindPort(s *socket, at address) (err error) {
	switch {
	case !at.isAny() && !at.isLoopback():
		return unix.EADDRNOTAVAIL
	case s.datagrams != nil:
		return n.bindDatagrams(s, at)
	case at.Port == 0:
		var port int
		if s.holder, port, err = holdPort(s.family); err != nil {
			return err
		}
		at.Port = uint16(port)
	}
	if n.isTaken(s, at) {
		closeAll(s.holder)
		s.holder = -1
		return unix.EADDRINUSE
	}
	s.at, s.local = at, at.name(s.family)
	return nil
}

func (n *network) listenOnPort(s *socket, backlog int) (err error) {
	if s.at.Port == 0 {
		err = n.bindPort(s, anyAddress(s.family))
	} else if n.isTaken(s, s.at) {
		err = unix.EADDRINUSE
	}
	if err == nil && s.holder < 0 {
		s.holder, _, err = holdPort(s.family)
	}
	if err != nil {
		return err
	}
	l := &listener{at: s.at, holder: s.holder, port: portIn(unix.Getsockname(s.holder))}
	if err := sharePort(s.fd, s.family, l.port); err != nil {
		return err
	} else if err := n.guard(s.holder); err != nil {
		return err
	} else if err := unix.Listen(s.fd, backlog); err != nil {
		return err
	} else if l.watcher, err = newWatcher(s.fd); err != nil {
		_ = unix.Shutdown(s.fd, unix.SHUT_RDWR) // it must not listen once its guard has gone
		return err
	}
	s.holder, n.listeners = -1, append(n.listeners, l)
	go func() { _ = n.conn.Send(exchange.Message{Kind: exchange.Served, At: exchange.Address(l.at)}) }()
	return nil
}

// beDeaf has a socket listen, and drop what a connection sends unless that asks for the highest time to live. It never accepts.
func beDeaf(fd int) error {
	return errors.Join(unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_MINTTL, 255), unix.Listen(fd, 0))
}

// guard makes a deaf socket the first listener on its port, and has the kernel give the second only the connections that have the
// sandbox's password. That travels in a full record-route option, which needs no capability to send and which only root can overhear.
func (n *network) guard(holder int) error {
	const password = 1<<32 - 0x100000 + 24 // from SKF_NET_OFF, past the IP header and the option's own
	choice := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: password},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: binary.BigEndian.Uint32(n.pass[:]), Jf: 3},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: password + 4},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: binary.BigEndian.Uint32(n.pass[4:]), Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
	}
	if err := beDeaf(holder); err != nil {
		return err
	}
	return unix.SetsockoptSockFprog(holder, unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF, &unix.SockFprog{Len: uint16(len(choice)), Filter: &choice[0]})
}

func (n *network) knock(fd, family int, l *listener) error {
	const noOperation, recordRoute, size = 1, 7, 11
	if err := unix.SetsockoptString(fd, unix.SOL_IP, unix.IP_OPTIONS, string(append([]byte{noOperation, recordRoute, size, size + 1}, n.pass[:]...))); err != nil {
		return err
	}
	return beginConnection(fd, family, l.port)
}

// beginConnection does not wait, even for a socket that would.
func beginConnection(fd, family, port int) error {
	if blocks(fd) {
		_ = unix.SetNonblock(fd, true)
		defer unix.SetNonblock(fd, false) //nolint:errcheck // it has just been set
	}
	if err := unix.Connect(fd, onHost(family, port)); !errors.Is(err, unix.EINPROGRESS) {
		return err
	}
	return nil
}

func blocks(fd int) bool {
	flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	return flags&unix.O_NONBLOCK == 0
}

func isReady(fd int, events int16, within time.Duration) bool {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, int(within.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			return ready == 1
		}
	}
}

// finishConnection waits for a handshake, and leaves the socket ready for another if that fails.
func finishConnection(fd, family int, within time.Duration) error {
	isReady(fd, unix.POLLOUT, within)
	if port := portIn(unix.Getpeername(fd)); port != 0 {
		_ = unix.Connect(fd, onHost(family, port)) // has the socket note that it is connected
		return nil
	}
	_ = unix.Shutdown(fd, unix.SHUT_RDWR)
	return unix.ECONNREFUSED
}

// lookEvery is how soon a call that waits in the warden notices a signal.
const lookEvery = 50 * time.Millisecond

func (n *network) connectPort(c caller, s *socket, name []byte) error {
	to, err := parseAddress(s.family, name)
	if err != nil {
		return err
	}
	to = to.orLoopback()
	blocking := blocks(s.fd)
	var finish func() error
	if l := n.listenerAt(to); l != nil && to.isLoopback() {
		err = n.knock(s.fd, s.family, l)
		finish = func() error { return finishConnection(s.fd, s.family, 2*time.Minute) }
		blocking = blocking || isReady(s.fd, unix.POLLOUT, 0)
	} else {
		finish, err = n.callOut(s, to)
		blocking = blocking || to.isLoopback() // programs expect a closed port there to refuse at once
	}
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	s.connecting, s.peer = true, to.name(s.family)
	go func() {
		err := finish()
		n.mu.Lock()
		defer n.mu.Unlock()
		s.connecting = false
		if err != nil {
			s.peer = nil
		}
		if err == nil || !blocking {
			s.release()
		}
		done <- err
	}()
	if !blocking {
		return unix.EINPROGRESS
	}
	n.mu.Unlock()
	defer n.mu.Lock()
	for {
		select {
		case err := <-done:
			if err != nil {
				n.mu.Lock()
				s.failure = nil // it may be tried again
				n.mu.Unlock()
			}
			return err
		case <-time.After(lookEvery):
			if c.interrupted() {
				return unix.EINTR
			}
		}
	}
}

// callOut begins a connection that the supervisor will decide on. Its opening segment goes to a listener that drops
// it, so the socket waits as for a distant server. To admit it, a second socket on that listener's port
// connects to it in turn, which TCP takes for a simultaneous open. That one is the supervisor's end.
func (n *network) callOut(s *socket, to address) (finish func() error, err error) {
	deaf, port, err := holdPort(unix.AF_INET)
	if err != nil {
		return nil, err
	}
	if err = beDeaf(deaf); err == nil {
		_ = unix.SetsockoptString(s.fd, unix.SOL_IP, unix.IP_OPTIONS, "") // of an earlier try
		err = beginConnection(s.fd, s.family, port)
	}
	if err != nil {
		closeAll(deaf)
		return nil, err
	}
	return func() error {
		defer unix.Close(deaf)
		if n.awaitGate(s, to, port) == nil {
			return finishConnection(s.fd, s.family, time.Second)
		}
		n.mu.Lock()
		s.failure = unix.ECONNREFUSED // before the workload wakes; the kernel would say that it was reset
		n.mu.Unlock()
		_ = unix.Shutdown(s.fd, unix.SHUT_RDWR)
		return unix.ECONNREFUSED
	}, nil
}

func (n *network) awaitGate(s *socket, to address, port int) error {
	line, err := exchange.Ask(n.conn, exchange.Message{Kind: exchange.Connect, At: exchange.Address(to)})
	if err != nil {
		return err
	}
	defer line.Close()
	if _, _, err := line.Receive(); err != nil {
		return err
	} else if isReady(s.fd, unix.POLLOUT, 0) { // it has given up, and its port may be another's by now
		return unix.ECONNABORTED
	}
	far, err := newSocket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK)
	if err != nil {
		return err
	}
	defer unix.Close(far)
	_ = unix.SetsockoptString(far, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") // nothing is lost on loopback, and BBR would pace it
	if err := sharePort(far, unix.AF_INET, port); err != nil {
		return err
	} else if err := beginConnection(far, unix.AF_INET, portIn(unix.Getsockname(s.fd))); err != nil {
		return err
	} else if err := finishConnection(far, unix.AF_INET, 2*time.Second); err != nil {
		return err
	}
	return line.Send(exchange.Answer{}, far)
}

// nameOfAccepted gives a connection the port of its listener, where the host lets the warden look at it.
func (n *network) nameOfAccepted(c caller) []byte {
	process, err := n.w.members.Open(c.process(), 0)
	if err != nil {
		return nil
	}
	defer unix.Close(process)
	fd, err := unix.PidfdGetfd(process, c.int(0), 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	family, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	port := portIn(unix.Getsockname(fd))
	if i := slices.IndexFunc(n.listeners, func(l *listener) bool { return l.port == port }); i >= 0 {
		return n.listeners[i].at.orLoopback().name(family)
	}
	return nil
}

// serveSupervisor makes the sockets by which the supervisor listens and connects inside.
func (n *network) serveSupervisor() {
	for {
		m, fds, err := n.conn.Receive()
		if err != nil || len(fds) != 1 {
			return
		}
		line, err := wire.NewConn[exchange.Answer, exchange.Answer](fds[0])
		if err != nil {
			return
		}
		go func() {
			defer line.Close()
			fd, err := newSocket(unix.AF_INET, unix.SOCK_STREAM)
			if err == nil {
				defer unix.Close(fd)
				err = n.prepareFor(m, fd)
			}
			if errno := unix.EIO; err != nil {
				errors.As(err, &errno)
				_ = line.Send(exchange.Answer{Errno: errno})
			} else {
				_ = line.Send(exchange.Answer{}, fd)
			}
		}()
	}
}

func (n *network) prepareFor(m exchange.Message, fd int) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := &socket{fd: fd, family: unix.AF_INET, holder: -1}
	if m.Kind == exchange.Listen {
		if err := n.bindPort(s, address{IP: loopback4}); err != nil {
			return err
		}
		return n.listenOnPort(s, unix.SOMAXCONN)
	}
	l := n.listenerAt(address(m.At))
	if l == nil {
		return unix.ECONNREFUSED
	} else if err := n.knock(fd, s.family, l); err != nil {
		return err
	}
	return n.waiting(s, func() error { return finishConnection(fd, s.family, 2*time.Second) })
}
