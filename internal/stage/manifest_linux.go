package stage

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// manifest is what Capture found and what has been applied since.
type manifest struct {
	Round   int
	Entries []*entry // sorted by place
	Refs    []refMove
	Skipped []Skip
	Locked  []place        // host folders that were already read-only when the workload wrote in them
	Barred  []place        // git directories whose data is kept back for a secret
	Format  gitdata.Format // of the ids in a patch
}

// place is a path in one of the trees.
type place struct {
	Tree int
	Rel  string
}

func (p place) parent() place          { return place{p.Tree, fstree.Parent(p.Rel)} }
func (p place) join(name string) place { return place{p.Tree, fstree.Join(p.Rel, name)} }
func (p place) within(other place) bool {
	return p.Tree == other.Tree && fstree.Within(p.Rel, other.Rel)
}

func (p place) compare(o place) int {
	return cmp.Or(cmp.Compare(p.Tree, o.Tree), fstree.Compare(p.Rel, o.Rel))
}

// role is what a path is to git.
type role uint8

const (
	roleWork    role = iota // outside any git directory
	rolePrivate             // in one, and held
	roleScratch             // in one, and never applied
	roleObject              // the roles from here on are carried by apply
	roleFolder
	roleLog
	roleIndex
	roleRef
)

// entry is the history of one path.
type entry struct {
	At        place
	Base, New node     // on the host when first captured, and in the stage
	Done      *outcome // set once applied
	Stale     string   // the conflict, if the user changed it during the run
	Restored  bool     // its ctime says nothing, after an undo or a rebase, so only Base can show the user's edits
	Relink    bool     // unchanged, except that it shares its inode with a change
	Held      string
	Secret    string // why it is never applied
	Found     string // the same, if the reason lies in its own content
	Shown     string // its path with placeholders, if that has a secret in it
	Role      role
	Repo      string // the git directory it is in
	NewRepo   bool   // which the workload made
	Text      span   // the base's text in the base file
	Start     span   // for an index, or if Stale, what both sides began from
	StartMode uint32
	BaseID    string         // the base's id as a git blob
	Format    gitdata.Format // of an index
	Indexed   IndexUpdate    // what an index does to held paths
}

type span struct {
	Kept         bool
	Offset, Size int64
}

type outcome struct {
	Was, Now node
	Saved    string   // Was's content, below savedDir
	Text     span     // Now's content, if the run may yet change it
	Merged   node     // what was written in place of Now, with the user's changes in it
	Detour   *detour  // set if nothing was written, as Now comes with a commit
	Before   *outcome // for a detour, the last apply that took none
}

// left is what the apply left on the host.
func (o *outcome) left() node {
	if o.Merged.exists() {
		return o.Merged
	}
	return o.Now
}

// expected is what the host should have if the user has left the path alone.
func (e *entry) expected() node {
	if e.Done != nil {
		return e.Done.Now
	}
	return e.Base
}

func (e *entry) pending() bool { return e.Relink || !e.expected().same(e.New) }
func (e *entry) changed() bool { return e.pending() || !e.Base.same(e.New) }
func (e *entry) needed() bool  { return e.Done != nil || e.Restored || e.pending() }
func (e *entry) isGit() bool   { return e.Role >= roleObject && e.Held == "" }
func (e *entry) repo() place   { return place{e.At.Tree, e.Repo} }

// commonRepo is repo, or for a linked worktree the directory that has its objects.
func (e *entry) commonRepo() place {
	if above, name := fstree.Split(fstree.Parent(e.Repo)); name == "worktrees" {
		return place{e.At.Tree, above}
	}
	return e.repo()
}

func sortEntries(entries []*entry) {
	slices.SortFunc(entries, func(a, b *entry) int { return a.At.compare(b.At) })
}

func byPlace(entries []*entry) map[place]*entry {
	m := make(map[place]*entry, len(entries))
	for _, e := range entries {
		m[e.At] = e
	}
	return m
}

// latest returns the newest manifest, which is empty before the first Capture.
func (s *Stage) latest() (*manifest, error) {
	if s.manifest == nil {
		m := new(manifest)
		err := readRecord(s.path(manifestFile), m)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errEmptyRecord) {
			return nil, err
		}
		s.manifest = m
	}
	return s.manifest, nil
}

func (s *Stage) captured() (*manifest, error) {
	m, err := s.latest()
	if err == nil && m.Round != s.setup.Round {
		return nil, ErrNotCaptured
	}
	return m, err
}

func (s *Stage) change(e *entry, from, to node) Change {
	c := Change{
		Path: s.display(e.At), Kind: Modified, Held: e.Held != "", Reason: e.Held, Git: e.isGit(),
		Applied: !e.pending(), Dir: !from.isLeaf() && !to.isLeaf(), Size: to.Size,
	}
	if e.Role != roleWork {
		c.Repo = s.display(e.commonRepo())
	}
	if e.Secret != "" {
		c.Held, c.Secret, c.Reason = true, true, e.Secret
	}
	if e.Shown != "" {
		c.Path, c.Repo = e.Shown, ""
	}
	if !to.exists() {
		c.Kind = Deleted
	} else if !from.exists() {
		c.Kind = Added
	}
	return c
}

// Changes lists every changed path, applied or not, each folder before its contents.
func (s *Stage) Changes() ([]Change, error) {
	m, err := s.captured()
	if err != nil {
		return nil, err
	}
	var changes []Change
	for _, e := range m.Entries {
		if e.pending() {
			changes = append(changes, s.change(e, e.expected(), e.New))
		} else if e.changed() {
			changes = append(changes, s.change(e, e.Base, e.New))
		}
	}
	return changes, nil
}

// Pending reports whether there is unapplied work, held changes included.
func (s *Stage) Pending() (bool, error) {
	m, err := s.captured()
	if err != nil {
		return true, err
	}
	return slices.ContainsFunc(m.Entries, (*entry).unapplied), nil
}

// OnlyHeld reports whether all unapplied work is held.
func (s *Stage) OnlyHeld() (bool, error) {
	m, err := s.captured()
	if err != nil {
		return false, err
	}
	return !slices.ContainsFunc(m.Entries, func(e *entry) bool { return e.unapplied() && e.Held == "" && e.Secret == "" }), nil
}

func (e *entry) unapplied() bool {
	return e.pending() && (!e.isGit() || e.New.isLeaf() || e.expected().isLeaf())
}

// Skipped lists what the workload made that apply leaves out.
func (s *Stage) Skipped() ([]Skip, error) {
	m, err := s.captured()
	if err != nil {
		return nil, err
	}
	return m.Skipped, nil
}

// Refs lists the git refs that the changes move.
func (s *Stage) Refs() ([]RefUpdate, error) {
	m, err := s.captured()
	if err != nil {
		return nil, err
	}
	var refs []RefUpdate
	for _, r := range m.Refs {
		if !slices.ContainsFunc(m.Barred, r.Repo.within) {
			if r.Landed != "" && r.LandedAt == r.Update.New {
				r.Update.Name, r.Update.Old = r.Landed, ""
			}
			refs = append(refs, r.Update)
		}
	}
	return refs, nil
}
