package sqldb

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// maxWriters is how many transactions one process has under way. The other connections stay free for reads.
	maxWriters = maxConnections / 2
	// maxWidenings is how often a transaction is given the locks that it lacked, before it is given the whole store.
	maxWidenings = 3
)

// A writer makes transactions one after another, and numbers them. Each leaves its number in the table
// receipts, from which a commit whose answer was lost can be told from one that failed.
type writer struct {
	db *Postgres
	id string

	mu     sync.Mutex // held through a transaction, and guards the rest
	serial int64
	doubt  *UncertainError // of the transaction with that serial
}

// An UncertainError says that the answer to a commit was lost. It is an ErrUnreachable.
type UncertainError struct {
	writer *writer
	cause  error
	landed bool // known once it is no longer the writer's doubt
}

func (e *UncertainError) Error() string {
	return fmt.Sprintf("the database was lost during a commit, which may or may not have been made: %v", e.cause)
}

// Unwrap returns ErrUnreachable.
func (e *UncertainError) Unwrap() error { return ErrUnreachable }

// Landed reports whether the commit was made. It fails while the database is away.
func (e *UncertainError) Landed() (landed bool, err error) {
	w := e.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.doubt == e {
		err = w.resolveDoubt()
	}
	return e.landed, err
}

// resolveDoubt takes the whole store first, so the transaction in doubt has ended one way or the other.
func (w *writer) resolveDoubt() error {
	if w.doubt == nil {
		return nil
	}
	return w.db.Read(func(q Conn) (err error) {
		defer q.rollBack()
		if err = q.Exec("BEGIN; " + lockStore); err != nil {
			return err
		}
		if w.doubt.landed, err = q.Get(`SELECT 1 FROM receipts WHERE writer = $1 AND serial = $2`, []any{w.id, w.serial}, new(int)); err == nil {
			w.doubt = nil
		}
		return err
	})
}

// Write makes every transaction durable: the server can crash while this process goes on.
func (db *Postgres) Write(_ Durability, f func(Conn) error, locks ...Lock) error {
	w := <-db.idle
	defer func() { db.idle <- w }()
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.resolveDoubt(); err != nil {
		return err
	}
	for widened := 0; ; widened++ {
		t := &transaction{locks: locks}
		err := w.write(t, f)
		switch {
		case len(locks) == 0 || t.checkLocks() == nil && !isDeadlock(err):
			return err
		case t.lacksAll || len(t.lacks) == 0 || widened == maxWidenings:
			locks = nil
		default:
			locks = slices.Concat(locks, t.lacks)
		}
	}
}

// isDeadlock reports whether the server ended a transaction over rows that no Lock stands for.
func isDeadlock(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && failure.Code == "40P01"
}

func (w *writer) write(t *transaction, f func(Conn) error) error {
	w.serial++
	began := false
	attempt := func(q Conn) error {
		defer q.rollBack()
		err := q.Exec(fmt.Sprintf(`BEGIN; %s; INSERT INTO receipts VALUES ('%s', %d, now())
			ON CONFLICT (writer) DO UPDATE SET serial = excluded.serial, made = excluded.made`, lockStatements(t.locks), w.id, w.serial))
		began = err == nil || q.connected()
		if err != nil {
			return err
		}
		q.tx = t
		err = f(q)
		if err = cmp.Or(t.failed, t.checkLocks(), err); err != nil {
			return err
		}
		err = q.commit()
		if doubt, ok := errors.AsType[*UncertainError](err); ok {
			doubt.writer, w.doubt = w, doubt
		}
		return err
	}
	err := w.db.Read(attempt)
	if errors.Is(err, ErrUnreachable) && !began { // the connection may date from before a restart
		err = w.db.Read(attempt)
	}
	return err
}

// dropReceipts waits for the transactions under way. A receipt that stays is cleared away by a later worker.
func (db *Postgres) dropReceipts() {
	var ids []string
	for i := range db.writers {
		w := &db.writers[i]
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.serial > 0 && w.doubt == nil {
			ids = append(ids, w.id)
		}
	}
	if len(ids) > 0 {
		_ = db.Read(func(q Conn) error { return q.Exec(`DELETE FROM receipts WHERE writer = ANY ($1)`, ids) })
	}
}

// RetryUnreachable repeats f for a while, as long as the database cannot be reached.
func RetryUnreachable(f func() error) error {
	for deadline := time.Now().Add(lockWait); ; time.Sleep(RetryDelay) {
		if err := f(); !errors.Is(err, ErrUnreachable) || time.Now().After(deadline) {
			return err
		}
	}
}

// Persist is a durable write that outlasts a restart of the database, and is made at most once.
func Persist(db DB, f func(Conn) error, locks ...Lock) error {
	var doubt *UncertainError
	return RetryUnreachable(func() error {
		if doubt != nil {
			if landed, err := doubt.Landed(); err != nil || landed {
				return err
			}
		}
		err := db.Write(Durable, f, locks...)
		doubt, _ = errors.AsType[*UncertainError](err)
		return err
	})
}
