// Package receiptlog enters a packet's receipts in the site log, so that none can be dropped unnoticed.
//
// The store keeps each receipt's bytes too. A signed extract travels with the packet, for a machine that lacks
// this host's store. An extract speaks only for the time at which it was signed.
package receiptlog

import (
	"cmp"
	"crypto/ed25519"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

const extractType = proof.TypePrefix + "packet-log/v1"

// byPacket has the entries of each packet, oldest first.
const byPacket store.Table[[]Entry] = "packet-receipts"

// An Entry is the log's note of one receipt.
type Entry struct {
	Digest   string    `json:"digest"`
	File     string    `json:"file"`
	Type     string    `json:"type"` // its predicate's
	Revision string    `json:"revision"`
	Failed   bool      `json:"failed,omitempty"` // it shows a failure
	Entered  time.Time `json:"entered"`          // later than that of each entry before it, whatever the clock did
}

// A Log is the entries of one packet.
type Log struct {
	Store  *store.Store
	Packet string
}

// Entries returns them, oldest first.
func (l Log) Entries() ([]Entry, error) {
	all, _, err := byPacket.Read(l.Store, l.Packet)
	return all, err
}

// Enter records a receipt durably, unless it is on record already. It sets the entry's digest and time.
func (l Log) Enter(e Entry, receipt []byte, by, workload string) error {
	e.Digest = proof.Digest(receipt)
	return l.Store.Atomically(func(tx *store.Tx) error {
		all, _, err := byPacket.Get(tx, l.Packet)
		if err != nil || slices.ContainsFunc(all, func(other Entry) bool { return other.Digest == e.Digest }) {
			return err
		}
		e.Entered = time.Now().UTC()
		if len(all) > 0 && !e.Entered.After(all[len(all)-1].Entered) {
			e.Entered = all[len(all)-1].Entered.Add(time.Nanosecond)
		}
		if _, err := tx.Attach(receipt); err != nil {
			return err
		} else if err := byPacket.Put(tx, l.Packet, append(all, e)); err != nil {
			return err
		}
		outcome := "entered"
		if e.Failed {
			outcome = "failure"
		}
		return tx.Note(proof.Event{Kind: proof.KindPacket, Actor: by, Resource: workload, Outcome: outcome,
			Detail: map[string]any{"packet": l.Packet, "digest": e.Digest, "file": e.File}})
	})
}

// Receipt returns the bytes that were entered.
func (l Log) Receipt(e Entry) ([]byte, error) { return l.Store.Attachment(e.Digest) }

// An Extract is a host's word on which receipts a packet had.
type Extract struct {
	Packet  string  `json:"packet"`
	Entries []Entry `json:"entries"`
}

// Sign returns the extract as a DSSE envelope.
func (x Extract) Sign(key ed25519.PrivateKey) ([]byte, error) {
	return proof.Sign(key, extractType, []proof.Subject{{Name: "packet", Digest: proof.Digest([]byte(x.Packet))}}, x)
}

// OpenExtract returns the extract that one of keys signed.
func OpenExtract(envelope []byte, keys []ed25519.PublicKey) (x Extract, err error) {
	_, err = proof.Open(envelope, extractType, &x, keys...)
	return x, err
}

// Merge returns each receipt's first entry, oldest first.
func Merge(logs ...[]Entry) []Entry {
	all, seen := slices.Concat(logs...), map[string]bool{}
	slices.SortFunc(all, func(a, b Entry) int { return cmp.Or(a.Entered.Compare(b.Entered), cmp.Compare(a.Digest, b.Digest)) })
	return slices.DeleteFunc(all, func(e Entry) bool {
		repeated := seen[e.Digest]
		seen[e.Digest] = true
		return repeated
	})
}
