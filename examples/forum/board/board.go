// Package board keeps the forum's accounts and posts in SQLite, and enforces ownership, quota and quarantine.
//
// It assumes that only the operator can open the database file. It checks that a paper
// looks like a PDF, which says nothing of whether the paper is safe.
package board

import (
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"

	_ "modernc.org/sqlite" // the driver
)

// The reasons for which a request is refused.
var (
	ErrInvalid         = errors.New("invalid input")
	ErrUnauthenticated = errors.New("not logged in")
	ErrForbidden       = errors.New("not allowed")
	ErrNotFound        = errors.New("no such post")
	ErrConflict        = errors.New("conflict")
	ErrQuota           = errors.New("over quota")
)

// An account's use is summed from its posts, so there is no counter to drift.
// AUTOINCREMENT keeps a deleted post's id from ever naming another.
const schema = `
CREATE TABLE IF NOT EXISTS accounts (name TEXT PRIMARY KEY, salt BLOB NOT NULL, hash BLOB NOT NULL) STRICT;
CREATE TABLE IF NOT EXISTS sessions (
	hash BLOB PRIMARY KEY, account TEXT NOT NULL REFERENCES accounts, assistant INT NOT NULL, expires INT NOT NULL
) STRICT;
CREATE TABLE IF NOT EXISTS posts (
	id INTEGER PRIMARY KEY AUTOINCREMENT, account TEXT NOT NULL REFERENCES accounts, retry_key TEXT,
	assistant INT NOT NULL, quarantined INT NOT NULL, size INT NOT NULL, pdf_sha256 TEXT NOT NULL,
	title TEXT NOT NULL, body TEXT NOT NULL, pdf BLOB,
	UNIQUE (account, retry_key)
) STRICT;
CREATE INDEX IF NOT EXISTS posts_size ON posts (account, size);`

// A Board is safe for concurrent use, also by several processes.
type Board struct{ db *sql.DB }

// Open opens the database at path, and makes it if there is none.
func Open(path string) (*Board, error) {
	// SQLite would make a file that others can read.
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		err = file.Close()
	}
	if err != nil && !errors.Is(err, os.ErrExist) {
		return nil, err
	}
	// An immediate transaction takes the write lock before it reads, so two cannot both see room for one.
	db, err := sql.Open("sqlite", "file:"+url.PathEscape(path)+
		"?_txlock=immediate&_pragma=busy_timeout(30000)&_pragma=journal_mode(wal)&_pragma=foreign_keys(1)&_pragma=secure_delete(1)")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(8)
	if _, err := db.Exec(schema); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", path, err), db.Close())
	}
	return &Board{db}, nil
}

// Close closes the database.
func (b *Board) Close() error { return b.db.Close() }

func (b *Board) transact(work func(*sql.Tx) error) error {
	tx, err := b.db.Begin()
	if err != nil {
		return err
	}
	if err := work(tx); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

// change runs a statement, and returns unmatched if it changed no row.
func (b *Board) change(unmatched error, statement string, args ...any) error {
	result, err := b.db.Exec(statement, args...)
	if err != nil {
		return err
	}
	if n, err := result.RowsAffected(); err != nil || n > 0 {
		return err
	}
	return unmatched
}
