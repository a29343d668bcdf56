// Package manifest describes a tree of files: each path with its type, mode
// and the digest of its content. It compares, encodes and stores such lists.
package manifest

import (
	"iter"
	"slices"
	"sort"

	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// Type is what kind of thing is at a path.
type Type uint8

// The types. Their numbers are stored.
const (
	None Type = iota
	File
	Dir
	Link
	Special // a FIFO, socket or device
)

// Flags say what is not known of a node.
type Flags uint8

// The flags. Their numbers are stored.
const (
	// Unread marks a file whose digest stands for its inode, size and time, and not for its content.
	Unread Flags = 1 << iota
	// Partial marks what was not copied, and shows through from the host: a folder that has more in it than is listed, or a large file.
	Partial
	// Unknown marks a version of which nothing is known, so that it equals no other.
	Unknown
	// TooDeep marks a folder whose contents lie beyond MaxDepth.
	TooDeep
)

// MaxDepth is how many folders deep a manifest goes.
const MaxDepth = 512

// A Node is the state of one path. Its zero value is nothing being there.
type Node struct {
	Type        Type
	Flags       Flags
	Mode        uint32 // permissions, and never setuid or setgid
	Size, Mtime int64  // of a file
	Digest      content.Digest
	Target      string // of a link
	Group       uint64 // equal, and not 0, for the names of one file
	Seen        int64  // of an Unread file on the host, its ctime then, or 0
}

// Exists reports whether something is there.
func (n Node) Exists() bool { return n.Type != None }

// IsDir reports whether it is a folder.
func (n Node) IsDir() bool { return n.Type == Dir }

// IsLeaf reports whether it is anything but a folder.
func (n Node) IsLeaf() bool { return n.Exists() && !n.IsDir() }

// Is reports whether it has any of the flags.
func (n Node) Is(f Flags) bool { return n.Flags&f != 0 }

// Readable reports whether it is a file whose digest names its content.
func (n Node) Readable() bool { return n.Type == File && !n.Is(Unread|Unknown) }

// Locked reports whether it is a folder whose owner must change its mode in order to write in it.
func (n Node) Locked() bool { return n.IsDir() && n.Mode&0o700 != 0o700 }

// Same compares type, permissions and content.
func (n Node) Same(o Node) bool {
	return n.Type == o.Type && n.Mode == o.Mode && n.Digest == o.Digest && n.Target == o.Target && !n.Is(Unknown) && !o.Is(Unknown)
}

// A Stamp is what stat said of a path when it was read. While that stays the same, it need not be read again.
type Stamp struct {
	Inode              uint64
	Ctime, Mtime, Size int64
}

// An Entry is one path of a manifest.
type Entry struct {
	Path string
	Node
	Stamp   Stamp
	Unsure  bool // it may have been written since with no change to its stamp
	Touched bool // a workload has changed it in some way, perhaps one that a Node does not show
}

// A Manifest lists a tree, each folder directly before its contents.
type Manifest []Entry

// Sort puts entries in that order.
func (m Manifest) Sort() {
	slices.SortFunc(m, func(a, b Entry) int { return fstree.Compare(a.Path, b.Path) })
}

// Search returns where a path is, or would be.
func (m Manifest) Search(path string) (int, bool) {
	return sort.Find(len(m), func(i int) int { return fstree.Compare(path, m[i].Path) })
}

// Find returns the entry for a path, or nil.
func (m Manifest) Find(path string) *Entry {
	if i, found := m.Search(path); found {
		return &m[i]
	}
	return nil
}

// Node returns what is at a path.
func (m Manifest) Node(path string) Node {
	if e := m.Find(path); e != nil {
		return e.Node
	}
	return Node{}
}

// Below returns all that is in a folder, at any depth.
func (m Manifest) Below(dir string) Manifest {
	i, found := m.Search(dir)
	if found {
		i++
	}
	return m[i:].leading(dir)
}

// leading returns the first entries, as far as they are in dir.
func (m Manifest) leading(dir string) Manifest {
	end := 16 // most folders are small, so look nearby first
	for end < len(m) && fstree.Within(m[end].Path, dir) {
		end *= 4
	}
	return m[:sort.Search(min(end, len(m)), func(i int) bool { return !fstree.Within(m[i].Path, dir) })]
}

// Children takes what Below returned, and gives each entry directly in that folder with all that is below it.
func (m Manifest) Children() iter.Seq2[*Entry, Manifest] {
	return func(yield func(*Entry, Manifest) bool) {
		for rest := m; len(rest) > 0; {
			var below Manifest
			if rest[0].IsDir() {
				below = rest[1:].leading(rest[0].Path)
			}
			if !yield(&rest[0], below) {
				return
			}
			rest = rest[1+len(below):]
		}
	}
}

// Names lists what is directly in a folder.
func (m Manifest) Names(dir string) (names []string) {
	for e := range m.Below(dir).Children() {
		names = append(names, fstree.Below(e.Path, dir))
	}
	return names
}

// Pairs gives the entries of two manifests path by path. One of each pair may be nil.
func Pairs(a, b Manifest) iter.Seq2[*Entry, *Entry] {
	return func(yield func(*Entry, *Entry) bool) {
		for i, j := 0, 0; i < len(a) || j < len(b); {
			order := 0
			switch {
			case j == len(b):
				order = -1
			case i == len(a):
				order = 1
			case a[i].Path != b[j].Path:
				order = fstree.Compare(a[i].Path, b[j].Path)
			}
			var x, y *Entry
			if order <= 0 {
				x, i = &a[i], i+1
			}
			if order >= 0 {
				y, j = &b[j], j+1
			}
			if !yield(x, y) {
				return
			}
		}
	}
}

// With returns m with changes in place of its own entries. An empty node removes
// its path, and what was below a folder goes with it.
func (m Manifest) With(changes Manifest) Manifest {
	if len(changes) == 0 {
		return m
	}
	result := make(Manifest, 0, len(m)+len(changes))
	gone := ""
	for e, changed := range Pairs(m, changes) {
		if changed != nil {
			e = changed
		}
		if gone != "" && fstree.Within(e.Path, gone) {
			continue
		}
		if !e.IsDir() {
			gone = e.Path
		}
		if e.Exists() {
			result = append(result, *e)
		}
	}
	return result
}

// Move renames a folder of m, in place, to a path that m does not have.
func (m Manifest) Move(from, to string) {
	start, _ := m.Search(from)
	end := start + 1 + len(m.Below(from))
	place, _ := m.Search(to)
	for i := start; i < end; i++ {
		m[i].Path = to + m[i].Path[len(from):]
	}
	first, middle, last := start, end, place // the two stretches that change places
	if place <= start {
		first, middle, last = place, start, end
	}
	slices.Reverse(m[first:middle])
	slices.Reverse(m[middle:last])
	slices.Reverse(m[first:last])
}

// Parts lists the paths that show through from the host.
func (m Manifest) Parts() (parts []string) {
	for i := range m {
		if m[i].Is(Partial) {
			parts = append(parts, m[i].Path)
		}
	}
	return parts
}
