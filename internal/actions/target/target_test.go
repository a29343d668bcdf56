package target

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/secrets/secret"
)

// A record is what the far end saw.
type record struct {
	mu   sync.Mutex
	seen []string
}

func (r *record) add(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seen = append(r.seen, fmt.Sprintf(format, args...))
}

func (r *record) take() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := strings.Join(r.seen, "\n")
	r.seen = nil
	return all
}

func open(t *testing.T, spec contract.Target, o Options) Target {
	spec.Name, spec.Timeout = "shop", 10*time.Second
	target := New(&spec, o)
	t.Cleanup(target.Close)
	return target
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// call makes a write of a tool, which is a name or "METHOD /path".
func call(tool, args string) Call {
	values, _ := canon.ParseLoose([]byte(args))
	method, path, _ := strings.Cut(tool, " ")
	return Call{
		Tool: &contract.Tool{Upstream: tool, Method: method, Path: path},
		Args: []byte(args), Values: values.(map[string]any), Tenant: "acme", Key: "k1",
	}
}

func same[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func answer(t *testing.T, target Target, c Call) Answer {
	t.Helper()
	a, err := target.Call(t.Context(), c)
	if err != nil || !json.Valid(a.Value) {
		t.Fatalf("%s: %q, %v", c.Tool.Upstream, a.Value, err)
	}
	return a
}

func failure(t *testing.T, target Target, c Call, unsent bool) error {
	t.Helper()
	_, err := target.Call(t.Context(), c)
	if notSent := (*NotSent)(nil); err == nil || errors.As(err, &notSent) != unsent {
		t.Fatalf("%s: got %#v (%v), want an error with unsent=%v", c.Tool.Upstream, err, err, unsent)
	}
	return err
}

var errPaused = errors.New("paused")

func paused(c Call) Call {
	c.Proceed = func() error { return errPaused }
	return c
}

func drop(w http.ResponseWriter) {
	conn, _, _ := http.NewResponseController(w).Hijack()
	_ = conn.Close()
}

func TestHTTPRequests(t *testing.T) {
	var far record
	url := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		far.add("%s %s %s %v %s", r.Method, r.RequestURI, r.Header.Get("Idempotency-Key"), r.TransferEncoding, body)
	})
	target := open(t, contract.Target{URL: url + "/v1/", IdempotencyHeader: "Idempotency-Key"}, Options{})
	for _, c := range [][3]string{
		{"POST /o/{id}/refund", `{"cents":5,"id":"a/b?c"}`, `POST /v1/o/a%2Fb%3Fc/refund k1 [] {"cents":5}`},
		{"PUT /o", `{"note":"<&>"}`, `PUT /v1/o k1 [] {"note":"<&>"}`},
		{"DELETE /o/{id}", `{"id":7,"tag":["a&b",true]}`, `DELETE /v1/o/7?tag=a%26b&tag=true k1 [] `},
	} {
		same(t, string(answer(t, target, call(c[0], c[1])).Value), "null")
		same(t, far.take(), c[2])
	}
	for _, args := range []string{`{"id":""}`, `{"id":"."}`, `{"id":".."}`, `{}`, `{"id":[1]}`} {
		_ = failure(t, target, call("POST /o/{id}", args), true)
	}
	read := call("GET /o", `{}`)
	read.Tool.Read = true
	for _, c := range []Call{call("POST /o", `{}`), read} {
		same(t, errors.Is(failure(t, target, paused(c), true), errPaused), true)
	}
	answer(t, target, read)
	same(t, far.take(), "GET /v1/o  [] ")
}

func TestHTTPAnswers(t *testing.T) {
	target := open(t, contract.Target{URL: serve(t, func(w http.ResponseWriter, r *http.Request) {
		var status, size int
		_, _ = fmt.Sscanf(r.URL.Path, "/%d/%d", &status, &size)
		w.Header().Set("Location", "/200/1")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, strings.Repeat("x", size))
	})}, Options{})
	for status, want := range map[int][2]bool{
		200: {}, 307: {true, false}, 308: {true, false}, 404: {true, false}, 409: {true, false}, 429: {true, false},
		301: {false, true}, 302: {false, true}, 303: {false, true}, 406: {false, true}, 408: {false, true}, 499: {false, true}, 500: {false, true}, 503: {false, true},
	} {
		a := answer(t, target, call(fmt.Sprintf("POST /%d/2", status), `{}`))
		value := `"xx"`
		if status/100 == 3 {
			value = `{"body":"xx","redirect":"` + target.(*api).spec.URL + `/200/1"}`
		}
		same(t, fmt.Sprint(a.Status, [2]bool{a.Refused, a.Doubtful}, string(a.Value)), fmt.Sprint(status, want, value))
	}
	answer(t, target, call(fmt.Sprint("POST /200/", maxAnswer), `{}`))
	same(t, errors.Is(failure(t, target, call(fmt.Sprint("POST /200/", maxAnswer+1), `{}`), false), errTooLarge), true)
}

