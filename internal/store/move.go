package store

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/store/coord"
	"github.com/cordon-run/cordon/internal/store/sqldb"
	"github.com/cordon-run/cordon/internal/store/statefile"
)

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
