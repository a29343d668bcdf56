package sqldb

import (
	"errors"
	"fmt"
)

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
		if err := q.Exec("BEGIN; " + lockWriters); err != nil {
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
