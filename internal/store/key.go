package store

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

const keyFile = "host.key"

// ErrOtherKey reports a host key that is not the one with which a store's logs are signed.
var ErrOtherKey = errors.New("the store is signed with another host key; copy that key to this machine, and name it in CORDON_KEY_FILE")

func (s *Store) loadKey() error {
	seed, err := s.hostKey()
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

// hostKey takes the key that $CORDON_KEY_FILE names as the user's choice. The state
// folder's own must be the one that an embedded store is signed with.
func (s *Store) hostKey() (proof.Seed, error) {
	if path := os.Getenv("CORDON_KEY_FILE"); path != "" {
		seed, err := readKey(path)
		if err != nil {
			return proof.Seed{}, fmt.Errorf("CORDON_KEY_FILE: %w", err)
		}
		return seed, nil
	}
	path := filepath.Join(s.home, keyFile)
	db, ok := s.db.(*embedded)
	if !ok {
		return keyAt(path)
	} else if seed, err := readKey(path); err == nil && db.mark.get(keySlot) == fingerprint(seed) {
		return seed, nil // without the millisecond that it takes to expand it
	}
	site, err := s.head(SiteLog)
	if err != nil {
		return proof.Seed{}, err
	} else if site.checkpoint == "" {
		return keyAt(path)
	}
	seed, err := readKey(path) // again: another process may have made it since
	if err == nil {
		err = db.read(func(q session) error {
			if signs, err := signsStore(q, seed, site); err != nil {
				return err
			} else if !signs {
				return errors.New(path + " is not the key that the store is signed with")
			}
			db.setMark(keySlot, fingerprint(seed))
			return nil
		})
	}
	if err != nil {
		return proof.Seed{}, fmt.Errorf("%w; put the store's key there, or name it or a new one in CORDON_KEY_FILE", err)
	}
	return seed, nil
}

// signsStore also accepts a key that a rotation has put on record, whose first seal may be yet to come.
func signsStore(q session, seed proof.Seed, site *head) (bool, error) {
	public := seed.Key().Public().(ed25519.PublicKey)
	if _, err := proof.NewVerifier([]byte(site.checkpoint), proof.SiteOrigin, public); err == nil {
		return true, nil
	}
	return q.get(`SELECT 1 FROM retired_keys WHERE key = $1`, []any{proof.EncodeKey(public)}, new(int))
}

func fingerprint(seed proof.Seed) uint64 {
	sum := sha256.Sum256(append([]byte("cordon host key\n"), seed[:]...))
	return binary.BigEndian.Uint64(sum[:])
}

// ReviewerKey returns the key with which the local user approves, and makes it on first use.
func (s *Store) ReviewerKey() (ed25519.PrivateKey, error) {
	seed, err := keyAt(filepath.Join(s.home, "reviewer.key"))
	if err != nil {
		return nil, fmt.Errorf("the local reviewer's key: %w", err)
	}
	return seed.Key(), nil
}

func keyAt(path string) (proof.Seed, error) {
	seed, err := readKey(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return seed, err
	}
	if err := makeKey(path); err != nil {
		return proof.Seed{}, err
	}
	return readKey(path)
}

func readKey(path string) (proof.Seed, error) {
	f, err := os.Open(path)
	if err != nil {
		return proof.Seed{}, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, 16<<10))
	if err != nil {
		return proof.Seed{}, err
	}
	seed, err := proof.ParsePrivateKey(text)
	if err != nil {
		return proof.Seed{}, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return seed, nil
}

// makeKey leaves a key at path. Of several processes that race, one wins.
func makeKey(path string) error {
	if _, err := GenerateKey(path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(filepath.Dir(path))
}

// GenerateKey writes a new private key to path, which must not exist.
func GenerateKey(path string) (seed proof.Seed, err error) {
	rand.Read(seed[:])
	return seed, placeFile(path, proof.MarshalPrivateKey(seed), os.Link)
}

// placeFile has place put a finished file at path, so that nobody sees half of it.
func placeFile(path string, content []byte, place func(from, to string) error) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".key-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(content)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := place(f.Name(), path); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}
