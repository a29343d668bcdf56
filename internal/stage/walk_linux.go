package stage

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

const (
	opaqueAttr   = "user.overlay.opaque"
	originAttr   = "user.overlay.origin"
	whiteoutAttr = "user.overlay.whiteout"

	editedDuring  = "it was changed on the host during the run"
	deletedDuring = "it was deleted on the host during the run"
	addedInside   = "it was added on the host, in a folder that is to be removed"
)

var errTooDeep = fmt.Errorf("more than %d folders deep", MaxDepth)

// walker compares one staged tree with the host, on the paths that the workload touched.
type walker struct {
	*capture
	tree         int
	setup        treeSetup
	host, staged *fstree.Root
	baseline     baseline            // for a copy
	children     map[string][]string // the baseline's names, by folder
}

func (c *capture) walk(tree int) error {
	w := walker{capture: c, tree: tree, setup: c.stage.setup.Trees[tree], host: c.hosts[tree], staged: c.staged[tree]}
	if w.setup.Method == Copy {
		if err := readRecord(c.stage.baselineFile(tree), &w.baseline); err != nil {
			return err
		}
		w.children = map[string][]string{}
		for rel := range w.baseline {
			dir, name := fstree.Split(rel)
			w.children[dir] = append(w.children[dir], name)
		}
	}
	return w.folder("", false, 1)
}

// folder visits a staged folder. If opaque, it hides whatever the host has there.
func (w *walker) folder(rel string, opaque bool, depth int) error {
	entries, err := w.staged.List(rel)
	if err != nil {
		return err
	}
	if depth > MaxDepth && len(entries) > 0 {
		w.skip(rel, "its contents are "+errTooDeep.Error())
		return nil
	}
	if w.setup.Method == Overlay && !opaque && rel != "" {
		if opaque, err = isOpaque(w.staged, rel); err != nil {
			return err
		}
	}
	present := make(map[string]bool, len(entries))
	for _, e := range entries {
		present[e.Name] = true
		if err := w.visit(fstree.Join(rel, e.Name), opaque, depth); err != nil {
			return err
		}
	}
	before := w.children[rel]
	if opaque {
		if before, err = names(w.host, rel); err != nil {
			return err
		}
	}
	unseen := opaque && len(before) > 0 && w.gained(rel)
	return w.removed(rel, slices.DeleteFunc(before, func(name string) bool {
		at := place{w.tree, fstree.Join(rel, name)}
		return present[name] || opaque && w.prior[at] == nil && (unseen || w.gained(at.Rel))
	}), depth)
}

// gained reports whether the host has come by a path since the start, so that the workload need never have seen it.
func (w *walker) gained(rel string) bool {
	var st unix.Statx_t
	err := w.host.Do("stat", rel, func(dir int, name string) error {
		return unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_TYPE|unix.STATX_CTIME|unix.STATX_BTIME, &st)
	})
	nanos := func(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }
	switch {
	case err != nil || nanos(st.Ctime) <= w.setup.Start:
		return false
	case st.Mode&unix.S_IFMT != unix.S_IFDIR && w.tree == 0 && w.trackedAtStart()[rel]: // an editor saves by making a new file
		return false
	case st.Mask&unix.STATX_BTIME != 0:
		return nanos(st.Btime) >= w.setup.Start
	}
	inside, err := names(w.host, rel)
	return err == nil && !slices.ContainsFunc(inside, func(name string) bool { return !w.gained(fstree.Join(rel, name)) })
}

func names(r *fstree.Root, rel string) ([]string, error) {
	entries, err := r.List(rel)
	list := make([]string, len(entries))
	for i, e := range entries {
		list[i] = e.Name
	}
	return list, err
}

func isOpaque(r *fstree.Root, rel string) (bool, error) {
	fd, err := r.OpenDir(rel)
	if err != nil {
		return false, err
	}
	defer unix.Close(fd)
	var value [8]byte
	n, err := unix.Fgetxattr(fd, opaqueAttr, value[:])
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.EOPNOTSUPP) {
		return false, nil
	}
	return n == 1 && value[0] == 'y', r.Fail("read attributes of", rel, err)
}

func hasAttr(r *fstree.Root, rel, attr string) bool {
	f, err := r.Open(rel)
	if err != nil {
		return false
	}
	defer f.Close()
	_, err = unix.Fgetxattr(int(f.Fd()), attr, nil)
	return err == nil
}

