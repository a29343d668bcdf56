package stage

import (
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// Head returns the commit that a workspace has checked out, or "".
func Head(git GitLayout) string {
	if git.GitDir == "" {
		return ""
	}
	common, own := git.GitDir, ""
	if above := filepath.Dir(git.GitDir); filepath.Base(above) == "worktrees" {
		common, own = filepath.Dir(above), "worktrees/"+filepath.Base(git.GitDir)
	}
	root, err := fstree.Open(common, fstree.Read)
	if err != nil {
		return ""
	}
	defer root.Close()
	value := looseRef(root, fstree.Join(own, "HEAD"))
	if name, symbolic := strings.CutPrefix(value, "ref: "); symbolic && filepath.IsLocal(name) {
		if value = looseRef(root, name); value == "" {
			value = packedRefs(root, "")[name]
		}
	}
	if !gitdata.IsID(value) {
		return ""
	}
	return value
}
