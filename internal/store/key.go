package store

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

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

// SigningKey returns the host's private key.
func (s *Store) SigningKey() ed25519.PrivateKey { return s.key() }

// PublicKeys returns the host's key, then its retired keys, newest first. A
// retired key that cannot be read is left out, so what it signed is refused.
func (s *Store) PublicKeys() []ed25519.PublicKey {
	keys := []ed25519.PublicKey{s.PublicKey()}
	_ = s.db.Read(func(q sqldb.Conn) error {
		return q.Each(func(rows *sql.Rows) (bool, error) {
			var text string
			err := rows.Scan(&text)
			if key, bad := proof.DecodeKey(text); bad == nil && !key.Equal(keys[0]) {
				keys = append(keys, key)
			}
			return true, err
		}, `SELECT key FROM retired_keys ORDER BY retired DESC`)
	})
	return keys
}

// Rotate replaces the host's key, and notes that in the site log. Nothing else
// may use this Store meanwhile. Other processes sign with the old key until they end.
func (s *Store) Rotate() error {
	if os.Getenv("CORDON_KEY_FILE") != "" {
		return errors.New("CORDON_KEY_FILE names the host key, and Cordon does not replace that file; unset it to rotate the state folder's own key")
	}
	var seed proof.Seed
	rand.Read(seed[:])
	key, now := seed.Key(), time.Now()
	old, next := proof.EncodeKey(s.PublicKey()), proof.EncodeKey(key.Public().(ed25519.PublicKey))
	// Both keys go on record first, so that no crash or race leaves a seal by a key that the store does not know.
	err := s.db.Write(sqldb.Durable, func(tx sqldb.Conn) error {
		err := tx.Exec(`INSERT INTO retired_keys (key, retired) VALUES ($1, $3), ($2, $4) ON CONFLICT (key) DO NOTHING`,
			old, next, now.UnixNano(), now.UnixNano()+1)
		if err != nil {
			return err
		}
		return noteInSiteLog(tx, proof.Event{Time: now, Kind: proof.KindRotate, Detail: map[string]any{"old": old, "new": next}}, s.key())
	})
	if err == nil {
		err = statefile.Place(filepath.Join(s.home, keyFile), proof.MarshalPrivateKey(seed), os.Rename)
	}
	if err != nil {
		return fmt.Errorf("rotate the host key: %w", err)
	}
	s.key = func() ed25519.PrivateKey { return key }
	if err := checkKey(s); err != nil {
		return err
	}
	return s.Log(SiteLog).Close(nil)
}
