package store

import (
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// Trust durably notes that the user accepts the contract at path as it is
// now, in place of any earlier form, and records that in the site log. In a
// shared store, it holds for this state folder alone.
func (s *Store) Trust(path, digest, text string) error {
	key := s.key()
	err := s.db.Write(sqldb.Durable, func(tx sqldb.Conn) error {
		err := tx.Exec(`INSERT INTO trust (path, digest, body) VALUES ($1, $2, $3)
			ON CONFLICT (path) DO UPDATE SET digest = $2, body = $3`, s.host+proof.Escape(path), digest, proof.Escape(text))
		if err != nil {
			return err
		}
		return noteInSiteLog(tx, proof.Event{Time: time.Now(), Kind: proof.KindTrust, Resource: path, ContractDigest: digest}, key)
	})
	if err != nil {
		return fmt.Errorf("trust %s: %w", path, err)
	}
	return nil
}

// Trusted returns what Trust last noted for path.
func (s *Store) Trusted(path string) (digest, text string, ok bool, err error) {
	err = s.db.Read(func(q sqldb.Conn) error {
		return q.Row(`SELECT digest, body FROM trust WHERE path = $1`, s.host+proof.Escape(path)).Scan(&digest, &text)
	})
	if errors.Is(err, sql.ErrNoRows) {
		return "", "", false, nil
	}
	if err != nil {
		return "", "", false, fmt.Errorf("look up trust in %s: %w", path, err)
	}
	return digest, proof.Unescape(text), true, nil
}

// TrustedPaths lists, in order, the paths for which Trust was called in this state folder.
func (s *Store) TrustedPaths() (paths []string, err error) {
	err = s.db.Read(func(q sqldb.Conn) error {
		return q.Each(func(rows *sql.Rows) (bool, error) {
			var name string
			err := rows.Scan(&name)
			if path, ours := strings.CutPrefix(name, s.host); ours && filepath.IsAbs(path) {
				paths = append(paths, proof.Unescape(path))
			}
			return true, err
		}, `SELECT path FROM trust ORDER BY path`)
	})
	return paths, err
}
