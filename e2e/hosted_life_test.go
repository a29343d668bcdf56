//go:build linux

package e2e

import (
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/runs/images/imagetest"
)

const sleeper = "setsid sleep 600 >/dev/null 2>&1 & echo $! >/tmp/pid"

func TestASandboxBelongsToItsActor(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	g := u.serving(shellOnly + "delegation: {depth: 1}")
	first := u.grantee("--tenant", "acme", "--ttl", "10m")
	s := hosted{user: u, gateway: g, key: first.Token}.create(nil)
	run := s.shell("echo kept >file; "+sleeper, "").Run

	child := u.delegates(g, first, `{"contract": "version: 1\nsandbox_tools: [shell]"}`)
	for _, key := range []string{child.Token, u.grantee("--tenant", "other").Token, u.grantee("--tenant", "acme", "--actor", "bob").Token, u.token("far", "operator", "--tenant", "other")} {
		s.with(key).gets(404, "POST /v2/sandboxes/ID/connect", nil)
		s.with(key).gets(404, "DELETE /sandboxes/ID", nil)
		s.with(key).gets(200, "GET /v2/sandboxes", nil, "[]")
	}
	s.with(u.token("eye", "monitor")).gets(403, "GET /v2/sandboxes", nil)
	other := s.create(nil)
	other.Access = s.Access
	if status, text := other.file("file"); status != 401 {
		t.Errorf("with another sandbox's token: %d %s", status, text)
	}

	// Its processes go on under a later grant, and end if any grant that has used them is revoked.
	short, later := u.grantee("--tenant", "acme", "--ttl", "5m"), u.grantee("--tenant", "acme", "--ttl", "1h")
	s.with(later.Token).shell("kill -0 $(cat /tmp/pid)", "")
	s.with(short.Token).shell("kill -0 $(cat /tmp/pid)", "")
	u.cordon("revoke", short.Run).exits(0)
	u.eventually("its end", func() bool { return s.status().State == "stopped" })
	u.cordon("log", run, "--json").says(`"grant":"`+short.Run, `"kind":"renew"`)
	u.cordon("revoke", first.Run).exits(0)
	if status, text := s.file("file"); status != 403 {
		t.Errorf("with a revoked grant's access token: %d %s", status, text)
	}
	s = s.with(later.Token)
	s.shell("cat file", "kept")

	u.cordon("tenant", "create", "brief").exits(0)
	brief := u.client(g, "--tenant", "brief").create(nil)
	u.cordon("tenant", "reset", "brief").exits(0)
	brief.with(u.grantee("--tenant", "brief").Token).gets(404, "GET /sandboxes/ID", nil)
	u.eventually("its disk to go", func() bool { return u.ok("ls ~/.local/state/cordon/disks | wc -l") == "2" })
}

func TestProcessesOutliveTheTokenThatStartedThem(t *testing.T) {
	t.Parallel()
	long(t)
	u := newUser(t)
	g := u.serving(shellOnly)
	later := u.grantee().Token
	s := u.client(g, "--ttl", "4s").create(nil)
	s.shell(sleeper, "")
	s.with(later).gets(200, "POST /v2/sandboxes/ID/connect", nil)
	u.eventually("the first token's end", func() bool { status, _ := s.try("GET /sandboxes/ID", nil); return status != 200 })
	time.Sleep(1500 * time.Millisecond) // the gate looks each second
	s.with(later).shell("kill -0 $(cat /tmp/pid)", "")
}

