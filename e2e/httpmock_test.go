//go:build linux

package e2e

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"
)

// madeUp is the secret of the HTTP tests.
const madeUp = "sk-madeup-9fQ2/xLr+7TtVb04Kd3mZw8Yp"

// A webMock is a server with the requests that reached it.
type webMock struct {
	*httptest.Server
	port int

	mu   sync.Mutex
	seen []*http.Request
}

func (m *webMock) requests() []*http.Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.seen)
}

// webCertificate makes a company's authority, in ../ca.pem, and a certificate from it.
func (u *user) webCertificate(names ...string) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(u, err)
	template := func(name string) *x509.Certificate {
		return &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), BasicConstraintsValid: true}
	}
	ca := template("Test authority " + rand.Text())
	ca.IsCA, ca.KeyUsage = true, x509.KeyUsageCertSign
	der, err := x509.CreateCertificate(rand.Reader, ca, ca, &key.PublicKey, key)
	must(u, err)
	ca, err = x509.ParseCertificate(der)
	must(u, err)
	u.write("../ca.pem", u.sh("cat ../ca.pem 2>/dev/null || :").stdout+string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	leaf := template("Test server")
	leaf.DNSNames = append(names, "api.test", "other.test")
	der, err = x509.CreateCertificate(rand.Reader, leaf, ca, &key.PublicKey, key)
	must(u, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

// webServe serves api.test and other.test. The protocol is "h2", "h1" or "plain".
func (u *user) webServe(protocol string, handler http.HandlerFunc, names ...string) *webMock {
	m := &webMock{}
	m.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.mu.Lock()
		m.seen = append(m.seen, r.Clone(r.Context()))
		m.mu.Unlock()
		handler(w, r)
	}))
	m.Config.ErrorLog = log.New(io.Discard, "", 0)
	m.TLS, m.EnableHTTP2 = &tls.Config{Certificates: []tls.Certificate{u.webCertificate(names...)}}, protocol == "h2"
	if protocol == "plain" {
		m.Start()
	} else {
		m.StartTLS()
	}
	u.Cleanup(func() { m.CloseClientConnections(); m.Close() })
	m.port = m.Listener.Addr().(*net.TCPAddr).Port
	return m
}

func webOK(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }

// webContract writes a contract for a mock. PORT stands for its port. Inside, $URL is the mock.
func (u *user) webContract(m *webMock, allow, more string) {
	u.Helper()
	u.setenv("REAL_KEY", madeUp)
	scheme, _, _ := strings.Cut(m.URL, ":")
	text := "network:\n  allow: [" + allow + "]\n  resolve: {api.test: 127.0.0.1, other.test: 127.0.0.1}\n  ca_files: [../ca.pem]\n" +
		more + "\nenv: {set: {URL: '" + scheme + "://api.test:PORT', OTHER: '" + scheme + "://other.test:PORT'}}"
	u.contract("%s", strings.ReplaceAll(text, "PORT", fmt.Sprint(m.port)))
}

const webKey = `secrets: {KEY: {from: "env:REAL_KEY", hosts: ["api.test:PORT"]}}`

// webSecret serves api.test with $KEY bound to it.
func (u *user) webSecret(protocol string, handler http.HandlerFunc) *webMock {
	u.need("curl")
	m := u.webServe(protocol, handler)
	u.webContract(m, `"api.test:PORT", "other.test:PORT"`, webKey)
	return m
}

// webSaw wants the mock's requests to be these, each as "METHOD TARGET AUTHORIZATION".
func (u *user) webSaw(m *webMock, want ...string) {
	u.Helper()
	var got []string
	for _, r := range m.requests() {
		got = append(got, strings.TrimSpace(r.Method+" "+r.RequestURI+" "+r.Header.Get("Authorization")))
	}
	if !slices.Equal(got, want) {
		u.Fatalf("the server saw %q, want %q", got, want)
	}
}

// webDecisions lists the last run's requests, each as its code or "allow".
func (u *user) webDecisions() string {
	var all []string
	for _, e := range u.events("last") {
		if e.Type == "request" && e.Code != "" {
			all = append(all, e.Code)
		} else if e.Type == "request" {
			all = append(all, e.Decision)
		}
	}
	return strings.Join(all, " ")
}

// webProxy is a company's proxy. It joins each tunnel to the mock, whatever was asked for.
func (u *user) webProxy(protocol string, to *webMock, authorization string) *webMock {
	u.withoutDNS()
	return u.webServe(protocol, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Header.Get("Proxy-Authorization") != authorization {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		server, err := net.Dial("tcp", to.Listener.Addr().String())
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer server.Close()
		client, buffered, _ := http.NewResponseController(w).Hijack()
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func(from *bufio.Reader) { _, _ = io.Copy(server, from); _ = server.Close() }(buffered.Reader)
		_, _ = io.Copy(client, server)
	}, "proxy.test")
}

// withoutDNS has the user's commands resolve names by /etc/hosts alone, as in a company where only the proxy can.
func (u *user) withoutDNS() {
	u.need("unshare", "setpriv", "mount")
	u.write("../nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
	u.enter = append(u.enter, "unshare", "--mount")
	if !u.isRoot() {
		u.enter = append(u.enter, "--map-current-user", "--keep-caps")
	}
	u.enter = append(u.enter, "sh", "-ec", `mount --bind "$0" /etc/nsswitch.conf; exec setpriv --inh-caps=-all --ambient-caps=-all "$@"`, u.ws+"/../nsswitch.conf")
}
