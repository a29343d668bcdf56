package stage

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// Lend captures the changes of a stage that is still mounted, and lets other
// processes open it. The workload must stay frozen until Reclaim.
func (s *Stage) Lend() error {
	if err := s.Capture(); err != nil {
		return err
	}
	return unix.Flock(int(s.lock.Fd()), unix.LOCK_UN)
}

// Reclaim waits until nobody else has the stage open, and settles any apply that died meanwhile.
func (s *Stage) Reclaim(journals string) (recovered []Recovered, err error) {
	var lockErr error
	for lockErr = unix.EINTR; errors.Is(lockErr, unix.EINTR); {
		lockErr = unix.Flock(int(s.lock.Fd()), unix.LOCK_EX)
	}
	s.manifest = nil
	recovered, err = Recover(journals)
	return recovered, errors.Join(err, lockErr)
}

// Outdate has the changes captured again before they are next used, as the
// workload may have gone on since they last were.
func (s *Stage) Outdate() error {
	m, err := s.latest()
	if err != nil || m.Round != s.setup.Round {
		return err
	}
	m.Round--
	if err := writeRecord(s.path(manifestFile), m, true); err != nil {
		return fmt.Errorf("mark the changes as out of date: %w", err)
	}
	return nil
}

// Borrow says that the stage was opened on loan from a live run, which is frozen until loan is written to or closed.
func (s *Stage) Borrow(loan io.WriteCloser) { s.loan = loan }

// Borrowed reports whether the stage's run goes on.
func (s *Stage) Borrowed() bool { return s.loan != nil }

// Snapshot lets the run of a borrowed stage go on. From then on, the Stage reads
// the changed files from copies of them, which it makes in dir.
func (s *Stage) Snapshot(dir string) error {
	m, err := s.captured()
	if err != nil || s.loan == nil || s.snapshot != "" {
		return err
	}
	staged, err := openRoots(s.stagedDirs())
	if err != nil {
		return err
	}
	defer staged.close()
	var dirs []string
	for i := range staged {
		dirs = append(dirs, filepath.Join(dir, strconv.Itoa(i)))
		if err := os.MkdirAll(dirs[i], 0o700); err != nil {
			return err
		}
	}
	copies, err := openRoots(dirs)
	if err != nil {
		return err
	}
	defer copies.close()
	for _, e := range m.Entries {
		if e.New.Type != typeFile || !e.pending() && e.Role == roleWork && (e.Done == nil || e.Done.Detour == nil) || e.Secret != "" {
			continue
		}
		to := copies[e.At.Tree]
		if err := errors.Join(makeFolders(to, fstree.Parent(e.At.Rel)), cloneFile(to, e.At.Rel, staged[e.At.Tree], e.At.Rel, 0o600)); err != nil {
			return fmt.Errorf("copy %q while the run is frozen: %w", s.display(e.At), err)
		}
	}
	s.snapshot = dir
	_, _ = s.loan.Write([]byte{0}) // if the run has ended, it needs no thawing
	return nil
}

func makeFolders(r *fstree.Root, rel string) error {
	if rel == "" || r.Exists(rel) {
		return nil
	}
	return errors.Join(makeFolders(r, fstree.Parent(rel)), r.Mkdir(rel))
}
