package reviewkey

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/explain"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	// An Ed25519 private key takes 119 bytes as PKCS #8, and about 400 as OpenSSH writes it.
	// Files of other sizes are not opened, which keeps a search at the cost of listing the tree.
	smallestKeyFile, largestKeyFile = 100, 1024
	// mostGrantedEntries bounds the search of each path that a contract grants, which may be a whole toolchain.
	mostGrantedEntries = 5000
)

// findReadableKey returns a file with the private half of a key that a run's sandbox can read, or "".
// It tries the files that are known to have held it, the workspace, and the paths that the contract grants.
func findReadableKey(s *statedir.Dir, r store.Run, key string, known []string) string {
	known = slices.DeleteFunc(slices.Clone(known), func(path string) bool { return !holdsKey(os.OpenFile, path, key) })
	for _, path := range known {
		if hostfs.Within(path, r.Workspace) {
			return path
		}
	}
	if found := searchForKey(r.Workspace, key, math.MaxInt); len(found) > 0 {
		return found[0]
	}
	c, err := contractOf(s, r)
	if err != nil {
		return ""
	}
	candidates := known
	for _, granted := range slices.Concat(c.Files.Read, c.Files.Write, c.Files.Home) {
		candidates = append(candidates, searchForKey(granted, key, mostGrantedEntries)...)
	}
	for _, path := range candidates {
		if answer, err := explain.WhyPath(s, c, statedir.Place{Workspace: r.Workspace}, path); err == nil && answer.Allowed() {
			return path
		}
	}
	return ""
}

// contractOf prefers the text that the run began with to its file, which may have been edited since.
func contractOf(s *statedir.Dir, r store.Run) (*contract.Contract, error) {
	if c, err := admission.LoadText(s, r.ContractText, admission.Choice{Stored: true}, statedir.Place{Workspace: r.Workspace, Dir: r.Workspace}); err == nil {
		return c, nil
	}
	return admission.Choice{File: r.ContractFile, Stored: true}.Load(statedir.Place{Dir: "/"})
}

// searchForKey returns the files at or below top that hold a key. It takes the nearest folders first, and no
// more of them once it has seen most entries. A workload may be changing the tree, so no link leads out of it.
func searchForKey(top, key string, most int) (found []string) {
	root, err := os.OpenRoot(top)
	if err != nil {
		if holdsKey(os.OpenFile, top, key) {
			return []string{top}
		}
		return nil
	}
	defer root.Close()
	for queue := []string{"."}; len(queue) > 0 && most > 0; queue = queue[1:] {
		for _, entry := range listFolder(root, queue[0]) {
			most--
			path := filepath.Join(queue[0], entry.Name())
			if entry.IsDir() && (entry.Name() != "objects" || filepath.Base(queue[0]) != ".git") {
				queue = append(queue, path)
			} else if mayBeKey(entry) && holdsKey(root.OpenFile, path, key) {
				found = append(found, filepath.Join(top, path))
			}
		}
	}
	return found
}

// listFolder leaves out what this user cannot read, as the user's sandbox cannot either.
func listFolder(root *os.Root, path string) []os.DirEntry {
	dir, err := root.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer dir.Close()
	entries, _ := dir.ReadDir(-1)
	return entries
}

func mayBeKey(entry os.DirEntry) bool {
	info, err := entry.Info()
	return err == nil && info.Mode().IsRegular() && info.Size() >= smallestKeyFile && info.Size() <= largestKeyFile
}
