// Package coord lets the processes that use one store coordinate: locks on resources,
// a signal that the store has changed, and which workers and ports are alive.
//
// With SQLite these are files in the state folder, whose locks end with their
// process. With PostgreSQL they are rows that last as long as their worker's
// lease, so a worker that is cut off must stop by itself: see Worker.Lapsed.
// The package assumes a local file system that no workload can reach.
package coord

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/store/sqldb"
	"github.com/cordon-run/cordon/internal/store/statefile"
)

// Peers is one process's link to the others. It is safe for concurrent use.
type Peers struct {
	home   string          // the state folder
	shared *sqldb.Postgres // nil if the store is embedded
	host   string          // the state folder's name in a shared store

	signal changeSignal
	queues lockQueues
}

// New returns the Peers of a state folder. For an embedded store, shared is nil and host is empty.
func New(home string, shared *sqldb.Postgres, host string) *Peers {
	return &Peers{home: home, shared: shared, host: host}
}

// MovedFile marks a state folder whose store is in PostgreSQL. To act on an
// embedded one there, or pause it, would only seem to work.
const MovedFile = "moved"

// CheckUnmoved fails if the state folder has a MovedFile.
func (p *Peers) CheckUnmoved() error {
	path := filepath.Join(p.home, MovedFile)
	if where, err := os.ReadFile(path); err == nil {
		return fmt.Errorf("this state folder's store was moved to PostgreSQL at %s; set CORDON_STORE, or remove %s to use the embedded one", where, path)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// markMoved is for a folder that acts on a shared store, whether or not it ever had its own.
func (p *Peers) markMoved() error {
	path, where := filepath.Join(p.home, MovedFile), p.shared.Address.Name
	if marked, err := os.ReadFile(path); err == nil && string(marked) == where {
		return nil
	}
	return statefile.Place(path, []byte(where), os.Rename)
}
