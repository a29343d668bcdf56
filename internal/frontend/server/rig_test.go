package server

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
	"github.com/cordon-run/cordon/internal/store/pgtest"
)

const shop = `version: 1
targets:
  shop: {http: {url: %[1]q}, environment: sandbox, lag: 10ms}
  draft: {http: {url: %[1]q}, environment: sandbox, mode: shadow}
tools:
  get: {target: shop, effect: read, request: GET /state, output: {type: object, properties: {private: {type: string}}}}
  pay:
    target: shop
    request: POST /pay
    input: {type: object, properties: {n: {type: integer}}, required: [n]}
    allow: args.n < 1000
    approve: args.n > 100
  checked: {target: shop, request: POST /checked, approve: "false", observe: {tool: get, args: "{}"}, expect: after.private == "changed"}
  keyed: {target: shop, request: POST /keyed, approve: "false", input: {type: object, properties: {idempotency_key: {type: string}}}}
  slow: {target: shop, request: POST /slow, approve: "false"}
  rehearse: {target: draft, request: POST /rehearse, approve: "false"}
  secret: {target: shop, request: POST /secret, hidden: true}
`

// A rig is a server on a real store, with a target that notes each write.
type rig struct {
	*testing.T
	*server
	ops                      operator.Service
	url, run                 string
	agent, monitor, operator string
	reload                   func()
	load                     func(more string) // the contract, with more keys
	shutDown, release        func()            // release lets the tool slow answer

	mu     sync.Mutex
	writes []string
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRig(t *testing.T, o Options) *rig {
	dir, released := t.TempDir(), make(chan struct{})
	r := &rig{T: t, release: sync.OnceFunc(func() { close(released) })}
	far := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, q *http.Request) {
		if q.Method == http.MethodGet {
			fmt.Fprintf(w, `{"private":"observed %d"}`, strings.Count(r.sent(), "/checked")) // it changes, and never as expected
			return
		}
		body, _ := io.ReadAll(q.Body)
		r.mu.Lock()
		r.writes = append(r.writes, q.URL.Path+string(body))
		r.mu.Unlock()
		if q.URL.Path == "/slow" {
			<-released
		}
		fmt.Fprint(w, `{"ok": true}`)
	}))
	t.Cleanup(far.Close)
	file, s := filepath.Join(dir, "cordon.yaml"), must(store.OpenAt(filepath.Join(dir, "state"), pgtest.For(dir)))
	r.ok(os.WriteFile(file, fmt.Appendf(nil, shop, far.URL), 0o600))
	c, gates := must(contractfile.Load(file, dir)), must(gate.NewRegistry(s))
	g := toolcall.New(toolcall.Options{Store: s, Gates: gates, Service: "test", Granted: true, Notify: func(string) {}})
	r.reload = func() {
		r.ok(g.Load(c, c.Text(), func(t *contract.Target, _ toolcall.Owner) (target.Target, error) {
			return target.New(t, target.Options{}), nil
		}, true))
	}
	r.load = func(more string) {
		r.ok(os.WriteFile(file, append(fmt.Appendf(nil, shop, far.URL), more...), 0o600))
		c = must(contractfile.Load(file, dir))
		r.reload()
	}
	r.reload()
	g.Start()
	o.Site = &statedir.Dir{Home: filepath.Join(dir, "state"), Store: s}
	r.server, r.ops = newServer(g, nil, o), operator.Service{Store: s, By: "test"}
	r.run, r.agent = r.grant("ann", "")
	r.monitor, r.operator = must(r.ops.CreateToken("watch", store.Monitor, 0)), must(r.ops.CreateToken("boss", store.Operator, 0))
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- r.serve(ctx, l, maxConnections, time.Second) }()
	r.url, r.shutDown = "http://"+l.Addr().String(), sync.OnceFunc(func() { cancel(); r.ok(<-ended) })
	t.Cleanup(func() {
		r.release()
		http.DefaultClient.CloseIdleConnections()
		r.shutDown()
		g.Close()
		gates.Close()
		r.ok(s.Close())
	})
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

func (r *rig) grant(name, tenant string) (run, token string) {
	granted, token, err := r.ops.Grant(proof.Actor{Name: name, Tenant: tenant}, time.Hour, "")
	r.ok(err)
	return granted.ID, token
}

func (r *rig) session() *toolcall.Session {
	s, release, err := r.gateway.Session(r.run)
	r.ok(err)
	r.Cleanup(release)
	return s
}

func (r *rig) sent() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(r.writes, " ")
}

func (r *rig) received(want string) {
	r.Helper()
	if r.sent() != want {
		r.Fatalf("the target received %q, want %q", r.sent(), want)
	}
}

