package toolcall

import (
	"cmp"
	"context"
	"crypto"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/store"
	"github.com/cordon-run/cordon/internal/store/pgtest"
)

const shopContract = `version: 1
targets:
  shop: {http: {url: "http://shop.test"}, lag: 30ms, environment: sandbox}
tools:
  get:
    target: shop
    effect: read
    request: GET /orders/{id}
    input: {type: object, properties: {id: {type: string}}, required: [id]}
  refund:
    target: shop
    request: POST /orders/{id}/refund
    input: {type: object, properties: {id: {type: string}, cents: {type: integer}}, required: [id, cents]}
    observe: {tool: get, args: '{"id": args.id}'}
    allow: args.cents <= 100 - before.refunded
    approve: args.cents > 20
    cost: {cents: args.cents}
    expect: after.refunded == before.refunded + args.cents
    undo: {tool: charge, args: '{"id": args.id, "cents": after.refunded - before.refunded}'}
  charge:
    target: shop
    hidden: true
    request: POST /orders/{id}/charge
    input: {type: object, properties: {id: {type: string}, cents: {type: integer}}}
budgets:
  cents: {per_action: 40, per_run: 90, per_day: 150}
`

// A shop is a target that keeps its own record.
type shop struct {
	mu       sync.Mutex
	refunded map[string]int64
	writes   []string
	// fault, if set, stands in for the next refund. do carries one out.
	fault func(ctx context.Context, do func(cents int64)) (target.Answer, error)
	blind bool // reads fail
	deaf  bool // charges are ignored
	// behind is how many more reads show each order as it was before its last write.
	behind int
	stale  map[string]int64
	page   string // what reads give instead, if it is set
	clock  int    // a field of the state that moves by itself, if it is not 0
}

func (s *shop) Tools(context.Context, time.Time) (map[string]target.Definition, error) {
	return nil, nil
}
func (s *shop) Close() {}

func (s *shop) Call(ctx context.Context, c target.Call) (target.Answer, error) {
	if c.Proceed != nil {
		if err := c.Proceed(); err != nil {
			return target.Answer{}, &target.NotSent{Err: err}
		}
	}
	id, _ := c.Values["id"].(string)
	cents, _ := c.Values["cents"].(int64)
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.Tool.Read && s.blind {
		return target.Answer{}, errors.New("no answer")
	} else if c.Tool.Read {
		return s.read(id), nil
	}
	s.stale = map[string]int64{id: s.refunded[id]}
	s.writes = append(s.writes, fmt.Sprint(c.Tool.Name, " ", id, " ", cents))
	switch fault := s.fault; {
	case c.Tool.Name == "charge" && s.deaf:
	case c.Tool.Name == "charge":
		s.refunded[id] -= cents
	case fault != nil:
		s.fault = nil
		s.mu.Unlock()
		defer s.mu.Lock()
		return fault(ctx, func(cents int64) { s.set(func() { s.refunded[id] += cents }) })
	default:
		s.refunded[id] += cents
	}
	return done, nil
}

func (s *shop) read(id string) target.Answer {
	shown := s.refunded[id]
	if old, written := s.stale[id]; written && s.behind > 0 {
		shown, s.behind = old, s.behind-1
	}
	if s.page != "" {
		return target.Answer{Value: json.RawMessage(s.page)}
	} else if s.clock == 0 {
		return target.Answer{Value: fmt.Appendf(nil, `{"refunded":%d}`, shown)}
	}
	s.clock++
	return target.Answer{Value: fmt.Appendf(nil, `{"refunded":%d,"now":%d}`, shown, s.clock)}
}

// next has the next refund apply an amount, and then answer.
func (s *shop) next(applies int64, answer target.Answer, err error) {
	s.set(func() {
		s.fault = func(_ context.Context, do func(int64)) (target.Answer, error) {
			do(applies)
			return answer, err
		}
	})
}

var done = target.Answer{Value: json.RawMessage(`"done"`)}

func (s *shop) set(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *shop) received() (all string) {
	s.set(func() { all = strings.Join(s.writes, "; ") })
	return all
}

type tester interface {
	Helper()
	Fatalf(string, ...any)
	Cleanup(func())
}

// A rig is a gateway on a real store. Nothing is carried on unless a test tends it.
type rig struct {
	*Gateway
	t        tester
	dir      string
	location string // of its store, if a test chose one
	shop     *shop
	ops      operator.Service
	keys     map[string]crypto.Signer
}

