package store

import (
	"crypto/ed25519"
	"database/sql"

	"github.com/cordon-run/cordon/internal/proof"
)

// SigningKey returns the host's private key.
func (s *Store) SigningKey() ed25519.PrivateKey { return s.key() }

// PublicKeys returns the host's key, then its retired keys, newest first. A
// retired key that cannot be read is left out, so what it signed is refused.
func (s *Store) PublicKeys() []ed25519.PublicKey {
	keys := []ed25519.PublicKey{s.PublicKey()}
	_ = s.db.read(func(q session) error {
		return q.each(func(rows *sql.Rows) (bool, error) {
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
