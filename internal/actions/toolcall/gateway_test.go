package toolcall

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

func TestAnotherContractsGatewayMixesNothingUp(t *testing.T) {
	r := newRig(t)
	run := r.grant("a", "t")
	r.call(run, refund("k", "p", 5))
	waits := r.call(run, refund("w", "q", 30))
	r.must(r.answer(waits, "local", proof.Approve))
	r.work.Wait()
	r.Service = "other"
	r.load("shop.test", "other.test")
	r.equal(summary(r.call(run, refund("k", "p", 5))), "rejected IDEMPOTENCY_CONFLICT")
	<-r.carryOn(waits, r.resume)
	r.equal(summary(r.settle(waits.ID)), waiting)
	r.load()
	<-r.carryOn(waits, r.resume)
	r.equal(r.shop.received(), "refund p 5; refund q 30")
}

func TestProductionTakesNoKeyThatTheAgentCouldRead(t *testing.T) {
	r := newRig(t, "environment: sandbox}", "environment: production}\nenvironments: [production]")
	r.reviewer("x", store.Reviewer{})
	a := r.call(r.grant("a", "t"), refund("k", "p", 30))
	r.equal(codeOf(r.answer(a, "local", proof.Approve))+summary(r.settle(a.ID)), "PRODUCTION_DENIED"+waiting)
	r.must(r.answer(a, "x", proof.Approve))
	r.equal(summary(r.settle(a.ID))+r.shop.received(), "verifiedrefund p 30")
}

func TestCreatingATenantKeepsKeysAndResettingEndsUndo(t *testing.T) {
	r := newRig(t)
	run := r.grant("a", "t")
	a := r.call(run, refund("k", "p", 5))
	_, err := r.ops.CreateTenant("t", nil, time.Hour)
	r.must(err)
	r.equal(r.call(run, refund("k", "p", 5)).ID, a.ID)
	_, err = r.ops.ResetTenant("t")
	r.must(errors.Join(err, r.ops.RequestUndo(a.ID, false)))
	r.equal(r.settle(a.ID).Undo.Code+" "+r.shop.received(), "CONFLICT refund p 5")
}

func TestConcurrentCalls(t *testing.T) {
	r := newRig(t)
	run := r.grant("a", "t")
	var callers sync.WaitGroup
	var mu sync.Mutex
	ids, states := map[string]bool{}, map[string]int{}
	for i := range 100 { // each of fifty calls twice, on two orders
		callers.Go(func() {
			a := r.call(run, refund(fmt.Sprint(i/2), fmt.Sprint(i/2%2), 7))
			mu.Lock()
			defer mu.Unlock()
			if a.Status != store.Rejected {
				ids[a.ID] = true
			} else {
				states[a.Code]++
			}
		})
	}
	callers.Wait()
	r.equal(fmt.Sprint(len(ids), states, r.shop.refunded["0"]+r.shop.refunded["1"]), "12 map[RUN_AMOUNT_LIMIT_EXCEEDED:76] 84")
	for id := range ids { // a write that did not wait its turn would be a mismatch
		r.equal(summary(r.settle(id)), "verified")
	}
}

func TestWhoMayApprove(t *testing.T) {
	r := newRig(t, "    cost:", "    approval: {reviewers: [finance, root], count: 2}\n    cost:",
		"environment: sandbox}", "environment: production}\nenvironments: [production]")
	finance := []string{"finance"}
	for name, who := range map[string]store.Reviewer{
		"Asker": {Groups: finance}, "outsider": {}, "elsewhere": {Groups: finance, Tenants: []string{"u"}}, "one": {Groups: finance}, "two": {Groups: finance, Tenants: []string{"t"}},
	} {
		r.reviewer(name, who)
	}
	r.keys["forger"] = r.keys["outsider"]
	a := r.call(r.grant("asker", "t"), refund("k", "p", 30))
	for _, step := range [][2]string{
		{"Asker", "POLICY_DENIED"}, {"outsider", "POLICY_DENIED"}, {"elsewhere", "POLICY_DENIED"}, {"forger", "UNAUTHENTICATED"},
		{"root", "POLICY_DENIED"}, {"one", ""}, {"one", "POLICY_DENIED"},
	} {
		r.equal(step[0]+codeOf(r.answer(a, step[0], proof.Approve)), step[0]+step[1])
		r.equal(summary(r.settle(a.ID))+r.shop.received(), waiting)
	}
	other := *a
	other.Digest = proof.Digest(nil)
	r.equal(codeOf(r.answer(&other, "two", proof.Approve)), "APPROVAL_STALE")
	r.must(r.answer(a, "two", proof.Approve))
	r.equal(summary(r.settle(a.ID)), "verified")
	r.equal(codeOf(r.answer(a, "two", proof.Approve)), "CONFLICT")
	r.equal(r.shop.received(), "refund p 30")
}

