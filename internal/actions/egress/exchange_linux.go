package egress

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/sandbox"
)

// ServeExchange serves a sandbox whose back end says where each connection and datagram is going. Call it before all else that serves.
func (p *Proxy) ServeExchange(exchange sandbox.Exchange) {
	p.exchange = exchange
	drained := make(chan struct{})
	p.handshakes.taps = append(p.handshakes.taps, drained)
	p.work.Go(func() {
		defer close(drained)
		for call, ok := exchange.Next(); ok; call, ok = exchange.Next() {
			p.takeCall(call, netip.AddrPortFrom(netip.AddrFrom16(call.IP).Unmap(), call.Port))
		}
	})
}

func (p *Proxy) takeCall(call sandbox.Call, to netip.AddrPort) {
	switch {
	case call.Datagrams != nil:
		p.work.Go(func() { p.carryDatagrams(call.Datagrams, to) })
	case call.Answer == nil:
		p.tries.served(to.Port())
	case p.open.Add(1) > gate.MaxConnections: // refused here, so a flood waits for the log and does not pile up
		p.carryCall(&exchanged{proxy: p, Call: call}, to)
	default:
		p.work.Go(func() { p.carryCall(&exchanged{proxy: p, Call: call}, to) })
	}
}

// An exchanged call is a caller that the back end holds.
type exchanged struct {
	sandbox.Call
	proxy     *Proxy
	answering sync.Once
	close     func()
}

func (c *exchanged) admit() (client *net.TCPConn) {
	c.answering.Do(func() {
		if fd, err := c.Answer(true); err == nil {
			client, _ = adopt(fd) // without it, the caller counts as gone
		}
		if client != nil {
			c.close = c.proxy.closeAtEnd(client)
		}
	})
	return client
}

func (c *exchanged) refuse() { c.answering.Do(func() { _, _ = c.Answer(false) }) }

func isResolver(at netip.AddrPort) bool {
	return at.Addr().IsLoopback() && at.Port() == sandbox.DNSPort
}

func (p *Proxy) carryCall(c *exchanged, to netip.AddrPort) {
	defer func() {
		c.refuse()
		if c.close != nil {
			c.close()
		}
		p.open.Add(-1)
	}()
	e, began := p.endpointAt(to), time.Now()
	switch {
	case isResolver(to):
		if client := c.admit(); client != nil {
			p.answerStream(client)
		}
	case to.Addr().IsLoopback() && !slices.Contains(p.network.Load().HostPorts, to.Port()):
		p.noteTry(to.Port())
	case !p.unlisted(e):
		(&stream{route: p.route(e), call: c}).carry()
	case p.awaitAnswer(e, func() bool { return time.Since(began) > holdFor }) == nil:
		if client := c.admit(); client != nil { // first, so that nothing is dialled for a client that has given up
			p.tunnel(client, e)
		}
	}
}

// carryDatagrams serves what one socket sends to one address, until the sandbox closes it.
func (p *Proxy) carryDatagrams(socket *os.File, to netip.AddrPort) {
	defer socket.Close()
	reply := func(_ flow, data []byte) {
		if len(data) > 0 && socket.SetWriteDeadline(time.Now().Add(time.Second)) == nil {
			_, _ = socket.Write(data)
		}
	}
	all, size := &flows{proxy: p, queues: map[flow]chan []byte{}, reply: reply}, maxDatagram
	if isResolver(to) {
		size = 4096 // far more than a question takes
	}
	for buffer := make([]byte, size); ; {
		n, err := socket.Read(buffer)
		switch {
		case err != nil:
			return
		case isResolver(to):
			reply(flow{}, p.answer(buffer[:n]))
		case !to.Addr().IsLoopback():
			all.take(flow{target: to}, bytes.Clone(buffer[:n]))
		default: // nothing listens there
			return
		}
	}
}

func listenAt(exchange sandbox.Exchange) (net.Listener, error) {
	fd, err := exchange.Listen()
	if err != nil {
		return nil, fmt.Errorf("listen in the sandbox: %w", err)
	}
	return Listener(os.NewFile(uintptr(fd), "socket"))
}

func dialAt(exchange sandbox.Exchange, at netip.AddrPort) (*net.TCPConn, error) {
	fd, err := exchange.Dial(at.Addr().Is6(), at.Port())
	if err != nil {
		return nil, fmt.Errorf("connect to %s in the sandbox: %w", at, err)
	}
	return adopt(fd)
}
