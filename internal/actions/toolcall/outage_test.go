package toolcall

import (
	"context"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
	"github.com/cordon-run/cordon/internal/store/pgtest"
)

func TestSuiteOnPostgreSQL(t *testing.T) {
	longtest.Mark(t)
	t.Parallel()
	pgtest.Rerun(t, "-test.skip=^TestOutage|WidenReach", "-rapid.checks=10")
}

// becomes waits for the run's one action.
func (r *rig) becomes(run, want string) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if all, err := r.Store.Actions(run, "", 2); len(all) == 1 && summary(all[0]) == want {
			return
		} else if time.Now().After(deadline) {
			r.t.Fatalf("want one action that is %s: %+v, %v", want, all, err)
		}
	}
}

func (r *rig) outcomes(run string) (all []string) {
	r.must(r.Store.Events(run, 0, func(e proof.Event, _ []byte) error {
		if e.Outcome != "" {
			all = append(all, e.Outcome)
		}
		return nil
	}))
	return all
}

func TestOutageKeepsWhatWasLearned(t *testing.T) {
	t.Parallel()
	server := pgtest.New(t)
	r := newRigAt(t, server.URL())
	run := r.grant("ann", "t")
	r.shop.fault = func(_ context.Context, do func(int64)) (target.Answer, error) {
		do(5)
		server.Crash()
		return done, nil
	}
	r.equal(summary(r.call(run, refund("k", "a", 5))), "unknown")
	s, release, err := r.Session(run)
	r.must(err)
	defer release()
	_, _, err = s.Call(t.Context(), refund("other", "b", 5))
	r.equal(codeOf(err), "UNAVAILABLE")

	r.must(server.Start())
	r.becomes(run, "verified")
	r.equal(summary(r.call(run, refund("k", "a", 5))), "verified")
	r.equal(summary(r.call(run, refund("other", "b", 5))), "verified")
	r.equal(r.shop.received(), "refund a 5; refund b 5")
}

func TestOutageDuringACommitSendsNothing(t *testing.T) {
	t.Parallel()
	relay := pgtest.New(t).Relay(t)
	r := newRigAt(t, relay.URL)
	ready := func() (*Session, string) {
		s, release, err := r.Session(r.grant("ann", "t"))
		r.must(err)
		t.Cleanup(release)
		r.must(s.NoteContract())
		relay.Set(pgtest.LoseAnswer)
		return s, s.Run
	}
	for _, cents := range []int64{5, 30} { // the second would wait for a reviewer
		_, run := ready()
		r.call(run, refund("k", "a", cents))
		r.becomes(run, "rejected UNAVAILABLE")
		byRun, byDay := r.spent(run, "t")
		r.equal([]any{r.shop.received(), byRun, byDay}, []any{"", 0, 0})
	}
	s, run := ready()
	_, err := s.Do(t.Context(), gate.Action{
		Kind: gate.Refresh, Durable: true,
		Act: func(context.Context, gate.Permit) (string, error) { t.Error("it was sent"); return "", nil },
	})
	r.equal([]any{codeOf(err), r.outcomes(run)}, []any{"UNAVAILABLE", "[admitted rejected]"})
	r.equal(summary(r.call(run, refund("k", "a", 5))), "verified")
}

func TestOutageOfOneMachineIsTakenForAPause(t *testing.T) {
	longtest.Mark(t)
	t.Parallel()
	server := pgtest.New(t)
	relay := server.Relay(t)
	r := newRigAt(t, relay.URL)
	run := r.grant("ann", "t")
	s, release, err := r.Session(run)
	r.must(err)
	defer release()
	paused := make(chan bool, 1000)
	s.gate.Obey(func(standing store.AuthorityState) error { paused <- standing.Pause != nil; return nil })
	elsewhere, err := store.OpenAt(r.dir+"/state", server.URL())
	r.must(err)
	defer elsewhere.Close()

	r.shop.fault = func(_ context.Context, do func(int64)) (target.Answer, error) {
		do(5)
		relay.Set(pgtest.Partition)
		for !<-paused {
		}
		for open := []*store.Action{nil}; len(open) > 0 && (open[0] == nil || open[0].Status == store.InFlight); time.Sleep(50 * time.Millisecond) {
			open, err = gate.Sweep(elsewhere)
		}
		relay.Set(pgtest.None)
		for <-paused {
		}
		return done, err
	}
	r.equal(summary(r.call(run, refund("k", "a", 5))), "verified")
	r.equal(r.outcomes(run), "[admitted unknown verified]")
}
