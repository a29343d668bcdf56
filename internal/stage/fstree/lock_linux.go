package fstree

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// ErrLocked means that another process holds a lock that was not to be waited for.
var ErrLocked = errors.New("it is in use by another process")

// Lock opens a file or folder and takes a lock on it, as flock(2) does with how.
func Lock(path string, how int) (*os.File, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	f := os.NewFile(uintptr(fd), path)
	if err := Relock(f, how); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Relock changes the lock on an open file.
func Relock(f *os.File, how int) error {
	for {
		err := unix.Flock(int(f.Fd()), how)
		switch {
		case err == nil:
			return nil
		case errors.Is(err, unix.EWOULDBLOCK):
			return ErrLocked
		case !errors.Is(err, unix.EINTR):
			return fmt.Errorf("lock %q: %w", f.Name(), err)
		}
	}
}

// Unlock unlocks before closing, since a child between fork and exec may share the descriptor. It takes nil.
func Unlock(f *os.File) {
	if f != nil {
		_ = Relock(f, unix.LOCK_UN)
		f.Close()
	}
}
