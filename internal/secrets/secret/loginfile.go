package secret

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/base/wait"
)

// A lock is a folder whose holder keeps its time fresh, as Claude Code's are.
const (
	lockStale     = time.Minute
	lockHeartbeat = 5 * time.Second
	lockPatience  = lockStale + 2*lockHeartbeat
)

func (l *login) beside(name string) string { return filepath.Join(filepath.Dir(l.path), name) }

// locks lists, in order, what a refresh must hold. Codex takes none, so its
// lock keeps out only other runs.
func (l *login) locks() []string {
	if !l.isClaude {
		return []string{l.path + ".cordon-lock"}
	}
	dir := route(filepath.Dir(l.path))
	return []string{l.beside(".oauth_refresh.lock"), dir[len(dir)-1] + ".lock"}
}

func lockAll(ctx context.Context, paths []string) (unlock func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	var held []func()
	unlock = func() {
		for _, release := range slices.Backward(held) {
			release()
		}
	}
	for _, path := range paths {
		if err := acquire(ctx, path); err != nil {
			unlock()
			return nil, fmt.Errorf("lock %s: %w", path, hostfs.Cause(err))
		}
		held = append(held, keepFresh(path))
	}
	return unlock, nil
}

func acquire(ctx context.Context, path string) error {
	for {
		if err := os.Mkdir(path, 0o700); !errors.Is(err, fs.ErrExist) {
			return err
		}
		if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) > lockStale && os.Remove(path) == nil {
			continue
		}
		if !wait.For(ctx, 50*time.Millisecond) {
			return ctx.Err()
		}
	}
}

func keepFresh(path string) (release func()) {
	done := make(chan struct{})
	var beating sync.WaitGroup
	beating.Go(func() {
		for {
			select {
			case <-done:
				return
			case now := <-time.After(lockHeartbeat):
				_ = os.Chtimes(path, now, now)
			}
		}
	})
	return func() {
		close(done)
		beating.Wait()
		_ = os.Remove(path)
	}
}

// A replacement is the next version of a file, with its owner, its mode, and room on the disk.
type replacement struct {
	file   *os.File
	target string
}

func prepareReplacement(path string) (*replacement, error) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(target)
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(filepath.Dir(target), filepath.Base(target)+".cordon-*")
	if err != nil {
		return nil, err
	}
	r := &replacement{file, target}
	_, err = file.Write(make([]byte, 2*info.Size()+maxLength))
	if err = errors.Join(err, keepOwner(file, info), file.Chmod(info.Mode().Perm())); err != nil {
		r.discard()
		return nil, err
	}
	return r, nil
}

func (r *replacement) commit(text []byte) error {
	_, err := r.file.WriteAt(text, 0)
	if err = errors.Join(err, r.file.Truncate(int64(len(text))), r.file.Sync(), r.file.Close()); err != nil {
		return err
	}
	if os.Rename(r.file.Name(), r.target) != nil { // a file mounted into a container cannot be replaced
		return os.WriteFile(r.target, text, 0o600)
	}
	_ = hostfs.Sync(filepath.Dir(r.target))
	return nil
}

func (r *replacement) discard() { _, _ = r.file.Close(), os.Remove(r.file.Name()) }
