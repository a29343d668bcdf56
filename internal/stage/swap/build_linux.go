package swap

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// A builder makes the new versions under temporary names beside their places.
type builder struct {
	*Journal
	linkFrom *fstree.Root
	first    map[linkGroup]string // the first name built of each file with several
	owners   map[string][2]uint32 // of the folders built in
}

type linkGroup struct {
	group  uint64
	digest content.Digest
	mode   uint32
}

func (j *Journal) build(progress func(manifest.Progress)) (err error) {
	b := builder{Journal: j, first: map[linkGroup]string{}, owners: map[string][2]uint32{}}
	b.linkFrom, err = j.Host.Open(fstree.Read)
	if err != nil {
		return err
	}
	defer b.linkFrom.Close()
	meter := manifest.NewMeter(progress, "writing the changes", len(j.Steps))
	defer meter.End()
	var built []string
	for _, g := range j.groups {
		for i := range g.steps {
			s := &g.steps[i]
			meter.Count(s.After.Size)
			if !s.After.Exists() {
				continue
			}
			path := g.at(j.temp(g, spare), s)
			if err := b.make(path, s); err != nil {
				return fmt.Errorf("write %q: %w", j.Host.Show(s.Path), err)
			}
			built = append(built, path)
			reached()
		}
		for _, s := range slices.Backward(g.steps) { // last, since a folder may be read-only
			if s.After.IsDir() {
				if err := j.chmodFolder(g.at(j.temp(g, spare), &s), s.After.Mode); err != nil {
					return err
				}
			}
		}
	}
	return j.root.Sync(built)
}

func (b *builder) make(path string, s *Step) error {
	if n := s.After; n.Group != 0 {
		key := linkGroup{n.Group, n.Digest, n.Mode}
		if first, ok := b.first[key]; ok {
			err := b.root.Link(b.linkFrom, first, path)
			b.linkFrom.Leave()
			if err == nil {
				return nil
			}
		}
		b.first[key] = path
	}
	attrs := s.Gets
	if attrs == nil && s.Before.Type == s.After.Type {
		attrs = s.Had
	}
	if err := b.create(path, s.After, attrs); err != nil || attrs != nil {
		return err
	}
	// Who owns the run's file means nothing here, so it takes its folder's.
	dir := fstree.Parent(path)
	owner, known := b.owners[dir]
	if !known {
		st, err := b.root.Lstat(dir)
		if err != nil {
			return err
		}
		owner = [2]uint32{st.Uid, st.Gid}
		b.owners[dir] = owner
	}
	return b.root.Chown(path, owner[0], owner[1])
}

// create leaves a folder open to its owner.
func (j *Journal) create(path string, n manifest.Node, attrs *fstree.Attrs) (err error) {
	mode := n.Mode
	if attrs != nil {
		n.Mode |= 0o600 // or its attributes could not be set
	}
	if n.IsDir() {
		err = j.root.Mkdir(path)
	} else {
		err = manifest.Create(j.root, path, n, j.store, true)
	}
	if err == nil && attrs != nil {
		err = j.root.SetAttrs(path, *attrs)
	}
	switch {
	case err != nil || attrs == nil || n.Type == manifest.Link:
		return err
	case n.IsDir():
		return j.chmodFolder(path, 0o700)
	}
	return j.root.Chmod(path, mode) // after the ACL, which sets a mode of its own
}

// keepOverridden copies what is taken from the user to a folder that outlives the stage.
func (j *Journal) keepOverridden() error {
	overridden := slices.DeleteFunc(slices.Clone(j.Steps), func(s Step) bool { return !s.Keep })
	for _, s := range slices.Concat(overridden, j.Displaced) {
		if err := j.keepBefore(&s); err != nil {
			return fmt.Errorf("keep your version of %q: %w", j.Host.Show(s.Path), err)
		}
	}
	return nil
}

func (j *Journal) keepBefore(s *Step) error {
	if s.Before.Type != manifest.File && s.Before.Type != manifest.Link {
		return nil
	}
	n := s.Before
	n.Mode |= 0o400
	return j.keep(s.Path, "", func(kept *fstree.Root, to string) error { return manifest.Create(kept, to, n, j.store, true) })
}

// keep has write make a file in KeepIn, under its path in the workspace, and makes that durable.
func (j *Journal) keep(path, suffix string, write func(kept *fstree.Root, to string) error) error {
	if err := os.MkdirAll(j.KeepIn, 0o700); err != nil {
		return err
	}
	kept, err := fstree.Open(j.KeepIn, fstree.Read)
	if err != nil {
		return err
	}
	defer kept.Close()
	to := strings.Replace(path, fstree.Graft, ".git-1", 1)
	if kept.Exists(to) {
		to += suffix
	}
	if err := kept.MkdirAll(fstree.Parent(to), 0o700); err != nil {
		return err
	}
	if err := kept.RemoveAll(to); err != nil { // left by a recovery that was itself cut off
		return err
	}
	if err := write(kept, to); err != nil {
		return err
	}
	made := []string{to}
	for dir := fstree.Parent(to); dir != ""; dir = fstree.Parent(dir) {
		made = append(made, dir)
	}
	if err := kept.Sync(made); err != nil {
		return err
	}
	j.result.Kept = append(j.result.Kept, path)
	run := filepath.Dir(j.KeepIn)
	return hostfs.Sync(run, filepath.Dir(run), filepath.Dir(filepath.Dir(run)))
}

// followRenames gives each new path the owner and attributes of the removed one that it
// was renamed from. Without its ACL, a file's mode would open it to its whole group.
func (j *Journal) followRenames() {
	type key struct {
		digest content.Digest
		name   string
	}
	removed, sources, matters := map[string]*Step{}, map[key]*Step{}, false
	for i := range j.Steps {
		if s := &j.Steps[i]; s.Had != nil && !s.After.Exists() {
			removed[s.Path] = s
			matters = matters || len(s.Had.Extended) > 0 || int(s.Had.UID) != os.Geteuid() || int(s.Had.GID) != os.Getegid()
			if s.Before.Readable() {
				sources[key{s.Before.Digest, path.Base(s.Path)}], sources[key{digest: s.Before.Digest}] = s, s
			}
		}
	}
	if !matters {
		return
	}
	// A file is known by its content, a folder by its files, and what was edited too by its name in that folder.
	from := map[string]string{}
	for _, s := range j.Steps {
		source := sources[key{s.After.Digest, path.Base(s.Path)}]
		if source == nil && s.After.Size > 0 {
			source = sources[key{digest: s.After.Digest}]
		}
		if source == nil || s.Before.Exists() {
			continue
		}
		for to, old := s.Path, source.Path; removed[old] != nil && to != "" && from[to] == ""; to, old = fstree.Parent(to), fstree.Parent(old) {
			from[to] = old
		}
	}
	for i := range j.Steps {
		s := &j.Steps[i]
		if dir, name := fstree.Split(s.Path); from[s.Path] == "" && from[dir] != "" {
			from[s.Path] = fstree.Join(from[dir], name)
		}
		if source := removed[from[s.Path]]; source != nil && s.Gets == nil && !s.Before.Exists() && source.Before.Type == s.After.Type {
			s.Gets = source.Had
		}
	}
}
