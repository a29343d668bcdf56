package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"time"

	"modernc.org/libc"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// What is peculiar to SQLite lives here, in migrate.go and in the migrations.

const (
	// lockWait is how long a write waits for other processes.
	lockWait = 30 * time.Second
	// walLimit bounds the write-ahead log that the next process must read
	// when it opens the store.
	walLimit = 512 << 10
)

// durability says what a transaction survives. The zero value is the safer.
type durability int

const (
	durable durability = iota // a power cut
	written                   // the end of the process
)

// A database is one connection, used by one goroutine at a time.
type database struct {
	path string
	pool *sql.DB

	mu    sync.Mutex // held for a whole read or transaction
	conn  *sql.Conn  // nil once closed
	level durability
	kept  map[string]*sql.Stmt
}

// A session runs statements on a database that its caller has locked.
type session struct {
	conn *sql.Conn
	kept map[string]*sql.Stmt
}

func (db *database) session() session { return session{db.conn, db.kept} }

func (s session) exec(query string, args ...any) error {
	_, err := s.conn.ExecContext(context.Background(), query, args...)
	return err
}

func (s session) row(query string, args ...any) *sql.Row {
	return s.conn.QueryRowContext(context.Background(), query, args...)
}

// statement compiles a query once for the life of the connection.
func (s session) statement(query string) (stmt *sql.Stmt, err error) {
	if stmt = s.kept[query]; stmt == nil {
		if stmt, err = s.conn.PrepareContext(context.Background(), query); err == nil {
			s.kept[query] = stmt
		}
	}
	return stmt, err
}

// change is exec for a statement that is run often. It returns how many rows it changed.
func (s session) change(query string, args ...any) (int64, error) {
	stmt, err := s.statement(query)
	if err != nil {
		return 0, err
	}
	result, err := stmt.Exec(args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// get scans the one row of a query that is run often, and reports whether there was one.
func (s session) get(query string, args []any, into ...any) (bool, error) {
	stmt, err := s.statement(query)
	if err != nil {
		return false, err
	}
	if err = stmt.QueryRow(args...).Scan(into...); errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	return err == nil, err
}

// each calls visit for each row, until it returns false or an error.
func (s session) each(visit func(*sql.Rows) (bool, error), query string, args ...any) error {
	rows, err := s.conn.QueryContext(context.Background(), query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if more, err := visit(rows); err != nil || !more {
			return err
		}
	}
	return rows.Err()
}

func openDatabase(path string) (*database, error) {
	// The path goes in a URL, so that ? and # in it are not taken for options.
	location := url.URL{
		Scheme:   "file",
		Path:     "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"),
		RawQuery: fmt.Sprintf("_pragma=busy_timeout(%d)", lockWait.Milliseconds()),
	}
	pool, err := sql.Open("sqlite", location.String())
	if err != nil {
		return nil, err
	}
	conn, err := pool.Conn(context.Background())
	if err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	db := &database{path: path, pool: pool, conn: conn, level: -1, kept: map[string]*sql.Stmt{}}
	if err = conn.Raw(keepWALOnClose); err == nil {
		err = db.migrate()
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close(), pool.Close())
	}
	return db, nil
}

// keepWALOnClose stops SQLite from folding the write-ahead log into the
// database at every close, which would cost each run three more syncs. The
// driver has no option for this, so its handle is read by reflection. Should
// the driver change, the store is slower but as safe, and a test says so.
func keepWALOnClose(driverConn any) error {
	conn := reflect.Indirect(reflect.ValueOf(driverConn))
	if conn.Kind() != reflect.Struct {
		return nil
	}
	handle := conn.FieldByName("db")
	if handle.Kind() != reflect.Uintptr {
		return nil
	}
	tls := libc.NewTLS()
	defer tls.Close()
	args := libc.NewVaList(int32(1), uintptr(0))
	defer libc.Xfree(tls, args)
	if rc := sqlite3.Xsqlite3_db_config(tls, uintptr(handle.Uint()), sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, args); rc != sqlite3.SQLITE_OK {
		return fmt.Errorf("configure SQLite: result code %d", rc)
	}
	return nil
}

// read runs f outside a transaction: each statement sees one moment.
func (db *database) read(f func(session) error) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.conn == nil {
		return ErrClosed
	}
	return f(db.session())
}

// write runs f in a transaction that excludes all other writers.
func (db *database) write(level durability, f func(session) error) error {
	return db.read(func(s session) (err error) {
		if err := db.setDurability(s, level); err != nil {
			return err
		}
		if err := s.exec("BEGIN IMMEDIATE"); err != nil {
			return err
		}
		committed := false
		defer func() {
			if !committed {
				_ = s.exec("ROLLBACK") // fails only if SQLite has already rolled back
			}
		}()
		if err = f(s); err == nil {
			err = s.exec("COMMIT")
		}
		committed = err == nil
		return err
	})
}

func (db *database) setDurability(s session, level durability) error {
	if level == db.level {
		return nil
	}
	pragma := "PRAGMA synchronous = FULL"
	if level == written {
		pragma = "PRAGMA synchronous = NORMAL"
	}
	if err := s.exec(pragma); err != nil {
		return err
	}
	db.level = level
	return nil
}

func (db *database) close() error {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.conn == nil {
		return nil
	}
	if info, err := os.Stat(db.path + "-wal"); err == nil && info.Size() > walLimit {
		// Housekeeping: if others are busy or the disk is full, a later close does it.
		_ = db.session().exec("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)")
	}
	for _, stmt := range db.kept {
		_ = stmt.Close()
	}
	err := errors.Join(db.conn.Close(), db.pool.Close())
	db.conn = nil
	return err
}

// retryBusy repeats f while it meets a lock that SQLite will not wait for,
// as happens when several processes switch a new database to WAL.
func retryBusy(f func() error) error {
	for deadline := time.Now().Add(lockWait); ; time.Sleep(2 * time.Millisecond) {
		err := f()
		var failure *sqlite.Error
		if !errors.As(err, &failure) || failure.Code()&0xff != sqlite3.SQLITE_BUSY || time.Now().After(deadline) {
			return err
		}
	}
}

// isDatabaseError reports whether err is one after which SQLite may have rolled back by itself.
func isDatabaseError(err error) bool {
	var failure *sqlite.Error
	return errors.As(err, &failure)
}
