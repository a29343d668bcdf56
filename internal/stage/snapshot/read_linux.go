package snapshot

import (
	"fmt"
	"hash/maphash"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// A Moment is what a view's workload is doing while the view is read.
type Moment int

// The moments.
const (
	Running Moment = iota // what is read only spares a later reading some work
	Frozen
	Ended
)

// viewReader reads a view's copy, or the upper layer of one of its overlays.
type viewReader struct {
	store    *content.Store // nil: read no content
	moment   Moment
	layer    bool
	unstored func(path string) bool
	moved    func(*manifest.Entry) *manifest.Entry
}

// leftOver begins the name of what a sandbox leaves if it is killed while it moves a part.
const leftOver = ".cordon-rename-"

// In a layer, a folder is merged if the host's shows through it.
type merged bool

func (*viewReader) enter(_ merged, dir *manifest.Entry, _ []string) merged {
	return merged(dir.Is(manifest.Partial))
}

func (r *viewReader) visit(root *fstree.Root, in merged, e, previous *manifest.Entry, st *unix.Stat_t) (bool, error) {
	if previous != nil && previous.Type == e.Type && r.standsIn(e, previous) {
		*e = *previous
		return true, nil
	}
	if _, name := fstree.Split(e.Path); strings.HasPrefix(name, leftOver) {
		e.Node, e.Touched = manifest.Node{}, true
		return !r.layer, nil
	}
	if previous == nil && e.IsDir() {
		previous = r.moved(e)
	}
	e.Touched = previous == nil || previous.Touched || previous.Stamp != e.Stamp
	switch {
	case r.layer && isWhiteout(root, e, st):
		e.Node = manifest.Node{}
	case r.layer && e.IsDir() && bool(in):
		opaque, err := root.IsOpaque(e.Path)
		if !opaque {
			e.Flags |= manifest.Partial
		}
		return true, err
	case e.Type == manifest.File && r.store != nil:
		return true, r.read(root, e, previous, st)
	}
	return true, nil
}

// standsIn reports whether e is still the empty file or folder that was made for previous.
func (r *viewReader) standsIn(e, previous *manifest.Entry) bool {
	switch {
	case r.layer || previous.Touched:
		return false
	case previous.Is(manifest.Partial):
		return e.Stamp.Mtime == stubTime
	}
	// Not by its ctime, which moves if the copy is given to another user.
	was, now := previous.Stamp, e.Stamp
	return previous.Is(manifest.Unread) && was.Inode == now.Inode && was.Mtime == now.Mtime && was.Size == now.Size
}

func (r *viewReader) read(root *fstree.Root, e, previous *manifest.Entry, st *unix.Stat_t) error {
	if st.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 && r.moment == Ended {
		if err := root.Chmod(e.Path, e.Mode); err != nil {
			return err
		}
	}
	if !unchanged(e, previous) {
		previous = r.moved(e)
	}
	// A write through a memory map need not move a stamp, so what was read in mid-run is read again at the end.
	if previous != nil && (!previous.Touched || r.moment != Ended) {
		e.Node, e.Touched = previous.Node, previous.Touched
		return nil
	}
	switch {
	case r.unstored(e.Path):
		e.Identify()
		e.Touched = true
		return nil
	case r.moment == Ended && e.Size > content.MaxPacked:
		// Linked, and not copied, so that a run that has filled the disk is not lost.
		e.Touched = true
		if err := e.Read(root, nil); err != nil {
			return err
		}
		return r.store.Keep(root, e.Path, e.Digest)
	}
	return e.Read(root, r.store)
}

func isWhiteout(root *fstree.Root, e *manifest.Entry, st *unix.Stat_t) bool {
	if e.Type != manifest.File || e.Size > 0 {
		return st.Mode&unix.S_IFMT == unix.S_IFCHR && st.Rdev == 0
	}
	return root.IsWhiteoutFile(e.Path)
}

// Read brings Files and Above up to date, and stores the contents that are new,
// apart from those that unstored names. The caller holds the project.
func (v *View) Read(moment Moment, unstored func(path string) bool) error {
	files, above, err := v.scan(viewReader{store: v.project.Store, moment: moment, unstored: unstored})
	if err != nil {
		return fmt.Errorf("read the run's files: %w", err)
	}
	v.Files, v.Above = files, above
	return nil
}

var seed = maphash.MakeSeed()

// Fingerprint returns a number that changes whenever a running workload changes the view. It reads no content.
func (v *View) Fingerprint() (uint64, error) {
	files, above, err := v.scan(viewReader{})
	return fingerprint(files) + fingerprint(above), err
}

func fingerprint(m manifest.Manifest) (sum uint64) {
	for i := range m {
		sum += maphash.Comparable(seed, m[i].Stamp) ^ maphash.String(seed, m[i].Path)
	}
	return sum
}

func (v *View) scan(r viewReader) (files, above manifest.Manifest, err error) {
	access := fstree.Read
	if r.moment == Running { // widening a mode would race with the workload
		access = 0
	}
	root, err := v.Copy.Open(access)
	if err != nil {
		return nil, nil, err
	}
	defer root.Close()
	r.moved = moved(v.Files)
	w := walk[merged]{reader: &r, lenient: r.store == nil}
	if files, err = w.run(root, false, "", nil, v.Files); err != nil {
		return nil, nil, err
	}
	inLayer := r
	inLayer.layer, inLayer.moved = true, moved(v.Above)
	for _, layer := range v.layersOf(files) {
		found, err := layer.scan(&inLayer, access, v.Above)
		if err != nil {
			return nil, nil, err
		}
		above = append(above, found...)
	}
	above.Sort()
	return files, above, nil
}

func (l Layer) scan(r *viewReader, access fstree.Access, previous manifest.Manifest) (found manifest.Manifest, err error) {
	root, err := l.upper().Open(access)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	for _, part := range l.paths {
		var known manifest.Manifest
		if i, ok := previous.Search(part); ok {
			known = previous[i:][:1+len(previous.Below(part))]
		}
		dir, name := fstree.Split(part)
		w := walk[merged]{reader: r, lenient: r.store == nil}
		below, err := w.run(root, true, dir, []string{name}, known)
		if err != nil {
			return nil, err
		}
		found = append(found, below...)
	}
	return found, nil
}

// Forget has the next Read store again what the workload has written, as after a failure that may have dropped it from the store.
func (v *View) Forget() {
	for _, m := range []manifest.Manifest{v.Files, v.Above} {
		for i := range m {
			m[i].Unsure = m[i].Unsure || m[i].Touched
		}
	}
}
