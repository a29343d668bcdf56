package hold

import (
	"slices"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/protected"
)

// Pending reports whether there is unapplied work, held changes included. Changes to caches are none.
func Pending(s *stage.Stage) (bool, error) {
	w, err := s.CapturedChanges()
	if err != nil {
		return true, err
	}
	return hasWork(w, (*stage.Entry).Pending), nil
}

// HadWork reports whether any checkpoint after the start was asked for, or has more than caches.
func HadWork(s *stage.Stage) bool {
	return s.HasHistory() && slices.ContainsFunc(s.Rec.Checkpoints[1:], func(at stage.StoredCheckpoint) bool {
		w, err := s.LoadVersion(at.Version)
		if err != nil || at.Why == "" {
			return true
		}
		defer w.Close()
		w.Classify()
		return hasWork(w, func(c *stage.Entry) bool {
			return c.Role != stage.RoleScratch && c.Role != stage.RoleObject && !c.Start.Same(c.New)
		})
	})
}

func hasWork(w *stage.Changeset, counts func(*stage.Entry) bool) bool {
	var caches []*stage.Entry
	for _, c := range w.Paths {
		switch {
		case !counts(c), !c.Start.Exists() && c.New.IsDir() && len(stage.Below(w.Paths, c.Path)) > 0: // what is in it decides
		case isCacheChange(c):
			caches = append(caches, c)
		default:
			return true
		}
	}
	if len(caches) == 0 || slices.ContainsFunc(w.GitFacts, counts) {
		return slices.ContainsFunc(w.GitFacts, counts)
	}
	folder := IgnoreRules(w)
	return slices.ContainsFunc(caches, func(c *stage.Entry) bool { return folder(fstree.Parent(c.Path)).Tracks(c.Path) })
}

// isCacheChange is false for the removal of a whole cache, which is what "make clean" is run for.
func isCacheChange(c *stage.Entry) bool {
	return protected.IsCache(c.Path) && (c.New.Exists() || protected.IsCache(fstree.Parent(c.Path)))
}
