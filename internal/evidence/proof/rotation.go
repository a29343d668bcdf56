package proof

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"time"
)

// RotationType is the predicate type of a signed Rotation.
const RotationType = TypePrefix + "rotation/v1"

// MaxRotations is the most that one catalog may carry.
const MaxRotations = 64

// A Rotation is an organisation's word, signed with its old key, that a new one takes over.
type Rotation struct {
	Organisation string    `json:"organisation"`
	Old          string    `json:"old"` // as EncodeKey writes it, like New
	New          string    `json:"new"`
	Time         time.Time `json:"time"`
}

// SignRotation has old vouch for next, in an envelope whose subject is next.
func SignRotation(old ed25519.PrivateKey, organisation string, next ed25519.PublicKey, now time.Time) ([]byte, error) {
	r := Rotation{organisation, EncodeKey(old.Public().(ed25519.PublicKey)), EncodeKey(next), now.UTC()}
	return Sign(old, RotationType, []Subject{{"key", Digest(next)}}, r)
}

// Lineage checks the catalog's rotations, and returns the keys that they pass through, oldest first.
// Each has vouched for the next. It says nothing of whether any is trusted.
func (h CatalogHead) Lineage() (keys []ed25519.PublicKey, err error) {
	if len(h.Rotations) > MaxRotations {
		return nil, fmt.Errorf("it is over the limit of %d rotations", MaxRotations)
	}
	for i, signed := range h.Rotations {
		old, next, err := openRotation([]byte(signed), h.Organisation)
		if i == 0 {
			keys = append(keys, old)
		}
		switch {
		case err != nil:
			return nil, fmt.Errorf("rotation %d: %w", i+1, err)
		case !old.Equal(keys[i]):
			return nil, fmt.Errorf("rotation %d is not signed by the key that rotation %d names", i+1, i)
		case HasKey(keys, next):
			return nil, fmt.Errorf("rotation %d goes back to a key that was retired", i+1)
		}
		keys = append(keys, next)
	}
	return keys, nil
}

func openRotation(signed []byte, organisation string) (old, next ed25519.PublicKey, err error) {
	var r Rotation
	e, err := ParseEnvelope(signed)
	if err != nil {
		return nil, nil, err
	} else if _, err := e.Read(RotationType, &r); err != nil {
		return nil, nil, err
	} else if r.Organisation != organisation {
		return nil, nil, fmt.Errorf("it is for the organisation %.100q", r.Organisation)
	}
	old, oldErr := DecodeKey(r.Old)
	next, nextErr := DecodeKey(r.New)
	_, err = e.Signer([]ed25519.PublicKey{old})
	return old, next, errors.Join(oldErr, nextErr, err)
}

// OpenCatalog reads a catalog that one of keys signed, or that was signed by a key for which one of
// them has vouched. The lineage ends with the signer, after the keys that it took over from.
func OpenCatalog(envelope []byte, keys ...ed25519.PublicKey) (head CatalogHead, lineage []ed25519.PublicKey, err error) {
	e, err := ParseEnvelope(envelope)
	if err != nil {
		return head, nil, err
	} else if _, err := e.Read(CatalogType, &head); err != nil {
		return head, nil, err
	}
	if lineage, err = head.Lineage(); err != nil {
		return head, nil, err
	} else if lineage == nil {
		signer, err := e.Signer(keys)
		return head, []ed25519.PublicKey{signer}, err
	}
	if _, err := e.Signer(lineage[len(lineage)-1:]); err != nil {
		return head, nil, fmt.Errorf("%w, which is not the one that its last rotation names", err)
	} else if !slices.ContainsFunc(lineage, func(key ed25519.PublicKey) bool { return HasKey(keys, key) }) {
		return head, nil, fmt.Errorf("%w, nor a rotation by one", ErrSigner)
	}
	return head, lineage, nil
}

// HasKey reports whether key is one of keys.
func HasKey(keys []ed25519.PublicKey, key ed25519.PublicKey) bool {
	return slices.ContainsFunc(keys, func(k ed25519.PublicKey) bool { return k.Equal(key) })
}
