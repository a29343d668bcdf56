package stage

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/protected"
	"github.com/cordon-run/cordon/internal/stage/record"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// take makes a snapshot of the workspace. For a view that is in use, it has the parts of mounted.
func (s *Stage) take(o Options, mounted *work) (*snapshot.Snapshot, error) {
	options, err := s.snapshotOptions(o.Hide)
	if err != nil {
		return nil, err
	}
	if mounted != nil {
		options.Parts, options.Objects = append([]string{}, mounted.parts...), mounted.Objects
	}
	taken, err := s.project.Take(options)
	if err != nil {
		return nil, err
	}
	s.noteStandIns(taken.StandIns)
	if mounted == nil {
		return taken, nil
	}
	// A part stays mounted even if the user has removed it.
	if gone := slices.DeleteFunc(s.view.Files.Parts(), func(part string) bool { return taken.Files.Node(part).Is(manifest.Partial) }); len(gone) > 0 {
		taken.Files = snapshot.Splice(taken.Files, mounted.files, gone)
		taken.ID, err = manifest.Entries.Save(s.project.Store, taken.Files)
	}
	return taken, err
}

func (s *Stage) snapshotOptions(hide []string) (snapshot.Options, error) {
	o, err := readOptions(homeOf(s.dir), Options{Workspace: s.state.Workspace, Hide: hide, Reveal: s.state.Reveal, Held: s.values})
	o.Copy, o.Progress = s.state.WhyCopy != "", s.progress
	return o, err
}

// readOptions says which of a workspace's files are left unread, and which get stand-ins.
func readOptions(home string, o Options) (options snapshot.Options, err error) {
	options.Concealer, options.Reveal = concealer(home, o.Workspace, o.Held), o.Reveal
	if options.Hidden, err = protected.Matcher(o.Hide); err != nil {
		return options, err
	}
	options.Revealed, err = protected.Matcher(o.Reveal)
	return options, err
}

// freeView takes a view that no run needs.
func (s *Stage) freeView() (*snapshot.View, error) {
	return s.project.NewView(filepath.Base(s.dir), func(owner string, number int) bool {
		var other state
		err := record.Read(filepath.Join(filepath.Dir(s.dir), owner, stateFile), &other)
		return !errors.Is(err, os.ErrNotExist) && (err != nil || other.Mounted && other.View == number)
	})
}

// mount fills a view with the latest version, and saves the record.
func (s *Stage) mount(view *snapshot.View, durable bool) (err error) {
	s.view = view
	sources, above, err := s.work.tree(s.work.mountable())
	if err != nil {
		return err
	}
	err = s.view.Fill(sources, above, s.work.Objects, s.progress)
	if isLost(err) {
		err = s.storeAgain()
		if err == nil {
			err = s.view.Fill(sources, above, s.work.Objects, s.progress)
		}
	}
	if err != nil {
		return err
	}
	s.live, s.state.Mounted, s.state.View, s.state.MountedAt = true, true, s.view.Number, snapshot.Now()
	return s.save(durable)
}

func isLost(err error) bool {
	return errors.Is(err, content.ErrDamaged) || errors.Is(err, content.ErrMissing)
}

// storeAgain mends a store that has lost contents, as far as the workspace still has them.
func (s *Stage) storeAgain() error {
	s.project.ForgetStamps()
	_, err := s.take(Options{Hide: s.state.Hide}, nil)
	return err
}

// mountable lists the parts that the host still has, and that the run has not removed or replaced.
func (w *work) mountable() []string {
	objects := snapshot.ObjectParts(w.files)
	return slices.DeleteFunc(slices.Clone(w.parts), func(part string) bool {
		lower, was := w.stage.project.Host, w.files.Node(part)
		if w.Objects != "" && slices.Contains(objects, part) {
			lower = w.stage.project.Linked(w.Objects)
		}
		info, err := os.Lstat(lower.Abs(part))
		if err != nil || info.IsDir() != was.IsDir() {
			return true
		}
		for at := part; at != ""; at = fstree.Parent(at) {
			if c := w.byPath[at]; c != nil && !c.ghost && !c.new.IsDir() {
				return true
			}
		}
		return false
	})
}

// tree returns what a view needs in order to show w: its copy, and what goes into the given parts.
func (w *work) tree(mounted []string) (sources, above manifest.Manifest, err error) {
	changed := map[string]node{}
	for _, part := range w.parts {
		if !slices.Contains(mounted, part) {
			changed[part] = node{}
		}
	}
	for _, c := range w.changes {
		switch {
		case !c.worthStoring() && w.partOf(c.path) == "" || c.ghost:
		case slices.Contains(mounted, w.partOf(c.path)):
			above = append(above, manifest.Entry{Path: c.path, Node: c.new})
		default:
			changed[c.path] = c.new
		}
	}
	sources = overlaid(w.files, changed)
	clear(changed)
	for gitDir, facts := range w.factsByDir() {
		edit, err := gitdata.Change(manifestDir{w, sources, gitDir}, w.formatOf(w.commonOf(gitDir)), facts, nil)
		if err != nil {
			return nil, nil, fmt.Errorf("write git's state in %s: %w", w.stage.show(gitDir), err)
		}
		for _, name := range edit.Remove {
			changed[fstree.Join(gitDir, name)] = node{}
		}
		for name, data := range edit.Write {
			changed[fstree.Join(gitDir, name)], err = w.put(data, 0o644)
			if err != nil {
				return nil, nil, err
			}
		}
	}
	return overlaid(sources, changed), above, nil
}