func TestRemoteTargetIsToldWhoCalls(t *testing.T) {
	var far record
	hearing := func(next http.Handler) string {
		return serve(t, func(w http.ResponseWriter, r *http.Request) {
			far.add("%s/%s", r.Header.Get("X-Tenant"), r.Header.Get("X-Actor"))
			next.ServeHTTP(w, r)
		})
	}
	named := func(c Call) Call {
		c.Actor, c.Tenant = "agent:zoë\r\nX-Tenant: other", "acme"
		return c
	}
	const told = "acme/agent:zo%C3%AB%0D%0AX-Tenant:%20other"
	plain := hearing(http.NotFoundHandler())
	answer(t, open(t, contract.Target{URL: plain}, Options{}), named(call("POST /", `{}`)))
	same(t, far.take(), "/")
	answer(t, open(t, contract.Target{URL: plain, ActorHeader: "X-Actor", TenantHeader: "X-Tenant"}, Options{}), named(call("POST /", `{}`)))
	same(t, far.take(), told)
	spec := contract.Target{Kind: contract.MCPTarget, URL: hearing(newShop().handler(false)), ActorHeader: "X-Actor", TenantHeader: "X-Tenant"}
	answer(t, open(t, spec, Options{Tenant: "acme"}), named(call("echo", `{}`)))
	heard := far.take()
	same(t, strings.Contains(heard, told) && strings.Count(heard, "acme/") == strings.Count(heard, "/") && strings.Count(heard, "/") > 1, true)
}

func TestHTTPWriteIsNotReplayed(t *testing.T) {
	var far record
	target := open(t, contract.Target{IdempotencyHeader: "Idempotency-Key", URL: serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.ReadAll(r.Body)
		if r.URL.Path == "/drop" {
			far.add("%s", r.Method)
			drop(w)
		}
	})}, Options{})
	for _, method := range []string{"GET", "DELETE", "POST"} {
		answer(t, target, call("POST /warm", `{}`))
		err := failure(t, target, call(method+" /drop", `{"card":"4242"}`), false)
		same(t, far.take(), method)
		same(t, strings.Contains(err.Error(), "4242"), false)
	}
}

func TestSecretsGoOutAndDoNotComeBack(t *testing.T) {
	const value = "sk-0123456789abcdefghij"
	var far record
	url := strings.Replace(serve(t, func(w http.ResponseWriter, r *http.Request) {
		far.add("%s", r.Header.Get("Authorization"))
		_, _ = fmt.Fprintf(w, "%q", r.Header.Get("Authorization"))
	}), "127.0.0.1", "shop.test", 1)
	rule, _ := contract.ParseRule(strings.TrimPrefix(url, "http://"))
	for _, plain := range []bool{false, true} {
		c := contract.Default()
		c.Network.Resolve = map[string]netip.Addr{"shop.test": netip.MustParseAddr("127.0.0.1")}
		c.Secrets = []contract.Secret{{
			Name: "KEY", From: contract.SecretSource{Kind: "env", Value: "KEY"}, Hosts: []contract.Rule{rule},
			In: []contract.Place{{Kind: "header", Name: "authorization"}}, PlainHTTP: plain,
		}}
		secrets, err := secret.Open(context.Background(), c, secret.Options{Env: []string{"KEY=" + value}})
		if err != nil {
			t.Fatal(err)
		}
		target := open(t, contract.Target{URL: url, Headers: map[string]string{"authorization": "Bearer ${KEY}"}}, Options{Secrets: secrets, Network: &c.Network})
		if !plain {
			same(t, strings.Contains(failure(t, target, call("POST /", `{}`), true).Error(), "without TLS"), true)
			continue
		}
		same(t, string(answer(t, target, call("POST /", `{}`)).Value), `"Bearer `+secrets.Placeholders()["KEY"]+`"`)
		same(t, far.take(), "Bearer "+value)
	}
}

func TestCompanyProxy(t *testing.T) {
	var far record
	at := netip.MustParseAddrPort(strings.TrimPrefix(serve(t, func(_ http.ResponseWriter, r *http.Request) { far.add("%s", r.RequestURI) }), "http://"))
	network := &contract.Network{Proxy: &contract.Proxy{Host: contract.HostOf(at.Addr()), Port: at.Port()}}
	answer(t, open(t, contract.Target{URL: "http://shop.test"}, Options{Network: network}), call("POST /o", `{}`))
	same(t, far.take(), "http://shop.test/o")
}
