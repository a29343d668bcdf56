package store

import (
	"crypto/ed25519"
	"fmt"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// SiteLog is the id of the log that holds each run's start and checkpoints,
// and the operator's acts.
const SiteLog = "site"

// A head is the growing end of a log. It is read afresh in each transaction,
// because another process may have appended since the last.
type head struct {
	id         string
	tree       *proof.Tree
	checkpoint string  // the latest, or ""
	stored     int64   // its size when it was read
	unsent     [][]any // rows of events that wait for save, to share its round trip
}

func origin(id string) string {
	if id == SiteLog {
		return proof.SiteOrigin
	}
	return proof.RunOrigin(id)
}

func readHead(q sqldb.Conn, id string) (*head, error) {
	var (
		h        = head{id: id}
		frontier []byte
	)
	found, err := q.Get(`SELECT size, frontier, checkpoint FROM logs WHERE id = $1`, []any{id}, &h.stored, &frontier, &h.checkpoint)
	if err == nil && !found {
		return nil, fmt.Errorf("%w: %q", ErrNotFound, id)
	}
	if err == nil {
		h.tree, err = proof.RestoreTree(h.stored, frontier)
	}
	return &h, err
}

const insertEvent = `INSERT INTO events (log, seq, body, private) VALUES ($1, $2, $3, $4)`

func (h *head) append(tx sqldb.Conn, drafts ...Draft) error {
	for _, d := range drafts {
		seq := h.tree.Size() + 1
		raw := d.leaf.At(seq)
		row := []any{h.id, seq, string(raw), string(d.private)}
		if tx.Shared() {
			h.unsent = append(h.unsent, row)
		} else if _, err := tx.Change(insertEvent, row...); err != nil {
			return err
		}
		h.tree.Add(raw)
	}
	return nil
}

func (h *head) seal(key ed25519.PrivateKey) error {
	signed, err := proof.Checkpoint{Origin: origin(h.id), Size: h.tree.Size(), Root: h.tree.Root()}.Sign(key)
	h.checkpoint = string(signed)
	return err
}

func (h *head) save(tx sqldb.Conn) error {
	if err := tx.Need(LogLock(h.id)); err != nil {
		return err
	}
	for _, row := range h.unsent {
		if err := tx.ChangeSoon(insertEvent, row...); err != nil {
			return err
		}
	}
	h.unsent = nil
	if h.tree.Size() > h.stored {
		if err := tx.AddToFeed(h.id, h.stored+1, h.tree.Size()); err != nil {
			return err
		}
		h.stored = h.tree.Size()
	}
	return tx.ChangeSoon(`INSERT INTO logs (id, size, frontier, checkpoint) VALUES ($1, $2, $3, $4)
		ON CONFLICT (id) DO UPDATE SET size = $2, frontier = $3, checkpoint = $4`,
		h.id, h.tree.Size(), h.tree.Frontier(), h.checkpoint)
}

// extend adds events to a log and, unless key is nil, seals it.
func extend(tx sqldb.Conn, id string, key ed25519.PrivateKey, drafts ...Draft) (*head, error) {
	h, err := readHead(tx, id)
	if err != nil {
		return nil, err
	}
	if err := h.append(tx, drafts...); err != nil {
		return nil, err
	}
	if key != nil {
		if err := h.seal(key); err != nil {
			return nil, err
		}
	}
	return h, h.save(tx)
}

func noteInSiteLog(tx sqldb.Conn, e proof.Event, key ed25519.PrivateKey) error {
	d, err := newDraft(e)
	if err == nil {
		_, err = extend(tx, SiteLog, key, d)
	}
	return err
}
