package server

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

// A provider is an issuer with a certificate authority of its own.
type provider struct {
	*httptest.Server
	key     jose.JSONWebKey
	caFile  string
	fetches atomic.Int32
}

func newKey() jose.JSONWebKey {
	return jose.JSONWebKey{Key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), KeyID: "one"}
}

func (p *provider) keySet() []byte { return encode(object{"keys": []any{p.key.Public()}}) }

func newProvider(r *rig) *provider {
	p := &provider{key: newKey(), caFile: filepath.Join(r.TempDir(), "ca.pem")}
	p.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, q *http.Request) {
		if q.URL.Path == "/keys" {
			p.fetches.Add(1)
			_, _ = w.Write(p.keySet())
		} else {
			_, _ = w.Write(encode(object{"issuer": p.URL, "jwks_uri": p.URL + "/keys"}))
		}
	}))
	r.Cleanup(p.Close)
	r.ok(os.WriteFile(p.caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.Certificate().Raw}), 0o600))
	return p
}

func (p *provider) entry(more string) string {
	return fmt.Sprintf("issuers:\n  ci: {url: %q, ca_file: %q, audience: cordon, allow: claims.org == 'acme', %s}\n", p.URL, p.caFile, more)
}

func (p *provider) mint(changes object) string { return p.mintWith(jose.ES256, p.key, changes) }

func (p *provider) mintWith(algorithm jose.SignatureAlgorithm, key any, changes object) string {
	claims := object{"iss": p.URL, "sub": "repo:acme/shop", "aud": "cordon", "org": "acme", "team": "red", "iat": in(-time.Second), "exp": in(5 * time.Minute), "jti": rand.Text()}
	maps.Copy(claims, changes)
	return must(jwt.Signed(must(jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: key}, nil))).Claims(claims).Serialize())
}

func in(d time.Duration) int64 { return time.Now().Add(d).Unix() }

// runOf signs in at a gateway that has seen no request.
func (r *rig) runOf(token string) store.Run {
	x := &exchange{server: newServer(r.gateway, nil, Options{}), r: httptest.NewRequest("GET", "/", nil)}
	x.r.Header.Set("Authorization", "Bearer "+token)
	return must(r.gateway.Store.Run(must(x.authenticate()).Run))
}

func TestSignInTakesOnlyWhatTheContractAdmits(t *testing.T) {
	r := newRig(t, Options{})
	p := newProvider(r)
	r.load(p.entry("tenant: claims.org, attrs: {team: claims.team}"))
	good, unknownKey := p.mint(nil), newKey()
	unknownKey.KeyID = "two"
	for token, want := range map[string]string{
		p.mint(object{"iss": p.URL + "/"}):                   "401 not one that the contract lists",
		p.mint(object{"aud": "other"}):                       "401 another audience",
		p.mint(object{"aud": nil, "AUD": "cordon"}):          "401 another audience",
		p.mint(object{"exp": in(-time.Second)}):              "401 expired",
		p.mint(object{"exp": nil}):                           "401 needs exp",
		p.mint(object{"sub": ""}):                            "401 needs exp",
		p.mint(object{"nbf": in(time.Hour)}):                 "401 not valid yet",
		p.mintWith(jose.ES256, newKey(), nil):                "401 not signed",
		p.mintWith(jose.ES256, unknownKey, nil):              "401 not signed",
		p.mintWith(jose.HS256, p.keySet(), nil):              "401 not a JWT",
		unsigned(good):                                       "401 not a JWT",
		p.mint(object{"org": "stranger"}):                    "403 issuers.ci.allow",
		p.mint(object{"team": 7}):                            "403 issuers.ci.attrs.team",
		p.mint(object{"team": strings.Repeat("long", 2000)}): "403 no usable actor",
	} {
		a := r.do(token, "POST /v1/actions", pay(1, "a"))
		if fmt.Sprint(a.status) != want[:3] || !strings.Contains(string(a.body), want[4:]) {
			t.Errorf("got %d %s, want %s", a.status, a.body, want)
		}
	}
	r.received("")
	r.do(good, "POST /v1/actions", pay(1, "a")).is(200)
	r.do(good, "POST /v1/pause", "{}").is(403)
	r.received(`/pay{"n":1}`)
	if n := p.fetches.Load(); n > 2 {
		t.Errorf("the keys were fetched %d times", n)
	}
	run, log := r.runOf(good), ""
	if !strings.HasPrefix(run.Actor, "ci:repo:acme_shop+") || run.Tenant != "acme" || run.Attrs["team"] != "red" || r.runOf(p.mint(object{"sub": "repo:acme_shop"})).Actor != "ci:repo:acme_shop" {
		t.Errorf("the run is %+v", run)
	}
	r.ok(r.gateway.Store.Events(run.ID, 0, func(_ proof.Event, raw []byte) error { log += string(raw); return nil }))
	if !strings.Contains(log, `"issuer":"`+p.URL) || !strings.Contains(log, `"subject":"repo:acme/shop"`) || strings.Contains(log, strings.Split(good, ".")[2]) {
		t.Errorf("the log is %s", log)
	}
	r.load("")
	r.do(good, "GET /v1/tools", "").is(401, "not one that the contract lists")
}

func unsigned(token string) string {
	return base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + strings.Split(token, ".")[1] + "."
}

