package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/proof"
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

// ErrOtherKey reports a host key that is not the one with which a store's logs are signed.
var ErrOtherKey = errors.New("the store is signed with another host key; copy that key to this machine, and name it in CORDON_KEY_FILE")

func (s *Store) loadKey() error {
	seed, err := hostKey(s.home)
	if err != nil {
		return fmt.Errorf("host key: %w", err)
	}
	s.key = sync.OnceValue(seed.Key)
	return s.checkKey()
}

// checkKey holds all who share a store to one key: the first one's, until that is rotated.
func (s *Store) checkKey() error {
	if s.shared == nil {
		return nil
	}
	var theirs string
	ours := proof.EncodeKey(s.PublicKey())
	err := s.db.read(func(q session) error {
		if err := q.row(`SELECT host_key FROM site`).Scan(&theirs); err != nil || theirs == ours {
			return err
		}
		err := q.exec(`UPDATE site SET host_key = $1 WHERE host_key = '' OR $1 = (SELECT key FROM retired_keys ORDER BY retired DESC LIMIT 1)`, ours)
		if err != nil {
			return err
		}
		return q.row(`SELECT host_key FROM site`).Scan(&theirs)
	})
	if err == nil && theirs != ours {
		return fmt.Errorf("%w (its public key is %s, and this machine's %s)", ErrOtherKey, theirs, ours)
	}
	return err
}
