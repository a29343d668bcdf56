package egress

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/actions/egress/ippacket"
	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

const (
	maxDatagram = 1 << 16
	flowIdle    = 2 * time.Minute
	flowQueue   = 64 // datagrams that may wait for the gate or the network; more are dropped, as UDP allows
)

// A receiver is a socket that delivers whole messages.
type receiver interface {
	syscall.Conn
	SetReadDeadline(time.Time) error
	Close() error
}

// serveDatagrams calls handle with up to size bytes of each datagram, those still queued at the end too.
func (p *Proxy) serveDatagrams(conn receiver, size int, handle func(data, control []byte, from netip.AddrPort)) (drained <-chan struct{}) {
	done := make(chan struct{})
	context.AfterFunc(p.draining, func() { _ = conn.SetReadDeadline(time.Now()) })
	p.work.Go(func() {
		defer close(done)
		defer conn.Close()
		raw, err := conn.SyscallConn()
		if err != nil {
			return
		}
		var data, control []byte
		receive := func(fd uintptr) bool {
			if data == nil { // most runs send none, and need no buffer
				if _, _, err := unix.Recvfrom(int(fd), nil, unix.MSG_PEEK); errors.Is(err, unix.EAGAIN) {
					return false
				}
				data, control = make([]byte, size), make([]byte, 128)
			}
			n, controlSize, _, from, err := unix.Recvmsg(int(fd), data, control, 0)
			if err == nil {
				handle(data[:n], control[:controlSize], addrPort(from))
			}
			return !errors.Is(err, unix.EAGAIN)
		}
		for raw.Read(receive) == nil {
		}
		_ = raw.Control(func(fd uintptr) {
			for receive(fd) {
			}
		})
	})
	return done
}

func addrPort(address unix.Sockaddr) netip.AddrPort {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr), uint16(a.Port))
	}
	return netip.AddrPort{}
}

// originalTarget reads where a redirected datagram was going.
func originalTarget(control []byte) (netip.AddrPort, bool) {
	messages, _ := unix.ParseSocketControlMessage(control)
	for _, m := range messages {
		var addr netip.Addr
		switch {
		case m.Header.Level == unix.SOL_IP && m.Header.Type == unix.IP_ORIGDSTADDR && len(m.Data) >= 8:
			addr = netip.AddrFrom4([4]byte(m.Data[4:]))
		case m.Header.Level == unix.SOL_IPV6 && m.Header.Type == unix.IPV6_ORIGDSTADDR && len(m.Data) >= 24:
			addr = netip.AddrFrom16([16]byte(m.Data[8:]))
		default:
			continue
		}
		return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(m.Data[2:])), true
	}
	return netip.AddrPort{}, false
}

// A flow is the datagrams between one socket inside and one endpoint. The gate
// decides on it once, as on a connection.
type flow struct{ inside, target netip.AddrPort }

type flows struct {
	proxy *Proxy
	// reply sends a datagram back, or for nil says that nothing listens.
	reply func(f flow, data []byte)

	mu     sync.Mutex
	queues map[flow]chan []byte
}

// ServeDatagrams serves a socket that gets every outgoing datagram of one
// family. Answers go in through raw, in the name of the address that was asked.
func (p *Proxy) ServeDatagrams(conn *net.UDPConn, raw *os.File) error {
	rawConn, err := raw.SyscallConn()
	if err != nil {
		return err
	}
	context.AfterFunc(p.ended, func() { _ = raw.Close() })
	all := &flows{proxy: p, queues: map[flow]chan []byte{}, reply: func(f flow, data []byte) {
		if data == nil {
			inject(rawConn, f.inside.Addr(), ippacket.Unreachable(f.inside, f.target))
		} else {
			inject(rawConn, f.inside.Addr(), ippacket.Datagram(f.target, f.inside, data))
		}
	}}
	p.serveDatagrams(conn, maxDatagram, func(data, control []byte, from netip.AddrPort) {
		if target, ok := originalTarget(control); ok {
			all.take(flow{from, target}, bytes.Clone(data))
		}
	})
	return nil
}

func (all *flows) take(f flow, data []byte) {
	all.mu.Lock()
	queue, known := all.queues[f]
	if !known {
		queue = make(chan []byte, flowQueue)
		all.queues[f] = queue
	}
	select {
	case queue <- data:
	default:
	}
	all.mu.Unlock()
	switch {
	case known:
	case all.proxy.open.Add(1) > gate.MaxConnections: // refused here, so a flood waits for the log and does not pile up
		all.carry(f, queue)
	default:
		all.proxy.work.Go(func() { all.carry(f, queue) })
	}
}

func (all *flows) carry(f flow, queue chan []byte) {
	p := all.proxy
	defer p.open.Add(-1)
	r := p.route(policy.Endpoint{Host: p.names.host(f.target.Addr()), Port: f.target.Port(), Protocol: contract.UDP})
	var server net.Conn
	_, err := p.attempt(p.ended, gate.Action{
		Kind: p.connection(r.endpoint), Resource: r.endpoint.String(), Detail: r.detail,
		Observe: r.observe, Conditions: r.judge,
		Act: func(ctx context.Context, permit gate.Permit) (_ string, err error) {
			server, err = r.connect(ctx, permit)
			return "", err
		},
	})
	if err == nil {
		all.exchange(f, r.endpoint, queue, server)
	}
	all.mu.Lock()
	delete(all.queues, f)
	all.mu.Unlock()
	if err != nil {
		all.reply(f, nil)
	}
}

func (all *flows) exchange(f flow, e policy.Endpoint, queue chan []byte, server net.Conn) {
	defer func() { _ = all.proxy.board.close(server) }()
	stayOpen := func() { _ = server.SetReadDeadline(time.Now().Add(flowIdle)) }
	stayOpen()
	idle := make(chan struct{})
	go func() {
		defer close(idle)
		for buffer := make([]byte, maxDatagram); ; stayOpen() {
			switch n, err := server.Read(buffer); {
			case err == nil:
				all.reply(f, buffer[:n])
			case errors.Is(err, unix.ECONNREFUSED):
				all.reply(f, nil)
			default:
				return
			}
		}
	}()
	for {
		select {
		case data := <-queue:
			if name := all.proxy.secrets.Unbound(e).Holds(string(data)); name != "" {
				all.proxy.recordRefusal(e, nil, notBound(name, e))
				continue
			}
			_, _ = server.Write(data)
			stayOpen()
		case <-idle:
			return
		case <-all.proxy.draining.Done():
			if len(queue) == 0 {
				return
			}
		}
	}
}

// inject sends a whole IP packet in the sandbox's network.
func inject(raw syscall.RawConn, to netip.Addr, packet []byte) {
	_ = raw.Control(func(fd uintptr) {
		_ = unix.Sendto(int(fd), packet, unix.MSG_DONTWAIT, sockaddr(netip.AddrPortFrom(to, 0)))
	})
}
