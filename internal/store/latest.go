package store

import "errors"

// LatestWrite returns the id of the write that was noted last under a name, or "".
func (tx *Tx) LatestWrite(name string) (id string, err error) {
	_, err = tx.q.Get(`SELECT latest FROM latest_writes WHERE name = $1`, []any{name}, &id)
	return id, err
}

// LastWriteUnder returns the write that took effect last under a lock key, or nil.
func (s *Store) LastWriteUnder(lockKey string) (*Action, error) {
	a, err := view(s, func(tx *Tx) (*Action, error) {
		id, err := tx.LatestWrite(lockKey)
		if id == "" {
			return nil, err
		}
		return tx.Action(id)
	})
	if errors.Is(err, ErrNoAction) { // retention has taken it
		return nil, nil
	}
	return a, err
}

// NoteWrite makes a write the latest under a name.
func (tx *Tx) NoteWrite(name, id string) error {
	_, err := tx.writing().Change(`INSERT INTO latest_writes (name, latest, previous) VALUES ($1, $2, '')
		ON CONFLICT (name) DO UPDATE SET previous = latest_writes.latest, latest = $2`, name, id)
	return err
}

// FollowWrite is NoteWrite, but does nothing for a name under which none has been noted.
func (tx *Tx) FollowWrite(name, id string) error {
	_, err := tx.writing().Change(`UPDATE latest_writes SET previous = latest, latest = $2 WHERE name = $1`, name, id)
	return err
}

// ForgetWrite takes back a write that was not sent after all, unless another has followed it.
func (tx *Tx) ForgetWrite(name, id string) error {
	_, err := tx.writing().Change(`UPDATE latest_writes SET latest = previous WHERE name = $1 AND latest = $2`, name, id)
	return err
}

func (tx *Tx) dropLatestOfRemovedRuns() error {
	return tx.writing().Exec(`DELETE FROM latest_writes WHERE NOT EXISTS (SELECT 1 FROM actions WHERE id = latest)`)
}
