package reach

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
)

// FindProgram returns the executable that a shell in dir would find, with search as its PATH.
func FindProgram(command, search, dir string) (string, error) {
	candidates := []string{command}
	if !strings.Contains(command, "/") {
		candidates = nil
		for _, folder := range filepath.SplitList(search) {
			candidates = append(candidates, filepath.Join(folder, command))
		}
	}
	for _, path := range candidates {
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && unix.Access(path, unix.X_OK) == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not a program on this host", command)
}

// RunsCanChoose reports whether a workload could decide what is found at path.
func RunsCanChoose(s *statedir.Dir, path string, place statedir.Place, c *contract.Contract) bool {
	writable := []string{place.Workspace, s.Home}
	if c != nil {
		writable = append(writable, c.Files.Write...)
	}
	real, links := layout.Follow(path)
	return slices.ContainsFunc(writable, func(dir string) bool {
		if dir == "" {
			return false
		}
		dir, _ = layout.Follow(dir)
		return layout.Within(real, dir) || slices.ContainsFunc(links, func(link sandbox.Link) bool { return layout.Within(link.Path, dir) })
	})
}

// HostPath leaves out of a PATH whatever a workload could fill.
func HostPath(s *statedir.Dir, search string, place statedir.Place, c *contract.Contract) string {
	return strings.Join(slices.DeleteFunc(filepath.SplitList(search), func(dir string) bool {
		return !filepath.IsAbs(dir) || RunsCanChoose(s, dir, place, c)
	}), ":")
}
