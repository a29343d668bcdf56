package stage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/record"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
	"github.com/cordon-run/cordon/internal/stage/swap"
)

const (
	collectedFile = "collected" // in the state folder; its time is that of the last Collect
	collectEvery  = 24 * time.Hour
)

// CollectionDue reports whether a day has passed since the last Collect, or enough has piled up for a workspace.
func CollectionDue(home, workspace string) bool {
	last, err := os.Stat(filepath.Join(home, collectedFile))
	if err != nil {
		_ = os.WriteFile(filepath.Join(home, collectedFile), nil, 0o600)
		return false
	}
	return time.Since(last.ModTime()).Abs() > collectEvery || snapshot.Open(ProjectDir(home, workspace), fstree.Forest{}).Due()
}

// Collect removes, from the state folder home, the contents and snapshots that no
// stage needs. With thorough, it also removes the copies that only make the next
// start quicker. It leaves alone a workspace that is being read at that moment.
func Collect(home string, thorough bool) (err error) {
	projects, _ := os.ReadDir(filepath.Join(home, snapshotsDir))
	for _, entry := range projects {
		err = errors.Join(err, collect(home, filepath.Join(home, snapshotsDir, entry.Name()), thorough))
	}
	now := time.Now()
	_ = os.Chtimes(filepath.Join(home, collectedFile), now, now)
	return err
}

// Forget is a thorough Collect for one workspace, which no further run will use.
func Forget(home, workspace string) error { return collect(home, ProjectDir(home, workspace), true) }

func collect(home, dir string, thorough bool) error {
	project := snapshot.Open(dir, fstree.Forest{})
	defer project.Store.Close()
	return project.Collect(func() (snapshot.InUse, error) { return inUse(home, project) }, thorough)
}

// inUse fails if any stage cannot be read, since that could be one of this project's.
func inUse(home string, project *snapshot.Project) (snapshot.InUse, error) {
	used := snapshot.InUse{Contents: manifest.NewMarks(), Objects: map[string]bool{}, Views: map[int]bool{}}
	stages, _ := os.ReadDir(filepath.Join(home, "stages"))
	for _, entry := range stages {
		dir := filepath.Join(home, "stages", entry.Name())
		files, _ := os.ReadDir(dir)
		// Backwards, so that an apply's next record is read before the one that it may be renamed to.
		for _, file := range slices.Backward(files) {
			if !strings.HasPrefix(file.Name(), StateFile) {
				continue
			}
			var st Record
			path := filepath.Join(dir, file.Name())
			err := record.Read(path, &st)
			if err == nil && ProjectDir(home, st.Workspace) == project.Dir {
				err = st.mark(project, &used)
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) && filepath.Ext(path) != ".tmp" {
				return used, fmt.Errorf("nothing was collected, as a stage cannot be read: %w", err)
			}
		}
	}
	return used, markJournals(home, project, &used)
}

func (st *Record) mark(project *snapshot.Project, used *snapshot.InUse) error {
	used.Stages++
	if st.Mounted {
		used.Views[st.View] = true
	}
	err := AppliedList.Mark(project.Store, st.Applied, used.Contents)
	for _, c := range append([]StoredCheckpoint{{Version: st.Now}}, st.Checkpoints...) {
		v := c.Version
		used.Objects[v.Objects] = true
		err = errors.Join(err, manifest.Entries.Mark(project.Store, v.Snapshot, used.Contents),
			ChangeList.Mark(project.Store, v.Changes, used.Contents), ChangeList.Mark(project.Store, v.Facts, used.Contents))
	}
	return err
}

// markJournals keeps both versions of each path that an interrupted apply was changing.
func markJournals(home string, project *snapshot.Project, used *snapshot.InUse) error {
	entries, _ := os.ReadDir(filepath.Join(home, JournalsDir))
	for _, e := range entries {
		j, err := swap.Load(filepath.Join(home, JournalsDir, e.Name()))
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, record.ErrOlder) && filepath.Ext(e.Name()) != ".tmp" {
			return fmt.Errorf("nothing was collected, as a journal cannot be read: %w", err)
		} else if j.Project != project.Dir {
			continue
		}
		used.Stages++
		for _, step := range j.Steps {
			used.Contents.Live[step.Before.Digest], used.Contents.Live[step.After.Digest] = true, true
		}
	}
	return nil
}
