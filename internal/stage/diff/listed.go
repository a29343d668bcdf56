package diff

import (
	"strings"

	"github.com/cordon-run/cordon/internal/stage"
)

// Listed leaves out git's own data, and folders that what is in them implies.
func Listed(changes []stage.Change) (kept []stage.Change) {
	parents := map[string]bool{}
	for _, change := range changes {
		if slash := strings.LastIndexByte(change.Path, '/'); slash > 0 {
			parents[change.Path[:slash]] = true
		}
	}
	kept = make([]stage.Change, 0, len(changes))
	for _, change := range changes {
		if !change.Git && (!change.Dir || change.Kind == stage.Modified || !parents[change.Path]) {
			kept = append(kept, change)
		}
	}
	return kept
}
