package coord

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

	"github.com/cordon-run/cordon/internal/base/wait"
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
		if !wait.For(ctx, 2*time.Millisecond) {
			return fileLock{}, ctx.Err()
		}
	}
}

func (l fileLock) release() {
	_ = os.Remove(l.Name()) // Windows refuses, and the file is used again
	_ = l.Close()
}

// lockQueues queues this process's goroutines, so that only the first of them polls the file.
type lockQueues struct {
	mu    sync.Mutex
	byKey map[string]*lockQueue
}

type lockQueue struct {
	front   chan struct{}
	waiting int
}

// Lock waits until nobody else, in any process, holds the lock with this name.
func (p *Peers) Lock(ctx context.Context, name string) (release func(), err error) {
	l := p.queues.join(name)
	select {
	case l.front <- struct{}{}:
	case <-ctx.Done():
		p.queues.leave(name)
		return nil, ctx.Err()
	}
	giveBack, err := p.lockAcrossProcesses(ctx, LockName(name))
	release = sync.OnceFunc(func() {
		if err == nil {
			giveBack()
		}
		<-l.front
		p.queues.leave(name)
	})
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// LockName returns the name of the file or row that stands for a key.
func LockName(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:16])
}

func (p *Peers) lockAcrossProcesses(ctx context.Context, name string) (release func(), err error) {
	if p.shared != nil {
		return p.shared.Lock(ctx, name)
	}
	lock, err := awaitFile(ctx, filepath.Join(p.home, "turns", name))
	return lock.release, err
}

func (t *lockQueues) join(name string) *lockQueue {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		t.byKey = map[string]*lockQueue{}
	}
	if t.byKey[name] == nil {
		t.byKey[name] = &lockQueue{front: make(chan struct{}, 1)}
	}
	t.byKey[name].waiting++
	return t.byKey[name]
}

func (t *lockQueues) leave(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byKey[name].waiting--
	if t.byKey[name].waiting == 0 {
		delete(t.byKey, name)
	}
}

// LockFile waits for a lock that the processes of this machine share by its path.
func LockFile(ctx context.Context, path string) (unlock func(), err error) {
	lock, err := awaitFile(ctx, path)
	if err != nil {
		return nil, err
	}
	return lock.release, nil
}
