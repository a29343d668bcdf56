//go:build linux

package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
)

const webRules = `{host: api.test, port: PORT, methods: [GET], paths: ["/acme/**"]}, {host: api.test, port: PORT, methods: [POST], paths: [/acme/push]}`

func TestRequestRulesDecideEachRequestOfAConnection(t *testing.T) {
	for _, version := range []string{"1.1", "2"} {
		t.Run(version, func(t *testing.T) {
			eachUser(t, func(u *user) {
				u.need("curl")
				m := u.webServe("h2", webOK)
				u.webContract(m, webRules, "")
				u.run(`each="-s --http` + version + ` -o /dev/null -w %{http_code}/%{num_connects}/%{http_version}\n"
					curl $each $URL/acme/a --next $each $URL/other --next $each -d x $URL/acme/a --next $each -d x "$URL/acme/push?token=private"`).
					prints(strings.ReplaceAll("200/1/V\n403/0/V\n403/0/V\n200/0/V", "V", version)).says("blocked GET https://api.test:")
				u.webSaw(m, "GET /acme/a", "POST /acme/push?token=private")
				if got := u.webDecisions(); strings.Count(got, "allow") != 2 || len(strings.Fields(got)) != 4 {
					u.Fatal(got)
				}
				if strings.Contains(u.ok(`cordon log last --json | grep -v '"kind":"commands"'`), "token=private") {
					u.Fatal("a query value is in the log")
				}
			})
		})
	}
}

func TestARefusedRequestSaysWhy(t *testing.T) {
	u := newUser(t)
	u.need("curl")
	u.webContract(u.webServe("h1", webOK), webRules, "")
	var why struct{ Code, Message, Fix string }
	u.run(`curl -s -X DELETE $URL/acme/a`).exits(0).decode(&why)
	if why.Code == "" || !strings.Contains(why.Message, "DELETE") || !strings.Contains(why.Fix, "network.allow") {
		t.Fatalf("%+v", why)
	}
	u.run(`curl -s -X DELETE $URL/acme/a >/dev/null`, "--learn").exits(0).says("methods: [DELETE]", "/acme/a")
}

func TestAPathThatReadsTwoWays(t *testing.T) {
	u := newUser(t)
	u.need("curl")
	m := u.webServe("h1", webOK)
	odd := []string{"/acme/../admin", "/acme/%2e%2e/admin", "/acme/a%2Fb", "/acme//a", "/acme/a;b", `/acme/a\b`, "//acme/a", "/acme/%252e"}
	script := "for p in '" + strings.Join(odd, "' '") + `'; do curl -s --path-as-is -o /dev/null "$URL$p"; done`
	u.webContract(m, webRules, "")
	u.run(script).exits(0)
	if got := u.webDecisions(); got != strings.TrimSpace(strings.Repeat("INVALID_REQUEST ", len(odd))) {
		t.Fatal(got)
	}
	u.webSaw(m)
	u.webContract(m, `{host: api.test, port: PORT, methods: [GET]}`, "")
	u.run(script).exits(0)
	u.webSaw(m, strings.Split("GET "+strings.Join(odd, "\nGET "), "\n")...)
}

func TestARequestArrivesAsItWasSent(t *testing.T) {
	u := newUser(t)
	m := u.webSecret("h1", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header()["Content-Type"], w.Header()["Set-Cookie"] = nil, []string{"a=1", "b=2"}
		fmt.Fprintf(w, "%s %s %d %v %x\n", r.Method, r.RequestURI, r.ContentLength, r.Header, sha256.Sum256(body))
	})
	u.ok("head -c 3000000 /dev/urandom >body")
	script := `for flags in "" "-H User-Agent: -H Accept:" "-T body" "-H Transfer-Encoding:chunked --data-binary @body" "-X POST -H Content-Length:0"; do
		curl -sS --http1.1 -i -g -H "X-Two: a" -H "X-Two: b" $flags "$1/a%2fb/%7e{x}?b=%41&a=1+1&&" | grep -iv '^date:' | sort; done`
	direct := u.finish(u.command("sh", "-ec", strings.Replace(script, "curl", fmt.Sprintf("curl --cacert ../ca.pem --resolve api.test:%d:127.0.0.1", m.port), 1),
		"sh", fmt.Sprintf("https://api.test:%d", m.port))).exits(0).says("PUT /a%2fb/%7e{x}?b=%41&a=1+1&& 3000000")
	u.run("set -- $URL; " + script).prints(direct.out())
}

