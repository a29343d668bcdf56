package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/actions/egress/cookiefilter"
	"github.com/cordon-run/cordon/internal/actions/gate"
)

// Publish makes a port of the sandbox's loopback answer on the host's, and returns the host's port. That is the
// same one, unless it is busy or for root alone. Then it is a free one for which suits is true.
func (p *Proxy) Publish(port uint16, inside SocketMaker, suits func(uint16) bool) (uint16, error) {
	const tries = 20 // a port that is free for IPv4 may be busy for IPv6
	listeners, outside, err := listenOutside(port)
	for i := 0; i < tries && (errors.Is(err, unix.EADDRINUSE) || errors.Is(err, unix.EACCES)); i++ {
		listeners, outside, err = listenOutside(0)
		if err == nil && !suits(outside) {
			closeListeners(listeners)
			err = unix.EADDRINUSE
		}
	}
	if err != nil {
		return 0, err
	}
	for _, listener := range listeners {
		at := netip.AddrPortFrom(listener.Addr().(*net.TCPAddr).AddrPort().Addr().Unmap(), port)
		p.serve(listener, func(visitor *net.TCPConn) { p.admit(visitor, at, inside) })
	}
	return outside, nil
}

// AllowInbound adds a port to network.publish for the rest of the run.
func (p *Proxy) AllowInbound(permit gate.Permit, port uint16) error {
	if err := permit.Check(gate.TypeAllow); err != nil {
		return err
	}
	for {
		narrow := p.network.Load()
		wide := *narrow
		if err := wide.AddPublish(port); err != nil || p.network.CompareAndSwap(narrow, &wide) {
			return err
		}
	}
}

// listenOutside takes one port on all of the host's loopback addresses, or on none. Port 0 is any.
func listenOutside(port uint16) (listeners []*net.TCPListener, taken uint16, err error) {
	err = eachLoopback(port, func(at netip.AddrPort) error {
		at = netip.AddrPortFrom(at.Addr(), port)
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at))
		if err == nil {
			listeners, port = append(listeners, listener), listener.Addr().(*net.TCPAddr).AddrPort().Port()
		}
		return err
	})
	if err != nil {
		closeListeners(listeners)
		return nil, 0, err
	}
	return listeners, port, nil
}

func closeListeners(listeners []*net.TCPListener) {
	for _, listener := range listeners {
		_ = listener.Close()
	}
}

// admit takes a visitor through the gate to an address inside.
func (p *Proxy) admit(visitor *net.TCPConn, at netip.AddrPort, inside SocketMaker) {
	var server *net.TCPConn
	_, err := p.attempt(p.ended, gate.Action{
		Kind: gate.Inbound{Network: p.network.Load(), Port: at.Port()}, Resource: fmt.Sprintf("localhost:%d", at.Port()),
		Act: func(_ context.Context, permit gate.Permit) (_ string, err error) {
			if err := permit.Check(gate.TypeInbound); err != nil {
				return "", err
			}
			addresses := loopbacks() // a server inside often listens on one family only
			if at.Addr().Is6() {
				slices.Reverse(addresses)
			}
			for _, addr := range addresses {
				if server, err = p.dialInside(netip.AddrPortFrom(addr, at.Port()), inside); err == nil {
					break
				}
			}
			return "", err
		},
	})
	if err != nil {
		_ = visitor.SetLinger(0)
		return
	}
	defer p.closeAtEnd(server)()
	p.join(server, visitor,
		func() error { return copyPlainly(server, cookiefilter.NewReader(visitor)) },
		func() error { return pump(visitor, server) })
}
