package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/coord"
	"github.com/cordon-run/cordon/internal/store/pgtest"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// newServer is for tests that choose their own store, and so need not run twice.
func newServer(t *testing.T) *pgtest.Server {
	if pgtest.Active() {
		t.Skip("has run already")
	}
	t.Parallel()
	return pgtest.New(t)
}

// keyedHome returns a new state folder with the one host key of these tests.
func keyedHome(t *testing.T) string {
	home := t.TempDir()
	check(os.WriteFile(filepath.Join(home, keyFile), proof.MarshalPrivateKey(proof.Seed{1}), 0o600))
	return home
}

func machine(t *testing.T, location string) *Store {
	s := must(OpenAt(keyedHome(t), location))
	t.Cleanup(func() { check(s.Close()) })
	return s
}

func register(t *testing.T, s *Store) *coord.Worker {
	w := must(s.Peers.Register())
	t.Cleanup(w.Leave)
	return w
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("still waiting for", what)
		}
	}
}

func lockIsFree(s *Store, name string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	defer cancel()
	release, err := s.Peers.Lock(ctx, name)
	if err == nil {
		release()
	}
	return err == nil
}

func TestLostCommitsStoreEachEventOnce(t *testing.T) {
	relay := newServer(t).Relay(t)
	s := machine(t, relay.URL)
	l := must(s.CreateRun(Run{ID: "r"}))
	for i, fault := range []pgtest.Fault{pgtest.LoseAnswer, pgtest.LoseCommit} {
		relay.Set(fault)
		doubt, _ := errors.AsType[*sqldb.UncertainError](s.Atomically(func(tx *Tx) error { return Pins.Put(tx, fmt.Sprint(i), Pin{}) }))
		check(s.Trust("/later", "d", "")) // which must not blur the answer
		_, stored, _ := Pins.Read(s, fmt.Sprint(i))
		equal(t, []bool{must(doubt.Landed()), stored}, []bool{i == 0, i == 0})

		relay.Set(fault)
		equal(t, errors.Is(l.Commit(note), sqldb.ErrUnreachable), true)
		check(l.Commit(note))
		relay.Set(fault)
		check(errors.Join(l.Append(note), l.Close(nil), s.Verify("r")))
		equal(t, len(events(s, "r")), 1+3*(i+1))
	}
}

func TestRestartLosesNoEventLockOrWorker(t *testing.T) {
	server := newServer(t)
	a, b := machine(t, server.URL()), machine(t, server.URL())
	w, _ := register(t, a), register(t, b)
	l := must(a.CreateRun(Run{ID: "r"}))
	keep, giveBack := must(a.Peers.Lock(t.Context(), "kept")), must(a.Peers.Lock(t.Context(), "given"))
	defer keep()

	server.Crash()
	bell := a.Peers.ChangeToken()
	equal(t, []bool{errors.Is(a.Ping(), sqldb.ErrUnreachable), a.Peers.ChangeToken() == bell, b.Peers.Alive(w.ID)}, []bool{true, false, true})
	check(l.Append(proof.Event{Kind: "note", Message: "first"}))
	equal(t, errors.Is(l.Commit(proof.Event{Kind: "note", Message: "second"}), sqldb.ErrUnreachable), true)
	giveBack()
	check(server.Start())

	eventually(t, "the lock that was released", func() bool { return lockIsFree(b, "given") })
	equal(t, []bool{lockIsFree(b, "kept"), b.Peers.Alive(w.ID)}, []bool{false, true})
	eventually(t, "the events", func() bool { return len(events(b, "r")) == 3 })
	equal(t, []any{events(b, "r")[1].Message, l.Err(), a.Peers.ChangeToken()}, []any{"first", nil, b.Peers.ChangeToken()})
}

func TestPartitionedWorkerStopsBeforeItIsTakenForDead(t *testing.T) {
	longtest.Mark(t)
	server := newServer(t)
	relay := server.Relay(t)
	a, b := machine(t, relay.URL), machine(t, server.URL())
	w, other := register(t, a), register(t, b)
	defer must(a.Peers.Lock(t.Context(), "t"))()
	holds := func() error { return a.Atomically(func(tx *Tx) error { return tx.CheckLock("t") }) }
	check(errors.Join(holds(), other.Acknowledge(0)))

	relay.Set(pgtest.Partition)
	stuck := make(chan error)
	go func() { stuck <- a.Ping() }()
	late := must(b.AwaitWorkers(t.Context()))
	equal(t, []any{len(late), w.Lapsed(), b.Peers.Alive(w.ID), errors.Is(<-stuck, sqldb.ErrUnreachable)}, []any{0, true, false, true})
	defer must(b.Peers.Lock(t.Context(), "t"))()

	relay.Set(pgtest.None)
	eventually(t, "its return", func() bool { return a.Ping() == nil })
	equal(t, []any{w.Lapsed(), b.Peers.Alive(w.ID), holds()}, []any{false, true, ErrLockLost})
}

func TestFeedSkipsNothingUnderManyWriters(t *testing.T) {
	server := newServer(t)
	reader := machine(t, server.URL())
	var writers sync.WaitGroup
	defer writers.Wait()
	for i := range 4 {
		l := must(machine(t, server.URL()).CreateRun(Run{ID: fmt.Sprint(i)}))
		writers.Go(func() {
			for range 100 {
				check(l.Commit(note))
			}
		})
	}
	var cursor Cursor
	seen := map[string]int64{}
	eventually(t, "every event", func() bool {
		for _, e := range must(reader.Feed(cursor)) {
			seen[e.Log]++
			equal(t, e.Cursor.Seq, seen[e.Log])
			cursor = e.Cursor
		}
		return seen["0"]+seen["1"]+seen["2"]+seen["3"] == 404 || t.Failed()
	})
}

func TestMachinesShareOneKeyAndOneClockButNoTrust(t *testing.T) {
	server := newServer(t)
	a, b := machine(t, server.URL()), machine(t, server.URL())
	_, err := OpenAt(t.TempDir(), server.URL())
	equal(t, errors.Is(err, ErrOtherKey), true)

	must(a.CreateRun(Run{ID: "r", Workspace: "/w"}))
	check(a.Trust("/w/cordon.yaml", "d", "text"))
	_, _, trusted, _ := b.Trusted("/w/cordon.yaml")
	_, err = b.Resolve(Last, "/w", false)
	equal(t, []bool{a.Owns(must(b.Run("r"))), b.Owns(must(b.Run("r"))), trusted, errors.Is(err, ErrNotFound)}, []bool{true, false, false, true})

	for _, skew := range []time.Duration{time.Minute, -time.Minute} {
		b.shared.Now = func() time.Time { return time.Now().Add(skew) }
		_, err = b.Peers.Register()
		fails(t, err, "clock is")
	}

	check(a.Rotate())
	_, err = OpenAt(b.home, server.URL())
	equal(t, errors.Is(err, ErrOtherKey), true)

	register(t, a)
	check(pgtest.Exec(server.URL(), "UPDATE site SET version = version + 1"))
	eventually(t, "the older version to stop", func() bool { return strings.Contains(fmt.Sprint(a.Ping()), "newer version") })
}
