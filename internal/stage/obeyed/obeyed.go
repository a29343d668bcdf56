// Package obeyed finds the files that the host's tools would run or obey
// because their settings name them, such as a folder of git hooks. It also
// compares the hooks that are set inside a file such as package.json.
//
// It reads settings and runs nothing. It assumes that the user's tools start
// with the environment of this process. It finds a program that a setting
// names, but not what that program goes on to load, nor a path that only a
// running shell could work out.
package obeyed

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
)

// A Path is a file, or a folder with all below it. It may lie outside the workspace or not exist.
type Path struct {
	Path string // absolute, but not cleaned, and with its links unresolved
	Why  string
}

// A Repo is a git repository. Its paths are absolute, and WorkTree is "" for a bare one.
type Repo struct{ WorkTree, GitDir, CommonDir string }

// IsSettings reports whether Find wants to hear of a file, given its path from the workspace.
func IsSettings(rel string) bool {
	t, _ := toolFor(rel)
	return t != nil
}

// Find returns the paths that settings name. It reads those of the repositories,
// the given files of the workspace, and those of the folders above it, the user,
// the system and the environment. It never returns the workspace or a folder above it.
func Find(workspace string, repos []Repo, settings []string) []Path {
	f := &finder{workspace: workspace, found: map[string]bool{}, visited: map[visit]bool{}}
	if len(repos) == 0 {
		repos = []Repo{{WorkTree: workspace}} // the user's settings apply as soon as it becomes one
	}
	for _, repo := range repos {
		f.readGit(repo)
	}
	for _, rel := range settings {
		t, dir := toolFor(rel)
		if t != nil {
			f.readFile(t, workspace+"/"+rel, filepath.Join(workspace, dir), 0)
		}
	}
	for _, t := range tools {
		f.readAbove(t)
		f.readUser(t)
	}
	f.readVariables()
	return f.paths
}

// A finder collects the results of one call of Find.
type finder struct {
	workspace string
	paths     []Path
	found     map[string]bool
	visited   map[visit]bool
	includes  int // how many files were read because another named them
}

// A visit is one reading of a file, whose relative paths start at base.
type visit struct {
	tool       *tool
	file, base string
}

func (f *finder) add(path, why string) {
	if !filepath.IsAbs(path) || strings.Contains(path, "\x00") || f.found[path] || contains(path, f.workspace) {
		return
	}
	f.found[path] = true
	f.paths = append(f.paths, Path{path, why})
}

// addFile is add for a setting that must name a file, and so says nothing of a folder.
func (f *finder) addFile(path, why string) {
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		f.add(path, why)
	}
}

// contains reports whether dir leads to the folder inner or to one above it.
func contains(dir, inner string) bool {
	info, err := os.Stat(dir)
	if err != nil {
		return hostfs.Within(inner, filepath.Clean(dir))
	}
	if !info.IsDir() {
		return false
	}
	return hostfs.Within(hostfs.Resolved(inner), hostfs.Resolved(dir))
}
