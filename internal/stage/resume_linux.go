package stage

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// Resume readies the stage for another mount, adding the held rules in o to its own. An
// overlay then shows the host as it is now, with the staged changes on top.
// A copy is mounted as it was left.
func (s *Stage) Resume(o Options) error {
	if err := s.resume(o); err != nil {
		return fmt.Errorf("resume the stage: %w", err)
	}
	return nil
}

func (s *Stage) resume(o Options) error {
	if err := errors.Join(s.writable(), s.checkResumable(o)); err != nil {
		return err
	}
	rules := len(s.setup.Secrets) + len(s.setup.Hide)
	if err := errors.Join(s.Capture(), s.setRules(o)); err != nil {
		return err
	}
	if s.setup.Trees[0].Method == Overlay || len(s.setup.Secrets)+len(s.setup.Hide) > rules {
		if err := RemoveTree(s.path(surveyFile)); err != nil {
			return err
		}
	}
	hosts, err := openRoots(s.hostDirs())
	if err != nil {
		return err
	}
	defer hosts.close()
	start, err := fileTime(s.lock)
	if err != nil {
		return err
	}
	if err := s.catchUpIndexes(); err != nil {
		return err
	}
	// The manifest goes first: until the round changes, it alone says what is staged.
	if err := s.forgetSuperseded(hosts); err != nil {
		return err
	}
	for i, t := range s.setup.Trees {
		if t.Method == Overlay {
			if err := s.trimUpper(i, hosts[i]); err != nil {
				return err
			}
			s.setup.Trees[i].Start = start
		}
	}
	if _, err := s.begin(); err != nil {
		return err
	}
	return writeRecord(s.path(setupFile), &s.setup, true)
}

func (s *Stage) checkResumable(o Options) error {
	if dir, _ := realDir(o.Workspace); o.Workspace != "" && dir != s.setup.Workspace {
		return fmt.Errorf("it belongs to the workspace %q", s.setup.Workspace)
	}
	for _, t := range s.setup.Trees {
		if t.Method == Overlay && o.Copy {
			return errors.New("it is an overlay and cannot become a copy; apply it and start a new run")
		}
	}
	return nil
}

// forgetSuperseded drops applied changes that the user has edited since, which would otherwise hide those edits.
func (s *Stage) forgetSuperseded(hosts roots) error {
	next := *s.manifest
	next.Entries = nil
	p, err := s.newPlanner(&Plan{})
	if err != nil {
		return err
	}
	defer p.close()
	for _, e := range s.manifest.Entries {
		// The run stays on its own line of work until the user has merged that.
		if !e.pending() && s.setup.Trees[e.At.Tree].Method == Overlay && p.current(e) == e {
			now, err := s.observe(hosts, e)
			if err != nil {
				return err
			}
			if !now.same(e.New) {
				continue
			}
		}
		next.Entries = append(next.Entries, e)
	}
	if err := s.keepApplied(next.Entries); err != nil {
		return err
	}
	kept := byPlace(next.Entries)
	next.Refs = slices.DeleteFunc(slices.Clone(next.Refs), func(r refMove) bool {
		host := hosts[r.Repo.Tree]
		at := r.Repo.join(r.Update.Name)
		return r.Host == r.Update.New && kept[at] == nil && (host.Exists(at.Rel) || kept[r.Repo.join("packed-refs")] == nil)
	})
	s.manifest = &next
	return writeRecord(s.path(manifestFile), &next, true)
}

// trimmer cuts an upper layer down to the manifest. Whatever else is in it, an
// identical copy or an opaque folder, would hide the user's later edits.
type trimmer struct {
	host, upper *fstree.Root
	entries     map[string]*entry
	above       map[string]bool     // folders with entries below them
	deleted     map[string][]string // by folder
}

func (s *Stage) trimUpper(tree int, host *fstree.Root) error {
	upper, err := fstree.Open(s.stagedDir(tree), fstree.Write)
	if err != nil {
		return err
	}
	defer upper.Close()
	t := trimmer{host, upper, map[string]*entry{}, map[string]bool{}, map[string][]string{}}
	for _, e := range s.manifest.Entries {
		if e.At.Tree != tree {
			continue
		}
		t.entries[e.At.Rel] = e
		dir := fstree.Parent(e.At.Rel)
		if !e.New.exists() && e.pending() {
			t.deleted[dir] = append(t.deleted[dir], e.At.Rel)
		}
		for ; dir != "" && !t.above[dir]; dir = fstree.Parent(dir) {
			t.above[dir] = true
		}
	}
	if err := t.folder(""); err != nil {
		return err
	}
	// Capture has synced what matters, which is what the volatile marker asks about.
	return RemoveTree(filepath.Join(s.treeDir(tree), "work", "work"))
}

func (t *trimmer) folder(rel string) error {
	inside, err := t.upper.List(rel)
	if err != nil {
		return err
	}
	for _, child := range inside {
		if err := t.child(fstree.Join(rel, child.Name), child.Dir); err != nil {
			return err
		}
	}
	for _, gone := range t.deleted[rel] {
		if t.host.Exists(gone) {
			err := t.upper.Do("mark as deleted", gone, func(dir int, name string) error { return unix.Mknodat(dir, name, unix.S_IFCHR, 0) })
			if err != nil {
				return err
			}
		}
	}
	fd, err := t.upper.OpenDir(rel)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := unix.Fremovexattr(fd, opaqueAttr); !errors.Is(err, unix.ENODATA) {
		return t.upper.Fail("clear attributes of", rel, err)
	}
	return nil
}

func (t *trimmer) child(rel string, dir bool) error {
	e := t.entries[rel]
	switch {
	case e != nil && e.New.isDir():
		return t.folder(rel)
	case e != nil && e.New.exists():
		return nil
	case e != nil || !dir || !t.above[rel]:
		return t.upper.RemoveAll(rel)
	}
	if err := t.folder(rel); err != nil {
		return err
	}
	host, err := statNode(t.host, rel)
	if err != nil || !host.isDir() {
		return err
	}
	return t.upper.Chmod(rel, host.perm())
}
