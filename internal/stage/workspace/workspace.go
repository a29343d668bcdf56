// Package workspace finds a workspace and the git directories that belong to it.
//
// It trusts nothing that those folders say: a git directory elsewhere counts only if it points back.
package workspace

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

const (
	MaxConfigSize = 1 << 20
	maxAlternates = 32
)

// GitLayout says where a workspace's git data lives.
type GitLayout struct {
	Dirs       []string // git directories outside the workspace that a commit needs
	Alternates []string // object directories to show read-only
	GitDir     string   // the workspace's own git directory, or ""
	Refused    string   // why the directory that a .git file names was not accepted
}

// CommonDir returns the git directory that has the workspace's objects and refs, or "".
func (g GitLayout) CommonDir() string {
	if g.GitDir == "" {
		return ""
	}
	return CommonDir(g.GitDir)
}

// Find returns the git root at or above dir, else dir, with links resolved.
func Find(dir string) (string, error) {
	dir, err := RealDir(dir)
	if err != nil {
		return "", err
	}
	for at := dir; ; at = filepath.Dir(at) {
		dotGit := filepath.Join(at, ".git")
		if isGitDir(dotGit) || strings.HasPrefix(readLine(dotGit), "gitdir: ") {
			return at, nil
		}
		if at == filepath.Dir(at) {
			return dir, nil
		}
	}
}

// RealDir returns the absolute path of a folder, with no link in it.
func RealDir(dir string) (string, error) {
	abs, err := filepath.Abs(dir)
	if err == nil {
		abs, err = filepath.EvalSymlinks(abs)
	}
	if err != nil {
		return "", fmt.Errorf("find the workspace: %w", err)
	}
	if !hostfs.IsDir(abs) {
		return "", fmt.Errorf("find the workspace: %q is not a folder", dir)
	}
	return abs, nil
}

// FindGit locates a workspace's git data. A directory outside the workspace
// is accepted only if it is a git directory that points back to it.
func FindGit(workspace string) (GitLayout, error) {
	workspace, err := RealDir(workspace)
	if err != nil {
		return GitLayout{}, err
	}
	gitDir := resolve(workspace, ".git")
	if target, ok := strings.CutPrefix(readLine(gitDir), "gitdir: "); ok {
		gitDir = resolve(workspace, target)
		if gitDir == "" {
			return GitLayout{Refused: fmt.Sprintf(".git names %q, which does not exist", target)}, nil
		}
	}
	if gitDir == "" {
		return GitLayout{}, nil
	}
	common := CommonDir(gitDir)
	if !isGitDir(common) {
		return GitLayout{Refused: fmt.Sprintf("%q is not a git directory", gitDir)}, nil
	}
	layout := GitLayout{GitDir: gitDir}
	if !Inside(gitDir, workspace) || !Inside(common, workspace) {
		if !pointsBack(gitDir, common, workspace) {
			return GitLayout{Refused: fmt.Sprintf("the git directory %q does not point back to this workspace", common)}, nil
		}
		layout.Dirs = []string{common}
	}
	layout.Alternates = slices.DeleteFunc(Alternates(filepath.Join(common, "objects")), func(dir string) bool {
		return Inside(dir, workspace) || Inside(dir, common)
	})
	return layout, nil
}

// CommonDir returns the git directory that has the objects and refs for gitDir.
func CommonDir(gitDir string) string {
	if common := readLine(filepath.Join(gitDir, "commondir")); common != "" {
		return resolve(gitDir, common)
	}
	return gitDir
}

// pointsBack trusts only files outside the workspace, which a workload could not have planted.
func pointsBack(gitDir, common, workspace string) bool {
	if gitDir != common {
		back := readLine(filepath.Join(gitDir, "gitdir"))
		return filepath.Dir(gitDir) == filepath.Join(common, "worktrees") && !Inside(gitDir, workspace) &&
			filepath.Base(back) == ".git" && resolve(gitDir, filepath.Dir(back)) == workspace
	}
	config := append(ReadSmall(filepath.Join(gitDir, "config")), ReadSmall(filepath.Join(gitDir, "config.worktree"))...)
	trees := gitdata.Setting(config, "core", "worktree")
	return len(trees) > 0 && resolve(gitDir, trees[len(trees)-1]) == workspace
}

// Alternates follows the chain of borrowed object directories, accepting only those of real repositories.
func Alternates(objects string) []string {
	dirs := []string{objects}
	for i := 0; i < len(dirs); i++ {
		for line := range strings.Lines(string(ReadSmall(filepath.Join(dirs[i], "info", "alternates")))) {
			dir := resolve(dirs[i], strings.TrimRight(line, "\r\n"))
			if filepath.Base(dir) == "objects" && isGitDir(filepath.Dir(dir)) && !slices.Contains(dirs, dir) && len(dirs) <= maxAlternates {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs[1:]
}

func isGitDir(dir string) bool {
	return dir != "" && readLine(filepath.Join(dir, "HEAD")) != "" &&
		hostfs.IsDir(filepath.Join(dir, "objects")) && hostfs.IsDir(filepath.Join(dir, "refs"))
}

// Inside reports whether path is dir, or lies below it.
func Inside(path, dir string) bool {
	return fstree.Within(filepath.ToSlash(path), filepath.ToSlash(dir))
}

// resolve returns the real path of target as seen from dir, or "" if it does not exist.
func resolve(dir, target string) string {
	if !filepath.IsAbs(target) {
		target = dir + string(filepath.Separator) + target
	}
	resolved, err := filepath.EvalSymlinks(target)
	if err != nil {
		return ""
	}
	return resolved
}

// ReadSmall returns the start of a regular file, or nothing.
func ReadSmall(path string) []byte { return hostfs.Head(path, MaxConfigSize) }

func readLine(path string) string {
	return strings.TrimRight(string(ReadSmall(path)), "\r\n")
}
