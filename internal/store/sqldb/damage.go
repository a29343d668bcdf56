package sqldb

import (
	"errors"
	"fmt"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// A fileError says what is wrong with an embedded database's files, and what to do.
type fileError struct {
	path, state, cure string
	cause             error
}

func (e *fileError) Error() string {
	return fmt.Sprintf("%s %s: %v; %s", e.path, e.state, e.cause, e.cure)
}

func (e *fileError) Unwrap() error { return e.cause }

func damaged(path string, cause error) error {
	return &fileError{path, "is damaged", "set all the " + FileName + "* files aside, then start afresh or run: cordon store restore BACKUP", cause}
}

// explain names the file in those of SQLite's errors that are about it.
func explain(path string, err error) error {
	failure, ok := errors.AsType[*sqlite.Error](err)
	if !ok || errors.As(err, new(*fileError)) {
		return err
	}
	switch failure.Code() & 0xff {
	case sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB:
		return damaged(path, err)
	case sqlite3.SQLITE_FULL:
		return &fileError{path, "cannot be written", "make room on its disk", err}
	case sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN: // a full disk also shows as these
		return &fileError{path, "cannot be used", "see whether its disk is full, read-only or failing", err}
	}
	return err
}

// ExplainOpen words a failure of OpenSQLite for whoever owns the state folder.
func ExplainOpen(path string, err error) error {
	err = explain(path, err)
	if errors.As(err, new(*fileError)) {
		return err
	}
	return fmt.Errorf("open %s: %w", path, err)
}
