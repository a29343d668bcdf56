package apply

import (
	"fmt"
	"maps"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// A Target is the user's side of a comparison: the workspace as it is, or as a new snapshot has it.
type Target struct {
	Stage *stage.Stage
	Root  *fstree.Root
	Later *stage.Changeset // the new snapshot, or nil

	Refs  map[string]gitstate.Facts // by git directory, as they were first found
	index map[string]gitstate.Facts
}

// OpenTarget opens a stage's workspace. The caller closes its Root.
func OpenTarget(s *stage.Stage) (Target, error) {
	root, err := s.Project.Host.Open(fstree.Read)
	return Target{Stage: s, Root: root, Refs: map[string]gitstate.Facts{}, index: map[string]gitstate.Facts{}}, err
}

func (t *Target) inSnapshot(path string) bool { return t.Later != nil && t.Later.PartOf(path) == "" }

// Observe returns what is at a path, with a file's content stored. If like was never read, nor is this.
func (t *Target) Observe(path string, like stage.Node) (stage.Node, error) {
	if t.inSnapshot(path) && !like.Is(manifest.Unread) {
		return t.Later.Files.Node(path), nil
	}
	e, err := manifest.Stat(t.Root, path)
	e.Group = 0
	if err != nil || like.Is(manifest.Unread) || t.Stage.IsHidden(path) {
		return stage.WithCtime(e), err
	}
	if err := e.Read(t.Root, t.Stage.Project.Store); err != nil && !fstree.Absent(err) {
		return stage.Node{}, err
	}
	return e.Node, nil
}

// holds reports whether the unread file at a path has want's content.
// If want was never read either, that is known only once an apply has kept it, as before an undo.
func (t *Target) holds(path string, found, want stage.Node) bool {
	if found.Is(manifest.Unread) && found.Size == want.Size && want.Type == manifest.File && want.Flags&^manifest.Partial == manifest.Unread {
		if digest, err := t.Stage.Project.Store.DigestOfKept(want.Digest); err == nil {
			want.Digest, want.Flags = digest, 0
		}
	}
	if !found.Is(manifest.Unread) || !want.Readable() || found.Size != want.Size || found.Mode != want.Mode {
		return false
	}
	e := manifest.Entry{Path: path, Node: found}
	return e.Read(t.Root, nil) == nil && e.Same(want)
}

// Exists reports whether the user has anything at a path.
func (t *Target) Exists(path string) bool {
	if t.inSnapshot(path) {
		return t.Later.Files.Find(path) != nil
	}
	return t.Root.Exists(path)
}

// Names lists what the user has in a folder.
func (t *Target) Names(dir string) ([]string, error) {
	if t.inSnapshot(dir) {
		return t.Later.Files.Names(dir), nil
	}
	return t.Root.Names(dir)
}

func (t *Target) gitDir(dir string) gitstate.Dir {
	if t.inSnapshot(dir) {
		return t.Later.StartDir(dir)
	}
	return stage.DiskDir{Root: t.Root, Dir: dir}
}

// ReadRefs returns a repository's refs as the plan first found them.
func (t *Target) ReadRefs(r *stage.Repo) (gitstate.Facts, error) {
	if refs := t.Refs[r.GitDir]; refs != nil {
		return refs, nil
	}
	refs, _, err := gitstate.ReadRefs(t.gitDir(r.GitDir), r.Format)
	if err != nil {
		return nil, fmt.Errorf("read the refs in %s: %w", t.Stage.Show(r.GitDir), err)
	}
	t.Refs[r.GitDir] = gitstate.Facts{}
	maps.Copy(t.Refs[r.GitDir], refs)
	return t.Refs[r.GitDir], nil
}

// Fact returns the value of one fact in the user's repository.
func (t *Target) Fact(r *stage.Repo, key string) (string, error) {
	if !stage.IsIndexKey(key) {
		refs, err := t.ReadRefs(r)
		return refs[key], err
	}
	if t.index[r.GitDir] == nil {
		index, err := gitstate.ReadIndex(t.gitDir(r.GitDir), r.Format)
		if err != nil {
			return "", fmt.Errorf("read the index in %s: %w", t.Stage.Show(r.GitDir), err)
		}
		t.index[r.GitDir] = gitstate.Facts{}
		maps.Copy(t.index[r.GitDir], index)
	}
	return t.index[r.GitDir][key], nil
}

// Head needs the refs to have been read.
func (t *Target) Head(r *stage.Repo) stage.HeadState {
	return stage.HeadOf(t.Refs[r.GitDir][stage.KeyHead], func(name string) string { return t.Refs[r.Common][name] })
}
