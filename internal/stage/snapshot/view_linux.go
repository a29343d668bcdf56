package snapshot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/record"
)

// What a view's folder has in it, beside the copy.
const (
	indexFile = "index"
	layersDir = "layers"
	trashDir  = "trash"
	movedMark = "moved"
)

// ErrViewLost means that a view was given to another run, or that a power cut took its record.
var ErrViewLost = errors.New("the run's copy of the workspace is gone")

// A View is the private copy that one run works in. Afterwards it serves the next.
type View struct {
	Number int
	Copy   fstree.Forest
	viewIndex
	// Above is what the overlays had in their upper layers when last read. A folder is Partial unless it hides the host's.
	Above manifest.Manifest

	project  *Project
	dir      string
	lock     *os.File
	sweeping sync.WaitGroup // work that only Empty and Close need wait for
}

// A viewIndex is the record of a view. A view without one is in no known state.
type viewIndex struct {
	boot, owner string
	objects     string // the set of links
	// Files is what the copy had when last read or written. The stub of a part that is still mounted is Partial.
	Files manifest.Manifest
}

func (x *viewIndex) code(c *manifest.Codec) {
	c.String(&x.boot)
	c.String(&x.owner)
	c.String(&x.objects)
	c.Stamped(&x.Files)
}

func (p *Project) lockView(n int) (*View, error) {
	dir := p.path(viewsDir, strconv.Itoa(n))
	f, err := lock(dir, unix.LOCK_EX|unix.LOCK_NB)
	if err != nil {
		return nil, err
	}
	v := &View{Number: n, Copy: p.Host.CopyIn(dir), project: p, dir: dir, lock: f}
	data, err := record.ReadBytes(filepath.Join(dir, indexFile))
	c := manifest.Reader(data)
	v.code(c)
	if err != nil || c.Err() != nil {
		v.viewIndex = viewIndex{}
	}
	return v, nil
}

// NewView takes a view that nobody is using. Needed says whether a view's last
// owner, which was cut off, has yet to read it.
func (p *Project) NewView(owner string, needed func(owner string, number int) bool) (*View, error) {
	for n := 0; ; n++ {
		v, err := p.lockView(n)
		if errors.Is(err, fstree.ErrLocked) {
			continue
		} else if err != nil {
			return nil, err
		}
		if v.owner != "" && needed(v.owner, n) {
			v.Close()
			continue
		}
		if v.owner != "" || v.boot != record.Boot() || (v.Files.Find(fstree.Graft) != nil) != (v.Copy.Grafted != "") {
			v.Files = nil
		}
		v.boot, v.owner = record.Boot(), owner
		_ = os.Remove(filepath.Join(v.dir, movedMark)) // one that stays only makes captures slower
		return v, nil
	}
}

// ReopenView returns the view of a run that was cut off.
func (p *Project) ReopenView(owner string, number int) (*View, error) {
	v, err := p.lockView(number)
	if err != nil {
		return nil, err
	}
	if v.owner != owner {
		v.Close()
		return nil, ErrViewLost
	}
	return v, nil
}

// MarkMoved notes that the workload sees the copy at its own path, and not at the workspace's.
func (v *View) MarkMoved() error { return os.WriteFile(filepath.Join(v.dir, movedMark), nil, 0o600) }

// Moved reports whether MarkMoved was called for this run.
func (v *View) Moved() bool { return unix.Access(filepath.Join(v.dir, movedMark), unix.F_OK) == nil }

// Rebooted reports whether the machine has started again since the view was written, so that its files may be incomplete.
func (v *View) Rebooted() bool { return v.boot != record.Boot() }

func (v *View) save() error {
	var c manifest.Codec
	v.code(&c)
	return record.WriteBytes(filepath.Join(v.dir, indexFile), c.Bytes(), false)
}

// Release offers the view to the next run, once it is closed. It must have been read since its
// workload ended, and nothing but Empty and Close may follow.
func (v *View) Release() {
	v.owner = ""
	v.sweeping.Go(func() {
		// Removed first, as ext4 starts to flush a file that replaces another. Without an index the view is made anew.
		if os.Remove(filepath.Join(v.dir, indexFile)) == nil {
			_ = v.save()
		}
	})
}

