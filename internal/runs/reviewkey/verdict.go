// Package reviewkey hands a reviewer's signed verdict to the gate, and tells it whether the
// agent could have read the key that signed.
//
// It is the only caller of gate.Answer. It knows only of key files on this host.
package reviewkey

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/evidence/signer"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// TakeVerdict takes a reviewer's signed verdict, by whichever route it came. It decides from the
// signature's public key alone whether the agent could have signed, so no route can get another answer.
func TakeVerdict(s *statedir.Dir, envelope []byte) (*store.Action, error) {
	signed, err := proof.OpenApproval(envelope)
	if err != nil || signed.Console {
		return gate.Answer(s.Store, envelope, true) // which refuses it, and says why
	}
	a, err := s.Store.Action(signed.Action)
	if err != nil {
		return nil, err
	}
	exposed, err := keyIsExposed(s, a.Run, signed.Key)
	if err != nil {
		return nil, fmt.Errorf("find out whether the agent could read the key: %w", err)
	}
	return gate.Answer(s.Store, envelope, exposed)
}

// keyIsExposed reports whether any sandbox of a run's agent could read the private half of a key.
// A finding is kept, since moving the file away takes it neither from a snapshot nor from the agent.
func keyIsExposed(s *statedir.Dir, run, key string) (bool, error) {
	family, err := familyOf(s, run)
	if err != nil {
		return false, err
	}
	finding := family[0].ID + " " + key
	if _, found, err := store.ExposedKeys.Read(s.Store, finding); found || err != nil {
		return true, err
	}
	files, _, err := store.KeyFiles.Read(s.Store, key)
	if err != nil {
		return true, err
	}
	searched := map[[2]string]bool{}
	for _, r := range family {
		view := [2]string{r.Workspace, r.ContractDigest}
		if r.Kind != store.Command || searched[view] {
			continue
		}
		searched[view] = true
		if path := findReadableKey(s, r, key, files); path != "" {
			return true, s.Store.Atomically(func(tx *store.Tx) error { return store.ExposedKeys.Put(tx, finding, path) })
		}
	}
	return false, nil
}

// familyOf returns the first ancestor of a run, and then all its descendants. They can pass each other what they read.
func familyOf(s *statedir.Dir, id string) ([]store.Run, error) {
	top, err := s.Store.Run(id)
	for err == nil && top.Parent != "" {
		top, err = s.Store.Run(top.Parent)
	}
	family := []store.Run{top}
	for i := 0; err == nil && i < len(family); i++ {
		var children []store.Run
		children, err = s.Store.Children(family[i].ID)
		family = append(family, children...)
	}
	return family, err
}

// NoteKeyFile remembers where a reviewer's key lies, for the check that TakeVerdict makes.
// The path may be that of the public half, with the private one beside it.
func NoteKeyFile(s *statedir.Dir, key, path string) error {
	if private, isPublic := strings.CutSuffix(path, ".pub"); isPublic {
		if err := NoteKeyFile(s, key, private); err != nil {
			return err
		}
	}
	real, err := statedir.RealPath(path)
	if err != nil || !holdsKey(os.OpenFile, real, key) {
		return nil //nolint:nilerr // no private key lies there, so there is nothing to remember
	}
	return s.Store.Atomically(func(tx *store.Tx) error {
		files, _, err := store.KeyFiles.Get(tx, key)
		if err != nil || slices.Contains(files, real) {
			return err
		}
		return store.KeyFiles.Put(tx, key, append(files, real))
	})
}

// holdsKey reports whether a file is the private half of a key. It never waits on a pipe.
func holdsKey(open func(string, int, fs.FileMode) (*os.File, error), path, key string) bool {
	const longest = 64 << 10
	text, _ := hostfs.HeadIn(open, path, longest) // what was read may be the whole key
	public := signer.PublicHalf(text)
	return public != nil && proof.EncodeKey(public) == key
}
