package toolcall

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

var (
	refused  = target.Answer{Value: []byte("{}"), Refused: true, Status: 400, Message: "no"}
	broke    = target.Answer{Value: []byte("{}"), Doubtful: true, Status: 500, Message: "oops"}
	accepted = target.Answer{Value: []byte("{}"), Status: 202}
	errLost  = errors.New("connection reset")

	noExpect  = []string{"    expect:", "    #"}
	noObserve = []string{"    expect:", "    #", "    observe:", "    #", "    allow:", "    #", "after.refunded - before.refunded", "args.cents"}
	longLag   = []string{"lag: 30ms", "lag: 1m"}
)

func TestReadBackDecides(t *testing.T) {
	noUndo, isError := []string{"    undo:", "    #"}, target.Answer{Value: []byte("{}"), Refused: true, Vague: true, Message: "an error"}
	lags, ticks := func(s *shop) { s.behind = 3 }, func(s *shop) { s.clock = 1 }
	shows := func(page string) func(*shop) { return func(s *shop) { s.page = page } }
	const sent, undone = "refund p 10", "refund p 10; charge p 7"
	for name, c := range map[string]struct {
		edits        []string
		applies      int64
		answer       target.Answer
		err          error
		after        func(*shop)
		want, writes string
		spent        int64
	}{
		"as expected":                    {nil, 10, done, nil, nil, "verified", sent, 10},
		"done, though refused":           {nil, 10, refused, nil, nil, "unknown", sent, 10},
		"done, with no answer":           {nil, 10, done, errLost, nil, "verified", sent, 10},
		"done, and reads lag":            {longLag, 10, done, nil, lags, "verified", sent, 10},
		"done, refused, and reads lag":   {longLag, 10, refused, nil, lags, "unknown", sent, 10},
		"refused":                        {nil, 0, refused, nil, nil, "failed", sent, 0},
		"refused, and a clock moves":     {nil, 0, refused, nil, ticks, "failed", sent, 0},
		"refused, and another wrote":     {nil, 7, refused, nil, nil, "unknown", sent, 10},
		"refused, and was so already":    {[]string{"before.refunded + args.cents", "0"}, 0, refused, nil, nil, "failed", sent, 0},
		"no answer, and was so already":  {[]string{"before.refunded + args.cents", "0"}, 0, done, errLost, nil, "unknown", sent, 10},
		"confirmed, and was so already":  {[]string{"before.refunded + args.cents", "0"}, 0, done, nil, nil, "verified", sent, 10},
		"no answer, another wrote":       {nil, 7, done, errLost, nil, "unknown", sent, 10},
		"broke, and nothing changed":     {nil, 0, broke, nil, nil, "unknown", sent, 10},
		"no answer and no change":        {nil, 0, done, errLost, nil, "unknown", sent, 10},
		"not sent":                       {nil, 0, done, &target.NotSent{Err: errLost}, nil, "failed UNAVAILABLE", sent, 0},
		"wrong amount":                   {nil, 7, done, nil, nil, "rolled_back", undone, 10},
		"wrong amount, no undo":          {noUndo, 7, done, nil, nil, "mismatch", sent, 10},
		"says done, and is not":          {nil, 0, done, nil, nil, "unknown", sent, 10},
		"says done, only a clock moves":  {nil, 0, done, nil, ticks, "unknown", sent, 10},
		"the undo does nothing":          {nil, 7, done, nil, func(s *shop) { s.deaf = true }, "rollback_failed", undone, 10},
		"the undo is not allowed":        {[]string{"hidden: true", "hidden: true\n    allow: args.cents > 8"}, 7, done, nil, nil, "rollback_failed", sent, 10},
		"expect is past a limit":         {[]string{"expect: ", "expect: size(string(args.cents)" + strings.Repeat(`.replace("1", "1111111111")`, 9) + ") > 0 && "}, 10, done, nil, nil, "unknown", sent, 10},
		"cannot be read back":            {nil, 10, done, nil, func(s *shop) { s.blind = true }, "unknown", sent, 10},
		"done, though an error":          {nil, 10, isError, nil, nil, "verified", sent, 10},
		"reads give a page":              {nil, 0, done, nil, shows(`"<html>Back soon</html>"`), "unknown", sent, 10},
		"reads give a 404":               {nil, 0, done, nil, shows("null"), "unknown", sent, 10},
		"a page, and expect is guarded":  {[]string{"expect: ", "expect: has(after.refunded) && "}, 0, done, nil, shows(`{"error":"busy"}`), "unknown", sent, 10},
		"accepted, and done":             {nil, 10, accepted, nil, nil, "verified", sent, 10},
		"accepted, and another wrote":    {nil, 7, accepted, nil, nil, "unknown", sent, 10},
		"no expect, accepted, and done":  {noExpect, 10, accepted, nil, nil, "executed", sent, 10},
		"no expect, accepted":            {noExpect, 0, accepted, nil, nil, "unknown", sent, 10},
		"no expect":                      {noExpect, 7, done, nil, nil, "executed", sent, 10},
		"no expect, no answer":           {noExpect, 10, done, errLost, nil, "unknown", sent, 10},
		"no expect, refused":             {noExpect, 0, isError, nil, nil, "failed", sent, 0},
		"no expect, refused, it changed": {noExpect, 10, refused, nil, nil, "unknown", sent, 10},
		"no observe, refused":            {noObserve, 0, refused, nil, nil, "failed", sent, 0},
		"no observe, a tool's error":     {noObserve, 10, isError, nil, nil, "unknown", sent, 10},
		"a tool's error, and no cost":    {append([]string{"    cost:", "    #", "  cents: {per", "  actions: {per"}, noObserve...), 0, isError, nil, nil, "failed", sent, 0},
		"shadow":                         {[]string{"environment: sandbox", "environment: sandbox, mode: shadow"}, 10, done, nil, nil, "shadowed", "", 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, c.edits...)
			r.shop.fault = func(_ context.Context, do func(int64)) (target.Answer, error) {
				do(c.applies)
				if c.after != nil {
					r.shop.set(func() { c.after(r.shop) })
				}
				return c.answer, c.err
			}
			run := r.grant("a", "t")
			r.equal(summary(r.call(run, refund("k", "p", 10))), c.want)
			r.equal(r.shop.received(), c.writes)
			r.equal(fmt.Sprint(r.spent(run, "t")), fmt.Sprint(c.spent, c.spent))
		})
	}
}

