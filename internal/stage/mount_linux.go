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
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/protected"
	"github.com/cordon-run/cordon/internal/stage/record"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// TakeSnapshot makes a snapshot of the workspace. For a view that is in use, it has the parts of mounted.
func (s *Stage) TakeSnapshot(o Options, mounted *Changeset) (*snapshot.Snapshot, error) {
	options, err := s.SnapshotOptions(o.Hide)
	if err != nil {
		return nil, err
	}
	if mounted != nil {
		options.Parts, options.Objects = append([]string{}, mounted.Parts...), mounted.Objects
	}
	taken, err := s.Project.Take(options)
	if err != nil {
		return nil, err
	}
	s.noteStandIns(taken.StandIns)
	if mounted == nil {
		return taken, nil
	}
	// A part stays mounted even if the user has removed it.
	if gone := slices.DeleteFunc(s.View.Files.Parts(), func(part string) bool { return taken.Files.Node(part).Is(manifest.Partial) }); len(gone) > 0 {
		taken.Files = snapshot.Splice(taken.Files, mounted.Files, gone)
		taken.ID, err = manifest.Entries.Save(s.Project.Store, taken.Files)
	}
	return taken, err
}

// SnapshotOptions says how to read the workspace for this stage, leaving the files in hide unread.
func (s *Stage) SnapshotOptions(hide []string) (snapshot.Options, error) {
	o, err := ReadOptions(HomeOf(s.Dir), Options{Workspace: s.Rec.Workspace, Hide: hide, Reveal: s.Rec.Reveal, Held: s.HeldValues})
	o.Copy, o.Progress = s.Rec.WhyCopy != "", s.ReportProgress
	return o, err
}

// ReadOptions says which of a workspace's files are left unread, and which get stand-ins.
func ReadOptions(home string, o Options) (options snapshot.Options, err error) {
	options.Concealer, options.Reveal = Concealer(home, o.Workspace, o.Held), o.Reveal
	if options.Hidden, err = protected.Matcher(o.Hide); err != nil {
		return options, err
	}
	options.Revealed, err = protected.Matcher(o.Reveal)
	return options, err
}

// FreeView takes a view that no run needs.
func (s *Stage) FreeView() (*snapshot.View, error) {
	return s.Project.NewView(filepath.Base(s.Dir), func(owner string, number int) bool {
		var other Record
		err := record.Read(filepath.Join(filepath.Dir(s.Dir), owner, StateFile), &other)
		return !errors.Is(err, os.ErrNotExist) && (err != nil || other.Mounted && other.View == number)
	})
}

// MountView fills a view with the latest version, and saves the record.
func (s *Stage) MountView(view *snapshot.View, durable bool) (err error) {
	s.View = view
	sources, above, err := s.Latest.Tree(s.Latest.mountable())
	if err != nil {
		return err
	}
	err = s.View.Fill(sources, above, s.Latest.Objects, s.ReportProgress)
	if isLost(err) {
		err = s.storeAgain()
		if err == nil {
			err = s.View.Fill(sources, above, s.Latest.Objects, s.ReportProgress)
		}
	}
	if err != nil {
		return err
	}
	s.IsLive, s.Rec.Mounted, s.Rec.View, s.Rec.MountedAt = true, true, s.View.Number, snapshot.Now()
	return s.Save(durable)
}

func isLost(err error) bool {
	return errors.Is(err, content.ErrDamaged) || errors.Is(err, content.ErrMissing)
}

// storeAgain mends a store that has lost contents, as far as the workspace still has them.
func (s *Stage) storeAgain() error {
	s.Project.ForgetStamps()
	_, err := s.TakeSnapshot(Options{Hide: s.Rec.Hide}, nil)
	return err
}

// mountable lists the parts that the host still has, and that the run has not removed or replaced.
func (w *Changeset) mountable() []string {
	objects := snapshot.ObjectParts(w.Files)
	return slices.DeleteFunc(slices.Clone(w.Parts), func(part string) bool {
		lower, was := w.Of.Project.Host, w.Files.Node(part)
		if w.Objects != "" && slices.Contains(objects, part) {
			lower = w.Of.Project.Linked(w.Objects)
		}
		info, err := os.Lstat(lower.Abs(part))
		if err != nil || info.IsDir() != was.IsDir() {
			return true
		}
		for at := part; at != ""; at = fstree.Parent(at) {
			if c := w.ByPath[at]; c != nil && !c.OnlyApplied && !c.New.IsDir() {
				return true
			}
		}
		return false
	})
}

// Tree returns what a view needs in order to show w: its copy, and what goes into the given parts.
func (w *Changeset) Tree(mounted []string) (sources, above manifest.Manifest, err error) {
	changed := map[string]Node{}
	for _, part := range w.Parts {
		if !slices.Contains(mounted, part) {
			changed[part] = Node{}
		}
	}
	for _, c := range w.Paths {
		switch {
		case !c.worthStoring() && w.PartOf(c.Path) == "" || c.OnlyApplied:
		case slices.Contains(mounted, w.PartOf(c.Path)):
			above = append(above, manifest.Entry{Path: c.Path, Node: c.New})
		default:
			changed[c.Path] = c.New
		}
	}
	sources = Overlaid(w.Files, changed)
	clear(changed)
	for gitDir, facts := range w.FactsByDir() {
		edit, err := gitstate.Change(ManifestDir{w, sources, gitDir}, w.formatOf(w.CommonOf(gitDir)), facts, nil)
		if err != nil {
			return nil, nil, fmt.Errorf("write git's state in %s: %w", w.Of.Show(gitDir), err)
		}
		for _, name := range edit.Remove {
			changed[fstree.Join(gitDir, name)] = Node{}
		}
		for name, data := range edit.Write {
			changed[fstree.Join(gitDir, name)], err = w.Put(data, 0o644)
			if err != nil {
				return nil, nil, err
			}
		}
	}
	return Overlaid(sources, changed), above, nil
}

