package stage

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cordon-run/cordon/internal/stage/record"
)

// version is a digest of the run's files and git state, and of what has been applied of them.
func (st *state) version() string {
	return fmt.Sprintf("%x", sha256.Sum256(slices.Concat(st.Now.Snapshot[:], st.Now.Changes[:], st.Now.Facts[:], st.Applied[:])))
}

// PeekVersion returns a value that changes with a stage's changes, and with each apply or undo.
// It takes no lock, so it keeps no command out, and its answer may already be old.
func PeekVersion(dir string) (string, error) {
	var stored state
	if err := record.Read(filepath.Join(dir, stateFile), &stored); err != nil {
		return "", err
	}
	return stored.version(), nil
}
