package toolcall

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/store"
)

func keyless(order string, cents int64) Request {
	r := refund("", order, cents)
	r.Keyless = true
	return r
}

func TestWriteWithoutAKeyIsARetryOnlyIfNothingCameBetween(t *testing.T) {
	for name, c := range map[string]struct {
		edits   []string
		between func(r *rig, run string, first *store.Action)
		retry   bool
	}{
		"nothing":       {nil, func(*rig, string, *store.Action) {}, true},
		"nine minutes":  {nil, func(r *rig, _ string, a *store.Action) { r.age(a.ID, 9*time.Minute) }, true},
		"eleven":        {nil, func(r *rig, _ string, a *store.Action) { r.age(a.ID, 11*time.Minute) }, false},
		"another write": {nil, func(r *rig, run string, _ *store.Action) { r.call(run, keyless("q", 1)) }, false},
		"one with a key, and a restart": {nil, func(r *rig, run string, _ *store.Action) {
			r.call(run, refund("k", "q", 1))
			r.stop()
			r.start()
		}, false},
		"one that the target refused": {nil, func(r *rig, run string, _ *store.Action) {
			r.shop.next(0, refused, nil)
			r.call(run, keyless("q", 1))
		}, false},
		"one that was not sent": {nil, func(r *rig, run string, _ *store.Action) {
			r.shop.next(0, done, &target.NotSent{Err: errLost})
			r.call(run, keyless("q", 1))
		}, true},
		"one that was denied": {nil, func(r *rig, run string, _ *store.Action) { r.call(run, keyless("q", 101)) }, true},
		"one that waits":      {nil, func(r *rig, run string, _ *store.Action) { r.call(run, keyless("q", 30)) }, true},
		"another caller's":    {nil, func(r *rig, _ string, _ *store.Action) { r.call(r.grant("b", "t"), keyless("q", 1)) }, true},
		"a read": {nil, func(r *rig, run string, _ *store.Action) {
			r.equal(summary(r.call(run, Request{Tool: "get", Keyless: true, Args: map[string]any{"id": "p"}})), "executed")
		}, true},
		"nothing, and repeats are meant": {[]string{"    cost:", "    repeats: true\n    cost:"}, func(*rig, string, *store.Action) {}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, c.edits...)
			run := r.grant("a", "t")
			first := r.call(run, keyless("p", 5))
			c.between(r, run, first)
			second := r.call(run, keyless("p", 5))
			r.equal(fmt.Sprint(second.ID == first.ID, r.shop.refunded["p"] == 5, summary(second)), fmt.Sprint(c.retry, c.retry, "verified"))
			r.equal(r.call(run, keyless("p", 5)).ID == second.ID, c.edits == nil)
		})
	}
}

func TestWriteNeedsAKeyWhereItsProtocolHasOne(t *testing.T) {
	r := newRig(t, "    cost:", "    repeats: true\n    cost:")
	run := r.grant("a", "t")
	r.equal(summary(r.call(run, refund("", "p", 5))), "rejected IDEMPOTENCY_REQUIRED")
	r.equal(r.call(run, refund("k", "p", 5)).ID, r.call(run, refund("k", "p", 5)).ID)
	r.equal(r.shop.received(), "refund p 5")
}

func TestRepeatWithoutAKeyGoesByHowTheFirstEnded(t *testing.T) {
	r := newRig(t)
	run := r.grant("a", "t")
	r.shop.next(0, refused, nil)
	r.equal(summary(r.call(run, keyless("p", 5)))+" "+summary(r.call(run, keyless("p", 5))), "failed verified")
	r.shop.next(0, done, errLost)
	lost, waits := r.call(run, keyless("q", 5)), r.call(run, keyless("r", 30))
	r.call(run, keyless("s", 1))
	r.equal(r.call(run, keyless("q", 5)).ID+r.call(run, keyless("r", 30)).ID, lost.ID+waits.ID)
}

func TestRepeatOvertakesAWriteThatStillRuns(t *testing.T) {
	r := newRig(t, noObserve...)
	run, arrived, answer, ended := r.grant("a", "t"), make(chan struct{}), make(chan struct{}), make(chan *store.Action)
	r.shop.fault = func(context.Context, func(int64)) (target.Answer, error) {
		close(arrived)
		<-answer
		return done, nil
	}
	go func() { ended <- r.call(run, keyless("p", 5)) }()
	<-arrived
	r.equal(summary(r.call(run, keyless("p", 5))), "running")
	r.call(run, keyless("p", 6))
	again := r.call(run, keyless("p", 5))
	close(answer)
	first := <-ended
	r.equal(summary(r.settle(first.ID))+" "+r.shop.received(), "executed refund p 5; refund p 6; refund p 5")
	r.equal(r.call(run, keyless("p", 5)).ID, again.ID)
}
