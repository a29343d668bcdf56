//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

// A till is a target that counts its writes.
type till struct {
	*user
	url    string
	writes atomic.Int64
}

func newTill(t *testing.T) *till {
	s := &till{user: newUser(t)}
	far := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"n":%d}`, s.writes.Add(1)) }))
	t.Cleanup(far.Close)
	s.url = far.URL
	s.permit("true")
	return s
}

func (s *till) permit(condition string) {
	s.write("../till.yaml", fmt.Sprintf(`version: 1
targets: {till: {http: {url: %q}, environment: sandbox}}
tools: {ring: {target: till, request: POST /ring, approve: "false", allow: %q}}
`, s.url, condition))
}

func (s *till) rang(want int64) {
	s.Helper()
	if s.writes.Load() != want {
		s.Fatalf("the target received %d writes, want %d", s.writes.Load(), want)
	}
}

// A gatewayProcess is cordon serve or cordon mcp. Both its streams go to files.
type gatewayProcess struct {
	*exec.Cmd
	u     *user
	input io.WriteCloser
}

func (s *till) start(args ...string) *gatewayProcess {
	p := &gatewayProcess{Cmd: s.command(append(append([]string{"cordon"}, args...), "-c", "../till.yaml")...), u: s.user}
	stdout, err := os.Create(s.top + "/stdout")
	must(s, err)
	defer stdout.Close()
	stderr, err := os.Create(s.top + "/stderr")
	must(s, err)
	defer stderr.Close()
	p.Stdout, p.Stderr = stdout, stderr
	p.input, err = p.StdinPipe()
	must(s, err)
	must(s, p.Start())
	return p
}

func (p *gatewayProcess) await(stream, pattern string) (match string) {
	p.u.Helper()
	p.u.eventually(pattern, func() bool {
		text, _ := os.ReadFile(p.u.top + "/" + stream)
		match = regexp.MustCompile(pattern).FindString(string(text))
		return match != ""
	})
	return match
}

func (p *gatewayProcess) reload(says string) {
	p.u.Helper()
	must(p.u, p.Process.Signal(syscall.SIGHUP))
	p.await("stderr", says)
}

func (s *till) ring(url, key, flags string) result {
	s.Helper()
	return s.sh(fmt.Sprintf(`curl -sS %s -d '{"tool":"ring","idempotency_key":"%s"}' %s/v1/actions`, flags, key, url))
}

func (s *till) bearer() string {
	var granted struct{ Token string }
	s.cordon("grant", "--actor", "ann", "--json").exits(0).decode(&granted)
	return "--oauth2-bearer " + granted.Token
}

func TestServeReloadsAndStops(t *testing.T) {
	s := newTill(t)
	s.need("curl")
	p := s.start("serve", "--listen", "127.0.0.1:0")
	url, token := p.await("stderr", `http://\S+`), s.bearer()
	for i, step := range []struct{ condition, says, answer string }{
		{"true", "reloaded the contract", "executed"},
		{"true &&", "stays in force", "UNAVAILABLE"},
		{"false", "(?s)in force.*reloaded the contract", "POLICY_DENIED"},
	} {
		s.permit(step.condition)
		p.reload(step.says)
		if got := s.ring(url, fmt.Sprint(i), token); !strings.Contains(got.stdout, step.answer) {
			t.Error(got)
		}
	}
	s.rang(1)
	must(t, p.Process.Signal(syscall.SIGTERM))
	must(t, p.Wait())
}

func TestServeOffLoopbackNeedsTLS(t *testing.T) {
	s := newTill(t)
	s.need("curl", "openssl")
	s.cordon("serve", "-c", "../till.yaml", "--listen", "0.0.0.0:0").exits(2).says("--insecure-http")
	const certify = `openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=till -addext subjectAltName=IP:127.0.0.1 -keyout ../key.pem -out ../cert.pem`
	s.ok(certify)
	p := s.start("serve", "--listen", "127.0.0.1:0", "--tls-cert", "../cert.pem", "--tls-key", "../key.pem")
	url, flags := p.await("stderr", `https://\S+`), s.bearer()+" --cacert ../cert.pem"
	s.ring(url, "a", flags).exits(0)
	s.ok(certify)
	s.ring(url, "b", flags).fails()
	p.reload("reloaded the certificate")
	s.ring(url, "c", flags).exits(0)
	s.rang(2)
	must(t, p.Process.Signal(syscall.SIGINT))
	must(t, p.Wait())
}

func TestServeInsideASandbox(t *testing.T) {
	s := newTill(t)
	s.need("curl")
	s.run(`curl -sS -o /dev/null -w '%{http_code} ' -X POST $CORDON_URL/v1/pause
		curl -sS -o /dev/null -w '%{http_code}' -d '{"tool":"ring","idempotency_key":"k"}' $CORDON_URL/v1/actions`, "-c", "../till.yaml").exits(0).prints("404 200")
	s.rang(1)
}
