package homes

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/sandbox"
)

// Move shows the private home at another path, with its caches and the files that were made for it.
// What is shown of the host below the old path stays there, under the masks that guard it, and the home gets a link to it.
func Move(root *sandbox.Root, env []string, from, to string) {
	if from == to {
		return
	}
	slices.SortStableFunc(root.Mounts, func(a, b sandbox.Mount) int { return strings.Compare(a.Target, b.Target) })
	below := func(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }
	var kept []string // the outermost of the host's, as mounts are in order
	isKept := func(path string) bool {
		return slices.ContainsFunc(kept, func(dir string) bool { return below(path, dir) })
	}
	var moved []string
	move := func(path string) string {
		if !below(path, from) || isKept(path) {
			return path
		}
		return to + path[len(from):]
	}
	for i, m := range root.Mounts {
		inCache := slices.ContainsFunc(moved, func(dir string) bool { return below(m.Target, dir) })
		switch {
		case !below(m.Target, from) || isKept(m.Target):
		case m.Target == from:
			root.Mounts[i].Target = to
		case m.Access == sandbox.Layered || inCache && m.Source != m.Target:
			moved, root.Mounts[i].Target = append(moved, m.Target), move(m.Target)
		default:
			kept = append(kept, m.Target)
		}
	}
	for i, file := range root.Files {
		root.Files[i].Path = move(file.Path)
	}
	for _, link := range root.Links { // the host's programs may need it where it was
		if at := move(link.Path); at != link.Path {
			target := link.Target
			if !filepath.IsAbs(target) {
				target = filepath.Join(filepath.Dir(link.Path), target)
			}
			root.Links = append(root.Links, sandbox.Link{Path: at, Target: target})
		}
	}
	for _, dir := range kept {
		root.Links = append(root.Links, sandbox.Link{Path: to + dir[len(from):], Target: dir})
	}
	for i, entry := range env {
		if name, value, _ := strings.Cut(entry, "="); !strings.Contains(value, ":") {
			env[i] = name + "=" + move(value)
		}
	}
}
