package warden

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/commands"
	"github.com/cordon-run/cordon/internal/sandbox/landlock/places"
	"github.com/cordon-run/cordon/internal/sandbox/ruleset"
)

// Rights that only the warden knows, beside Landlock's.
const (
	mayConnect = 1 << 62 // to the host's sockets
	maySetID   = 1 << 63
)

// hostParts are what every sandbox has of the kernel's own folders. The rest of /proc comes from open.
var hostParts = []struct {
	paths  string
	rights uint64
}{
	{"/dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty", ruleset.Use},
	{"/sys/devices/system /sys/kernel/mm", ruleset.Read},
	{"/proc", unix.LANDLOCK_ACCESS_FS_READ_DIR},
}

func (w *warden) buildRuleset() (err error) {
	if w.ruleset, err = ruleset.New(w.abi); err != nil {
		return err
	}
	read := uint64(ruleset.Read)
	if w.Setup.Commands == nil {
		read |= unix.LANDLOCK_ACCESS_FS_EXECUTE
	}
	holes, err := w.findHoles()
	if err != nil {
		return err
	}
	for _, m := range w.Setup.Root.Mounts {
		if err := w.show(m, read, holes); err != nil && !m.Optional {
			return fmt.Errorf("show %s: %w", m.Target, err)
		}
	}
	for _, part := range hostParts {
		for path := range strings.FieldsSeq(part.paths) {
			_ = w.grant(path, part.rights) // a container may lack it
		}
	}
	delete(w.granted, "/proc") // nothing there may be watched
	for _, path := range commands.Executables(w.Setup.Commands, w.Setup.Path) {
		_ = w.grant(path, unix.LANDLOCK_ACCESS_FS_EXECUTE) // it then cannot be executed
	}
	if w.Setup.Strict {
		self, _ := os.Readlink(w.StrictPath)
		err = w.grant(self, ruleset.Read|unix.LANDLOCK_ACCESS_FS_EXECUTE)
	}
	return errors.Join(err, w.grant(w.dir.File(""), read), w.openFiles())
}

func (w *warden) show(m sandbox.Mount, rights uint64, h holes) error {
	if m.Sockets && !m.Staged {
		rights |= mayConnect
	}
	if m.Access == sandbox.Writable && !w.Setup.Strict {
		if m.Ours {
			rights |= maySetID
		}
		return w.grant(m.Source, rights|ruleset.Write)
	}
	h.paths = slices.Clone(h.paths)
	for _, name := range m.Omit {
		h.paths = append(h.paths, filepath.Join(m.Target, name))
	}
	// What stands for a path elsewhere leaves the host's own file there out of sight.
	for _, other := range w.Setup.Root.Mounts {
		if other.Source != other.Target && other.Target != m.Target && m.Source == m.Target && places.Within(other.Target, m.Target) {
			h.paths = append(h.paths, other.Target)
		}
	}
	h.paths = slices.DeleteFunc(h.paths, func(path string) bool { return !places.Within(path, m.Target) })
	if h.covers(m.Target) {
		return nil
	}
	return w.grantAround(m.Source, m.Target, rights, h)
}

// holes are what must not be read in folders that otherwise may. Landlock can only add rights, so
// a folder with a hole gets a rule for each of its other entries, and what appears in it later gets none.
type holes struct {
	paths []string
	masks []sandbox.Mask
}

func (w *warden) findHoles() (h holes, err error) {
	root := w.Setup.Root
	for _, f := range root.Files {
		h.paths = append(h.paths, f.Path)
	}
	for _, m := range root.Masks {
		if m.Readable {
			continue
		}
		m.Glob = strings.TrimSuffix(strings.TrimSuffix(m.Glob, "/"), "/**")
		h.masks = append(h.masks, m)
		base := places.Locate(root.Mounts, m.Base)
		matches, err := doublestar.Glob(os.DirFS(base), m.Glob, doublestar.WithNoFollow())
		if err != nil {
			return h, fmt.Errorf("hide %s: %w", m.Glob, err)
		}
		for _, match := range matches {
			if real, err := filepath.EvalSymlinks(filepath.Join(base, match)); err == nil {
				h.paths = append(h.paths, real)
				w.files.hide(real)
			}
		}
	}
	if os.Geteuid() == 0 {
		h.paths = append(h.paths, rootsOwn("/etc")...)
	}
	return h, nil
}

// rootsOwn lists what not everybody may read. Root without capabilities still owns it.
func rootsOwn(dir string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type() == fs.ModeSymlink {
			return nil
		}
		var info unix.Stat_t
		if err == nil && unix.Lstat(path, &info) == nil && info.Mode&unix.S_IROTH != 0 && (!entry.IsDir() || info.Mode&unix.S_IXOTH != 0) {
			return nil
		}
		paths = append(paths, path)
		if entry != nil && entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	return paths
}

func (h holes) covers(path string) bool {
	return slices.Contains(h.paths, path) || slices.ContainsFunc(h.masks, func(m sandbox.Mask) bool {
		relative, ok := strings.CutPrefix(path, strings.TrimSuffix(m.Base, "/")+"/")
		return ok && doublestar.MatchUnvalidated(m.Glob, relative)
	})
}

// mayLieIn reports whether a folder has a hole, or could come to have one.
func (h holes) mayLieIn(dir string) bool {
	return slices.ContainsFunc(h.paths, func(path string) bool { return places.Within(path, dir) }) ||
		slices.ContainsFunc(h.masks, func(m sandbox.Mask) bool { return places.MayMatchIn(m, dir) })
}

// grantAround grants the tree at source, which stands for target, but for its holes. Their names stay visible.
func (w *warden) grantAround(source, target string, rights uint64, h holes) error {
	if !h.mayLieIn(target) {
		return w.grant(source, rights)
	}
	entries, err := os.ReadDir(source)
	if errors.Is(err, unix.ENOTDIR) {
		return w.grant(source, rights)
	} else if err == nil {
		err = w.grant(source, unix.LANDLOCK_ACCESS_FS_READ_DIR)
	}
	for _, entry := range entries {
		name := "/" + entry.Name()
		switch {
		case h.covers(target + name):
		case entry.IsDir():
			_ = w.grantAround(source+name, target+name, rights, h) // it may have gone, or be closed to the user
		case entry.Type().IsRegular():
			_ = w.grant(source+name, rights)
		}
	}
	return err
}

// grant takes a path with no links in it, so one that has appeared since is an error.
func (w *warden) grant(path string, rights uint64) error {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	w.granted[path] |= rights
	return ruleset.Grant(w.ruleset, fd, rights&ruleset.Handled(w.abi))
}

func (w *warden) restrict() error { return ruleset.Apply(w.ruleset) }

// rightsTo returns what the workload may do with the file that the warden has open.
// The workload can move that file meanwhile, but only between places where it may write.
func (w *warden) rightsTo(fd int) (rights uint64) {
	path := realPath(fd)
	var info unix.Stat_t
	if strings.HasPrefix(path, "pipe:") || strings.HasPrefix(path, "socket:") || strings.HasPrefix(path, "/memfd:") && unix.Fstat(fd, &info) == nil && info.Nlink == 0 {
		return ruleset.Write
	}
	for ; strings.HasPrefix(path, "/") && path != "/"; path = filepath.Dir(path) {
		rights |= w.granted[path]
	}
	return rights
}

// mayChange is what a device that may be written lacks.
const mayChange = unix.LANDLOCK_ACCESS_FS_MAKE_REG