func TestApprovalIsForWhatWasShown(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*rig, *store.Action)
		want   string
	}{
		"nothing changes": {func(*rig, *store.Action) {}, "verified"},
		"another tool changes": {func(r *rig, _ *store.Action) {
			r.load("per_day: 150", "per_day: 151", "budgets:", "  ping: {target: shop, request: GET /}\nbudgets:")
		}, "verified"},
		"another order":       {func(r *rig, _ *store.Action) { r.shop.refunded["q"] = 1 }, "verified"},
		"the state":           {func(r *rig, _ *store.Action) { r.shop.refunded["p"] = 1 }, "rejected APPROVAL_STALE"},
		"the rules":           {func(r *rig, _ *store.Action) { r.load("<= 100", "<= 101") }, "rejected APPROVAL_STALE"},
		"the target":          {func(r *rig, _ *store.Action) { r.load("shop.test", "other.test") }, "rejected APPROVAL_STALE"},
		"the reviewer leaves": {func(r *rig, _ *store.Action) { r.must(r.ops.RemoveReviewer("x")) }, "rejected APPROVAL_STALE"},
		"it expires":          {func(r *rig, a *store.Action) { r.age(a.ID, 25*time.Hour) }, "expired EXPIRED"},
		"the target is down":  {func(r *rig, _ *store.Action) { r.shop.blind = true }, waiting},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.reviewer("x", store.Reviewer{})
			a := r.call(r.grant("a", "t"), refund("k", "p", 30))
			r.must(r.answer(a, "x", proof.Approve))
			r.work.Wait()
			c.change(r, a)
			r.equal(summary(r.settle(a.ID)), c.want)
			r.equal(r.shop.received() != "", c.want == "verified")
		})
	}
}

func TestRevokingCancelsACallInFlight(t *testing.T) {
	r := newRig(t)
	run, arrived, ended := r.grant("a", "t"), make(chan struct{}), make(chan *store.Action)
	r.shop.fault = func(ctx context.Context, _ func(int64)) (target.Answer, error) {
		close(arrived)
		<-ctx.Done()
		return target.Answer{}, ctx.Err()
	}
	go func() { ended <- r.call(run, refund("k", "p", 10)) }()
	<-arrived
	go func() { ended <- r.call(run, refund("queued", "p", 11)) }() // it waits for its turn
	r.must(r.ops.Revoke(run, ""))
	got := map[string]bool{summary(<-ended): true, summary(<-ended): true}
	r.equal(got, "map[rejected REVOKED:true unknown REVOKED:true]")
	r.equal(r.shop.received(), "refund p 10")
}

func TestUndoOnRequest(t *testing.T) {
	r := newRig(t, "after.refunded - before.refunded}", "args.cents}")
	run := r.grant("a", "t")
	first, second := r.call(run, refund("1", "p", 5)), r.call(run, refund("2", "p", 7))
	r.must(r.ops.Revoke(run, ""))
	r.must(r.ops.Pause(store.Pause{}))
	r.must(r.ops.RequestUndo(second.ID, false))
	r.equal(r.settle(second.ID).Undo.Code, "GLOBAL_KILL_SWITCH")
	_, _, err := r.ops.Resume(store.Pause{}, false)
	r.must(err)
	for _, a := range []*store.Action{second, first} {
		r.must(r.ops.RequestUndo(a.ID, false))
		r.equal(summary(r.settle(a.ID)), "rolled_back")
		r.equal(codeOf(r.ops.RequestUndo(a.ID, true)), "CONFLICT")
	}
	r.equal(r.shop.received(), "refund p 5; refund p 7; charge p 7; charge p 5")
}

func TestUndoDoesNotOverwriteLaterWrites(t *testing.T) {
	r := newRig(t)
	run := r.grant("a", "t")
	first := r.call(run, refund("1", "p", 5))
	r.call(run, refund("2", "p", 7))
	r.must(r.ops.RequestUndo(first.ID, false))
	a := r.settle(first.ID)
	r.equal(summary(a)+" "+a.Undo.Code+fmt.Sprint(r.shop.refunded), "verified CONFLICTmap[p:12]")
	r.must(r.ops.RequestUndo(first.ID, true))
	r.equal(summary(r.settle(first.ID))+fmt.Sprint(r.shop.refunded), "rolled_backmap[p:7]")
}

