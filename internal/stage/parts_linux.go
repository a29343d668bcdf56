package stage

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// compareParts finds the run's changes in what was not copied. No snapshot says what
// was there, so the version that a change begins from is the host's when it is first seen.
func (c *capture) compareParts() (err error) {
	c.compared, c.since = map[string]bool{}, c.was.earliestEdit()
	for _, part := range c.was.parts {
		seen := c.view.Files // the part is no longer mounted, and the copy has whatever is left of it
		if seen.Node(part).Is(manifest.Partial) {
			seen = c.view.Above
			if seen.Find(part) == nil {
				continue
			}
		}
		if c.host == nil {
			c.host, err = c.was.stage.project.Host.Open(fstree.Read)
			if fstree.Absent(err) {
				c.host, err = fstree.Open(c.was.stage.dir, fstree.Read) // the workspace has gone, so it all counts as new
			}
			if err != nil {
				return err
			}
			defer c.host.Close()
		}
		if err := c.inPart(part, seen.Node(part), seen.Below(part), false, 1); err != nil {
			return err
		}
	}
	c.keepApplied()
	return nil
}

// keepApplied keeps the changes that have been applied, and of which the overlay
// no longer has a trace. The run now sees them on the host, and has not taken them back.
func (c *capture) keepApplied() {
	for _, prior := range c.was.changes {
		if !prior.ghost && !c.compared[prior.path] && prior.done.movesBase(c.was.Epoch, prior.start) && c.was.partOf(prior.path) != "" {
			c.add(prior.path, prior.start, prior.origin, prior.base)
		}
	}
}

// inPart compares one path and all below it. MovedIn says that the user has put a folder above it in place during the run.
func (c *capture) inPart(path string, now node, inside manifest.Manifest, movedIn bool, depth int) error {
	host, err := manifest.Stat(c.host, path)
	if err != nil {
		return err
	}
	// The one use of a clock. It can only add a conflict, where there is no content to go by.
	later := host.Exists() && host.Stamp.Ctime > c.since
	prior := c.was.byPath[path]
	applied := prior != nil && prior.done != nil
	movedIn = movedIn || later && host.IsDir() && host.Stamp.Ctime != host.Stamp.Mtime && !applied
	c.compared[path] = true
	var start, origin node
	if prior != nil && !prior.ghost {
		start, origin = prior.start, prior.origin
	} else {
		if start, err = c.firstSeen(host, now); err != nil {
			return err
		}
		origin = start
		switch {
		case host.IsLeaf() && (later || movedIn) && !start.Same(now) && !c.isLinked(host):
			origin.Flags |= manifest.Unknown
		case !host.Exists() && now.Type == manifest.File && c.userRemoved(path):
			origin = node{Type: manifest.File, Flags: manifest.Unread | manifest.Unknown}
		}
	}
	c.add(path, start, origin, now)
	for e, below := range inside.Children() {
		if err := c.inPart(e.Path, e.Node, below, movedIn, depth+1); err != nil {
			return err
		}
	}
	if now.IsDir() && now.Is(manifest.Partial) || depth > MaxDepth {
		return nil
	}
	gone, err := c.hiddenIn(path, now, inside)
	for _, path := range gone {
		if err == nil {
			err = c.inPart(path, node{}, nil, movedIn, depth+1)
		}
	}
	return err
}

// isLinked reports whether a file is the very one that the run's set of git objects has. Making that link moved its ctime.
func (c *capture) isLinked(host manifest.Entry) bool {
	var linked unix.Stat_t
	return c.was.Objects != "" && unix.Lstat(c.was.stage.project.Linked(c.was.Objects).Abs(host.Path), &linked) == nil && linked.Ino == host.Stamp.Inode
}

// userRemoved reports whether a file that the host lacks began as a copy of the
// host's, in a folder that the user has changed during the run. The overlay marks
// such a copy. One that the run has renamed has the mark too, which can only add a conflict.
func (c *capture) userRemoved(path string) bool {
	abs := c.was.stage.project.Host.Abs(path)
	copied := slices.ContainsFunc(c.layers, func(l snapshot.Layer) bool {
		if !inside(abs, l.Target) {
			return false
		}
		_, err := unix.Lgetxattr(l.Dir+"/upper/"+fstree.Below(abs, l.Target), "user.overlay.origin", nil)
		return err == nil
	})
	for dir := path; copied && dir != ""; {
		dir = fstree.Parent(dir)
		if st, _ := c.host.Lstat(dir); st.Mode != 0 {
			return st.Ctim.Nano() > c.since
		}
	}
	return false
}

// firstSeen reads as much of the host's file as a diff and a comparison need.
func (c *capture) firstSeen(host manifest.Entry, now node) (node, error) {
	if host.Type == manifest.Special {
		return node{}, nil
	} else if host.Type != manifest.File || now.Type != manifest.File || c.was.isObjectFile(host.Path) {
		return withCtime(host), nil
	}
	read := host
	if host.Size == now.Size {
		if err := read.Read(c.host, nil); err != nil && !fstree.Absent(err) {
			return node{}, err
		}
		if read.Digest == now.Digest {
			return read.Node, nil
		}
	}
	if host.Size > maxTextSize || c.was.stage.isHidden(host.Path) {
		return withCtime(host), nil
	}
	read = host
	if err := read.Read(c.host, c.was.store); fstree.Absent(err) {
		return node{}, nil
	} else if err != nil {
		return node{}, err
	}
	return read.Node, nil
}

// withCtime returns the node of an entry on the host. An unread file's has its ctime, for isRewritten.
func withCtime(e manifest.Entry) node {
	if e.Is(manifest.Unread) {
		e.Seen = e.Stamp.Ctime
	}
	return e.Node
}

// hiddenIn lists what the run has removed from a folder that it has removed, or made anew.
func (c *capture) hiddenIn(dir string, now node, inside manifest.Manifest) (gone []string, err error) {
	names, err := c.host.Names(dir)
	for _, name := range names {
		path := fstree.Join(dir, name)
		if inside.Find(path) != nil {
			continue
		}
		st, _ := c.host.Lstat(path)
		// What the user has put in a folder that the run made too is not the run's to remove.
		known := c.was.byPath[path] != nil || len(below(c.was.changes, path)) > 0
		if now.IsDir() && !known && st.Ctim.Nano() > c.was.stage.state.MountedAt {
			continue
		}
		gone = append(gone, path)
	}
	for _, prior := range below(c.was.changes, dir) {
		if fstree.Parent(prior.path) == dir && !prior.ghost && inside.Find(prior.path) == nil {
			gone = append(gone, prior.path)
		}
	}
	slices.Sort(gone)
	return slices.Compact(gone), err
}
