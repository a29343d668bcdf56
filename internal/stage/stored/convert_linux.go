package stored

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/format1"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

// A stage of the earlier format is converted when it is first opened. The conversion only adds to the
// store until the stage's record is durable, and removes the old files after that. So whenever it stops,
// the stage is whole in one format or the other.
//
// One that cannot be converted now still opens, so that it can be discarded. It counts as not captured,
// and whatever would change it fails with the reason.

// noView is the number of the view of a stage that has never had one.
const noView = -1

// A missingError names a folder of the host that a conversion needs.
type missingError struct{ dir string }

func (e *missingError) Error() string {
	return fmt.Sprintf("an earlier version of Cordon staged it, and converting it needs %s, which is no longer there; move that back, or discard the run", e.dir)
}

var errStillLive = errors.New("an earlier version of Cordon is still running it; use that version until the run has ended")

func isOlder(s *stage.Stage) bool {
	_, err := os.Lstat(s.PathOf(stage.StateFile))
	return errors.Is(err, fs.ErrNotExist) && format1.Exists(s.Dir)
}

// openOlder opens a stage that isOlder. It needs the lock to itself for the while.
func openOlder(s *stage.Stage) error {
	if s.IsShared {
		err := fstree.Relock(s.Folder, unix.LOCK_EX|unix.LOCK_NB)
		if errors.Is(err, fstree.ErrLocked) {
			return stage.ErrBusy
		} else if err != nil {
			return err
		}
	}
	var err error
	if isOlder(s) {
		err = migrate(s)
	} else { // changing a lock lets others in
		err = s.Reload()
	}
	if err == nil && s.IsShared {
		err = fstree.Relock(s.Folder, unix.LOCK_SH)
	}
	return err
}

// migrate converts the stage, or leaves in s.unconverted why it cannot.
func migrate(s *stage.Stage) error {
	old, err := format1.Open(s.Dir)
	if err != nil {
		return err
	} else if old.Live() {
		return errStillLive
	}
	outdated := old.Outdated()
	s.Rec = stateFrom(old)
	if s.Project == nil {
		s.OpenProject()
	}
	err = convert(s, old, outdated)
	if err == nil {
		s.Unconverted = nil
		_ = format1.Remove(s.Dir) // the next Open tries again
		return nil
	} else if !isOlder(s) { // the record is in place, but may not be durable
		return err
	}
	s.Latest.Close()
	s.Rec, s.Latest, s.Unconverted = stateFrom(old), nil, err
	_, isMissing := errors.AsType[*missingError](err)
	switch {
	case isMissing && s.IsShared && !outdated:
		return preview(s, old)
	case !isMissing && !errors.Is(err, stage.ErrNotSearched):
		// Not wrapped, as callers take fs.ErrNotExist to mean that there is no stage.
		s.Unconverted = errors.New("an earlier version of Cordon staged it, and it could not be converted, so it is as it was: " + err.Error())
	}
	s.Rec.Mounted, s.Rec.Checkpoints = true, []stage.StoredCheckpoint{{}}
	return nil
}

// Capture is Stage.Capture, which first converts a stage that only waited for the values of its secrets, if it has them by now.
func Capture(s *stage.Stage) error {
	if errors.Is(s.Unconverted, stage.ErrNotSearched) && len(s.HeldValues) > 0 && s.Exclusive() == nil {
		if err := migrate(s); err != nil {
			return err
		}
	}
	return s.Capture()
}

func stateFrom(old *format1.Stage) stage.Record {
	st := stage.Record{
		Workspace: old.Workspace, Protect: old.Protect, Hold: old.Hold, Hide: old.Hide, View: noView,
		WasLaxer: true, // that format had no stand-ins
		Git:      workspace.GitLayout{Dirs: old.Git.Dirs, Alternates: old.Git.Alternates, GitDir: old.Git.GitDir, Refused: old.Git.Refused},
	}
	for _, tree := range old.Trees {
		st.WhyCopy = cmp.Or(st.WhyCopy, tree.Why)
	}
	for _, source := range old.Secrets {
		st.Secrets = append(st.Secrets, stage.SecretSource{Name: source.Name, Kind: source.Kind, Value: source.Value, Dir: source.Dir, Writable: source.Writable})
	}
	return st
}

// convert gives the stage a durable record. Outdated says that the old manifest may lack some of the run's work.
func convert(s *stage.Stage, old *format1.Stage, outdated bool) error {
	if err := checkConvertible(s, old, outdated); err != nil {
		return err
	}
	if outdated {
		if err := old.Update(); err != nil {
			return err
		}
	}
	host, err := s.Project.Host.Open(fstree.Read)
	if err != nil {
		return err
	}
	defer host.Close()
	return s.WithContentsKept(func() error {
		taken, err := s.TakeSnapshot(stage.Options{Hide: s.Rec.Hide}, nil)
		if err != nil {
			return err
		}
		m := &migration{stage: s, old: old, host: host, unsearched: outdated}
		if err := m.run(taken); err != nil {
			return err
		}
		return s.Save(true)
	})
}

func checkConvertible(s *stage.Stage, old *format1.Stage, outdated bool) error {
	for _, dir := range s.Project.Host.Dirs() {
		if _, err := os.Stat(dir); fstree.Absent(err) {
			return &missingError{dir}
		}
	}
	for _, gitDir := range reposWithWork(old) {
		if _, err := os.Stat(s.Project.Host.Abs(gitDir + "/HEAD")); fstree.Absent(err) {
			return &missingError{s.Project.Host.Abs(gitDir)}
		}
	}
	switch {
	case old.Unsettled(filepath.Join(stage.HomeOf(s.Dir), stage.JournalsDir)):
		return errors.New("an apply or undo of it has yet to be settled")
	case outdated && len(s.Rec.Secrets) > 0 && len(s.HeldValues) == 0:
		return stage.ErrNotSearched
	}
	return nil
}

// reposWithWork lists the user's git directories in which the run has changed git's data, and that is not yet applied.
func reposWithWork(old *format1.Stage) (dirs []string) {
	for _, e := range old.Manifest.Entries {
		if e.Role >= format1.RoleObject && !e.NewRepo && e.Pending() {
			dirs = append(dirs, pathOf(format1.Place{Tree: e.At.Tree, Rel: e.Repo}))
		}
	}
	return stage.Union(dirs, nil)
}

// preview converts in memory, against a workspace with nothing in it but empty repositories, so that the changes can be read.
func preview(s *stage.Stage, old *format1.Stage) error {
	if err := s.KeepContents(); err != nil {
		return err
	}
	empty, err := s.Project.Store.Put(nil)
	if err != nil {
		return err
	}
	files, folder := map[string]stage.Node{}, stage.Node{Type: manifest.Dir, Mode: 0o755}
	for _, e := range old.Manifest.Entries {
		if e.Role >= format1.RoleObject && !e.NewRepo {
			dir := pathOf(format1.Place{Tree: e.At.Tree, Rel: e.Repo})
			files[dir+"/HEAD"], files[dir+"/objects"], files[dir+"/refs"] = stage.Node{Type: manifest.File, Mode: 0o644, Digest: empty}, folder, folder
		}
	}
	taken := &snapshot.Snapshot{Files: stage.Overlaid(nil, files)}
	m := &migration{stage: s, old: old}
	if err := m.run(taken); err != nil {
		return errors.New("read the changes that an earlier version of Cordon staged: " + err.Error())
	}
	return nil
}
