package diff

import (
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/hold"
)

// Unmerged returns the files that an apply has put on a branch of Cordon's, and that the user has not merged.
// Diff lists them as applied, though they are not in the workspace.
func Unmerged(s *stage.Stage) (map[string]bool, error) {
	w, err := hold.Latest(s)
	if err != nil {
		return nil, err
	}
	if hostHasMoved(w) {
		release, err := s.Project.Hold()
		if err != nil {
			return nil, err
		}
		defer release()
		if later, _, err := remaining(s); err == nil { // or else no merge is known to have happened
			defer later.Close()
			w = later
		}
	}
	paths := map[string]bool{}
	for _, c := range w.Paths {
		if c.Role == stage.RoleWork && c.Differs() && !c.Pending() {
			paths[w.Describe(c, c.Base, c.New).Path] = true
		}
	}
	return paths, nil
}
