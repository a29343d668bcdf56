package packages

import (
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A Lock is a lock file in a project, or a build file of a tool that has none.
type Lock struct {
	root, name string
	identity   string // changes whenever the file does
}

// Bounds on the search, which each start makes.
const (
	maxDepth    = 4
	maxFolders  = 500
	maxLockSize = 64 << 20
)

// notOwn are folders that hold other people's projects, or build output.
var notOwn = []string{"node_modules", "vendor", "target", "testdata", "dist", "venv", "__pycache__"}

// FindLocks returns the lock files in a project, by the name of their package manager.
// It looks in the outer folders first, and in dir and those above it whatever their depth.
func FindLocks(root, dir string) map[string][]Lock {
	found := map[string][]Lock{}
	owners := map[string][]string{}
	for _, m := range managers() {
		for _, name := range m.locks {
			owners[name] = append(owners[name], m.name)
		}
	}
	queue := []string{"."}
	for rest, ok := strings.CutPrefix(dir, root+"/"); ok && rest != "."; rest = path.Dir(rest) {
		queue = append(queue, rest)
	}
	seeded := len(queue)
	for i := 0; i < len(queue); i++ {
		for _, entry := range readFolder(root, queue[i]) {
			name := path.Join(queue[i], entry.Name())
			var info unix.Stat_t
			switch users := owners[entry.Name()]; {
			case users != nil && entry.Type().IsRegular() && unix.Lstat(root+"/"+name, &info) == nil:
				for _, m := range users {
					found[m] = append(found[m], Lock{root, name, fmt.Sprintf("%q %d %d %d", name, info.Ino, info.Size, info.Ctim.Nano())})
				}
			case !entry.IsDir() || entry.Name()[0] == '.' && entry.Name() != ".mvn" || slices.Contains(notOwn, entry.Name()):
			case len(queue) < maxFolders && strings.Count(name, "/") < maxDepth && !slices.Contains(queue[:seeded], name):
				queue = append(queue, name)
			}
		}
	}
	return found
}

func readFolder(root, name string) []os.DirEntry {
	dir, err := open(root, name, unix.O_DIRECTORY)
	if err != nil {
		return nil
	}
	defer dir.Close()
	const most = 2000 // beyond that it holds data, not projects
	entries, _ := dir.ReadDir(most)
	return entries
}

// open follows no link, since a run could make one to another project's lock file.
func open(root, name string, flags uint64) (*os.File, error) {
	full := path.Join(root, name)
	fd, err := unix.Openat2(unix.AT_FDCWD, full, &unix.OpenHow{Flags: flags | unix.O_RDONLY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), full), nil
}

func (l Lock) read() []byte {
	file, err := open(l.root, l.name, unix.O_NONBLOCK)
	if err != nil {
		return nil
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	data, _ := io.ReadAll(io.LimitReader(file, maxLockSize))
	return data
}
