package format1

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/record"
)

const (
	maxDepth    = manifest.MaxDepth
	staleReason = "it was changed on the host during the run"
)

// copied is one path of a copy, as that was made.
type copied struct {
	Node      Node // in the copy
	HostCtime int64
}

// A walker compares one tree with the host, on the paths that the workload touched.
type walker struct {
	stage          *Stage
	tree           int
	host, staged   *fstree.Root
	prior, entries map[Place]*Entry
	baseline       map[string]copied   // for a copy
	children       map[string][]string // the baseline's names, by folder
}

// Update brings an outdated manifest's entries and skips up to date, in memory only. The entries
// that it adds have no roles or kept texts, and nothing that is Unlisted has been searched for secrets.
func (s *Stage) Update() error {
	prior, entries := map[Place]*Entry{}, map[Place]*Entry{}
	for _, e := range s.Manifest.Entries {
		prior[e.At] = e
	}
	s.Manifest.Skipped = nil
	for tree := range s.Trees {
		w := walker{stage: s, tree: tree, prior: prior, entries: entries}
		if err := w.run(); err != nil {
			return err
		}
	}
	for at, e := range prior {
		if entries[at] == nil { // what only the tree had leaves no whiteout when it is deleted
			entries[at] = revised(e, Node{})
		}
	}
	maps.DeleteFunc(entries, func(at Place, e *Entry) bool { return prior[at] == nil && !e.Pending() })
	s.Manifest.Entries = slices.Collect(maps.Values(entries))
	return nil
}

func revised(prior *Entry, now Node) *Entry {
	e := *prior
	if !e.New.Same(now) {
		e.New, e.Unlisted, e.Found = now, true, ""
	}
	return &e
}

func (w *walker) run() (err error) {
	if w.host, err = fstree.Open(w.setup().Host, fstree.Read); err != nil {
		return err
	}
	defer w.host.Close()
	if w.staged, err = w.stage.OpenTree(w.tree); err != nil {
		return err
	}
	defer w.staged.Close()
	if w.setup().isCopy() {
		if err := record.ReadFormat(w.stage.treeDir(w.tree)+".baseline", format, &w.baseline); err != nil {
			return err
		}
	}
	w.children = map[string][]string{}
	for rel := range w.baseline {
		dir, name := fstree.Split(rel)
		w.children[dir] = append(w.children[dir], name)
	}
	return w.folder("", false, 1)
}

func (w *walker) setup() Tree { return w.stage.Trees[w.tree] }

// folder visits a staged folder. If opaque, it hides whatever the host has there.
func (w *walker) folder(rel string, opaque bool, depth int) error {
	names, err := w.staged.Names(rel)
	if err != nil {
		return err
	}
	if depth > maxDepth && len(names) > 0 {
		w.skip(rel, fmt.Sprintf("its contents are more than %d folders deep", maxDepth))
		return nil
	}
	if !w.setup().isCopy() && !opaque && rel != "" {
		if opaque, err = w.staged.IsOpaque(rel); err != nil {
			return err
		}
	}
	present := make(map[string]bool, len(names))
	for _, name := range names {
		present[name] = true
		if err := w.visit(fstree.Join(rel, name), opaque, depth); err != nil {
			return err
		}
	}
	before := w.children[rel]
	if opaque {
		if before, err = w.host.Names(rel); err != nil {
			return err
		}
	}
	unseen := opaque && len(before) > 0 && w.gained(rel)
	return w.removed(rel, slices.DeleteFunc(before, func(name string) bool {
		at := Place{w.tree, fstree.Join(rel, name)}
		return present[name] || opaque && w.prior[at] == nil && (unseen || w.gained(at.Rel))
	}), depth)
}

// gained reports whether the host has come by a path since the start, so that the workload need never have seen it.
func (w *walker) gained(rel string) bool {
	var st unix.Statx_t
	err := w.host.Do("stat", rel, func(dir int, name string) error {
		return unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_CTIME|unix.STATX_BTIME, &st)
	})
	nanos := func(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }
	_, surveyed := w.stage.StartFile(Place{w.tree, rel})
	switch {
	case err != nil || surveyed || nanos(st.Ctime) <= w.setup().Start:
		return false
	case st.Mask&unix.STATX_BTIME != 0:
		return nanos(st.Btime) >= w.setup().Start
	}
	inside, err := w.host.Names(rel)
	return err == nil && !slices.ContainsFunc(inside, func(name string) bool { return !w.gained(fstree.Join(rel, name)) })
}

