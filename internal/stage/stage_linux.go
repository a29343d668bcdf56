package stage

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/format1"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/protected"
	"github.com/cordon-run/cordon/internal/stage/record"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

// A stage is a folder, HOME/stages/NAME, with one record in it. The contents that
// the record names are in HOME/snapshots, where the stages of a workspace share them.
const (
	StateFile    = "state"
	snapshotsDir = "snapshots"
	JournalsDir  = "journals"
)

// Stage is one run's staged work. It is not safe for concurrent use.
type Stage struct {
	Dir      string
	Folder   *os.File // the folder itself
	IsShared bool
	Rec      Record
	Project  *snapshot.Project
	Latest   *Changeset     // state.Now, once loaded
	View     *snapshot.View // while a workload has it, or has left it unread
	IsLive   bool           // this process runs that workload
	release  func()         // ends the hold that a plan has on the project
	IsSaved  bool           // the record is durable

	Unconverted error // why the stage is still in the earlier format, if it is

	hide           *protected.Rules
	lastStandIns   []standin.Record // in the snapshot that this process took last
	HeldValues     values
	clean          map[searched]bool // contents that values were not found in
	ReportProgress func(Progress)
	Loan           io.Closer // from the live run that has lent it
}

// Record is a stage's record. Its fields are stored by name.
type Record struct {
	Workspace           string
	Git                 workspace.GitLayout
	WhyCopy             string // why no overlay is used, if none is
	Protect, Hold, Hide []string
	Reveal              []string
	Secrets             []SecretSource
	Seed                standin.Key
	StandIns            []standin.Record // of every snapshot that it has had
	WasLaxer            bool             // some version may show what the present rules do not

	Now         Version
	Applied     content.Digest // a list of what has reached the host
	Epochs      int            // how many times the user's edits have been brought in
	Checkpoints []StoredCheckpoint

	// Mounted is set from the start of a run until its view has been read for the last time.
	Mounted   bool
	View      int
	MountedAt int64 // on the clock that stamps files
	Rewriting bool  // Cordon is writing in the view, which meanwhile says nothing of the run's work
}

// Host returns the folders that the stage is a copy of.
func (st *Record) Host() fstree.Forest {
	host := fstree.Forest{Main: st.Workspace}
	if len(st.Git.Dirs) > 0 {
		host.Grafted = st.Git.Dirs[0]
	}
	return host
}

// HomeOf returns the state folder that a stage is in.
func HomeOf(stageDir string) string { return filepath.Dir(filepath.Dir(stageDir)) }

// ProjectDir returns the folder of the snapshots and contents that a workspace's stages share.
func ProjectDir(home, workspace string) string {
	return filepath.Join(home, snapshotsDir, snapshot.Key(workspace))
}

// OpenProject must be called once the record names the workspace.
func (s *Stage) OpenProject() {
	s.Project = snapshot.Open(ProjectDir(HomeOf(s.Dir), s.Rec.Workspace), s.Rec.Host())
}

// Create makes a stage in dir, which must be empty or absent, locks it, and readies a view for its run.
func Create(dir string, o Options) (*Stage, error) {
	return CreateWith(dir, o, func(s *Stage) error {
		taken, err := s.TakeSnapshot(o, nil)
		if err == nil {
			s.Latest = s.NewChangeset(taken, 0)
		}
		return err
	})
}

// CreateWith has start set s.work.
func CreateWith(dir string, o Options, start func(*Stage) error) (*Stage, error) {
	workspace, err := workspace.RealDir(o.Workspace)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("create the stage: %w", err)
	}
	s, err := Lock(dir, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	if names, _ := s.Folder.Readdirnames(1); len(names) > 0 {
		s.Close()
		return nil, fmt.Errorf("create the stage: %q is not empty", dir)
	}
	s.Rec.Workspace, s.ReportProgress = workspace, o.Progress
	if err := s.begin(o, start); err != nil {
		return nil, fmt.Errorf("create the stage: %w", errors.Join(err, s.Remove()))
	}
	return s, nil
}

