//go:build linux

package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/filter"
)

func init() {
	programs["net-world"] = netWorld
	programs["net-without-nftables"] = netWithoutNftables
}

func netCheck(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(99)
	}
}

// netWorld runs a command beside a DNS server that answers 127.0.0.1, and TCP
// and UDP servers on port 7000. It prints what reaches them. It is started in
// a network namespace of its own.
func netWorld(argv []string) {
	dns, err := net.ListenPacket("udp", "127.0.0.1:53")
	netCheck(err)
	go netAnswerDNS(dns)
	for _, at := range []string{"127.0.0.1:7000", "192.0.2.10:7000", "192.0.2.11:7000", "[2001:db8::10]:7000", "[2001:db8::11]:7000"} {
		streams, err := net.Listen("tcp", at)
		netCheck(err)
		datagrams, err := net.ListenPacket("udp", at)
		netCheck(err)
		go func() {
			for conn, err := streams.Accept(); err == nil; conn, err = streams.Accept() {
				fmt.Println("arrived: tcp", at)
				netCount(conn)
				_ = conn.Close()
			}
		}()
		go func() {
			buffer := make([]byte, 512)
			for n, from, err := datagrams.ReadFrom(buffer); err == nil; n, from, err = datagrams.ReadFrom(buffer) {
				fmt.Println("arrived: udp", at)
				_, _ = datagrams.WriteTo(buffer[:n], from)
			}
		}()
	}
	cmd := exec.Command("setpriv", append([]string{"--ambient-caps=-all", "--inh-caps=-all"}, argv...)...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	netCheck(cmd.Run())
}

func netAnswerDNS(conn net.PacketConn) {
	buffer := make([]byte, 1500)
	for n, from, err := conn.ReadFrom(buffer); err == nil; n, from, err = conn.ReadFrom(buffer) {
		var m dnsmessage.Message
		netCheck(m.Unpack(buffer[:n]))
		q := m.Questions[0]
		m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
		if q.Type == dnsmessage.TypeA || q.Name.String() != "api.test." { // its AAAA query belongs to the same lookup
			fmt.Println("arrived: query", q.Name)
		}
		if q.Type == dnsmessage.TypeA {
			m.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}},
			}}
		}
		reply, err := m.Pack()
		netCheck(err)
		_, _ = conn.WriteTo(reply, from)
	}
}

// netRunInWorld is netRun on a made-up host that has no way out.
func (u *user) netRunInWorld(program string) result {
	u.Helper()
	u.need("python3", "unshare", "setpriv", "ip", "mount")
	u.write("../resolv.conf", "nameserver 127.0.0.1\nsearch corp.test\n")
	u.write("../nsswitch.conf", "hosts: files dns\n")
	return u.finish(u.command(append([]string{"unshare", "--map-current-user", "--keep-caps", "--mount", "--net", "sh", "-ec", `
		ip link set lo up
		for a in 192.0.2.10 192.0.2.11; do ip address add $a dev lo; done
		for a in 2001:db8::10 2001:db8::11; do ip address add $a dev lo nodad; done
		for f in resolv.conf nsswitch.conf; do net-bind ../$f /etc/$f; done
		exec net-world "$@"`, "sh"}, netPython("%s", program)...)...))
}

func init() { // mount(8) drops the capabilities of anyone but root
	programs["net-bind"] = func(args []string) { netCheck(unix.Mount(args[0], args[1], "", unix.MS_BIND, "")) }
}

// netArrivals separates what the servers printed from what the client did.
func netArrivals(r result, wantClient, wantArrivals string) {
	r.Helper()
	var client, arrivals []string
	for _, line := range strings.Split(r.exits(0).out(), "\n") {
		if what, ok := strings.CutPrefix(line, "arrived: "); ok {
			arrivals = append(arrivals, what)
		} else {
			client = append(client, line)
		}
	}
	if strings.Join(client, "\n") != wantClient || strings.Join(arrivals, ", ") != wantArrivals {
		r.Fatalf("want %q, and the arrivals %q: %s", wantClient, wantArrivals, r)
	}
}