// lose sends a refund of which nothing is heard, and lets time pass.
func (r *rig) lose(run, order string, cents int64) *store.Action {
	r.shop.next(0, done, errLost)
	a := r.call(run, refund("lost", order, cents))
	r.equal(summary(a), "unknown")
	r.age(a.ID, 48*time.Hour)
	return a
}

func TestUnknownIsSettledOnlyByWhatIsSeen(t *testing.T) {
	for name, c := range map[string]struct {
		lands int64
		want  string
	}{"it lands late": {10, "verified"}, "it never lands": {0, "unknown"}, "something else lands": {3, "unknown"}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "environment: sandbox", "environment: sandbox, timeout: 1ms")
			run := r.grant("a", "t")
			a := r.lose(run, "p", 10)
			r.equal(summary(r.settle(a.ID)), "unknown")
			r.age(a.ID, 48*time.Hour)
			r.shop.refunded["p"] = c.lands
			r.equal(summary(r.settle(a.ID)), c.want)
			r.equal(r.call(run, refund("lost", "p", 10)).ID, a.ID)
			r.equal(r.shop.received()+fmt.Sprint(r.spent(run, "t")), "refund p 1010 10")
			_, err := r.ops.Settle(a.ID, false, "looked")
			r.equal(err == nil, c.want == "unknown")
			if err == nil {
				r.equal(fmt.Sprint(r.spent(run, "t")), "0 0")
			}
		})
	}
}

