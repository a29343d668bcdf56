// Package stored opens a stage that is on disk, and first converts it if the first release wrote it.
package stored

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/format1"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// Open opens a stage and locks it against every other user of it.
func Open(dir string) (*stage.Stage, error) { return open(dir, unix.LOCK_EX) }

// OpenShared opens a stage for reading, which several processes may do at once.
func OpenShared(dir string) (*stage.Stage, error) { return open(dir, unix.LOCK_SH) }

func open(dir string, how int) (*stage.Stage, error) {
	s, err := stage.Lock(dir, how)
	if err != nil {
		return nil, err
	}
	if isOlder(s) {
		err = openOlder(s)
	} else {
		err = s.Reload()
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("open the stage: %w", err)
	}
	if !s.IsShared && s.Unconverted == nil {
		_ = format1.Remove(s.Dir) // what an interrupted conversion left only takes up space
	}
	return s, nil
}

// Drop is Remove for a stage that need not be readable.
func Drop(dir string) error {
	s, err := Open(dir)
	if err == nil {
		return s.Remove()
	} else if errors.Is(err, errStillLive) || errors.Is(err, stage.ErrBusy) && format1.Exists(dir) {
		return err
	}
	return fstree.RemoveTree(dir)
}
