package stage

import "strings"

// Listed leaves out git's own data, and folders that what is in them implies.
func Listed(changes []Change) (kept []Change) {
	parents := map[string]bool{}
	for _, change := range changes {
		if slash := strings.LastIndexByte(change.Path, '/'); slash > 0 {
			parents[change.Path[:slash]] = true
		}
	}
	kept = make([]Change, 0, len(changes))
	for _, change := range changes {
		if !change.Git && (!change.Dir || change.Kind == Modified || !parents[change.Path]) {
			kept = append(kept, change)
		}
	}
	return kept
}
