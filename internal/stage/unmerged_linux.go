package stage

// Unmerged returns the files that an apply has put on a branch of Cordon's, and that the user has not merged.
// Diff lists them as applied, though they are not in the workspace.
func (s *Stage) Unmerged() (map[string]bool, error) {
	w, err := s.judged()
	if err != nil {
		return nil, err
	}
	if w.hostHasMoved() {
		release, err := s.project.Hold()
		if err != nil {
			return nil, err
		}
		defer release()
		if later, _, err := s.remaining(); err == nil { // or else no merge is known to have happened
			defer later.close()
			w = later
		}
	}
	paths := map[string]bool{}
	for _, c := range w.changes {
		if c.role == roleWork && c.differs() && !c.pending() {
			paths[w.describe(c, c.base, c.new).Path] = true
		}
	}
	return paths, nil
}
