package sqldb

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

// What is peculiar to SQLite lives here, and in migrate.go, watermark.go and damage.go.

// WALLimit bounds the write-ahead log that the next process must read when it opens the store.
const WALLimit = 512 << 10

// An SQLite database is one connection, used by one goroutine at a time.
type SQLite struct {
	path string
	pool *sql.DB

	mu        sync.Mutex // held for a whole read or transaction
	conn      *sql.Conn  // nil once closed
	level     Durability
	kept      map[string]*sql.Stmt
	watermark commitWatermark
	whole     func() error // asked before each use, not at opening, as its first call reads the schema
}

// Conn returns the connection, for a caller that has the database to itself.
func (db *SQLite) Conn() Conn { return Conn{conn: db.conn, kept: db.kept} }

// OpenSQLite opens or makes the database at path, and migrates it.
func OpenSQLite(path string) (*SQLite, error) {
	mark, err := readWatermark(path)
	if err == nil {
		err = mark.checkPresent(path)
	}
	if err != nil {
		return nil, err
	}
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
	db := &SQLite{path: path, pool: pool, conn: conn, level: -1, kept: map[string]*sql.Stmt{}, watermark: mark}
	db.whole = sync.OnceValue(func() error { return explain(path, retryBusy(db.checkReached)) })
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

// Read implements DB.
func (db *SQLite) Read(f func(Conn) error) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.conn == nil {
		return ErrClosed
	} else if err := db.whole(); err != nil {
		return err
	}
	return explain(db.path, f(db.Conn()))
}

// Write implements DB.
func (db *SQLite) Write(level Durability, f func(Conn) error, _ ...Lock) error {
	return db.Read(func(s Conn) (err error) {
		if err := db.setDurability(s, level); err != nil {
			return err
		}
		if err := s.Exec("BEGIN IMMEDIATE"); err != nil {
			return err
		}
		committed := false
		defer func() {
			if !committed {
				_ = s.Exec("ROLLBACK") // fails only if SQLite has already rolled back
			}
		}()
		var reached uint64
		if err = f(s); err == nil && level == Durable {
			reached, err = feedEnd(s)
		}
		if err == nil {
			err = s.Exec("COMMIT")
		}
		committed = err == nil
		if committed && reached > 0 {
			db.setWatermark(reachedSlot, reached)
		}
		return err
	})
}

// Snapshot implements DB.
func (db *SQLite) Snapshot(f func(Conn) error) error {
	return db.Read(func(s Conn) error {
		if err := s.Exec("BEGIN"); err != nil {
			return err
		}
		return errors.Join(f(s), s.Exec("ROLLBACK"))
	})
}

func (db *SQLite) setDurability(s Conn, level Durability) error {
	if level == db.level {
		return nil
	}
	pragma := "PRAGMA synchronous = FULL"
	if level == NoSync {
		pragma = "PRAGMA synchronous = NORMAL"
	}
	if err := s.Exec(pragma); err != nil {
		return err
	}
	db.level = level
	return nil
}

// Close implements DB.
func (db *SQLite) Close() error {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.conn == nil {
		return nil
	}
	if info, err := os.Stat(db.path + "-wal"); err == nil && info.Size() > WALLimit && db.whole() == nil {
		// Housekeeping: if others are busy or the disk is full, a later close does it.
		_ = db.Conn().Exec("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)")
	}
	for _, stmt := range db.kept {
		_ = stmt.Close()
	}
	_ = db.watermark.file.Close()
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
