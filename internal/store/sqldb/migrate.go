package sqldb

import (
	"embed"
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
