package run

import (
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/contract"
)

// A Place is where a command was given.
type Place struct {
	Workspace string
	Dir       string // the current folder if that is in the workspace, else the workspace
}

// Locate finds the workspace: the one named, else the git root, else the current folder.
func Locate(named string) (Place, error) {
	current, currentErr := realPath(".")
	workspace, err := current, currentErr
	if named != "" {
		workspace, err = realPath(named)
	} else if err == nil {
		workspace, err = findWorkspace(current)
	}
	if err != nil {
		return Place{}, &InputError{Msg: "find the workspace: " + err.Error()}
	}
	if info, err := os.Stat(workspace); err != nil || !info.IsDir() {
		return Place{}, &InputError{Msg: "the workspace " + workspace + " is not a folder"}
	}
	if currentErr != nil || !within(current, workspace) {
		current = workspace
	}
	return Place{Workspace: workspace, Dir: current}, nil
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func within(path, dir string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

// leadsThrough reports whether path or any folder on the way to it is in dir,
// where a link could send it elsewhere.
func leadsThrough(path, dir string) bool {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if real, err := realPath(path); err == nil && within(real, dir) {
			return true
		}
	}
	return false
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// mainFile is the path by which a contract is known, or "" for the default.
func mainFile(c *contract.Contract) string {
	if len(c.Sources) == 0 {
		return ""
	}
	path := c.Sources[0].Path
	if dir, err := realPath(filepath.Dir(path)); err == nil {
		return filepath.Join(dir, filepath.Base(path))
	}
	return path
}
