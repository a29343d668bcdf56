package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// sharedSchema holds what the files of a state folder do for an embedded store. None of it is ever copied.
const sharedSchema = `
CREATE TABLE site (version INTEGER NOT NULL, host_key TEXT NOT NULL, bell BIGINT NOT NULL);
INSERT INTO site VALUES (0, '', 0);
CREATE TABLE receipts (writer TEXT PRIMARY KEY, serial BIGINT NOT NULL, made TIMESTAMPTZ NOT NULL);
CREATE TABLE workers (id TEXT PRIMARY KEY, host TEXT NOT NULL, epoch BIGINT NOT NULL, renewed TIMESTAMPTZ NOT NULL);
CREATE TABLE turns (name TEXT PRIMARY KEY, worker TEXT NOT NULL, ticket BIGINT NOT NULL)`

func (db *postgres) migrate() error {
	return db.read(func(q session) error {
		if version, err := sharedVersion(q); err != nil || version == schemaVersion {
			return err
		}
		defer q.rollBack()
		if err := q.exec("BEGIN; " + lockWriters); err != nil {
			return err
		}
		version, err := sharedVersion(q) // again: another process may have been first
		if err == nil && version == 0 {
			err = q.exec(sharedSchema)
		}
		if err == nil {
			err = runMigrations(q, version, postgresSchema)
		}
		if err != nil {
			return err
		}
		return q.exec(fmt.Sprintf("UPDATE site SET version = %d; COMMIT", schemaVersion))
	})
}

func sharedVersion(q session) (version uint32, err error) {
	var made, unicode bool
	err = q.row(`SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'site'),
		current_setting('server_encoding') = 'UTF8'`).Scan(&made, &unicode)
	if err == nil && !unicode {
		err = errors.New("the database's encoding must be UTF8")
	}
	if err != nil || !made {
		return 0, err
	} else if err := q.row(`SELECT version FROM site`).Scan(&version); err != nil {
		return 0, err
	}
	return version, checkVersion(version)
}

func (s *Store) join(location string) (err error) {
	if s.shared, err = openPostgres(location); err != nil {
		return err
	}
	s.db = s.shared
	if s.host, err = hostName(s.home); err != nil {
		return fmt.Errorf("name this state folder: %w", err)
	}
	return nil
}

const hostFile = "host.id"

// hostName returns the name of a state folder, which is made once: the machine's, and a random part.
func hostName(home string) (string, error) {
	path := filepath.Join(home, hostFile)
	name, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		machine, _ := os.Hostname()
		if err = placeFile(path, []byte(proof.Escape(machine)+"-"+NewRunID()+"\n"), os.Link); err == nil || errors.Is(err, fs.ErrExist) {
			name, err = os.ReadFile(path)
		}
	}
	if err == nil && strings.TrimSpace(string(name)) == "" {
		err = errors.New(path + " is empty")
	}
	return strings.TrimSpace(string(name)), err
}

// Owns reports whether a run was opened in this state folder, which alone has its locks and its stage.
func (s *Store) Owns(r Run) bool { return r.Host == s.host }
