package stage

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// overrides reports whether a write destroys a file or a link of the user's.
func (w write) overrides() bool {
	return (w.conflict || w.displaces) && (w.from.Type == typeFile || w.from.Type == typeLink)
}

// keepOverridden copies what Force takes from the user to a folder that outlives the stage.
func (t *transaction) keepOverridden() error {
	if !slices.ContainsFunc(t.writes, write.overrides) {
		return nil
	}
	if err := os.MkdirAll(t.keepIn, 0o700); err != nil {
		return err
	}
	kept, err := fstree.Open(t.keepIn, fstree.Read)
	if err != nil {
		return err
	}
	defer kept.Close()
	var made []string
	for _, w := range t.writes {
		if !w.overrides() {
			continue
		}
		at, to := w.entry.At, w.entry.At.Rel
		if at.Tree > 0 {
			to = fstree.Join(".git-"+strconv.Itoa(at.Tree), to)
		}
		for i := range len(to) {
			if to[i] == '/' && !kept.Exists(to[:i]) {
				if err := kept.Mkdir(to[:i]); err != nil {
					return err
				}
				made = append(made, to[:i])
			}
		}
		if w.from.Type == typeLink {
			err = kept.Symlink(w.from.Target, to)
		} else {
			err = cloneFile(kept, to, t.hosts[at.Tree], at.Rel, w.from.perm()|0o400)
		}
		if err != nil {
			return fmt.Errorf("keep your version of %q: %w", t.stage.display(at), err)
		}
		made = append(made, to)
	}
	if err := kept.Sync(made); err != nil {
		return err
	}
	run := filepath.Dir(t.keepIn)
	all := filepath.Dir(run)
	return syncPaths(t.keepIn, run, all, filepath.Dir(all))
}
