package images

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// LayersDir, beside a private home, has a folder for each image that runs as root have changed.
//
// In that, numbered folders are what runs have kept, the lowest first, each in the format of an overlay's upper layer.
// A run mounts them read-only and writes to a folder of its own, which one rename turns into the next number. So no
// run sees half of another's work, and one that is killed leaves nothing. The last run to leave merges them into one.
const LayersDir = "layers"

const (
	layerLock = "lock" // shared by runs; whoever has it alone may merge and remove
	maxKept   = 32     // that wait to be merged
)

// A Layer is where one run writes to its image.
type Layer struct {
	Kept []string // what earlier runs changed, the lowest first
	Dir  string   // holds upper/ and work/

	image string
	stack string // the folder of all these
	seen  []int  // the numbers of Kept
	lock  *os.File
}

// OpenLayer begins a run's layer in the folder that has its private home. The caller closes it once it is unmounted.
func OpenLayer(beside string, image *Image) (l *Layer, err error) {
	l = &Layer{image: image.Root, stack: filepath.Join(beside, LayersDir, strings.TrimPrefix(image.Digest, "sha256:"))}
	if l.lock, err = awaitLock(filepath.Join(l.stack, layerLock), unix.LOCK_SH, nil); err != nil {
		return nil, err
	}
	if l.seen, err = l.numbers(); err == nil {
		l.Dir, err = os.MkdirTemp(l.stack, "run-")
	}
	if err == nil {
		err = errors.Join(os.Mkdir(l.Dir+"/upper", 0o755), os.Mkdir(l.Dir+"/work", 0o700))
	}
	if err != nil {
		fstree.Unlock(l.lock)
		return nil, err
	}
	for _, n := range l.seen {
		l.Kept = append(l.Kept, filepath.Join(l.stack, strconv.Itoa(n)))
	}
	return l, nil
}

func (l *Layer) numbers() (numbers []int, err error) {
	entries, err := os.ReadDir(l.stack)
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// Keep has later runs see what this one wrote, all of it or none. ours are the absolute paths that Cordon made for the run.
// The layer must no longer be mounted.
func (l *Layer) Keep(ours []string) error {
	tree, err := fstree.Open(l.stack, fstree.Write)
	if err != nil {
		return err
	}
	defer tree.Close()
	upper := filepath.Base(l.Dir) + "/upper"
	for _, path := range ours {
		prune(tree, upper, upper+path)
	}
	paths, err := survey(tree, upper, 0, nil)
	if err != nil || len(paths) == 0 {
		return err
	} else if err := tree.Sync(paths); err != nil { // the overlay was volatile
		return err
	}
	for {
		numbers, err := l.numbers()
		if err != nil {
			return err
		} else if len(numbers) >= maxKept {
			return fmt.Errorf("%d runs have changed the image since there was last none running, which is the limit", maxKept)
		}
		for _, n := range numbers[min(len(l.seen), len(numbers)):] {
			if path := clash(tree, upper, strconv.Itoa(n), ""); path != "" {
				return fmt.Errorf("another run has changed %q meanwhile", path)
			}
		}
		if err := tree.Move(upper, strconv.Itoa(slices.Max(append(numbers, 0))+1)); !errors.Is(err, unix.EEXIST) {
			return errors.Join(err, hostfs.Sync(l.stack))
		}
	}
}

// prune removes a path, the folders above it that held nothing else, and what was moved aside to make room for them.
func prune(tree *fstree.Root, upper, rel string) {
	_ = tree.RemoveAll(rel) // what stays is only covered again
	for ; len(rel) > len(upper); rel = fstree.Parent(rel) {
		emptied, _ := tree.IsOpaque(rel) // by the run
		_ = tree.Do("remove", rel, func(dir int, name string) error {
			if moved := unix.Unlinkat(dir, name+sandbox.Displaced, 0) == nil; emptied && !moved {
				return nil
			}
			return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
		})
	}
}

// survey appends all that is below a folder. It opens each folder to its owner, as root expects and merging needs.
func survey(tree *fstree.Root, dir string, depth int, paths []string) ([]string, error) {
	if depth > maxDepth {
		return nil, fmt.Errorf("it has folders deeper than the limit of %d", maxDepth)
	}
	tree.Leave() // or the cursor would put the old mode back
	info, err := tree.Lstat(dir)
	if err == nil && info.Mode&0o700 != 0o700 {
		err = tree.Chmod(dir, info.Mode&0o777|0o700)
	}
	if err != nil {
		return nil, err
	}
	entries, err := tree.List(dir)
	for _, entry := range entries {
		paths = append(paths, dir+"/"+entry.Name)
		if entry.Dir && err == nil {
			paths, err = survey(tree, dir+"/"+entry.Name, depth+1, paths)
		}
	}
	return paths, err
}

func isDir(info unix.Stat_t) bool { return info.Mode&unix.S_IFMT == unix.S_IFDIR }

// showsThrough reports whether rel is a folder that leaves what lies beneath it in sight.
func showsThrough(tree *fstree.Root, rel string) bool {
	opaque, err := tree.IsOpaque(rel)
	return err == nil && !opaque
}

// clash returns a path below dir that two layers have changed in different ways, or "".
func clash(tree *fstree.Root, ours, theirs, dir string) string {
	entries, err := tree.List(ours + dir)
	if err != nil {
		return dir + "/"
	}
	for _, entry := range entries {
		path := dir + "/" + entry.Name
		switch {
		case !tree.Exists(theirs + path):
		case showsThrough(tree, ours+path) && showsThrough(tree, theirs+path):
			if found := clash(tree, ours, theirs, path); found != "" {
				return found
			}
		case !sameFile(tree, ours+path, theirs+path): // two runs of Python compile the same modules
			return path
		}
	}
	return ""
}

func sameFile(tree *fstree.Root, a, b string) bool {
	if first, err := tree.Readlink(a); err == nil {
		second, _ := tree.Readlink(b)
		return first == second
	}
	const most = 16 << 20
	first, firstErr := tree.ReadFile(a, most)
	second, secondErr := tree.ReadFile(b, most)
	return firstErr == nil && secondErr == nil && bytes.Equal(first, second)
}

// Close drops what was not kept. It may be nil.
func (l *Layer) Close() error {
	if l == nil {
		return nil
	}
	err := fstree.RemoveTree(l.Dir)
	fstree.Unlock(l.lock)
	alone, lockErr := statedir.LockFile(filepath.Join(l.stack, layerLock), unix.LOCK_EX)
	if lockErr != nil { // whoever has it will do the rest
		return err
	}
	defer fstree.Unlock(alone)
	return errors.Join(err, removeUnkept(l.stack), l.mergeAll())
}

// removeUnkept removes the folders of runs that were killed.
func removeUnkept(stack string) error {
	entries, err := os.ReadDir(stack)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "run-") {
			err = errors.Join(err, fstree.RemoveTree(filepath.Join(stack, entry.Name())))
		}
	}
	return err
}

