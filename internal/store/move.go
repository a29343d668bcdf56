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

// movedFile marks a state folder whose store is in PostgreSQL. To act on an
// embedded one there, or pause it, would only seem to work.
const movedFile = "moved"

func (s *Store) checkUnmoved() error {
	path := filepath.Join(s.home, movedFile)
	if where, err := os.ReadFile(path); err == nil {
		return fmt.Errorf("this state folder's store was moved to PostgreSQL at %s; set CORDON_STORE, or remove %s to use the embedded one", where, path)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// markMoved is for a folder that acts on a shared store, whether or not it ever had its own.
func (s *Store) markMoved() error {
	path, where := filepath.Join(s.home, movedFile), s.Address().Name
	if marked, err := os.ReadFile(path); err == nil && string(marked) == where {
		return nil
	}
	return placeFile(path, []byte(where), os.Rename)
}

// MoveIn copies the state folder's embedded store into this one, which must be
// shared and empty. The embedded one is kept, and refused from then on.
func (s *Store) MoveIn() (rows int64, err error) {
	if s.shared == nil {
		return 0, errors.New("set CORDON_STORE to the URL of the PostgreSQL database to move to")
	} else if _, err := os.Stat(filepath.Join(s.home, databaseFile)); err != nil {
		return 0, fmt.Errorf("there is no embedded store to move: %w", err)
	}
	mark := filepath.Join(s.home, movedFile)
	if where, err := os.ReadFile(mark); err == nil {
		return 0, fmt.Errorf("this state folder uses PostgreSQL at %s already; to move its embedded store all the same, remove %s", where, mark)
	}
	old, err := OpenAt(s.home, "")
	if err != nil {
		return 0, err
	}
	defer func() { _ = old.Close() }()
	if err := placeFile(mark, []byte(s.Address().Name), os.Link); err != nil { // first, so that no worker enlists after the look for them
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
