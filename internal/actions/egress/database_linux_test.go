package egress

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// Nothing is dialled: the routes are only judged.
func TestTheDatabaseIsRefusedUnderAnyName(t *testing.T) {
	c, database := contract.Default(), netip.MustParseAddr("192.0.2.7")
	c.Network.Resolve = map[string]netip.Addr{"alias.test": database, "other.test": database.Next(), "db.test": database.Next()}
	for _, spec := range []string{"alias.test:5432", "alias.test:443", "other.test:5432"} {
		if err := c.Allow(spec); err != nil {
			t.Fatal(err)
		}
	}
	p := New(&c.Network, nil, nil, nil)
	at, _ := contract.ParseRule("db.test:5432")
	p.BarDatabase([]contract.Rule{at})
	var failure error
	p.resolve = func(context.Context, string) ([]netip.Addr, error) { return []netip.Addr{database}, failure }
	for i, rule := range c.Network.Allow {
		r := p.route(policy.Endpoint{Host: rule.Host, Port: rule.Port, Protocol: contract.TCP})
		err := r.observe(t.Context())
		if d := r.judge(); err != nil || d.Allowed() != (i > 0) || i == 0 && !strings.Contains(d.Reason, "Cordon's database") {
			t.Errorf("%s: %+v, %v", rule, d, err)
		}
	}
	failure = errors.New("no answer")
	if err := p.route(policy.Endpoint{Host: c.Network.Allow[0].Host, Port: 5432}).observe(t.Context()); !errors.Is(err, failure) {
		t.Errorf("with the database's address unknown: %v", err)
	}
}
