package run

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/store"
)

// Collect frees space. It removes the stages of runs that were wholly applied
// longer ago than age, the copies that make a start quick, and the private homes of
// workspaces that no longer exist and have no run that waits, or with homes all
// that are not in use. Logs and unapplied work always stay.
func (s *Site) Collect(age time.Duration, homes bool) (Collected, error) {
	done := Collected{Stages: []string{}, Homes: []string{}, Unapplied: []string{}, OnlyHeld: []string{}}
	var failures []error
	stages, _ := os.ReadDir(filepath.Join(s.Home, "stages"))
	owners, err := s.stageOwners()
	if err != nil {
		return done, err
	}
	for _, entry := range stages {
		if owner, ok := owners[entry.Name()]; ok {
			failures = append(failures, s.collectStage(owner, age, userName(), &done))
		} else {
			failures = append(failures, s.collectOrphan(entry.Name()))
		}
	}
	left, _ := os.ReadDir(filepath.Join(s.Home, "scratch"))
	for _, entry := range left {
		if claim, err := s.claim(entry.Name()); err == nil {
			(&scratch{dir: filepath.Join(s.Home, "scratch", entry.Name()), claim: claim}).remove()
		}
	}
	made, _ := os.ReadDir(s.workspaces())
	for _, entry := range made {
		failures = append(failures, s.collectWorkspace(filepath.Join(s.workspaces(), entry.Name())))
	}
	waiting := map[string]bool{} // a workspace may be away for a moment, and its runs yet be continued
	for name, owner := range owners {
		if _, err := os.Stat(s.stageDir(name)); err == nil {
			waiting[owner.Workspace] = true
		}
	}
	failures = append(failures, s.collectTargetHomes())
	projects, _ := os.ReadDir(filepath.Join(s.Home, "projects"))
	for _, entry := range projects {
		workspace, err := collectProject(filepath.Join(s.Home, "projects", entry.Name()), homes, waiting)
		failures = append(failures, err)
		if workspace != "" {
			done.Homes = append(done.Homes, workspace)
		}
	}
	return done, errors.Join(append(failures, stage.Collect(s.Home, true))...)
}

// How long undo data and checkpoints are kept without being asked, once nothing of a run waits.
const (
	// KeepApplied is how long after the run's last event.
	KeepApplied = 7 * 24 * time.Hour
	keepNewest  = 50 // runs of one workspace
)

// tidy collects what has piled up, now and then. Whatever fails is left for gc to report.
func (s *Site) tidy(workspace string) {
	if !stage.CollectionDue(s.Home, workspace) {
		return
	}
	stages, _ := os.ReadDir(filepath.Join(s.Home, "stages"))
	var ended []store.Run
	for _, entry := range stages {
		if r, err := s.ownerOf(entry.Name()); err == nil && (r.State == store.Applied || r.State == store.Finished) && r.Stage != "" {
			ended = append(ended, r)
		}
	}
	slices.SortFunc(ended, func(a, b store.Run) int { return b.Started.Compare(a.Started) })
	newer := map[string]int{}
	for _, r := range ended {
		age := KeepApplied
		newer[r.Workspace]++
		if newer[r.Workspace] > keepNewest {
			age = 0
		}
		if time.Since(r.Started) >= age {
			_ = s.collectStage(r, age, "cordon", &Collected{}) // nobody asked for it, and an agent may have set it off
		}
	}
	_ = stage.Collect(s.Home, false)
}

// ownerOf returns the run that a stage belongs to now: the one that made it, unless that was continued.
func (s *Site) ownerOf(name string) (store.Run, error) {
	r, err := s.Store.Run(name)
	if err != nil || r.State != store.Continued {
		return r, err
	}
	runs, err := s.Store.Runs(store.Filter{Workspace: r.Workspace})
	if i := slices.IndexFunc(runs, func(r store.Run) bool { return r.Stage == name && r.State != store.Continued }); i >= 0 {
		return runs[i], nil
	}
	return r, err
}

// reclaim frees at once what a discarded run had, if that is why the disk is full.
func (s *Site) reclaim(workspace string) {
	const plenty = 1 << 30
	if s.freeSpace() < plenty {
		_ = stage.Forget(s.Home, workspace)
	}
	s.tidy(workspace)
}

func (s *Site) collectStage(r store.Run, age time.Duration, by string, done *Collected) error {
	staged, _, err := s.openEnded(r.ID, openUnattended)
	var busy *StateError
	if errors.As(err, &busy) || errors.Is(err, stage.ErrBusy) {
		return nil
	} else if errors.Is(err, stage.ErrNotSearched) {
		done.Unapplied = append(done.Unapplied, r.ID)
		return nil
	} else if err != nil {
		return err
	}
	defer staged.Close()
	if pending, err := staged.Pending(); err != nil || pending {
		done.Unapplied = append(done.Unapplied, r.ID)
		onlyHeld, heldErr := staged.OnlyHeld()
		if onlyHeld {
			done.OnlyHeld = append(done.OnlyHeld, r.ID)
		}
		return cmp.Or(err, heldErr)
	}
	var last time.Time
	if err := s.Store.Events(r.ID, 0, func(e proof.Event, _ []byte) error { last = e.Time; return nil }); err != nil || time.Since(last) < age {
		return err
	}
	done.Stages = append(done.Stages, r.ID)
	return s.drop(r.ID, by, staged, "collected, all of them having been applied")
}

// collectOrphan removes a stage whose run was discarded or never began. One
// that has changes and no record, as after the loss of the database, stays.
func (s *Site) collectOrphan(name string) error {
	claim, err := s.claim(name)
	if errors.Is(err, errLocked) {
		return nil
	} else if err != nil {
		return err
	}
	defer claim.release()
	if owners, err := s.stageOwners(); err != nil || owners[name].ID != "" { // it began just now
		return err
	}
	if _, err := s.Store.Run(name); errors.Is(err, store.ErrNotFound) {
		if staged, err := openUnattended(s.stageDir(name)); err == nil {
			defer staged.Close()
			if pending, err := staged.Pending(); err != nil || pending {
				s.Notify("kept " + s.stageDir(name) + ", which has changes but belongs to no run")
				return err
			}
		} else if !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return stage.Drop(s.stageDir(name))
}

// Collected says what Collect removed, and what it would not.
type Collected struct {
	Stages    []string `json:"stages"`    // runs whose applied changes can no longer be undone
	Homes     []string `json:"homes"`     // workspaces whose private home is gone
	Unapplied []string `json:"unapplied"` // runs kept because they have work that was never applied
	OnlyHeld  []string `json:"only_held"` // those of them whose unapplied changes are all held
}
