package console

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/frontend/server"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
	"github.com/cordon-run/cordon/internal/store/pgtest"
)

const shop = `version: 1
environments: [sandbox, production]
targets:
  shop: {http: {url: %[1]q}, environment: sandbox}
  bank: {http: {url: %[1]q}, environment: production}
tools:
  pay: {target: shop, request: POST /pay, input: {type: object, properties: {note: {type: string}}}}
  pair: {target: shop, request: POST /pair, approval: {count: 2, reviewers: [finance]}}
  wire: {target: bank, request: POST /wire}
`

// A rig is a gateway with two consoles on one store, which take requests in turn.
type rig struct {
	*testing.T
	store      *store.Store
	site       *statedir.Dir
	ops        operator.Service
	url, api   string
	run, agent string // of the tenant acme
	writes     atomic.Int64
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRig(t *testing.T, o Options) *rig {
	dir, r := t.TempDir(), &rig{T: t}
	far := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"n":%d}`, r.writes.Add(1)) }))
	t.Cleanup(far.Close)
	file, home := filepath.Join(dir, "cordon.yaml"), filepath.Join(dir, "state")
	r.ok(os.WriteFile(file, fmt.Appendf(nil, shop, far.URL), 0o600))
	r.store = must(store.OpenAt(home, pgtest.For(dir)))
	r.site, r.ops = &statedir.Dir{Home: home, Store: r.store, Notify: func(string) {}}, operator.Service{Store: r.store, By: "sam"}
	c := must(contractfile.Load(file, dir))
	g := toolcall.New(toolcall.Options{Store: r.store, Gates: must(r.site.Gates()), Service: "test", Granted: true, Notify: func(string) {}})
	r.ok(g.Load(c, c.Text(), func(t *contract.Target, _ toolcall.Owner) (target.Target, error) {
		return target.New(t, target.Options{}), nil
	}, true))
	g.Start()
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	o.Listen = "http://" + l.Addr().String()
	consoles, turn := [2]*Console{must(New(r.site, o)), must(New(r.site, o))}, new(atomic.Int64)
	r.url, r.api = consoles[0].Origin(), o.Listen
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() {
		ended <- server.Serve(ctx, l, g, server.Options{Console: http.HandlerFunc(func(w http.ResponseWriter, q *http.Request) { consoles[turn.Add(1)%2].ServeHTTP(w, q) })})
	}()
	t.Cleanup(func() {
		http.DefaultClient.CloseIdleConnections()
		cancel()
		r.ok(<-ended)
		g.Close()
		r.ok(r.site.Close())
	})
	granted, token, err := r.ops.Grant(proof.Actor{Name: "bot", Tenant: "acme"}, time.Hour, "")
	r.ok(err)
	r.run, r.agent = granted.ID, token
	return r
}

func TestSuiteOnPostgreSQL(t *testing.T) {
	longtest.Mark(t)
	pgtest.Rerun(t)
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// ask has the agent propose a call that waits.
func (r *rig) ask(tool, args string) *store.Action {
	r.Helper()
	body := fmt.Sprintf(`{"tool":%q,"args":%s,"idempotency_key":%q}`, tool, args, operator.NewSecret())
	q := must(http.NewRequest(http.MethodPost, r.api+"/v1/actions", strings.NewReader(body)))
	q.Header = http.Header{"Authorization": {"Bearer " + r.agent}, "Content-Type": {"application/json"}}
	var a struct{ ID string }
	r.stranger().send(q).is(http.StatusAccepted).decode(&a)
	return must(r.store.Action(a.ID))
}

// becomes also checks how many writes have reached the target in all.
func (r *rig) becomes(a *store.Action, status store.Status, writes int64) {
	r.Helper()
	for end := time.Now().Add(20 * time.Second); must(r.store.Action(a.ID)).Status != status; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			r.Fatalf("the action is %+v, not %s", must(r.store.Action(a.ID)), status)
		}
	}
	if r.writes.Load() != writes {
		r.Fatalf("the target received %d writes, want %d", r.writes.Load(), writes)
	}
}

// A browser keeps cookies, and follows no redirect.
type browser struct {
	*rig
	client *http.Client
	header http.Header
	csrf   string
}

func (r *rig) stranger() *browser {
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &browser{rig: r, header: http.Header{}, client: &http.Client{Jar: must(cookiejar.New(nil)), CheckRedirect: stay}}
}

func (r *rig) invite(name string) string {
	return must(r.ops.Invite(must(r.ops.Account(name)), time.Minute))
}

func (r *rig) signIn(name string) *browser {
	r.Helper()
	b := r.stranger()
	b.post("/console/link", "token", r.invite(name)).is(http.StatusSeeOther)
	b.csrf = regexp.MustCompile(`name="csrf" value="(\w+)"`).FindStringSubmatch(b.get("/console/account").is(http.StatusOK).body)[1]
	return b
}

func (r *rig) hire(who store.Reviewer) *browser {
	r.Helper()
	r.ok(r.ops.AddReviewer(who))
	return r.signIn(who.Name)
}

func (b *browser) get(path string) answer { return b.do(http.MethodGet, path) }

func (b *browser) post(path string, pairs ...string) answer {
	return b.do(http.MethodPost, path, pairs...)
}

func (b *browser) do(method, path string, pairs ...string) answer {
	form := url.Values{"csrf": {b.csrf}}
	for i := 0; i < len(pairs); i += 2 {
		form.Set(pairs[i], pairs[i+1])
	}
	var body io.Reader
	if method == http.MethodPost {
		body = strings.NewReader(form.Encode())
	} else if len(pairs) > 0 {
		path += "?" + form.Encode()
	}
	q := must(http.NewRequest(method, b.url+path, body))
	q.Header, q.Host = b.header.Clone(), b.header.Get("Host")
	q.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return b.send(q)
}

func (b *browser) send(q *http.Request) answer {
	response, err := b.client.Do(q)
	b.ok(err)
	defer response.Body.Close()
	return answer{b.T, response.StatusCode, response.Header, string(must(io.ReadAll(response.Body)))}
}

func verdictForm(a *store.Action, verdict string, more ...string) []string {
	return append([]string{"verdict", verdict, "review", gate.Question(a).Review}, more...)
}

func (b *browser) say(a *store.Action, verdict string, more ...string) answer {
	return b.post("/console/approvals/"+a.ID, verdictForm(a, verdict, more...)...)
}

type answer struct {
	*testing.T
	status int
	header http.Header
	body   string
}

func (a answer) is(status int, texts ...string) answer {
	a.Helper()
	if a.status != status {
		a.Fatalf("status %d, want %d: %s", a.status, status, a.body)
	}
	for _, text := range texts {
		if !strings.Contains(a.body, text) {
			a.Fatalf("want %q in: %s", text, a.body)
		}
	}
	return a
}

func (a answer) lacks(texts ...string) answer {
	a.Helper()
	for _, text := range texts {
		if strings.Contains(a.body, text) {
			a.Fatalf("found %q in: %s", text, a.body)
		}
	}
	return a
}

func (a answer) decode(into any) {
	a.Helper()
	if json.Unmarshal([]byte(a.body), into) != nil {
		a.Fatalf("not JSON: %s", a.body)
	}
}
