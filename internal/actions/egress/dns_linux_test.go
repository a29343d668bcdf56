package egress

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// lookups is a gate that takes no connections.
type lookups struct {
	Gate
	names []string
}

func (l *lookups) NoteLookup(name string) { l.names = append(l.names, name) }

func packQuery(t testing.TB, name string, kind dnsmessage.Type) []byte {
	query, err := (&dnsmessage.Message{
		Header:    dnsmessage.Header{ID: 7},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: kind, Class: dnsmessage.ClassINET}},
	}).Pack()
	if err != nil {
		t.Fatal(err)
	}
	return query
}

func TestAnswers(t *testing.T) {
	c, gate := contract.Default(), &lookups{}
	if err := c.Allow("api.test"); err != nil {
		t.Fatal(err)
	}
	p := New(&c.Network, gate, nil, nil)
	for _, c := range []struct {
		name string
		kind dnsmessage.Type
		want string
	}{
		{"api.test.", dnsmessage.TypeA, "198.18.0.2"},
		{"API.Test.", dnsmessage.TypeAAAA, "fdc0:4d04::2"},
		{"other.test.", dnsmessage.TypeA, "198.18.0.3"},
		{"other.test.", dnsmessage.TypeTXT, "RCodeSuccess"},
		{"app.localhost.", dnsmessage.TypeA, "127.0.0.1"},
		{"localhost.", dnsmessage.TypeAAAA, "::1"},
		{"2.0.18.198.in-addr.arpa.", dnsmessage.TypePTR, "RCodeNameError"},
		{"a\x1bb.test.", dnsmessage.TypeA, "RCodeNameError"},
		{".", dnsmessage.TypeNS, "RCodeNameError"},
	} {
		var reply dnsmessage.Message
		if err := reply.Unpack(p.answer(packQuery(t, c.name, c.kind))); err != nil {
			t.Fatal(err)
		}
		got := reply.RCode.String()
		for _, answer := range reply.Answers {
			switch body := answer.Body.(type) {
			case *dnsmessage.AResource:
				got = netip.AddrFrom4(body.A).String()
			case *dnsmessage.AAAAResource:
				got = netip.AddrFrom16(body.AAAA).String()
			}
		}
		if got != c.want || reply.ID != 7 || reply.Questions[0].Name.String() != c.name {
			t.Errorf("%q %v: got %s, want %s", c.name, c.kind, got, c.want)
		}
	}
	if !slices.Equal(gate.names, []string{"other.test"}) {
		t.Errorf("noted %q", gate.names)
	}
}

func FuzzAnswer(f *testing.F) {
	f.Add(packQuery(f, "api.test.", dnsmessage.TypeA))
	f.Add(make([]byte, 12))
	f.Fuzz(func(t *testing.T, query []byte) {
		p := New(&contract.Default().Network, &lookups{}, nil, nil)
		answer := p.answer(query)
		if answer == nil {
			return
		}
		var reply dnsmessage.Message
		if err := reply.Unpack(answer); err != nil || len(answer) > 512 || !slices.Equal(answer[:2], query[:2]) || p.answer(answer) != nil {
			t.Fatalf("%q got %q: %v", query, answer, err)
		}
	})
}

func TestNamesLeadBackUntilTheyRunOut(t *testing.T) {
	var n names
	for i := range maxNames + 1 {
		host, err := contract.ParseHost(fmt.Sprintf("n%d.test", i))
		if err != nil {
			t.Fatal(err)
		}
		v4, v6, isNew := n.assign(host)
		if isNew != (i < maxNames) || v4.IsValid() != isNew {
			t.Fatalf("name %d got %v", i, v4)
		}
		if isNew && (n.host(v4) != host || n.host(v6) != host || n.host(netip.AddrFrom16(v4.As16())) != host) {
			t.Fatalf("%v and %v do not lead to %v", v4, v6, host)
		}
	}
	for _, text := range []string{"198.18.0.0", "198.18.0.1", "198.17.255.255", "198.19.255.255", "198.20.0.2", "fdc0:4d04::1", "2001:db8::2"} {
		if addr := netip.MustParseAddr(text); n.host(addr) != contract.HostOf(addr) {
			t.Errorf("%s leads to %v", addr, n.host(addr))
		}
	}
}
