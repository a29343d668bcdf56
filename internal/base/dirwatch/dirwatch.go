// Package dirwatch reports the files and folders that appear below a folder.
//
// It hears of each only after the fact, so it can narrow the time for which a file is exposed, but not close it.
package dirwatch

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/fsnotify/fsnotify"
)

// A Tree says what to watch.
type Tree struct {
	Tops  []string
	Enter func(dir string) bool // whether to watch a folder below those too
	// Found is called, one at a time, for each entry that is there at first, and then for each that is made, moved in or written.
	Found func(path string)
}

// Watch goes on until ctx ends. It fails if the kernel will watch no more folders.
func (t Tree) Watch(ctx context.Context) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer func() { go watcher.Close() }() // which keeps the kernel for some milliseconds
	addAll := func() (err error) {
		for _, top := range t.Tops {
			err = errors.Join(err, t.add(ctx, watcher, top))
		}
		return err
	}
	for err = addAll(); err == nil; {
		select {
		case <-ctx.Done():
			return nil
		case <-watcher.Errors: // events were lost
			err = addAll()
		case event := <-watcher.Events:
			if event.Has(fsnotify.Create) || event.Has(fsnotify.Write) {
				info, statErr := os.Lstat(event.Name)
				err = t.visit(ctx, watcher, event.Name, statErr == nil && info.IsDir())
			}
		}
	}
	return err
}

func (t Tree) visit(ctx context.Context, watcher *fsnotify.Watcher, path string, isDir bool) error {
	t.Found(path)
	if isDir && t.Enter(path) {
		return t.add(ctx, watcher, path)
	}
	return nil
}

// add lists a folder after it has begun to watch it, so that nothing falls in between.
func (t Tree) add(ctx context.Context, watcher *fsnotify.Watcher, dir string) error {
	if err := watcher.Add(dir); errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil
	} else if err != nil {
		return err
	}
	entries, _ := os.ReadDir(dir) // it may have gone again
	for _, e := range entries {
		if ctx.Err() != nil {
			break
		} else if err := t.visit(ctx, watcher, filepath.Join(dir, e.Name()), e.IsDir()); err != nil {
			return err
		}
	}
	return nil //nolint:nilerr // to stop watching early is no failure
}
