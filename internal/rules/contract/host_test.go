package contract

import (
	"net/netip"
	"strings"
	"testing"
)

var hostForms = map[string]string{ // "" for refused
	"API.Test.": "api.test", "_srv.a-b.test": "_srv.a-b.test", "1.test": "1.test", "0x7f.test": "0x7f.test", "xn--caf-dma.test": "xn--caf-dma.test",
	"192.0.2.1": "192.0.2.1", "::ffff:192.0.2.1": "192.0.2.1", "[2001:DB8:0::1]": "2001:db8::1",
	"": "", ".": "", "a..test": "", "a.test..": "", "-a.test": "", "a b": "", "a.test\x00": "", "\u212a.test": "", "a@b.test": "",
	"0x7f.1": "", "2130706433": "", "0X7F000001": "", "010.0.0.1": "", "192.0.2.1.": "", "fe80::1%eth0": "", "[192.0.2.1]": "", "[a.test]": "",
	strings.Repeat("a", 63): strings.Repeat("a", 63), strings.Repeat("a", 64): "", strings.Repeat("a.", 127) + "a": "",
}

var ruleForms = map[string]string{ // "" for refused
	"a.test": "a.test:443", "*.A.test.:80": "*.a.test:80", "udp://a.test:53": "udp://a.test:53", "tcp://a.test": "a.test:443",
	"2001:db8::1": "[2001:db8::1]:443", "[2001:db8::1]": "[2001:db8::1]:443", "[2001:db8::1]:22": "[2001:db8::1]:22",
	"a.test:": "", "a.test:0": "", "a.test:+1": "", "a.test:65536": "", "a.test:1:2": "", ":80": "", "*": "", "*a.test": "", "a.*.test": "",
	"*.192.0.2.1": "", "10.0.0.0/8": "", "0.0.0.0:80": "", "[::]:80": "", "https://a.test": "", "localhost": "",
}

func TestParseHost(t *testing.T) {
	for s, want := range hostForms {
		if h, err := ParseHost(s); h.String() != want || (err == nil) != (want != "") {
			t.Errorf("ParseHost(%q) = %q, %v; want %q", s, h, err, want)
		}
	}
}

func TestParseRule(t *testing.T) {
	for s, want := range ruleForms {
		if r, err := ParseRule(s); (err == nil) != (want != "") || err == nil && r.String() != want {
			t.Errorf("ParseRule(%q) = %q, %v; want %q", s, r, err, want)
		}
	}
}

func FuzzParseHost(f *testing.F) {
	for s := range hostForms {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		h, err := ParseHost(s)
		if err != nil {
			return
		}
		if again, err := ParseHost(strings.ToUpper(h.String())); err != nil || again != h {
			t.Errorf("%q parses to %q, and that to %q, %v", s, h, again, err)
		}
		_, isAddr := h.Addr()
		if _, err := netip.ParseAddr(h.String()); isAddr != (err == nil) || isAddr != (h.Name() == "") {
			t.Errorf("%q is not exactly one of a name and an address", s)
		}
	})
}

func FuzzParseRule(f *testing.F) {
	for s := range ruleForms {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		r, err := ParseRule(s)
		if err != nil {
			return
		}
		if again, err := ParseRule(r.String()); err != nil || again != r || r.Port == 0 || r.Matches(r.Host) == r.Wildcard {
			t.Errorf("%q parses to %q, and that to %q, %v", s, r, again, err)
		}
	})
}
