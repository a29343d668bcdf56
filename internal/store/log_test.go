package store

import (
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

var note = proof.Event{Kind: "note"}

func newLog(t testing.TB) (*Store, *Log) {
	s := open(t, t.TempDir())
	return s, must(s.CreateRun(Run{ID: "r"}))
}

func TestNoEventIsDroppedOrReordered(t *testing.T) {
	s, l := newLog(t)
	var wg sync.WaitGroup
	for writer := range 10 {
		wg.Go(func() {
			for i := range 1000 {
				record := l.Append
				if i%250 == 0 {
					record = l.Commit
				}
				check(record(proof.Event{Kind: "note", Actor: strconv.Itoa(writer), Message: strconv.Itoa(i)}))
			}
		})
	}
	wg.Wait()
	check(l.Close(nil))
	equal(t, s.Verify("r"), nil)
	next, seq := map[string]int{}, int64(1)
	check(s.Events("r", 1, func(e proof.Event, _ []byte) error {
		seq++
		if e.Seq != seq || e.Message != strconv.Itoa(next[e.Actor]) {
			t.Fatalf("event %d is %+v", seq, e)
		}
		next[e.Actor]++
		return nil
	}))
	equal(t, seq, int64(10_001))
}

func TestQueuedEventsAreWrittenUnasked(t *testing.T) {
	home := t.TempDir()
	s := open(t, home)
	l := must(s.CreateRun(Run{ID: "r"}))
	check(l.Append(note))
	for deadline := time.Now().Add(10 * time.Second); len(events(s, "r")) < 2; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the event was never written")
		}
	}
	check(l.Append(proof.Event{Kind: "note", Message: strings.Repeat("x", groupSize)}))
	equal(t, len(events(s, "r")), 3) // back-pressure
	check(l.Append(note))
	check(s.Close())
	equal(t, l.Append(note), sqldb.ErrClosed)
	equal(t, len(events(open(t, home), "r")), 4)
}

func TestFailureIsStickyAndMarksTheRun(t *testing.T) {
	s, l := newLog(t)
	fails(t, l.Append(proof.Event{}), "needs a kind")
	check(l.Commit(note))

	fill, free := "PRAGMA max_page_count = 1", "PRAGMA max_page_count = 100000" // no more pages than it has: a full disk
	if s.Shared() {
		fill, free = "ALTER TABLE events ADD CONSTRAINT is_full CHECK (length(body || private) < 9999)", "ALTER TABLE events DROP CONSTRAINT is_full"
	}
	rawSQL(s, fill)
	fails(t, l.Commit(proof.Event{Kind: "note", Message: strings.Repeat("x", 100_000)}), "full")
	rawSQL(s, free)
	fails(t, l.Append(note), "full")
	fails(t, l.Err(), "full")
	fails(t, l.Close(func(r *Run) { r.State = Staged }), "full")
	r := must(s.Run("r"))
	equal(t, []any{r.State, r.Incomplete, len(events(s, "r")), s.Verify("r")}, []any{Staged, true, 2, nil})
	equal(t, errors.Is(s.Log("absent").Commit(note), ErrNotFound), true)
}

func TestVerifyNamesWhatBroke(t *testing.T) {
	for tamper, want := range map[string]string{
		"DELETE FROM events WHERE log = 'r' AND seq = 3":                               "tail is cut off",
		"DELETE FROM events WHERE log = 'r' AND seq = 2":                               "event 2 is missing",
		"UPDATE events SET body = replace(body, 'note', 'nota')":                       "was changed",
		"UPDATE logs SET checkpoint = ''":                                              "no checkpoint",
		"UPDATE logs SET checkpoint = (SELECT checkpoint FROM logs WHERE id = 'site')": "not for",
		"UPDATE logs SET checkpoint = replace(checkpoint, '\n3', '\n2')":               "signature",
	} {
		s, l := newLog(t)
		check(errors.Join(l.Append(note), l.Append(note), l.Close(nil), s.Verify("r")))
		equal(t, events(s, SiteLog)[1].Detail["checkpoint"], string(must(s.Checkpoint("r"))))
		rawSQL(s, tamper)
		fails(t, s.Verify("r"), want)
	}
}

func BenchmarkAppendAndVerify(b *testing.B) {
	s, l := newLog(b)
	e := proof.Event{Kind: "action", Action: "0123456789abcdef", Type: "connect", Actor: "ann",
		ContractDigest: "sha256:" + strings.Repeat("0", 64), Resource: "a.test:443", Decision: "allow", Outcome: "admitted"}
	b.ResetTimer()
	for range b.N {
		check(l.Append(e))
	}
	check(errors.Join(l.Close(nil), s.Verify("r")))
}
