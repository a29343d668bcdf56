package stage

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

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

// Digest covers the content of all files and commits, and which paths and refs the review lists as
// waiting or held. Those can change while the stage does not, since they depend on the workspace too.
func (r Review) Digest() string {
	lines := []string{r.Version}
	for _, c := range r.Changes {
		lines = append(lines, fmt.Sprintf("path %q %s %t %t %t", c.Path, c.Kind, c.Held, c.Secret, c.Applied))
	}
	for _, ref := range r.Refs {
		lines = append(lines, fmt.Sprintf("ref %q %q %q %q %t", ref.Repo, ref.Name, ref.Old, ref.New, ref.Waits != ""))
	}
	slices.Sort(lines)
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(lines, "\n"))))
}
