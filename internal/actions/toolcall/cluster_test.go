package toolcall

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
	"github.com/cordon-run/cordon/internal/store/pgtest"
)

// payTool observes nothing, so that only the store's own locks keep its calls apart.
const payTool = `  pay:
    target: shop
    request: POST /payments/{id}
    input: {type: object, properties: {id: {type: string}, cents: {type: integer}}}
    approve: args.cents == 7
    cost: {cents: args.cents}
budgets:
  cents: {per_run: 100, per_day: 150}
`

func pay(key string, cents int64) Request {
	return Request{Tool: "pay", Key: key, Args: map[string]any{"id": key, "cents": cents}}
}

// A cluster is gateways that share a shop and a database. That is slow to reach, so their transactions overlap.
type cluster []*rig

func newCluster(t *testing.T, location string) (c cluster) {
	shared := &shop{refunded: map[string]int64{}}
	_, budgets, _ := strings.Cut(shopContract, "budgets:")
	for range 3 {
		r := &rig{t: t, dir: t.TempDir(), location: location, shop: shared, keys: map[string]crypto.Signer{}}
		r.must(errors.Join(os.Mkdir(r.dir+"/state", 0o700), os.WriteFile(r.dir+"/state/host.key", proof.MarshalPrivateKey(proof.Seed{1}), 0o600)))
		r.start("budgets:"+budgets, payTool)
		t.Cleanup(r.stop)
		c = append(c, r)
	}
	return c
}

// race has each gateway make one call at the same moment, and returns what came of them, in order.
func (c cluster) race(run func() string, request func(i int) Request) (summaries, ids []string) {
	summaries, ids = make([]string, len(c)), make([]string, len(c))
	start := make(chan struct{})
	var all sync.WaitGroup
	for i, r := range c {
		s, release, err := r.Session(run())
		r.must(err)
		defer release()
		r.must(s.NoteContract())
		all.Go(func() {
			<-start
			if a, _, err := s.Call(context.Background(), request(i)); err != nil {
				summaries[i] = err.Error()
			} else {
				summaries[i], ids[i] = summary(a), a.ID
			}
		})
	}
	close(start)
	all.Wait()
	slices.Sort(summaries)
	return summaries, ids
}

func (c cluster) sent(key string) int { return strings.Count(c[0].shop.received(), "pay "+key) }

func TestGatewaysOnOneDatabase(t *testing.T) {
	if pgtest.Active() {
		t.Skip("has run already")
	}
	t.Parallel()
	c := newCluster(t, pgtest.New(t).SlowRelay(t, time.Millisecond).URL)
	for _, part := range []struct {
		name string
		test func()
	}{{"budgets", c.testBudgets}, {"keys", c.testKeys}, {"approvals", c.testApprovals}, {"pause", c.testPause}} {
		t.Run(part.name, func(t *testing.T) {
			for _, r := range c {
				r.t = t
			}
			part.test()
		})
	}
	for _, r := range c {
		r.t = t
	}
}

func (c cluster) testBudgets() {
	r := c[0]
	onlyOne := func(code string) []string { return []string{"executed", "rejected " + code, "rejected " + code} }
	got, _ := c.race(func() string { return r.grant("ann", "day") }, func(i int) Request { return pay(fmt.Sprint("day", i), 80) })
	r.equal([]any{got, c.sent("day")}, []any{onlyOne("DAY_AMOUNT_LIMIT_EXCEEDED"), 1})

	parent := r.grant("ann", "family")
	child := func() string {
		run := store.Run{ID: store.NewRunID(), Kind: store.Grant, State: store.Granted, Parent: parent, Actor: "ann", Tenant: "family", Workspace: "/w"}
		_, err := r.Store.CreateRun(run)
		r.must(err)
		return run.ID
	}
	got, _ = c.race(child, func(i int) Request { return pay(fmt.Sprint("family", i), 60) })
	byRun, _ := r.spent(parent, "family")
	r.equal([]any{got, c.sent("family"), byRun}, []any{onlyOne("RUN_AMOUNT_LIMIT_EXCEEDED"), 1, 60})
}

func (c cluster) testKeys() {
	got, ids := c.race(func() string { return c[0].grant("ann", "keys") }, func(int) Request { return pay("once", 1) })
	c[0].equal([]any{slices.Contains(got, "executed"), len(slices.Compact(ids)), c.sent("once")}, []any{true, 1, 1})
}

func (c cluster) testApprovals() {
	r := c[0]
	r.reviewer("bob", store.Reviewer{})
	run := r.grant("ann", "asks")
	a := r.call(run, pay("asked", 7))
	r.must(r.answer(a, "bob", proof.Approve))
	var all sync.WaitGroup
	for _, r := range c {
		all.Go(func() { _, _ = r.tend(); r.work.Wait() })
	}
	all.Wait()
	byRun, _ := r.spent(run, "asks")
	r.equal([]any{summary(r.settle(a.ID)), c.sent("asked"), byRun}, []any{"executed", 1, 7})
}

// testPause has every gateway write for every run, and follows the feed meanwhile.
func (c cluster) testPause() {
	r := c[0]
	runs := []string{r.grant("ann", "p"), r.grant("ann", "q"), r.grant("ann", "r")}
	ctx, stop := context.WithCancel(context.Background())
	var all sync.WaitGroup
	defer all.Wait()
	defer stop()
	for i := range len(c) * len(runs) {
		s, release, err := c[i%len(c)].Session(runs[i/len(c)])
		r.must(err)
		all.Go(func() {
			defer release()
			for n := 0; ctx.Err() == nil; n++ {
				_, _, _ = s.Call(ctx, pay(fmt.Sprint("load", i, "-", n), 0))
			}
		})
	}
	log := c[2].Store.Log(runs[0]) // as a sandbox's connections are recorded, with no tenant's lock
	all.Go(func() {
		for ctx.Err() == nil && log.Commit(proof.Event{Kind: "note"}) == nil {
		}
	})
	var cursor store.Cursor
	seen, paused, admitted := map[string]int64{}, map[string]bool{}, 0
	follow := func() bool {
		page, err := c[1].Store.Feed(cursor)
		r.must(err)
		for _, stored := range page {
			var e proof.Event
			r.must(e.UnmarshalJSON(stored.Raw))
			cursor, seen[stored.Log] = stored.Cursor, seen[stored.Log]+1
			r.equal(e.Seq, seen[stored.Log])
			paused[stored.Log] = paused[stored.Log] || e.Kind == proof.KindPause
			if e.Outcome == gate.Admitted {
				r.equal(paused[stored.Log], false)
				admitted++
			}
		}
		return len(page) > 0
	}
	for deadline := time.Now().Add(30 * time.Second); admitted < 20; follow() {
		r.equal(time.Now().Before(deadline), true)
	}
	r.must(r.ops.Pause(store.Pause{}))
	sent := c.sent("load")
	stop()
	all.Wait()
	r.equal([]any{c.sent("load"), log.Err()}, []any{sent, nil})
	for _, run := range runs {
		r.must(errors.Join(r.Store.Log(run).Close(nil), c[2].Store.Verify(run), c[2].Store.Verify(store.SiteLog)))
		for follow() {
		}
		size, err := r.Store.LogSize(run)
		r.equal([]any{seen[run], paused[run], err}, []any{size, true, nil})
	}
}
