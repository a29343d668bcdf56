package changes

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/hold"
	"github.com/cordon-run/cordon/internal/stage/stored"
	"github.com/cordon-run/cordon/internal/store"
)

// CheckWorkspace says what to do if a run's workspace is no longer where it was.
func CheckWorkspace(r store.Run) error {
	if _, err := os.Stat(r.Workspace); !errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return &statedir.StateError{
		Msg:  "the workspace of run " + r.ID + " is no longer at " + r.Workspace,
		Hint: "move it back, or in its new place run: cordon diff " + r.ID + " | git apply",
	}
}

// HasApplied reports whether an ended run is known to have applied changes that are not undone.
func HasApplied(s *statedir.Dir, id string) bool {
	staged, _, err := OpenEnded(s, id, stored.OpenShared)
	if err != nil {
		return false
	}
	defer staged.Close()
	standing, _ := hold.StandingOf(staged)
	return standing.Applied
}

// Discard drops what a run has staged. What it has applied stays, and can no longer be undone.
func Discard(s *statedir.Dir, id string) error { return discardAs(s, id, layout.CurrentHost().User) }

// discardAs is Discard in another's name.
func discardAs(s *statedir.Dir, id, by string) error {
	if r, err := s.Store.Run(id); err == nil && r.State == store.Running && r.Stage != "" && cutOff(s, r) && recoverRun(s, id) != nil {
		// Its own files may be what fills the disk, so they go before it is settled.
		if err := stored.Drop(s.StageDir(r.Stage)); err != nil {
			return err
		} else if err := recoverRun(s, id); err != nil {
			return err
		}
		return s.AppendAndSeal(id, proof.Event{Kind: proof.KindDiscard, Actor: by, Message: "the staged changes were discarded"},
			func(r *store.Run) { r.Stage, r.State = "", store.Discarded })
	}
	return DiscardEnded(s, id, by, AnyChanges)
}

// DiscardEnded drops the changes of a run that has ended, in the name of by, if check accepts its stage.
func DiscardEnded(s *statedir.Dir, id, by string, check StageCheck) error {
	staged, _, err := OpenEnded(s, id, stored.Open)
	if err != nil {
		return err
	}
	defer staged.Close()
	if err := check(staged); err != nil {
		return err
	}
	if err := drop(s, id, by, staged, "discarded"); err != nil {
		return err
	}
	reclaim(s, staged.Workspace())
	return nil
}

func drop(s *statedir.Dir, id, by string, staged *stage.Stage, why string) error {
	event := proof.Event{Kind: proof.KindDiscard, Time: time.Now(), Actor: by, Message: "the staged changes were " + why}
	if err := s.AppendAndSeal(id, event, func(r *store.Run) {
		r.Stage = ""
		if r.State == store.Staged {
			r.State = store.Discarded
		}
	}); err != nil {
		// A full disk is a reason to discard, so the space is freed and the record tried again.
		return errors.Join(staged.Remove(), s.AppendAndSeal(id, event, func(r *store.Run) { r.Stage, r.State = "", store.Discarded }))
	}
	return staged.Remove()
}

// A StageCheck may refuse an apply or a discard. It is called under the lock that is then held to the end.
type StageCheck func(*stage.Stage) error

// AnyChanges is the StageCheck that refuses nothing.
func AnyChanges(*stage.Stage) error { return nil }

// DiscardAny is Discard in another's name, for a run that may have no changes.
func DiscardAny(s *statedir.Dir, id, by string) error {
	if err := discardAs(s, id, by); !errors.Is(err, ErrNoChanges) {
		return err
	}
	return nil
}

// CollectWorkspace removes a workspace that a recipe made, unless it is in use or holds a result.
func CollectWorkspace(s *statedir.Dir, dir string) error {
	if filepath.Dir(dir) != s.RecipeWorkspaces() {
		return nil
	}
	release, err := s.HoldName(filepath.Base(dir))
	if errors.Is(err, statedir.ErrLocked) {
		return nil
	} else if err != nil {
		return err
	}
	defer release()
	if open, err := s.Store.Sandboxes(store.SandboxFilter{Workspace: filepath.Base(dir), Most: 1}); err != nil || len(open) > 0 {
		return err
	}
	runs, err := s.Store.Runs(store.Filter{Workspace: dir})
	if err != nil || slices.ContainsFunc(runs, isWanted) {
		return err
	}
	return errors.Join(fstree.RemoveTree(dir), stage.Forget(s.Home, dir))
}

// isWanted reports whether a run needs a workspace that a recipe made, or has left its result there.
func isWanted(r store.Run) bool {
	return r.State == store.Running || r.State == store.Staged || r.State == store.Applied
}
