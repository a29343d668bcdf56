package stage

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cordon-run/cordon/internal/stage/record"
)

// Version is a digest of the run's files and git state, and of what has been applied of them.
func (st *Record) Version() string {
	return fmt.Sprintf("%x", sha256.Sum256(slices.Concat(st.Now.Snapshot[:], st.Now.Changes[:], st.Now.Facts[:], st.Applied[:])))
}

// PeekVersion returns a value that changes with a stage's changes, and with each apply or undo.
// It takes no lock, so it keeps no command out, and its answer may already be old.
func PeekVersion(dir string) (string, error) {
	var stored Record
	if err := record.Read(filepath.Join(dir, StateFile), &stored); err != nil {
		return "", err
	}
	return stored.Version(), nil
}