func TestDeniedNamesAreNeverLookedUp(t *testing.T) {
	u := newUser(t)
	u.contract("network: {allow: ['api.test:7000']}")
	r := u.netRunInWorld(`
socket.getaddrinfo("only-looked-up.test", 80)
print(ask("secret.other.test", 7000), ask("api.test", 7001), ask_udp("192.0.2.10", 7000), ask("api.test", 7000))`)
	netArrivals(r.says("127.0.0.1, which is", "network.resolve"), "refused refused refused refused", "query api.test.")
	u.netLogged("secret.other.test:7000 NETWORK_DENIED, api.test:7001 NETWORK_DENIED, udp://192.0.2.10:7000 NETWORK_DENIED, api.test:7000 ADDRESS_REFUSED")
	u.cordon("log", "last").says("only-looked-up.test")

	u.contract("network: {allow: ['api.test:7000'], resolve: {api.test: 127.0.0.1}}")
	netArrivals(u.netRunInWorld(`print(ask("api.test", 7000))`), "got 4", "tcp 127.0.0.1:7000")
}

func TestLiteralAddresses(t *testing.T) {
	u := newUser(t)
	u.contract("network: {allow: ['192.0.2.10:7000', '[2001:db8::10]:7000', 'udp://192.0.2.10:7000', 'udp://[2001:db8::10]:7000']}")
	netArrivals(u.netRunInWorld(`for n in "10", "11":
    print(*[f(h + n, 7000, v) for f in (ask, ask_udp) for h, v in (("192.0.2.", V4), ("2001:db8::", V6))])`),
		"got 4 got 4 echo echo\nrefused refused refused refused",
		"tcp 192.0.2.10:7000, tcp [2001:db8::10]:7000, udp 192.0.2.10:7000, udp [2001:db8::10]:7000")
	var want []string
	for _, at := range []string{"192.0.2.10:7000 allow", "[2001:db8::10]:7000 allow", "192.0.2.11:7000 NETWORK_DENIED", "[2001:db8::11]:7000 NETWORK_DENIED"} {
		want = append(want, at, "udp://"+at)
	}
	u.netLogged("%s", strings.Join(want, ", "))
}

// netWithoutNftables runs a command as on a kernel that was built without netfilter's netlink.
func netWithoutNftables(argv []string) {
	runtime.LockOSThread()
	netCheck(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	const call, domain, protocol = 0, 16, 32 // offsets in seccomp_data
	_, err := filter.Load([]bpf.Instruction{
		bpf.LoadAbsolute{Off: call, Size: 4}, bpf.JumpIf{Val: unix.SYS_SOCKET, SkipFalse: 5},
		bpf.LoadAbsolute{Off: domain, Size: 4}, bpf.JumpIf{Val: unix.AF_NETLINK, SkipFalse: 3},
		bpf.LoadAbsolute{Off: protocol, Size: 4}, bpf.JumpIf{Val: unix.NETLINK_NETFILTER, SkipFalse: 1},
		bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.EPROTONOSUPPORT)},
		bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW},
	}, 0)
	netCheck(err)
	netCheck(syscall.Exec("/usr/bin/env", append([]string{"env"}, argv...), os.Environ()))
}

func TestProxyVariablesWhereNftablesIsMissing(t *testing.T) {
	eachUser(t, func(u *user) {
		u.need("curl")
		m := u.netServe("127.0.0.1", netHTTP)
		u.netAllow(m.port)
		u.finish(u.command("net-without-nftables", "cordon", "run", "--", "sh", "-c", fmt.Sprintf(`
			curl -sS http://api.test:%d/plain; curl -sSp http://api.test:%[1]d/tunnel
			curl -sS http://other.test:%[1]d/denied
			curl -s --noproxy '*' http://api.test:%[1]d/direct; echo "direct: $?"`, m.port))).
			exits(0).says("hello\nhello\n", `"code":"NETWORK_DENIED"`, "direct: 7")
		u.netHeard(m, "/plain", "/tunnel")
		u.netLogged("api.test:%d allow, api.test:%[1]d allow, other.test:%[1]d NETWORK_DENIED", m.port)
		u.cordon("show", "last").exits(0).says("proxy variables")
		u.run(`echo "[$http_proxy]"`).prints("[]")
	})
}
