package store

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"modernc.org/sqlite"
)

// lockWait is how long a write waits for other processes.
const lockWait = 30 * time.Second

// durability says what a transaction survives. The zero value is the safer.
type durability int

const (
	durable durability = iota // a power cut
	written                   // the end of the process
)

// A database is SQLite or PostgreSQL.
type database interface {
	// read runs f outside a transaction: each statement sees one moment.
	read(f func(session) error) error
	// snapshot is read with one moment for all statements.
	snapshot(f func(session) error) error
	// write runs f in a transaction that excludes all other writers.
	write(level durability, f func(session) error) error
	close() error
}

// A session runs statements on a connection that is its caller's alone.
type session struct {
	conn   *sql.Conn
	kept   map[string]*sql.Stmt // SQLite's; PostgreSQL's driver keeps its own
	remote *watchdog            // nil for SQLite
}

// bind puts a statement as its database takes it.
func (s session) bind(query string, args []any) (context.Context, string, []any) {
	if s.remote == nil {
		return context.Background(), query, args
	}
	return s.remote.feed(), postgresQuery(query), postgresArgs(args)
}

func (s session) exec(query string, args ...any) error {
	ctx, query, args := s.bind(query, args)
	_, err := s.conn.ExecContext(ctx, query, args...)
	return err
}

func (s session) row(query string, args ...any) *sql.Row {
	ctx, query, args := s.bind(query, args)
	return s.conn.QueryRowContext(ctx, query, args...)
}

// statement compiles a query once for the life of an embedded connection.
func (s session) statement(query string) (stmt *sql.Stmt, err error) {
	stmt = s.kept[query]
	if stmt == nil {
		if stmt, err = s.conn.PrepareContext(context.Background(), query); err == nil {
			s.kept[query] = stmt
		}
	}
	return stmt, err
}

// change is exec for a statement that is run often. It returns how many rows it changed.
func (s session) change(query string, args ...any) (int64, error) {
	if s.remote != nil {
		ctx, query, args := s.bind(query, args)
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

// get scans the one row of a query that is run often, and reports whether there was one.
func (s session) get(query string, args []any, into ...any) (bool, error) {
	if s.remote != nil {
		return scanned(s.row(query, args...).Scan(into...))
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

// each calls visit for each row, until it returns false or an error. visit must not use s.
func (s session) each(visit func(*sql.Rows) (bool, error), query string, args ...any) error {
	ctx, query, args := s.bind(query, args)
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

// isDatabaseError reports whether err is one after which the database may have given up the transaction.
func isDatabaseError(err error) bool {
	return errors.As(err, new(*sqlite.Error)) || errors.As(err, new(*pgconn.PgError))
}
