package statedir

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/store"
)

// ErrLocked means that a living process has the lock.
var ErrLocked = errors.New("locked by another process")

// LockFile takes a lock that ends with this process, without waiting. Its holder
// may remove the file.
func LockFile(path string, how int) (*os.File, error) {
	for {
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
		if errors.Is(err, os.ErrNotExist) {
			if err = os.MkdirAll(filepath.Dir(path), 0o700); err == nil {
				continue
			}
		}
		if err != nil {
			return nil, err
		}
		var info unix.Stat_t
		if err = unix.Flock(int(file.Fd()), how|unix.LOCK_NB); err == nil {
			err = unix.Fstat(int(file.Fd()), &info)
		}
		if err == nil && info.Nlink > 0 {
			return file, nil
		}
		_ = file.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, ErrLocked
		} else if err != nil {
			return nil, err
		}
	}
}

// A Claim shows that a run's supervisor lives. It holds the identity of the sandbox.
type Claim struct{ *os.File }

// ClaimRun locks a run's name, and fails with ErrLocked while its supervisor lives.
func (s *Dir) ClaimRun(id string) (Claim, error) {
	file, err := LockFile(filepath.Join(s.Home, "live", id), unix.LOCK_EX)
	return Claim{file}, err
}

// SandboxID returns what the run's supervisor wrote in the claim.
func (c Claim) SandboxID() string {
	text, _ := io.ReadAll(io.NewSectionReader(c, 0, 16<<10))
	return string(text)
}

// Release removes the claim's files, and unlocks it.
func (c Claim) Release() {
	if c.File != nil {
		_ = os.Remove(c.Name() + ".socket")
		_ = os.Remove(c.Name())
		_ = c.Close()
	}
}

// RequireOwn refuses a run whose locks and stage are on another machine.
func (s *Dir) RequireOwn(id string) error {
	if !s.Store.Shared() {
		return nil
	}
	r, err := s.Store.Run(id)
	if err == nil && !s.Store.Owns(r) {
		return Elsewhere(r)
	}
	return err
}

// Elsewhere is the error for a run whose stage is on another machine.
func Elsewhere(r store.Run) error {
	return &StateError{Msg: "run " + r.ID + " belongs to the state folder " + r.Host, Hint: "give the command on that machine"}
}

// A Scratch is a folder for the length of one command. If that is killed, gc removes it.
type Scratch struct {
	Dir   string
	Claim Claim
}

// NewScratch makes an empty folder, which the caller removes.
func (s *Dir) NewScratch() (*Scratch, error) {
	name := store.NewRunID()
	claim, err := s.ClaimRun(name)
	if err != nil {
		return nil, err
	}
	t := &Scratch{Dir: filepath.Join(s.Home, "scratch", name), Claim: claim}
	if err := os.MkdirAll(t.Dir, 0o700); err != nil {
		claim.Release()
		return nil, err
	}
	return t, nil
}

// Join returns the path of a name in the folder.
func (t *Scratch) Join(name string) string { return filepath.Join(t.Dir, name) }

// Remove deletes the folder. It does nothing to a nil one.
func (t *Scratch) Remove() {
	if t != nil {
		_ = fstree.RemoveTree(t.Dir)
		t.Claim.Release()
	}
}
