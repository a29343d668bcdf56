package stage

import (
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

type node = manifest.Node

// A version is a run's files and git state at one moment: a snapshot, and what differs from it.
type version struct {
	Snapshot       content.Digest
	Objects        string       // the set of links that has the snapshot's git objects, if they were not copied
	Taken          int64        // when the snapshot was, on the clock that stamps files
	Clock          clockSetting // how that clock was set then
	Epoch          int          // 0 for the first snapshot, and higher for each later one
	Changes, Facts content.Digest
}

// A change is one path at which a version differs from its snapshot.
//
// It can also be a fact of a git directory, such as the value of a ref. Its path
// is then the directory, a zero byte and the fact's key, and its nodes hold values.
type change struct {
	path   string
	start  node // in the snapshot; in a part, on the host when first seen
	origin node // what the run began from: start, unless a sync found a conflict here
	new    node
	skip   string // why something that the run made here is left out

	secret   string // why it is never applied
	inherent bool   // that reason lies in its own content
	shown    string // its path with placeholders, if that has a secret in it
	conceal  bool   // the host's version has a secret in it

	// The rest is worked out, and not stored.
	base  node // what the unapplied change begins from
	done  *applied
	ghost bool // it is known only from done
	role  role
	repo  *repo
	judgement
}

var changeList = manifest.List[*change]{
	Key: func(c **change) string { return (*c).path },
	Code: func(codec *manifest.Codec, at **change) {
		if *at == nil {
			*at = new(change)
		}
		c := *at
		codec.String(&c.path)
		codec.Node(&c.start)
		inherited := c.origin != c.start
		codec.Bool(&inherited)
		if inherited {
			codec.Node(&c.origin)
		} else {
			c.origin = c.start
		}
		codec.Node(&c.new)
		codec.String(&c.skip)
		codec.String(&c.secret)
		codec.String(&c.shown)
		codec.Bool(&c.inherent)
		codec.Bool(&c.conceal)
	},
	Nodes: func(c **change) []node { return []node{(*c).start, (*c).origin, (*c).new} },
}

// worthStoring counts a new time, which is no change to apply but which a continued run must find again.
func (c *change) worthStoring() bool {
	return !c.ghost && (!c.start.Same(c.new) || !c.start.Same(c.origin) || c.start.Mtime != c.new.Mtime || c.skip != "")
}

// differs reports whether the host has yet to get the run's version in its files.
func (c *change) differs() bool { return !c.base.Same(c.new) }

// pending is differs, unless the run's version has gone with a commit to another branch.
func (c *change) pending() bool {
	return c.differs() && c.role != roleScratch && c.role != roleObject && (c.done == nil || !c.done.rode || !c.done.rider.Same(c.new))
}

// changed reports whether there is anything to show, applied or not.
func (c *change) changed() bool {
	from, to := c.sides()
	return c.role != roleScratch && c.role != roleObject && !from.Same(to)
}

// sides returns the change that waits, or else the one that was applied.
func (c *change) sides() (from, to node) {
	if c.differs() || c.done == nil || !c.done.took {
		return c.base, c.new
	}
	return c.done.from, c.done.run
}

func factPath(gitDir, key string) string { return gitDir + "\x00" + key }

func isFactPath(path string) bool { return strings.LastIndexByte(path, 0) > 0 }

func splitFact(path string) (gitDir, key string) {
	i := strings.IndexByte(path[1:], 0) + 1 // a graft's name begins with a zero byte too
	return path[:i], path[i+1:]
}

func (c *change) key() string {
	_, key := splitFact(c.path)
	return key
}

// valueNode holds the value of a fact, which Target then gives.
func valueNode(value string) node {
	if value == "" {
		return node{}
	}
	return node{Type: manifest.Link, Target: value}
}

// An applied is what applies have done at one path, or to one fact.
type applied struct {
	path string
	fact bool

	took      bool // the run's version was taken, whole or merged
	undone    bool // an undo has taken back what the snapshot has, and run is what it left
	epoch     int  // of the version that it came from
	start     node // in that version's snapshot
	from, run node // the run's change
	rode      bool // a later version, rider, went with a commit to another branch
	rider     node

	was, now node // on the host, before and after; equal if there is nothing to undo
	wasEpoch int  // of the version whose apply replaced was
	attrs    *fstree.Attrs
	watched  bool // it must still be now for the rest to be undone
}

var appliedList = manifest.List[*applied]{
	Key: func(a **applied) string { return (*a).path },
	Code: func(c *manifest.Codec, at **applied) {
		if *at == nil {
			*at = new(applied)
		}
		a := *at
		c.String(&a.path)
		for _, flag := range []*bool{&a.fact, &a.took, &a.undone, &a.rode, &a.watched} {
			c.Bool(flag)
		}
		manifest.Number(c, &a.epoch)
		manifest.Number(c, &a.wasEpoch)
		for _, n := range []*node{&a.start, &a.from, &a.run, &a.rider, &a.was, &a.now} {
			c.Node(n)
		}
		codeAttrs(c, &a.attrs)
	},
	Nodes: func(a **applied) []node { return []node{(*a).from, (*a).run, (*a).was, (*a).now} },
}

func codeAttrs(c *manifest.Codec, at **fstree.Attrs) {
	known := *at != nil
	c.Bool(&known)
	if !known {
		return
	}
	if *at == nil {
		*at = &fstree.Attrs{Extended: map[string][]byte{}}
	}
	attrs := *at
	manifest.Number(c, &attrs.UID)
	manifest.Number(c, &attrs.GID)
	names := slices.Sorted(maps.Keys(attrs.Extended))
	count := len(names)
	manifest.Number(c, &count)
	for i := 0; i < count && c.Err() == nil; i++ {
		var name, value string
		if i < len(names) {
			name, value = names[i], string(attrs.Extended[names[i]])
		}
		c.String(&name)
		c.String(&value)
		attrs.Extended[name] = []byte(value)
	}
}

func (a *applied) undoable() bool { return a.was != a.now }

// movesBase reports whether the unapplied change at a path begins from a.run, in a version of
// this epoch whose snapshot has start there. After a sync it does not, as the new snapshot has what was applied.
func (a *applied) movesBase(epoch int, start node) bool {
	return a != nil && (a.took || a.undone) && a.epoch >= epoch && (a.start.Same(start) || a.leadsFrom(epoch, start))
}

// leadsFrom reports whether applies alone have taken the host from start to a.run, though there
// were syncs between them. A run that is rewound to before those applies takes back all of them.
func (a *applied) leadsFrom(epoch int, start node) bool {
	return a.undoable() && a.wasEpoch >= epoch && a.was.Same(start) && a.now.Same(a.run)
}

func sortChanges(changes []*change) {
	slices.SortFunc(changes, func(a, b *change) int { return fstree.Compare(a.path, b.path) })
}

// below returns those of sorted changes that lie in a folder, at any depth.
func below(changes []*change, dir string) []*change {
	i, found := slices.BinarySearchFunc(changes, dir, func(c *change, dir string) int { return fstree.Compare(c.path, dir) })
	if found {
		i++
	}
	end := i
	for end < len(changes) && fstree.Within(changes[end].path, dir) {
		end++
	}
	return changes[i:end]
}

// A judgement says how a change is shown, and whether it waits for the user's consent.
type judgement struct {
	held    string
	gitHeld string // what its place in a git directory alone says
	excused string // why it would be held, if it did not come with commits that the user had
	ignored string // the ignored folder that it is in, or its own path if only that is ignored
	pkg     string // the installed dependency that it replaces

	onlyCopy bool // it replaces a file that git ignored, and so does not have
}
