package snapshot

import (
	"cmp"
	"errors"
	"io/fs"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// A reader is what differs between reading the workspace, a copy and an overlay's
// layer. C is what it knows of a folder. Its methods are called concurrently.
type reader[C any] interface {
	// enter is called for each folder whose names have been listed.
	enter(outer C, dir *manifest.Entry, names []string) C
	// visit completes an entry from stat, given the previous one at its path, which
	// may be nil. It reports whether to list it. A Partial folder with no Stamp is not entered.
	visit(root *fstree.Root, in C, e, previous *manifest.Entry, st *unix.Stat_t) (bool, error)
}

// A walk lists a tree, with several goroutines. It does not list again a folder whose stamp is as it was.
type walk[C any] struct {
	reader reader[C]
	began  int64
	// lenient passes over what cannot be read, as one must in a tree that is in use.
	lenient bool

	spare   chan struct{} // one for each further goroutine
	running sync.WaitGroup
	mu      sync.Mutex
	err     error
}

// A listing is the entries of one folder.
type listing struct {
	entries []manifest.Entry
	inside  []*listing // for each entry, or nil
}

// Now reads the clock that stamps files, which lags the usual one by up to a tick.
func Now() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now)
	return now.Nano()
}

// unsure reports whether a write after the time now could leave a stamp as it is.
func unsure(s manifest.Stamp, now int64) bool {
	if s.Ctime%int64(time.Second) == 0 { // some filesystems count in one or two seconds
		now -= int64(2 * time.Second)
	}
	return s.Ctime >= now
}

// unchanged reports whether e is certain to be what previous was.
func unchanged(e, previous *manifest.Entry) bool {
	return previous != nil && !previous.Unsure && previous.Type == e.Type && previous.Stamp == e.Stamp
}

// run lists the given names in dir, or if those are nil, all that is there.
func (w *walk[C]) run(root *fstree.Root, in C, dir string, names []string, previous manifest.Manifest) (manifest.Manifest, error) {
	w.began, w.spare = Now(), make(chan struct{}, min(runtime.GOMAXPROCS(0), 8))
	if names == nil {
		var err error
		if names, err = root.Names(dir); err != nil {
			return nil, err
		}
		if dir == "" && root.HasGraft() {
			names = slices.Insert(names, 0, fstree.Graft)
		}
		in = w.reader.enter(in, &manifest.Entry{Path: dir}, names)
	}
	top := new(listing)
	w.fail(w.list(root, in, dir, names, previous, 1, top))
	w.running.Wait()
	return top.appendTo(make(manifest.Manifest, 0, top.count())), w.err
}

