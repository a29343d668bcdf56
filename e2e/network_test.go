//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
)

func netHTTP(conn net.Conn) string {
	request, err := http.ReadRequest(bufio.NewReader(conn))
	if err != nil {
		return ""
	}
	fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Length: 6\r\nConnection: close\r\n\r\nhello\n")
	return request.URL.Path
}

func TestClientsThatIgnoreProxyVariables(t *testing.T) {
	long(t)
	eachUser(t, func(u *user) {
		u.need("node", "java", "javac", "python3")
		m := u.netServe("127.0.0.1", netHTTP)
		u.netAllow(m.port)
		u.write("Get.java", `import java.net.http.*;
class Get { public static void main(String[] a) throws Exception {
	var request = HttpRequest.newBuilder(java.net.URI.create(a[0])).build();
	System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
	System.exit(0);
} }`)
		u.run(fmt.Sprintf(`node -e 'fetch(process.argv[1]).then(r => r.text()).then(t => process.stdout.write(t))' http://api.test:%d/node
			javac Get.java; java Get http://api.test:%[1]d/java`, m.port)).prints("hello\nhello")
		u.netRun(`print(ask("api.test", %d, parts=[b"GET /python HTTP/1.0\r\n\r\n"]))`, m.port).exits(0).says("hello")
		u.netHeard(m, "/node", "/java", "/python")
	})
}

func TestNothingListedNothingReachable(t *testing.T) {
	u := newUser(t)
	m := u.netServe("127.0.0.1", netCount)
	const pin = "resolve: {api.test: 127.0.0.1}"
	try := func() result { return u.netRun(`print(ask("api.test", %d), ask("127.0.0.1", %[1]d))`, m.port) }
	for _, network := range []string{"", pin, pin + ", allow: []", pin + ", allow: null", fmt.Sprintf("%s, allow: ['apj.test:%d']", pin, m.port)} {
		if network != "" {
			u.contract("network: {%s}", network)
		}
		try().prints("refused refused")
		u.netLogged("api.test:%d NETWORK_DENIED, localhost:%[1]d NETWORK_DENIED", m.port)
	}
	u.write("cordon.yaml", fmt.Sprintf("version: 1\nnetwork: {%s, alow: ['api.test:%d']}\n", pin, m.port))
	try().exits(125).says("cordon.yaml:2", "alow", "allow")
	u.netHeard(m)
	u.netAllow(m.port)
	try().prints("got 4 refused")
	u.netHeard(m, "ping")
}

func TestWildcardsCoverOnlyTheirNames(t *testing.T) {
	u := newUser(t)
	m, other := u.netServe("127.0.0.1", netCount), u.netServe("127.0.0.1", netCount)
	u.contract("network: {allow: ['*.api.test:%d'], resolve: {a.api.test: 127.0.0.1, xapi.test: 127.0.0.1, api.test: 127.0.0.1}}", m.port)
	u.netRun(`print(*[ask(h, %d) for h in ("a.api.test", "A.Api.TEST.", "xapi.test", "api.test")], ask("a.api.test", %d))`, m.port, other.port).
		prints("got 4 got 4 refused refused refused")
	u.netLogged("a.api.test:%d allow, a.api.test:%[1]d allow, xapi.test:%[1]d NETWORK_DENIED, api.test:%[1]d NETWORK_DENIED, a.api.test:%d NETWORK_DENIED", m.port, other.port)
	u.netHeard(m, "ping", "ping")
	u.netHeard(other)
}

func TestServerNameMustAgree(t *testing.T) {
	for name, send := range map[string]string{
		"at once":      "parts=[h]",
		"late":         "parts=[h], pause=0.2",
		"in segments":  "parts=[h[:1], h[1:4], h[4:60], h[60:]], pause=0.03",
		"many records": "parts=[b''.join(h[:3] + bytes([0, len(h[i:i+9])]) + h[i:i+9] for i in range(5, len(h), 9))]",
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			m := u.netServe("127.0.0.1", netCount)
			u.netAllow(m.port)
			const client = `
out = ssl.MemoryBIO()
try: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), out, server_hostname=%q).do_handshake()
except ssl.SSLWantReadError: h = out.read()
print(ask("api.test", %d, %s))`
			u.netRun(client, "other.test", m.port, send).prints("refused").says("server name other.test")
			if actions := u.netActions(); !slices.Contains(actions, fmt.Sprintf("api.test:%d NAME_MISMATCH", m.port)) {
				t.Fatalf("the log has %q", actions)
			}
			answer := u.netRun(client, "api.test", m.port, send).exits(0).out()
			u.netLogged("api.test:%d allow", m.port)
			if _, heard := m.state(); answer != fmt.Sprint("got ", len(strings.Join(heard, ""))) {
				t.Fatalf("the allowed hello got %q, and the far end heard %q", answer, heard)
			}
		})
	}
}

