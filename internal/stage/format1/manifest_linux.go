package format1

import (
	"crypto/sha512"
	"encoding/hex"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// A Manifest lists a run's changes, and what has been applied of them.
type Manifest struct {
	Round   int
	Entries []*Entry
	Refs    []RefMove
	Skipped []Skip
	Barred  []Place // git directories whose data is kept back for a secret
}

// A Place is a path in one of the trees.
type Place struct {
	Tree int
	Rel  string
}

func (p Place) parent() Place { return Place{p.Tree, fstree.Parent(p.Rel)} }

// Join returns a place below p.
func (p Place) Join(name string) Place { return Place{p.Tree, fstree.Join(p.Rel, name)} }

// A Skip is something that apply leaves out. Its path is from the workspace.
type Skip struct{ Path, Why string }

// A Role is what a path is to git.
type Role uint8

// The roles that a conversion tells apart. Those from RoleObject on are git's own data.
const (
	RoleObject Role = 3
	RoleRef    Role = 7
)

// An Entry is the history of one path.
type Entry struct {
	At        Place
	Base, New Node     // on the host when the change was first seen, and in the tree
	Done      *Outcome // set once it has been applied
	Stale     string   // not empty if Base is an edit of the user's that the run did not begin from
	Secret    string   // why it is never applied
	Found     string   // the same, if the reason lies in its own content
	Shown     string   // its path with placeholders, if that has a secret in it
	Role      Role
	Repo      string // the git directory that it is in
	NewRepo   bool   // the run made that
	Text      Span   // Base's content
	Start     Span   // for an index, or if Stale, what the run began from
	StartMode uint32
	BaseID    string // Base's id as a git blob

	// Unlisted is not stored. It says that the run wrote New after the manifest was made.
	Unlisted bool
}

// Pending reports whether the run's version has yet to be applied.
func (e *Entry) Pending() bool {
	if e.Done != nil {
		return !e.Done.Now.Same(e.New)
	}
	return !e.Base.Same(e.New)
}

// Written returns the last apply that did not leave the path to a commit on another branch, or nil.
func (e *Entry) Written() *Outcome {
	done := e.Done
	for done != nil && done.Detour != nil {
		done = done.Before
	}
	return done
}

// A Span is a text in the stage's base file.
type Span struct {
	Kept         bool
	Offset, Size int64
}

// An Outcome is what an apply did at one path.
type Outcome struct {
	Was, Now Node     // equal if there is nothing to undo
	Saved    string   // the file with Was's content
	Text     Span     // Now's content, if the run went on
	Merged   Node     // what was written in place of Now, with the user's changes in it
	Detour   *Detour  // set if nothing was written, as Now comes with a commit
	Before   *Outcome // for a detour, the apply before it
}

// Left returns what the apply left on the host.
func (o *Outcome) Left() Node {
	if o.Merged.Exists() {
		return o.Merged
	}
	return o.Now
}

// A Detour names a commit of the run that was not put on its branch.
type Detour struct{ Name, Commit string }

// A RefMove is a ref's change of value, whether it is loose or packed.
type RefMove struct {
	Repo   Place
	Update struct{ Name, Old, New string }
	Host   string // the value that applies have left on the host
	Stale  bool   // the user moved it during the run

	Left             bool   // applies have left it as the user has it
	Landed, LandedAt string // the branch that an apply made in its place, and its value
}

// A Node is the state of one path. Its zero value is nothing being there.
type Node struct {
	Type         manifest.Type // whose numbers have not changed
	Mode         uint32        // as stat gives it
	UID, GID     uint32
	Size         int64
	Mtime, Ctime int64
	Inode        struct{ Dev, Ino uint64 }
	Device       uint64
	Target       string
	Digest       string // of a file's content, once read
	Meaning      string // of a git index, leaving out cached file times
}

func stat(root *fstree.Root, rel string) (Node, error) {
	st, err := root.Lstat(rel)
	if err != nil || st.Mode == 0 {
		return Node{}, err
	}
	n := Node{Type: manifest.FromStat(rel, &st).Type, Mode: st.Mode, UID: st.Uid, GID: st.Gid, Mtime: st.Mtim.Nano(), Ctime: st.Ctim.Nano(), Device: st.Rdev}
	n.Inode.Dev, n.Inode.Ino = st.Dev, st.Ino
	switch n.Type {
	case manifest.File:
		n.Size = st.Size
	case manifest.Link:
		n.Target, err = root.Readlink(rel)
	}
	return n, err
}

// hash fills in a file's digest, unless it may not be read.
func (n *Node) hash(root *fstree.Root, rel string) error {
	e := manifest.Entry{Path: rel, Node: manifest.Node{Type: n.Type, Flags: manifest.Unread, Size: n.Size}}
	err := e.Read(root, nil)
	if e.Readable() {
		n.Digest = hex.EncodeToString(e.Digest[:])
	}
	return err
}

// Exists reports whether something is there.
func (n Node) Exists() bool { return n.Type != manifest.None }

func (n Node) isDir() bool { return n.Type == manifest.Dir }

// Current returns the node in today's form. A file whose digest is not known is Unread.
func (n Node) Current() manifest.Node {
	now := manifest.Node{Type: n.Type, Target: n.Target}
	switch n.Type {
	case manifest.Dir:
		now.Mode = n.Mode & (0o777 | unix.S_ISVTX)
	case manifest.File:
		now.Mode, now.Size, now.Mtime = n.Mode&0o777, n.Size, n.Mtime
		digits, large := strings.CutPrefix(n.Digest, "blocks:")
		sum, err := hex.DecodeString(digits)
		switch {
		case err != nil || len(sum) != len(now.Digest):
			now.Flags = manifest.Unread
		case large: // fstree.Digest has since gained this last step
			now.Digest = sha512.Sum512_256(sum)
		default:
			now.Digest = content.Digest(sum)
		}
	}
	return now
}

// Same compares type, permissions and content. Files that were not read differ.
func (n Node) Same(o Node) bool {
	if n.Meaning != "" && o.Meaning != "" {
		return n.Meaning == o.Meaning
	}
	a, b := n.Current(), o.Current()
	return a.Same(b) && !a.Is(manifest.Unread)
}
