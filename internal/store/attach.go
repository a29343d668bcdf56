package store

import (
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// Attach stores data under its digest, for events to refer to. It becomes
// durable with the first durable write that follows.
func (s *Store) Attach(data []byte) (digest string, err error) {
	err = s.db.Write(sqldb.NoSync, func(tx sqldb.Conn) (err error) {
		digest, err = attach(tx, data)
		return err
	}, AttachLock())
	return digest, err
}

// Attach is Store.Attach within a transaction.
func (tx *Tx) Attach(data []byte) (string, error) { return attach(tx.writingPart(), data) }

func attach(tx sqldb.Conn, data []byte) (digest string, err error) {
	if len(data) > proof.MaxManifestSize {
		return "", errors.New("the attachment is over the size limit of 256 MiB")
	} else if err := tx.Need(AttachLock()); err != nil {
		return "", err
	}
	digest = proof.Digest(data)
	err = tx.Exec(`INSERT INTO attachments (digest, body) VALUES ($1, $2) ON CONFLICT (digest) DO NOTHING`, digest, data)
	if err == nil {
		err = tx.Exec(`INSERT INTO attached (digest, at) VALUES ($1, $2) ON CONFLICT (digest) DO UPDATE SET at = $2`, digest, time.Now().UnixNano())
	}
	if err != nil {
		return "", fmt.Errorf("store an attachment: %w", err)
	}
	return digest, nil
}

// Attachment returns what Attach stored, after checking its digest.
func (s *Store) Attachment(digest string) (data []byte, err error) {
	err = s.db.Read(func(q sqldb.Conn) error {
		return q.Row(`SELECT body FROM attachments WHERE digest = $1`, digest).Scan(&data)
	})
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return nil, fmt.Errorf("the store has no attachment %.80q", digest)
	case err != nil:
		return nil, fmt.Errorf("read attachment %s: %w", digest, err)
	case proof.Digest(data) != digest:
		return nil, fmt.Errorf("attachment %s is damaged", digest)
	}
	return data, nil
}