func (w *walker) visit(rel string, opaque bool, depth int) error {
	now, err := statNode(w.staged, rel)
	if err != nil {
		return err
	}
	if now.Type == typeSpecial {
		if now.Mode&unix.S_IFMT != unix.S_IFCHR || now.Device != 0 {
			w.skip(rel, "FIFOs, sockets and devices are not applied")
		}
		now = node{}
	}
	if w.setup.Method == Overlay && now.Type == typeFile && now.Size == 0 && hasAttr(w.staged, rel, whiteoutAttr) {
		now = node{}
	}
	if !w.untouched(rel, now) {
		if err := w.record(rel, now, depth); err != nil {
			return err
		}
	} else if now.isDir() && now.locked() {
		w.next.Locked = append(w.next.Locked, place{w.tree, rel})
	}
	if now.isDir() {
		return w.folder(rel, opaque, depth+1)
	}
	return nil
}

// untouched reports whether a path in a copy is as it was made.
func (w *walker) untouched(rel string, now node) bool {
	was, ok := w.baseline[rel]
	switch {
	case !ok || w.prior[place{w.tree, rel}] != nil:
		return false
	case now.isDir():
		return now.same(was.Node)
	case !now.looksLike(was.Node):
		return false
	case now.Ctime == was.Node.Ctime:
		return true
	}
	// A new name or a write with the time set back: comparing with the host
	// tells which, unless the user has edited the file there.
	host, err := statNode(w.host, rel)
	return err == nil && host.Ctime != was.HostCtime
}

func (w *walker) removed(dir string, names []string, depth int) error {
	if depth > MaxDepth && len(names) > 0 {
		return w.host.Fail("delete", dir, errTooDeep)
	}
	for _, name := range names {
		if err := w.record(fstree.Join(dir, name), node{}, depth); err != nil {
			return err
		}
	}
	return nil
}

// record notes that the workload left now at rel, and deleted any host folder in its way.
func (w *walker) record(rel string, now node, depth int) error {
	host, err := statNode(w.host, rel)
	if err != nil {
		return err
	}
	if err := now.hash(w.staged, rel); err != nil {
		return err
	}
	now.Mode &^= unix.S_ISUID | unix.S_ISGID
	e, err := w.entryFor(rel, host, now)
	if err != nil {
		return err
	}
	w.entries[e.At] = e
	if host.isDir() && host.locked() {
		w.next.Locked = append(w.next.Locked, e.At)
	}
	if !host.isDir() || now.isDir() || !e.pending() {
		return nil
	}
	below, err := names(w.host, rel)
	if err != nil {
		return err
	}
	return w.removed(rel, below, depth+1)
}

func (w *walker) entryFor(rel string, host, now node) (*entry, error) {
	at := place{w.tree, rel}
	if prior := w.prior[at]; prior != nil {
		e := *prior
		e.New, e.Relink = now, e.Relink && now.Linked
		return &e, nil
	}
	if host.Type == typeFile && now.Type == typeFile && host.Size == now.Size {
		if err := host.hash(w.host, rel); err != nil {
			return nil, err
		}
	}
	if _, copied := w.baseline[rel]; host.isDir() && now.isDir() && !host.same(now) && !copied && w.gained(rel) {
		now.Mode = host.Mode // both sides made it
	}
	return &entry{At: at, Base: host, New: now, Stale: w.staleness(at, host, now)}, nil
}

// staleness says how the user has changed a path since the workload's view of it was fixed.
func (w *walker) staleness(at place, host, now node) string {
	was, copied := w.baseline[at.Rel]
	switch {
	case !host.exists() && copied:
		return deletedDuring
	case !host.exists():
		return ""
	case w.removedEarlier(at.parent()):
		return addedInside
	case host.Ctime <= w.stage.startOf(at), copied && host.Ctime == was.HostCtime:
		return ""
	case host.isDir() && !now.isDir() && host.Ctime == host.Mtime:
		return "" // only its entries changed, and each is judged for itself
	case host.isDir() && copied && host.same(was.Node):
		return ""
	}
	return editedDuring
}

// removedEarlier reports whether an earlier round took away a folder above, hiding what the user put there since.
func (w *walker) removedEarlier(dir place) bool {
	for ; len(w.prior) > 0 && dir.Rel != ""; dir = dir.parent() {
		if e := w.prior[dir]; e != nil {
			return !e.New.isDir() && e.pending()
		}
	}
	return false
}

func (w *walker) skip(rel, why string) {
	w.next.Skipped = append(w.next.Skipped, Skip{w.stage.display(place{w.tree, rel}), why})
}
