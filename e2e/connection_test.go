//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
)

func TestBothFamiliesAndProtocols(t *testing.T) {
	for name, host := range map[string]string{"V4": "127.0.0.1", "V6": "::1"} {
		t.Run(name, func(t *testing.T) {
			eachUser(t, func(u *user) {
				tcp, udp := u.netServe(host, netCount), u.netEchoUDP(host)
				u.contract(`network: {allow: ['api.test:%d', {host: api.test, port: %d, protocol: udp}], resolve: {api.test: '%s', other.test: '%[3]s'}}`, tcp.port, udp.port, host)
				u.netRun(`for h in "api.test", "other.test": print(ask(h, %d, %s), ask_udp(h, %d, %[2]s, b"x" * 9001))`, tcp.port, name, udp.port).
					prints("got 4 echo\nrefused refused")
				u.netLogged("api.test:%d allow, other.test:%[1]d NETWORK_DENIED, udp://api.test:%d allow, udp://other.test:%[2]d NETWORK_DENIED", tcp.port, udp.port)
				u.netHeard(tcp, "ping")
				u.netHeard(udp, strings.Repeat("x", 9001))
			})
		})
	}
}

func TestServerSpeaksFirst(t *testing.T) {
	u := newUser(t)
	m := u.netServe("127.0.0.1", func(conn net.Conn) string {
		fmt.Fprintln(conn, "220 ready")
		_ = conn.(*net.TCPConn).CloseWrite() // and it still listens
		return netCount(conn)
	})
	u.netAllow(m.port)
	u.netRun(`s = dial("api.test", %d); print(s.makefile().read()); s.sendall(b"QUIT")`, m.port).prints("220 ready")
	u.netHeard(m, "QUIT")
}

func TestLastWordsArriveAndAreOnRecord(t *testing.T) {
	u := newUser(t)
	tcp, udp := u.netServe("127.0.0.1", netCount), u.netEchoUDP("127.0.0.1")
	u.contract("network: {allow: ['api.test:%d', 'udp://api.test:%d'], resolve: {api.test: 127.0.0.1}}", tcp.port, udp.port)
	u.netRun(`
s = dial("api.test", %d); s.sendall(b"x" * 3000000)
d = dial("api.test", %d, kind=socket.SOCK_DGRAM); d.send(b"bye")
try: dial("other.test", 443)
finally: os._exit(0)`, tcp.port, udp.port).exits(0).says("blocked other.test:443")
	u.netHeard(tcp, strings.Repeat("x", 3000000))
	u.netHeard(udp, "bye")
	u.netLogged("api.test:%d allow, udp://api.test:%d allow, other.test:443 NETWORK_DENIED", tcp.port, udp.port)
}

func TestCutUploadEndsInAReset(t *testing.T) {
	u := newUser(t)
	over := make(chan struct{})
	m := u.netServe("127.0.0.1", func(conn net.Conn) string {
		<-over
		_, err := io.Copy(io.Discard, conn)
		return fmt.Sprint("reset: ", errors.Is(err, syscall.ECONNRESET))
	})
	u.netAllow(m.port)
	r := u.netRun(`s = dial("api.test", %d); s.settimeout(0.5)
try:
    while True: s.sendall(bytes(1 << 20))
except socket.timeout: print("full")`, m.port)
	close(over)
	r.prints("full")
	u.netHeard(m, "reset: true")
}

func TestConnectionsCloseWithTheRun(t *testing.T) {
	eachUser(t, func(u *user) {
		for _, killed := range []bool{false, true} {
			m := u.netServe("127.0.0.1", func(conn net.Conn) string {
				fmt.Fprint(conn, "!")
				return "closed" + netCount(conn)
			})
			u.netAllow(m.port)
			input, kill, wait := u.netStart(`
s = dial("api.test", %d); s.recv(1)
if os.fork() == 0: os.setsid(); time.sleep(300)
print("connected"); sys.stdin.read()`, m.port)
			if accepted, heard := m.state(); accepted != 1 || len(heard) != 0 {
				u.Fatalf("want one open connection: %d accepted, %q", accepted, heard)
			}
			if killed {
				must(u, kill())
			}
			must(u, input.Close())
			if err := wait(); (err != nil) != killed {
				u.Fatalf("killed %v: %v", killed, err)
			}
			u.netHeard(m, "closed")
		}
	})
}

func TestRefusalsSayHowToAllow(t *testing.T) {
	eachUser(t, func(u *user) {
		const client = `for _ in range(3): ask("other.test", 8443)
ask_udp("other.test", 123)
while len(open(os.environ["CORDON_REFUSALS"]).readlines()) < 2: time.sleep(0.01)
print(open(os.environ["CORDON_REFUSALS"]).read())`
		r := u.netRun(client).exits(0).says("cordon: blocked other.test:8443 (3 times), udp://other.test:123\n", "pass it to --allow", "network.allow")
		if strings.Count(r.stdout, "NETWORK_DENIED: other.test:8443") != 1 {
			u.Fatalf("want the workload told once: %s", r)
		}
		u.cordon("why", "--allow", "udp://other.test:123", "udp://other.test:123").exits(0)
	})
}
