package apply

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/record"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
	"github.com/cordon-run/cordon/internal/stage/swap"
)

// Recover settles every apply or undo in the state folder home that was interrupted,
// leaving the old tree or the new one. A journal stays until report has put its
// outcome on record. Recover passes over a workspace that is being applied to.
func Recover(home string, report func(Recovered) error) error { return recoverAll(home, "", report) }

// recoverAll is told the project whose turn the caller has, if any. It then leaves the others alone.
func recoverAll(home, own string, report func(Recovered) error) (err error) {
	dir := filepath.Join(home, stage.JournalsDir)
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		if phase := swap.Phase(filepath.Ext(path)); phase != swap.Preparing && phase != swap.Swapping && phase != swap.Committed {
			continue
		}
		if failure := recoverOne(path, own, report); failure != nil {
			err = errors.Join(err, fmt.Errorf("recover the interrupted apply in %q: %w", path, failure))
		}
	}
	return err
}

func recoverOne(path, own string, report func(Recovered) error) error {
	j, err := swap.Load(path)
	switch {
	case errors.Is(err, fs.ErrNotExist): // its owner has moved on
		return nil
	case errors.Is(err, record.ErrOlder):
		return recoverOlder(path, own, report)
	case errors.Is(err, record.ErrDamaged) || errors.Is(err, record.ErrEmpty):
		id, _, _ := strings.Cut(filepath.Base(path), ".")
		return fmt.Errorf("%w; its workspace may hold a part of the changes, with the files that they replaced as .cordon-%s-*: put that right, then remove the journal",
			errors.Unwrap(err), id)
	case err != nil:
		return err
	case own != "" && j.Project != own:
		return nil
	}
	project := snapshot.Open(j.Project, j.Host)
	defer project.Store.Close()
	if own == "" {
		// The journal is read afresh, as it may have moved on before the turn was free.
		return unlessBusy(project, func() error { return recoverOne(path, j.Project, report) })
	}
	if err := checkNotMoved(j.Host.Main); err != nil && len(j.Steps) > 0 {
		return err
	}
	r := Recovered{StageDir: j.Stage, Undo: j.Undo, Began: len(j.Steps) > 0, Completed: j.Phase() == swap.Committed, Digest: j.Digest}
	outcome, err := settle(j, project.Store)
	if err != nil {
		return err
	}
	for _, path := range outcome.Left {
		r.Left = append(r.Left, j.Host.Show(path))
	}
	if _, err := os.Stat(j.KeepIn); err == nil {
		r.KeptIn = j.KeepIn
	}
	if err := report(r); err != nil {
		return err
	}
	return j.Remove()
}

// unlessBusy calls f with the project's turn, or does nothing if another process has that.
func unlessBusy(project *snapshot.Project, f func() error) error {
	release, err := project.TakeTurn(nil)
	if errors.Is(err, fstree.ErrLocked) {
		return nil
	} else if err != nil {
		return err
	}
	defer release()
	return f()
}

// checkNotMoved fails if a folder that a journal was writing to has gone.
func checkNotMoved(dirs ...string) error {
	for _, dir := range dirs {
		if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("its workspace is no longer at %s; move that back, or remove the journal", dir)
		}
	}
	return nil
}

// settle brings the stage's record, and then the workspace, into agreement with a journal.
func settle(j *swap.Journal, store *content.Store) (swap.Outcome, error) {
	var err error
	if j.Phase() != swap.Committed {
		err = errors.Join(stage.RemoveIfThere(nextState(j)), stage.RemoveIfThere(nextState(j)+".tmp"))
	} else if err = os.Rename(nextState(j), filepath.Join(j.Stage, stage.StateFile)); err == nil {
		err = hostfs.Sync(j.Stage)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return swap.Outcome{}, err
	}
	return j.Settle(store)
}

// hasJournal reports whether an apply or undo of the stage is under way, or has yet to be settled.
func hasJournal(s *stage.Stage) bool {
	dir := filepath.Join(stage.HomeOf(s.Dir), stage.JournalsDir)
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if j, err := swap.Load(filepath.Join(dir, e.Name())); err == nil && j.Stage == s.Dir && !strings.HasSuffix(e.Name(), ".tmp") {
			return true
		}
	}
	return false
}