func (s *Stage) begin(o Options, start func(*Stage) error) (err error) {
	if s.Rec.Git, err = workspace.FindGit(s.Rec.Workspace); err != nil {
		return err
	}
	s.OpenProject()
	if err := errors.Join(s.SetRules(o), s.ChooseMethod(o)); err != nil {
		return err
	}
	return s.WithContentsKept(func() error {
		var view *snapshot.View
		var viewErr error
		var loading sync.WaitGroup // its index is as large as the workspace's
		loading.Go(func() { view, viewErr = s.FreeView() })
		err := start(s)
		if err == nil {
			err = s.Adopt(s.Latest)
		}
		loading.Wait()
		if err = errors.Join(err, viewErr); err != nil {
			if view != nil {
				view.Close()
			}
			return err
		}
		s.AddCheckpoint("", "the start")
		return s.MountView(view, false)
	})
}

// SetRules checks the globs in o, and adds them to the stage's own.
func (s *Stage) SetRules(o Options) error {
	if err := protected.Validate(slices.Concat(o.Protect, o.Hide, o.Reveal)); err != nil {
		return err
	}
	for _, p := range o.Hold {
		if !filepath.IsAbs(p) {
			return fmt.Errorf("the held path %q is not absolute", p)
		}
	}
	// Rules only accumulate: what an earlier round wrote is still in the stage.
	st := &s.Rec
	st.WasLaxer = st.WasLaxer || len(st.Checkpoints) > 0 && st.ShowsMoreThan(o)
	s.hide, st.Reveal, st.Seed = nil, o.Reveal, o.Seed
	if len(o.Held) > 0 {
		s.SearchWith(o.Held...)
	}
	st.Protect, st.Hold, st.Hide = Union(st.Protect, o.Protect), Union(st.Hold, o.Hold), Union(st.Hide, o.Hide)
	st.Secrets = append(slices.DeleteFunc(slices.Clone(st.Secrets), func(earlier SecretSource) bool {
		return slices.ContainsFunc(o.Secrets, func(now SecretSource) bool { return now.Name == earlier.Name })
	}), o.Secrets...)
	return nil
}

// ShowsMoreThan reports whether o conceals anything that the stage's rules do not.
func (st *Record) ShowsMoreThan(o Options) bool {
	return slices.ContainsFunc(st.Reveal, func(glob string) bool { return !slices.Contains(o.Reveal, glob) }) ||
		slices.ContainsFunc(o.Hide, func(glob string) bool { return !slices.Contains(st.Hide, glob) }) ||
		slices.ContainsFunc(o.Secrets, func(now SecretSource) bool {
			return !slices.ContainsFunc(st.Secrets, func(earlier SecretSource) bool { return earlier.Name == now.Name && earlier.Value == now.Value })
		})
}

// Union returns what is in either list, sorted and without repeats.
func Union(a, b []string) []string {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}

// ChooseMethod works out whether large folders can show through an overlay, or must be copied.
func (s *Stage) ChooseMethod(o Options) (err error) {
	for _, host := range s.Project.Host.Dirs() {
		if workspace.Inside(s.Dir, host) {
			return fmt.Errorf("the state folder %q lies inside %q", s.Dir, host)
		}
		if s.Rec.WhyCopy == "" && err == nil {
			s.Rec.WhyCopy, err = whyCopy(host, s.Dir, o)
		}
	}
	return err
}

// WithContentsKept runs f while nothing can be collected. F must save the record if it is to keep what it stores.
func (s *Stage) WithContentsKept(f func() error) error {
	release, err := s.Project.Hold()
	if err != nil {
		return err
	}
	defer release()
	err = f()
	if err == nil {
		err = s.Project.Store.Flush()
	}
	if err != nil { // what it stored may be gone, so only what is on record still counts
		s.Project.Store.Close()
		if s.View != nil {
			s.View.Forget()
		}
		_ = s.Reload()
	}
	return err
}

// Save writes the record, and if durable, first makes durable all that it names.
func (s *Stage) Save(durable bool) (err error) {
	durable = durable || s.IsSaved
	if durable {
		err = s.Project.Store.Sync()
	} else {
		err = s.Project.Store.Flush()
	}
	if err == nil {
		err = record.Write(s.PathOf(StateFile), &s.Rec, durable)
	}
	if err == nil && durable && !s.IsSaved {
		err = hostfs.Sync(filepath.Dir(s.Dir))
		s.IsSaved = err == nil
	}
	return err
}

// Reload reads the record again, and forgets what was worked out from it.
func (s *Stage) Reload() error {
	var stored Record
	if err := record.Read(s.PathOf(StateFile), &stored); err != nil {
		return err
	}
	s.Latest.Close()
	s.Rec, s.Latest, s.IsSaved = stored, nil, s.IsSaved || !s.IsLive
	if s.Project == nil {
		s.OpenProject()
	}
	return nil
}

