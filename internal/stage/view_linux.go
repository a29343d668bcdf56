package stage

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/held"
)

// A ViewTree is a copy, in Dir, of what Host would be after an apply.
type ViewTree struct{ Host, Dir string }

// View builds in dir what each tree would be once p was applied. It shares no
// file with the host or the stage, and hidden files are empty in it.
func (s *Stage) View(p *Plan, dir string) (trees []ViewTree, err error) {
	moves, err := s.movesOf(p)
	if err != nil {
		return nil, err
	}
	rules, err := held.New(nil, s.setup.Hide)
	if err != nil {
		return nil, err
	}
	var dirs []string
	for i, host := range s.hostDirs() {
		tree := ViewTree{Host: host, Dir: filepath.Join(dir, strconv.Itoa(i))}
		if _, err := copyFolder(host, tree.Dir, func(rel string) bool { return i == 0 && rules.Hidden(rel) }, s.progress); err != nil {
			return nil, err
		}
		trees, dirs = append(trees, tree), append(dirs, tree.Dir)
	}
	return trees, s.replay(moves, dirs)
}

func (s *Stage) movesOf(p *Plan) ([]*move, error) {
	now, moves, err := s.plan(p.selection, false)
	if err == nil && now.plan.Digest != p.Digest {
		err = ErrStalePlan
	}
	return moves, err
}

// CopyTree copies a folder to dir, which must not exist.
func CopyTree(from, dir string) error {
	_, err := copyFolder(from, dir, func(string) bool { return false }, nil)
	return err
}

func (s *Stage) replay(moves []*move, dirs []string) error {
	var views roots
	defer func() { views.close() }()
	for _, dir := range dirs {
		view, err := fstree.Open(dir, fstree.Write)
		if err != nil {
			return err
		}
		views = append(views, view)
	}
	staged, err := openRoots(s.stagedDirs())
	if err != nil {
		return err
	}
	defer staged.close()
	moves = slices.DeleteFunc(moves, func(m *move) bool { return m.skip && !m.shown })
	for _, m := range moves {
		if err := replayOne(m, views[m.entry.At.Tree], staged[m.entry.At.Tree]); err != nil {
			return fmt.Errorf("build the view of %s: %w", s.display(m.entry.At), err)
		}
	}
	for _, m := range slices.Backward(moves) { // last, since a folder may be read-only
		if m.to.isDir() {
			err = errors.Join(err, views[m.entry.At.Tree].Chmod(m.entry.At.Rel, m.to.perm()))
		}
	}
	return err
}

func replayOne(m *move, view, staged *fstree.Root) error {
	rel := m.entry.At.Rel
	there, err := statNode(view, rel)
	if err != nil || there.isDir() && m.to.isDir() {
		return err
	}
	if there.exists() {
		if err := view.RemoveAll(rel); err != nil {
			return err
		}
	}
	if m.shown && m.to.exists() { // the user may have removed its folder
		if err := makeFolders(view, fstree.Parent(rel)); err != nil {
			return err
		}
	}
	switch m.to.Type {
	case typeDir:
		return view.Mkdir(rel)
	case typeLink:
		return view.Symlink(m.to.Target, rel)
	case typeFile:
		if m.merged {
			return writeFile(view, rel, m.lines, m.to.perm())
		}
		return copyChecked(view, rel, staged, rel, m.to)
	}
	return nil
}

// copyChecked copies a file, and fails unless its bytes are those that want records.
func copyChecked(dst *fstree.Root, to string, src *fstree.Root, from string, want node) error {
	in, err := src.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := dst.Create(to)
	if err != nil {
		return err
	}
	digest, err := fstree.Digest(out, in, want.Size)
	if err == nil && digest != want.Digest {
		err = ErrStalePlan
	}
	if err = errors.Join(err, unix.Fchmod(int(out.Fd()), want.perm()), out.Close()); err != nil || want.Mtime == 0 {
		return err
	}
	return dst.SetMtime(to, want.Mtime)
}

// CopyOut copies rel, a file or folder of the tree from, into the folder dir under its own name.
func CopyOut(from, rel, dir string) error {
	parent, name := fstree.Split(rel)
	rs, err := openRoots([]string{filepath.Join(from, parent), dir, dir})
	if err != nil {
		return err
	}
	defer rs.close()
	c := copier{host: rs[0], dst: rs[1], linkFrom: rs[2], first: map[inode]string{}, baseline: baseline{}, blank: func(string) bool { return false }}
	return c.one(name, 1)
}