// Empty removes all that is in the view.
func (v *View) Empty() error {
	v.sweeping.Wait()
	v.Files, v.Above = nil, nil
	var err error
	for _, name := range []string{indexFile, "tree", "git", layersDir, trashDir} {
		err = errors.Join(err, fstree.RemoveTree(filepath.Join(v.dir, name)))
	}
	return err
}

// Close lets go of the view. Its overlays must be unmounted.
func (v *View) Close() {
	v.sweeping.Wait()
	fstree.Unlock(v.lock)
	v.lock = nil
}

// Fill makes the view show want, with above in its parts, before it is mounted.
func (v *View) Fill(want, above manifest.Manifest, objects string, progress func(manifest.Progress)) error {
	if err := v.fill(want, above, objects, progress); err != nil {
		return fmt.Errorf("copy the workspace: %w", errors.Join(err, v.Empty()))
	}
	return nil
}

func (v *View) fill(want, above manifest.Manifest, objects string, progress func(manifest.Progress)) error {
	if len(v.Files) == 0 {
		if err := v.Empty(); err != nil {
			return err
		}
	} else if err := os.Remove(filepath.Join(v.dir, indexFile)); err != nil {
		return err
	}
	if err := v.makeRoots(); err != nil {
		return err
	}
	v.objects = objects
	c := checkout{view: v, progress: progress}
	if err := c.run(want); err != nil {
		return err
	}
	if err := v.resetLayers(); err != nil {
		return err
	}
	if err := v.WriteParts(above); err != nil {
		return err
	}
	if c.trashed > 0 || len(v.Layers()) > 0 {
		v.sweeping.Go(func() { _ = fstree.RemoveTree(filepath.Join(v.dir, trashDir)) })
	}
	return v.save()
}

// makeRoots gives the top folders the modes of the host's.
func (v *View) makeRoots() error {
	for i, dir := range v.Copy.Dirs() {
		var host, own unix.Stat_t
		if err := unix.Stat(v.project.Host.Dirs()[i], &host); err != nil {
			return err
		}
		if unix.Stat(dir, &own) != nil {
			if err := os.Mkdir(dir, 0o700); err != nil {
				return err
			}
		}
		if mode := host.Mode&0o1777 | 0o700; own.Mode&0o7777 != mode {
			if err := unix.Chmod(dir, mode); err != nil {
				return err
			}
		}
	}
	return nil
}

// Rewrite makes a mounted view show want, outside the given parts. The workload must
// be frozen, and the view just read. Changed files get the current time, and watchers hear of them.
func (v *View) Rewrite(want manifest.Manifest, parts []string) error {
	c := checkout{view: v, live: true}
	if err := c.run(Splice(want, v.Files, parts)); err != nil {
		return err
	}
	return v.save()
}

// Splice returns m with what from has at and below the given paths, and with the folders that lead there.
func Splice(m, from manifest.Manifest, paths []string) manifest.Manifest {
	if len(paths) == 0 {
		return m
	}
	var gone, added manifest.Manifest
	for _, path := range paths {
		gone = append(gone, manifest.Entry{Path: path})
		e := from.Find(path)
		if e == nil {
			continue
		}
		added = append(append(added, *e), from.Below(path)...)
		for dir := fstree.Parent(path); dir != "" && !m.Node(dir).IsDir(); dir = fstree.Parent(dir) {
			added = append(added, *from.Find(dir))
		}
	}
	samePath := func(a, b manifest.Entry) bool { return a.Path == b.Path }
	gone.Sort()
	added.Sort()
	return m.With(slices.CompactFunc(gone, samePath)).With(slices.CompactFunc(added, samePath))
}

// Used estimates the disk space that the copy takes.
func (v *View) Used() (bytes int64) {
	const block = 4096
	for i := range v.Files {
		if e := &v.Files[i]; e.IsDir() {
			bytes += block
		} else if e.Readable() {
			bytes += (e.Size + block - 1) / block * block
		}
	}
	return bytes
}
