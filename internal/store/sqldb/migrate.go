package sqldb

import (
	"embed"
	"errors"
	"fmt"
)

// migrations are applied in the order of their names. A database's version is
// the number applied. Never change one that has been released. Each is
// written twice, under the same name: for SQLite and for PostgreSQL.
//
//go:embed migrations
var migrations embed.FS

// SchemaVersion is the number of migrations.
const SchemaVersion = 7

// migrate brings the database up to date. If it is already, that costs one
// Read of its header.
func (db *SQLite) migrate() error {
	return retryBusy(func() error {
		s := db.Conn()
		if version, err := readVersion(s); err != nil || version == SchemaVersion {
			return err
		} else if err := db.whole(); err != nil {
			return err
		}
		var mode string
		if err := s.Row("PRAGMA journal_mode = WAL").Scan(&mode); err != nil {
			return err
		}
		if mode != "wal" {
			return fmt.Errorf("this file system cannot hold a write-ahead log (journal mode %q); set CORDON_HOME to a local folder", mode)
		}
		return db.Write(Durable, applyMigrations)
	})
}

func applyMigrations(s Conn) error {
	version, err := readVersion(s) // again: another process may have been first
	if err != nil || version == SchemaVersion {
		return err
	}
	if err := runMigrations(s, version, "sqlite"); err != nil {
		return err
	}
	return s.Exec(fmt.Sprintf("PRAGMA user_version = %d", SchemaVersion))
}

// runMigrations applies those that follow a version, in one dialect.
func runMigrations(s Conn, version uint32, dialect string) error {
	dir := "migrations/" + dialect
	files, err := migrations.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, file := range files[version:] {
		script, err := migrations.ReadFile(dir + "/" + file.Name())
		if err == nil {
			err = s.Exec(string(script))
		}
		if err != nil {
			return fmt.Errorf("migration %s: %w", file.Name(), err)
		}
	}
	return nil
}

func readVersion(s Conn) (version uint32, err error) {
	if err := s.Row("PRAGMA user_version").Scan(&version); err != nil {
		return 0, err
	}
	return version, checkVersion(version)
}

func checkVersion(version uint32) error {
	if version > SchemaVersion {
		return fmt.Errorf("%w (schema %d; this one knows %d)", ErrNewer, version, SchemaVersion)
	}
	return nil
}

// sharedSchema holds what the files of a state folder do for an embedded store. None of it is ever copied.
const sharedSchema = `
CREATE TABLE site (version INTEGER NOT NULL, host_key TEXT NOT NULL, bell BIGINT NOT NULL);
INSERT INTO site VALUES (0, '', 0);
CREATE TABLE receipts (writer TEXT PRIMARY KEY, serial BIGINT NOT NULL, made TIMESTAMPTZ NOT NULL);
CREATE TABLE workers (id TEXT PRIMARY KEY, host TEXT NOT NULL, epoch BIGINT NOT NULL, renewed TIMESTAMPTZ NOT NULL);
CREATE TABLE turns (name TEXT PRIMARY KEY, worker TEXT NOT NULL, ticket BIGINT NOT NULL)`

func (db *Postgres) migrate() error {
	return db.Read(func(q Conn) error {
		if version, err := sharedVersion(q); err != nil || version == SchemaVersion {
			return err
		}
		defer q.rollBack()
		if err := q.Exec("BEGIN; " + lockStore); err != nil {
			return err
		}
		version, err := sharedVersion(q) // again: another process may have been first
		if err == nil && version == 0 {
			err = q.Exec(sharedSchema)
		}
		if err == nil {
			err = runMigrations(q, version, "postgres")
		}
		if err != nil {
			return err
		}
		return q.Exec(fmt.Sprintf("UPDATE site SET version = %d; COMMIT", SchemaVersion))
	})
}

func sharedVersion(q Conn) (version uint32, err error) {
	var made, unicode bool
	err = q.Row(`SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'site'),
		current_setting('server_encoding') = 'UTF8'`).Scan(&made, &unicode)
	if err == nil && !unicode {
		err = errors.New("the database's encoding must be UTF8")
	}
	if err != nil || !made {
		return 0, err
	} else if err := q.Row(`SELECT version FROM site`).Scan(&version); err != nil {
		return 0, err
	}
	return version, checkVersion(version)
}