func TestUnknownBlocksItsResource(t *testing.T) {
	for name, edits := range map[string][]string{"observed": nil, "with no expect": noExpect, "unobserved": noObserve} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			edits = append([]string{"hidden: true", `approve: "false"`}, edits...)
			r := newRig(t, edits...)
			run, other := r.grant("a", "t"), r.grant("b", "u")
			late := r.lose(run, "p", 20)
			r.stop()
			r.start(edits...)
			r.Service = "another contract"
			charge := Request{Tool: "charge", Key: "c", Args: map[string]any{"id": "p", "cents": int64(1)}}
			for _, request := range []Request{refund("2", "p", 5), refund("asks", "p", 30), charge} {
				blocked := r.call(other, request)
				r.equal(summary(blocked)+" "+blocked.BlockedBy, "rejected UNAVAILABLE "+late.ID)
				r.equal(strings.Contains(blocked.Message, late.ID) && strings.Contains(blocked.Fix, "cordon settle "+late.ID), true)
			}
			r.call(other, refund("3", "q", 5))
			_, err := r.ops.Settle(late.ID, false, "")
			r.must(err)
			r.call(other, refund("2", "p", 5))
			r.equal(r.shop.received(), "refund p 20; refund q 5; refund p 5")
		})
	}
}

func TestWriteIsJudgedOnWhatTheUnknownOneDid(t *testing.T) {
	r := newRig(t, "<= 100", "<= 30")
	run := r.grant("a", "t")
	late := r.lose(run, "p", 20)
	r.shop.refunded["p"] = 20
	r.must(r.ops.Pause(store.Pause{}))
	r.equal(summary(r.settle(late.ID)), "unknown") // not even a read is sent in a pause
	_, _, err := r.ops.Resume(store.Pause{}, false)
	r.must(err)
	r.age(late.ID, time.Hour)
	r.equal(summary(r.settle(late.ID)), "verified")
	r.equal(summary(r.call(run, refund("2", "p", 20))), "rejected POLICY_DENIED")
	r.equal(summary(r.call(run, refund("2", "p", 10))), "verified")
}

func TestApprovedWriteWaitsForAnUnknownOne(t *testing.T) {
	for name, edits := range map[string][]string{"observed": nil, "unobserved": noObserve} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, edits...)
			run := r.grant("a", "t")
			asks := r.call(run, refund("asks", "p", 30))
			late := r.lose(run, "p", 10)
			r.must(r.answer(asks, "local", proof.Approve))
			a := r.settle(asks.ID)
			r.equal(summary(a)+" "+a.BlockedBy+" "+r.shop.received(), waiting+" "+late.ID+" refund p 10")
			_, err := r.ops.Settle(late.ID, false, "")
			r.must(err)
			r.equal(r.settle(asks.ID).BlockedBy+r.shop.received(), "refund p 10; refund p 30")
		})
	}
}

func TestWriteIsNotJudgedOnAReadFromBeforeTheLast(t *testing.T) {
	longtest.Mark(t)
	charge := Request{Tool: "charge", Key: "c", Args: map[string]any{"id": "p", "cents": int64(-20)}}
	for name, c := range map[string]struct {
		edits []string
		first func(r *rig, run string)
	}{
		"verified":   {nil, func(r *rig, run string) { r.call(run, refund("1", "p", 20)) }},
		"no expect":  {noExpect, func(r *rig, run string) { r.shop.behind = 2; r.call(run, refund("1", "p", 20)) }},
		"unobserved": {[]string{"hidden: true", unasked}, func(r *rig, run string) { r.call(run, charge) }},
		"settled by a person": {noExpect, func(r *rig, run string) {
			late := r.lose(run, "p", 20)
			r.shop.refunded["p"] = 20
			_, err := r.ops.Settle(late.ID, true, "")
			r.must(err)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, append([]string{"<= 100", "<= 30", "lag: 30ms", "lag: 2s"}, c.edits...)...)
			run := r.grant("a", "t")
			c.first(r, run)
			r.shop.behind = 1
			r.equal(summary(r.call(run, refund("2", "p", 20)))+fmt.Sprint(r.shop.refunded), "rejected POLICY_DENIEDmap[p:20]")
		})
	}
}

func TestReadFromBeforeAnEarlierWriteShowsNothingOfThisOne(t *testing.T) {
	r := newRig(t, append([]string{"<= 100", "<= 30", "lag: 30ms", "lag: 2s"}, noExpect...)...)
	run := r.grant("a", "t")
	r.call(run, refund("1", "p", 15))
	r.shop.fault = func(_ context.Context, do func(int64)) (target.Answer, error) {
		do(15)
		r.shop.set(func() { r.shop.stale["p"], r.shop.behind = 0, 2 })
		return done, nil
	}
	r.call(run, refund("2", "p", 15))
	r.equal(summary(r.call(run, refund("3", "p", 15)))+fmt.Sprint(r.shop.refunded), "rejected POLICY_DENIEDmap[p:30]")
}