func (l *Layer) mergeAll() error {
	numbers, err := l.numbers()
	if err != nil || len(numbers) < 2 {
		return err
	}
	m := merger{base: strconv.Itoa(numbers[0])}
	if m.tree, err = fstree.Open(l.stack, fstree.Write); err != nil {
		return err
	}
	defer m.tree.Close()
	if m.image, err = fstree.Open(l.image, fstree.Read); err != nil {
		return err
	}
	defer m.image.Close()
	for _, n := range numbers[1:] {
		m.top = strconv.Itoa(n)
		if err := m.folder("", true); err != nil {
			return err
		}
	}
	return nil
}

// A merger moves one layer into the lowest. After each of its steps the two together show what they did before, so it may be killed.
type merger struct {
	tree, image *fstree.Root
	top, base   string
}

// folder merges one that both layers have. imageShows is true if the image's own folder lies in sight beneath them.
func (m merger) folder(dir string, imageShows bool) error {
	entries, err := m.tree.List(m.top + dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := dir + "/" + entry.Name
		if err := m.entry(path, imageShows && m.image.Exists(path[1:])); err != nil {
			return err
		}
	}
	return m.tree.RemoveAll(m.top + dir)
}

func (m merger) entry(path string, inImage bool) error {
	from, to := m.top+path, m.base+path
	source, sourceErr := m.tree.Lstat(from)
	target, targetErr := m.tree.Lstat(to)
	if err := errors.Join(sourceErr, targetErr); err != nil {
		return err
	}
	var err error
	switch {
	case isDir(target) && showsThrough(m.tree, from):
		if err := m.tree.Chmod(to, source.Mode&0o777); err != nil {
			return err
		}
		return m.folder(path, inImage && showsThrough(m.tree, to))
	case isDir(source) && target.Mode != 0: // what it replaces has been hiding the image's folder
		err = m.makeOpaque(from)
	}
	if err != nil {
		return err
	} else if err := m.tree.RemoveAll(to); err != nil {
		return err
	} else if source.Mode&unix.S_IFMT == unix.S_IFCHR && !inImage { // a whiteout with nothing to hide could show in a listing
		return m.tree.RemoveAll(from)
	}
	return m.tree.Move(from, to)
}

func (m merger) makeOpaque(dir string) error {
	fd, err := m.tree.OpenDir(dir)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Fsetxattr(fd, "user.overlay.opaque", []byte("y"), 0)
}

// CollectLayers removes from the folders that have private homes the layers over images which nothing pins, or with all every
// layer that is not in use. It returns how many held changes.
func CollectLayers(s *statedir.Dir, homes []string, all bool) (removed int, err error) {
	byFile, otherwise := livePins(s)
	for _, beside := range homes {
		entries, _ := os.ReadDir(filepath.Join(beside, LayersDir))
		for _, entry := range entries {
			digest := "sha256:" + entry.Name()
			gone, failure := collectStack(filepath.Join(beside, LayersDir, entry.Name()), all || !byFile[digest] && !otherwise[digest])
			if gone {
				removed++
			}
			err = errors.Join(err, failure)
		}
	}
	return removed, err
}

func collectStack(stack string, whole bool) (gone bool, err error) {
	alone, err := statedir.LockFile(filepath.Join(stack, layerLock), unix.LOCK_EX)
	if errors.Is(err, statedir.ErrLocked) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer fstree.Unlock(alone)
	var numbers []int
	if whole {
		numbers, err = (&Layer{stack: stack}).numbers()
	}
	for _, n := range slices.Backward(numbers) { // from the top and by renaming, so that what stays after a kill is an earlier state
		if err == nil {
			err = os.Rename(filepath.Join(stack, strconv.Itoa(n)), filepath.Join(stack, "run-"+rand.Text()))
		}
	}
	return len(numbers) > 0 && err == nil, errors.Join(err, removeUnkept(stack))
}
