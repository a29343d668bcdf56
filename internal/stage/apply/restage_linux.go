package apply

import (
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// isRewritten reports whether an unread file in a part may have been written since it was
// first seen, though its inode, size and mtime are the same. No program can put back a ctime.
func (p *Planner) isRewritten(c *stage.Entry, found stage.Node) bool {
	if c.Base.Seen == 0 || c.Base.Seen == found.Seen || p.PartOf(c.Path) == "" || p.IsObjectFile(c.Path) {
		return false
	}
	// Each link that is made or removed moves the ctime too, and pnpm and uv link one file into many projects.
	st, _ := p.Host.Root.Lstat(c.Path)
	isShared := c.Base.Group != 0 || st.Nlink > 1
	return !isShared || c.Ignored == "" || c.Held != ""
}

// restageParts returns the run's version as it is after an undo. Since a sync, the run has
// seen what was applied in a part only on the host, so it must now have that as its own again.
func (p recorder) restageParts() (next stage.Version, err error) {
	for _, c := range p.Paths {
		done := c.Done
		if done == nil || !done.Took || !done.Undoable() || done.WasEpoch >= p.Epoch || done.Was.Type == manifest.Special || p.PartOf(c.Path) == "" {
			continue
		}
		c.Start, c.Origin = done.Was, done.Was
		if c.OnlyApplied {
			c.New, c.OnlyApplied = done.Now, false
		}
	}
	next = p.Version
	next.Changes, err = stage.ChangeList.Save(p.Store, stage.WorthKeeping(p.Paths))
	return next, err
}
