package diff

import (
	"errors"
	"os"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/treecopy"
)

// ErrTooLarge means that a result has more bytes than its caller would hash.
var ErrTooLarge = errors.New("the result is too large")

// Manifest lists what a plan would write in the workspace, or with no plan all that
// waits there. Git's own data is left out: the ids of the refs bind that.
// With no plan it may be called during a Diff, as may Refs.
func Manifest(s *stage.Stage, plan *apply.Plan, maxBytes int64) ([]proof.Entry, error) {
	moves, err := wanted(s, plan)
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
				return s.OpenOnHost(m.path)
			}
			blob, err := s.Project.Store.Get(m.to.Digest)
			return blob.File(), err
		}
		if entries[i], err = treecopy.Entry(m.path, *m.to, open); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// An outcome is what one path is to have.
type outcome struct {
	path string
	to   *stage.Node
}

func wanted(s *stage.Stage, plan *apply.Plan) (moves []outcome, err error) {
	isResult := func(c *stage.Entry) bool {
		return c.Secret == "" && !fstree.Within(c.Path, fstree.Graft) && (c.Role == stage.RoleWork || c.GitHeld != "" && c.Role != stage.RoleScratch)
	}
	if plan != nil {
		for _, m := range plan.Planner.Sorted() {
			c := m.Change
			onlySettings := c != nil && c.Role == stage.RoleConfig && !plan.Planner.Sel.IncludeHeld
			if !m.ViaCommit && !m.OfGit && !onlySettings && !fstree.Within(m.Path, fstree.Graft) && (c == nil || isResult(c)) {
				shown, err := plan.Planner.ShownResult(m)
				if err != nil {
					return nil, err
				}
				moves = append(moves, outcome{m.Path, &shown})
			}
		}
		return moves, nil
	}
	w, err := s.CapturedChanges()
	if err != nil {
		return nil, err
	}
	moves = make([]outcome, 0, len(w.Paths))
	for _, c := range w.Paths {
		if c.Pending() && isResult(c) {
			moves = append(moves, outcome{c.Path, &c.New})
		}
	}
	return moves, nil
}
