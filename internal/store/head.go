package store

import (
	"crypto/ed25519"
	"database/sql"
	"errors"
	"fmt"

	"github.com/cordon-run/cordon/internal/proof"
)

// SiteLog is the id of the log that holds each run's start and checkpoints,
// and the operator's acts.
const SiteLog = "site"

// A head is the growing end of a log. It is read afresh in each transaction,
// because another process may have appended since the last.
type head struct {
	id         string
	tree       *proof.Tree
	checkpoint string // the latest, or ""
}

func origin(id string) string {
	if id == SiteLog {
		return proof.SiteOrigin
	}
	return proof.RunOrigin(id)
}

func readHead(q session, id string) (*head, error) {
	var (
		h        = head{id: id}
		size     int64
		frontier []byte
	)
	err := q.row(`SELECT size, frontier, checkpoint FROM logs WHERE id = $1`, id).Scan(&size, &frontier, &h.checkpoint)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, fmt.Errorf("%w: %q", ErrNotFound, id)
	}
	if err == nil {
		h.tree, err = proof.RestoreTree(size, frontier)
	}
	return &h, err
}

func (h *head) append(tx session, drafts ...proof.Draft) error {
	insert, err := tx.prepare(`INSERT INTO events (log, seq, body) VALUES ($1, $2, $3)`)
	if err != nil {
		return err
	}
	defer insert.Close()
	for _, d := range drafts {
		seq := h.tree.Size() + 1
		raw := d.At(seq)
		if _, err := insert.Exec(h.id, seq, string(raw)); err != nil {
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

func (h *head) save(tx session) error {
	return tx.exec(`INSERT INTO logs (id, size, frontier, checkpoint) VALUES ($1, $2, $3, $4)
		ON CONFLICT (id) DO UPDATE SET size = $2, frontier = $3, checkpoint = $4`,
		h.id, h.tree.Size(), h.tree.Frontier(), h.checkpoint)
}

// extend adds events to a log and, unless key is nil, seals it.
func extend(tx session, id string, key ed25519.PrivateKey, drafts ...proof.Draft) (*head, error) {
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

func noteInSiteLog(tx session, e proof.Event, key ed25519.PrivateKey) error {
	d, err := e.Draft()
	if err == nil {
		_, err = extend(tx, SiteLog, key, d)
	}
	return err
}
