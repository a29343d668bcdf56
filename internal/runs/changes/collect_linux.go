package changes

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/images"
	"github.com/cordon-run/cordon/internal/runs/projectdir"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/hold"
	"github.com/cordon-run/cordon/internal/stage/stored"
	"github.com/cordon-run/cordon/internal/store"
)

// Collect frees space. It removes the stages of runs that were wholly applied
// longer ago than age, the copies that make a start quick, and the private homes of
// workspaces that no longer exist and have no run that waits, or with homes all
// that are not in use. Logs and unapplied work always stay.
func Collect(s *statedir.Dir, age time.Duration, homes bool) (Collected, error) {
	done := Collected{Stages: []string{}, Homes: []string{}, Unapplied: []string{}, OnlyHeld: []string{}}
	var failures []error
	stages, _ := os.ReadDir(filepath.Join(s.Home, "stages"))
	owners, err := stageOwners(s)
	if err != nil {
		return done, err
	}
	for _, entry := range stages {
		if owner, ok := owners[entry.Name()]; ok {
			failures = append(failures, collectStage(s, owner, age, statedir.UserName(), &done))
		} else {
			failures = append(failures, collectOrphan(s, entry.Name()))
		}
	}
	left, _ := os.ReadDir(filepath.Join(s.Home, "scratch"))
	for _, entry := range left {
		if claim, err := s.ClaimRun(entry.Name()); err == nil {
			(&statedir.Scratch{Dir: filepath.Join(s.Home, "scratch", entry.Name()), Claim: claim}).Remove()
		}
	}
	failures = append(failures, CollectDisks(s))
	made, _ := os.ReadDir(s.RecipeWorkspaces())
	for _, entry := range made {
		failures = append(failures, CollectWorkspace(s, filepath.Join(s.RecipeWorkspaces(), entry.Name())))
	}
	waiting := map[string]bool{} // a workspace may be away for a moment, and its runs yet be continued
	for name, owner := range owners {
		if _, err := os.Stat(s.StageDir(name)); err == nil {
			waiting[owner.Workspace] = true
		}
	}
	failures = append(failures, projectdir.CollectTargetHomes(s))
	projects, _ := os.ReadDir(filepath.Join(s.Home, "projects"))
	for _, entry := range projects {
		workspace, err := projectdir.CollectProject(filepath.Join(s.Home, "projects", entry.Name()), homes, waiting)
		failures = append(failures, err)
		if workspace != "" {
			done.Homes = append(done.Homes, workspace)
		}
	}
	return done, errors.Join(append(failures, stage.Collect(s.Home, true))...)
}

// CollectedImages says what CollectImages removed.
type CollectedImages struct {
	Images []string `json:"images"` // by digest
	Layers int      `json:"layers"` // of what runs as root had changed
}

// CollectImages removes the images that nothing needs, and the layers over them. The flags extend that to all that are not in use.
func CollectImages(s *statedir.Dir, age time.Duration, allImages, allLayers bool) (done CollectedImages, err error) {
	var failure error
	done.Layers, failure = images.CollectLayers(s, projectdir.OwnPaths(s), allLayers)
	done.Images, err = images.Collect(s, age, allImages)
	return done, errors.Join(failure, err)
}

// How long undo data and checkpoints are kept without being asked, once nothing of a run waits.
const (
	// KeepApplied is how long after the run's last event.
	KeepApplied = 7 * 24 * time.Hour
	keepNewest  = 50 // runs of one workspace
)

// CollectIfDue collects what has piled up, now and then. Whatever fails is left for gc to report.
func CollectIfDue(s *statedir.Dir, workspace string) {
	if !stage.CollectionDue(s.Home, workspace) {
		return
	}
	stages, _ := os.ReadDir(filepath.Join(s.Home, "stages"))
	var ended []store.Run
	for _, entry := range stages {
		if r, err := ownerOf(s, entry.Name()); err == nil && (r.State == store.Applied || r.State == store.Finished) && r.Stage != "" {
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
			_ = collectStage(s, r, age, "cordon", &Collected{}) // nobody asked for it, and an agent may have set it off
		}
	}
	_ = stage.Collect(s.Home, false)
}

// ownerOf returns the run that a stage belongs to now: the one that made it, unless that was continued.
func ownerOf(s *statedir.Dir, name string) (store.Run, error) {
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
func reclaim(s *statedir.Dir, workspace string) {
	const plenty = 1 << 30
	if s.FreeSpace() < plenty {
		_ = stage.Forget(s.Home, workspace)
	}
	CollectIfDue(s, workspace)
}

func collectStage(s *statedir.Dir, r store.Run, age time.Duration, by string, done *Collected) error {
	staged, _, err := OpenEnded(s, r.ID, openUnattended)
	var busy *statedir.StateError
	if errors.As(err, &busy) || errors.Is(err, stage.ErrBusy) {
		return nil
	} else if errors.Is(err, stage.ErrNotSearched) {
		done.Unapplied = append(done.Unapplied, r.ID)
		return nil
	} else if err != nil {
		return err
	}
	defer staged.Close()
	if pending, err := hold.Pending(staged); err != nil || pending {
		done.Unapplied = append(done.Unapplied, r.ID)
		onlyHeld, heldErr := hold.OnlyHeld(staged)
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
	return drop(s, r.ID, by, staged, "collected, all of them having been applied")
}

// collectOrphan removes a stage whose run was discarded or never began. One
// that has changes and no record, as after the loss of the database, stays.
func collectOrphan(s *statedir.Dir, name string) error {
	claim, err := s.ClaimRun(name)
	if errors.Is(err, statedir.ErrLocked) {
		return nil
	} else if err != nil {
		return err
	}
	defer claim.Release()
	if owners, err := stageOwners(s); err != nil || owners[name].ID != "" { // it began just now
		return err
	}
	if _, err := s.Store.Run(name); errors.Is(err, store.ErrNotFound) {
		if staged, err := openUnattended(s.StageDir(name)); err == nil {
			defer staged.Close()
			if pending, err := hold.Pending(staged); err != nil || pending {
				s.Notify("kept " + s.StageDir(name) + ", which has changes but belongs to no run")
				return err
			}
		} else if !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return stored.Drop(s.StageDir(name))
}

// Collected says what Collect removed, and what it would not.
type Collected struct {
	Stages    []string `json:"stages"`    // runs whose applied changes can no longer be undone
	Homes     []string `json:"homes"`     // workspaces whose private home is gone
	Unapplied []string `json:"unapplied"` // runs kept because they have work that was never applied
	OnlyHeld  []string `json:"only_held"` // those of them whose unapplied changes are all held
}
