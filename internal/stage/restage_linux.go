package stage

import (
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// isRewritten reports whether an unread file in a part may have been written since it was
// first seen, though its inode, size and mtime are the same. No program can put back a ctime.
func (p *planner) isRewritten(c *change, found node) bool {
	if c.base.Seen == 0 || c.base.Seen == found.Seen || p.partOf(c.path) == "" || p.isObjectFile(c.path) {
		return false
	}
	// Each link that is made or removed moves the ctime too, and pnpm and uv link one file into many projects.
	st, _ := p.host.root.Lstat(c.path)
	isShared := c.base.Group != 0 || st.Nlink > 1
	return !isShared || c.ignored == "" || c.held != ""
}

// restageParts returns the run's version as it is after an undo. Since a sync, the run has
// seen what was applied in a part only on the host, so it must now have that as its own again.
func (p *planner) restageParts() (next version, err error) {
	for _, c := range p.changes {
		done := c.done
		if done == nil || !done.took || !done.undoable() || done.wasEpoch >= p.Epoch || done.was.Type == manifest.Special || p.partOf(c.path) == "" {
			continue
		}
		c.start, c.origin = done.was, done.was
		if c.ghost {
			c.new, c.ghost = done.now, false
		}
	}
	next = p.version
	next.Changes, err = changeList.Save(p.store, stored(p.changes))
	return next, err
}
