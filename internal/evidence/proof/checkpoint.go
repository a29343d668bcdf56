package proof

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// MaxCheckpointSize is the most bytes that a signed checkpoint may take.
const MaxCheckpointSize = 16 << 10

// SiteOrigin is the origin of a site log.
const SiteOrigin = "cordon/site"

// RunOrigin returns the origin of a run's log.
func RunOrigin(id string) string { return "cordon/run/" + id }

// A Checkpoint commits to the first Size events of the log named Origin.
type Checkpoint struct {
	Origin string
	Size   int64
	Root   Hash
}

// Text returns what is signed.
func (c Checkpoint) Text() string {
	return fmt.Sprintf("%s\n%d\n%s\n", c.Origin, c.Size, c.Root)
}

// Sign returns c as a signed note. The key's name in the note is the origin.
func (c Checkpoint) Sign(key ed25519.PrivateKey) ([]byte, error) {
	if len(key) != ed25519.PrivateKeySize {
		return nil, errors.New("sign checkpoint: not an Ed25519 key")
	}
	v, err := noteVerifier(c.Origin, key.Public().(ed25519.PublicKey))
	if err != nil {
		return nil, err
	}
	return note.Sign(&note.Note{Text: c.Text()}, noteSigner{v, key})
}

// OpenCheckpoint checks that one of keys signed the note for the log named origin.
func OpenCheckpoint(signed []byte, origin string, keys ...ed25519.PublicKey) (Checkpoint, error) {
	if len(signed) > MaxCheckpointSize {
		return Checkpoint{}, errors.New("checkpoint is over the size limit of 16 KiB")
	}
	if first, _, _ := strings.Cut(string(signed), "\n"); first != origin {
		return Checkpoint{}, fmt.Errorf("checkpoint is for %.80q, not for %q", first, origin)
	}
	err := ErrSigner
	for _, key := range keys {
		var v note.Verifier
		if v, err = noteVerifier(origin, key); err != nil {
			return Checkpoint{}, err
		}
		var n *note.Note
		if n, err = note.Open(signed, note.VerifierList(v)); err == nil {
			return ParseCheckpoint(n.Text, origin)
		}
	}
	return Checkpoint{}, fmt.Errorf("checkpoint has no valid signature by this key: %w", err)
}

// ParseCheckpoint reads what Text wrote. It checks no signature.
func ParseCheckpoint(text, origin string) (Checkpoint, error) {
	if lines := strings.Split(text, "\n"); len(lines) == 4 {
		size, errSize := strconv.ParseInt(lines[1], 10, 64)
		root, errRoot := tlog.ParseHash(lines[2])
		c := Checkpoint{origin, size, root}
		if errSize == nil && errRoot == nil && size >= 0 && c.Text() == text {
			return c, nil
		}
	}
	return Checkpoint{}, errors.New("checkpoint is not three lines of origin, size and root")
}

func noteVerifier(name string, key ed25519.PublicKey) (note.Verifier, error) {
	encoded, err := note.NewEd25519VerifierKey(name, key)
	if err != nil {
		return nil, fmt.Errorf("key for checkpoint %q: %w", name, err)
	}
	return note.NewVerifier(encoded)
}

// noteSigner takes its name and key hash from the matching verifier.
type noteSigner struct {
	note.Verifier
	key ed25519.PrivateKey
}

func (s noteSigner) Sign(msg []byte) ([]byte, error) { return ed25519.Sign(s.key, msg), nil }
