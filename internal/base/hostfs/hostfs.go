// Package hostfs looks at paths and small files of the host. Unlike fstree, it follows links.
package hostfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// Exists reports whether a path leads to anything.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// IsDir reports whether a path leads to a folder.
func IsDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// Within reports whether path is dir, or lies below it, going by their names alone.
func Within(path, dir string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

// Resolved returns a path with its links followed, or as it is if that fails.
func Resolved(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// Head returns up to limit bytes of a regular file, and nil for anything else.
func Head(path string, limit int64) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() { // first, since opening a device can have effects
		return nil
	}
	data, _ := HeadIn(os.OpenFile, path, limit)
	return data
}

// HeadIn is Head with another way to open the file, and with its permissions. It never waits for the writer of a FIFO.
func HeadIn(open func(string, int, fs.FileMode) (*os.File, error), name string, limit int64) ([]byte, fs.FileMode) {
	file, err := open(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil, 0
	}
	data, _ := io.ReadAll(io.LimitReader(file, limit))
	return data, info.Mode().Perm()
}

// Sync makes files and folders durable. On Windows, which cannot flush what is open only for reading, it does nothing.
func Sync(paths ...string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	for _, path := range paths {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	return nil
}

// Cause takes the path out of a file's error.
func Cause(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return failed.Err
	}
	return err
}
