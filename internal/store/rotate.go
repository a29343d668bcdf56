package store

import (
	"crypto/ed25519"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/sqldb"
	"github.com/cordon-run/cordon/internal/store/statefile"
)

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
