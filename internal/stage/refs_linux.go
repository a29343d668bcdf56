package stage

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// historyBudget bounds the bytes inflated to look into one repository's new commits.
const historyBudget = 256 << 20

// refMove is a ref's change of value, whether it is stored loose or packed on either side.
type refMove struct {
	Repo   place
	Update RefUpdate
	Host   string // the value that the host should have now
	Stale  bool   // the user moved it during the run

	Left             bool   // applies have left it as the user has it
	Landed, LandedAt string // the branch that an apply made in its place, and the value it gave that
}

// refValue is the value that a plan found a ref to have.
type refValue struct {
	repo        place
	name, value string
}

func looseRef(r *fstree.Root, rel string) string {
	data, _ := r.ReadFile(rel, maxRefSize)
	if value, ok := gitdata.ParseRef(data); ok {
		return value
	}
	return ""
}

func packedRefs(r *fstree.Root, gitDir string) map[string]string {
	data, _ := r.ReadFile(fstree.Join(gitDir, "packed-refs"), maxPackedRefsSize)
	refs, _ := gitdata.ParsePackedRefs(data)
	return refs
}

func hostRef(r *fstree.Root, gitDir, name string, packed map[string]string) string {
	return cmp.Or(looseRef(r, fstree.Join(gitDir, name)), packed[name])
}

func objectFolder(r *fstree.Root, dir string) gitdata.Folder {
	packs, _ := names(r, fstree.Join(dir, "pack"))
	return gitdata.Folder{Packs: packs, Open: func(name string) (gitdata.Blob, error) {
		f, err := r.Open(fstree.Join(dir, name))
		if err != nil {
			return nil, err
		}
		return gitdata.FileBlob(f), nil
	}}
}

func (c *capture) findRefs() error {
	touched := map[place][]string{}
	for _, e := range c.next.Entries {
		if e.Role == roleRef && (e.Base.isLeaf() || e.New.isLeaf() || e.expected().isLeaf()) {
			touched[e.repo()] = append(touched[e.repo()], fstree.Below(e.At.Rel, e.Repo))
		}
	}
	for _, at := range slices.SortedFunc(maps.Keys(touched), place.compare) {
		moves := c.refMoves(c.repos[at], touched[at])
		c.inspect(c.repos[at], moves)
		c.next.Refs = append(c.next.Refs, moves...)
	}
	return nil
}

// refMoves returns the refs that differ between the host and the stage, given the files that changed.
func (c *capture) refMoves(r *repo, files []string) []refMove {
	host, packedAt := c.hosts[r.at.Tree], r.at.join("packed-refs")
	before := packedRefs(host, r.at.Rel)
	after, _ := gitdata.ParsePackedRefs(c.view(packedAt, maxPackedRefsSize))
	earlier := map[string]refMove{}
	for _, m := range c.previous.Refs {
		if m.Repo == r.at {
			earlier[m.Update.Name] = m
		}
	}
	names := slices.DeleteFunc(files, func(name string) bool { return name == "packed-refs" })
	for _, side := range []map[string]string{before, after} {
		for name := range side {
			if before[name] != after[name] || earlier[name].Update.Name != "" {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	var moves []refMove
	for _, name := range slices.Compact(names) {
		at := r.at.join(name)
		m, known := earlier[name]
		if !known {
			old := hostRef(host, r.at.Rel, name, before)
			m = refMove{Repo: r.at, Host: old, Update: RefUpdate{Repo: c.stage.display(r.at), Name: name, Old: old}}
			// The user's value is in a file that the workload did not write, so no file conflicts.
			m.Stale = c.entries[at] != nil && !c.onHost(at) && before[name] != "" && c.editedOnHost(packedAt)
		}
		loose, _ := gitdata.ParseRef(c.view(at, maxRefSize))
		if c.entries[at] == nil && loose != "" && after[name] != before[name] && c.editedOnHost(at) {
			loose, m.Stale = "", true
		}
		if m.Update.New = cmp.Or(loose, after[name]); m.Update.New != m.Update.Old || m.Update.New != m.Host {
			moves = append(moves, m)
		}
	}
	return moves
}

// inspect finds the held paths in the commits that the host does not have yet.
func (c *capture) inspect(r *repo, moves []refMove) {
	objects := r.common.join("objects").Rel
	folders := []gitdata.Folder{objectFolder(c.hosts[r.at.Tree], objects)}
	for _, dir := range alternates(filepath.Join(c.stage.setup.Trees[r.at.Tree].Host, objects)) {
		if root, err := fstree.Open(dir, 0); err == nil {
			defer root.Close()
			folders = append(folders, objectFolder(root, ""))
		}
	}
	known := gitdata.NewStore(r.format, 0, folders...)
	defer known.Close()
	all := gitdata.NewStore(r.format, historyBudget, append(folders, objectFolder(c.staged[r.at.Tree], objects))...)
	defer all.Close()
	prefix := c.workTree(r)
	history := gitdata.History{Store: all, Known: known.Has, Match: c.heldBelow(prefix)}
	for i := range moves {
		u := &moves[i].Update
		if !gitdata.IsID(u.New) {
			continue
		}
		paths, err := history.Touched(u.New)
		for j := range paths {
			paths[j] = fstree.Join(prefix, paths[j])
		}
		paths = append(paths, u.Held...)
		slices.Sort(paths)
		u.Held = slices.Compact(paths)
		if err != nil {
			u.Incomplete = err.Error()
		}
	}
}

// heldBelow returns a test for the paths of a repository whose work tree is at prefix.
func (c *capture) heldBelow(prefix string) func(path string, link bool) bool {
	return func(path string, link bool) bool {
		return c.rules.Reason(fstree.Join(prefix, path), link) != "" || slices.ContainsFunc(strings.Split(path, "/"), isDotGit)
	}
}

// workTree returns the folder of the workspace that a repository's paths start at.
func (c *capture) workTree(r *repo) string {
	if r.at.Tree == 0 && isDotGit(r.at.Rel) {
		return fstree.Parent(r.at.Rel)
	}
	gitDir := filepath.Join(c.stage.setup.Trees[r.at.Tree].Host, r.at.Rel)
	for _, dir := range gitdata.Setting(c.view(r.at.join("config"), maxConfigSize), "core", "worktree") {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(gitDir, dir)
		}
		if dir = filepath.Clean(dir); inside(dir, c.stage.setup.Workspace) {
			return fstree.Below(dir, c.stage.setup.Workspace)
		}
	}
	return ""
}
