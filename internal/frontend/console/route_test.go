package console

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

// A scene has one of everything in the tenant acme.
type scene struct {
	*rig
	action *store.Action
}

const uploadID, hostName = "20260101t000000-abcd", "acme-laptop"

func newScene(t *testing.T, o Options) scene {
	r := newRig(t, o)
	upload := store.Upload{ID: uploadID, Host: hostName, Tenant: "acme", Archive: must(r.store.Attach([]byte("a zip")))}
	r.ok(r.store.Atomically(func(tx *store.Tx) error { return store.Uploads.Put(tx, upload.ID, upload) }))
	return scene{r, r.ask("pay", `{"note":"confidential"}`)}
}

// secrets are what only acme's people may see.
func (s scene) secrets() []string { return []string{"confidential", s.run, s.action.ID, hostName} }

// state changes with any act, verdict, ticket or session.
func (s scene) state() [4]int64 {
	return [4]int64{must(s.store.Epoch()), must(s.store.Action(s.action.ID)).Version,
		int64(len(must(store.Tickets.List(s.store)))), int64(len(must(store.Sessions.List(s.store))))}
}

// A twin is what a route answers to the least role that it admits, and to an operator of another tenant.
type twin struct {
	allowed, foreign int
	shows            string
	form             func(scene, *browser) []string
}

func twins() map[string]twin {
	verdict := func(s scene, _ *browser) []string { return verdictForm(s.action, proof.Approve) }
	acme := func(scene, *browser) []string { return []string{"tenant", "acme"} }
	link := func(s scene, _ *browser) []string { return []string{"token", s.invite("")} }
	return map[string]twin{
		"GET /{$}":                             {303, 303, "", nil},
		"GET /console":                         {303, 303, "", nil},
		"GET /console/static/{version}/{file}": {200, 200, "--page", nil},
		"GET /console/link":                    {200, 401, "Continue as", link},
		"POST /console/link":                   {303, 401, "", link},
		"GET /console/oidc":                    {303, 303, "", nil},
		"GET /console/oidc/callback":           {303, 401, "", func(_ scene, b *browser) []string { return b.visitProvider() }},

		"GET /console/{$}":                           {200, 200, "confidential", nil},
		"GET /console/live":                          {200, 200, "Nothing is paused", nil},
		"GET /console/approvals/{action}/next":       {303, 404, "", nil},
		"POST /console/approvals/{action}/settle":    {409, 404, "it is pending", func(scene, *browser) []string { return []string{"finding", "happened"} }},
		"GET /console/approvals/{action}":            {200, 404, "confidential", nil},
		"POST /console/approvals/{action}/challenge": {200, 404, "ticket", verdict},
		"POST /console/approvals/{action}":           {303, 404, "", verdict},

		"GET /console/runs":               {200, 200, "An agent with a token", nil},
		"GET /console/runs/{run}":         {200, 404, "asked", nil},
		"GET /console/runs/{run}/changes": {200, 404, "hanges", nil},
		"POST /console/runs/{run}/proof":  {200, 404, "proof/statement.dsse.json", nil},
		// These two get as far as the stage, which a granted run lacks. The browser's test has a real one.
		"POST /console/runs/{run}/apply":   {409, 404, "changes", nil},
		"POST /console/runs/{run}/discard": {409, 404, "changes", nil},
		"POST /console/runs/{run}/revoke":  {303, 404, "", nil},

		"GET /console/stop":    {200, 200, "Nothing is paused", nil},
		"POST /console/pause":  {303, 403, "", acme},
		"POST /console/resume": {303, 403, "", acme},

		"GET /console/evidence":                   {200, 200, hostName, nil},
		"GET /console/evidence/{upload}":          {200, 404, hostName, nil},
		"GET /console/evidence/{upload}/download": {200, 404, "a zip", nil},

		"GET /console/account":             {200, 200, "acme", nil},
		"POST /console/passkeys/challenge": {200, 200, "ticket", nil},
		"POST /console/passkeys":           {303, 409, "", func(_ scene, b *browser) []string { return b.enrolment(newPasskey(), nil) }},
		"POST /console/signout":            {303, 303, "", nil},
		"/":                                {404, 404, "no such page", nil},
	}
}

func TestEveryRouteTurnsAwayStrangersAgentsAndOtherTenants(t *testing.T) {
	if len(twins()) != len(routes()) {
		t.Errorf("%d cases for %d routes", len(twins()), len(routes()))
	}
	_, provider := newProviderMock(t)
	for _, route := range routes() {
		t.Run(route.pattern, func(t *testing.T) {
			want, ok := twins()[route.pattern]
			if !ok {
				t.Fatal("this route has no case")
			}
			tryRoute(newScene(t, Options{OIDC: provider}), route, want)
		})
	}
}

