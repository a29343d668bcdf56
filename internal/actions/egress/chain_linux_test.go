package egress

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/secrets/secret"
)

// The proxy only notes what it is asked for, so no address here is ever dialled.
func TestBehindAProxyAddressesAreStillJudged(t *testing.T) {
	asked := make(chan string, 9)
	company := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked <- r.RequestURI
		if strings.HasPrefix(r.RequestURI, "11.0.0.2:") {
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	defer company.Close()
	at, addr := netip.MustParseAddrPort(company.Listener.Addr().String()), netip.MustParseAddr
	known := map[string]string{"public.test": "11.0.0.1", "by-name.test": "11.0.0.2", "private.test": "10.0.0.1", "mixed.test": "10.0.0.1 11.0.0.1"}
	for name, want := range map[string]string{
		"public.test": "11.0.0.1:443", "mixed.test": "11.0.0.1:443", "private.test": "ADDRESS_REFUSED",
		"by-name.test": "11.0.0.2:443 by-name.test:443",
		"pinned.test":  "10.0.0.9:443", "forbidden.test": "11.0.0.2:443",
		"unknown.test": "unknown.test:443", "db.internal": "ADDRESS_REFUSED", "wiki": "ADDRESS_REFUSED",
	} {
		c := contract.Default()
		rule, _ := contract.ParseRule(name)
		c.Network.Allow, c.Network.Proxy = []contract.Rule{rule}, &contract.Proxy{Host: contract.HostOf(at.Addr()), Port: at.Port()}
		c.Network.Resolve = map[string]netip.Addr{"pinned.test": addr("10.0.0.9"), "forbidden.test": addr("11.0.0.2")}
		secrets, _ := secret.Open(t.Context(), c, secret.Options{})
		p := New(&c.Network, nil, secrets, nil)
		p.resolve = func(_ context.Context, name string) (all []netip.Addr, err error) {
			for text := range strings.FieldsSeq(known[name]) {
				all = append(all, addr(text))
			}
			if all == nil {
				err = errors.New("no such host")
			}
			return all, err
		}
		r := p.route(policy.Endpoint{Host: rule.Host, Port: rule.Port, Protocol: contract.TCP})
		if err := r.observe(t.Context()); err != nil || !r.chained {
			t.Fatal(name, err, r.chained)
		}
		got := string(r.judge().Code)
		if got == "" {
			if conn, err := r.dialChained(t.Context()); err == nil {
				_ = conn.Close()
			}
		}
		for len(asked) > 0 {
			got += " " + <-asked
		}
		if strings.TrimSpace(got) != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}
