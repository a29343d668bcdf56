// Package store keeps runs, their logs and actions, and what operators have decided.
//
// Any number of processes may use one store at once: on one machine with SQLite,
// or on many with PostgreSQL. Logs only grow, and a write that is called durable
// survives a power cut. Other writes survive the end of the process.
//
// The package assumes a local file system and a state folder that no workload
// can reach. Whoever can read the host key in that folder can rewrite a log and
// seal it again.
package store

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/coord"
	"github.com/cordon-run/cordon/internal/store/sqldb"
	"github.com/cordon-run/cordon/internal/store/statefile"
)

var (
	// ErrNotFound reports that no run matches.
	ErrNotFound = errors.New("no such run")
	// ErrAmbiguous reports that several runs match. The error is an *AmbiguousError.
	ErrAmbiguous = errors.New("more than one run matches")
)

// A Store is an open state folder, and the database that goes with it. It is safe for concurrent use.
type Store struct {
	// Peers coordinates this process with the others that use the store.
	Peers *coord.Peers

	home   string
	db     sqldb.DB
	shared *sqldb.Postgres // db, unless that is embedded
	host   string          // this state folder's name in a shared store
	key    func() ed25519.PrivateKey

	jobs *sqldb.Queue[*job]

	mu     sync.Mutex        // guards the rest; taken after a Log's locks
	queued map[*Log]struct{} // logs with events that are not written yet
	closed bool
}

// Home returns the absolute path of the state folder, which may not exist yet.
func Home() (string, error) {
	if home := os.Getenv("CORDON_HOME"); home != "" {
		return filepath.Abs(home)
	}
	// The XDG specification says to ignore a relative path.
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "cordon"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("find the state folder (set CORDON_HOME to name one): %w", err)
	}
	return filepath.Abs(filepath.Join(home, ".local", "state", "cordon"))
}

// Open opens the store that $CORDON_STORE names, or else the one embedded in the
// folder home. It makes the folder, the tables and the host key if they are
// missing, and takes the database's password out of the environment.
func Open(home string) (*Store, error) {
	location, err := sqldb.Location()
	if err != nil {
		return nil, err
	}
	return OpenAt(home, location)
}

// OpenAt is Open for a PostgreSQL URL, or with none for the embedded store.
func OpenAt(home, location string) (*Store, error) {
	s, err := openAt(home, location)
	if err != nil {
		return nil, err
	} else if err := s.Check(); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// OpenUnchecked is Open that leaves it to Check, or else to the first use, to find that commits were lost.
func OpenUnchecked(home string) (*Store, error) {
	location, err := sqldb.Location()
	if err != nil {
		return nil, err
	}
	return openAt(home, location)
}

// Check fails if the store has lost commits, as every use then does.
func (s *Store) Check() error { return s.db.Read(func(sqldb.Conn) error { return nil }) }

func openAt(home, location string) (*Store, error) {
	home, err := filepath.Abs(home)
	if err == nil {
		err = statefile.MakePrivateDir(home)
	}
	if err != nil {
		return nil, fmt.Errorf("prepare the state folder: %w", err)
	}
	s := &Store{home: home, queued: map[*Log]struct{}{}}
	if location != "" {
		err = openShared(s, location)
	} else {
		err = openEmbedded(s)
	}
	if err == nil {
		s.jobs = newQueue(s)
		err = loadKey(s)
	}
	if err == nil {
		return s, nil
	} else if s.db != nil {
		_ = s.db.Close()
	}
	return nil, err
}

func openEmbedded(s *Store) error {
	s.Peers = coord.New(s.home, nil, "")
	if err := s.Peers.CheckUnmoved(); err != nil {
		return err
	}
	path := filepath.Join(s.home, sqldb.FileName)
	db, err := sqldb.OpenSQLite(path)
	if err != nil {
		return sqldb.ExplainOpen(path, err)
	}
	s.db = db
	return nil
}

// PublicKey returns the key that verifies this host's checkpoints.
func (s *Store) PublicKey() ed25519.PublicKey {
	return s.key().Public().(ed25519.PublicKey)
}

// Ping reports whether the database answers.
func (s *Store) Ping() error {
	_, err := s.Epoch()
	return err
}

// Close writes the events that are still queued, without sealing them, and
// closes the store. A second Close does nothing.
func (s *Store) Close() error {
	s.mu.Lock()
	s.closed = true
	logs := slices.Collect(maps.Keys(s.queued))
	s.mu.Unlock()
	var errs []error
	for _, l := range logs {
		errs = append(errs, l.Flush())
	}
	s.Peers.Close()
	return errors.Join(append(errs, s.db.Close())...)
}

func openShared(s *Store, location string) (err error) {
	if s.shared, err = sqldb.OpenPostgres(location); err != nil {
		return err
	}
	s.db = s.shared
	if s.host, err = hostName(s.home); err != nil {
		return fmt.Errorf("name this state folder: %w", err)
	}
	s.Peers = coord.New(s.home, s.shared, s.host)
	return nil
}

const hostFile = "host.id"

// hostName returns the name of a state folder, which is made once: the machine's, and a random part.
func hostName(home string) (string, error) {
	path := filepath.Join(home, hostFile)
	name, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		machine, _ := os.Hostname()
		if err = statefile.Place(path, []byte(proof.Escape(machine)+"-"+NewRunID()+"\n"), os.Link); err == nil || errors.Is(err, fs.ErrExist) {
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

// Shared reports whether the store is in PostgreSQL.
func (s *Store) Shared() bool { return s.shared != nil }

// Address says where the database is. For an embedded one it has only a Name.
func (s *Store) Address() sqldb.Address {
	if s.shared == nil {
		return sqldb.Address{Name: filepath.Join(s.home, sqldb.FileName)}
	}
	return s.shared.Address
}
