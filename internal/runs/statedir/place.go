package statedir

import (
	"path/filepath"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// A Place is where a command was given.
type Place struct {
	Workspace string
	Dir       string // the current folder if that is in the workspace, else the workspace
}

// Locate finds the workspace: the one named, else the git root, else the current folder.
func Locate(named string) (Place, error) {
	current, currentErr := RealPath(".")
	workspace, err := current, currentErr
	if named != "" {
		workspace, err = RealPath(named)
	} else if err == nil {
		workspace, err = findWorkspace(current)
	}
	if err != nil {
		return Place{}, &InputError{Msg: "find the workspace: " + err.Error()}
	}
	if !hostfs.IsDir(workspace) {
		return Place{}, &InputError{Msg: "the workspace " + workspace + " is not a folder"}
	}
	if currentErr != nil || !hostfs.Within(current, workspace) {
		current = workspace
	}
	return Place{Workspace: workspace, Dir: current}, nil
}

// RealPath returns an absolute path with no link in it.
func RealPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// LeadsThrough reports whether path or any folder on the way to it is in dir,
// where a link could send it elsewhere.
func LeadsThrough(path, dir string) bool {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if real, err := RealPath(path); err == nil && hostfs.Within(real, dir) {
			return true
		}
	}
	return false
}

// MainFile is the path by which a contract is known, or "" for the default.
func MainFile(c *contract.Contract) string {
	if len(c.Sources) == 0 {
		return ""
	}
	path := c.Sources[0].Path
	if dir, err := RealPath(filepath.Dir(path)); err == nil {
		return filepath.Join(dir, filepath.Base(path))
	}
	return path
}