// FactsByDir returns the run's values, where they are not the snapshot's.
func (w *Changeset) FactsByDir() map[string]gitstate.Facts {
	all := map[string]gitstate.Facts{}
	for _, f := range w.GitFacts {
		gitDir, key := SplitFact(f.Path)
		if f.Start.Same(f.New) || key == KeyBroken {
			continue
		}
		if all[gitDir] == nil {
			all[gitDir] = gitstate.Facts{}
		}
		all[gitDir][key] = f.New.Target
	}
	return all
}

// Overlaid returns files with changed on top, and with any folders that those need.
func Overlaid(files manifest.Manifest, changed map[string]Node) manifest.Manifest {
	for _, path := range slices.Collect(maps.Keys(changed)) {
		for dir := fstree.Parent(path); dir != "" && changed[path].Exists(); dir = fstree.Parent(dir) {
			n, listed := changed[dir]
			if n.IsDir() || !listed && files.Node(dir).IsDir() {
				break
			}
			changed[dir] = Node{Type: manifest.Dir, Mode: 0o755}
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
	for i, host := range s.Project.Host.Dirs() {
		trees = append(trees, Tree{Host: host, Dir: s.View.Copy.Dirs()[i]})
	}
	trees[0].Used = s.View.Used()
	return trees
}

// Layers returns the overlays whose parts are mounted on those copies.
func (s *Stage) Layers() []snapshot.Layer { return s.View.Layers() }

// IsCurrent reports whether a new stage would begin with the same files. Nothing may have run in this one.
func (s *Stage) IsCurrent(o Options) (same bool) {
	_ = s.WithContentsKept(func() error {
		taken, err := s.TakeSnapshot(o, nil)
		same = err == nil && taken.ID == s.Rec.Now.Snapshot && taken.Objects == s.Rec.Now.Objects
		return err
	})
	return same
}

// Install makes next the run's latest version, in its view too if it is live, and saves the record.
// A live run must be frozen and just captured, and its mounts refreshed afterwards.
func (s *Stage) Install(next *Changeset) error {
	was := s.Latest
	if !s.IsLive {
		if err := s.Adopt(next); err != nil {
			return err
		}
		return s.Save(true)
	}
	s.Rec.Rewriting = true
	err := s.Save(true)
	if err == nil {
		err = s.rewrite(was, next)
	}
	if err == nil {
		err = s.Adopt(next)
	} else if back := errors.Join(s.View.Read(snapshot.Frozen, was.unstored), s.rewrite(next, was)); back != nil {
		err = fmt.Errorf("%w; the run's files are partly rewritten, and its last checkpoint has them as they were", err)
	}
	s.Rec.Rewriting = false
	return errors.Join(err, s.Save(true))
}

// rewrite takes a mounted view from one version to another. Both have the same parts.
func (s *Stage) rewrite(was, next *Changeset) error {
	sources, above, err := next.Tree(next.Parts)
	if err != nil {
		return err
	}
	// Git's objects only ever add up, and a socket or FIFO is in use by the run's own programs.
	stay := map[string]Node{}
	for _, e := range s.View.Files {
		isObject := e.IsLeaf() && next.IsObjectFile(e.Path)
		dir := fstree.Parent(e.Path)
		isSpecial := e.Type == manifest.Special && (dir == "" || sources.Node(dir).IsDir())
		if (isObject || isSpecial) && sources.Find(e.Path) == nil {
			stay[e.Path] = e.Node
		}
	}
	if err := errors.Join(s.View.Rewrite(Overlaid(sources, stay), next.Parts), s.View.Uncover(snapshot.ObjectParts(next.Files))); err != nil {
		return err
	}
	above = slices.DeleteFunc(above, func(e manifest.Entry) bool {
		c, folder := was.ByPath[e.Path], fstree.Parent(e.Path)
		// A deletion must be written again if its folder comes back, or the host's file would show through.
		return c != nil && !c.OnlyApplied && c.New.Same(e.Node) && (!was.hasRemoved(folder) || next.hasRemoved(folder))
	})
	restored, err := s.asOnHost(was, next)
	if err != nil {
		return err
	}
	above = append(above, restored...)
	above.Sort()
	if err := s.View.WriteParts(above); err != nil {
		return err
	}
	return s.View.Read(snapshot.Frozen, next.unstored)
}

// hasRemoved reports whether the run has deleted a folder, or put something else in its place.
func (w *Changeset) hasRemoved(folder string) bool {
	c := w.ByPath[folder]
	return c != nil && !c.New.IsDir()
}

// asOnHost returns the host's version of each path in a part that was changes and next does not.
func (s *Stage) asOnHost(was, next *Changeset) (entries manifest.Manifest, err error) {
	root, err := s.Project.Host.Open(fstree.Read)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	for _, c := range was.Paths {
		if later := next.ByPath[c.Path]; was.PartOf(c.Path) == "" || c.OnlyApplied || c.Role == RoleObject || later != nil && !later.OnlyApplied {
			continue
		}
		e, err := manifest.Stat(root, c.Path)
		if err != nil {
			return nil, err
		}
		untouched := e.Type == manifest.File && e.Size == c.Start.Size && e.Mtime == c.Start.Mtime && c.Start.Same(c.New)
		if !untouched && e.Type != manifest.Special && !was.IsObjectFile(c.Path) {
			entries = append(entries, e)
		}
	}
	return entries, nil
}
