package stage

import (
	"fmt"

	"golang.org/x/sys/unix"

	"errors"

	"github.com/cordon-run/cordon/internal/stage/format1"
)

// Open opens a stage and locks it against every other user of it.
func Open(dir string) (*Stage, error) { return open(dir, unix.LOCK_EX) }

// OpenShared opens a stage for reading, which several processes may do at once.
func OpenShared(dir string) (*Stage, error) { return open(dir, unix.LOCK_SH) }

func open(dir string, how int) (*Stage, error) {
	s, err := lock(dir, how)
	if err != nil {
		return nil, err
	}
	if s.isOlder() {
		err = s.openOlder()
	} else {
		err = s.reload()
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("open the stage: %w", err)
	}
	if !s.shared && s.unconverted == nil {
		_ = format1.Remove(s.dir) // what an interrupted conversion left only takes up space
	}
	return s, nil
}

// Drop is Remove for a stage that need not be readable.
func Drop(dir string) error {
	s, err := Open(dir)
	if err == nil {
		return s.Remove()
	} else if errors.Is(err, errStillLive) || errors.Is(err, ErrBusy) && format1.Exists(dir) {
		return err
	}
	return RemoveTree(dir)
}
