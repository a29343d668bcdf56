package store

import (
	"bytes"
	"database/sql"
	"fmt"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// pageSize is about how many bytes of events are read at a time.
const pageSize = 256 << 10

// Events calls visit for each event of a log whose Seq is above after, in
// order, until visit returns an error. e is whole, with its private text. raw is
// its leaf: one line of JSON with no line end. visit may keep it, and may use the store.
func (s *Store) Events(id string, after int64, visit func(e proof.Event, raw []byte) error) error {
	return s.StoredEvents(id, after, func(stored StoredEvent) error {
		e, err := stored.Decode()
		if err != nil {
			return fmt.Errorf("event %d of %s is damaged: %w", stored.Seq, id, err)
		}
		return visit(e, stored.Leaf)
	})
}

// RawEvents gives the leaves alone, without their private text or the cost of decoding.
func (s *Store) RawEvents(id string, after int64, visit func(seq int64, raw []byte) error) error {
	return s.StoredEvents(id, after, func(e StoredEvent) error { return visit(e.Seq, e.Leaf) })
}

// StoredEvents is Events without the cost of decoding.
func (s *Store) StoredEvents(id string, after int64, visit func(StoredEvent) error) error {
	if _, err := s.head(id); err != nil {
		return err
	}
	for {
		page, err := readPage(s, id, after)
		if err != nil || len(page) == 0 {
			return err
		}
		for _, e := range page {
			if err := visit(e); err != nil {
				return err
			}
			after = e.Seq
		}
	}
}

// A StoredEvent is a leaf of a log, and the private text that it binds, if any.
type StoredEvent struct {
	Seq           int64
	Leaf, Private []byte
}

// Decode returns the whole event.
func (s StoredEvent) Decode() (e proof.Event, err error) {
	if err = e.UnmarshalJSON(s.Leaf); err == nil {
		err = e.Join(s.Private)
	}
	return e, err
}

// Whole spells the event with its private text in place, for the store's owner.
func (s StoredEvent) Whole() ([]byte, error) {
	if len(s.Private) == 0 {
		return s.Leaf, nil
	}
	e, err := s.Decode()
	if err != nil {
		return nil, fmt.Errorf("event %d is damaged: %w", s.Seq, err)
	}
	return e.MarshalJSON()
}

// checkPrivate decodes only what has private text, or looks as if it should.
func (s StoredEvent) checkPrivate() error {
	if len(s.Private) == 0 && !bytes.Contains(s.Leaf, []byte(`"private":`)) {
		return nil
	} else if _, err := s.Decode(); err != nil {
		return fmt.Errorf("%w: event %d: %w", proof.ErrBroken, s.Seq, err)
	}
	return nil
}

// readPage reads a bounded stretch, so that a slow reader holds no lock.
func readPage(s *Store, id string, after int64) (page []StoredEvent, err error) {
	size := 0
	err = s.db.Read(func(q sqldb.Conn) error {
		return q.Each(func(rows *sql.Rows) (bool, error) {
			var e StoredEvent
			err := rows.Scan(&e.Seq, &e.Leaf, &e.Private)
			page, size = append(page, e), size+len(e.Leaf)+len(e.Private)
			return size < pageSize, err
		}, `SELECT seq, body, private FROM events WHERE log = $1 AND seq > $2 ORDER BY seq LIMIT 2048`, id, after)
	})
	return page, err
}

func (s *Store) head(id string) (*head, error) {
	return view(s, func(tx *Tx) (*head, error) { return readHead(tx.q, id) })
}

// Checkpoint returns a log's latest signed checkpoint, or an error that wraps
// proof.ErrUnsealed if it has none.
func (s *Store) Checkpoint(id string) ([]byte, error) {
	h, err := s.head(id)
	if err != nil {
		return nil, err
	}
	if h.checkpoint == "" {
		return nil, fmt.Errorf("%w: %s has no checkpoint", proof.ErrUnsealed, id)
	}
	return []byte(h.checkpoint), nil
}

// Verify hashes a log's events and their private text again and compares them with its latest
// checkpoint, under any of this host's keys. The error wraps proof.ErrUnsealed
// if all that is wrong is that the log goes on beyond the checkpoint.
func (s *Store) Verify(id string) error {
	signed, err := s.Checkpoint(id)
	if err != nil {
		return err
	}
	v, err := proof.NewVerifier(signed, origin(id), s.PublicKeys()...)
	if err != nil {
		return err
	}
	var seen int64
	h, err := s.head(id) // before the events, so that they reach at least this far
	if err == nil {
		err = s.StoredEvents(id, 0, func(e StoredEvent) error {
			seen++
			if err := v.Add(e.Leaf); err != nil {
				return err
			}
			return e.checkPrivate()
		})
	}
	if err != nil {
		return err
	}
	if seen < h.tree.Size() {
		return fmt.Errorf("%w: its tail is cut off, leaving %d of %d events", proof.ErrBroken, seen, h.tree.Size())
	}
	return v.Finish()
}