func tryRoute(s scene, route route, want twin) {
	method, path, ok := strings.Cut(route.pattern, " ")
	if !ok {
		method, path = http.MethodGet, "/console/elsewhere"
	}
	path = strings.NewReplacer("{$}", "", "{version}", assetVersion(), "{file}", "console.css", "{action}", s.action.ID, "{run}", s.run, "{upload}", uploadID).Replace(path)
	least, open := route.needs, route.needs == anyone
	if open {
		least = store.RankViewer
	}
	own := s.hire(store.Reviewer{Name: "bea", Role: least, Tenants: []string{"acme"}, Email: mockEmail})
	var form, guess []string
	if want.form != nil {
		form = want.form(s, own)
	}
	guess = form
	if open { // all that an agent has to offer is its token
		guess = []string{"token", s.agent, "state", s.agent}
	}
	refused := func(b *browser, status int) {
		s.Helper()
		before := s.state()
		a := b.do(method, path, guess...).is(status)
		if status != http.StatusUnauthorized { // the page to sign in repeats the path
			a.lacks(s.secrets()...)
		}
		a.lacks("confidential", hostName)
		if status >= 400 && s.state() != before {
			s.Fatal("a refused request changed the store")
		} else if !strings.HasPrefix(a.header.Get("Content-Security-Policy"), "default-src 'none'") {
			s.Fatalf("the headers are %v", a.header)
		}
	}

	bearer, disguised := s.stranger(), s.stranger()
	bearer.header.Set("Authorization", "Bearer "+s.agent)
	disguised.header.Set("Cookie", "cordon_session_"+s.url[strings.LastIndexByte(s.url, ':')+1:]+"="+s.agent)
	for _, b := range []*browser{s.stranger(), bearer, disguised} {
		b.csrf = own.csrf
		if open {
			refused(b, want.foreign)
		} else {
			refused(b, http.StatusUnauthorized)
		}
	}
	refused(s.hire(store.Reviewer{Name: "eve", Role: store.RankOperator, Tenants: []string{"globex"}}), want.foreign)
	if status := want.foreign; least == store.RankOperator || status < 400 {
		refused(s.hire(store.Reviewer{Name: "fay", Tenants: []string{"globex"}}), status)
	}
	if below, ok := map[store.Rank]store.Rank{store.RankReviewer: store.RankViewer, store.RankOperator: store.RankReviewer}[least]; ok {
		refused(s.hire(store.Reviewer{Name: "cal", Role: below, Tenants: []string{"acme"}}), http.StatusForbidden)
	}

	forgeries := [][2]string{{"Host", "rebound.test"}}
	if method == http.MethodPost {
		forgeries = append(forgeries, [2]string{"Origin", "http://localhost:1"}, [2]string{"Origin", "null"}, [2]string{"Sec-Fetch-Site", "same-site"})
	}
	for _, header := range forgeries {
		forged := *own
		forged.header = http.Header{header[0]: {header[1]}}
		refused(&forged, map[bool]int{true: http.StatusMisdirectedRequest, false: http.StatusForbidden}[header[0] == "Host"])
	}
	if forged := *own; method == http.MethodPost && !open {
		for _, forged.csrf = range []string{"", s.signIn("bea").csrf} {
			refused(&forged, http.StatusForbidden)
		}
	}
	own.header.Set("Origin", s.url)
	own.do(method, path, form...).is(want.allowed, want.shows)
}

func TestPausesKeepToTheirTenants(t *testing.T) {
	r := newRig(t, Options{})
	own, other, all := r.hire(store.Reviewer{Name: "bea", Role: store.RankOperator, Tenants: []string{"acme"}}),
		r.hire(store.Reviewer{Name: "eve", Role: store.RankOperator, Tenants: []string{"globex"}}), r.signIn("")
	own.post("/console/pause", "everything", "yes").is(403, "only for acme")
	all.post("/console/pause", "tenant", " ").is(400, "name a tenant")
	other.post("/console/pause", "run", r.run).is(404)
	own.post("/console/pause", "run", r.run, "reason", "looks odd").is(303)
	other.post("/console/resume", "run", r.run).is(404)
	other.get("/console/runs").is(200).lacks("PAUSED")
	other.get("/console/runs?tenant=acme").is(403).lacks(r.run)
	own.get("/console/stop").is(200, "PAUSED", "looks odd", "Resume")
	own.post("/console/resume", "run", r.run).is(303)
	own.get("/console/runs").is(200).lacks("PAUSED")
	all.post("/console/pause", "everything", "yes").is(303)
	other.get("/console/stop").is(200, "PAUSED").lacks("Resume")
	other.post("/console/resume", "everything", "yes").is(403)
	if must(r.store.Authority(r.run)).Pause == nil {
		t.Error("the run is not paused")
	}
}

func TestRunsAreFilteredAndPaged(t *testing.T) {
	r := newRig(t, Options{})
	for range pageRows {
		_, _, err := r.ops.Grant(proof.Actor{Name: "crowd"}, time.Hour, "")
		r.ok(err)
	}
	b := r.signIn("")
	first := b.get("/console/runs").is(200, "Older runs").lacks(r.run)
	_, rest, _ := strings.Cut(first.body, `href="?before=`)
	b.get("/console/runs?before="+rest[:len(r.run)]).is(200, r.run).lacks("crowd", "Older runs")
	for _, query := range []string{"actor=bot", "tenant=acme", "id=" + r.run[:10], "state=granted&actor=bot"} {
		b.get("/console/runs?"+query).is(200, r.run).lacks("crowd")
	}
	for _, query := range []string{"state=staged", "actor=%00%ff", "id=%27%22%3E"} {
		b.get("/console/runs?"+query).is(200, "No run matches")
	}
}

func TestLimits(t *testing.T) {
	r := newRig(t, Options{})
	a, b := r.ask("pay", `{}`), r.signIn("")
	b.say(a, proof.Deny, "reason", strings.Repeat("x", maxBody)).is(400, "128 KiB")
	b.say(a, proof.Deny, "reason", strings.Repeat("x", proof.MaxReason+1)).is(400, "2000 bytes")
	for sent := 0; b.get("/console/stop").status != http.StatusTooManyRequests; sent++ {
		if sent > 20*personBurst {
			t.Fatal("no request was refused")
		}
	}
	r.hire(store.Reviewer{Name: "bea"}).say(a, proof.Deny).is(303)
}
