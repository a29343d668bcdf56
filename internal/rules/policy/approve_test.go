package policy

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

func TestApprovalWinsOverOtherRules(t *testing.T) {
	n := load(t, `version: 1
network:
  allow:
    - whole.test
    - {host: whole.test, methods: [GET, POST], paths: [/push], approve: true}
    - {host: a.test, methods: [GET]}
    - {host: a.test, methods: [POST], paths: [/push], approve: true}
    - {host: all.test, approve: true}
`)
	for line, code := range map[string]Code{
		"POST whole.test /push": ApprovalRequired, "POST whole.test /PUSH/": ApprovalRequired, "post whole.test /%70ush": ApprovalRequired,
		"HEAD whole.test /push": ApprovalRequired, "POST whole.test /pull": "", "PUT whole.test /a/../push": "",
		"POST whole.test /a/../push": InvalidRequest, "PUT whole.test /push X-HTTP-Method-Override": InvalidRequest,
		"POST a.test /push": ApprovalRequired, "POST a.test /PUSH": PolicyDenied, "GET a.test /push": "", "PUT all.test //": ApprovalRequired,
	} {
		words := append(strings.Fields(line), "Accept")
		d := HTTP(n, endpoint(t, words[1]), Request{Method: words[0], Authority: words[1], Path: words[2], Header: map[string][]string{words[3]: {"POST"}}})
		if d.Code != code || (d.Verdict == Ask) != (code == ApprovalRequired) || d.Verdict != Deny && d.Rule == "" {
			t.Errorf("%s: %+v, want %q", line, d, code)
		}
	}
}

func TestUnlistedAsksAndTargetsAreBarred(t *testing.T) {
	n := load(t, "version: 1\nnetwork: {unlisted: ask, allow: [a.test], resolve: {alias.test: 127.0.0.2}}")
	for _, spec := range []string{"shop.test", "localhost:8080", "192.0.2.1:443"} {
		rule, _ := contract.ParseRule(spec)
		n.Barred = append(n.Barred, rule)
	}
	for spec, code := range map[string]Code{
		"a.test": "", "b.test": ApprovalRequired, "udp://b.test": NetworkDenied, "localhost:81": NetworkDenied,
		"shop.test": TargetNotAllowed, "shop.test:444": ApprovalRequired, "alias.test:8080": TargetNotAllowed, "[::1]:8080": TargetNotAllowed,
	} {
		if d := Connect(n, endpoint(t, spec)); d.Code != code {
			t.Errorf("%s: %+v, want %q", spec, d, code)
		}
	}
	if d := Address(n, endpoint(t, "a.test"), netip.MustParseAddr("192.0.2.1"), nil); d.Code != TargetNotAllowed {
		t.Errorf("a name that leads to a target: %+v", d)
	}
	e := endpoint(t, "b.test")
	wider, err := n.With(contract.Rule{Host: e.Host, Port: e.Port, Protocol: e.Protocol})
	if err != nil || !Connect(wider, e).Allowed() || Connect(n, e).Verdict != Ask {
		t.Errorf("With must widen the copy alone: %v", err)
	}
	if _, err := n.With(n.Barred[0]); err == nil {
		t.Error("With allowed a target")
	}
}
