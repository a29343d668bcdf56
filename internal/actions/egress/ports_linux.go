package egress

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/actions/gate"
)

// A SocketMaker returns a new TCP socket in the sandbox's network.
type SocketMaker func(ipv6 bool) (int, error)

// ServeHostPort makes a port of the host's loopback answer on the sandbox's.
func (p *Proxy) ServeHostPort(port uint16, inside SocketMaker) error {
	if p.exchange != nil { // which passes on the calls to every port that has no listener inside
		return nil
	}
	return eachLoopback(port, func(at netip.AddrPort) error {
		listener, err := listenInside(at, inside)
		if err != nil {
			return err
		}
		return p.serveOutgoing(listener)
	})
}

// ListenInside listens on the sandbox's 127.0.0.1, on any free port if port is
// 0. Its connections are the caller's: they pass no gate, and Sever leaves them.
func (p *Proxy) ListenInside(port uint16, inside SocketMaker) (net.Listener, error) {
	if p.exchange != nil {
		return listenAt(p.exchange)
	}
	listener, err := listenInside(netip.AddrPortFrom(loopbacks()[0], port), inside)
	if err != nil {
		return nil, fmt.Errorf("listen in the sandbox: %w", err)
	}
	return listener, nil
}

// eachLoopback passes over IPv6 where the host has none.
func eachLoopback(port uint16, do func(netip.AddrPort) error) error {
	for _, addr := range loopbacks() {
		err := do(netip.AddrPortFrom(addr, port))
		if err != nil && (addr.Is4() || !errors.Is(err, unix.EADDRNOTAVAIL) && !errors.Is(err, unix.EAFNOSUPPORT)) {
			return fmt.Errorf("port %d: %w", port, err)
		}
	}
	return nil
}

func listenInside(at netip.AddrPort, inside SocketMaker) (*net.TCPListener, error) {
	fd, err := inside(at.Addr().Is6())
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "socket")
	if err = unix.Bind(fd, sockaddr(at)); err == nil {
		err = unix.Listen(fd, gate.MaxConnections)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return Listener(file)
}

func (p *Proxy) dialInside(at netip.AddrPort, inside SocketMaker) (*net.TCPConn, error) {
	if p.exchange != nil {
		return dialAt(p.exchange, at)
	}
	fd, err := inside(at.Addr().Is6())
	if err != nil {
		return nil, err
	}
	// Loopback answers at once, unless the server's queue is full.
	err = unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &unix.Timeval{Sec: 2})
	if err == nil {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = unix.Connect(fd, sockaddr(at))
		}
	}
	if err != nil && !errors.Is(err, unix.EISCONN) {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("connect to %s in the sandbox: %w", at, err)
	}
	return adopt(fd)
}

func sockaddr(at netip.AddrPort) unix.Sockaddr {
	if at.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}
	}
	return &unix.SockaddrInet6{Addr: at.Addr().As16(), Port: int(at.Port())}
}

// Listener takes over a listening TCP socket.
func Listener(file *os.File) (*net.TCPListener, error) {
	defer file.Close()
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	tcp, ok := listener.(*net.TCPListener)
	if !ok {
		_ = listener.Close()
		return nil, errors.New("not a TCP listener")
	}
	return tcp, nil
}

// Datagrams takes over a UDP socket.
func Datagrams(file *os.File) (*net.UDPConn, error) {
	defer file.Close()
	conn, err := net.FilePacketConn(file)
	if err != nil {
		return nil, err
	}
	udp, ok := conn.(*net.UDPConn)
	if !ok {
		_ = conn.Close()
		return nil, errors.New("not a UDP socket")
	}
	return udp, nil
}
