package stage

import (
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// A target is the user's side of a comparison: the workspace as it is, or as a new snapshot has it.
type target struct {
	stage *Stage
	root  *fstree.Root
	later *work // the new snapshot, or nil
}

func (t target) inSnapshot(path string) bool { return t.later != nil && t.later.partOf(path) == "" }

// observe returns what is at a path, with a file's content stored. If like was never read, nor is this.
func (t target) observe(path string, like node) (node, error) {
	if t.inSnapshot(path) && !like.Is(manifest.Unread) {
		return t.later.files.Node(path), nil
	}
	e, err := manifest.Stat(t.root, path)
	e.Group = 0
	if err != nil || like.Is(manifest.Unread) || t.stage.isHidden(path) {
		return withCtime(e), err
	}
	if err := e.Read(t.root, t.stage.project.Store); err != nil && !fstree.Absent(err) {
		return node{}, err
	}
	return e.Node, nil
}

// holds reports whether the unread file at a path has want's content.
// If want was never read either, that is known only once an apply has kept it, as before an undo.
func (t target) holds(path string, found, want node) bool {
	if found.Is(manifest.Unread) && found.Size == want.Size && want.Type == manifest.File && want.Flags&^manifest.Partial == manifest.Unread {
		if digest, err := t.stage.project.Store.DigestOfKept(want.Digest); err == nil {
			want.Digest, want.Flags = digest, 0
		}
	}
	if !found.Is(manifest.Unread) || !want.Readable() || found.Size != want.Size || found.Mode != want.Mode {
		return false
	}
	e := manifest.Entry{Path: path, Node: found}
	return e.Read(t.root, nil) == nil && e.Same(want)
}

func (t target) exists(path string) bool {
	if t.inSnapshot(path) {
		return t.later.files.Find(path) != nil
	}
	return t.root.Exists(path)
}

func (t target) names(dir string) ([]string, error) {
	if t.inSnapshot(dir) {
		return t.later.files.Names(dir), nil
	}
	return t.root.Names(dir)
}

func (t target) gitDir(dir string) gitdata.Dir {
	if t.inSnapshot(dir) {
		return t.later.startDir(dir)
	}
	return diskDir{t.root, dir}
}
