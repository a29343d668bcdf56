package revise

import (
	"slices"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/hold"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

func hasOwnFiles(w *stage.Changeset) bool {
	return slices.ContainsFunc(w.Paths, func(c *stage.Entry) bool { return c.Role == stage.RoleWork })
}

// renewTimes readies w to take the place of was. A file that stays the same keeps the time that it has there, and
// one that changes is dated now. An ignored one keeps its own time: it is likely a build's output, which must not seem fresh.
func renewTimes(w *stage.Changeset, was *stage.Changeset) {
	paths := slices.Concat(stage.KeysOf(was.ByPath), stage.KeysOf(w.ByPath))
	if was.Snapshot != w.Snapshot {
		for a, b := range manifest.Pairs(was.Files, w.Files) {
			if b != nil && (a == nil || !a.Same(b.Node)) {
				paths = append(paths, b.Path)
			}
		}
	}
	folder := hold.IgnoreRules(w)
	var renewed []*stage.Node
	for _, path := range stage.Union(paths, nil) {
		if stage.IsFactPath(path) || w.PartOf(path) != "" || w.RepoOf(fstree.Parent(path)) != nil {
			continue
		}
		had, now, in := was.At(path, w), w.NodeAt(path), folder(fstree.Parent(path))
		switch {
		case !now.Readable() || had == now:
		case had.Same(now):
			w.ChangeAt(path, false, stage.Node{}).New.Mtime = had.Mtime
		case !in.Ignores(path, false) || in.Tracks(path):
			renewed = append(renewed, &w.ChangeAt(path, false, stage.Node{}).New)
		}
	}
	apply.DateNow(renewed)
	w.Index()
	w.Classify()
}
