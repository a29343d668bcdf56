package store

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

// In a shared store a turn is a row, which is its worker's for as long as that one's lease.

func (db *postgres) awaitTurn(ctx context.Context, name string) (release func(), err error) {
	l := db.worker()
	if l == nil {
		return nil, errors.New("only a worker can take a turn")
	}
	l.mu.Lock()
	l.tickets++
	ticket := l.tickets
	l.held[ticket] = true
	l.mu.Unlock()
	release = func() { l.giveBack(name, ticket) }
	for wait := 2 * time.Millisecond; ; wait = min(2*wait, 20*time.Millisecond) {
		var taken int64
		err = db.read(func(q session) (err error) {
			taken, err = q.change(`INSERT INTO turns VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET worker = $2, ticket = $3
				WHERE turns.worker = $2 OR NOT EXISTS (SELECT FROM workers WHERE id = turns.worker AND `+leased+`)`, name, l.id, ticket)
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

func (l *lease) giveBack(name string, ticket int64) {
	err := l.db.read(func(q session) error {
		return q.exec(`DELETE FROM turns WHERE name = $1 AND worker = $2 AND ticket = $3`, name, l.id, ticket)
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.held, ticket)
	if err != nil {
		l.untidy = time.Now().Add(silence)
	}
}

// clearTurns removes those that were given back while the database was away.
func (l *lease) clearTurns() {
	l.mu.Lock()
	until, last, held := l.untidy, l.tickets, slices.AppendSeq([]int64{}, maps.Keys(l.held))
	l.mu.Unlock()
	if until.IsZero() {
		return
	}
	err := l.db.read(func(q session) error {
		return q.exec(`DELETE FROM turns WHERE worker = $1 AND ticket <= $2 AND ticket <> ALL ($3)`, l.id, last, held)
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && time.Now().After(l.untidy) {
		l.untidy = time.Time{}
	}
}

// ErrTurnLost reports that another worker took a turn while this one was out of touch.
var ErrTurnLost = errors.New("another machine took its turn to write")

// CheckTurn fails unless a turn that this process took is still its own. Nobody
// can take it before the transaction ends, so whoever does sees what that stored.
func (tx *Tx) CheckTurn(name string) error {
	if tx.store.shared == nil {
		return nil
	}
	l := tx.store.shared.worker()
	if l == nil {
		return ErrTurnLost
	}
	own, err := tx.q.get(`SELECT 1 FROM turns WHERE name = $1 AND worker = $2 FOR SHARE`, []any{turnName(name), l.id}, new(int))
	if err == nil && !own {
		return ErrTurnLost
	}
	return err
}
