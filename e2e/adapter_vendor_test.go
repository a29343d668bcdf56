//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
)

// vendorContract makes an example the workspace's gate.yaml, with a mock in place of its host.
func (u *user) vendorContract(name string, m *webMock, hosts ...string) {
	u.Helper()
	for from, to := range map[string]string{name: "gate.yaml", "refunds.yaml": "refunds.yaml"} {
		raw, err := os.ReadFile("../examples/vendor/" + from)
		must(u, err)
		text := string(raw)
		if m != nil && from == name {
			text = strings.ReplaceAll(strings.NewReplacer(hosts...).Replace(text), "PORT", fmt.Sprint(m.port)) +
				"network: {resolve: {api.test: 127.0.0.1}, ca_files: [../ca.pem]}\n"
		}
		u.write(to, text)
	}
}

func (u *user) writesAndUndoes(g *gateway, system string) {
	u.Helper()
	who := u.grantee()
	holds := func(want string) {
		u.Helper()
		if got := u.proposes(g, who, `{"tool": "state"}`, "200 executed").Result; string(got) != want {
			u.Errorf("the state is %s, want %s", got, want)
		}
	}
	a := u.proposes(g, who, `{"tool": "execute", "idempotency_key": "k", "args": {"type": "PAY", "system": "`+system+`", "id": "o1", "after": {"paid": 5}, "amount": 5}}`, waits)
	holds(`{}`)
	u.cordon("approve", a.ID).exits(0)
	u.awaits(g, who, a, "200 verified")
	holds(`{"o1":{"paid":5}}`)
	u.cordon("undo", a.ID).exits(0)
	holds(`{}`)
}

func TestVendorSimulator(t *testing.T) {
	long(t)
	u := newUser(t)
	u.vendorContract("1-simulator.yaml", nil)
	u.writesAndUndoes(u.gateway(""), "simulator")
}

// A vendorStage is one of the contracts for an HTTP vendor, served in front of a shop.
type vendorStage struct {
	*user
	shop *shop
	g    *gateway
	who  grantee
}

func newVendorStage(t *testing.T, name, variable string) vendorStage {
	u := newUser(t)
	u.need("openssl")
	s := u.shop()
	m := u.webServe("h1", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+madeUp {
			http.Error(w, "no key", http.StatusUnauthorized)
			return
		}
		s.Config.Handler.ServeHTTP(w, r)
	})
	u.setenv(variable, madeUp)
	u.vendorContract(name, m, "sandbox.vendor.test", "api.test:PORT", "api.vendor.test", "api.test:PORT")
	u.ok("openssl genpkey -algorithm ed25519 -out ../bea; openssl pkey -in ../bea -pubout -out ../bea.pub; cordon reviewer add bea --key ../bea.pub --group finance")
	return vendorStage{u, s, u.gateway(""), u.grantee()}
}

func (v vendorStage) approved(key string, cents int, want string) {
	v.Helper()
	a := v.proposes(v.g, v.who, refundOf(key, "o1", cents), waits)
	v.cordon("approve", a.ID).exits(1).says("must be registered")
	v.cordon("approve", a.ID, "--key", "../bea").exits(0)
	v.awaits(v.g, v.who, a, want)
}

func (v vendorStage) refunded(want ...int) {
	v.Helper()
	var got []int
	for _, write := range v.shop.all() {
		got = append(got, write.Cents)
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		v.Errorf("the vendor refunded %v, want %v", got, want)
	}
}

func TestVendorSandbox(t *testing.T) {
	v := newVendorStage(t, "2-sandbox.yaml", "VENDOR_TEST_KEY")
	v.proposes(v.g, v.who, refundOf("a", "o1", 500), "200 verified")
	v.approved("b", 501, "200 verified")
	v.proposes(v.g, v.who, refundOf("c", "o1", 10001), "403 rejected AMOUNT_LIMIT_EXCEEDED")
	v.refunded(500, 501)
}

func TestVendorShadow(t *testing.T) {
	v := newVendorStage(t, "3-shadow.yaml", "VENDOR_READ_KEY")
	v.proposes(v.g, v.who, `{"tool": "get_order", "args": {"id": "o1"}}`, "200 executed")
	v.proposes(v.g, v.who, refundOf("a", "o1", 500), "200 shadowed")
	v.approved("b", 501, "200 shadowed")
	v.proposes(v.g, v.who, refundOf("c", "o1", 20001), "403 rejected POLICY_DENIED")
	v.refunded()
}

func TestVendorCanary(t *testing.T) {
	v := newVendorStage(t, "4-canary.yaml", "VENDOR_WRITE_KEY")
	v.proposes(v.g, v.who, refundOf("a", "o1", 501), "403 rejected AMOUNT_LIMIT_EXCEEDED")
	v.approved("b", 1, "200 verified")
	v.approved("c", 500, "200 verified")
	v.proposes(v.g, v.who, refundOf("d", "o1", 500), "403 rejected RUN_AMOUNT_LIMIT_EXCEEDED")
	v.cordon("pause").exits(0)
	v.proposes(v.g, v.who, refundOf("e", "o1", 1), "423 rejected GLOBAL_KILL_SWITCH")
	v.refunded(1, 500)
}

func TestVendorStripe(t *testing.T) {
	u := newUser(t)
	const key, intent = "rk_test_" + "madeUpForATest", `{"id": "pi_12345678", "object": "payment_intent", "amount": 2000, "client_secret": "hush", "livemode": false}`
	m := u.webServe("h2", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+key {
			http.Error(w, `{"error": {"type": "invalid_request_error"}}`, http.StatusUnauthorized)
		} else if r.URL.Path == "/v1/payment_intents" {
			fmt.Fprintf(w, `{"object": "list", "url": "/v1/payment_intents", "has_more": false, "data": [%s]}`, intent)
		} else {
			fmt.Fprint(w, intent)
		}
	})
	u.vendorContract("stripe.yaml", m, "api.stripe.com, port: 443", "api.test, port: PORT", "api.stripe.com:443", "api.test:PORT", "api.stripe.com", "api.test:PORT")
	for _, other := range []string{"", "sk_test_" + "madeUpForATest", "rk_live_" + "madeUpForATest"} {
		u.setenv("STRIPE_RESTRICTED_TEST_KEY", other)
		if got := u.cordon("serve", "-c", "gate.yaml", "--listen", "127.0.0.1:0").says("STRIPE_KEY"); got.code == 0 {
			t.Fatal(got)
		}
	}
	u.setenv("STRIPE_RESTRICTED_TEST_KEY", key)
	g, who := u.gateway(""), u.grantee()
	for _, body := range []string{`{"tool": "retrieve_payment_intent", "args": {"id": "pi_12345678"}}`, `{"tool": "list_payment_intents"}`} {
		if got := string(u.proposes(g, who, body, "200 executed").Result); !strings.Contains(got, `"amount":2000`) || strings.Contains(got, "hush") {
			t.Errorf("%s gave %s", body, got)
		}
	}
	u.proposes(g, who, `{"tool": "list_payment_intents", "args": {"limit": 11}}`, "422 rejected INVALID_ARGUMENTS")
	u.proposes(g, who, `{"tool": "retrieve_payment_intent", "args": {"id": "../charges"}}`, "422 rejected INVALID_ARGUMENTS")
	if got := m.requests(); len(got) != 2 || got[1].RequestURI != "/v1/payment_intents?limit=10" {
		t.Errorf("the mock got %v", got)
	}
}
