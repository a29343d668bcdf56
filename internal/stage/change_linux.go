package stage

import (
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// Node is the state of one path.
type Node = manifest.Node

// A Version is a run's files and git state at one moment: a snapshot, and what differs from it.
type Version struct {
	Snapshot       content.Digest
	Objects        string       // the set of links that has the snapshot's git objects, if they were not copied
	Taken          int64        // when the snapshot was, on the clock that stamps files
	Clock          clockSetting // how that clock was set then
	Epoch          int          // 0 for the first snapshot, and higher for each later one
	Changes, Facts content.Digest
}

// A Entry is one path at which a version differs from its snapshot.
//
// It can also be a fact of a git directory, such as the value of a ref. Its path
// is then the directory, a zero byte and the fact's key, and its nodes hold values.
type Entry struct {
	Path   string
	Start  Node // in the snapshot; in a part, on the host when first seen
	Origin Node // what the run began from: start, unless a sync found a conflict here
	New    Node
	Skip   string // why something that the run made here is left out

	Secret   string // why it is never applied
	Inherent bool   // that reason lies in its own content
	Shown    string // its path with placeholders, if that has a secret in it
	Conceal  bool   // the host's version has a secret in it

	// The rest is worked out, and not stored.
	Base        Node // what the unapplied change begins from
	Done        *AppliedPath
	OnlyApplied bool // it is known only from done
	Role        role
	Repo        *Repo
	Judgement
}

// ChangeList is the stored form of a list of entries.
var ChangeList = manifest.List[*Entry]{
	Key: func(c **Entry) string { return (*c).Path },
	Code: func(codec *manifest.Codec, at **Entry) {
		if *at == nil {
			*at = new(Entry)
		}
		c := *at
		codec.String(&c.Path)
		codec.Node(&c.Start)
		inherited := c.Origin != c.Start
		codec.Bool(&inherited)
		if inherited {
			codec.Node(&c.Origin)
		} else {
			c.Origin = c.Start
		}
		codec.Node(&c.New)
		codec.String(&c.Skip)
		codec.String(&c.Secret)
		codec.String(&c.Shown)
		codec.Bool(&c.Inherent)
		codec.Bool(&c.Conceal)
	},
	Nodes: func(c **Entry) []Node { return []Node{(*c).Start, (*c).Origin, (*c).New} },
}

// worthStoring counts a new time, which is no change to apply but which a continued run must find again.
func (c *Entry) worthStoring() bool {
	return !c.OnlyApplied && (!c.Start.Same(c.New) || !c.Start.Same(c.Origin) || c.Start.Mtime != c.New.Mtime || c.Skip != "")
}

// Differs reports whether the host has yet to get the run's version in its files.
func (c *Entry) Differs() bool { return !c.Base.Same(c.New) }

// Pending is differs, unless the run's version has gone with a commit to another branch.
func (c *Entry) Pending() bool {
	return c.Differs() && c.Role != RoleScratch && c.Role != RoleObject && (c.Done == nil || !c.Done.Rode || !c.Done.Rider.Same(c.New))
}

// Changed reports whether there is anything to show, applied or not.
func (c *Entry) Changed() bool {
	from, to := c.Sides()
	return c.Role != RoleScratch && c.Role != RoleObject && !from.Same(to)
}

// Sides returns the change that waits, or else the one that was applied.
func (c *Entry) Sides() (from, to Node) {
	if c.Differs() || c.Done == nil || !c.Done.Took {
		return c.Base, c.New
	}
	return c.Done.From, c.Done.Run
}

// FactPath returns the path under which one fact of a git directory is listed.
func FactPath(gitDir, key string) string { return gitDir + "\x00" + key }

// IsFactPath reports whether a path is that of a fact, and not of a file.
func IsFactPath(path string) bool { return strings.LastIndexByte(path, 0) > 0 }

// SplitFact undoes FactPath.
func SplitFact(path string) (gitDir, key string) {
	i := strings.IndexByte(path[1:], 0) + 1 // a graft's name begins with a zero byte too
	return path[:i], path[i+1:]
}

// Key names the fact within its git directory.
func (c *Entry) Key() string {
	_, key := SplitFact(c.Path)
	return key
}

// ValueNode holds the value of a fact, which Target then gives.
func ValueNode(value string) Node {
	if value == "" {
		return Node{}
	}
	return Node{Type: manifest.Link, Target: value}
}

// An AppliedPath is what applies have done at one path, or to one fact.
type AppliedPath struct {
	Path string
	Fact bool

	Took      bool // the run's version was taken, whole or merged
	Undone    bool // an undo has taken back what the snapshot has, and run is what it left
	Epoch     int  // of the version that it came from
	Start     Node // in that version's snapshot
	From, Run Node // the run's change
	Rode      bool // a later version, rider, went with a commit to another branch
	Rider     Node

	Was, Now Node // on the host, before and after; equal if there is nothing to undo
	WasEpoch int  // of the version whose apply replaced was
	Attrs    *fstree.Attrs
	Watched  bool // it must still be now for the rest to be undone
}

// AppliedList is the stored form of what has been applied.
var AppliedList = manifest.List[*AppliedPath]{
	Key: func(a **AppliedPath) string { return (*a).Path },
	Code: func(c *manifest.Codec, at **AppliedPath) {
		if *at == nil {
			*at = new(AppliedPath)
		}
		a := *at
		c.String(&a.Path)
		for _, flag := range []*bool{&a.Fact, &a.Took, &a.Undone, &a.Rode, &a.Watched} {
			c.Bool(flag)
		}
		manifest.Number(c, &a.Epoch)
		manifest.Number(c, &a.WasEpoch)
		for _, n := range []*Node{&a.Start, &a.From, &a.Run, &a.Rider, &a.Was, &a.Now} {
			c.Node(n)
		}
		codeAttrs(c, &a.Attrs)
	},
	Nodes: func(a **AppliedPath) []Node { return []Node{(*a).From, (*a).Run, (*a).Was, (*a).Now} },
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

// Undoable reports whether an apply wrote something there.
func (a *AppliedPath) Undoable() bool { return a.Was != a.Now }

// MovesBase reports whether the unapplied change at a path begins from a.run, in a version of
// this epoch whose snapshot has start there. After a sync it does not, as the new snapshot has what was applied.
func (a *AppliedPath) MovesBase(epoch int, start Node) bool {
	return a != nil && (a.Took || a.Undone) && a.Epoch >= epoch && (a.Start.Same(start) || a.leadsFrom(epoch, start))
}

// leadsFrom reports whether applies alone have taken the host from start to a.run, though there
// were syncs between them. A run that is rewound to before those applies takes back all of them.
func (a *AppliedPath) leadsFrom(epoch int, start Node) bool {
	return a.Undoable() && a.WasEpoch >= epoch && a.Was.Same(start) && a.Now.Same(a.Run)
}

func sortChanges(changes []*Entry) {
	slices.SortFunc(changes, func(a, b *Entry) int { return fstree.Compare(a.Path, b.Path) })
}

// Below returns those of sorted changes that lie in a folder, at any depth.
func Below(changes []*Entry, dir string) []*Entry {
	i, found := slices.BinarySearchFunc(changes, dir, func(c *Entry, dir string) int { return fstree.Compare(c.Path, dir) })
	if found {
		i++
	}
	end := i
	for end < len(changes) && fstree.Within(changes[end].Path, dir) {
		end++
	}
	return changes[i:end]
}

// A Judgement says how a change is shown, and whether it waits for the user's consent.
type Judgement struct {
	Held    string
	GitHeld string // what its place in a git directory alone says
	Excused string // why it would be held, if it did not come with commits that the user had
	Ignored string // the ignored folder that it is in, or its own path if only that is ignored
	Pkg     string // the installed dependency that it replaces

	OnlyCopy bool // it replaces a file that git ignored, and so does not have
}