func (r *rig) eventually(holds func() bool) {
	r.Helper()
	for end := time.Now().Add(20 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			r.Fatal("still waiting")
		}
	}
}

func (r *rig) logged(code string, want int) {
	r.Helper()
	r.eventually(func() bool {
		n := 0
		r.ok(r.gateway.Store.Events(r.run, 0, func(e proof.Event, _ []byte) error {
			if e.Code == code {
				n++
			}
			return nil
		}))
		return n == want
	})
}

// review has a new reviewer answer the one action that waits.
func (r *rig) review(name, verdict string) {
	r.Helper()
	public, key, _ := ed25519.GenerateKey(nil)
	r.ok(r.ops.AddReviewer(store.Reviewer{Name: name, Key: proof.EncodeKey(public)}))
	var queue struct {
		Approvals []struct {
			Statement proof.Approval
			Review    json.RawMessage
		}
	}
	r.eventually(func() bool {
		r.ok(json.Unmarshal(r.do(r.operator, "GET /v1/approvals", "").body, &queue))
		return len(queue.Approvals) == 1
	})
	a := queue.Approvals[0].Statement
	if proof.Digest(queue.Approvals[0].Review) != a.Review {
		r.Error("the review is not the bytes that are signed for")
	}
	a.Reviewer, a.Key, a.Verdict = name, proof.EncodeKey(public), verdict
	r.do(r.operator, "POST /v1/approvals", string(must(proof.SignApproval(key, a)))).is(200)
}

type answer struct {
	*testing.T
	status int
	header http.Header
	body   []byte
}

func (r *rig) open(token, line, body string, headers ...string) *http.Response {
	method, path, _ := strings.Cut(line, " ")
	q := must(http.NewRequest(method, r.url+path, strings.NewReader(body)))
	if token != "" {
		q.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(headers); i += 2 {
		q.Header.Set(headers[i], headers[i+1])
	}
	q.Host = cmp.Or(q.Header.Get("Host"), q.Host)
	return must(http.DefaultClient.Do(q))
}

// do also holds every answer against the OpenAPI document.
func (r *rig) do(token, line, body string, headers ...string) answer {
	r.Helper()
	got := r.open(token, line, body, headers...)
	defer got.Body.Close()
	a := answer{r.T, got.StatusCode, got.Header, must(io.ReadAll(got.Body))}
	schema := schemaOf(got)
	for decoder := json.NewDecoder(bytes.NewReader(a.body)); decoder.More(); {
		var value any
		if err := decoder.Decode(&value); err != nil {
			r.Errorf("%s: %v: %s", line, err, a.body)
			break
		} else if err := schema.Validate(value); err != nil {
			r.Errorf("%s: %d %s: %v", line, a.status, a.body, err)
		}
	}
	return a
}

func dig(value any, path ...string) any {
	for _, name := range path {
		members, _ := value.(object)
		value = members[name]
	}
	return value
}

func document() (doc any) {
	return *must(&doc, json.Unmarshal([]byte(strings.ReplaceAll(openAPI, "#/components/schemas/", "#/$defs/")), &doc))
}

var described = sync.OnceValue(document)

func schemaOf(got *http.Response) *jsonschema.Resolved {
	doc := described()
	response := dig(doc, "components", "responses", "Refused")
	for _, r := range routes() {
		if _, ok := r.match(got.Request.URL.Path); ok && r.method == got.Request.Method {
			all := dig(doc, "paths", r.path, strings.ToLower(r.method), "responses")
			for _, name := range []string{"default", strconv.Itoa(got.StatusCode)} {
				if dig(all, name, "content") != nil {
					response = dig(all, name)
				}
			}
		}
	}
	var schema jsonschema.Schema
	body := dig(response, "content", got.Header.Get("Content-Type"), "schema")
	if body == nil {
		body = false
	}
	return must(must(&schema, json.Unmarshal(encode(object{"allOf": []any{body}, "$defs": dig(doc, "components", "schemas")}), &schema)).Resolve(nil))
}

func (a answer) is(status int, texts ...string) answer {
	a.Helper()
	for _, text := range append(texts, "") {
		if a.status != status || !strings.Contains(string(a.body), text) {
			a.Errorf("got %d %.400s, want %d with %q", a.status, a.body, status, texts)
			break
		}
	}
	return a
}

func (a answer) get(path ...string) string {
	var value any
	_ = json.Unmarshal(a.body, &value)
	return fmt.Sprint(dig(value, path...))
}

func (r *rig) propose(body string) answer {
	r.Helper()
	return r.do(r.agent, "POST /v1/actions", body)
}

func pay(n int, key string) string {
	return fmt.Sprintf(`{"tool":"pay","args":{"n":%d},"idempotency_key":%q}`, n, key)
}
