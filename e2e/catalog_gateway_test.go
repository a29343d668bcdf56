//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// newCatalogTill has the till's contract as the class work, with a tool that waits for a reviewer.
func newCatalogTill(t *testing.T) *till {
	s := newTill(t)
	s.catalogFiles()
	s.write("../org/work.yaml", fmt.Sprintf(`version: 1
environments: [production]
targets: {till: {http: {url: %q}, environment: production}}
tools:
  ring: {target: till, request: POST /ring, approve: "false"}
  refund: {target: till, request: POST /refund, approve: "true"}
`, s.url))
	return s
}

func (s *till) serveClass() *gateway {
	b := s.background("cordon", "serve", "--listen", "127.0.0.1:0")
	return &gateway{b, s.hears(b, `listening on (\S+)\n`)}
}

func (s *till) proposes(g *gateway, who grantee, tool, key, want string) answer {
	s.Helper()
	return s.asks(g, who, "POST", "/v1/actions", fmt.Sprintf(`{"tool":%q,"idempotency_key":%q}`, tool, key), want)
}

func (s *till) lapsed(g *gateway, who grantee, code string) {
	s.Helper()
	if a := s.proposes(g, who, "ring", "refused", "403 rejected POLICY_DENIED"); !strings.Contains(a.Message, code) {
		s.Errorf("want %s: %s", code, a.Message)
	}
	if status, text := s.call(g, "", "GET /healthz", ""); status != 503 || !strings.Contains(text, `"check":"catalog"`) {
		s.Errorf("/healthz: %d %s", status, text)
	}
}

func (s *till) proofOf(run string) result {
	s.Helper()
	s.ok(`{ cordon key trust; echo "organisation acme $(sed -n 2p ~/org/key.pub)"; } >~/trust; rm -rf ~/proof; cordon proof export ` + run + " -o ~/proof")
	r := s.cordon("proof", "verify", "../proof", "--trust", "../trust").exits(0)
	if strings.Contains(r.stdout, "That an organisation approved") {
		s.Error(r)
	}
	return r
}

func TestGatewayStopsWithoutItsCatalog(t *testing.T) {
	s := newCatalogTill(t)
	s.catalogInstall(1, catalogAnyone)
	g, who := s.serveClass(), s.grantee()
	s.proposes(g, who, "ring", "a", "200 executed")
	id := s.proposes(g, who, "refund", "b", waits).ID
	s.cordon("approvals").exits(0).says("cordon approve " + id + " --key FILE")

	s.ok("rm -r ~/state/catalog")
	s.lapsed(g, who, "CATALOG_MISSING")
	s.lapsed(g, s.grantee(), "CATALOG_MISSING")
	s.ok("cordon key generate ~/bea >~/bea.pub; cordon reviewer add bea --key ~/bea.pub; cordon approve " + id + " --key ~/bea")
	s.asks(g, who, "GET", "/v1/actions/"+id+"?wait=300ms", "", waits)
	s.rang(1)
	for _, verb := range []string{"plan", "install"} {
		if r := s.cordon("catalog", verb, "../org/1.json").exits(0).says("CATALOG_MISSING"); strings.Contains(r.stderr, "CATALOG_DAMAGED") {
			t.Error(r)
		}
	}
	s.asks(g, who, "GET", "/v1/actions/"+id+"?wait=20s", "", "200 executed")
	s.proposes(g, who, "ring", "c", "200 executed")

	s.ok("for f in ~/state/catalog/*.dsse.json; do echo x >>$f; done")
	s.lapsed(g, who, "CATALOG_DAMAGED")
	s.catalogInstall(2, catalogAnyone)
	s.proposes(g, who, "ring", "d", "200 executed")
	s.asks(g, who, "GET", "/healthz", "", "200 ok")
	s.rang(4)
	s.proofOf(who.Run).says("Version 1 of a catalog", "Version 2 of a catalog", `the class "work"`, `"acme" signed that catalog`)

	s.write("../org/work.yaml", "version: 1\n")
	s.cordon("catalog", "plan", s.catalogSign(3, "2099-01-01", catalogAnyone)).exits(0).says("the gateway of the class work (process")
}

func TestGatewayStopsWhenItsCatalogExpires(t *testing.T) {
	long(t)
	s := newCatalogTill(t)
	expires := time.Now().Add(10 * time.Second).Truncate(time.Second)
	s.cordon("catalog", "install", s.catalogSign(1, expires.UTC().Format(time.RFC3339), catalogAnyone), "--key", "../org/key.pub").exits(0)
	g, who := s.serveClass(), s.grantee()
	s.proposes(g, who, "ring", "a", "200 executed")
	time.Sleep(time.Until(expires))
	s.lapsed(g, who, "CATALOG_EXPIRED")

	// A catalog that has another contract for the class does not prolong the one that is served.
	s.ok("cp ~/org/work.yaml ~/work.yaml; echo 'version: 1' >~/org/work.yaml")
	s.catalogInstall(2, catalogAnyone)
	s.lapsed(g, who, "CATALOG_EXPIRED")
	s.ok("cp ~/work.yaml ~/org/work.yaml")
	s.catalogInstall(3, catalogAnyone)
	s.proposes(g, who, "ring", "b", "200 executed")
	s.rang(2)
	s.proofOf(who.Run).says("Version 1 of a catalog", "Version 3 of a catalog")
}

func TestMCPStopsWithoutItsCatalog(t *testing.T) {
	s := newCatalogTill(t)
	s.catalogInstall(1, catalogAnyone)
	s.sh(`ring() {
			echo '{"jsonrpc":"2.0","id":'$1',"method":"tools/call","params":{"name":"ring","arguments":{"idempotency_key":"k'$1'"}}}'
			until grep -qs '"id":'$1, ~/answers; do sleep 0.1; done
		}
		{ echo '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}'
		ring 2; rm -r ~/state/catalog; ring 3; } | cordon mcp >~/answers; cat ~/answers`).exits(0).says("CATALOG_MISSING")
	s.rang(1)
	s.proofOf("last").says(`the class "work"`, `"acme" signed that catalog`)
}
