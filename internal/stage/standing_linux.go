package stage

import (
	"slices"
)

// A Standing sums up a stage.
type Standing struct {
	Applied bool // something has been
	Pending bool // something has not
	Waiting bool // something has not, and is not held
}

// Standing says how far the changes have been applied.
func (s *Stage) Standing() (st Standing, err error) {
	st.Pending, err = s.Pending()
	if err != nil {
		return st, err
	}
	w := s.work
	all := slices.Concat(w.changes, w.facts)
	st.Applied = slices.ContainsFunc(all, func(c *change) bool { return c.done != nil && (c.done.took || c.done.rode) })
	st.Waiting = st.Pending
	if !st.Pending || !st.Applied {
		return st, nil
	}
	only, err := s.OnlyHeld()
	st.Waiting = !only
	return st, err
}

// OnlyHeld reports whether all unapplied work is held.
func (s *Stage) OnlyHeld() (bool, error) {
	w, err := s.judged()
	if err != nil {
		return false, err
	}
	return !slices.ContainsFunc(slices.Concat(w.changes, w.facts), func(c *change) bool {
		return c.pending() && c.held == "" && c.secret == "" && (c.base.IsLeaf() || c.new.IsLeaf())
	}), nil
}