func (w *walk[C]) fail(err error) {
	if err == nil || w.passesOver(err) {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.err = cmp.Or(w.err, err)
}

func (w *walk[C]) passesOver(err error) bool {
	return w.lenient && (fstree.Absent(err) || errors.Is(err, fs.ErrPermission) || errors.Is(err, fstree.ErrNotRegular) || errors.Is(err, unix.EINVAL))
}

func (l *listing) count() int {
	n := len(l.entries)
	for _, inside := range l.inside {
		if inside != nil {
			n += inside.count()
		}
	}
	return n
}

func (l *listing) appendTo(m manifest.Manifest) manifest.Manifest {
	for i, inside := range l.inside {
		m = append(m, l.entries[i])
		if inside != nil {
			m = inside.appendTo(m)
		}
	}
	return m
}

// An earlier is what the previous manifest had at one name.
type earlier struct {
	name  string
	entry *manifest.Entry
	below manifest.Manifest
}

// nextChild takes the first entry, and all that is below it, from what an earlier manifest had in dir.
func nextChild(previous manifest.Manifest, dir string) (child earlier, rest manifest.Manifest) {
	for e, below := range previous.Children() {
		return earlier{fstree.Below(e.Path, dir), e, below}, previous[1+len(below):]
	}
	return earlier{}, nil
}

func (w *walk[C]) folder(root *fstree.Root, outer C, dir *manifest.Entry, was earlier, depth int, out *listing) (err error) {
	var names []string
	if unchanged(dir, was.entry) && was.entry.Flags == dir.Flags {
		names = make([]string, 0, min(len(was.below), 32))
		for e := range was.below.Children() {
			names = append(names, fstree.Below(e.Path, dir.Path))
		}
	} else if names, err = root.Names(dir.Path); err != nil {
		dir.Unsure = true
		return err
	}
	if depth > manifest.MaxDepth && len(names) > 0 {
		dir.Flags |= manifest.TooDeep
		return nil
	}
	return w.list(root, w.reader.enter(outer, dir, names), dir.Path, names, was.below, depth, out)
}

func (w *walk[C]) list(root *fstree.Root, in C, dir string, names []string, previous manifest.Manifest, depth int, out *listing) error {
	// The capacity is never outgrown, so goroutines may keep pointers to entries.
	out.entries, out.inside = make([]manifest.Entry, 0, len(names)), make([]*listing, 0, len(names))
	child, previous := nextChild(previous, dir)
	var st unix.Stat_t
	for _, name := range names {
		for child.entry != nil && child.name < name {
			child, previous = nextChild(previous, dir)
		}
		var was earlier
		if child.name == name {
			was = child
		}
		out.entries = append(out.entries, manifest.Entry{})
		e := &out.entries[len(out.inside)]
		listed, err := w.one(root, in, dir, name, was.entry, e, &st)
		if err != nil && !w.passesOver(err) {
			out.entries = out.entries[:len(out.inside)]
			return err
		}
		if !listed || err != nil {
			out.entries = out.entries[:len(out.inside)]
			continue
		}
		var inside *listing
		if e.IsDir() && (!e.Is(manifest.Partial) || e.Stamp != manifest.Stamp{}) {
			inside = new(listing)
			w.descend(root, in, e, was, depth+1, inside)
		}
		out.inside = append(out.inside, inside)
	}
	return nil
}

func (w *walk[C]) one(root *fstree.Root, in C, dir, name string, previous, e *manifest.Entry, st *unix.Stat_t) (bool, error) {
	var path string
	if previous != nil {
		path = previous.Path
	} else {
		path = fstree.Join(dir, name)
	}
	fd, err := root.Dir(dir)
	switch {
	case err != nil:
	case path == fstree.Graft:
		*st, err = root.Lstat(path)
	default:
		err = root.Fail("stat", path, unix.Fstatat(fd, name, st, unix.AT_SYMLINK_NOFOLLOW))
	}
	if fstree.Absent(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	*e = manifest.FromStat(path, st)
	e.Unsure = unsure(e.Stamp, w.began)
	if e.Type == manifest.Link {
		if unchanged(e, previous) {
			e.Target = previous.Target
		} else if e.Target, err = root.Readlink(path); err != nil {
			return false, err
		}
	}
	return w.reader.visit(root, in, e, previous, st)
}

// descend lists a folder on another goroutine if one is to spare.
func (w *walk[C]) descend(root *fstree.Root, in C, dir *manifest.Entry, was earlier, depth int, out *listing) {
	const worthAGoroutine = 16 // entries
	if was.entry == nil || len(was.below) >= worthAGoroutine {
		select {
		case w.spare <- struct{}{}:
			if fork := root.Fork(dir.Path); fork != nil {
				w.running.Go(func() {
					w.fail(w.folder(fork, in, dir, was, depth, out))
					fork.Close()
					<-w.spare
				})
				return
			}
			<-w.spare
		default:
		}
	}
	w.fail(w.folder(root, in, dir, was, depth, out))
}

// moved finds a file or folder of the previous manifest by its stamp, which the rename of a folder leaves as it is.
func moved(previous manifest.Manifest) func(*manifest.Entry) *manifest.Entry {
	byInode := sync.OnceValue(func() map[uint64]*manifest.Entry {
		files := make(map[uint64]*manifest.Entry, len(previous))
		for i := range previous {
			if previous[i].Readable() || previous[i].IsDir() {
				files[previous[i].Stamp.Inode] = &previous[i]
			}
		}
		return files
	})
	return func(e *manifest.Entry) *manifest.Entry {
		if found := byInode()[e.Stamp.Inode]; unchanged(e, found) {
			return found
		}
		return nil
	}
}