func newRig(t tester, edits ...string) *rig { return newRigAt(t, "", edits...) }

func newRigAt(t tester, location string, edits ...string) *rig {
	dir, err := os.MkdirTemp("", "rig")
	r := &rig{t: t, dir: dir, location: location, shop: &shop{refunded: map[string]int64{}}, keys: map[string]crypto.Signer{}}
	r.must(err)
	t.Cleanup(func() {
		r.stop()
		os.RemoveAll(dir)
	})
	r.start(edits...)
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("%v", err)
	}
}

func (r *rig) start(edits ...string) {
	s, err := store.OpenAt(filepath.Join(r.dir, "state"), cmp.Or(r.location, pgtest.For(r.dir)))
	r.must(err)
	gates, err := gate.NewRegistry(s)
	r.must(err)
	r.Gateway, r.ops = New(Options{Store: s, Gates: gates, Service: "shop", Granted: true, Notify: func(string) {}}), operator.Service{Store: s, By: "op"}
	r.load(edits...)
}

func (r *rig) load(edits ...string) {
	path := filepath.Join(r.dir, "cordon.yaml")
	r.must(os.WriteFile(path, []byte(strings.NewReplacer(edits...).Replace(shopContract)), 0o600))
	c, err := contractfile.Load(path, r.dir)
	r.must(err)
	r.must(r.Load(c, c.Text(), func(*contract.Target, Owner) (target.Target, error) { return r.shop, nil }, true))
}

func (r *rig) stop() {
	r.Close()
	r.Gates.Close()
	r.must(r.Store.Close())
}

func (r *rig) grant(actor, tenant string) string {
	run, _, err := r.ops.Grant(proof.Actor{Name: actor, Tenant: tenant}, time.Hour, "/w")
	r.must(err)
	return run.ID
}

func (r *rig) call(run string, request Request) *store.Action {
	r.t.Helper()
	s, release, err := r.Session(run)
	r.must(err)
	defer release()
	a, _, err := s.Call(context.Background(), request)
	r.must(err)
	return a
}

func refund(key, order string, cents int64) Request {
	return Request{Tool: "refund", Key: key, Args: map[string]any{"id": order, "cents": cents}}
}

func (r *rig) reviewer(name string, who store.Reviewer) {
	public, key, _ := ed25519.GenerateKey(nil)
	who.Name, who.Key, r.keys[name] = name, proof.EncodeKey(public), key
	r.must(r.ops.AddReviewer(who))
}

// answer signs with the local key unless the reviewer is registered.
func (r *rig) answer(a *store.Action, reviewer, verdict string) error {
	key := r.keys[reviewer]
	if key == nil {
		key, _ = r.Store.ReviewerKey()
	}
	statement := gate.Question(a)
	statement.Reviewer, statement.Verdict = reviewer, verdict
	envelope, err := proof.SignApproval(key, statement)
	r.must(err)
	_, err = gate.Answer(r.Store, envelope, false)
	return err
}

// settle does what is due, and returns an action as that leaves it.
func (r *rig) settle(id string) *store.Action {
	r.t.Helper()
	_, err := r.tend()
	r.must(err)
	r.work.Wait()
	a, err := r.Store.Action(id)
	r.must(err)
	return a
}

// age moves an action into the past.
func (r *rig) age(id string, by time.Duration) {
	r.must(r.Store.Atomically(func(tx *store.Tx) error {
		a, err := tx.Action(id)
		if err != nil {
			return err
		}
		for _, at := range []*time.Time{&a.Ended, &a.Recheck, &a.Expires} {
			if !at.IsZero() {
				*at = at.Add(-by)
			}
		}
		return tx.Save(a)
	}))
}

func (r *rig) spent(run, tenant string) (byRun, byDay int64) {
	r.must(r.Store.View(func(tx *store.Tx) (err error) {
		byRun, byDay, err = tx.Spent(run, tenant, "cents", time.Now())
		return err
	}))
	return byRun, byDay
}

func summary(a *store.Action) string { return strings.TrimSpace(string(a.Status) + " " + a.Code) }

func codeOf(err error) string {
	if refusal, ok := errors.AsType[*gate.Refusal](err); ok {
		return string(refusal.Decision.Code)
	} else if err != nil {
		return err.Error()
	}
	return ""
}

func (r *rig) equal(got, want any) {
	r.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.t.Fatalf("got %q, want %q", fmt.Sprint(got), fmt.Sprint(want))
	}
}
