package store

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/store/pgtest"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// waitsFor reports whether a connection to s's server waits for something.
func waitsFor(s *Store, event string) (found bool) {
	check(s.db.Read(func(q sqldb.Conn) (err error) {
		found, err = q.Get(`SELECT 1 FROM pg_stat_activity WHERE wait_event = $1`, []any{event}, new(int))
		return err
	}))
	return found
}

// heldUp reports whether write has to wait for a transaction of holder's.
func heldUp(t *testing.T, holder *Store, locks []Lock, write func() error) (waited bool) {
	began, end := make(chan struct{}), make(chan struct{})
	var all sync.WaitGroup
	defer all.Wait()
	defer close(end)
	all.Go(func() { check(holder.Atomically(func(*Tx) error { close(began); <-end; return nil }, locks...)) })
	<-began
	var done atomic.Bool
	all.Go(func() { check(write()); done.Store(true) })
	eventually(t, "the write to end or to wait", func() bool {
		waited = waitsFor(holder, "advisory")
		return waited || done.Load()
	})
	return waited
}

func TestLocks(t *testing.T) {
	server := newServer(t)
	t.Run("a change waits for what it shares, and no more", func(t *testing.T) { testWhoWaits(t, must(pgtest.Schema(server.URL(), "waits"))) })
	t.Run("the feed waits for a late commit", func(t *testing.T) { testLateCommit(t, must(pgtest.Schema(server.URL(), "late"))) })
	t.Run("rows in opposite orders", func(t *testing.T) { testOppositeOrders(t, server.URL()+"&deadlock_timeout=20ms") })
}

func testWhoWaits(t *testing.T, location string) {
	a, b := machine(t, location), machine(t, location)
	l := must(b.CreateRun(Run{ID: "r", Tenant: "t"}))
	must(b.CreateRun(Run{ID: "child", Tenant: "u", Parent: "r"}))
	misnamed := func(f func(*Tx) error) func() error {
		return func() error { return b.Atomically(f, TenantLock("unrelated")) }
	}
	spend := func(run, tenant string) func() error {
		return misnamed(func(tx *Tx) error { return tx.Spend(run, tenant, "cents", 1, time.Now()) })
	}
	create := func(parent string) func() error {
		return func() error { _, err := b.CreateRun(Run{ID: NewRunID(), Parent: parent}); return err }
	}
	save := func(tx *Tx) error {
		a := &Action{ID: NewRunID(), Run: "r", Status: Executed}
		a.Actor.Tenant = "t"
		return tx.Save(a)
	}
	other := []Lock{TenantLock("other"), LogLock("other")}
	for name, c := range map[string]struct {
		write  func() error
		shares Lock
	}{
		"spend":           {spend("r", "t"), TenantLock("t")},
		"a child's spend": {spend("child", "u"), TenantLock("t")},
		"save":            {misnamed(save), TenantLock("t")},
		"append":          {misnamed(func(tx *Tx) error { return tx.Append("r", note) }), LogLock("r")},
		"update":          {misnamed(func(tx *Tx) error { return tx.UpdateRun("r", func(*Run) {}) }), LogLock("r")},
		"note":            {misnamed(func(tx *Tx) error { return tx.Note(note) }), LogLock(SiteLog)},
		"attach":          {misnamed(func(tx *Tx) error { _, err := tx.Attach([]byte("x")); return err }), AttachLock()},
		"flush":           {func() error { return l.Commit(note) }, LogLock("r")},
		"close":           {func() error { return l.Close(nil) }, LogLock(SiteLog)},
		"create":          {create(""), LogLock(SiteLog)},
		"create a child":  {create("r"), LogLock("r")},
	} {
		got := []bool{heldUp(t, a, []Lock{c.shares}, c.write), heldUp(t, a, nil, c.write), heldUp(t, a, other, c.write)}
		equal(t, fmt.Sprint(name, got), fmt.Sprint(name, []bool{true, true, false}))
	}
	pause := func(tx *Tx) error { _ = Pauses.Put(tx, "everything", Pause{}); return nil } // to drop the error is no way round
	equal(t, []bool{heldUp(t, a, other, misnamed(pause)), heldUp(t, a, other, func() error { return b.Atomically(save) })}, []bool{true, true})
	equal(t, heldUp(t, b, other, misnamed(save)), false) // nor within one process

	// What was run again was stored once.
	equal(t, must(view(a, func(tx *Tx) (map[string]int64, error) { return tx.Spending("r") })), map[string]int64{"cents": 6})
	equal(t, []int{len(must(a.Actions("r", "", 100))), len(must(Pauses.List(a))), len(events(a, "r"))}, []int{5, 1, 11})
	check(errors.Join(l.Close(nil), a.Verify("r"), a.Verify(SiteLog)))
}

func testLateCommit(t *testing.T, location string) {
	a, b := machine(t, location), machine(t, location)
	slow, quick := must(a.CreateRun(Run{ID: "slow"})), must(b.CreateRun(Run{ID: "quick"}))
	cursor := must(b.FeedEnd())
	check(pgtest.Exec(location, `CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.5); RETURN NULL; END';
		CREATE TRIGGER linger AFTER INSERT ON feed FOR EACH ROW WHEN (NEW.log = 'slow') EXECUTE FUNCTION linger()`))
	done := make(chan error, 1)
	go func() { done <- slow.Commit(note) }()
	eventually(t, "the slow commit to take its place", func() bool { return waitsFor(b, "PgSleep") || len(done) > 0 })
	check(quick.Commit(note))
	var logs []string
	for _, e := range must(b.Feed(cursor)) {
		logs = append(logs, e.Log)
	}
	equal(t, []any{logs, <-done}, []any{[]string{"slow", "quick"}, nil})
}

func testOppositeOrders(t *testing.T, location string) {
	var halfway, all sync.WaitGroup
	halfway.Add(2)
	for _, names := range [][2]string{{"x", "y"}, {"y", "x"}} {
		s, meet := machine(t, location), sync.OnceFunc(func() { halfway.Done(); halfway.Wait() })
		all.Go(func() {
			equal(t, s.Atomically(func(tx *Tx) error {
				err := tx.NoteWrite(names[0], "id")
				meet()
				return errors.Join(err, tx.NoteWrite(names[1], "id"))
			}, TenantLock(names[0])), nil)
		})
	}
	all.Wait()
}