func TestSandboxesOutliveTheirGateway(t *testing.T) {
	t.Parallel()
	eachUser(t, func(u *user) {
		u.imageArchive(imagePrograms, nil, imagetest.File("srv/gone", "1"), imageLink("bin/sh", "/usr/bin/sh"))
		u.write("../root.yaml", "version: 1\n"+shellOnly+"image: docker-archive:image.tar\nuser: root\n")
		serve := func() *gateway { return u.serving(shellOnly, "--template", "root=../root.yaml") }
		g := serve()
		s := u.client(g).create(fields{"templateID": "root", "envVars": fields{"A": "b"}})
		s.gets(404, "POST /v2/sandboxes", fields{"templateID": "absent"}, "no template")
		s.shell("echo 1 >~/a; echo 2 >/var/tmp/b; ln -s /var/tmp/b /tmp/b; echo 3 >/workspace/c; echo 4 >/srv/d; rm /srv/gone", "")
		const look = "test ! -e /srv/gone && echo $A $(cat ~/a /tmp/b /workspace/c /srv/d)"
		for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
			g.end(signal)
			u.cordon("gc").exits(0)
			g = serve()
			s = s.via(g)
			s.shell(look, "b 1 2 3 4")
			if status, text := s.file("a"); status != 200 || text != "1\n" {
				t.Errorf("with the old access token: %d %s", status, text)
			}
		}
		s.gets(204, "POST /sandboxes/ID/pause", nil)
		s.fails("true", "sandbox", "paused")
		for _, copied := range []hosted{s.fork(), s.create(fields{"templateID": s.snapshot()})} {
			copied.shell(look+"; echo own >/srv/d", "b 1 2 3 4")
		}
		s.gets(201, "POST /v2/sandboxes/ID/connect", nil)
		s.shell(look, "b 1 2 3 4")
	})
}

func TestTheEndOfASandboxsLease(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	c := u.client(u.serving(shellOnly))
	killed, paused, renewed := c.create(nil), c.create(fields{"autoPause": true, "autoResume": fields{"enabled": true}}), c.create(fields{"timeout": 5})
	paused.shell("echo kept >file", "")
	renewed.gets(200, "POST /v1/sandboxes/ID/renew", fields{"ttl": "1h"})
	killed.gets(204, "POST /sandboxes/ID/timeout", fields{"timeout": 0})
	paused.gets(204, "POST /sandboxes/ID/timeout", fields{"timeout": 0})
	u.eventually("their ends", func() bool {
		status, _ := killed.try("GET /sandboxes/ID", nil)
		return status == 404 && paused.status().State == "paused"
	})
	paused.shell("cat file", "kept")

	// An owner that is stopped can neither renew its sandbox nor destroy it.
	run := renewed.shell("echo evidence >file", "").Run
	renewed.gets(204, "POST /sandboxes/ID/timeout", fields{"timeout": 3})
	u.cordon("pause").exits(0)
	renewed.gets(423, "DELETE /sandboxes/ID", nil)
	renewed.gets(423, "DELETE /v1/sandboxes/ID", nil)
	u.eventually("its pause", func() bool { return strings.Contains(renewed.gets(200, "GET /sandboxes/ID", nil), "paused") })
	renewed.fails("true", "policy", "paused")
	u.eventually("its run's end", func() bool { return strings.Contains(u.cordon("show", run).stdout, "finished") })
	u.cordon("resume").exits(0)
	renewed.gets(201, "POST /v2/sandboxes/ID/connect", nil)
	renewed.shell("cat file", "evidence")
}

func TestATenantCannotTakeEverySandbox(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	g := u.serving(shellOnly, "--max-sandboxes", "6", "--quota", "small:sandboxes=1,stored=2")
	greedy, small := u.client(g, "--tenant", "greedy"), u.client(g, "--tenant", "small")
	for range 3 {
		greedy = greedy.create(nil)
	}
	greedy.gets(429, "POST /v2/sandboxes", nil, "half")
	greedy.gets(429, "POST /sandboxes/ID/fork", nil, "half")

	first := small.create(nil)
	small.gets(429, "POST /v1/sandboxes", nil, "quota")
	first.gets(204, "POST /sandboxes/ID/pause", nil)
	second := small.create(nil)
	first.gets(429, "POST /v2/sandboxes/ID/connect", nil, "quota")
	second.gets(204, "POST /sandboxes/ID/pause", nil)
	small.gets(429, "POST /v2/sandboxes", nil, "paused sandboxes and snapshots")
	first.gets(201, "POST /v2/sandboxes/ID/connect", nil)
	if text := u.scrape(g, u.token("boss", "operator")); !strings.Contains(text, "\ncordon_sandboxes_open 4\n") {
		t.Error(text)
	}
}

