package store

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
)

// movedFile marks a state folder whose embedded store lives on elsewhere. To act on
// what is left, or pause it, would only seem to work.
const movedFile = "moved"

func (s *Store) checkUnmoved() error {
	path := filepath.Join(s.home, movedFile)
	if s.shared != nil {
		return nil
	} else if where, err := os.ReadFile(path); err == nil {
		return fmt.Errorf("this store was moved to PostgreSQL at %s; set CORDON_STORE, or remove %s to go back to the store as it was", where, path)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// MoveIn copies the state folder's embedded store into this one, which must be
// shared and empty. The embedded one is kept, and refused from then on.
func (s *Store) MoveIn() (rows int64, err error) {
	if s.shared == nil {
		return 0, errors.New("set CORDON_STORE to the URL of the PostgreSQL database to move to")
	} else if _, err := os.Stat(filepath.Join(s.home, databaseFile)); err != nil {
		return 0, fmt.Errorf("there is no embedded store to move: %w", err)
	}
	old, err := OpenAt(s.home, "")
	if err != nil {
		return 0, err
	}
	defer func() { _ = old.Close() }()
	mark := filepath.Join(s.home, movedFile) // first, so that no worker enlists after the look for them
	if err := placeFile(mark, []byte(s.Address().Name), os.Link); err != nil {
		return 0, err
	}
	err = old.checkIdle()
	if err == nil {
		err = old.db.write(written, func(from session) error {
			return s.persist(func(to session) (err error) {
				if rows, err = copyTables(to, from); err != nil {
					return err
				}
				return rehost(to, "", s.host)
			})
		})
	}
	if err != nil && !errors.Is(err, ErrUnreachable) { // with that one, it may have arrived
		err = errors.Join(err, os.Remove(mark))
	}
	return rows, err
}

func (s *Store) checkIdle() error {
	busy, err := s.behind(math.MaxInt64)
	if err == nil && len(busy) > 0 {
		return fmt.Errorf("process %s still uses the embedded store; stop it first", strings.Join(busy, ", "))
	}
	return err
}