func TestTenantsAreApart(t *testing.T) {
	r := newRig(t)
	_, err := r.ops.CreateTenant("one", nil, time.Hour)
	r.must(err)
	one, two := r.grant("a", "one"), r.grant("a", "two")
	mine := r.call(one, refund("k", "p", 5))
	r.equal(summary(r.call(two, refund("k", "p", 6))), "verified")
	named := refund("k", "p", 5)
	named.Tenant = "one"
	r.equal(summary(r.call(two, named)), "rejected TENANT_MISMATCH")
	r.equal(r.call(one, named).ID, mine.ID)
	for run, want := range map[string]error{one: nil, r.grant("a", "one"): nil, two: store.ErrNoAction, r.grant("b", "one"): store.ErrNoAction} {
		s, release, _ := r.Session(run)
		_, err := s.Wait(t.Context(), mine.ID)
		release()
		r.equal(errors.Is(err, want), true)
	}
	_, err = r.ops.ResetTenant("one")
	r.must(err)
	r.equal(summary(r.call(one, refund("k", "p", 8))), "verified")
	_, err = r.ops.RenewTenant("one", time.Nanosecond)
	r.must(err)
	r.equal(summary(r.call(one, refund("late", "p", 1))), "rejected EXPIRED")
	r.settle(mine.ID)
	ended, _ := r.Store.Run(one)
	_, _, err = r.ops.Grant(proof.Actor{Name: "a", Tenant: "one"}, time.Hour, "")
	r.equal(string(ended.State)+codeOf(err), "finishedEXPIRED")
	r.equal(r.shop.received(), "refund p 5; refund p 6; refund p 8")
}

func TestSpendingLeavesTheDay(t *testing.T) {
	r := newRig(t)
	old, run := r.grant("a", "t"), r.grant("b", "t")
	r.must(r.Store.Atomically(func(tx *store.Tx) error { return tx.Spend(old, "t", "cents", 140, time.Now().Add(-23*time.Hour)) }))
	r.equal(summary(r.call(run, refund("1", "p", 11))), "rejected DAY_AMOUNT_LIMIT_EXCEEDED")
	r.equal(summary(r.call(run, refund("2", "p", 10))), "verified")
	for range 2 { // reading it again takes nothing off twice
		var day int64
		r.must(r.Store.Atomically(func(tx *store.Tx) (err error) {
			_, day, err = tx.Spent(run, "t", "cents", time.Now().Add(2*time.Hour))
			return err
		}))
		r.equal(day, 10)
	}
}

func TestQueueIsBoundedAndLogHoldsNoValues(t *testing.T) {
	r := newRig(t)
	run := r.grant("a", "t")
	for i := range gate.MaxPending {
		r.equal(summary(r.call(run, refund(fmt.Sprint("private-key", i), "private-order", 30))), waiting)
	}
	r.equal(summary(r.call(run, refund("more", "private-order", 30))), "rejected RATE_LIMITED")
	r.equal(summary(r.call(run, refund("small", "private-order", 3))), "verified")
	r.must(r.Store.RawEvents(run, 0, func(_ int64, raw []byte) error {
		r.equal(strings.Contains(string(raw), "private-"), false)
		return nil
	}))
}

func TestACallThatIsRefusedAlikeIsCounted(t *testing.T) {
	r := newRig(t)
	run, ids := r.grant("a", "t"), map[string]bool{}
	for range 130 {
		a := r.call(run, Request{Tool: "missing"})
		r.equal(summary(a), "rejected UNKNOWN_TOOL")
		ids[a.ID] = true
	}
	r.equal(len(ids), 100)
	r.equal(ids[r.call(run, Request{Tool: "missing", Args: map[string]any{"other": true}}).ID], false)
	counted := int64(0)
	for end := time.Now().Add(20 * time.Second); counted != 30 && time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		counted = 0
		r.must(r.Store.Events(run, 0, func(e proof.Event, _ []byte) error {
			if e.Kind == proof.KindRepeated {
				n, err := e.Detail["count"].(json.Number).Int64()
				counted += n
				return err
			}
			return nil
		}))
	}
	r.equal(counted, 30)
}
