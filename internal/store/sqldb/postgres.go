package sqldb

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

const (
	// maxConnections bounds those that one process reads and writes on. A worker has one more, for its lease.
	maxConnections = 8
	// silence is how long a statement may go unanswered.
	silence = lockWait + 5*time.Second
	// redialAfter is how long a failure to connect stands for the next attempts.
	redialAfter = 100 * time.Millisecond
)

// Postgres is a database that processes on many machines share.
type Postgres struct {
	Address    Address
	pool, beat *sql.DB // beat is for the lease, which must not queue behind others
	Now        func() time.Time
	writers    [maxWriters]writer
	idle       chan *writer

	mu      sync.Mutex      // guards the rest
	era     context.Context // ends, with the reason, when the lease lapses
	endEra  context.CancelCauseFunc
	closed  bool
	refused error // by the latest attempt to connect
	tried   time.Time
	lease   *Lease
}

// OpenPostgres connects to the database at a URL, and migrates it.
func OpenPostgres(location string) (*Postgres, error) {
	config, address, err := configure(location)
	if err != nil {
		return nil, err
	}
	// A commit that is seen and then lost would let an effect happen twice. Below on, a synchronous standby
	// may lack it, and a setting of the session's own outlasts a reload of the server's. The stricter one stays.
	config.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		return conn.Exec(ctx, `SELECT set_config('synchronous_commit', CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)`).Close()
	}
	db := &Postgres{Address: address, pool: stdlib.OpenDB(*config), beat: stdlib.OpenDB(*config), Now: time.Now, idle: make(chan *writer, maxWriters)}
	for i := range db.writers {
		w := &db.writers[i]
		w.db, w.id = db, rand.Text()
		db.idle <- w
	}
	db.era, db.endEra = context.WithCancelCause(context.Background())
	db.pool.SetMaxOpenConns(maxConnections)
	db.pool.SetMaxIdleConns(maxConnections)
	if err := db.migrate(); err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("open the store at %s: %w", address.Name, err)
	}
	return db, nil
}

// A watchdog ends the use of a connection whose database has gone silent.
type watchdog struct {
	ctx   context.Context
	timer *time.Timer
}

func (w *watchdog) feed() context.Context {
	w.timer.Reset(silence)
	return w.ctx
}

func unreachable(cause error) error {
	if errors.Is(cause, ErrUnreachable) {
		return cause
	}
	return fmt.Errorf("%w: %v", ErrUnreachable, cause) //nolint:errorlint // it must not pass for a refusal that it caused
}

// Read implements DB.
func (db *Postgres) Read(f func(Conn) error) error {
	db.mu.Lock()
	era, closed, refused, tried := db.era, db.closed, db.refused, db.tried
	db.mu.Unlock()
	if closed {
		return ErrClosed
	} else if refused != nil && time.Since(tried) < redialAfter {
		return refused
	}
	return db.use(era, db.pool, f)
}

// use runs f on a connection. If that is lost, the error is ErrUnreachable whatever f made of it.
func (db *Postgres) use(ctx context.Context, pool *sql.DB, f func(Conn) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	dog := &watchdog{ctx, time.AfterFunc(silence, func() { cancel(fmt.Errorf("it was silent for %s", silence)) })}
	defer dog.timer.Stop()
	conn, err := pool.Conn(ctx)
	if ctx.Err() != nil && err != nil {
		return unreachable(context.Cause(ctx))
	} else if err = db.noteDial(err); err != nil {
		return err
	}
	defer conn.Close()
	q := Conn{conn: conn, remote: dog}
	if err = f(q); err == nil || errors.As(err, new(*UncertainError)) {
		return err
	} else if ctx.Err() != nil {
		return unreachable(context.Cause(ctx))
	} else if q.connected() && !isTransient(err) {
		return err
	}
	pool.SetMaxIdleConns(0) // the others are most likely dead too
	pool.SetMaxIdleConns(maxConnections)
	return unreachable(err)
}

func (db *Postgres) noteDial(err error) error {
	if err != nil {
		err = unreachable(err)
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	db.refused, db.tried = err, time.Now()
	return err
}

// isTransient reports whether the server is there, but read-only, full, or held up by another writer.
func isTransient(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (failure.Code == "25006" || failure.Code == "55P03" || failure.Code == "53100")
}

func (s Conn) raw(f func(*pgconn.PgConn) error) error {
	return s.conn.Raw(func(conn any) error { return f(conn.(*stdlib.Conn).Conn().PgConn()) })
}

// rollBack never leaves a connection in a transaction for the next to use.
func (s Conn) rollBack() {
	_ = s.raw(func(conn *pgconn.PgConn) error {
		if conn.TxStatus() != 'I' && conn.Exec(s.remote.feed(), "ROLLBACK").Close() != nil {
			return conn.Close(s.remote.feed())
		}
		return nil
	})
}

// Snapshot implements DB.
func (db *Postgres) Snapshot(f func(Conn) error) error {
	return db.Read(func(q Conn) error {
		defer q.rollBack()
		if err := q.Exec("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = 0"); err != nil {
			return err
		}
		return f(q)
	})
}

// fence ends every statement of this process, and refuses more until unfence.
func (db *Postgres) fence(why error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.endEra(why)
}

func (db *Postgres) unfence() {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.era.Err() != nil {
		db.era, db.endEra = context.WithCancelCause(context.Background())
	}
}

func (db *Postgres) fenced() error {
	db.mu.Lock()
	defer db.mu.Unlock()
	return context.Cause(db.era)
}

// Close implements DB.
func (db *Postgres) Close() error {
	db.dropReceipts()
	db.mu.Lock()
	db.closed = true
	db.mu.Unlock()
	_, _ = db.pool.Close(), db.beat.Close() // nothing is lost with a connection that is dead already
	return nil
}

func (s Conn) connected() (yes bool) {
	_ = s.raw(func(conn *pgconn.PgConn) error {
		yes = !conn.IsClosed()
		return nil
	})
	return yes
}