func TestHostHeaderMustBeTheHostDialled(t *testing.T) {
	u := newUser(t)
	m := u.webSecret("h2", webOK)
	u.run(`for v in --http1.1 --http2; do curl -s $v -H "Host: other.test" -H "Authorization: Bearer $KEY" $URL/fronted; curl -s $v $URL/plain; done`).exits(0)
	if got := u.webDecisions(); got != "NAME_MISMATCH allow NAME_MISMATCH allow" {
		t.Fatal(got)
	}
	u.webSaw(m, "GET /plain", "GET /plain")
}

func TestEachInspectedRequestIsRecorded(t *testing.T) {
	long(t)
	u := newUser(t)
	m := u.webSecret("h1", webOK)
	u.run(`curl -s -H "Authorization: Bearer $KEY" "$URL/[1-10000]" | grep -c ok`).prints("10000")
	if logged, arrived := strings.Count(u.webDecisions(), "allow"), len(m.requests()); logged != 10000 || arrived != 10000 {
		t.Fatalf("%d records of %d requests", logged, arrived)
	}
	u.cordon("log", "last", "--verify").exits(0)
}

func TestOnlyWhatARuleOrASecretNeedsIsOpened(t *testing.T) {
	u := newUser(t)
	u.webSecret("h2", webOK)
	u.run(`for url in $URL $OTHER; do curl -sv $url 2>&1 | grep -o 'issuer: CN=[A-Za-z]* [a-z]*'; done`).
		prints("issuer: CN=Cordon run\nissuer: CN=Test authority")
}

func TestAnInspectedPortCarriesNothingButHTTP(t *testing.T) {
	u := newUser(t)
	u.need("python3", "curl")
	m := u.webServe("plain", webOK)
	u.webContract(m, webRules, "")
	u.write("raw.py", fmt.Sprintf(`import socket
for data in (b"\x00\x01binary", b"CONNECT api.test:%[1]d HTTP/1.1\r\n\r\n", b"GET /acme/a HTTP/1.1\r\nHost: api.test\r\n\r\n"):
    s = socket.create_connection(("api.test", %[1]d))
    s.sendall(data)
    try:
        s.shutdown(socket.SHUT_WR)
        print(s.recv(12).decode())
    except OSError:
        print("reset")
`, m.port))
	u.run("python3 raw.py; curl -s --http2 $URL/acme/h2c").prints("reset\nHTTP/1.1 403\nHTTP/1.1 200\nok").says("is not HTTP")
	u.webSaw(m, "GET /acme/a", "GET /acme/h2c")
	if upgrade := m.requests()[1].Header.Get("Upgrade"); upgrade != "" {
		t.Fatalf("the server was offered an upgrade to %s", upgrade)
	}
}

func init() {
	programs["go-get"] = func(args []string) {
		response, err := http.Get(args[0])
		netCheck(err)
		defer response.Body.Close()
		_, _ = io.Copy(os.Stdout, response.Body)
	}
}

func TestClientsTrustAnInspectedHost(t *testing.T) {
	long(t)
	eachUser(t, func(u *user) {
		u.need("git", "node", "python3", "java")
		m := u.webSecret("h2", func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/info/refs":
				fmt.Fprintf(w, "%040d\trefs/heads/ok\n", 1)
			case "/":
				webOK(w, r)
			default:
				http.NotFound(w, r)
			}
		})
		u.write("Get.java", `import java.net.URI; import java.net.http.*;
class Get { public static void main(String[] a) throws Exception { System.out.print(HttpClient.newHttpClient().send(
	HttpRequest.newBuilder(URI.create(a[0])).build(), HttpResponse.BodyHandlers.ofString()).body()); } }`)
		r := u.run(`curl -sS $URL; git ls-remote $URL | cut -d/ -f3; go-get $URL; java Get.java $URL/
			node -e 'fetch(process.env.URL).then(r => r.text()).then(t => process.stdout.write(t))'
			python3 -c 'import os, ssl, urllib.request as r
c = ssl.create_default_context(); c.verify_flags |= ssl.VERIFY_X509_STRICT
print(r.urlopen(os.environ["URL"], context=c).read().decode(), end="")'`).prints("ok\nok\nok\nok\nok\nok")
		if r.stderr != "" || strings.Count(u.webDecisions(), "allow") != len(m.requests()) {
			u.Fatalf("%s\n%s", r, u.webDecisions())
		}
	})
}

