package swap

import (
	"slices"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// A side picks one version of a step.
type side func(*Step) manifest.Node

func before(s *Step) manifest.Node { return s.Before }
func after(s *Step) manifest.Node  { return s.After }

// is reports whether path has one version of a step. It compares modes only
// where nothing else tells the versions apart, as some filesystems ignore them.
func (j *Journal) is(path string, s *Step, version side) (bool, error) {
	want := version(s)
	found, err := manifest.Stat(j.root, path)
	switch {
	case err != nil || found.Type != want.Type || found.Target != want.Target || found.Size != want.Size:
		return false, err
	case found.Type != manifest.File:
		return true, nil
	case found.Mode != want.Mode && s.Before.Digest == s.After.Digest:
		return false, nil
	case want.Is(manifest.Unread):
		return found.Mtime == want.Mtime, nil
	}
	digest, known := j.hashed[found.Stamp]
	if !known {
		if err := found.Read(j.root, nil); err != nil {
			return false, err
		}
		digest, j.hashed[found.Stamp] = found.Digest, found.Digest
	}
	return digest == want.Digest, nil
}

// differs returns the first path at which what lies at top is not one version of a group, or "".
func (j *Journal) differs(g group, top string, version side) (string, error) {
	for i := range g.steps {
		s := &g.steps[i]
		if same, err := j.is(g.at(top, s), s, version); err != nil || !same {
			return s.Path, err
		}
		if !version(s).IsDir() {
			continue
		}
		names, err := j.root.Names(g.at(top, s))
		if err != nil {
			return s.Path, err
		}
		for _, name := range names {
			if path := fstree.Join(s.Path, name); g.find(path) == nil && !j.isLock(path) {
				return path, nil
			}
		}
	}
	return "", nil
}

func (j *Journal) isLock(path string) bool { return slices.Contains(j.Locks, path) }

func (g group) find(path string) *Step {
	if i, found := slices.BinarySearchFunc(g.steps, path, func(s Step, path string) int { return fstree.Compare(s.Path, path) }); found {
		return &g.steps[i]
	}
	return nil
}

func (j *Journal) matches(g group, top string, version side) (bool, error) {
	path, err := j.differs(g, top, version)
	return path == "" && err == nil, err
}

// keepStrangers copies to KeepIn each file and link at or below at that is neither
// version of a step. It is something that the user wrote. Path is its name in the workspace.
func (j *Journal) keepStrangers(g group, at, path string) error {
	found, err := manifest.Stat(j.root, at)
	if err != nil || !found.Exists() || found.Type == manifest.Special || found.Target == j.lockTarget() {
		return err
	}
	if found.IsDir() {
		names, err := j.root.Names(at)
		for _, name := range names {
			if err == nil {
				err = j.keepStrangers(g, fstree.Join(at, name), fstree.Join(path, name))
			}
		}
		return err
	}
	if s := g.find(path); s != nil {
		for _, version := range []side{before, after} {
			if same, err := j.is(at, s, version); same || err != nil {
				return err
			}
		}
	}
	return j.keep(path, ".later", func(kept *fstree.Root, to string) error {
		if found.Type == manifest.Link {
			return kept.Symlink(found.Target, to)
		}
		return fstree.CopyFile(kept, to, j.root, at, found.Mode|0o400)
	})
}
