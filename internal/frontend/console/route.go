package console

import (
	"crypto/subtle"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// anyone marks a route that needs no session. It is no rank, and a route that names none admits nobody.
const anyone store.Rank = "anyone"

// A route's wildcard says what it is about: {action}, {run} and {upload} are
// found, and held to the person's tenants, before its handler is called.
type route struct {
	pattern string
	needs   store.Rank
	handle  func(*visit) error
}

func routes() []route {
	return []route{
		{"GET /{$}", anyone, (*visit).home},
		{"GET /console", anyone, (*visit).home},
		{"GET /console/static/{version}/{file}", anyone, (*visit).static},
		{"GET /console/link", anyone, (*visit).offerLink},
		{"POST /console/link", anyone, (*visit).followLink},
		{"GET /console/oidc", anyone, (*visit).beginOIDC},
		{"GET /console/oidc/callback", anyone, (*visit).finishOIDC},

		{"GET /console/{$}", store.RankViewer, (*visit).showQueue},
		{"GET /console/live", store.RankViewer, (*visit).showLive},
		{"GET /console/approvals/{action}", store.RankViewer, (*visit).showAction},
		{"GET /console/approvals/{action}/next", store.RankViewer, (*visit).showNext},
		{"POST /console/approvals/{action}/settle", store.RankOperator, (*visit).settle},
		{"POST /console/approvals/{action}/challenge", store.RankReviewer, (*visit).beginVerdict},
		{"POST /console/approvals/{action}", store.RankReviewer, (*visit).giveVerdict},

		{"GET /console/runs", store.RankViewer, (*visit).listRuns},
		{"GET /console/runs/{run}", store.RankViewer, (*visit).showRun},
		{"GET /console/runs/{run}/changes", store.RankViewer, (*visit).showChanges},
		{"POST /console/runs/{run}/proof", store.RankViewer, (*visit).downloadProof}, // it may seal the log
		{"POST /console/runs/{run}/apply", store.RankOperator, (*visit).apply},
		{"POST /console/runs/{run}/discard", store.RankOperator, (*visit).discard},
		{"POST /console/runs/{run}/revoke", store.RankOperator, (*visit).revoke},

		{"GET /console/stop", store.RankViewer, (*visit).showStops},
		{"POST /console/pause", store.RankOperator, (*visit).pause},
		{"POST /console/resume", store.RankOperator, (*visit).resume},

		{"GET /console/evidence", store.RankViewer, (*visit).listUploads},
		{"GET /console/evidence/{upload}", store.RankViewer, (*visit).showUpload},
		{"GET /console/evidence/{upload}/download", store.RankViewer, (*visit).downloadUpload},

		{"GET /console/account", store.RankViewer, (*visit).showAccount},
		{"POST /console/passkeys/challenge", store.RankReviewer, (*visit).beginPasskey},
		{"POST /console/passkeys", store.RankReviewer, (*visit).addPasskey},
		{"POST /console/signout", store.RankViewer, (*visit).signOut},

		{"/", store.RankViewer, func(*visit) error { return notFound("page") }},
	}
}

// headers go on every answer.
var headers = [...]struct{ name, value, why string }{
	{"Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
		"markup that slipped through could run, style, load and send nothing"},
	{"X-Frame-Options", "DENY", "no page can lay a decoy over a button"},
	{"X-Content-Type-Options", "nosniff", "a download is never taken for a page"},
	{"Referrer-Policy", "same-origin", "a link's token stays here; with no-referrer, forms would send no Origin"},
	{"Cross-Origin-Opener-Policy", "same-origin", "a page that opens the console keeps no hold on it"},
	{"Cross-Origin-Resource-Policy", "same-origin", "no other page can load an answer"},
	{"Cache-Control", "no-store", "pages hold arguments and state; static files replace this"},
}

// A visit is one request.
type visit struct {
	*Console
	w      http.ResponseWriter
	r      *http.Request
	origin string

	session string // its cookie
	person  *operator.Person
	action  *store.Action
	run     store.Run
	upload  store.Upload

	queued func() ([]*store.Action, error) // readQueue, once for both the frame and the page
}

func (c *Console) originOf(r *http.Request) string {
	for _, origin := range c.origins {
		if scheme, host, _ := strings.Cut(origin, "://"); bareHost(scheme, r.Host) == host {
			return origin
		}
	}
	return ""
}

func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for _, h := range headers {
		w.Header().Set(h.name, h.value)
	}
	if c.originOf(r) == "" { // a name that an attacker pointed here
		http.Error(w, "The console does not answer under this name. Its operator gives the name with --public-url.", http.StatusMisdirectedRequest)
		return
	}
	c.mux.ServeHTTP(w, r)
}

