package apply

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/hold"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

const (
	AddedInside = "it was added on the host, in a folder that is to be removed"
	justChanged = "it was changed on the host while the changes were being written"
)

// A Move takes one path of the host from what is there to what is wanted.
type Move struct {
	Path      string
	Change    *stage.Entry // nil for a path that is only in the way
	From, To  stage.Node
	run       stage.Node // the run's version that it stands for
	base      stage.Node // what the change begins from, with the user's credentials in place of stand-ins, as in to
	Skip      bool       // the host needs no change
	ViaCommit bool       // it comes with a commit that goes to another branch, so it is not written
	waits     bool       // it rides, but the commit has only a part of it, so it stays pending
	Merged    bool       // it has changes from both sides
	Why       string     // the conflict, if there is one
	conflict  bool       // from is the user's work, and is overridden

	displaced string // the value of a ref that it overrides
	OfGit     bool   // it writes facts, and is on record through them

	restored []restoration // the credentials that it puts back
}

func (m *Move) writes() bool { return !m.Skip && !m.ViaCommit }

// A Planner works out an apply, an undo or a sync. It plans the files itself, and leaves git's state to Git.
type Planner struct {
	*draft
	Git *GitPlanner

	appliedThen content.Digest // what had been applied when the plan was made
	databases   [][]*Move
	visited     map[string]bool // folders that needParents has found in place
}

// A draft is the plan so far, which both planners add to. It has its own copy of the run's work.
type draft struct {
	*stage.Changeset
	Host    Target
	Sel     Selection
	plan    *Plan
	Syncing bool
	Undoing bool
	Chosen  map[*stage.Entry]bool
	Moves   map[string]*Move
}

// Close releases the workspace and git's objects.
func (p *draft) Close() {
	p.Changeset.Close()
	p.Host.Root.Close()
}

// Sorted lists the moves, each folder before its contents.
func (p *draft) Sorted() []*Move {
	return slices.SortedFunc(maps.Values(p.Moves), func(a, b *Move) int { return fstree.Compare(a.Path, b.Path) })
}

// JudgeChanges marks the changes that are held.
func (p *draft) JudgeChanges() error { return hold.Judge(p.Changeset) }

func (p *draft) report(c Conflict) {
	if p.Sel.Force {
		p.plan.Overridden = append(p.plan.Overridden, c)
	} else {
		p.plan.Conflicts = append(p.plan.Conflicts, c)
	}
}

func (p *draft) note(format string, args ...any) {
	p.plan.Notes = append(p.plan.Notes, fmt.Sprintf(format, args...))
}

// InRepo names a repository in a sentence, unless it is the workspace's own.
func (p *draft) InRepo(r *stage.Repo) string {
	if r.HasWorkTree && r.WorkTree == "" {
		return ""
	}
	return " in " + p.Of.Show(cmp.Or(r.WorkTree, r.GitDir))
}

func (p *draft) holdBack(c *stage.Entry) {
	p.Chosen[c] = c.Role == stage.RoleConfig
	if c.Pending() { // of git's settings, the harmless ones still arrive
		p.plan.Held = append(p.plan.Held, p.Describe(c, c.Base, c.New))
	}
}

// NewPlanner returns a planner with no moves yet. The caller closes it.
func NewPlanner(s *stage.Stage, sel Selection) (*Planner, error) {
	current, err := s.CapturedChanges()
	if err != nil {
		return nil, err
	}
	w := current.With(stage.WorthKeeping(current.Paths), stage.WorthKeeping(current.GitFacts))
	w.Classify()
	if err := w.Complete(); err != nil {
		return nil, err
	}
	host, err := OpenTarget(s)
	if err != nil {
		return nil, err
	}
	d := &draft{Changeset: w, Host: host, Sel: sel, Moves: map[string]*Move{}, Chosen: map[*stage.Entry]bool{}}
	p := &Planner{draft: d, appliedThen: s.Rec.Applied, visited: map[string]bool{}, Git: &GitPlanner{
		draft: d, withGit: map[string]bool{}, Advanced: map[*stage.Entry]bool{}, Sets: map[string]*factSet{}, taken: map[*stage.Entry]bool{},
		riding: map[*stage.Entry]bool{}, extraFacts: map[*stage.Repo]gitstate.Facts{}, objects: map[*stage.Repo][]string{},
	}}
	d.plan = &Plan{Planner: p}
	return p, nil
}