func TestATenantsMemoryAndProcessorTimeAreBounded(t *testing.T) {
	t.Parallel()
	long(t)
	u := newUser(t)
	u.need("python3")
	g := u.serving(shellOnly, "--quota", "hot:cpu=500ms", "--quota", "memory=100MiB")
	hot, large := u.client(g, "--tenant", "hot").create(nil), u.client(g, "--tenant", "large").create(nil)
	small := large.create(nil)
	small.shell(sleeper, "")
	hot.fails("while :; do :; done", "sandbox", "processor time")
	hot.fails("true", "policy", "processor time")
	hot.gets(429, "POST /v2/sandboxes", nil, "processor time")
	hot.gets(204, "POST /sandboxes/ID/pause", nil)
	hot.gets(429, "POST /v2/sandboxes/ID/connect", fields{"timeout": 0.001}, "processor time")
	hot.gets(200, "GET /sandboxes/ID", nil, `"state":"paused"`)
	large.fails(`echo kept >file; python3 -c 'import time; a = b"x" * (200 << 20); time.sleep(60)'`, "sandbox", "of memory")
	large.shell("cat file", "kept")
	small.shell("kill -0 $(cat /tmp/pid)", "")
}

func TestASandboxsDiskLimitHoldsOverItsRuns(t *testing.T) {
	t.Parallel()
	s := newUser(t).client(nil)
	s = s.via(s.serving(shellOnly+"limits: {disk: 30MiB}", "--private")).create(nil)
	s.shell("head -c 20M /dev/zero >/tmp/a", "")
	s.gets(204, "POST /sandboxes/ID/pause", nil)
	s.gets(201, "POST /v2/sandboxes/ID/connect", nil)
	s.fails("head -c 20M /dev/zero >b; sleep 50", "sandbox", "disk")
	s.shell("rm /tmp/a b", "")
	s.gateway.end(syscall.SIGTERM)
	s.sh("ls ~/.local/state/cordon/disks").prints("")
}

func TestWhatASandboxHasSetUpWorksInItsCopies(t *testing.T) {
	t.Parallel()
	for _, isolation := range []string{"namespaces", "landlock"} {
		u := newUser(t)
		u.setenv("REAL", madeUp)
		s := u.client(u.serving(shellOnly + "isolation: " + isolation + `
secrets: {KEY: {from: "env:REAL", hosts: [model.test]}}`)).create(nil)
		s.shell(`echo $KEY >login; echo 1 >data; ln -s $HOME/data link; printf '#!/bin/sh\ncat %s/data' $HOME >tool; chmod 555 tool`, "")
		s.gets(204, "POST /sandboxes/ID/pause", nil)
		s.gets(201, "POST /v2/sandboxes/ID/connect", nil)
		for _, s := range []hosted{s.fork(), s.create(fields{"templateID": s.snapshot()}), s} {
			s.shell(`test $KEY = $(cat login) && echo 2 >>data && echo $(cat link; ./tool; stat -c %a tool)`, "1 2 1 2 555")
		}
		u.cordon("runs", "--all").says("[sandbox] " + s.ID)
	}
}

func TestNetworkOptionsOnlyNarrow(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("curl")
	m := u.netServe("127.0.0.1", func(conn net.Conn) string {
		_, _ = conn.Read(make([]byte, 4096))
		fmt.Fprint(conn, "HTTP/1.0 200 OK\r\n\r\nok")
		return "asked"
	})
	c := u.client(u.serving(fmt.Sprintf(shellOnly+"network: {allow: [a.test:%d, b.test:%[1]d], resolve: {a.test: 127.0.0.1, b.test: 127.0.0.1}}", m.port)))
	look := fmt.Sprintf("for h in a b c; do curl -s $h.test:%d | grep -qx ok && printf $h; done; echo .", m.port)
	c.gets(403, "POST /v2/sandboxes", fields{"network": fields{"allowOut": []string{"c.test"}}}, "only narrow")
	c.gets(400, "POST /v2/sandboxes", fields{"network": fields{"allowIn": true}}, "unknown field")
	c.gets(400, "POST /v2/sandboxes", fields{"network": fields{"rules": fields{"a.test": []int{1}}}}, "does not support")
	c.create(fields{"allow_internet_access": false}).shell("echo =$("+look+")", "=.")
	u.netHeard(m)
	s := c.create(fields{"network": fields{"allowOut": []string{"a.test"}, "denyOut": []string{"0.0.0.0/0"}}})
	s.shell("echo =$("+look+")", "=a.")
	s.fork().shell("echo =$("+look+")", "=a.")
	for want, options := range map[string]fields{"=b.": {"denyOut": []string{"a.test"}}, "=.": {"denyOut": []string{"127.0.0.0/8"}}, "=ab.": {"allowOut": []string{"0.0.0.0/0"}}} {
		s.gets(204, "PUT /sandboxes/ID/network", options)
		s.shell("echo =$("+look+")", want)
	}
}

