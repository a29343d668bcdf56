package stage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/format1"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/protected"
	"github.com/cordon-run/cordon/internal/stage/record"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// A stage is a folder, HOME/stages/NAME, with one record in it. The contents that
// the record names are in HOME/snapshots, where the stages of a workspace share them.
const (
	stateFile    = "state"
	snapshotsDir = "snapshots"
	journalsDir  = "journals"
)

// Stage is one run's staged work. It is not safe for concurrent use.
type Stage struct {
	dir     string
	lock    *os.File // the folder itself
	shared  bool
	state   state
	project *snapshot.Project
	work    *work          // state.Now, once loaded
	view    *snapshot.View // while a workload has it, or has left it unread
	live    bool           // this process runs that workload
	release func()         // ends the hold that a plan has on the project
	saved   bool           // the record is durable

	unconverted error // why the stage is still in the earlier format, if it is

	hide      *protected.Rules
	concealed []standin.Record // in the snapshot that this process took last
	values    values
	clean     map[searched]bool // contents that values were not found in
	progress  func(Progress)
	loan      io.Closer // from the live run that has lent it
}

// state is a stage's record. Its fields are stored by name.
type state struct {
	Workspace           string
	Git                 GitLayout
	WhyCopy             string // why no overlay is used, if none is
	Protect, Hold, Hide []string
	Reveal              []string
	Secrets             []SecretSource
	Seed                standin.Key
	StandIns            []standin.Record // of every snapshot that it has had

	Now         version
	Applied     content.Digest // a list of what has reached the host
	Epochs      int            // how many times the user's edits have been brought in
	Checkpoints []checkpoint

	// Mounted is set from the start of a run until its view has been read for the last time.
	Mounted   bool
	View      int
	MountedAt int64 // on the clock that stamps files
	Rewriting bool  // Cordon is writing in the view, which meanwhile says nothing of the run's work
}

func (st *state) host() fstree.Forest {
	host := fstree.Forest{Main: st.Workspace}
	if len(st.Git.Dirs) > 0 {
		host.Grafted = st.Git.Dirs[0]
	}
	return host
}

func homeOf(stageDir string) string { return filepath.Dir(filepath.Dir(stageDir)) }

func projectDir(home, workspace string) string {
	return filepath.Join(home, snapshotsDir, snapshot.Key(workspace))
}

func (s *Stage) openProject() {
	s.project = snapshot.Open(projectDir(homeOf(s.dir), s.state.Workspace), s.state.host())
}

// Create makes a stage in dir, which must be empty or absent, locks it, and readies a view for its run.
func Create(dir string, o Options) (*Stage, error) {
	return create(dir, o, func(s *Stage) error {
		taken, err := s.take(o, nil)
		if err == nil {
			s.work = s.newWork(taken, 0)
		}
		return err
	})
}

// create has start set s.work.
func create(dir string, o Options, start func(*Stage) error) (*Stage, error) {
	workspace, err := realDir(o.Workspace)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("create the stage: %w", err)
	}
	s, err := lock(dir, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	if names, _ := s.lock.Readdirnames(1); len(names) > 0 {
		s.Close()
		return nil, fmt.Errorf("create the stage: %q is not empty", dir)
	}
	s.state.Workspace, s.progress = workspace, o.Progress
	if err := s.begin(o, start); err != nil {
		return nil, fmt.Errorf("create the stage: %w", errors.Join(err, s.Remove()))
	}
	return s, nil
}

func (s *Stage) begin(o Options, start func(*Stage) error) (err error) {
	if s.state.Git, err = FindGit(s.state.Workspace); err != nil {
		return err
	}
	s.openProject()
	if err := errors.Join(s.setRules(o), s.chooseMethod(o)); err != nil {
		return err
	}
	return s.holding(func() error {
		var view *snapshot.View
		var viewErr error
		var loading sync.WaitGroup // its index is as large as the workspace's
		loading.Go(func() { view, viewErr = s.freeView() })
		err := start(s)
		if err == nil {
			err = s.adopt(s.work)
		}
		loading.Wait()
		if err = errors.Join(err, viewErr); err != nil {
			if view != nil {
				view.Close()
			}
			return err
		}
		s.addCheckpoint("", "the start")
		return s.mount(view, false)
	})
}

func (s *Stage) setRules(o Options) error {
	if err := protected.Validate(slices.Concat(o.Protect, o.Hide, o.Reveal)); err != nil {
		return err
	}
	for _, p := range o.Hold {
		if !filepath.IsAbs(p) {
			return fmt.Errorf("the held path %q is not absolute", p)
		}
	}
	// Rules only accumulate: what an earlier round wrote is still in the stage.
	st := &s.state
	s.hide, st.Reveal, st.Seed = nil, o.Reveal, o.Seed
	if len(o.Held) > 0 {
		s.SearchWith(o.Held...)
	}
	st.Protect, st.Hold, st.Hide = union(st.Protect, o.Protect), union(st.Hold, o.Hold), union(st.Hide, o.Hide)
	st.Secrets = append(slices.DeleteFunc(slices.Clone(st.Secrets), func(earlier SecretSource) bool {
		return slices.ContainsFunc(o.Secrets, func(now SecretSource) bool { return now.Name == earlier.Name })
	}), o.Secrets...)
	return nil
}

