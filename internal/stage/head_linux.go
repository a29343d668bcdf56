package stage

import (
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// Head returns the commit that a workspace has checked out, or "", and
// the files that must be seen as of one moment for a commit on it to be right.
func Head(git GitLayout) (commit string, files []string) {
	if git.GitDir == "" {
		return "", nil
	}
	common, own := git.GitDir, ""
	if above := filepath.Dir(git.GitDir); filepath.Base(above) == "worktrees" {
		common, own = filepath.Dir(above), "worktrees/"+filepath.Base(git.GitDir)
	}
	root, err := fstree.Open(common, fstree.Read)
	if err != nil {
		return "", nil
	}
	files = []string{filepath.Join(git.GitDir, "HEAD"), filepath.Join(git.GitDir, "index"), filepath.Join(common, "packed-refs")}
	defer root.Close()
	value := looseRef(root, fstree.Join(own, "HEAD"))
	if name, symbolic := strings.CutPrefix(value, "ref: "); symbolic && filepath.IsLocal(name) {
		files = append(files, filepath.Join(common, name))
		if value = looseRef(root, name); value == "" {
			value = packedRefs(root, "")[name]
		}
	}
	if !gitdata.IsID(value) {
		return "", files
	}
	return value, files
}
