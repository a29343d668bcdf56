package store

import (
	"embed"
	"fmt"
)

// migrations are applied in the order of their names. A database's version is
// the number applied. Never change one that has been released. They are written
// for SQLite, and dialect.go says how PostgreSQL reads them.
//
//go:embed migrations/*.sql
var migrations embed.FS

// schemaVersion is the number of migrations.
const schemaVersion = 7

// migrate brings the database up to date. If it is already, that costs one
// read of its header.
func (db *embedded) migrate() error {
	return retryBusy(func() error {
		s := db.session()
		if version, err := readVersion(s); err != nil || version == schemaVersion {
			return err
		} else if err := db.whole(); err != nil {
			return err
		}
		var mode string
		if err := s.row("PRAGMA journal_mode = WAL").Scan(&mode); err != nil {
			return err
		}
		if mode != "wal" {
			return fmt.Errorf("this file system cannot hold a write-ahead log (journal mode %q); set CORDON_HOME to a local folder", mode)
		}
		return db.write(durable, applyMigrations)
	})
}

func applyMigrations(s session) error {
	version, err := readVersion(s) // again: another process may have been first
	if err != nil || version == schemaVersion {
		return err
	}
	if err := runMigrations(s, version, func(script string) string { return script }); err != nil {
		return err
	}
	return s.exec(fmt.Sprintf("PRAGMA user_version = %d", schemaVersion))
}

// runMigrations applies those that follow a version, each as translate words it.
func runMigrations(s session, version uint32, translate func(string) string) error {
	files, err := migrations.ReadDir("migrations")
	if err != nil {
		return err
	}
	for _, file := range files[version:] {
		script, err := migrations.ReadFile("migrations/" + file.Name())
		if err == nil {
			err = s.exec(translate(string(script)))
		}
		if err != nil {
			return fmt.Errorf("migration %s: %w", file.Name(), err)
		}
	}
	return nil
}

func readVersion(s session) (version uint32, err error) {
	if err := s.row("PRAGMA user_version").Scan(&version); err != nil {
		return 0, err
	}
	return version, checkVersion(version)
}

func checkVersion(version uint32) error {
	if version > schemaVersion {
		return fmt.Errorf("%w (schema %d; this one knows %d)", ErrNewer, version, schemaVersion)
	}
	return nil
}