func TestACompanyProxyWithItsOwnRoot(t *testing.T) {
	for _, protocol := range []string{"plain", "h1"} {
		t.Run(protocol, func(t *testing.T) {
			u := newUser(t)
			u.need("curl")
			m := u.webServe("h2", webOK, "far.test")
			proxy := u.webProxy(protocol, m, "Basic "+base64.StdEncoding.EncodeToString([]byte("worker:made-up-password")))
			u.setenv("REAL_KEY", madeUp)
			u.setenv("PROXY_LOGIN", "worker:made-up-password")
			scheme, _, _ := strings.Cut(proxy.URL, ":")
			contract := func(auth string) {
				u.contract(`network: {allow: [api.test, far.test, "other.test:%d"], no_proxy: [other.test], ca_files: [../ca.pem],
  resolve: {proxy.test: 127.0.0.1, other.test: 127.0.0.1}, proxy: "%s://proxy.test:%d"%s}
secrets: {KEY: {from: "env:REAL_KEY", hosts: [api.test]}}`, m.port, scheme, proxy.port, auth)
			}
			contract(`, proxy_auth: "env:PROXY_LOGIN"`)
			u.run(fmt.Sprintf(`curl -sS -H "Authorization: Bearer $KEY" https://api.test/inspected https://far.test/tunnelled -H X:y | head -2
				curl -sS https://other.test:%d/direct; not curl -s https://unlisted.test; env | not grep made-up`, m.port)).prints("ok\nok\nok")
			u.webSaw(proxy, "CONNECT api.test:443", "CONNECT far.test:443")
			if seen := m.requests(); len(seen) != 3 || seen[0].Header.Get("Authorization") != "Bearer "+madeUp || !strings.Contains(seen[1].Header.Get("Authorization"), "cordon-") {
				t.Fatalf("%v", seen)
			}
			u.run("true", "--allow", fmt.Sprintf("proxy.test:%d", proxy.port)).exits(125).says("proxy")
			u.run(fmt.Sprintf("curl -s localhost:%d", proxy.port), "--allow", fmt.Sprintf("localhost:%d", proxy.port)).exits(125).says("proxy")
			contract("")
			u.run("curl -s https://api.test").says("network.proxy_auth")
			if len(proxy.requests()) != 3 {
				t.Fatal("the workload reached the proxy itself")
			}
		})
	}
}

func TestTheProxyOutlivesALackOfDescriptors(t *testing.T) {
	u := newUser(t)
	u.need("python3", "prlimit")
	m := u.webSecret("h1", webOK)
	// Two of these ask for more connections than Cordon has descriptors, so a third gets no answer.
	u.write("hold.py", fmt.Sprintf(`import socket, sys, time, os
held = []
for _ in range(60):
    try: held.append(socket.create_connection(("api.test", %d)))
    except ConnectionRefusedError: pass
open("/tmp/" + sys.argv[1], "w")
while not os.path.exists("/tmp/done"): time.sleep(0.01)
`, m.port))
	u.sh(`prlimit --nofile=100:100 cordon run -- sh -c 'python3 hold.py a & python3 hold.py b &
		until [ -e /tmp/a -a -e /tmp/b ]; do sleep 0.05; done; curl -sf -m 1 $URL || echo failed; touch /tmp/done; wait
		curl -sSf --retry 9 --retry-all-errors $URL $OTHER'`).prints("failed\nok\nok")
}