// factsByDir returns the run's values, where they are not the snapshot's.
func (w *work) factsByDir() map[string]gitdata.Facts {
	all := map[string]gitdata.Facts{}
	for _, f := range w.facts {
		gitDir, key := splitFact(f.path)
		if f.start.Same(f.new) || key == keyBroken {
			continue
		}
		if all[gitDir] == nil {
			all[gitDir] = gitdata.Facts{}
		}
		all[gitDir][key] = f.new.Target
	}
	return all
}

// overlaid returns files with changed on top, and with any folders that those need.
func overlaid(files manifest.Manifest, changed map[string]node) manifest.Manifest {
	for _, path := range slices.Collect(maps.Keys(changed)) {
		for dir := fstree.Parent(path); dir != "" && changed[path].Exists(); dir = fstree.Parent(dir) {
			n, listed := changed[dir]
			if n.IsDir() || !listed && files.Node(dir).IsDir() {
				break
			}
			changed[dir] = node{Type: manifest.Dir, Mode: 0o755}
		}
	}
	entries := make(manifest.Manifest, 0, len(changed))
	for path, n := range changed {
		entries = append(entries, manifest.Entry{Path: path, Node: n})
	}
	entries.Sort()
	return files.With(entries)
}

// Trees returns the copies to mount, the workspace's first.
func (s *Stage) Trees() (trees []Tree) {
	for i, host := range s.project.Host.Dirs() {
		trees = append(trees, Tree{Host: host, Dir: s.view.Copy.Dirs()[i]})
	}
	trees[0].Used = s.view.Used()
	return trees
}

// Layers returns the overlays whose parts are mounted on those copies.
func (s *Stage) Layers() []snapshot.Layer { return s.view.Layers() }

// IsCurrent reports whether a new stage would begin with the same files. Nothing may have run in this one.
func (s *Stage) IsCurrent(o Options) (same bool) {
	_ = s.holding(func() error {
		taken, err := s.take(o, nil)
		same = err == nil && taken.ID == s.state.Now.Snapshot && taken.Objects == s.state.Now.Objects
		return err
	})
	return same
}

// install makes next the run's latest version, in its view too if it is live, and saves the record.
// A live run must be frozen and just captured, and its mounts refreshed afterwards.
func (s *Stage) install(next *work) error {
	was := s.work
	if !s.live {
		if err := s.adopt(next); err != nil {
			return err
		}
		return s.save(true)
	}
	s.state.Rewriting = true
	err := s.save(true)
	if err == nil {
		err = s.rewrite(was, next)
	}
	if err == nil {
		err = s.adopt(next)
	} else if back := errors.Join(s.view.Read(snapshot.Frozen, was.unstored), s.rewrite(next, was)); back != nil {
		err = fmt.Errorf("%w; the run's files are partly rewritten, and its last checkpoint has them as they were", err)
	}
	s.state.Rewriting = false
	return errors.Join(err, s.save(true))
}

// rewrite takes a mounted view from one version to another. Both have the same parts.
func (s *Stage) rewrite(was, next *work) error {
	sources, above, err := next.tree(next.parts)
	if err != nil {
		return err
	}
	// Git's objects only ever add up, and a socket or FIFO is in use by the run's own programs.
	stay := map[string]node{}
	for _, e := range s.view.Files {
		isObject := e.IsLeaf() && next.isObjectFile(e.Path)
		dir := fstree.Parent(e.Path)
		isSpecial := e.Type == manifest.Special && (dir == "" || sources.Node(dir).IsDir())
		if (isObject || isSpecial) && sources.Find(e.Path) == nil {
			stay[e.Path] = e.Node
		}
	}
	if err := errors.Join(s.view.Rewrite(overlaid(sources, stay), next.parts), s.view.Uncover(snapshot.ObjectParts(next.files))); err != nil {
		return err
	}
	above = slices.DeleteFunc(above, func(e manifest.Entry) bool {
		c, folder := was.byPath[e.Path], fstree.Parent(e.Path)
		// A deletion must be written again if its folder comes back, or the host's file would show through.
		return c != nil && !c.ghost && c.new.Same(e.Node) && (!was.hasRemoved(folder) || next.hasRemoved(folder))
	})
	restored, err := s.asOnHost(was, next)
	if err != nil {
		return err
	}
	above = append(above, restored...)
	above.Sort()
	if err := s.view.WriteParts(above); err != nil {
		return err
	}
	return s.view.Read(snapshot.Frozen, next.unstored)
}

// hasRemoved reports whether the run has deleted a folder, or put something else in its place.
func (w *work) hasRemoved(folder string) bool {
	c := w.byPath[folder]
	return c != nil && !c.new.IsDir()
}

// asOnHost returns the host's version of each path in a part that was changes and next does not.
func (s *Stage) asOnHost(was, next *work) (entries manifest.Manifest, err error) {
	root, err := s.project.Host.Open(fstree.Read)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	for _, c := range was.changes {
		if later := next.byPath[c.path]; was.partOf(c.path) == "" || c.ghost || c.role == roleObject || later != nil && !later.ghost {
			continue
		}
		e, err := manifest.Stat(root, c.path)
		if err != nil {
			return nil, err
		}
		untouched := e.Type == manifest.File && e.Size == c.start.Size && e.Mtime == c.start.Mtime && c.start.Same(c.new)
		if !untouched && e.Type != manifest.Special && !was.isObjectFile(c.path) {
			entries = append(entries, e)
		}
	}
	return entries, nil
}
