package ops

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A watch reports the changes in a folder.
type watch struct {
	top                string
	recursive, entries bool
	describer          *describer
	inotify            *os.File
	folders            map[int32]string // from top, which is "."
	draft              struct {         // the last one that was given its name
		cookie   uint32
		replaces bool
	}
	close func()
}

func (s *Server) newWatch(o Op) (*watch, error) {
	w := &watch{top: s.places.real(o.Path), recursive: o.Recursive, entries: o.Entries, describer: s.describer(), folders: map[int32]string{}}
	if err := needFolder(w.top); err != nil {
		return nil, err
	}
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("start a watcher, which the host's fs.inotify.max_user_instances limits: %w", err)
	}
	w.inotify = os.NewFile(uintptr(fd), "watcher")
	w.close = sync.OnceFunc(func() {
		s.watchers.count.Add(-1)
		w.inotify.Close()
	})
	if s.watchers.count.Add(1) > MaxWatchers {
		err = Fail(TooMany, "there are %d watchers already; stop one first", MaxWatchers)
	} else {
		err = w.add(".", func(Change) error { return nil })
	}
	if err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

// add watches a folder. If the watch is recursive it reports what is there, which may have come before the watch did.
func (w *watch) add(folder string, report func(Change) error) error {
	mask := uint32(unix.IN_CREATE | unix.IN_MODIFY | unix.IN_DELETE | unix.IN_MOVE | unix.IN_ATTRIB | unix.IN_ONLYDIR)
	if folder != "." {
		mask |= unix.IN_DONT_FOLLOW
	}
	err := control(w.inotify, func(fd int) error {
		id, err := unix.InotifyAddWatch(fd, path.Join(w.top, folder), mask)
		if err == nil {
			w.folders[int32(id)] = folder
		}
		return err
	})
	switch {
	case errors.Is(err, unix.ENOSPC) || len(w.folders) > MaxWatched:
		return Fail(TooMany, "%s has too many folders to watch: the limit is %d, or the host's fs.inotify.max_user_watches", w.top, MaxWatched)
	case folder != "." && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.ENOTDIR)):
		return nil
	case err != nil:
		return fmt.Errorf("watch %s: %w", path.Join(w.top, folder), err)
	case !w.recursive:
		return nil
	}
	children, _ := os.ReadDir(path.Join(w.top, folder))
	for _, child := range children {
		if strings.HasPrefix(child.Name(), draftPrefix) {
			continue
		} else if err := w.created(path.Join(folder, child.Name()), child.IsDir(), report); err != nil {
			return err
		}
	}
	return nil
}

func (w *watch) created(name string, isDir bool, report func(Change) error) error {
	if err := report(Change{Name: name, Type: "create"}); err != nil || !isDir || !w.recursive {
		return err
	}
	return w.add(name, report)
}

// forget stops watching a folder that has moved, and those in it.
func (w *watch) forget(folder string) {
	for id, name := range w.folders {
		if name == folder || strings.HasPrefix(name, folder+"/") {
			_ = control(w.inotify, func(fd int) error {
				_, err := unix.InotifyRmWatch(fd, uint32(id))
				return err
			})
			delete(w.folders, id)
		}
	}
}

// run reports changes until the watch is closed or fails.
func (w *watch) run(to func(Change) error) error {
	report := func(c Change) error {
		if w.entries && c.Type != "remove" && c.Type != "rename" {
			c.Entry, _ = w.describer.entry(path.Join(w.top, c.Name))
		}
		return to(c)
	}
	for buffer := make([]byte, 4<<10); ; {
		n, err := w.inotify.Read(buffer)
		for rest := buffer[:n]; err == nil && len(rest) >= unix.SizeofInotifyEvent; {
			field := func(i int) uint32 { return binary.NativeEndian.Uint32(rest[4*i:]) }
			end := unix.SizeofInotifyEvent + int(field(3))
			err = w.handle(int32(field(0)), field(1), field(2), unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:end]), report)
			rest = rest[end:]
		}
		if err != nil {
			return err
		}
	}
}