// NewPlan works out what applying a selection would do. It changes nothing in the workspace.
func NewPlan(s *stage.Stage, sel Selection) (*Plan, error) {
	if err := s.KeepContents(); err != nil {
		return nil, err
	}
	sel.Paths = slices.Clone(sel.Paths)
	p, err := NewPlanner(s, sel)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	for _, step := range []func() error{
		p.JudgeChanges,
		p.Git.ReadGit, // before choose, as it may add changes
		p.choose,
		p.Git.routeGit, // before the files, as it says which of them come with a commit
		p.AddChosen,
		p.checkCredentials,
		p.Git.noteCommittedStandIns,
		p.JoinDatabases,
		p.checkOthers,
		p.Git.writeGit,
		p.conclude,
		mergeAdvisor{p.Git}.adviseOnMerges, // last, as it must see all that the plan writes and removes
	} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return p.plan, nil
}

// listed returns the change at a path, or one that changes nothing.
func (p *Planner) listed(path string) (*stage.Entry, error) {
	if c := p.ByPath[path]; c != nil {
		return c, nil
	}
	var there stage.Node
	if p.PartOf(path) != "" {
		e, err := manifest.Stat(p.Host.Root, path)
		if err != nil {
			return nil, err
		} else if e.Stamp.Ctime <= p.EarliestEdit() { // as for a change that is first seen
			there = e.Node
		}
	}
	return p.ChangeAt(path, false, there), nil
}

// AddChosen compares the three versions of each selected path.
func (p *Planner) AddChosen() error {
	for _, c := range p.Paths {
		if p.Chosen[c] {
			if err := p.add(c); err != nil {
				return err
			}
		}
	}
	p.followContents()
	p.noteWaiting()
	return nil
}

// add compares the three versions of one path.
func (p *Planner) add(c *stage.Entry) (err error) {
	m := &Move{Path: c.Path, Change: c, To: c.New, run: c.New, base: c.Base}
	if choice, partly := p.Sel.Hunks[p.Of.Show(c.Path)]; partly {
		m.run, err = WithHunks(p.Changeset, c, choice)
		if err != nil {
			return err
		}
		m.To = m.run
	}
	m.From, err = p.Host.Observe(c.Path, c.Base)
	if err != nil {
		return err
	}
	p.Moves[c.Path] = m
	if err := p.restoreCredentials(m); err != nil {
		return err
	}
	switch from, base := m.From, m.base; {
	case c.Role == stage.RoleConfig:
		return p.mergeConfig(m)
	case from.IsDir() && m.To.IsDir() && !base.IsDir(), from.Same(m.To), p.Host.holds(c.Path, from, m.To),
		c.Role == stage.RoleCarried && stage.IsStored(c) && from.Exists():
		m.Skip = true
	case from.Same(base) && !p.isRewritten(c, from), p.StillHas(c, from, base), from.IsDir() && base.IsDir() && !m.To.IsDir(): // clearFolder checks its contents
	default:
		m.Why = describeEdit(base, from)
		err = p.merge(m)
	}
	p.Git.decideRide(m)
	return err
}

// followContents leaves a folder alone where all that would be made or removed in it is left alone.
// A folder that something is written in cannot be left to a commit.
func (p *Planner) followContents() {
	cleared := map[string]bool{} // the folders that must go, as a file is written in their place or above them
	for _, c := range p.Paths {
		m := p.Moves[c.Path]
		if m != nil && cleared[fstree.Parent(c.Path)] {
			m.ViaCommit, cleared[c.Path] = false, true
		} else if m != nil && m.writes() && m.To.IsLeaf() && m.From.IsDir() {
			cleared[c.Path] = true
		}
	}
	active, passive := map[string]bool{}, map[string]bool{}
	for _, c := range slices.Backward(p.Paths) {
		m, parent := p.Moves[c.Path], fstree.Parent(c.Path)
		if m != nil && m.writes() && c.Role == stage.RoleWork && passive[c.Path] && (m.To.IsDir() && !active[c.Path] || !m.To.Exists() && m.From.IsDir() && !cleared[c.Path]) {
			m.ViaCommit = true
		} else if m != nil && m.To.IsDir() && active[c.Path] {
			m.ViaCommit = false
		}
		switch {
		case m != nil && m.ViaCommit || m == nil && p.Git.Advanced[c] && !c.Differs():
			passive[parent] = true
		case m != nil && m.To.Exists():
			active[parent] = true
		}
	}
}

func describeEdit(expected, found stage.Node) string {
	switch {
	case !found.Exists():
		return "it has been deleted on the host"
	case expected.Is(manifest.Unknown):
		return "it was changed on the host during the run"
	case !expected.Exists():
		return "it has been created on the host"
	}
	return "it has been changed on the host"
}