func union(a, b []string) []string {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}

func (s *Stage) chooseMethod(o Options) (err error) {
	for _, host := range s.project.Host.Dirs() {
		if inside(s.dir, host) {
			return fmt.Errorf("the state folder %q lies inside %q", s.dir, host)
		}
		if s.state.WhyCopy == "" && err == nil {
			s.state.WhyCopy, err = whyCopy(host, s.dir, o)
		}
	}
	return err
}

// holding runs f while nothing can be collected. F must save the record if it is to keep what it stores.
func (s *Stage) holding(f func() error) error {
	release, err := s.project.Hold()
	if err != nil {
		return err
	}
	defer release()
	err = f()
	if err == nil {
		err = s.project.Store.Flush()
	}
	if err != nil { // what it stored may be gone, so only what is on record still counts
		s.project.Store.Close()
		if s.view != nil {
			s.view.Forget()
		}
		_ = s.reload()
	}
	return err
}

// save writes the record, and if durable, first makes durable all that it names.
func (s *Stage) save(durable bool) (err error) {
	durable = durable || s.saved
	if durable {
		err = s.project.Store.Sync()
	} else {
		err = s.project.Store.Flush()
	}
	if err == nil {
		err = record.Write(s.path(stateFile), &s.state, durable)
	}
	if err == nil && durable && !s.saved {
		err = record.Sync(filepath.Dir(s.dir))
		s.saved = err == nil
	}
	return err
}

func (s *Stage) reload() error {
	var stored state
	if err := record.Read(s.path(stateFile), &stored); err != nil {
		return err
	}
	s.work.close()
	s.state, s.work, s.saved = stored, nil, s.saved || !s.live
	if s.project == nil {
		s.openProject()
	}
	return nil
}

func lock(dir string, how int) (*Stage, error) {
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
	return &Stage{dir: abs, lock: f, shared: how == unix.LOCK_SH}, nil
}

// Close releases the stage, whose overlays must be unmounted. It may be called more than once.
func (s *Stage) Close() error {
	if s.view != nil {
		s.view.Close()
	}
	s.work.close()
	if s.project != nil {
		s.project.Store.Close()
	}
	if s.release != nil {
		s.release()
	}
	fstree.Unlock(s.lock)
	if s.loan != nil {
		_ = s.loan.Close()
	}
	s.view, s.lock, s.release = nil, nil, nil
	return nil
}

// Workspace returns the staged workspace.
func (s *Stage) Workspace() string { return s.state.Workspace }

// Git returns the git layout that Create found.
func (s *Stage) Git() GitLayout { return s.state.Git }

// WhyCopy says why large folders are copied too, or returns "" if they show through an overlay.
func (s *Stage) WhyCopy() string { return s.state.WhyCopy }

// OnProgress has f told of each path that is copied or written, one call at a time.
func (s *Stage) OnProgress(f func(Progress)) { s.progress = f }

// Remove deletes the stage, and with it the means to undo, and closes it.
func (s *Stage) Remove() error {
	if err := s.exclusive(); err != nil {
		return err
	}
	// Without its record, a half-removed stage cannot be taken for a whole one.
	err := format1.Retire(s.dir)
	if err == nil {
		err = os.Remove(s.path(stateFile))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return errors.Join(err, s.Close())
	}
	if s.state.Mounted && s.unconverted == nil && s.openView() == nil { // what it has may be what fills the disk
		_ = s.view.Empty()
	}
	return errors.Join(RemoveTree(s.dir), s.Close())
}

// Captured reports whether the run has ended, and its view been read.
func (s *Stage) Captured() bool { return !s.state.Mounted }

// RemoveTree removes path and all below it, whatever the depth and the modes.
func RemoveTree(path string) error { return fstree.RemoveTree(path) }

// writable must be called before the stage is changed.
func (s *Stage) writable() error {
	if err := s.exclusive(); err != nil {
		return err
	}
	return s.unconverted
}

func (s *Stage) exclusive() error {
	if s.lock == nil {
		return fs.ErrClosed
	}
	if s.shared {
		return ErrReadOnly
	}
	return nil
}

func (s *Stage) path(name string) string { return filepath.Join(s.dir, name) }

// show returns a path as a person would type it at the top of the workspace.
func (s *Stage) show(path string) string { return s.project.Host.Show(path) }

// isHidden reports whether the host's content at a path must not be shown.
func (s *Stage) isHidden(path string) bool {
	if len(s.state.Hide) == 0 {
		return false
	} else if s.hide == nil {
		s.hide, _ = protected.New(nil, s.state.Hide) // setRules has checked them
	}
	return s.hide.Hidden(path)
}

func (s *Stage) openOnHost(path string) (*os.File, error) {
	root, err := s.project.Host.Open(fstree.Read)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return root.Open(path)
}

// hold keeps what a plan has stored from being collected until the stage is closed.
func (s *Stage) hold() (err error) {
	if s.release == nil {
		s.release, err = s.project.Hold()
	}
	return err
}
