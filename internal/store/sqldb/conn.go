// Package sqldb opens the store's database, which is SQLite in the state folder or a
// shared PostgreSQL, and keeps its schema up to date.
//
// Either way, writers that share a Lock go one at a time, and a Durable commit survives a power cut.
// Statements use $n parameters and must be valid in both dialects, unless the caller
// asks Conn.Shared. SQLite is assumed to be on a local file system. With PostgreSQL
// the answer to a commit can be lost: see UncertainError.
package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"
	"modernc.org/sqlite"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// lockWait is how long a write waits for other processes.
const lockWait = 30 * time.Second

// RetryDelay is the pause before a database that could not be reached is tried again.
const RetryDelay = 250 * time.Millisecond

// Durability says what a transaction survives. The zero value is the safer.
type Durability int

const (
	Durable Durability = iota // a power cut
	NoSync                    // the end of the process
)

// A DB is SQLite or PostgreSQL.
type DB interface {
	// Read runs f outside a transaction: each statement sees one moment.
	Read(f func(Conn) error) error
	// Snapshot is Read with one moment for all statements.
	Snapshot(f func(Conn) error) error
	// Write runs f in a transaction that excludes all other writers, or with locks those that name one of
	// them or none. With locks, f may be called again: see Conn.Need.
	Write(level Durability, f func(Conn) error, locks ...Lock) error
	Close() error
}

// A Conn runs statements on a connection that is its caller's alone.
type Conn struct {
	conn   *sql.Conn
	kept   map[string]*sql.Stmt // SQLite's; PostgreSQL's driver keeps its own
	remote *watchdog            // nil for SQLite
	tx     *transaction         // set in a write on PostgreSQL
}

// Shared reports whether the connection is to PostgreSQL.
func (s Conn) Shared() bool { return s.remote != nil }

// IndexedBy returns the clause that makes SQLite's planner use an index. PostgreSQL has none.
func (s Conn) IndexedBy(index string) string {
	if s.Shared() {
		return " "
	}
	return " INDEXED BY " + index + " "
}

// bind returns a statement's context, and its arguments as the database takes them.
func (s Conn) bind(args []any) (context.Context, []any) {
	if s.remote == nil {
		return context.Background(), args
	}
	return s.remote.feed(), postgresArgs(args)
}

// postgresArgs escapes the text that PostgreSQL would refuse, so that to look for it is no error.
func postgresArgs(args []any) []any {
	for i, arg := range args {
		if text, ok := arg.(string); ok && (!utf8.ValidString(text) || strings.Contains(text, "\x00")) {
			args = slices.Clone(args)
			args[i] = proof.Escape(text)
		}
	}
	return args
}

// Exec runs a statement that returns no rows.
func (s Conn) Exec(query string, args ...any) error {
	if err := s.catchUp(); err != nil {
		return err
	}
	ctx, args := s.bind(args)
	_, err := s.conn.ExecContext(ctx, query, args...)
	return err
}

// Row runs a query that returns at most one row.
func (s Conn) Row(query string, args ...any) *sql.Row {
	_ = s.catchUp() // the transaction keeps the failure, and ends with it
	ctx, args := s.bind(args)
	return s.conn.QueryRowContext(ctx, query, args...)
}

// statement compiles a query once for the life of an embedded connection.
func (s Conn) statement(query string) (stmt *sql.Stmt, err error) {
	stmt = s.kept[query]
	if stmt == nil {
		if stmt, err = s.conn.PrepareContext(context.Background(), query); err == nil {
			s.kept[query] = stmt
		}
	}
	return stmt, err
}

// Change is Exec for a statement that is run often. It returns how many rows it changed.
func (s Conn) Change(query string, args ...any) (int64, error) {
	if err := s.catchUp(); err != nil {
		return 0, err
	} else if s.remote != nil {
		ctx, args := s.bind(args)
		return affected(s.conn.ExecContext(ctx, query, args...))
	}
	stmt, err := s.statement(query)
	if err != nil {
		return 0, err
	}
	return affected(stmt.Exec(args...))
}

func affected(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// Get scans the one row of a query that is run often, and reports whether there was one.
func (s Conn) Get(query string, args []any, into ...any) (bool, error) {
	if err := s.catchUp(); err != nil {
		return false, err
	} else if s.remote != nil {
		return scanned(s.Row(query, args...).Scan(into...))
	}
	stmt, err := s.statement(query)
	if err != nil {
		return false, err
	}
	return scanned(stmt.QueryRow(args...).Scan(into...))
}

func scanned(err error) (bool, error) {
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	return err == nil, err
}

// Each calls visit for each row, until it returns false or an error. visit must not use s.
func (s Conn) Each(visit func(*sql.Rows) (bool, error), query string, args ...any) error {
	if err := s.catchUp(); err != nil {
		return err
	}
	ctx, args := s.bind(args)
	rows, err := s.conn.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if s.remote != nil {
			s.remote.feed()
		}
		if more, err := visit(rows); err != nil || !more {
			return err
		}
	}
	return rows.Err()
}

// IsDatabaseError reports whether err is one after which the database may have given up the transaction.
func IsDatabaseError(err error) bool {
	return errors.As(err, new(*sqlite.Error)) || errors.As(err, new(*pgconn.PgError))
}

var (
	// ErrNewer reports a store that a later version of Cordon has migrated.
	ErrNewer = errors.New("the store was written by a newer version of Cordon")
	// ErrUnreachable reports that a shared database cannot be used for now. A write
	// that fails with it was not made, unless the error is also an *UncertainError.
	ErrUnreachable = errors.New("the database cannot be reached")
	// ErrClosed reports use of a store after Close.
	ErrClosed = errors.New("the store is closed")
)

// FileName is the name of an embedded database in its state folder.
const FileName = "cordon.db"
