package console

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/oauth2-proxy/mockoidc"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
	"github.com/cordon-run/cordon/internal/store/pgtest"
)

func TestALinkSignsInOnce(t *testing.T) {
	r := newRig(t, Options{})
	token := r.invite("")
	r.stranger().get("/console/link?token="+token).is(200, "Continue as")
	var racing sync.WaitGroup
	var won atomic.Int64
	for range 8 {
		racing.Go(func() {
			if r.stranger().post("/console/link", "token", token).status == http.StatusSeeOther {
				won.Add(1)
			}
		})
	}
	racing.Wait()
	if won.Load() != 1 {
		t.Fatalf("%d browsers signed in", won.Load())
	}
	r.stranger().get("/console/link?token="+token).is(401, "has been used")
}

func TestWhatHasExpiredIsRefusedAndSwept(t *testing.T) {
	r := newRig(t, Options{})
	b, kept, late := r.signIn(""), r.invite(""), must(r.ops.Invite(must(r.ops.Account("")), time.Nanosecond))
	r.stranger().post("/console/link", "token", late).is(401, "has expired")
	name := proof.Digest([]byte(b.client.Jar.Cookies(must(url.Parse(r.url + "/console/")))[0].Value))
	r.ok(r.store.Atomically(func(tx *store.Tx) error {
		session, found, err := store.Sessions.Get(tx, name)
		session.Expires = time.Now()
		if !found {
			t.Errorf("the session is not under its cookie's digest: %v", err)
		}
		return store.Sessions.Put(tx, name, session)
	}))
	b.get("/console/").is(401, "session has ended")
	r.ok(operator.SweepConsole(r.store))
	if sessions, tickets := must(store.Sessions.List(r.store)), must(store.Tickets.List(r.store)); len(sessions) != 0 || len(tickets) != 1 {
		t.Errorf("left: %v, %v", sessions, tickets)
	}
	r.stranger().post("/console/link", "token", kept).is(303)
}

func TestChangesReachOpenSessions(t *testing.T) {
	r := newRig(t, Options{})
	a, b := r.ask("pay", `{}`), r.hire(store.Reviewer{Name: "bea"})
	b.get(actionPage(a.ID)).is(200, `value="approve"`)
	must(r.ops.ChangeReviewer("bea", func(r *store.Reviewer) { r.Role = store.RankViewer }))
	b.get(actionPage(a.ID)).is(200, a.ID).lacks(`value="approve"`)
	b.say(a, proof.Approve).is(403, "needs the role reviewer")
	must(r.ops.ChangeReviewer("bea", func(r *store.Reviewer) { r.Tenants = []string{"globex"} }))
	b.get("/console/").is(200).lacks(a.ID)

	unused := r.invite("bea")
	r.ok(r.ops.RemoveReviewer("bea"))
	b.get("/console/").is(401, "was removed")
	again := r.hire(store.Reviewer{Name: "bea"})
	b.get("/console/").is(401, "was removed")
	b.post("/console/link", "token", unused).is(401)

	stolen := r.stranger()
	stolen.header.Set("Cookie", again.client.Jar.Cookies(must(url.Parse(r.url + "/console/")))[0].String())
	stolen.get("/console/").is(200)
	again.post("/console/signout").is(303)
	stolen.get("/console/").is(401)

	local := r.signIn("")
	r.ok(r.ops.AddReviewer(store.Reviewer{Name: "Sam", Role: store.RankViewer}))
	local.say(a, proof.Approve).is(401, "registered under the name")
	r.becomes(a, store.Pending, 0)
}

func TestBehindALoadBalancer(t *testing.T) {
	r := newRig(t, Options{})
	c := must(New(r.site, Options{Listen: "http://0.0.0.0:7468", PublicURL: "https://Cordon.example.test:443/"}))
	for host, want := range map[string]int{"localhost:7468": 421, "cordon.example.test:444": 421, "cordon.example.test": 303} {
		q, w := httptest.NewRequest(http.MethodPost, "http://"+host+"/console/link", strings.NewReader("token="+r.invite(""))), httptest.NewRecorder()
		q.Header = http.Header{"Content-Type": {"application/x-www-form-urlencoded"}, "Origin": {"https://cordon.example.test"}}
		c.ServeHTTP(w, q)
		cookie := w.Header().Get("Set-Cookie")
		if w.Code != want || (want == 303) != (strings.HasPrefix(cookie, "__Host-") && strings.HasSuffix(cookie, "HttpOnly; Secure; SameSite=Lax")) {
			t.Errorf("%s: %d, %q", host, w.Code, cookie)
		}
	}
	for _, o := range []Options{{PublicURL: "cordon.example.test"}, {PublicURL: "https://example.test/cordon"},
		{PublicURL: "https://example.test", OIDC: OIDC{Issuer: "http://id.example.test", ClientID: "c"}}} {
		if _, err := New(r.site, o); err == nil {
			t.Errorf("%+v was accepted", o)
		}
	}
}

