package diff

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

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
