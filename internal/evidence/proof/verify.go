package proof

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
)

var (
	// ErrBroken reports events that are not the ones a checkpoint sealed.
	ErrBroken = errors.New("the log does not match its checkpoint")
	// ErrUnsealed reports events that no checkpoint covers. Those before them, if any, are intact.
	ErrUnsealed = errors.New("the log is not sealed to its end")
)

// A Verifier checks a stream of events against a signed checkpoint, in
// memory that grows with the logarithm of their number. Nothing is verified
// until Finish returns nil.
type Verifier struct {
	want Checkpoint
	tree Tree
	err  error
}

// NewVerifier checks the checkpoint's origin and signature.
func NewVerifier(signed []byte, origin string, keys ...ed25519.PublicKey) (*Verifier, error) {
	c, err := OpenCheckpoint(signed, origin, keys...)
	if err != nil {
		return nil, err
	}
	return &Verifier{want: c}, nil
}

// Restarted returns a Verifier for another pass over the same events.
func (v *Verifier) Restarted() *Verifier { return &Verifier{want: v.want} }

// Checkpoint returns what the events are checked against.
func (v *Verifier) Checkpoint() Checkpoint { return v.want }

// Size returns the number of events added so far.
func (v *Verifier) Size() int64 { return v.tree.Size() }

// Root returns the root hash of the events added so far.
func (v *Verifier) Root() Hash { return v.tree.Root() }

// Add takes the next event, without a line end. An error is final.
func (v *Verifier) Add(raw []byte) error {
	if v.err == nil {
		v.err = v.add(raw)
	}
	return v.err
}

func (v *Verifier) add(raw []byte) error {
	seq := v.tree.Size() + 1
	if len(raw) > MaxEventSize {
		return fmt.Errorf("%w: event %d: %w", ErrBroken, seq, ErrTooLarge)
	}
	if !bytes.HasPrefix(raw, append(appendSeq(make([]byte, 0, seqRoom+1), seq), ',')) {
		return fmt.Errorf("%w: event %d is missing or out of place", ErrBroken, seq)
	}
	v.tree.Add(raw)
	if seq == v.want.Size && v.tree.Root() != v.want.Root {
		return fmt.Errorf("%w: one of the first %d events was changed, so the root hash differs", ErrBroken, seq)
	}
	return nil
}

// Finish returns nil if the events were exactly those that were sealed.
func (v *Verifier) Finish() error {
	switch have, want := v.tree.Size(), v.want.Size; {
	case v.err != nil:
		return v.err
	case have < want:
		return fmt.Errorf("%w: its tail is cut off, leaving %d of %d events", ErrBroken, have, want)
	case have > want:
		return fmt.Errorf("%w: the checkpoint covers %d of %d events", ErrUnsealed, want, have)
	}
	return nil
}
