package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/coord"
	"github.com/cordon-run/cordon/internal/store/sqldb"
	"github.com/cordon-run/cordon/internal/store/statefile"
)

// Backup writes the store as it is at one moment to a new file, which is an
// SQLite database whichever the store is. Others may go on using the store.
func (s *Store) Backup(path string) (rows int64, err error) {
	if _, err := os.Lstat(path); err == nil {
		return 0, fmt.Errorf("%s: %w", path, fs.ErrExist)
	} else if err := s.Log(SiteLog).Close(nil); err != nil { // by which Restore knows the key
		return 0, err
	}
	dir, err := os.MkdirTemp(filepath.Dir(path), ".backup-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	draft, err := filepath.Abs(filepath.Join(dir, sqldb.FileName))
	if err != nil {
		return 0, err
	}
	file, err := sqldb.OpenSQLite(draft)
	if err != nil {
		return 0, err
	}
	err = file.Conn().Exec("PRAGMA journal_mode = DELETE") // so that it is one file
	if err == nil {
		err = s.db.Snapshot(func(from sqldb.Conn) error {
			return file.Write(sqldb.Durable, func(to sqldb.Conn) (err error) {
				rows, err = sqldb.CopyTables(to, from)
				return err
			})
		})
	}
	if err = errors.Join(err, file.Close(), os.Chmod(draft, 0o600)); err == nil {
		err = os.Link(draft, path)
	}
	if err != nil {
		return 0, err
	}
	return rows, hostfs.Sync(filepath.Dir(path))
}

// Restore fills an empty store from a back-up, which it leaves as it is. then is
// called in the same transaction, so that nobody acts on the past before it has.
func (s *Store) Restore(path string, then func(*Tx) error) (rows int64, err error) {
	dir, err := os.MkdirTemp(s.home, ".restore-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	file, err := openCopy(path, filepath.Join(dir, sqldb.FileName))
	if err != nil {
		return 0, fmt.Errorf("read the back-up %s: %w", path, err)
	}
	defer func() { _ = file.Close() }()
	if err := checkBackup(s, file); err != nil {
		return 0, fmt.Errorf("the back-up %s: %w", path, err)
	}
	former, _ := os.ReadFile(filepath.Join(s.home, hostFile)) // if this folder shared the store, its stages are here still
	err = file.Snapshot(func(from sqldb.Conn) error {
		return s.Atomically(func(tx *Tx) (err error) {
			if rows, err = sqldb.CopyTables(tx.writing(), from); err != nil {
				return err
			} else if len(former) > 0 && s.shared == nil {
				err = rehost(tx.q, strings.TrimSpace(string(former)), "")
			} else {
				err = rehost(tx.q, "", s.host)
			}
			if err != nil {
				return err
			}
			return then(tx)
		})
	})
	return rows, err
}

// openCopy works on a copy, since an older schema must be migrated.
func openCopy(path, scratch string) (*sqldb.SQLite, error) {
	from, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer from.Close()
	to, err := os.Create(scratch)
	if err != nil {
		return nil, err
	}
	_, err = io.Copy(to, from)
	if err = errors.Join(err, to.Close()); err != nil {
		return nil, err
	}
	return sqldb.OpenSQLite(scratch)
}

func checkBackup(s *Store, file *sqldb.SQLite) error {
	var verdict string
	if err := file.Conn().Row("PRAGMA quick_check(1)").Scan(&verdict); err != nil {
		return err
	} else if verdict != "ok" {
		return errors.New("it is damaged: " + verdict)
	}
	past := &Store{db: file, key: s.key}
	signed, err := past.Checkpoint(SiteLog)
	if err != nil {
		return fmt.Errorf("cordon store backup did not write it: %w", err)
	} else if _, err := proof.NewVerifier(signed, proof.SiteOrigin, s.PublicKey()); err != nil {
		return ErrOtherKey
	} else if err := past.Verify(SiteLog); !errors.Is(err, proof.ErrUnsealed) {
		return err
	}
	return nil
}

// rehost hands the runs and the trust of one state folder to another. An embedded store's has the name "".
func rehost(q sqldb.Conn, from, to string) error {
	if from == to {
		return nil
	} else if err := q.Exec(`UPDATE runs SET host = $2 WHERE host = $1`, from, to); err != nil {
		return err
	}
	return q.Exec(`UPDATE trust SET path = $2 || substr(path, length($1) + 1) WHERE substr(path, 1, length($1) + 1) = $1 || '/'`, from, to)
}

// MoveIn copies the state folder's embedded store into this one, which must be
// shared and empty. The embedded one is kept, and refused from then on.
func (s *Store) MoveIn() (rows int64, err error) {
	if s.shared == nil {
		return 0, errors.New("set CORDON_STORE to the URL of the PostgreSQL database to move to")
	} else if _, err := os.Stat(filepath.Join(s.home, sqldb.FileName)); err != nil {
		return 0, fmt.Errorf("there is no embedded store to move: %w", err)
	}
	mark := filepath.Join(s.home, coord.MovedFile)
	if where, err := os.ReadFile(mark); err == nil {
		return 0, fmt.Errorf("this state folder uses PostgreSQL at %s already; to move its embedded store all the same, remove %s", where, mark)
	}
	old, err := OpenAt(s.home, "")
	if err != nil {
		return 0, err
	}
	defer func() { _ = old.Close() }()
	if err := statefile.Place(mark, []byte(s.Address().Name), os.Link); err != nil { // first, so that no worker registers after the look for them
		return 0, err
	}
	err = checkIdle(old.Peers)
	if err == nil {
		err = old.db.Write(sqldb.NoSync, func(from sqldb.Conn) error {
			return sqldb.Persist(s.db, func(to sqldb.Conn) (err error) {
				if rows, err = sqldb.CopyTables(to, from); err != nil {
					return err
				}
				return rehost(to, "", s.host)
			})
		})
	}
	if err != nil && !errors.Is(err, sqldb.ErrUnreachable) { // with that one, it may have arrived
		err = errors.Join(err, os.Remove(mark))
	}
	return rows, err
}

func checkIdle(peers *coord.Peers) error {
	busy, err := peers.Behind(math.MaxInt64)
	if err == nil && len(busy) > 0 {
		return fmt.Errorf("process %s still uses the embedded store; stop it first", strings.Join(busy, ", "))
	}
	return err
}