func TestSignInFindsKeysWhereTheContractSays(t *testing.T) {
	r := newRig(t, Options{})
	p, file := newProvider(r), filepath.Join(t.TempDir(), "jwks.json")
	entry := func(more string) string {
		return fmt.Sprintf("issuers:\n  ci: {url: %q, audience: cordon, allow: true, %s}\n", p.URL, more)
	}
	r.load(entry("")) // the system's roots do not vouch for it
	r.do(p.mint(nil), "GET /v1/tools", "").is(503, "keys cannot be had")
	r.load(p.entry("jwks_url: " + p.URL + "/keys"))
	r.do(p.mint(nil), "GET /v1/tools", "").is(200)
	p.Close()
	r.load(p.entry("lease: 2h, jwks_url: " + p.URL + "/keys"))
	r.do(p.mint(nil), "GET /v1/tools", "").is(200)
	old := p.mint(nil)
	p.key = newKey()
	r.ok(os.WriteFile(file, p.keySet(), 0o600))
	r.load(entry("jwks_file: " + file))
	r.do(p.mint(nil), "GET /v1/tools", "").is(200)
	r.do(old, "GET /v1/tools", "").is(401, "not signed")
}

func TestSignInGivesAnAgentOneRun(t *testing.T) {
	r := newRig(t, Options{})
	p := newProvider(r)
	r.load(p.entry("run: 'claims.?job.orValue(\"none\")'") + "budgets: {actions: {per_run: 2}}\n")
	first, runs := p.mint(nil), make([]string, 8)
	var signing sync.WaitGroup
	for i := range runs {
		signing.Go(func() { runs[i] = r.runOf(first).ID })
	}
	signing.Wait()
	run := r.runOf(first)
	if strings.Join(runs, "") != strings.Repeat(run.ID, len(runs)) {
		t.Fatalf("one JWT opened the runs %q", runs)
	}
	r.do(first, "POST /v1/actions", pay(1, "a")).is(200)
	waiting := r.do(first, "POST /v1/actions", pay(500, "b")).is(202).get("id")

	fresh := p.mint(object{"exp": in(time.Hour)})
	if renewed := r.runOf(fresh); renewed.ID != run.ID || renewed.Expires.Sub(run.Expires) < 50*time.Minute {
		t.Errorf("a fresh JWT has run %s until %v, after %s until %v", renewed.ID, renewed.Expires, run.ID, run.Expires)
	}
	r.do(fresh, "POST /v1/actions", pay(1, "a")).is(200, `"replayed":true`)
	r.review("bea", proof.Approve)
	r.do(fresh, "GET /v1/actions/"+waiting+"?wait=20s", "").is(200, "executed")
	r.do(p.mint(nil), "POST /v1/actions", pay(2, "c")).is(403, "ACTION_LIMIT_EXCEEDED")
	r.do(p.mint(object{"job": "2"}), "POST /v1/actions", pay(3, "d")).is(200)
	r.received(`/pay{"n":1} /pay{"n":500} /pay{"n":3}`)
	if long := r.runOf(p.mint(object{"exp": in(9000 * time.Hour)})); time.Until(long.Expires) > 26*time.Hour {
		t.Errorf("a JWT for a year has a lease until %v", long.Expires)
	}
}

func TestSignInEscapesNoPauseAndNoRevocation(t *testing.T) {
	r := newRig(t, Options{})
	p := newProvider(r)
	r.load(p.entry("attrs: {team: claims.team}"))
	tries := func(changes object) answer { return r.do(p.mint(changes), "POST /v1/actions", pay(1, "a")) }
	run := r.runOf(p.mint(nil)).ID
	r.ok(r.ops.Pause(store.Pause{Run: run}))
	tries(nil).is(423, "RUN_PAUSED")
	for _, tidied := range []bool{true, false} {
		must(r.ops.Renew(run, time.Nanosecond))
		if tidied {
			r.ok(operator.Tidy(r.gateway.Store))
		}
		next := r.runOf(p.mint(nil)).ID
		if next == run {
			t.Fatal("a run outlived its lease")
		}
		run = next
		tries(nil).is(423, "resume --run "+run)
	}
	tries(object{"team": "blue"}).is(423, "RUN_PAUSED")
	_, _, err := r.ops.Resume(store.Pause{}, true)
	r.ok(err)

	blue, unused := p.mint(object{"team": "blue"}), p.mint(nil)
	r.do(blue, "GET /v1/tools", "").is(200)
	r.ok(r.ops.Revoke(run, ""))
	r.do(blue, "POST /v1/actions", pay(1, "a")).is(403, "REVOKED")
	later := object{"iat": in(10 * time.Second)}
	tries(later).is(403, "REVOKED", "cordon readmit "+run)
	tries(object{"team": "green"}).is(403, "REVOKED")
	r.do(p.mint(object{"sub": "another"}), "GET /v1/tools", "").is(200)
	r.ok(r.ops.Readmit(run))
	r.ok(r.ops.Revoke(run, "a retry"))
	r.do(unused, "GET /v1/tools", "").is(401, "revocation")
	r.received("")
	tries(later).is(200)
	if r.ops.Readmit(run) == nil {
		t.Error("an agent was readmitted twice")
	}
}

func TestSignInIsPublishedForClients(t *testing.T) {
	r := newRig(t, Options{AnyHost: true})
	if got := r.do("", "POST /mcp", "{}").is(401).header.Get("WWW-Authenticate"); got != "Bearer" {
		t.Errorf("with no issuer, the challenge is %s", got)
	}
	p := newProvider(r)
	r.load(p.entry(""))
	if got := r.do("", "POST /mcp", "{}").is(401).header.Get("WWW-Authenticate"); got != `Bearer resource_metadata="`+r.url+metadataPath+`/mcp"` {
		t.Errorf("the challenge is %s", got)
	}
	r.do("", "GET "+metadataPath+"/mcp", "").is(200, `"resource":"`+r.url+`/mcp"`, string(must(json.Marshal([]string{p.URL}))))
	r.do("", "GET "+metadataPath, "", "Host", "cordon.test", "X-Forwarded-Proto", "https").is(200, `"resource":"https://cordon.test"`)
}
