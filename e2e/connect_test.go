//go:build linux

package e2e

import (
	"fmt"
	"net"
	"strings"
	"testing"
)

// netProbe says how connect alone ends, as "nc -z" does.
const netProbe = `
def probe(host, port, family=V4):
    try:
        dial(host, port, family).close()
        return "open"
    except ConnectionRefusedError:
        return "refused"
`

func TestConnectFailsAsItDoesOutside(t *testing.T) {
	for name, rule := range map[string]string{"tunnel": "{host: %s, port: %d}", "inspected": "{host: %s, port: %d, methods: [GET]}"} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			m, closed := u.netServe("127.0.0.1", netCount), u.netFreePort()
			var rules []string
			for _, host := range []string{"api.test", "localhost"} {
				rules = append(rules, fmt.Sprintf(rule, host, m.port), fmt.Sprintf(rule, host, closed))
			}
			u.contract("network: {allow: [%s], resolve: {api.test: 127.0.0.1}}", strings.Join(rules, ", "))
			u.netRun(netProbe+`
for host in "api.test", "localhost", "unlisted.test":
    print(host, probe(host, %d), probe(host, %d))`, m.port, closed).
				prints("api.test open refused\nlocalhost open refused\nunlisted.test refused refused")
		})
	}
}

func TestALoopWaitsUntilTheDatabaseIsUp(t *testing.T) {
	u := newUser(t)
	port := u.netFreePort()
	u.contract("files: {write: [~/marks]}\nnetwork: {host_ports: [%d]}", port)
	u.ok("mkdir ~/marks")
	cmd := u.command("cordon", "run", "--", "bash", "-c",
		fmt.Sprintf(`until exec 3<>/dev/tcp/127.0.0.1/%d; do touch ~/marks/waiting; sleep 0.02; done 2>/dev/null; cat <&3`, port))
	ended := make(chan result)
	go func() { ended <- u.finish(cmd) }()
	u.eventually("the loop has been refused", func() bool { return u.sh("test -e ~/marks/waiting").code == 0 })
	database, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
	must(t, err)
	defer database.Close()
	conn, err := database.Accept()
	must(t, err)
	fmt.Fprint(conn, "ready")
	conn.Close()
	(<-ended).exits(0).prints("ready")
}

func TestAClientThatTriesBothIPVersionsIsRefusedOnce(t *testing.T) {
	u := newUser(t)
	u.netRun(`
try: socket.create_connection(("unlisted.test", 443))
except ConnectionRefusedError: print("refused")`).prints("refused").says("blocked unlisted.test:443\n")
	u.netLogged("unlisted.test:443 NETWORK_DENIED")
	u.netRun(`
from concurrent.futures import ThreadPoolExecutor
def attempt(_):
    try: socket.create_connection(("unlisted.test", 443))
    except ConnectionRefusedError: pass
list(ThreadPoolExecutor(8).map(attempt, range(20)))`).says("blocked unlisted.test:443 (20 times)\n")
}

func TestATryAtLocalhostIsOnRecord(t *testing.T) {
	u := newUser(t)
	m, nowhere := u.netServe("127.0.0.1", netCount), u.netFreePort()
	r := u.netRun(netProbe+`print(*[probe("127.0.0.1", p) for p in (%d, %[1]d, %d)])`, m.port, nowhere).
		prints("refused refused refused").says(fmt.Sprintf("pass --allow localhost:%d", m.port))
	if strings.Contains(r.stderr, fmt.Sprint(nowhere)) {
		t.Errorf("a port that is closed on the host too is mentioned: %s", r)
	}
	u.netLogged("localhost:%d NETWORK_DENIED, localhost:%d NETWORK_DENIED", m.port, nowhere)
	u.netHeard(m)

	r = u.netRun(netProbe+`
print(probe("127.0.0.1", %d))
own = socket.create_server(("127.0.0.1", %[1]d))
print(probe("127.0.0.1", %[1]d))`, m.port).prints("refused\nopen")
	if r.stderr != "" {
		t.Errorf("waiting for a server inside is taken for a try at the host's: %s", r)
	}
}

func TestExpectedRefusalsAreOnlyLogged(t *testing.T) {
	u := newUser(t)
	u.need("curl")
	m := u.netServe("127.0.0.1", netHTTP)
	u.contract(`network: {unlisted: ask, quiet: ["*.stats.test", "localhost/events/**"], allow: [{host: localhost, port: %d, paths: [/v1]}]}`, m.port)
	r := u.run(fmt.Sprintf("curl -s https://a.stats.test || curl -so /dev/null 127.0.0.1:%d/events/x", m.port)).exits(0)
	if got := strings.Join(u.netActions(), ","); r.stderr != "" || !strings.Contains(got, "a.stats.test:443 NETWORK_DENIED") || !strings.Contains(got, "/events/x POLICY_DENIED") {
		t.Errorf("the log has %s: %s", got, r)
	}
	u.run(fmt.Sprintf("curl -so /dev/null 127.0.0.1:%d/other", m.port)).says("blocked", "/other")
	u.netHeard(m, "", "")
}

func TestARunThatWaitsForAnUnlistedPortSaysSoAtOnce(t *testing.T) {
	u := newUser(t)
	m := u.netServe("127.0.0.1", netCount)
	u.ok(fmt.Sprintf(`cordon run -- bash -c 'until exec 3<>/dev/tcp/127.0.0.1/%d; do sleep 0.1; done 2>/dev/null' 2>../said &
		until grep -q 'cordon allow' ../said; do sleep 0.1; done
		cordon run -- true
		cordon allow last localhost:%[1]d; wait $!; not grep blocked ../said`, m.port))
}
