package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// A fileLock ends with the process that holds it.
type fileLock struct{ *os.File }

// lockFile returns a lock with no file if another has it.
func lockFile(path string) (fileLock, error) {
	for {
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
		if errors.Is(err, fs.ErrNotExist) {
			if err = os.MkdirAll(filepath.Dir(path), 0o700); err == nil {
				continue
			}
		}
		if err != nil {
			return fileLock{}, err
		}
		got, err := tryLock(file)
		if got && stillAt(file, path) { // its last holder may have removed it
			return fileLock{file}, nil
		}
		_ = file.Close()
		if !got {
			return fileLock{}, err
		}
	}
}

func stillAt(file *os.File, path string) bool {
	opened, err := file.Stat()
	named, nameErr := os.Stat(path)
	return err == nil && nameErr == nil && os.SameFile(opened, named)
}

func awaitFile(ctx context.Context, path string) (fileLock, error) {
	for {
		if lock, err := lockFile(path); err != nil || lock.File != nil {
			return lock, err
		}
		select {
		case <-ctx.Done():
			return fileLock{}, ctx.Err()
		case <-time.After(2 * time.Millisecond):
		}
	}
}

func (l fileLock) release() {
	_ = os.Remove(l.Name()) // Windows refuses, and the file is used again
	_ = l.Close()
}

// turns queues this process's goroutines, so that only the first of them polls the file.
type turns struct {
	mu    sync.Mutex
	lines map[string]*line
}

type line struct {
	front   chan struct{}
	waiting int
}

// TakeTurn waits until nobody else, in any process, has the turn with this name.
func (s *Store) TakeTurn(ctx context.Context, name string) (release func(), err error) {
	l := s.turns.join(name)
	select {
	case l.front <- struct{}{}:
	case <-ctx.Done():
		s.turns.leave(name)
		return nil, ctx.Err()
	}
	giveBack, err := s.awaitTurn(ctx, turnName(name))
	release = sync.OnceFunc(func() {
		if err == nil {
			giveBack()
		}
		<-l.front
		s.turns.leave(name)
	})
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

func turnName(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:16])
}

func (s *Store) awaitTurn(ctx context.Context, name string) (release func(), err error) {
	if s.shared != nil {
		return s.shared.awaitTurn(ctx, name)
	}
	lock, err := awaitFile(ctx, filepath.Join(s.home, "turns", name))
	return lock.release, err
}

func (t *turns) join(name string) *line {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lines == nil {
		t.lines = map[string]*line{}
	}
	if t.lines[name] == nil {
		t.lines[name] = &line{front: make(chan struct{}, 1)}
	}
	t.lines[name].waiting++
	return t.lines[name]
}

func (t *turns) leave(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lines[name].waiting--
	if t.lines[name].waiting == 0 {
		delete(t.lines, name)
	}
}
