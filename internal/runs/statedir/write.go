package statedir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/base/hostfs"
)

// WriteAtOnce durably replaces a file with one that all may read.
func WriteAtOnce(path string, data []byte) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".cordon-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err = errors.Join(err, file.Chmod(0o644), file.Sync(), file.Close()); err != nil {
		return err
	}
	return RenameDurably(file.Name(), path)
}

// RenameDurably returns once the new name is on disk.
func RenameDurably(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return hostfs.Sync(filepath.Dir(to))
}

// WriteFolder has fill make a folder beside dir, which must be absent or empty, and then renames it there.
func WriteFolder(dir string, fill func(draft string) error) error {
	dir, err := vacant(dir)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(filepath.Dir(dir), ".cordon-proof-")
	if err != nil {
		return &InputError{Msg: "write the folder: " + err.Error()}
	}
	defer os.RemoveAll(scratch)
	draft := filepath.Join(scratch, "proof") // made with the user's umask, unlike scratch
	if err := fill(draft); err != nil {
		return err
	}
	if info, err := os.Lstat(dir); err == nil && info.IsDir() {
		if err := os.Remove(dir); err != nil { // fails unless it is still empty
			return &InputError{Msg: "replace the empty folder: " + err.Error(), Hint: "name a new folder inside it"}
		}
	}
	return os.Rename(draft, dir)
}

// vacant returns the real path of dir, which must be absent or an empty folder.
func vacant(dir string) (string, error) {
	if real, err := RealPath(dir); err == nil {
		dir = real
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	info, err := os.Lstat(dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(filepath.Dir(dir), 0o777)
	} else if err == nil {
		var entries []fs.DirEntry
		if info.IsDir() {
			entries, err = os.ReadDir(dir)
		}
		if len(entries) > 0 || !info.IsDir() {
			return "", &InputError{Msg: dir + " exists and is not an empty folder", Hint: "name a new folder with -o"}
		}
	}
	if err != nil {
		return "", &InputError{Msg: "write the folder: " + err.Error()}
	}
	return dir, nil
}

// A SyncedFile is on disk once it is closed.
type SyncedFile struct{ *os.File }

// Close returns once the content is on disk.
func (f SyncedFile) Close() error { return errors.Join(f.Sync(), f.File.Close()) }
