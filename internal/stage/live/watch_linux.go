// Package live serves a workspace that a run writes directly, with no stage in between.
//
// It finds the paths to protect and the credentials to cover. It can stop nothing that the run
// makes anew, and only reports that afterwards.
package live

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/protected"
)

// A Watch knows the protected paths of a workspace that is written directly.
type Watch struct {
	workspace string
	rules     *protected.Rules
	before    map[string]manifest.Entry
	// Guarded lists the topmost protected paths that exist, apart from those in
	// installed packages, which a run must be able to remove.
	Guarded []string
}

// obeyedByGit are the names in a git directory that make git run or trust something.
var obeyedByGit = []string{"config", "config.worktree", "commondir", "gitdir", "hooks", "info"}

// NewWatch reads every folder of the workspace once.
func NewWatch(workspace string, rules *protected.Rules) (*Watch, error) {
	w := &Watch{workspace: workspace, rules: rules, before: map[string]manifest.Entry{}}
	guarded := ""
	return w, w.walk(func(rel, _ string, n manifest.Entry, installed bool) {
		w.before[rel] = n
		if !installed && n.Type != manifest.Link && (guarded == "" || !fstree.Within(rel, guarded)) {
			w.Guarded, guarded = append(w.Guarded, rel), rel
		}
	})
}

// Changes lists the protected files and links that were made or changed since. The workload must have ended.
func (w *Watch) Changes() (changes []stage.Change, err error) {
	err = w.walk(func(rel, why string, n manifest.Entry, _ bool) {
		was := w.before[rel]
		if n.IsDir() || strings.HasSuffix(rel, ".sample") || was.Stamp == n.Stamp {
			return
		}
		change := stage.Change{Path: rel, Kind: stage.Added, Held: true, Reason: why, Size: n.Size}
		if was.Exists() {
			change.Kind = stage.Modified
		}
		changes = append(changes, change)
	})
	return changes, err
}

type visitor func(rel, why string, n manifest.Entry, installed bool)

func (w *Watch) walk(visit visitor) error {
	root, err := fstree.Open(w.workspace, fstree.Read)
	if err != nil {
		return err
	}
	defer root.Close()
	return w.folder(root, "", "", false, 1, visit)
}

// folder is told why all that is in it is protected, if it is.
func (w *Watch) folder(root *fstree.Root, dir, inherited string, installed bool, depth int, visit visitor) error {
	entries, err := root.List(dir)
	if errors.Is(err, fs.ErrPermission) || fstree.Absent(err) || depth > stage.MaxDepth {
		return nil
	}
	has := func(name string) bool {
		return slices.ContainsFunc(entries, func(e fstree.Entry) bool { return e.Name == name })
	}
	isGit := has("HEAD") && (has("objects") || has("commondir"))
	installed = installed || has("pyvenv.cfg") && dir != ""
	for _, e := range entries {
		rel, why := fstree.Join(dir, e.Name), inherited
		switch {
		case err != nil:
			return err
		case why != "":
		case isGit && slices.Contains(obeyedByGit, e.Name), stage.IsDotGit(e.Name) && !e.Dir:
			why = "git obeys it"
		case isGit && e.Name == "objects":
			err = w.folder(root, fstree.Join(rel, "info"), "git obeys it", true, depth+2, onlyAlternates(visit))
			continue
		case isGit && e.Name != "modules" && e.Name != "worktrees":
			continue
		case e.Dir:
			why = w.rules.FolderReason(rel)
		default:
			why = w.rules.Reason(rel, e.Link)
		}
		if why != "" {
			var n manifest.Entry
			n, err = manifest.Stat(root, rel)
			if n.Exists() {
				visit(rel, why, n, installed)
			}
		}
		if e.Dir && err == nil {
			err = w.folder(root, rel, why, installed || e.Name == "node_modules", depth+1, visit)
		}
	}
	if os.IsPermission(err) {
		return nil
	}
	return err
}

func onlyAlternates(visit visitor) visitor {
	return func(rel, why string, n manifest.Entry, installed bool) {
		if _, name := fstree.Split(rel); name == "alternates" {
			visit(rel, why, n, installed)
		}
	}
}
