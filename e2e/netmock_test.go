//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
)

// A netMock is the far end. It notes what arrives.
type netMock struct {
	port int

	mu       sync.Mutex
	accepted int
	heard    []string // all that each finished connection sent, or each datagram
}

func (m *netMock) state() (accepted int, heard []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.accepted, slices.Clone(m.heard)
}

func (m *netMock) note(accepted int, heard ...string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.accepted, m.heard = m.accepted+accepted, append(m.heard, heard...)
}

// netServe listens on a loopback address. talk returns what it heard.
func (u *user) netServe(host string, talk func(net.Conn) string) *netMock {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	must(u, err)
	u.Cleanup(func() { _ = listener.Close() })
	m := &netMock{port: listener.Addr().(*net.TCPAddr).Port}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			m.note(1)
			go func() {
				defer conn.Close()
				m.note(0, talk(conn))
			}()
		}
	}()
	return m
}

// netCount answers only once the client has closed its half.
func netCount(conn net.Conn) string {
	data, _ := io.ReadAll(conn)
	fmt.Fprintf(conn, "got %d", len(data))
	return string(data)
}

func (u *user) netEchoUDP(host string) *netMock {
	conn, err := net.ListenPacket("udp", net.JoinHostPort(host, "0"))
	must(u, err)
	u.Cleanup(func() { _ = conn.Close() })
	m := &netMock{port: conn.LocalAddr().(*net.UDPAddr).Port}
	go func() {
		buffer := make([]byte, 1<<16)
		for n, from, err := conn.ReadFrom(buffer); err == nil; n, from, err = conn.ReadFrom(buffer) {
			m.note(1, string(buffer[:n]))
			_, _ = conn.WriteTo(buffer[:n], from)
		}
	}()
	return m
}

// netHeard waits until the mock has had exactly these conversations.
func (u *user) netHeard(m *netMock, want ...string) {
	u.Helper()
	u.eventually("the far end", func() bool {
		accepted, heard := m.state()
		return len(heard) == accepted && accepted >= len(want)
	})
	_, heard := m.state()
	if !slices.Equal(slices.Sorted(slices.Values(heard)), slices.Sorted(slices.Values(want))) {
		u.Fatalf("the far end heard %.60q, want %.60q", heard, want)
	}
}

func (u *user) netFreePort() int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(u, err)
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

// netPrelude gives a Python program clients that print "refused" for a refusal, and fail on a silence.
const netPrelude = `
import os, socket, ssl, sys, time
from socket import AF_INET as V4, AF_INET6 as V6
def dial(host, port, family=V4, kind=socket.SOCK_STREAM):
    s = socket.socket(family, kind)
    s.settimeout(30)
    s.connect((host, port))
    return s
def ask(host, port, family=V4, parts=(b"ping",), pause=0):
    try:
        with dial(host, port, family) as s:
            s.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for part in parts:
                time.sleep(pause)
                s.sendall(part)
            s.shutdown(socket.SHUT_WR)
            return s.makefile().read()
    except OSError as e:
        if e.errno not in (32, 104, 107, 111): raise
        return "refused"
def ask_udp(host, port, family=V4, data=b"ping"):
    try:
        with dial(host, port, family, socket.SOCK_DGRAM) as s:
            s.send(data)
            return "echo" if s.recv(65536) == data else "garbled"
    except ConnectionRefusedError:
        return "refused"
`

func netPython(format string, args ...any) []string {
	return []string{"cordon", "run", "--", "python3", "-uc", netPrelude + fmt.Sprintf(format, args...)}
}

// netRun runs Python in a sandbox.
func (u *user) netRun(format string, args ...any) result {
	u.Helper()
	u.need("python3")
	return u.finish(u.command(netPython(format, args...)...))
}

// netAllow trusts a contract that allows api.test, pinned to loopback, on one port.
func (u *user) netAllow(port int) {
	u.Helper()
	u.contract("network: {allow: ['api.test:%d'], resolve: {api.test: 127.0.0.1, other.test: 127.0.0.1}}", port)
}

// netActions lists the last run's actions as "resource allow" or "resource CODE", sorted.
func (u *user) netActions() (actions []string) {
	u.Helper()
	for _, e := range u.events("last") {
		if e.Kind == "action" && e.Decision == "allow" {
			actions = append(actions, e.Resource+" allow")
		} else if e.Kind == "action" {
			actions = append(actions, e.Resource+" "+e.Code)
		}
	}
	slices.Sort(actions)
	return actions
}

// netLogged wants exactly these actions, given with commas between them, in any order.
func (u *user) netLogged(format string, args ...any) {
	u.Helper()
	want := strings.Split(fmt.Sprintf(format, args...), ", ")
	slices.Sort(want)
	if got := u.netActions(); !slices.Equal(got, want) {
		u.Fatalf("the log has %q, want %q", got, want)
	}
}
