package policy

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

func network(t *testing.T, specs ...string) *contract.Network {
	t.Helper()
	c := contract.Default()
	for _, spec := range specs {
		if err := c.Allow(spec); err != nil {
			t.Fatal(err)
		}
	}
	return &c.Network
}

func endpoint(t *testing.T, spec string) Endpoint {
	t.Helper()
	r, err := contract.ParseRule(spec)
	if err != nil {
		t.Fatal(err)
	}
	return Endpoint{r.Host, r.Port, r.Protocol}
}

// expect checks that d is refused with code, or allowed if code is "".
func expect(t *testing.T, what string, d Decision, code Code) {
	t.Helper()
	if d.Code != code || d.Allowed() != (code == "") || d.Allowed() != (d.Rule != "") || d.Reason == "" {
		t.Errorf("%s: got %+v, want code %q", what, d, code)
	}
}

func TestZeroValuesDeny(t *testing.T) {
	if (Decision{}).Allowed() || Verdict(0).String() != "deny" || Verdict(9).String() != "deny" || Ask.String() != "ask" {
		t.Error("a zero or unknown verdict is not a denial")
	}
	expect(t, "zero rule", Connect(&contract.Network{Allow: []contract.Rule{{}}}, Endpoint{}), NetworkDenied)
}

func TestNothingIsReachableUntilTheFixIsMade(t *testing.T) {
	for _, spec := range []string{"a.test", "a.test:80", "udp://a.test:443", "192.0.2.1", "2001:db8::1", "[2001:db8::1]:22", "localhost:443"} {
		e := endpoint(t, spec)
		expect(t, spec, Connect(network(t), e), NetworkDenied)
		expect(t, spec, Connect(network(t, e.Spec()), e), "")
	}
	if fix := Connect(network(t), endpoint(t, "a.test")).Fix; fix != `add "a.test" under network.allow` {
		t.Errorf("fix is %q", fix)
	}
}

func TestRulesMatchHostsAndPorts(t *testing.T) {
	n := network(t, "*.api.test", "b.test:80", "localhost:5432")
	for spec, code := range map[string]Code{
		"a.api.test": "", "A.B.API.test.": "", "b.test:80": "", "localhost:5432": "", "[::1]:5432": "",
		"api.test": NetworkDenied, "xapi.test": NetworkDenied, "a.api.test:80": NetworkDenied, "udp://a.api.test": NetworkDenied,
		"a.api.test.x.test": NetworkDenied, "a.b.test:80": NetworkDenied, "localhost:5433": NetworkDenied, "udp://localhost:5432": NetworkDenied,
	} {
		expect(t, spec, Connect(n, endpoint(t, spec)), code)
	}
	for spec, want := range map[string]bool{"a.api.test": true, "b.test": true, "localhost:1": true, "api.test": false} {
		if Covers(n, endpoint(t, spec).Host) != want {
			t.Errorf("Covers(%s) is not %v", spec, want)
		}
	}
}

func TestAddressOfAName(t *testing.T) {
	e := endpoint(t, "a.test")
	own := []netip.Addr{netip.MustParseAddr("::ffff:11.0.0.7"), netip.MustParseAddr("2600::7")}
	for _, s := range strings.Fields(`10.0.0.1 172.31.0.1 192.168.0.1 127.0.0.2 169.254.169.254 168.63.129.16 100.64.0.1 0.0.0.0
		224.0.0.1 255.255.255.255 198.19.0.1 192.0.2.1 11.0.0.7 2600::7 :: ::1 fe80::1%eth0 fd00::1 fec0::1 ff02::1 2001::1
		::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b::b00:7 64:ff9b:1::1 2002:7f00:1::1`) {
		addr, n := netip.MustParseAddr(s), network(t, "a.test")
		expect(t, s, Address(n, e, addr, own), AddressRefused)
		n.Resolve = map[string]netip.Addr{"a.test": addr}
		expect(t, s+" pinned", Address(n, e, addr, own), "")
		expect(t, "not the pin", Address(n, e, netip.MustParseAddr("11.0.0.1"), own), AddressRefused)
	}
	for _, s := range strings.Fields("11.0.0.1 172.32.0.1 100.128.0.1 198.20.0.1 2600::1 ::ffff:11.0.0.1 64:ff9b::b00:1 2002:b00:1::1") {
		expect(t, s, Address(network(t, "a.test"), e, netip.MustParseAddr(s), own), "")
		expect(t, s+" unlisted", Address(network(t), e, netip.MustParseAddr(s), own), NetworkDenied)
	}
	expect(t, "no address", Address(network(t, "a.test"), e, netip.Addr{}, nil), AddressRefused)
}

func TestAddressOfALiteralOrHostPort(t *testing.T) {
	n := network(t, "10.0.0.1:80", "localhost:80")
	for spec, addr := range map[string]string{"10.0.0.1:80": "10.0.0.1", "localhost:80": "::1"} {
		expect(t, spec, Address(n, endpoint(t, spec), netip.MustParseAddr(addr), nil), "")
		expect(t, spec, Address(n, endpoint(t, spec), netip.MustParseAddr("11.0.0.1"), nil), AddressRefused)
	}
}

func TestServerNameMustBeTheHost(t *testing.T) {
	n := network(t, "a.test", "b.test", "192.0.2.1", "localhost:443")
	n.Resolve = map[string]netip.Addr{"p.test": netip.MustParseAddr("192.0.2.1"), "q.test": netip.MustParseAddr("192.0.2.2")}
	for _, c := range []struct {
		spec, sni string
		code      Code
	}{
		{"a.test", "", ""}, {"a.test", "A.test.", ""}, {"a.test", "b.test", NameMismatch}, {"a.test", "a.test\x00", NameMismatch},
		{"192.0.2.1", "p.test", ""}, {"192.0.2.1", "192.0.2.1", ""}, {"192.0.2.1", "q.test", NameMismatch}, {"192.0.2.1", "a.test", NameMismatch},
		{"localhost:443", "any.test", ""}, {"c.test", "c.test", NetworkDenied},
	} {
		expect(t, c.spec+" as "+c.sni, ServerName(n, endpoint(t, c.spec), c.sni), c.code)
	}
}
