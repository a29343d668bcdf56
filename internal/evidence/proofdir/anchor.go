package proofdir

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

var (
	// ErrContradiction reports a signed site log that does not extend an earlier one.
	ErrContradiction = errors.New("the host's site log contradicts the one that it showed before")
	// ErrOutdated reports an anchor that was made for another checkpoint than the reader's.
	ErrOutdated = errors.New("the host has pushed another proof since this one was prepared")
	// ErrForeign reports a proof that a site log does not hold.
	ErrForeign = errors.New("the proof is not in this host's site log")
)

// An Anchor ties a proof to its host's site log, and that log to the one which
// the reader saw last. It discloses nothing else of the site log but its size.
type Anchor struct {
	Key        string `json:"key"`                  // the host's, as EncodeKey writes it
	Checkpoint string `json:"checkpoint,omitempty"` // of the site log; without it, the proof is not anchored

	From    int64        `json:"from,omitempty"`    // the size that the reader saw last
	Extends []proof.Hash `json:"extends,omitempty"` // the RFC 6962 consistency proof from there

	Seal string       `json:"seal,omitempty"` // the event that holds a run's checkpoint
	Path []proof.Hash `json:"path,omitempty"` // its inclusion proof, or the consistency proof from a period's checkpoint
}

// storedHashes is every node of a tree, as tlog numbers them.
type storedHashes []proof.Hash

func (s storedHashes) ReadHashes(indexes []int64) ([]proof.Hash, error) {
	found := make([]proof.Hash, len(indexes))
	for i, index := range indexes {
		if index >= int64(len(s)) {
			return nil, proof.ErrBroken
		}
		found[i] = s[index]
	}
	return found, nil
}

// peekCheckpoint reads a checkpoint that something else vouches for.
func peekCheckpoint(signed string) (proof.Checkpoint, error) {
	origin, _, _ := strings.Cut(signed, "\n")
	text, _, _ := strings.Cut(signed, "\n\n")
	return proof.ParseCheckpoint(text+"\n", origin)
}

// sealOf returns the position of an event of the site log, if it seals c.
func sealOf(raw []byte, c proof.Checkpoint) (seq int64, ok bool) {
	if !strings.Contains(string(raw), c.Root.String()) { // saves parsing the others
		return 0, false
	}
	e, err := proof.ParseEvent(raw)
	signed, _ := e.Detail["checkpoint"].(string)
	return e.Seq, err == nil && e.Kind == proof.KindSeal && strings.HasPrefix(signed, c.Text()+"\n")
}

// Anchor anchors the proof whose checkpoint file is sealed, for a reader that saw from events of the site log.
func (x Exporter) Anchor(site LogSource, sealed []byte, from int64) (Anchor, error) {
	public := x.Key.Public().(ed25519.PublicKey)
	a := Anchor{Key: proof.EncodeKey(public), From: from}
	subject, err := peekCheckpoint(string(sealed))
	if err != nil {
		return a, err
	}
	v, err := proof.NewVerifier(site.Checkpoint, proof.SiteOrigin, append([]ed25519.PublicKey{public}, x.Earlier...)...)
	if err != nil {
		return a, err
	}
	var hashes storedHashes
	var sealAt int64
	err = site.Events(func(raw []byte) error {
		n := v.Size()
		if n == v.Checkpoint().Size {
			return nil
		} else if seq, ok := sealOf(raw, subject); ok {
			a.Seal, sealAt = string(raw), seq
		}
		more, err := tlog.StoredHashes(n, raw, hashes)
		hashes = append(hashes, more...)
		return errors.Join(err, v.Add(raw))
	})
	if err = errors.Join(err, v.Finish()); err != nil {
		return a, err
	}
	switch size := v.Checkpoint().Size; {
	case sealAt > 0:
		a.Path, err = tlog.ProveRecord(size, sealAt-1, hashes)
	case subject.Origin == proof.SiteOrigin && subject.Size > 0 && subject.Size <= size:
		if a.Path, err = tlog.ProveTree(size, subject.Size, hashes); err == nil && !a.holds(v.Checkpoint(), subject) {
			err = ErrForeign
		}
	default:
		err = ErrForeign
	}
	if err == nil && from > 0 && from <= v.Checkpoint().Size { // a shorter log is for the reader to refuse, and to note
		a.Extends, err = tlog.ProveTree(v.Checkpoint().Size, from, hashes)
	}
	if err != nil {
		return Anchor{Key: a.Key}, err
	}
	signed, err := v.Checkpoint().Sign(x.Key)
	a.Checkpoint = string(signed)
	return a, err
}

func (a Anchor) holds(site, subject proof.Checkpoint) bool {
	if subject.Origin == proof.SiteOrigin {
		return tlog.CheckTree(a.Path, site.Size, site.Root, subject.Size, subject.Root) == nil
	}
	seq, ok := sealOf([]byte(a.Seal), subject)
	return ok && tlog.CheckRecord(a.Path, site.Size, site.Root, seq-1, tlog.RecordHash([]byte(a.Seal))) == nil
}

// Open checks that key signed the site log, and that this holds the verified proof
// whose checkpoint file is sealed. It returns the site log's checkpoint.
func (a Anchor) Open(key ed25519.PublicKey, sealed []byte) (proof.Checkpoint, error) {
	site, err := proof.OpenCheckpoint([]byte(a.Checkpoint), proof.SiteOrigin, key)
	if err != nil {
		return site, fmt.Errorf("the site log's %w", err)
	}
	subject, err := peekCheckpoint(string(sealed))
	if err == nil && !a.holds(site, subject) {
		err = ErrForeign
	}
	return site, err
}

// Follows checks that site, which Open returned, extends the checkpoint that the reader saw last.
func (a Anchor) Follows(site, last proof.Checkpoint) error {
	switch {
	case last.Size == 0, site == last:
		return nil
	case site.Size == last.Size: // the roots differ
	case a.From != last.Size:
		return ErrOutdated
	case site.Size < last.Size:
		return fmt.Errorf("%w: it had %s, and now has %d", ErrContradiction, plural(last.Size, "event"), site.Size)
	case tlog.CheckTree(a.Extends, site.Size, site.Root, last.Size, last.Root) == nil:
		return nil
	}
	return fmt.Errorf("%w: it does not begin with the same %s", ErrContradiction, plural(last.Size, "event"))
}
