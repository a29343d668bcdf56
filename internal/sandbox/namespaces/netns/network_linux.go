// Package netns sets up a sandbox's network namespace: loopback alone, on which every address is
// local and leads to sockets that the supervisor gets. It needs CAP_NET_ADMIN there, and without
// nftables it can offer only a proxy's port. It speaks netlink itself, as libraries import net.
package netns

import (
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

const loopbackIndex = 1

// A family is one IP version.
type family struct {
	domain         int
	level          int // of its socket options
	transparent    int
	originalTarget int
	// own is the sandbox's address. Resolvers skip a family in which a machine has only loopback.
	own, loopback       []byte
	loopbackPrefix      int // in bytes
	streams             wire.Role
	datagrams, raw, tap wire.Role
}

func families() []family {
	all := []family{
		{unix.AF_INET, unix.SOL_IP, unix.IP_TRANSPARENT, unix.IP_RECVORIGDSTADDR, []byte{198, 18, 0, 1},
			[]byte{127, 0, 0, 1}, 1, wire.Streams4, wire.Datagrams4, wire.Raw4, wire.Tap4},
		{unix.AF_INET6, unix.SOL_IPV6, unix.IPV6_TRANSPARENT, unix.IPV6_RECVORIGDSTADDR, []byte{0xfd, 0xc0, 0x4d, 0x04, 15: 1},
			[]byte{15: 1}, 16, wire.Streams6, wire.Datagrams6, wire.Raw6, wire.Tap6},
	}
	probe, err := all[1].bind(unix.SOCK_DGRAM, 0, false)
	if err != nil { // the host has switched IPv6 off
		return all[:1]
	}
	_ = unix.Close(probe)
	return all
}

// A builder is given each socket that it makes.
type builder func(role wire.Role, fd int)

// Build gives the supervisor's sockets to handOut. If connections cannot be redirected, it says why.
func Build(handOut func(role wire.Role, fd int)) (noRedirect string, err error) {
	b := builder(handOut)
	routes, err := dialNetlink(unix.NETLINK_ROUTE)
	if err != nil {
		return "", err
	}
	defer unix.Close(int(routes))
	if err := raiseLoopback(routes); err != nil {
		return "", fmt.Errorf("raise loopback: %w", err)
	}
	all := families()
	if err := errors.Join(
		b.offer(wire.DNSDatagrams, all[0], unix.SOCK_DGRAM, sandbox.DNSPort, false),
		b.offer(wire.DNSStreams, all[0], unix.SOCK_STREAM, sandbox.DNSPort, false),
	); err != nil {
		return "", err
	}
	if err := redirect(all); err != nil {
		return err.Error(), b.offer(wire.Streams4, all[0], unix.SOCK_STREAM, sandbox.GatePort, false)
	}
	for _, f := range all {
		if err := b.intercept(f, routes); err != nil {
			return "", err
		}
	}
	return "", nil
}

// Isolate makes every address local in a new network namespace, which has no other link.
func Isolate() error {
	routes, err := dialNetlink(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer unix.Close(int(routes))
	err = raiseLoopback(routes)
	for _, f := range families() {
		err = errors.Join(err, f.claimEveryAddress(routes))
	}
	return err
}

func (b builder) intercept(f family, routes netlink) error {
	if err := f.claimEveryAddress(routes); err != nil {
		return fmt.Errorf("add the local route: %w", err)
	}
	raw, err := unix.Socket(f.domain, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err != nil {
		return fmt.Errorf("open a raw socket: %w", err)
	}
	b(f.raw, raw)
	tap, err := unix.Socket(f.domain, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.IPPROTO_TCP)
	if err != nil {
		return fmt.Errorf("open a raw socket: %w", err)
	}
	b(f.tap, tap)
	return errors.Join(
		b.offer(f.streams, f, unix.SOCK_STREAM, sandbox.GatePort, true),
		b.offer(f.datagrams, f, unix.SOCK_DGRAM, sandbox.GatePort, true),
	)
}

func (b builder) offer(role wire.Role, f family, kind, port int, transparent bool) error {
	fd, err := f.bind(kind, port, transparent)
	if err != nil {
		return fmt.Errorf("listen on port %d: %w", port, err)
	}
	b(role, fd)
	return nil
}

func (f family) bind(kind, port int, transparent bool) (int, error) {
	fd, err := unix.Socket(f.domain, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return -1, err
	}
	if transparent {
		err = unix.SetsockoptInt(fd, f.level, f.transparent, 1)
		if err == nil && kind == unix.SOCK_DGRAM {
			err = unix.SetsockoptInt(fd, f.level, f.originalTarget, 1)
		}
	}
	if err == nil {
		err = unix.Bind(fd, f.onLoopback(port))
	}
	if err == nil && kind == unix.SOCK_STREAM {
		// Nothing is lost on loopback, and a host's default such as BBR would pace it. Reno is always there, and allowed.
		_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
		err = unix.Listen(fd, 4096)
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

func (f family) onLoopback(port int) unix.Sockaddr {
	if f.domain == unix.AF_INET {
		return &unix.SockaddrInet4{Addr: [4]byte(f.loopback), Port: port}
	}
	return &unix.SockaddrInet6{Addr: [16]byte(f.loopback), Port: port}
}

func raiseLoopback(routes netlink) error {
	link := make([]byte, unix.SizeofIfInfomsg)
	binary.NativeEndian.PutUint32(link[4:], loopbackIndex)
	binary.NativeEndian.PutUint32(link[8:], unix.IFF_UP)
	binary.NativeEndian.PutUint32(link[12:], unix.IFF_UP)
	return routes.send(message(unix.RTM_SETLINK, acknowledged, link))
}

// claimEveryAddress does what "ip address add OWN dev lo" and
// "ip route add local default dev lo src OWN" do.
func (f family) claimEveryAddress(routes netlink) error {
	index := binary.NativeEndian.AppendUint32(nil, loopbackIndex)
	address := append([]byte{byte(f.domain), byte(8 * len(f.own)), unix.IFA_F_NODAD, unix.RT_SCOPE_UNIVERSE}, index...)
	route := []byte{byte(f.domain), 0, 0, 0, unix.RT_TABLE_LOCAL, unix.RTPROT_STATIC, unix.RT_SCOPE_HOST, unix.RTN_LOCAL, 0, 0, 0, 0}
	return routes.send(message(unix.RTM_NEWADDR, acknowledged, address, attribute(unix.IFA_LOCAL, f.own)),
		message(unix.RTM_NEWROUTE, acknowledged, route, attribute(unix.RTA_OIF, index), attribute(unix.RTA_PREFSRC, f.own)))
}
