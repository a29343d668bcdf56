package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// aged makes a run that ended two days ago, with an action, a token, spending and an attachment of its own.
func aged(s *Store, r Run, status Status, events int, shared string) (own string) {
	then := time.Now().Add(-48 * time.Hour)
	state := r.State
	r.State, r.Started = Running, then
	must(s.CreateRun(r))
	own = must(s.Attach([]byte(r.ID)))
	check(s.Atomically(func(tx *Tx) error {
		for range events {
			check(tx.Append(r.ID, proof.Event{Time: then, Kind: "note", Detail: map[string]any{"attachments": []string{own, shared}}}))
		}
		return errors.Join(tx.Save(&Action{ID: "of-" + r.ID, Run: r.ID, Status: status, Claim: []byte(r.ID)}), Tokens.Put(tx, r.ID, Token{Role: Agent, Run: r.ID}),
			tx.Spend(r.ID, DefaultTenant, "cents", 5, then), tx.Seal(r.ID),
			tx.UpdateRun(r.ID, func(r *Run) { r.State, r.Ended = state, then }))
	}))
	return own
}

func rowsOf(s *Store, run string) (n int) {
	for _, where := range []string{"runs WHERE id", "logs WHERE id", "events WHERE log", "feed WHERE log", "actions WHERE run", "records WHERE name", "spending WHERE 'run ' || $1 || ' cents' = account AND $1"} {
		var some int
		check(s.db.Read(func(q sqldb.Conn) error { return q.Row("SELECT count(*) FROM "+where+" = $1", run).Scan(&some) }))
		n += some
	}
	return n
}

func TestPruneRemovesOnlyWhatIsOldAndDone(t *testing.T) {
	s := open(t, t.TempDir())
	shared := must(s.Attach([]byte("shared")))
	goes := map[string]string{}
	for i, events := range []int{1, stretch - 1, 2*stretch + 1} {
		id := fmt.Sprint("old-", i)
		goes[id] = aged(s, Run{ID: id, State: Finished}, Executed, events, shared)
	}
	stays := map[string]string{
		"staged":  aged(s, Run{ID: "staged", State: Staged}, Executed, 1, shared),
		"undo":    aged(s, Run{ID: "undo", State: Applied, Stage: "undo"}, Executed, 1, ""),
		"unknown": aged(s, Run{ID: "unknown", State: Finished}, Unknown, 1, ""),
		"waits":   aged(s, Run{ID: "waits", State: Finished}, Pending, 1, ""),
		"open":    aged(s, Run{ID: "open", State: Granted}, Executed, 1, ""),
		"touched": aged(s, Run{ID: "touched", State: Finished}, Executed, 1, ""),
		"parent":  aged(s, Run{ID: "parent", State: Granted}, Executed, 1, ""),
	}
	stays["child"] = aged(s, Run{ID: "child", State: Staged, Parent: "parent"}, Executed, 1, "")
	again := aged(s, Run{ID: "again", State: Finished}, Executed, 1, "")
	check(s.UpdateRun("parent", func(r *Run) error { r.State = Finished; return nil }))
	check(s.Log("touched").Commit(proof.Event{Kind: "note"}))
	var archives [2]string
	for i, at := range []time.Time{time.Now().Add(-48 * time.Hour), time.Now()} {
		u := Upload{ID: UploadID(at, "0"), Subject: fmt.Sprint(i), Archive: must(s.Attach([]byte{byte(i)}))}
		archives[i] = u.Archive
		check(s.Atomically(func(tx *Tx) error {
			return errors.Join(Uploads.Put(tx, u.ID, u), Pushed.Put(tx, u.Subject, Push{Upload: u.ID}))
		}))
	}
	rawSQL(s, `UPDATE attached SET at = 1`)
	must(s.Attach([]byte("again"))) // as by a run that has yet to name it
	before := map[string]int{}
	for id := range stays {
		before[id] = rowsOf(s, id)
	}

	_, err := s.Prune(t.Context(), time.Hour, "test")
	fails(t, err, "at least a day")
	equal(t, must(s.Prune(t.Context(), 72*time.Hour, "test")), Pruned{})
	equal(t, must(s.Prune(t.Context(), MinRetention, "test")), Pruned{Runs: 4, Uploads: 1})
	held := func(digest string) bool { _, err := s.Attachment(digest); return err == nil }
	for id, own := range goes {
		equal(t, []any{id, rowsOf(s, id), held(own)}, []any{id, 0, false})
	}
	for id, own := range stays {
		equal(t, []any{id, rowsOf(s, id), held(own)}, []any{id, before[id], true})
	}
	equal(t, []bool{held(shared), held(again), held(archives[0]), held(archives[1])}, []bool{true, true, false, true})
	equal(t, []int{len(must(Uploads.List(s))), len(must(Pushed.List(s)))}, []int{1, 1})
	equal(t, []error{s.Verify(SiteLog), s.Verify("staged")}, []error{nil, nil})
	var noted string
	check(s.Events(SiteLog, 0, func(e proof.Event, raw []byte) error {
		if e.Kind == proof.KindPrune {
			noted += string(raw)
		}
		return nil
	}))
	if !strings.Contains(noted, `["again","old-0","old-1","old-2"]`) {
		t.Errorf("the site log says %s", noted)
	}
}

func TestPruneRemembersThePushedRunsCheckpoint(t *testing.T) {
	s := open(t, t.TempDir())
	u := Upload{ID: UploadID(time.Now().Add(-48*time.Hour), "0"), Subject: "laptop r", Run: "r"}
	push := Push{Upload: u.ID, Checkpoint: "as it was pushed"}
	check(s.Atomically(func(tx *Tx) error { return errors.Join(Uploads.Put(tx, u.ID, u), Pushed.Put(tx, u.Subject, push)) }))
	equal(t, must(s.Prune(t.Context(), MinRetention, "test")), Pruned{Uploads: 1})
	equal(t, must(Pushed.List(s)), []Push{push})
}

func TestPruneGoesOnWhereItWasCutShort(t *testing.T) {
	s := open(t, t.TempDir())
	aged(s, Run{ID: "old", State: Finished}, Executed, 3, "")
	rawSQL(s, `DELETE FROM runs`)
	over, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.Prune(over, MinRetention, "test"); !errors.Is(err, context.Canceled) || rowsOf(s, "old") == 0 {
		t.Fatal(err)
	}
	must(s.Prune(t.Context(), MinRetention, "test"))
	equal(t, rowsOf(s, "old"), 0)
}
