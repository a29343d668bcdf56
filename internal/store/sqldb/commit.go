package sqldb

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// lockWriters has all writers of one schema go one by one, as SQLite's do. The lock
// ends only once a commit is visible, so the feed's ids are in the order of commits.
const lockWriters = `SELECT pg_advisory_xact_lock(1668248164, hashtext(current_schema()))`

// A writer numbers this process's transactions. Each leaves its number in the table
// receipts, from which a commit whose answer was lost can be told from one that failed.
type writer struct {
	id string

	mu     sync.Mutex // held through a transaction, and guards the rest
	serial int64
	doubt  *UncertainError // of the transaction with that serial
}

// An UncertainError says that the answer to a commit was lost. It is an ErrUnreachable.
type UncertainError struct {
	db     *Postgres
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
	w := &e.db.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.doubt == e {
		err = e.db.resolveDoubt()
	}
	return e.landed, err
}

// resolveDoubt takes the lock first, so the transaction in doubt has ended one way or the other.
func (db *Postgres) resolveDoubt() error {
	w := &db.writer
	if w.doubt == nil {
		return nil
	}
	return db.Read(func(q Conn) (err error) {
		defer q.rollBack()
		if err = q.Exec("BEGIN; " + lockWriters); err != nil {
			return err
		}
		if w.doubt.landed, err = q.Get(`SELECT 1 FROM receipts WHERE writer = $1 AND serial = $2`, []any{w.id, w.serial}, new(int)); err == nil {
			w.doubt = nil
		}
		return err
	})
}

// Write makes every transaction durable: the server can crash while this process goes on.
func (db *Postgres) Write(_ Durability, f func(Conn) error) error {
	w := &db.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := db.resolveDoubt(); err != nil {
		return err
	}
	w.serial++
	began := false
	attempt := func(q Conn) error {
		defer q.rollBack()
		err := q.Exec(fmt.Sprintf(`BEGIN; %s; INSERT INTO receipts VALUES ('%s', %d, now())
			ON CONFLICT (writer) DO UPDATE SET serial = excluded.serial, made = excluded.made`, lockWriters, w.id, w.serial))
		began = err == nil || q.connected()
		if err != nil {
			return err
		} else if err = f(q); err != nil {
			return err
		}
		return db.commit(q)
	}
	err := db.Read(attempt)
	if errors.Is(err, ErrUnreachable) && !began { // the connection may date from before a restart
		err = db.Read(attempt)
	}
	return err
}

func (db *Postgres) commit(q Conn) error {
	return q.raw(func(conn *pgconn.PgConn) error {
		if conn.IsClosed() || conn.TxStatus() != 'T' { // COMMIT would roll back, and call that success
			return errors.New("a statement failed, and the transaction with it")
		}
		err := conn.Exec(q.remote.feed(), "COMMIT").Close()
		if err != nil && conn.IsClosed() {
			db.writer.doubt = &UncertainError{db: db, cause: err}
			return db.writer.doubt
		}
		return err
	})
}

func (db *Postgres) dropReceipt() {
	w := &db.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.serial > 0 && w.doubt == nil { // one that stays is cleared away by a later worker
		_ = db.Read(func(q Conn) error { return q.Exec(`DELETE FROM receipts WHERE writer = $1`, w.id) })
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
func Persist(db DB, f func(Conn) error) error {
	var doubt *UncertainError
	return RetryUnreachable(func() error {
		if doubt != nil {
			if landed, err := doubt.Landed(); err != nil || landed {
				return err
			}
		}
		err := db.Write(Durable, f)
		doubt, _ = errors.AsType[*UncertainError](err)
		return err
	})
}
