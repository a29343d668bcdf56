package sqldb

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

// In a shared store a lock is a row, which is its worker's for as long as that one's lease.

// Lock waits for a named lock. The process must hold a Lease.
func (db *Postgres) Lock(ctx context.Context, name string) (release func(), err error) {
	l := db.currentLease()
	if l == nil {
		return nil, errors.New("only a worker can take a lock")
	}
	l.mu.Lock()
	l.tickets++
	ticket := l.tickets
	l.held[ticket] = true
	l.mu.Unlock()
	release = func() { l.unlock(name, ticket) }
	for wait := 2 * time.Millisecond; ; wait = min(2*wait, 20*time.Millisecond) {
		var taken int64
		err = db.Read(func(q Conn) (err error) {
			taken, err = q.Change(`INSERT INTO turns VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET worker = $2, ticket = $3
				WHERE turns.worker = $2 OR NOT EXISTS (SELECT FROM workers WHERE id = turns.worker AND `+LivingWorkers+`)`, name, l.id, ticket)
			return err
		})
		if taken > 0 {
			return release, nil
		} else if err = errors.Join(err, ctx.Err()); err != nil {
			release() // it may have been taken, and the answer lost
			return nil, err
		}
		time.Sleep(wait)
	}
}

func (l *Lease) unlock(name string, ticket int64) {
	err := l.db.Read(func(q Conn) error {
		return q.Exec(`DELETE FROM turns WHERE name = $1 AND worker = $2 AND ticket = $3`, name, l.id, ticket)
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.held, ticket)
	if err != nil {
		l.untidy = time.Now().Add(silence)
	}
}

// clearLocks removes those that were released while the database was away.
func (l *Lease) clearLocks() {
	l.mu.Lock()
	until, last, held := l.untidy, l.tickets, slices.AppendSeq([]int64{}, maps.Keys(l.held))
	l.mu.Unlock()
	if until.IsZero() {
		return
	}
	err := l.db.Read(func(q Conn) error {
		return q.Exec(`DELETE FROM turns WHERE worker = $1 AND ticket <= $2 AND ticket <> ALL ($3)`, l.id, last, held)
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && time.Now().After(l.untidy) {
		l.untidy = time.Time{}
	}
}

// HoldsLock reports whether this process still has a lock, which nobody can then take before q's transaction ends.
func (db *Postgres) HoldsLock(q Conn, name string) (bool, error) {
	l := db.currentLease()
	if l == nil {
		return false, nil
	}
	return q.Get(`SELECT 1 FROM turns WHERE name = $1 AND worker = $2 FOR SHARE`, []any{name, l.id}, new(int))
}
