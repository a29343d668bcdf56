package stage

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

const (
	watchDelay = 30 * time.Millisecond // closing a watch takes the kernel longer than a short run does
	maxWatches = 4000
	// maxWatchers bounds those of one process, as a user has only 128 inotify instances for all their programs.
	maxWatchers = 16
)

var watchers atomic.Int32

// A watcher notes the host's version of a file at the moment when the workload
// first writes to it, if the user has edited it since the start. An overlay shows
// such edits, so that may be the version that the workload began from.
//
// It learns only names from the upper layer, and opens no file there.
type watcher struct {
	*surveyor
	upper   *fstree.Root
	events  *os.File
	fd      int
	folders map[int32]string
	noted   map[string]bool
}

func (r *surveyor) watch(upper string) {
	select {
	case <-r.stop:
		return
	case <-time.After(watchDelay):
	}
	defer watchers.Add(-1)
	if watchers.Add(1) > maxWatchers {
		return
	}
	host, err := fstree.Open(r.setup.Workspace, 0)
	if err != nil {
		return
	}
	defer host.Close()
	layer, err := fstree.Open(upper, 0)
	if err != nil {
		return
	}
	defer layer.Close()
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return
	}
	w := &watcher{r, layer, os.NewFile(uintptr(fd), "inotify"), fd, map[int32]string{}, map[string]bool{}}
	defer w.events.Close()
	go func() {
		<-r.stop
		_ = w.events.SetReadDeadline(time.Now())
	}()
	r.host = host
	w.folder("")
	for buffer := make([]byte, 64<<10); ; {
		n, err := w.events.Read(buffer)
		if err != nil {
			return
		}
		for rest := buffer[:n]; len(rest) >= unix.SizeofInotifyEvent; {
			end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(rest[12:]))
			name := bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00")
			if dir, known := w.folders[int32(binary.NativeEndian.Uint32(rest))]; known && len(name) > 0 {
				w.appeared(fstree.Join(dir, string(name)))
			}
			rest = rest[end:]
		}
	}
}

func (w *watcher) folder(rel string) {
	dir, err := w.upper.OpenDir(rel)
	if err != nil {
		return
	}
	id, err := unix.InotifyAddWatch(w.fd, fmt.Sprintf("/proc/self/fd/%d", dir), unix.IN_CREATE|unix.IN_MOVED_TO|unix.IN_ONLYDIR)
	if _ = unix.Close(dir); err != nil {
		return
	}
	w.folders[int32(id)] = rel
	inside, _ := names(w.upper, rel)
	for _, name := range inside {
		w.appeared(fstree.Join(rel, name))
	}
}

func (w *watcher) appeared(rel string) {
	n, err := statNode(w.host, rel)
	_, name := fstree.Split(rel)
	switch {
	case err != nil || w.noted[rel] || !w.going():
	case n.isDir() && len(w.folders) < maxWatches && !isDotGit(rel) && !isBulky(name):
		w.folder(rel)
	case n.Type == typeFile && n.Ctime <= w.setup.Trees[0].Start:
		w.noted[rel] = true
		w.send(finding{Path: rel, Seen: true, Unedited: true})
	case n.Type == typeFile && !n.locked():
		w.noted[rel] = true
		w.keep(rel, n)
	}
}
