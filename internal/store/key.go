package store

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/sqldb"
	"github.com/cordon-run/cordon/internal/store/statefile"
)

const keyFile = "host.key"

// ErrOtherKey reports a host key that is not the one with which a store's logs are signed.
var ErrOtherKey = errors.New("the store is signed with another host key; copy that key to this machine, and name it in CORDON_KEY_FILE")

func loadKey(s *Store) error {
	seed, err := hostKey(s)
	if err != nil {
		return fmt.Errorf("host key: %w", err)
	}
	s.key = sync.OnceValue(seed.Key)
	return checkKey(s)
}

// checkKey holds all who share a store to one key: the first one's, until that is rotated.
func checkKey(s *Store) error {
	if s.shared == nil {
		return nil
	}
	var theirs string
	ours := proof.EncodeKey(s.PublicKey())
	err := s.db.Read(func(q sqldb.Conn) error {
		if err := q.Row(`SELECT host_key FROM site`).Scan(&theirs); err != nil || theirs == ours {
			return err
		}
		err := q.Exec(`UPDATE site SET host_key = $1 WHERE host_key = '' OR $1 = (SELECT key FROM retired_keys ORDER BY retired DESC LIMIT 1)`, ours)
		if err != nil {
			return err
		}
		return q.Row(`SELECT host_key FROM site`).Scan(&theirs)
	})
	if err == nil && theirs != ours {
		return fmt.Errorf("%w (its public key is %s, and this machine's %s)", ErrOtherKey, theirs, ours)
	}
	return err
}

// hostKey takes the key that $CORDON_KEY_FILE names as the user's choice. The state
// folder's own must be the one that an embedded store is signed with.
func hostKey(s *Store) (proof.Seed, error) {
	if path := os.Getenv("CORDON_KEY_FILE"); path != "" {
		seed, err := statefile.ReadKey(path)
		if err != nil {
			return proof.Seed{}, fmt.Errorf("CORDON_KEY_FILE: %w", err)
		}
		return seed, nil
	}
	path := filepath.Join(s.home, keyFile)
	db, ok := s.db.(*sqldb.SQLite)
	if !ok {
		return statefile.LoadOrMakeKey(path)
	} else if seed, err := statefile.ReadKey(path); err == nil && db.KeyFingerprint() == fingerprint(seed) {
		return seed, nil // without the millisecond that it takes to expand it
	}
	site, err := s.head(SiteLog)
	if err != nil {
		return proof.Seed{}, err
	} else if site.checkpoint == "" {
		return statefile.LoadOrMakeKey(path)
	}
	seed, err := statefile.ReadKey(path) // again: another process may have made it since
	if err == nil {
		err = db.Read(func(q sqldb.Conn) error {
			if signs, err := signsStore(q, seed, site); err != nil {
				return err
			} else if !signs {
				return errors.New(path + " is not the key that the store is signed with")
			}
			db.SetKeyFingerprint(fingerprint(seed))
			return nil
		})
	}
	if err != nil {
		return proof.Seed{}, fmt.Errorf("%w; put the store's key there, or name it or a new one in CORDON_KEY_FILE", err)
	}
	return seed, nil
}

// signsStore also accepts a key that a rotation has put on record, whose first seal may be yet to come.
func signsStore(q sqldb.Conn, seed proof.Seed, site *head) (bool, error) {
	public := seed.Key().Public().(ed25519.PublicKey)
	if _, err := proof.NewVerifier([]byte(site.checkpoint), proof.SiteOrigin, public); err == nil {
		return true, nil
	}
	return q.Get(`SELECT 1 FROM retired_keys WHERE key = $1`, []any{proof.EncodeKey(public)}, new(int))
}

func fingerprint(seed proof.Seed) uint64 {
	sum := sha256.Sum256(append([]byte("cordon host key\n"), seed[:]...))
	return binary.BigEndian.Uint64(sum[:])
}

// ReviewerKey returns the key with which the local user approves, and makes it on first use.
func (s *Store) ReviewerKey() (ed25519.PrivateKey, error) {
	seed, err := statefile.LoadOrMakeKey(filepath.Join(s.home, "reviewer.key"))
	if err != nil {
		return nil, fmt.Errorf("the local reviewer's key: %w", err)
	}
	return seed.Key(), nil
}
