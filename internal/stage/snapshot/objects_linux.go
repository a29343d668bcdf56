package snapshot

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/record"
)

// A linkSet is a folder of hard links to git's objects, at the paths that they
// have in the workspace. It only grows, so the user's git gc takes nothing from
// a run. Once the user's git has removed something, later runs get a new set.
type linkSet struct {
	Name    string
	Folders map[string]linkedFolder

	host, links *fstree.Root
	changed     bool
	outgrown    bool // it has what the workspace no longer does
}

type linkedFolder struct {
	Stamp   manifest.Stamp // zero if it cannot be trusted
	Folders []string
}

const latestLinks = "latest"

// Linked returns where a set of links lies.
func (p *Project) Linked(set string) fstree.Forest { return p.Host.CopyIn(p.path(objectsDir, set)) }

// linkObjects returns "" if there are no such parts, or if they cannot be linked, as from another filesystem.
func (p *Project) linkObjects(host *fstree.Root, parts []string, o Options) (string, error) {
	if len(parts) == 0 || o.Parts != nil && o.Objects == "" {
		return o.Objects, nil
	}
	set := new(linkSet)
	if record.Read(p.path(objectsDir, latestLinks), set) != nil {
		set = new(linkSet)
	}
	latest := set.Name
	if o.Objects != "" && o.Objects != latest {
		set = &linkSet{Name: o.Objects}
	}
	err := p.addLinks(set, host, parts)
	if err == nil && set.outgrown && o.Objects == "" {
		set = new(linkSet)
		err = p.addLinks(set, host, parts)
	}
	switch {
	case errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EPERM) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EMLINK):
		if set.Name != latest && o.Objects == "" {
			return "", fstree.RemoveTree(p.path(objectsDir, set.Name))
		}
		return o.Objects, nil
	case err != nil:
		return "", fmt.Errorf("link git's objects: %w", err)
	case set.changed && !set.outgrown && (o.Objects == "" || o.Objects == latest):
		err = record.Write(p.path(objectsDir, latestLinks), set, false)
	}
	return set.Name, err
}

func (p *Project) addLinks(set *linkSet, host *fstree.Root, parts []string) (err error) {
	if set.Name == "" {
		set.Name = strings.ToLower(rand.Text()[:12])
	}
	if set.Folders == nil {
		set.Folders = map[string]linkedFolder{}
	}
	for _, dir := range p.Linked(set.Name).Dirs() {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	if set.links, err = p.Linked(set.Name).Open(0); err != nil {
		return err
	}
	defer set.links.Close()
	set.host = host
	for _, part := range parts {
		if err := set.folder(part, Now()); err != nil {
			return err
		}
	}
	return nil
}

// folder goes in order, so loose objects come before "pack", which is where git moves them.
func (s *linkSet) folder(dir string, now int64) error {
	st, err := s.host.Lstat(dir)
	if err != nil {
		return err
	}
	known, stamp := s.Folders[dir], manifest.StampOf(&st)
	if known.Stamp != stamp || st.Mode == 0 {
		if known.Folders, err = s.linkFiles(dir); err != nil {
			return err
		}
		known.Stamp = stamp
		if unsure(stamp, now) {
			known.Stamp = manifest.Stamp{}
		}
		s.Folders[dir], s.changed = known, true
	}
	for _, name := range known.Folders {
		if err := s.folder(fstree.Join(dir, name), now); err != nil {
			return err
		}
	}
	return nil
}

func (s *linkSet) linkFiles(dir string) (folders []string, err error) {
	if err := s.links.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	linked, err := s.links.Names(dir)
	if err != nil {
		return nil, err
	}
	entries, err := s.host.List(dir)
	if err != nil {
		return nil, err
	}
	still := 0
	for _, e := range entries {
		path := fstree.Join(dir, e.Name)
		_, has := slices.BinarySearch(linked, e.Name)
		if has {
			still++
		}
		switch {
		case e.Dir:
			folders = append(folders, e.Name)
		case has:
			s.outgrown = s.outgrown || s.replaced(path)
		case strings.HasPrefix(e.Name, "tmp_") || strings.HasPrefix(e.Name, ".tmp") || strings.HasSuffix(e.Name, ".lock"):
		default:
			if err := s.links.Link(s.host, path, path); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
		}
	}
	s.outgrown = s.outgrown || still < len(linked)
	return folders, nil
}

// replaced looks at the few files that are not named by their content, such as info/alternates.
func (s *linkSet) replaced(path string) bool {
	const shortestID = 38
	if _, name := fstree.Split(path); len(name) >= shortestID {
		return false
	}
	now, _ := s.host.Lstat(path)
	was, _ := s.links.Lstat(path)
	return now.Ino != was.Ino
}
