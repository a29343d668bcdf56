package store

import (
	"database/sql"
	"fmt"

	"github.com/cordon-run/cordon/internal/proof"
)

// pageSize is about how many bytes of events are read at a time.
const pageSize = 256 << 10

// Events calls visit for each event of a log whose Seq is above after, in
// order, until visit returns an error. raw is the event's leaf: one line of
// JSON with no line end. visit may keep it, and may use the store.
func (s *Store) Events(id string, after int64, visit func(e proof.Event, raw []byte) error) error {
	return s.RawEvents(id, after, func(seq int64, raw []byte) error {
		var e proof.Event
		if err := e.UnmarshalJSON(raw); err != nil {
			return fmt.Errorf("event %d of %s is damaged: %w", seq, id, err)
		}
		return visit(e, raw)
	})
}

// RawEvents is Events without the cost of decoding.
func (s *Store) RawEvents(id string, after int64, visit func(seq int64, raw []byte) error) error {
	if _, err := s.head(id); err != nil {
		return err
	}
	for {
		page, err := s.page(id, after)
		if err != nil || len(page) == 0 {
			return err
		}
		for _, e := range page {
			if err := visit(e.seq, e.raw); err != nil {
				return err
			}
			after = e.seq
		}
	}
}

type storedEvent struct {
	seq int64
	raw []byte
}

// page reads a bounded stretch, so that a slow reader holds no lock.
func (s *Store) page(id string, after int64) (page []storedEvent, err error) {
	size := 0
	err = s.db.read(func(q session) error {
		return q.each(func(rows *sql.Rows) (bool, error) {
			var e storedEvent
			err := rows.Scan(&e.seq, &e.raw)
			page, size = append(page, e), size+len(e.raw)
			return size < pageSize, err
		}, `SELECT seq, body FROM events WHERE log = $1 AND seq > $2 ORDER BY seq LIMIT 2048`, id, after)
	})
	return page, err
}

func (s *Store) head(id string) (h *head, err error) {
	err = s.db.read(func(q session) error {
		h, err = readHead(q, id)
		return err
	})
	return h, err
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

// Verify hashes a log's events again and compares them with its latest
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
		err = s.RawEvents(id, 0, func(_ int64, raw []byte) error {
			seen++
			return v.Add(raw)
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
