package format1

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// claimsDir has a file for each run that is live, or was cut off and is not yet settled.
func (s *Stage) claimsDir() string { return filepath.Join(filepath.Dir(filepath.Dir(s.dir)), "live") }

// anyClaim reports whether some run of the state folder has started a sandbox and not yet ended properly.
func (s *Stage) anyClaim() bool {
	claims, _ := os.ReadDir(s.claimsDir())
	return slices.ContainsFunc(claims, func(e os.DirEntry) bool {
		info, err := e.Info()
		return err == nil && info.Size() > 0
	})
}

// Live reports whether the stage's run still goes on. The stage's lock does not tell, since a
// supervisor gives that up to lend the stage. But it keeps the folder open, and its run's claim too.
func (s *Stage) Live() bool {
	if !s.anyClaim() {
		return false
	}
	processes, _ := os.ReadDir("/proc")
	for _, p := range processes {
		pid, err := strconv.Atoi(p.Name())
		if err != nil || pid == os.Getpid() {
			continue
		}
		dir := filepath.Join("/proc", p.Name(), "fd")
		descriptors, _ := os.ReadDir(dir)
		var hasStage, hasClaim bool
		for _, fd := range descriptors {
			target, _ := os.Readlink(filepath.Join(dir, fd.Name()))
			hasStage, hasClaim = hasStage || target == s.dir, hasClaim || filepath.Dir(target) == s.claimsDir()
		}
		if hasStage && hasClaim {
			return true
		}
	}
	return false
}

// Outdated reports whether the run may have written after its manifest was made.
func (s *Stage) Outdated() bool {
	info, err := os.Stat(s.path(manifestFile))
	if err != nil || s.Manifest.Round != s.Round {
		return true
	}
	if !s.anyClaim() {
		return false
	}
	// A run that was cut off while its stage was lent has a manifest that seems current.
	for tree := range s.Trees {
		root, err := s.OpenTree(tree)
		if err != nil {
			return true
		}
		changed := changedSince(root, "", info.ModTime().UnixNano(), 1)
		root.Close()
		if changed {
			return true
		}
	}
	return false
}

func changedSince(root *fstree.Root, rel string, when int64, depth int) bool {
	n, err := stat(root, rel)
	if err != nil || n.Ctime > when {
		return true
	} else if !n.isDir() || depth > maxDepth {
		return false
	}
	names, err := root.Names(rel)
	return err != nil || slices.ContainsFunc(names, func(name string) bool { return changedSince(root, fstree.Join(rel, name), when, depth+1) })
}
