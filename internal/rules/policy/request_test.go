package policy

import (
	"net/netip"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
)

func load(t testing.TB, text string) *contract.Network {
	t.Helper()
	file := filepath.Join(t.TempDir(), contract.FileName)
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := contractfile.Load(file, "")
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return &c.Network
}

const rules = `version: 1
network:
  host_ports: [81]
  allow:
    - {host: a.test, methods: [GET], paths: ["/acme/**"]}
    - {host: a.test, methods: [POST], paths: ["/acme/*/push"]}
    - {host: a.test, methods: [HEAD]}
    - {host: a.test, methods: [GET], paths: [/events], websocket: true}
    - {host: whole.test, methods: [GET]}
    - whole.test
    - {host: localhost, port: 80, methods: [GET]}
    - {host: localhost, port: 81, methods: [GET]}
`

func TestRequestRules(t *testing.T) {
	n := load(t, rules)
	for line, code := range map[string]Code{
		"GET a.test /acme/x/y": "", "GET a.test /%61cme/caf%C3%A9/100%25": "", "GET a.test /acmex": PolicyDenied, "GET a.test /ACME/x": PolicyDenied,
		"POST a.test /acme/x/push": "", "POST a.test /acme/x/y/push": PolicyDenied, "POST a.test /events": PolicyDenied,
		"get a.test /acme/x": InvalidRequest, "GET a.test:80 /acme/x": NetworkDenied, "GET b.test /": NetworkDenied,
		"GET a.test /events upgrade": "", "GET a.test /events": "", "GET a.test /acme/x upgrade": PolicyDenied,
		"PUT whole.test /a/../b upgrade": "", "CONNECT whole.test /": InvalidRequest,
		"GET 127.0.0.1:80 /": "", "PUT [::1]:80 /": PolicyDenied, "PUT localhost:80 //": PolicyDenied, "PUT localhost:81 /": "",
	} {
		f := strings.Fields(line)
		expect(t, line, HTTP(n, endpoint(t, f[1]), Request{Method: f[0], Authority: f[1], Path: f[2], WebSocket: len(f) > 3}), code)
	}
	e := endpoint(t, "a.test")
	expect(t, "connect", Connect(n, e), "")
	if !Covers(n, e.Host) || !Inspected(n, e) || Inspected(n, endpoint(t, "udp://a.test")) {
		t.Error("a request rule must cover and inspect its TCP port alone")
	}
}

var ambiguous = []string{
	"/acme/../x", "/acme/%2e%2E/x", "/acme/.", "/acme/..%20/x", "/acme/a%2fb", "/acme/a%5Cb", `/acme/a\b`, "/acme//x", "/acme/..;/x", "/acme/%3b",
	"/acme/%00", "/acme/\n", "/acme/%252e", "/acme/%25u002e", "/acme/%zz", "/acme/%", "/acme/%c0%ae", "/acme/x#y", "", "*",
}

func TestAmbiguousPathIsRefusedOnlyByPathRules(t *testing.T) {
	n, e := load(t, rules), endpoint(t, "a.test")
	for _, raw := range ambiguous {
		expect(t, raw, HTTP(n, e, Request{Method: "GET", Authority: "a.test", Path: raw}), InvalidRequest)
		expect(t, raw, HTTP(n, e, Request{Method: "HEAD", Authority: "a.test", Path: raw}), "")
	}
}

func TestHeadersCannotRedirectARequest(t *testing.T) {
	n, e := load(t, rules), endpoint(t, "a.test")
	for authority, code := range map[string]Code{
		"A.test.:443": "", "a.test": "", "": NameMismatch, "b.test": NameMismatch, "a.test:80": NameMismatch,
		"a.test:": NameMismatch, "a.test:0443": NameMismatch, "u@a.test": NameMismatch, "a.test:443:443": NameMismatch,
	} {
		expect(t, authority, HTTP(n, e, Request{Method: "HEAD", Authority: authority, Path: "/"}), code)
	}
	for name, code := range map[string]Code{"X-Http-Method-Override": InvalidRequest, "X_original_url": InvalidRequest, "X-Request-Id": ""} {
		header := map[string][]string{name: {"x"}}
		expect(t, name, HTTP(n, e, Request{Method: "HEAD", Authority: "a.test", Path: "/", Header: header}), code)
		expect(t, name, HTTP(n, endpoint(t, "whole.test"), Request{Method: "GET", Authority: "whole.test", Path: "/", Header: header}), "")
	}
}

func TestLearnMergesWithoutWidening(t *testing.T) {
	a, b := endpoint(t, "a.test"), endpoint(t, "b.test:80")
	got := Learn([]Need{
		{Endpoint: b}, {Endpoint: b}, {Endpoint: a, Pin: netip.MustParseAddr("192.0.2.1")},
		{Endpoint: a, Method: "PUT", Path: "/x"}, {Endpoint: a, Method: "POST", Path: "/x"},
		{Endpoint: a, Method: "GET", Path: "/y"}, {Endpoint: a, Method: "GET", Path: `/*"`},
	})
	want := `  allow:
    - "b.test:80"
    - {host: a.test, methods: [GET], paths: ["/\\*\"", "/y"]}
    - {host: a.test, methods: [POST, PUT], paths: ["/x"]}
  # These`
	if !strings.Contains(got, want) || !strings.Contains(got, `#   "a.test": "192.0.2.1"`) || load(t, got).Resolve != nil || Learn(nil) != "" {
		t.Errorf("got:\n%s", got)
	}
}

// FuzzPath checks that an accepted path has one reading, and that a suggestion allows it.
func FuzzPath(f *testing.F) {
	for _, raw := range append(ambiguous, "/", "/a/b/", "/a%20b", "/%3F*[{,}", "/%E2%80%AE", "/{{{{{{{{{", "/\ufffd", "/%EF%BF%BD") {
		f.Add(raw)
	}
	n := load(f, rules)
	f.Fuzz(func(t *testing.T, raw string) {
		read, fault := readPath(raw)
		if fault != "" {
			return
		}
		parsed, err := url.ParseRequestURI(raw)
		if err != nil || parsed.Path != read || read != "/" && path.Clean(read) != strings.TrimSuffix(read, "/") {
			t.Fatalf("%q was read as %q, and by net/url as %v, %v", raw, read, parsed, err)
		}
		if again, err := url.PathUnescape(read); err == nil && again != read {
			t.Fatalf("%q decodes twice", raw)
		}
		e, r := endpoint(t, "a.test"), Request{Method: "PUT", Authority: "a.test", Path: raw}
		if need := HTTP(n, e, r).Need; need != nil {
			expect(t, raw, HTTP(load(t, Learn([]Need{*need})), e, r), "")
		}
	})
}

func FuzzAuthority(f *testing.F) {
	for _, s := range []string{"a.test", "A.test.:443", "[2001:db8::1]:443", "2001:db8::1", "a.test@b.test", ":443"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, authority string) {
		for _, e := range []Endpoint{endpoint(t, "a.test"), endpoint(t, "[2001:db8::1]")} {
			if !names(authority, e) {
				continue
			}
			parsed, err := url.Parse("https://" + authority)
			if err != nil {
				t.Fatalf("%q: %v", authority, err)
			}
			if host, _ := contract.ParseHost(parsed.Hostname()); host != e.Host || parsed.Port() != "" && parsed.Port() != "443" {
				t.Fatalf("%q was taken for %s", authority, e)
			}
		}
	})
}