// Lock locks a stage's folder without reading its record. It fails with ErrBusy if another process has it.
func Lock(dir string, how int) (*Stage, error) {
	abs, err := filepath.Abs(dir)
	if err == nil {
		abs, err = filepath.EvalSymlinks(abs)
	}
	if err != nil {
		return nil, fmt.Errorf("open the stage: %w", err)
	}
	f, err := fstree.Lock(abs, how|unix.LOCK_NB)
	if errors.Is(err, fstree.ErrLocked) {
		return nil, ErrBusy
	} else if err != nil {
		return nil, err
	}
	return &Stage{Dir: abs, Folder: f, IsShared: how == unix.LOCK_SH}, nil
}

// Close releases the stage, whose overlays must be unmounted. It may be called more than once.
func (s *Stage) Close() error {
	if s.View != nil {
		s.View.Close()
	}
	s.Latest.Close()
	if s.Project != nil {
		s.Project.Store.Close()
	}
	if s.release != nil {
		s.release()
	}
	fstree.Unlock(s.Folder)
	if s.Loan != nil {
		_ = s.Loan.Close()
	}
	s.View, s.Folder, s.release = nil, nil, nil
	return nil
}

// Workspace returns the staged workspace.
func (s *Stage) Workspace() string { return s.Rec.Workspace }

// Git returns the git layout that Create found.
func (s *Stage) Git() workspace.GitLayout { return s.Rec.Git }

// Remove deletes the stage, and with it the means to undo, and closes it.
func (s *Stage) Remove() error {
	if err := s.Exclusive(); err != nil {
		return err
	}
	// Without its record, a half-removed stage cannot be taken for a whole one.
	err := format1.Retire(s.Dir)
	if err == nil {
		err = os.Remove(s.PathOf(StateFile))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return errors.Join(err, s.Close())
	}
	if s.Rec.Mounted && s.Unconverted == nil && s.openView() == nil { // what it has may be what fills the disk
		_ = s.View.Empty()
	}
	return errors.Join(fstree.RemoveTree(s.Dir), s.Close())
}

// Captured reports whether the run has ended, and its view been read.
func (s *Stage) Captured() bool { return !s.Rec.Mounted }

// Writable must be called before the stage is changed.
func (s *Stage) Writable() error {
	if err := s.Exclusive(); err != nil {
		return err
	}
	return s.Unconverted
}

// Exclusive fails unless the stage is open, and locked against readers too.
func (s *Stage) Exclusive() error {
	if s.Folder == nil {
		return fs.ErrClosed
	}
	if s.IsShared {
		return ErrReadOnly
	}
	return nil
}

// PathOf returns the path of a file in the stage's folder.
func (s *Stage) PathOf(name string) string { return filepath.Join(s.Dir, name) }

// Show returns a path as a person would type it at the top of the workspace.
func (s *Stage) Show(path string) string { return s.Project.Host.Show(path) }

// IsHidden reports whether the host's content at a path must not be shown.
func (s *Stage) IsHidden(path string) bool {
	if len(s.Rec.Hide) == 0 {
		return false
	} else if s.hide == nil {
		s.hide, _ = protected.New(nil, s.Rec.Hide) // setRules has checked them
	}
	return s.hide.Hidden(path)
}

// OpenOnHost opens a file of the workspace, following no link.
func (s *Stage) OpenOnHost(path string) (*os.File, error) {
	root, err := s.Project.Host.Open(fstree.Read)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return root.Open(path)
}

// KeepContents keeps what a plan has stored from being collected until the stage is closed.
func (s *Stage) KeepContents() (err error) {
	if s.release == nil {
		s.release, err = s.Project.Hold()
	}
	return err
}

// Version is a digest of the run's files and git state, and of what has been applied of them.
func (st *Record) Version() string {
	return fmt.Sprintf("%x", sha256.Sum256(slices.Concat(st.Now.Snapshot[:], st.Now.Changes[:], st.Now.Facts[:], st.Applied[:])))
}

// PeekVersion returns a value that changes with a stage's changes, and with each apply or undo.
// It takes no lock, so it keeps no command out, and its answer may already be old.
func PeekVersion(dir string) (string, error) {
	var stored Record
	if err := record.Read(filepath.Join(dir, StateFile), &stored); err != nil {
		return "", err
	}
	return stored.Version(), nil
}
