package stage

import (
	"slices"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

func (w *work) hasOwnFiles() bool {
	return slices.ContainsFunc(w.changes, func(c *change) bool { return c.role == roleWork })
}

// renewTimes readies w to take the place of was. A file that stays the same keeps the time that it has there, and
// one that changes is dated now. An ignored one keeps its own time: it is likely a build's output, which must not seem fresh.
func (w *work) renewTimes(was *work) {
	paths := slices.Concat(keysOf(was.byPath), keysOf(w.byPath))
	if was.Snapshot != w.Snapshot {
		for a, b := range manifest.Pairs(was.files, w.files) {
			if b != nil && (a == nil || !a.Same(b.Node)) {
				paths = append(paths, b.Path)
			}
		}
	}
	folder := w.ignoreRules()
	var renewed []*node
	for _, path := range union(paths, nil) {
		if isFactPath(path) || w.partOf(path) != "" || w.repoOf(fstree.Parent(path)) != nil {
			continue
		}
		had, now, in := was.at(path, w), w.node(path), folder(fstree.Parent(path))
		switch {
		case !now.Readable() || had == now:
		case had.Same(now):
			w.changeAt(path, false, node{}).new.Mtime = had.Mtime
		case !in.Ignores(path, false) || in.Tracks(path):
			renewed = append(renewed, &w.changeAt(path, false, node{}).new)
		}
	}
	dateNow(renewed)
	w.index()
	w.classify()
}