// conclude deals with the folders around the moves, and fills in the plan.
func (p *Planner) conclude() error {
	for _, m := range p.Sorted() {
		if m.ViaCommit {
			continue
		} else if m.Why != "" {
			p.conflict(m, m.Why)
		}
		if err := p.needParents(m); err != nil {
			return err
		}
		if err := p.clearFolder(m); err != nil {
			return err
		}
	}
	for _, m := range p.Sorted() {
		c := m.Change
		if c == nil || m.ViaCommit {
			continue
		}
		if from := c.Base; p.Undoing {
			p.plan.Changes = append(p.plan.Changes, p.Describe(c, c.Done.Now, m.To))
		} else if !from.Same(m.run) {
			p.plan.Changes = append(p.plan.Changes, p.Describe(c, from, m.run))
		}
		if m.Merged && !m.Skip && c.Role == stage.RoleWork {
			p.plan.Merged = append(p.plan.Merged, p.Of.Show(m.Path))
		}
	}
	p.plan.Digest = p.digest()
	return nil
}

func (p *Planner) conflict(m *Move, why string) {
	m.conflict = true
	c := Conflict{Path: p.Of.Show(m.Path), Why: why, Displaced: m.displaced}
	if m.displaced != "" {
		c.Ref = fstree.Below(m.Path, m.Change.Repo.GitDir)
	}
	p.report(c)
}

// needParents remakes the folders above a path that the user has removed or
// replaced, and has those opened that were already read-only when the run wrote in them.
func (p *Planner) needParents(child *Move) error {
	if !child.writes() {
		return nil
	}
	inGit := child.OfGit || child.Change != nil && child.Change.Repo != nil && child.Change.Repo.Known
	for dir := fstree.Parent(child.Path); dir != "" && !p.visited[dir]; dir = fstree.Parent(dir) {
		m := p.Moves[dir]
		if m != nil && m.writes() {
			return nil
		}
		from, err := p.Host.Observe(dir, stage.Node{})
		if err != nil {
			return err
		}
		p.visited[dir] = from.IsDir()
		switch {
		case from.Locked() && p.wasLocked(dir):
			p.Moves[dir] = &Move{Path: dir, From: from, To: from, run: from, Change: changeOf(m)}
		case from.IsDir() || !child.To.Exists():
		default:
			made := &Move{Path: dir, From: from, To: stage.Node{Type: manifest.Dir, Mode: 0o755}, OfGit: inGit}
			if was := p.NodeAt(dir); was.IsDir() {
				made.To.Mode = was.Mode
			}
			p.Moves[dir] = made
			// Git removes its empty folders as it goes, and a folder that only a commit had is no loss.
			if from.Exists() || !inGit && p.HadAt(dir) && !p.Undoing {
				p.conflict(made, "this folder has been removed or replaced on the host")
			}
		}
	}
	return nil
}

func changeOf(m *Move) *stage.Entry {
	if m == nil {
		return nil
	}
	return m.Change
}

// wasLocked tells a folder that the run had to get through from one that the user has locked since.
func (p *Planner) wasLocked(dir string) bool {
	if c := p.ByPath[dir]; c != nil {
		return c.Start.Locked() || c.Base.Locked() || c.New.Locked()
	}
	return p.PartOf(dir) != "" || p.Files.Node(dir).Locked()
}

// clearFolder finds what the user has put in a folder that is to go.
func (p *Planner) clearFolder(m *Move) error {
	if !m.From.IsDir() || m.To.IsDir() || !m.writes() {
		return nil
	}
	names, err := p.Host.Names(m.Path)
	if err != nil {
		return err
	}
	for _, name := range names {
		path := fstree.Join(m.Path, name)
		if inner := p.Moves[path]; inner != nil && !inner.To.Exists() && inner.writes() {
			continue
		}
		from, err := p.Host.Observe(path, stage.Node{})
		if err != nil {
			return err
		}
		inner := &Move{Path: path, From: from, OfGit: m.OfGit && from.IsDir()}
		p.Moves[path] = inner
		if !inner.OfGit {
			p.conflict(inner, AddedInside)
		}
		if err := p.clearFolder(inner); err != nil {
			return err
		}
	}
	return nil
}

// digest covers every path that would be written, with its type, mode and content, and every fact that would be set.
func (p *Planner) digest() string {
	sum := sha256.New()
	for _, m := range p.Sorted() {
		if !m.OfGit && !m.ViaCommit {
			fmt.Fprintf(sum, "%q %d %o %s %q\n", p.Of.Show(m.Path), m.To.Type, m.To.Mode, m.To.Digest, m.To.Target)
		}
	}
	for _, s := range p.Git.SetsInOrder() {
		fmt.Fprintf(sum, "%q %q %q\n", p.Of.Show(s.Repo.GitDir), s.Key, s.To)
	}
	return hex.EncodeToString(sum.Sum(nil))
}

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
