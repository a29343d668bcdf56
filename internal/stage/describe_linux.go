package stage

import (
	"errors"
	"os"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// ErrTooLarge means that a result has more bytes than its caller would hash.
var ErrTooLarge = errors.New("the result is too large")

// Manifest lists what a plan would write in the workspace, or with no plan all that
// waits there. Git's own data is left out: the ids of the refs bind that.
// With no plan it may be called during a Diff, as may Refs.
func (s *Stage) Manifest(plan *Plan, maxBytes int64) ([]proof.Entry, error) {
	moves, err := s.wanted(plan)
	if err != nil {
		return nil, err
	}
	for _, m := range moves {
		maxBytes -= m.to.Size
		if maxBytes < 0 {
			return nil, ErrTooLarge
		}
	}
	entries := make([]proof.Entry, len(moves))
	for i, m := range moves {
		open := func() (*os.File, error) {
			if !m.to.Readable() {
				return s.openOnHost(m.path)
			}
			blob, err := s.project.Store.Get(m.to.Digest)
			return blob.File(), err
		}
		if entries[i], err = describe(m.path, *m.to, open); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// An outcome is what one path is to have.
type outcome struct {
	path string
	to   *node
}

func (s *Stage) wanted(plan *Plan) (moves []outcome, err error) {
	isResult := func(c *change) bool {
		return c.secret == "" && !fstree.Within(c.path, fstree.Graft) && (c.role == roleWork || c.gitHeld != "" && c.role != roleScratch)
	}
	if plan != nil {
		for _, m := range plan.planner.sorted() {
			c := m.change
			onlySettings := c != nil && c.role == roleConfig && !plan.planner.sel.IncludeHeld
			if !m.rides && !m.ofGit && !onlySettings && !fstree.Within(m.path, fstree.Graft) && (c == nil || isResult(c)) {
				shown, err := plan.planner.shownResult(m)
				if err != nil {
					return nil, err
				}
				moves = append(moves, outcome{m.path, &shown})
			}
		}
		return moves, nil
	}
	w, err := s.captured()
	if err != nil {
		return nil, err
	}
	moves = make([]outcome, 0, len(w.changes))
	for _, c := range w.changes {
		if c.pending() && isResult(c) {
			moves = append(moves, outcome{c.path, &c.new})
		}
	}
	return moves, nil
}
