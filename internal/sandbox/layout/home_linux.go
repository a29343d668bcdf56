package layout

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/agents"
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
	home := &privateHome{root: root, own: map[string][]byte{}, kept: map[string]bool{}, setup: l.agentSetup(gitDir)}
	if err := (&filling{l, home}).fillHome(dir); err != nil {
		return err
	}
	if err := l.writeGitSettings(home, gitDir); err != nil {
		return fmt.Errorf("copy the git identity: %w", err)
	}
	if err := l.putToolFiles(home); err != nil {
		return err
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

	setup  *agents.Setup
	ledger *ledger         // nil if there are no settings
	kept   map[string]bool // the settings that this start has dealt with, by name or else by path
	needs  []agents.Need   // what they name
	// unvouched is what is named by files that a run could have written.
	unvouched []agents.Need
	leftOut   []string
	outside   int // how many were copied to places outside the home
}

// A filling is a layout at work on its private home.
type filling struct {
	*Layout
	home *privateHome
}

// A copying is a file or folder on its way in.
type copying struct {
	path  string
	name  string // if empty, where the path leads inside
	whole bool   // it is listed under files.home, so it keeps its credentials unless it is a setting too
	code  bool   // only a package's source code is wanted
	kind  agents.Kind
	below string // as in agents.Need
}

// copyIn follows links, as people keep their settings behind them, except into
// what no sandbox may see and from where a workload could have made them.
func (f *filling) copyIn(c copying) error {
	if name, inHome := f.home.setup.Name(c.path); c.name == "" && inHome {
		c.name = name
	} else if c.name == "" {
		c.name = strings.TrimPrefix(c.path, f.Home+"/")
	}
	real, links := Follow(c.path)
	info, err := os.Stat(real)
	if errors.Is(err, fs.ErrNotExist) || f.forbidden(real) != "" || !f.writable(real) && f.throughWritable(real, links) {
		return nil
	} else if err != nil {
		return err
	}
	f.home.files, f.home.bytes = f.home.files+1, f.home.bytes+info.Size()
	if f.home.files > maxHomeFiles || f.home.bytes > maxHomeBytes {
		return fmt.Errorf("more than %d files or 1 GiB at %s; list large folders under files.read", maxHomeFiles, c.path)
	}
	switch {
	case info.Mode().IsRegular() && c.whole && !f.isSetting(c.name):
		return f.putCopy(c.name, real, info.Mode().Perm())
	case info.Mode().IsRegular():
		return f.putSetting(c, real, info)
	case !info.IsDir():
		return nil
	case !c.whole && (filepath.Base(real) == "node_modules" || exists(real, "pyvenv.cfg")):
		f.showInstalled(c.name, real)
		return nil
	}
	entries, err := os.ReadDir(real)
	for _, entry := range entries {
		name := entry.Name()
		child := copying{path: filepath.Join(real, name), name: filepath.Join(c.name, name), whole: c.whole, code: c.code}
		if entry.Type() == fs.ModeSymlink {
			if target, _ := Follow(child.path); Within(real, target) || c.code && !Within(target, real) { // a loop, or another's code
				continue
			}
		}
		unwanted := name[0] == '.' && name != ".venv" || !entry.IsDir() && !isCode(name) && !slices.Contains(manifests, name)
		if err == nil && (c.whole || name != ".git" && name != "__pycache__") && (!c.code || !unwanted) {
			err = f.copyIn(child)
		}
	}
	if filepath.IsAbs(c.name) || c.code {
		return err
	}
	return errors.Join(err, f.home.makeFolder(c.name))
}

// showInstalled shows installed packages in place of a copy, as those of a toolchain are.
func (f *filling) showInstalled(name, real string) {
	target := name
	if !filepath.IsAbs(name) {
		target = filepath.Join(f.Home, name)
	}
	switch {
	case f.writable(real) || f.covering(target) != nil:
	case exists(real, "pyvenv.cfg"):
		f.addInstallation(real + "/bin")
	default:
		f.Add(sandbox.Mount{Source: real, Target: target, Optional: true}, "the packages of an agent's plugin or server")
	}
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