func (w *walker) visit(rel string, opaque bool, depth int) error {
	now, err := stat(w.staged, rel)
	switch {
	case err != nil:
		return err
	case now.Type == manifest.Special:
		if now.Mode&unix.S_IFMT != unix.S_IFCHR || now.Device != 0 {
			w.skip(rel, "FIFOs, sockets and devices are not applied")
		}
		now = Node{}
	case !w.setup().isCopy() && now.Type == manifest.File && now.Size == 0 && w.staged.IsWhiteoutFile(rel):
		now = Node{}
	}
	if !w.untouched(rel, now) {
		if err := w.record(rel, now, depth); err != nil {
			return err
		}
	}
	if now.isDir() {
		return w.folder(rel, opaque, depth+1)
	}
	return nil
}

// untouched reports whether a path in a copy is as it was made.
func (w *walker) untouched(rel string, now Node) bool {
	was, ok := w.baseline[rel]
	switch {
	case !ok || w.prior[Place{w.tree, rel}] != nil:
		return false
	case now.isDir():
		return now.Same(was.Node)
	case now.Mode != was.Node.Mode || now.Size != was.Node.Size || now.Mtime != was.Node.Mtime || now.Target != was.Node.Target:
		return false
	case now.Ctime == was.Node.Ctime:
		return true
	}
	// It may have been written with its time set back. Comparing with the host tells, unless the user has edited that.
	host, err := stat(w.host, rel)
	return err == nil && host.Ctime != was.HostCtime
}

func (w *walker) removed(dir string, names []string, depth int) error {
	if depth > maxDepth && len(names) > 0 {
		return w.host.Fail("delete", dir, fmt.Errorf("more than %d folders deep", maxDepth))
	}
	for _, name := range names {
		if err := w.record(fstree.Join(dir, name), Node{}, depth); err != nil {
			return err
		}
	}
	return nil
}

// record notes that the workload left now at rel, and deleted any folder of the host in its way.
func (w *walker) record(rel string, now Node, depth int) error {
	host, err := stat(w.host, rel)
	if err != nil {
		return err
	}
	if err := now.hash(w.staged, rel); err != nil {
		return err
	}
	e, err := w.entryFor(Place{w.tree, rel}, host, now)
	if err != nil {
		return err
	}
	w.entries[e.At] = e
	if !host.isDir() || now.isDir() || !e.Pending() {
		return nil
	}
	below, err := w.host.Names(rel)
	if err != nil {
		return err
	}
	return w.removed(rel, below, depth+1)
}

func (w *walker) entryFor(at Place, host, now Node) (*Entry, error) {
	if prior := w.prior[at]; prior != nil {
		return revised(prior, now), nil
	}
	if err := host.hash(w.host, at.Rel); err != nil {
		return nil, err
	}
	if _, copied := w.baseline[at.Rel]; host.isDir() && now.isDir() && !host.Same(now) && !copied && w.gained(at.Rel) {
		now.Mode = host.Mode // both sides made it
	}
	e := &Entry{At: at, Base: host, New: now, Unlisted: true}
	if w.isStale(at, host, now) {
		e.Stale = staleReason
	}
	return e, nil
}

// isStale reports whether the user has changed a path since the run began from it.
func (w *walker) isStale(at Place, host, now Node) bool {
	was, copied := w.baseline[at.Rel]
	switch {
	case !host.Exists():
		_, surveyed := w.stage.StartFile(at)
		return copied || surveyed
	case w.removedEarlier(at.parent()):
		return true
	case host.Ctime <= w.stage.StartOf(at), copied && host.Ctime == was.HostCtime:
		return false
	case host.isDir() && !now.isDir() && host.Ctime == host.Mtime:
		return false // only its entries changed, and each is judged for itself
	}
	return !host.isDir() || !copied || !host.Same(was.Node)
}

// StartOf returns the time from which the run has not seen the user's edits at a place.
func (s *Stage) StartOf(at Place) int64 {
	start := s.Trees[at.Tree].Start
	for repo, earlier := range s.OwnLines {
		if at.Tree == repo.Tree && fstree.Within(at.Rel, repo.Rel) {
			start = min(start, earlier)
		}
	}
	return start
}

// removedEarlier reports whether an earlier round took away a folder above, hiding what the user put there since.
func (w *walker) removedEarlier(dir Place) bool {
	for ; dir.Rel != ""; dir = dir.parent() {
		if e := w.prior[dir]; e != nil {
			return !e.New.isDir() && e.Pending()
		}
	}
	return false
}

func (w *walker) skip(rel, why string) {
	path, _ := filepath.Rel(w.stage.Workspace, filepath.Join(w.setup().Host, rel))
	w.stage.Manifest.Skipped = append(w.stage.Manifest.Skipped, Skip{path, why})
}