func (c *Console) serve(r route, w http.ResponseWriter, q *http.Request) {
	v := &visit{Console: c, w: w, r: q, origin: c.originOf(q)}
	v.queued = sync.OnceValues(v.readQueue)
	err := v.admit(r.needs)
	if err == nil {
		err = r.handle(v)
	}
	if err != nil {
		v.refuse(err)
	}
}

func (v *visit) admit(needs store.Rank) error {
	changes := v.r.Method != http.MethodGet && v.r.Method != http.MethodHead
	if changes {
		if err := v.readForm(); err != nil {
			return err
		}
	}
	if needs == anyone {
		return nil
	} else if err := v.identify(); err != nil {
		return err
	} else if err := v.limits.take("account "+v.person.Session.Account.ID(), personRate, personBurst); err != nil {
		return err
	} else if changes && subtle.ConstantTimeCompare([]byte(v.field("csrf")), []byte(v.person.Session.CSRF)) != 1 {
		return gate.Refuse(policy.PolicyDenied, "the form is not from this session", "load the page again")
	} else if err := v.findSubject(); err != nil {
		return err
	}
	return v.person.MayAtAll(needs)
}

// readForm takes a form only from the console's own pages. Another port of the same host is not one.
func (v *visit) readForm() error {
	deadline := http.NewResponseController(v.w)
	_ = deadline.SetReadDeadline(time.Now().Add(bodyWithin))
	origin, site := v.r.Header.Get("Origin"), v.r.Header.Get("Sec-Fetch-Site")
	if origin != "" && origin != v.origin || site != "" && site != "same-origin" {
		return gate.Refuse(policy.PolicyDenied, "the form was sent from another site", "")
	}
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, maxBody)
	if v.r.ParseForm() != nil {
		return invalid("the form cannot be read, or is over the limit of 128 KiB")
	}
	_ = deadline.SetReadDeadline(time.Time{}) // an apply may take longer
	return nil
}

func (v *visit) field(name string) string { return v.r.PostForm.Get(name) }

func (v *visit) query(name string) string { return strings.TrimSpace(v.r.URL.Query().Get(name)) }

// findSubject answers for another tenant's things as it does for those that do not exist.
func (v *visit) findSubject() (err error) {
	if id := v.r.PathValue("action"); id != "" {
		v.action, err = v.store.Action(storable(id))
		return v.hide("action", err, func() string { return v.action.Actor.Tenant })
	} else if id := v.r.PathValue("run"); id != "" {
		return v.findRun(id)
	} else if id := v.r.PathValue("upload"); id != "" {
		v.upload, err = v.store.Upload(id)
		return v.hide("proof", err, func() string { return v.upload.Tenant })
	}
	return nil
}

func (v *visit) findRun(id string) (err error) {
	v.run, err = v.store.Run(storable(id))
	return v.hide("run", err, func() string { return v.run.Tenant })
}

func (v *visit) hide(what string, err error, tenant func() string) error {
	if isMissing(err) || err == nil && !v.person.Covers(tenant()) {
		return notFound(what)
	}
	return err
}

// storable replaces the bytes for which a database would refuse the query itself.
func storable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "?"), "\x00", "?")
}

func (v *visit) asOperator() operator.Service {
	return operator.Service{Store: v.store, By: v.person.Name, Tenants: v.person.Tenants}
}

// The limits. docs/console.md lists them.
const (
	maxConnections = 1024
	maxBody        = 128 << 10
	bodyWithin     = 30 * time.Second
	writeWithin    = 5 * time.Minute

	personRate, personBurst = 20, 200 // requests of one account
	oidcRate, oidcBurst     = 5, 100  // sign-ins begun, which strangers can do and the store keeps

	pageRows    = 50 // of runs, approvals and evidence
	pageEvents  = 200
	maxScanned  = 20_000 // events read for one page
	maxHosts    = 100
	answerBytes = 16 << 10 // of a target's answer, and of the state after it
)

// limits has a bucket for each account, and so no more than operators have made.
type limits struct{ buckets sync.Map }

func (l *limits) take(name string, perSecond, burst int) error {
	bucket, _ := l.buckets.LoadOrStore(name, rate.NewLimiter(rate.Limit(perSecond), burst))
	if !bucket.(*rate.Limiter).Allow() {
		return gate.Refuse(policy.RateLimited, fmt.Sprintf("this is over the limit of %d requests a second", perSecond), "wait a moment")
	}
	return nil
}
