package stage

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

// compareParts finds the run's changes in what was not copied. No snapshot says what
// was there, so the version that a change begins from is the host's when it is first seen.
func (c *capture) compareParts() (err error) {
	c.compared, c.since = map[string]bool{}, c.was.EarliestEdit()
	for _, part := range c.was.Parts {
		seen := c.view.Files // the part is no longer mounted, and the copy has whatever is left of it
		if seen.Node(part).Is(manifest.Partial) {
			seen = c.view.Above
			if seen.Find(part) == nil {
				continue
			}
		}
		if c.host == nil {
			c.host, err = c.was.Of.Project.Host.Open(fstree.Read)
			if fstree.Absent(err) {
				c.host, err = fstree.Open(c.was.Of.Dir, fstree.Read) // the workspace has gone, so it all counts as new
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
	for _, prior := range c.was.Paths {
		if !prior.OnlyApplied && !c.compared[prior.Path] && prior.Done.MovesBase(c.was.Epoch, prior.Start) && c.was.PartOf(prior.Path) != "" {
			c.add(prior.Path, prior.Start, prior.Origin, prior.Base)
		}
	}
}

// inPart compares one path and all below it. MovedIn says that the user has put a folder above it in place during the run.
func (c *capture) inPart(path string, now Node, inside manifest.Manifest, movedIn bool, depth int) error {
	host, err := manifest.Stat(c.host, path)
	if err != nil {
		return err
	}
	// The one use of a clock. It can only add a conflict, where there is no content to go by.
	later := host.Exists() && host.Stamp.Ctime > c.since
	prior := c.was.ByPath[path]
	applied := prior != nil && prior.Done != nil
	movedIn = movedIn || later && host.IsDir() && host.Stamp.Ctime != host.Stamp.Mtime && !applied
	c.compared[path] = true
	var start, origin Node
	if prior != nil && !prior.OnlyApplied {
		start, origin = prior.Start, prior.Origin
	} else {
		if start, err = c.firstSeen(host, now); err != nil {
			return err
		}
		origin = start
		switch {
		case host.IsLeaf() && (later || movedIn) && !start.Same(now) && !c.isLinked(host):
			origin.Flags |= manifest.Unknown
		case !host.Exists() && now.Type == manifest.File && c.userRemoved(path):
			origin = Node{Type: manifest.File, Flags: manifest.Unread | manifest.Unknown}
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
			err = c.inPart(path, Node{}, nil, movedIn, depth+1)
		}
	}
	return err
}

// isLinked reports whether a file is the very one that the run's set of git objects has. Making that link moved its ctime.
func (c *capture) isLinked(host manifest.Entry) bool {
	var linked unix.Stat_t
	return c.was.Objects != "" && unix.Lstat(c.was.Of.Project.Linked(c.was.Objects).Abs(host.Path), &linked) == nil && linked.Ino == host.Stamp.Inode
}

// userRemoved reports whether a file that the host lacks began as a copy of the
// host's, in a folder that the user has changed during the run. The overlay marks
// such a copy. One that the run has renamed has the mark too, which can only add a conflict.
func (c *capture) userRemoved(path string) bool {
	abs := c.was.Of.Project.Host.Abs(path)
	copied := slices.ContainsFunc(c.layers, func(l snapshot.Layer) bool {
		if !workspace.Inside(abs, l.Target) {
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
func (c *capture) firstSeen(host manifest.Entry, now Node) (Node, error) {
	if host.Type == manifest.Special {
		return Node{}, nil
	} else if host.Type != manifest.File || now.Type != manifest.File || c.was.IsObjectFile(host.Path) {
		return WithCtime(host), nil
	}
	read := host
	if host.Size == now.Size {
		if err := read.Read(c.host, nil); err != nil && !fstree.Absent(err) {
			return Node{}, err
		}
		if read.Digest == now.Digest {
			return read.Node, nil
		}
	}
	if host.Size > MaxTextSize || c.was.Of.IsHidden(host.Path) {
		return WithCtime(host), nil
	}
	read = host
	if err := read.Read(c.host, c.was.Store); fstree.Absent(err) {
		return Node{}, nil
	} else if err != nil {
		return Node{}, err
	}
	return read.Node, nil
}

// WithCtime returns the node of an entry on the host. An unread file's has its ctime, for isRewritten.
func WithCtime(e manifest.Entry) Node {
	if e.Is(manifest.Unread) {
		e.Seen = e.Stamp.Ctime
	}
	return e.Node
}

// hiddenIn lists what the run has removed from a folder that it has removed, or made anew.
func (c *capture) hiddenIn(dir string, now Node, inside manifest.Manifest) (gone []string, err error) {
	names, err := c.host.Names(dir)
	for _, name := range names {
		path := fstree.Join(dir, name)
		if inside.Find(path) != nil {
			continue
		}
		st, _ := c.host.Lstat(path)
		// What the user has put in a folder that the run made too is not the run's to remove.
		known := c.was.ByPath[path] != nil || len(Below(c.was.Paths, path)) > 0
		if now.IsDir() && !known && st.Ctim.Nano() > c.was.Of.Rec.MountedAt {
			continue
		}
		gone = append(gone, path)
	}
	for _, prior := range Below(c.was.Paths, dir) {
		if fstree.Parent(prior.Path) == dir && !prior.OnlyApplied && inside.Find(prior.Path) == nil {
			gone = append(gone, prior.Path)
		}
	}
	slices.Sort(gone)
	return slices.Compact(gone), err
}
