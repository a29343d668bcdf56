package statedir

import (
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/store"
)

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