func (w *watch) handle(id int32, mask, cookie uint32, base string, report func(Change) error) error {
	folder, known := w.folders[id]
	name, isDir := path.Join(folder, base), mask&unix.IN_ISDIR != 0
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		return Fail(TooMany, "changes in %s came faster than they were read, and some were lost", w.top)
	case mask&unix.IN_IGNORED != 0 && folder == ".":
		return Fail(NotFound, "the watched folder %s was removed", w.top)
	case mask&unix.IN_IGNORED != 0:
		delete(w.folders, id)
	case !known || base == "":
	case strings.HasPrefix(base, draftPrefix):
		if mask&unix.IN_MOVED_FROM != 0 {
			w.draft.cookie, w.draft.replaces = cookie, strings.HasPrefix(base, replacing)
		}
	case mask&unix.IN_MOVED_TO != 0 && cookie == w.draft.cookie && !isDir:
		if !w.draft.replaces {
			if err := report(Change{Name: name, Type: "create"}); err != nil {
				return err
			}
		}
		return report(Change{Name: name, Type: "write"})
	case mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
		return w.created(name, isDir, report)
	case mask&unix.IN_MOVED_FROM != 0:
		if isDir {
			w.forget(name)
		}
		return report(Change{Name: name, Type: "rename"})
	case mask&unix.IN_DELETE != 0:
		return report(Change{Name: name, Type: "remove"})
	case mask&unix.IN_MODIFY != 0:
		return report(Change{Name: name, Type: "write"})
	case mask&unix.IN_ATTRIB != 0:
		return report(Change{Name: name, Type: "chmod"})
	}
	return nil
}

func (s *Server) watch(c *call) error {
	w, err := s.newWatch(c.Op)
	if err != nil {
		return err
	}
	defer w.close()
	defer c.onHangUp(w.close)()
	if err := c.send(Event{}); err != nil {
		return err
	}
	return w.run(func(change Change) error { return c.send(Event{Change: &change}) })
}

// watchers counts all watches, and holds those that are polled.
type watchers struct {
	count atomic.Int32

	mu     sync.Mutex // guards the map and what is in it
	polled map[string]*polled
}

type polled struct {
	close   func()
	changes []Change
	failure error
}

func (s *Server) createWatcher(c *call) error {
	w, err := s.newWatch(c.Op)
	if err != nil {
		return err
	}
	t, id, p := &s.watchers, randomHex(16), &polled{close: w.close}
	t.mu.Lock()
	if t.polled == nil {
		t.polled = map[string]*polled{}
	}
	t.polled[id] = p
	t.mu.Unlock()
	go func() {
		err := w.run(func(change Change) error {
			t.mu.Lock()
			defer t.mu.Unlock()
			if len(p.changes) >= MaxQueued {
				return Fail(TooMany, "over %d changes came between two polls, and some were lost", MaxQueued)
			}
			p.changes = append(p.changes, change)
			return nil
		})
		w.inotify.Close() // it counts until it is removed
		t.mu.Lock()
		defer t.mu.Unlock()
		p.failure = err
	}()
	return c.send(Event{Watcher: id})
}

func (t *watchers) poll(c *call) error {
	changes, err := t.take(c.Watcher, c.Name == WatcherRemove)
	for i := 0; i < len(changes) && err == nil; i++ {
		err = c.send(Event{Change: &changes[i]})
	}
	return err
}

// take gives a failure only after the changes that came before it.
func (t *watchers) take(id string, remove bool) (changes []Change, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch p := t.polled[id]; {
	case p == nil:
		return nil, Fail(NotFound, "watcher with id %.64q not found", id)
	case remove:
		delete(t.polled, id)
		p.close()
	case len(p.changes) == 0:
		return nil, p.failure
	default:
		changes, p.changes = p.changes, nil
	}
	return changes, nil
}