func TestEveryConnectionIsOnRecord(t *testing.T) {
	long(t)
	u := newUser(t)
	m := u.netServe("127.0.0.1", netCount)
	u.netAllow(m.port)
	u.netRun(`
from concurrent.futures import ThreadPoolExecutor
hosts = [socket.gethostbyname(h) for h in ("api.test", "other.test")] * 5000
got = list(ThreadPoolExecutor(8).map(lambda h: ask(h, %d), hosts))
print(got.count("got 4"), got.count("refused"))`, m.port).prints("5000 5000").says("(5000 times)")
	actions := u.netActions()
	if len(actions) != 5100 || !strings.HasSuffix(actions[4999], " allow") || !strings.HasSuffix(actions[5000], " NETWORK_DENIED") {
		t.Fatalf("%d actions, of the kinds %q", len(actions), slices.Compact(slices.Clone(actions)))
	}
	counted := 0.0
	for _, e := range u.events("last") {
		if e.Kind == "repeated" && strings.HasPrefix(e.Resource, "other.test:") && e.Code == "NETWORK_DENIED" {
			counted += e.Detail["count"].(float64)
		}
	}
	if counted != 4900 {
		t.Fatalf("%v refusals were counted, besides the 100 with events", counted)
	}
	u.netHeard(m, slices.Repeat([]string{"ping"}, 5000)...)
	u.cordon("log", "last", "--verify").exits(0)
}

func TestHostPortsAreReachedOnlyIfListed(t *testing.T) {
	eachUser(t, func(u *user) {
		four, six, other := u.netServe("127.0.0.1", netCount), u.netServe("::1", netCount), u.netServe("127.0.0.1", netCount)
		u.contract("network: {host_ports: [%d, %d]}", four.port, six.port)
		u.netRun(`for port in %d, %d, %d: print(ask("127.0.0.1", port), ask("::1", port, V6))`, four.port, six.port, other.port).
			prints("got 4 got 4\ngot 4 got 4\nrefused refused")
		u.netLogged("localhost:%d allow, localhost:%[1]d allow, localhost:%d allow, localhost:%[2]d allow, localhost:%d NETWORK_DENIED", four.port, six.port, other.port)
		u.netHeard(four, "ping", "ping")
		u.netHeard(six, "ping", "ping")
		u.netHeard(other)
	})
}

// netStart starts Python in a sandbox, and waits for its first line. It returns the program's input.
func (u *user) netStart(format string, args ...any) (input io.Closer, kill, wait func() error) {
	u.Helper()
	u.need("python3")
	cmd := u.command(netPython(format, args...)...)
	input, err := cmd.StdinPipe()
	must(u, err)
	output, err := cmd.StdoutPipe()
	must(u, err)
	must(u, cmd.Start())
	_, err = bufio.NewReader(output).ReadString('\n')
	must(u, err)
	return input, cmd.Process.Kill, cmd.Wait
}

func TestPublishedPortLeadsInside(t *testing.T) {
	eachUser(t, func(u *user) {
		four, six, other := u.netFreePort(), u.netFreePort(), u.netFreePort()
		u.contract("network: {publish: [%d, %d]}", four, six)
		input, _, wait := u.netStart(`
import threading
def serve(s):
    while True:
        with s.accept()[0] as c: c.sendall(b"inside")
for host, port, family in ("127.0.0.1", %d, V4), ("::1", %d, V6), ("127.0.0.1", %d, V4):
    threading.Thread(target=serve, args=[socket.create_server((host, port), family=family)], daemon=True).start()
print("ready")
sys.stdin.read()`, four, six, other)
		visit := func(want string) {
			u.Helper()
			u.finish(u.command("python3", "-c", netPrelude+fmt.Sprintf(
				`for port in %d, %d, %d: print(ask("127.0.0.1", port, parts=[]), ask("::1", port, V6, []))`, four, six, other))).prints(want)
		}
		visit("inside inside\ninside inside\nrefused refused")
		must(u, input.Close())
		must(u, wait())
		u.netLogged("localhost:%d allow, localhost:%[1]d allow, localhost:%d allow, localhost:%[2]d allow", four, six)
		visit("refused refused\nrefused refused\nrefused refused")
	})
}

func TestPublishedPortIsTaken(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "::1"} {
		u := newUser(t)
		m := u.netServe(host, netCount)
		u.contract("network: {publish: [%d]}", m.port)
		r := u.run("echo started").prints("started")
		var shown published
		u.cordon("show", "last", "--json").decode(&shown)
		if at := shown.Published[0]; at.Port != m.port || at.HostPort == m.port {
			t.Fatalf("it is published as %+v", at)
		}
		r.says(fmt.Sprintf("port %d of this machine is taken or reserved", m.port), fmt.Sprint("http://localhost:", shown.Published[0].HostPort))
	}
}