func TestATemplateIsNoWayToATarget(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	port := u.netServe("127.0.0.1", func(net.Conn) string { return "" }).port
	u.write("gate.yaml", fmt.Sprintf("version: 1\n"+shellOnly+"targets: {shop: {mcp: {url: 'http://127.0.0.1:%d/mcp'}, environment: sandbox}}\n", port))
	u.write("wide.yaml", fmt.Sprintf("version: 1\n"+shellOnly+"network: {host_ports: [%d]}\n", port))
	u.cordon("serve", "-c", "gate.yaml", "--listen", "127.0.0.1:0", "--template", "wide=wide.yaml").exits(2).says("the template wide", "target")
}

func TestASandboxsPortsAreBehindAToken(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("python3", "curl")
	g := u.serving(shellOnly, "--sandbox-domain", "boxes.test")
	const server = `echo 'import http.server as h
class H(h.BaseHTTPRequestHandler):
  def do_GET(s): s.send_response(200); s.end_headers(); s.wfile.write(f"inside {s.path} {s.headers}".encode())
h.HTTPServer(("127.0.0.1", 8000), H).serve_forever()' >s.py; setsid python3 s.py >/dev/null 2>seen & until curl -s localhost:8000 >/dev/null; do sleep 0.05; done`
	s, public := u.client(g).create(nil), u.client(g).create(fields{"network": fields{"allowPublicTraffic": true}})
	s.shell(server, "")
	public.shell(server, "")
	visit := func(s hosted, status int, port int, path string, headers ...string) string {
		t.Helper()
		response, text := s.send("GET "+path, nil, append(headers, "Host", fmt.Sprintf("%d-%s.boxes.test", port, s.ID))...)
		if response.StatusCode != status || strings.Contains(text, s.Traffic) || strings.Contains(text, s.key) || strings.Contains(text, s.Access) {
			t.Fatalf("%d%s %q: %d, want %d: %s", port, path, headers, response.StatusCode, status, text)
		}
		return text + response.Header.Get("Location") + " " + response.Header.Get("Set-Cookie")
	}
	const name = "e2b-traffic-access-token"
	visit(s, 403, 8000, "/refused")
	visit(s, 401, 8000, "/refused", name, public.Traffic)
	visit(s, 401, 8000, "/refused", name, s.Access)
	visit(s, 403, 8000, "/refused", "Cookie", name+"="+s.Traffic, "Origin", "http://8000-"+public.ID+".boxes.test")
	visit(public, 401, 49983, "/files?path=s.py")
	visit(s, 502, 8001, "/", name, s.Traffic)
	visit(public, 200, 8000, "/")
	if got := visit(s, 303, 8000, "//far.test/a?b=c&"+name+"="+s.Traffic); !strings.HasPrefix(got, "/far.test/a?b=c "+name+"="+s.Traffic) {
		t.Error(got)
	}
	if got := visit(s, 200, 8000, "/console/", "Cookie", "own=1; "+name+"="+s.Traffic, "X-API-Key", s.key, "Authorization", "bearer "+s.key, "X-Access-Token", s.Access); !strings.HasPrefix(got, "inside /console/") || !strings.Contains(got, "Cookie: own=1\n") {
		t.Error(got)
	}
	u.cordon("pause").exits(0)
	visit(public, 423, 8000, "/refused")
	u.cordon("resume").exits(0)
	run := s.shell("grep -c refused seen || true", "0").Run
	s.gets(204, "DELETE /sandboxes/ID", nil)
	u.cordon("log", run, "--json").says(`"type":"inbound"`)
}