var mockEmail = mockoidc.DefaultUser().Email

func newProviderMock(t *testing.T) (*mockoidc.MockOIDC, OIDC) {
	m := must(mockoidc.Run())
	t.Cleanup(func() { _ = m.Shutdown() })
	return m, OIDC{Issuer: m.Issuer(), ClientID: m.ClientID, ClientSecret: m.ClientSecret}
}

// visitProvider returns the query with which the provider sends the browser back. Pairs replace what it was asked.
func (b *browser) visitProvider(pairs ...string) []string {
	b.Helper()
	there := must(url.Parse(b.get("/console/oidc?next=/console/runs").is(303).header.Get("Location")))
	query := there.Query()
	for i := 0; i < len(pairs); i += 2 {
		query.Set(pairs[i], pairs[i+1])
	}
	there.RawQuery = query.Encode()
	back := must(url.Parse(b.send(must(http.NewRequest(http.MethodGet, there.String(), nil))).is(302).header.Get("Location"))).Query()
	return []string{"state", back.Get("state"), "code", back.Get("code")}
}

func TestOIDC(t *testing.T) {
	provider, o := newProviderMock(t)
	r := newRig(t, Options{OIDC: o})
	r.ok(r.ops.AddReviewer(store.Reviewer{Name: "kim", Email: "kim@example.test"}))
	r.ok(r.ops.AddReviewer(store.Reviewer{Name: "cal", Email: "cal@example.test", Subject: "c-1"}))
	const callback = "/console/oidc/callback"
	kim := mockoidc.MockUser{Subject: "k-1", Email: "Kim@example.test", EmailVerified: true}
	for _, c := range []struct {
		user   mockoidc.MockUser
		asked  []string
		status int
		says   string
	}{
		{kim, nil, 303, "kim"},
		{mockoidc.MockUser{Subject: "c-1"}, nil, 303, "cal"},
		{mockoidc.MockUser{Subject: "x", Email: "kim@example.test"}, nil, 403, "vouches for no address"},
		{mockoidc.MockUser{Subject: "x", Email: "\u212aim@example.test", EmailVerified: true}, nil, 403, "no reviewer has"},
		{mockoidc.MockUser{Subject: "x", Email: "cal@example.test", EmailVerified: true}, nil, 403, "no reviewer has"},
		{kim, []string{"nonce", "another"}, 401, "token is not valid"},
		{kim, []string{"code_challenge", strings.Repeat("A", 43)}, 401, "did not take the code"},
	} {
		provider.QueueUser(&c.user)
		b := r.stranger()
		back := b.visitProvider(c.asked...)
		r.stranger().do(http.MethodGet, callback, back...).is(401, "another browser")
		if a := b.do(http.MethodGet, callback, back...).is(c.status); c.status != 303 {
			a.is(c.status, c.says)
			b.get("/console/account").is(401)
		} else {
			b.get("/console/account").is(200, c.says)
			if a.header.Get("Location") != "/console/runs" {
				t.Errorf("it went on to %s", a.header.Get("Location"))
			}
		}
		b.do(http.MethodGet, callback, back...).is(401, "has been used")
	}
	provider.FastForward(-time.Hour)
	provider.QueueUser(&kim)
	b := r.stranger()
	b.do(http.MethodGet, callback, b.visitProvider()...).is(401, "token is not valid")

	for _, next := range []string{"//example.test", "https://example.test/console/", `/console/../\example.test`, "/console//x"} {
		if ownPage(next) != "/console/" {
			t.Errorf("a sign-in would go on to %s", next)
		}
	}
}

// Either may have been used up or ended after the back-up was made.
func TestARestoreRevivesNoSessionOrLink(t *testing.T) {
	r, home := newRig(t, Options{}), t.TempDir()
	cookie, link, backup := must(operator.SignInByLink(r.store, r.invite(""))), r.invite(""), filepath.Join(t.TempDir(), "backup")
	must(r.store.Backup(backup))
	must(operator.Identify(r.store, cookie))
	must(operator.SignInByLink(r.store, link))

	t.Setenv("CORDON_KEY_FILE", filepath.Join(r.site.Home, "host.key"))
	restored := must(store.OpenAt(filepath.Join(home, "state"), pgtest.For(home)))
	defer func() { r.ok(restored.Close()) }()
	must(operator.Service{Store: restored, By: "sam"}.Restore(backup))
	if _, err := operator.Identify(restored, cookie); err == nil {
		t.Error("a session outlived the restore")
	}
	if _, err := operator.SignInByLink(restored, link); err == nil {
		t.Error("a link worked twice")
	}
}
