package hold

import (
	"slices"

	"github.com/cordon-run/cordon/internal/stage"
)

// A Standing sums up a stage.
type Standing struct {
	Applied bool // something has been
	Pending bool // something has not
	Waiting bool // something has not, and is not held
}

// StandingOf says how far the changes have been applied.
func StandingOf(s *stage.Stage) (st Standing, err error) {
	st.Pending, err = s.Pending()
	if err != nil {
		return st, err
	}
	w := s.Latest
	all := slices.Concat(w.Paths, w.GitFacts)
	st.Applied = slices.ContainsFunc(all, func(c *stage.Entry) bool { return c.Done != nil && (c.Done.Took || c.Done.Rode) })
	st.Waiting = st.Pending
	if !st.Pending || !st.Applied {
		return st, nil
	}
	only, err := OnlyHeld(s)
	st.Waiting = !only
	return st, err
}

// OnlyHeld reports whether all unapplied work is held.
func OnlyHeld(s *stage.Stage) (bool, error) {
	w, err := Latest(s)
	if err != nil {
		return false, err
	}
	return !slices.ContainsFunc(slices.Concat(w.Paths, w.GitFacts), func(c *stage.Entry) bool {
		return c.Pending() && c.Held == "" && c.Secret == "" && (c.Base.IsLeaf() || c.New.IsLeaf())
	}), nil
}