func TestWritesThatAreSeenDoNotWaitOutTheLag(t *testing.T) {
	r := newRig(t, longLag...)
	r.shop.clock = 1
	run := r.grant("a", "t")
	for _, key := range []string{"1", "2", "3"} {
		r.equal(summary(r.call(run, refund(key, "p", 5))), "verified")
	}
	r.equal(r.shop.clock, 7) // one read before each, and one after
}

func TestAcceptedWriteIsSeenLater(t *testing.T) {
	r := newRig(t, noExpect...)
	r.shop.next(0, accepted, nil)
	a := r.call(r.grant("a", "t"), refund("k", "p", 10))
	r.shop.refunded["p"] = 10
	r.age(a.ID, time.Hour)
	r.equal(summary(a)+" "+summary(r.settle(a.ID)), "unknown executed")
}

func TestResourceDoesNotDependOnItsSpelling(t *testing.T) {
	r := newRig(t)
	run := r.grant("a", "t")
	late := r.lose(run, "7", 10)
	r.load("http://shop.test", "http://SHOP.test:80/", "POST /orders/{id}/charge", "POST /orders/{order}/charge",
		"hidden: true", unasked, "{id: {type: string}, cents: {type: integer}}}", "{id: {}, order: {}, cents: {}}}")
	r.equal(r.call(run, refund("2", "7", 5)).BlockedBy, late.ID)
	r.equal(r.call(run, Request{Tool: "charge", Key: "3", Args: map[string]any{"order": int64(7)}}).BlockedBy, late.ID)
	r.equal(summary(r.call(run, Request{Tool: "charge", Key: "3", Args: map[string]any{"order": int64(8)}})), "executed")
}

func TestUndoThatLandsLate(t *testing.T) {
	for name, land := range map[string]func(*rig, string){
		"it is seen": func(r *rig, _ string) { r.shop.refunded["p"] = 0 },
		"a person finds it": func(r *rig, undo string) {
			_, err := r.ops.Settle(undo, true, "")
			r.must(err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			run := r.grant("a", "t")
			r.shop.deaf = true
			r.shop.next(7, done, nil)
			a := r.call(run, refund("k", "p", 10))
			r.age(a.UndoneBy, time.Hour)
			r.equal(summary(a)+" "+summary(r.settle(a.UndoneBy)), "rollback_failed unknown")
			r.equal(r.call(run, refund("2", "p", 1)).BlockedBy, a.UndoneBy)
			r.must(r.ops.RequestUndo(a.ID, true))
			r.equal(r.settle(a.ID).Undo.Code, "UNAVAILABLE")
			r.age(a.UndoneBy, time.Hour)
			land(r, a.UndoneBy)
			r.equal(summary(r.settle(a.ID))+" "+r.shop.received(), "rolled_back refund p 10; charge p 7")
		})
	}
}

func TestUndoOnRequestNeedsAChange(t *testing.T) {
	r := newRig(t, "after.refunded - before.refunded}", "args.cents}")
	run := r.grant("a", "t")
	a := r.call(run, refund("k", "p", 5))
	r.shop.refunded["p"] = 0 // somebody has put it right by hand
	r.must(r.ops.RequestUndo(a.ID, false))
	r.equal(r.settle(a.ID).Undo.Code+" "+r.shop.received(), "CONFLICT refund p 5")
	r.shop.refunded["p"] = 5
	late := r.lose(run, "p", 1)
	r.must(r.ops.RequestUndo(a.ID, true))
	r.equal(strings.Contains(r.settle(a.ID).Undo.Message, late.ID), true)
	_, err := r.ops.Settle(late.ID, false, "")
	r.must(errors.Join(err, r.ops.RequestUndo(a.ID, false)))
	r.equal(summary(r.settle(a.ID))+" "+r.shop.received(), "rolled_back refund p 5; refund p 1; charge p 5")
}
