package layout

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/sandbox"
)

// Limits on what files.home copies for each run.
const (
	maxHomeFiles = 50_000
	maxHomeBytes = 1 << 30
)

// AddHome makes dir the workload's home, and refreshes in it the user's git
// settings and what the contract lists. gitDir selects conditional git settings.
func (l *Layout) AddHome(dir, gitDir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := os.Chmod(dir, 0o700); err != nil { // an earlier workload owned it
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	home := &privateHome{root: root, own: map[string][]byte{}}
	if err := l.fillHome(home); err != nil {
		return err
	}
	if err := l.writeGitSettings(home, gitDir); err != nil {
		return fmt.Errorf("copy the git identity: %w", err)
	}
	if err := l.writeGoSettings(home); err != nil {
		return fmt.Errorf("copy Go's settings: %w", err)
	}
	l.Add(sandbox.Mount{Source: dir, Target: l.Home, Access: sandbox.Writable, Owned: true, Ours: true, Private: true}, "the private home")
	return nil
}

// A privateHome has been written by earlier workloads, and another may be
// writing it now, so nothing in it is trusted to be what its name says.
type privateHome struct {
	root         *os.Root
	files, bytes int64
	own          map[string][]byte // the files of this run alone, by name
}

// copyIn follows links, as people keep their settings behind them, except into
// what no sandbox may see and from where a workload could have made them.
func (l *Layout) copyIn(home *privateHome, path, name string) error {
	real, links := Follow(path)
	info, err := os.Stat(real)
	if errors.Is(err, fs.ErrNotExist) || l.forbidden(real) != "" || !l.writable(real) && l.throughWritable(real, links) {
		return nil
	} else if err != nil {
		return err
	}
	home.files, home.bytes = home.files+1, home.bytes+info.Size()
	if home.files > maxHomeFiles || home.bytes > maxHomeBytes {
		return fmt.Errorf("more than %d files or 1 GiB at %s; list large folders under files.read", maxHomeFiles, path)
	}
	if info.Mode().IsRegular() {
		data, err := os.ReadFile(real)
		if err != nil {
			return err
		}
		return l.putCopy(home, name, data, info.Mode().Perm())
	}
	if !info.IsDir() {
		return nil
	}
	entries, err := os.ReadDir(real)
	for _, entry := range entries {
		child := filepath.Join(real, entry.Name())
		if target, _ := Follow(child); err == nil && !Within(real, target) { // else a loop
			err = l.copyIn(home, child, filepath.Join(name, entry.Name()))
		}
	}
	return errors.Join(err, home.makeFolder(name))
}

// read returns a regular file's first limit bytes.
func (h *privateHome) read(name string, limit int64) ([]byte, fs.FileMode) {
	return hostfs.HeadIn(h.root.OpenFile, name, limit)
}

// write replaces a file whole, unless it is already right.
func (h *privateHome) write(name string, data []byte, mode fs.FileMode) error {
	if old, oldMode := h.read(name, int64(len(data))+1); oldMode == mode && bytes.Equal(old, data) {
		return nil
	}
	if err := h.makeFolder(filepath.Dir(name)); err != nil {
		return err
	}
	if info, err := h.root.Lstat(name); err == nil && info.IsDir() {
		if err := h.root.Rename(name, name+"."+rand.Text()); err != nil {
			return err
		}
	}
	temporary := name + "." + rand.Text()
	file, err := h.root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Chmod(mode), file.Close()); err != nil {
		return errors.Join(err, h.root.Remove(temporary))
	}
	return h.root.Rename(temporary, name)
}

// reserve leaves an empty file for a mount to cover. It keeps one that is
// there, since replacing it would undo the mount of a run that overlaps.
func (h *privateHome) reserve(name string) error {
	if err := h.makeFolder(filepath.Dir(name)); err != nil {
		return err
	}
	if file, err := h.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		return file.Close()
	}
	info, err := h.root.Lstat(name)
	if err == nil && info.Mode().IsRegular() && info.Size() == 0 {
		return nil
	} else if err == nil && info.Mode()&fs.ModeSymlink != 0 {
		_ = h.root.Remove(name)
	}
	return h.write(name, nil, 0o600)
}

func (h *privateHome) makeFolder(name string) error {
	if name == "." {
		return nil
	}
	if err := h.makeFolder(filepath.Dir(name)); err != nil {
		return err
	}
	info, err := h.root.Lstat(name)
	if err == nil && info.IsDir() {
		if info.Mode()&0o700 == 0o700 {
			return nil
		}
		return h.root.Chmod(name, 0o700)
	} else if err == nil {
		_ = h.root.Remove(name)
	}
	if err := h.root.Mkdir(name, 0o755); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
