package snapshot

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// A Layer is one overlay, from which parts are mounted.
type Layer struct {
	Target string   // the host's folder that the parts are in
	Lower  string   // what shows through
	Dir    string   // holds upper/ and work/
	Parts  []string // from Target

	paths []string // the same, as a manifest has them
}

func (l Layer) upper() fstree.Forest {
	return fstree.Forest{Main: l.Dir + "/upper", Grafted: l.Dir + "/upper"}
}

// Layers returns the overlays that the view needs.
func (v *View) Layers() []Layer { return v.layersOf(v.Files) }

func (v *View) layersOf(files manifest.Manifest) (layers []Layer) {
	host := v.project.Host
	for _, part := range files.Parts() {
		lower, name, top := host, "host", ""
		if _, base := fstree.Split(part); v.objects != "" && base == "objects" && isFolder(v.project.Linked(v.objects).Abs(part)) {
			lower, name = v.project.Linked(v.objects), "objects"
		}
		if fstree.Within(part, fstree.Graft) {
			name, top = name+"-git", fstree.Graft
		}
		dir := filepath.Join(v.dir, layersDir, name)
		i := slices.IndexFunc(layers, func(l Layer) bool { return l.Dir == dir })
		if i < 0 {
			i, layers = len(layers), append(layers, Layer{Target: host.Abs(top), Lower: lower.Abs(top), Dir: dir})
		}
		layers[i].Parts, layers[i].paths = append(layers[i].Parts, fstree.Below(part, top)), append(layers[i].paths, part)
	}
	return layers
}

func isFolder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// resetLayers moves to the trash what the last run left in the overlays.
func (v *View) resetLayers() error {
	v.Above = nil
	trash := filepath.Join(v.dir, trashDir)
	layers := v.Layers()
	if len(layers) == 0 {
		return fstree.RemoveTree(filepath.Join(v.dir, layersDir))
	}
	if err := os.MkdirAll(trash, 0o700); err != nil {
		return err
	}
	err := unix.Rename(filepath.Join(v.dir, layersDir), filepath.Join(trash, rand.Text()))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, l := range layers {
		if err := errors.Join(os.MkdirAll(l.Dir+"/work", 0o700), os.Mkdir(l.Dir+"/upper", 0o755)); err != nil {
			return err
		}
	}
	return nil
}

// WriteParts puts nodes, in order, at paths in parts; an empty one deletes. A
// file that was never read is copied from the host. If the view is mounted, its
// workload must be frozen, and the mounts refreshed afterwards.
func (v *View) WriteParts(changes manifest.Manifest) error {
	if len(changes) == 0 {
		return nil
	}
	host, err := v.project.Host.Open(fstree.Read)
	if err != nil {
		return err
	}
	defer host.Close()
	rest := slices.Clone(changes)
	for _, l := range v.Layers() {
		inLayer := func(e manifest.Entry) bool {
			return slices.ContainsFunc(l.paths, func(part string) bool { return fstree.Within(e.Path, part) })
		}
		own := slices.DeleteFunc(slices.Clone(changes), func(e manifest.Entry) bool { return !inLayer(e) })
		w := partWriter{view: v, host: host, mounted: l.paths}
		if err := w.writeAll(l.upper(), own); err != nil {
			return err
		}
		rest = slices.DeleteFunc(rest, inLayer)
	}
	// A part that was renamed or removed has become ordinary files of the copy.
	return (&partWriter{view: v, host: host}).writeAll(v.Copy, rest)
}

type partWriter struct {
	view       *View
	host, root *fstree.Root
	mounted    []string // the parts, if root is an upper layer
}

func (w *partWriter) writeAll(in fstree.Forest, changes manifest.Manifest) (err error) {
	if w.root, err = in.Open(fstree.Write); err != nil {
		return err
	}
	defer w.root.Close()
	gone := "\x00"
	for i := range changes {
		e := &changes[i]
		if fstree.Within(e.Path, gone) {
			continue
		}
		// A mount point can only be emptied.
		stays := slices.Contains(w.mounted, e.Path) && !e.Exists()
		if stays {
			continue
		}
		if err := w.write(e); err != nil {
			return err
		}
		if !e.IsDir() {
			gone = e.Path
		}
	}
	w.root.Leave()
	for i := len(changes) - 1; i >= 0; i-- {
		if e := &changes[i]; e.IsDir() {
			if err := w.root.Chmod(e.Path, e.Mode); err != nil && !fstree.Absent(err) {
				return err
			}
		}
	}
	return nil
}

func (w *partWriter) write(e *manifest.Entry) error {
	if e.Exists() || w.mounted != nil {
		if err := w.leadTo(fstree.Parent(e.Path)); err != nil {
			return err
		}
	}
	there, err := manifest.Stat(w.root, e.Path)
	if err != nil || there.IsDir() && e.IsDir() {
		return err
	}
	if err := w.root.RemoveAll(e.Path); err != nil {
		return err
	}
	switch {
	case e.IsDir():
		return w.root.Mkdir(e.Path)
	case e.Is(manifest.Unread):
		return w.copyFromHost(e)
	case e.Exists():
		return manifest.Create(w.root, e.Path, e.Node, w.view.project.Store, false)
	case w.mounted != nil && w.showsThrough(e.Path):
		return w.root.Do("mark as deleted", e.Path, func(dir int, name string) error { return unix.Mknodat(dir, name, unix.S_IFCHR, 0) })
	}
	return nil
}

// showsThrough reports whether the overlay would show something of the host's at a path.
func (w *partWriter) showsThrough(path string) bool {
	if !w.host.Exists(path) {
		return false
	}
	for dir := fstree.Parent(path); dir != ""; dir = fstree.Parent(dir) {
		if opaque, _ := w.root.IsOpaque(dir); opaque {
			return false
		}
	}
	return true
}

// leadTo makes the folders on the way to a path, with the modes that they have on the host.
func (w *partWriter) leadTo(dir string) error {
	if _, err := w.root.Dir(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := errors.Join(w.leadTo(fstree.Parent(dir)), w.root.Mkdir(dir)); err != nil {
		return err
	}
	mode := uint32(0o755)
	if e, _ := manifest.Stat(w.host, dir); e.IsDir() {
		mode = e.Mode
	}
	return w.root.Chmod(dir, mode)
}

func (w *partWriter) copyFromHost(e *manifest.Entry) error {
	if w.view.project.Store.Has(e.Digest) { // an apply has taken it from the host, and kept it
		return manifest.Create(w.root, e.Path, e.Node, w.view.project.Store, false)
	}
	now, err := manifest.Stat(w.host, e.Path)
	if err != nil || now.Type != manifest.File {
		return err
	}
	return errors.Join(fstree.CopyFile(w.root, e.Path, w.host, e.Path, now.Mode), w.root.SetMtime(e.Path, now.Mtime))
}

// Uncover takes back what a workload has deleted in these mounted parts, and leaves what it has added.
func (v *View) Uncover(parts []string) error {
	for _, l := range v.Layers() {
		for _, part := range l.paths {
			if !slices.Contains(parts, part) {
				continue
			}
			if err := uncover(l.upper(), v.Above.Below(part)); err != nil {
				return err
			}
		}
	}
	return nil
}

func uncover(upper fstree.Forest, entries manifest.Manifest) error {
	root, err := upper.Open(fstree.Write)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, e := range entries {
		switch {
		case !e.Exists():
			err = root.RemoveAll(e.Path)
		case e.IsDir() && !e.Is(manifest.Partial):
			err = root.ClearAttrs(e.Path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
