package stage

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

const (
	addedInside = "it was added on the host, in a folder that is to be removed"
	justChanged = "it was changed on the host while the changes were being written"
)

// A move takes one path of the host from what is there to what is wanted.
type move struct {
	path     string
	change   *change // nil for a path that is only in the way
	from, to node
	run      node   // the run's version that it stands for
	base     node   // what the change begins from, with the user's credentials in place of stand-ins, as in to
	skip     bool   // the host needs no change
	rides    bool   // it comes with a commit that goes to another branch, so it is not written
	waits    bool   // it rides, but the commit has only a part of it, so it stays pending
	merged   bool   // it has changes from both sides
	why      string // the conflict, if there is one
	conflict bool   // from is the user's work, and is overridden

	displaced string // the value of a ref that it overrides
	ofGit     bool   // it writes facts, and is on record through them

	restored []restoration // the credentials that it puts back
}

func (m *move) writes() bool { return !m.skip && !m.rides }

// A planner works out an apply, an undo or a sync. It has its own copy of the work, which it may add to.
type planner struct {
	*work
	host    target
	sel     Selection
	plan    *Plan
	syncing bool
	undoing bool

	appliedThen content.Digest // what had been applied when the plan was made

	chosen    map[*change]bool
	moves     map[string]*move
	databases [][]*move
	visited   map[string]bool // folders that needParents has found in place
	gitPlan
}

func (s *Stage) newPlanner(sel Selection) (*planner, error) {
	current, err := s.captured()
	if err != nil {
		return nil, err
	}
	w := current.with(stored(current.changes), stored(current.facts))
	w.classify()
	if err := w.complete(); err != nil {
		return nil, err
	}
	p := &planner{work: w, appliedThen: s.state.Applied, sel: sel, plan: &Plan{}, moves: map[string]*move{}, visited: map[string]bool{}, chosen: map[*change]bool{}, gitPlan: newGitPlan()}
	p.plan.planner, p.host.stage = p, s
	p.host.root, err = s.project.Host.Open(fstree.Read)
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (p *planner) close() {
	p.work.close()
	p.host.root.Close()
}

// Plan works out what applying a selection would do. It changes nothing in the workspace.
func (s *Stage) Plan(sel Selection) (*Plan, error) {
	if err := s.hold(); err != nil {
		return nil, err
	}
	sel.Paths = slices.Clone(sel.Paths)
	p, err := s.newPlanner(sel)
	if err != nil {
		return nil, err
	}
	defer p.close()
	for _, step := range []func() error{
		p.judgeChanges,
		p.readGit, // before choose, as it may add changes
		p.choose,
		p.routeGit, // before the files, as it says which of them come with a commit
		p.addChosen,
		p.checkCredentials,
		p.noteCommittedStandIns,
		p.joinDatabases,
		p.checkOthers,
		p.writeGit,
		p.conclude,
		p.adviseOnMerges, // last, as it must see all that the plan writes and removes
	} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return p.plan, nil
}

func (p *planner) sorted() []*move {
	return slices.SortedFunc(maps.Values(p.moves), func(a, b *move) int { return fstree.Compare(a.path, b.path) })
}

// listed returns the change at a path, or one that changes nothing.
func (p *planner) listed(path string) (*change, error) {
	if c := p.byPath[path]; c != nil {
		return c, nil
	}
	var there node
	if p.partOf(path) != "" {
		e, err := manifest.Stat(p.host.root, path)
		if err != nil {
			return nil, err
		} else if e.Stamp.Ctime <= p.earliestEdit() { // as for a change that is first seen
			there = e.Node
		}
	}
	return p.changeAt(path, false, there), nil
}

func (p *planner) addChosen() error {
	for _, c := range p.changes {
		if p.chosen[c] {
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
func (p *planner) add(c *change) (err error) {
	m := &move{path: c.path, change: c, to: c.new, run: c.new, base: c.base}
	if choice, partly := p.sel.Hunks[p.stage.show(c.path)]; partly {
		m.run, err = p.withHunks(c, choice)
		if err != nil {
			return err
		}
		m.to = m.run
	}
	m.from, err = p.host.observe(c.path, c.base)
	if err != nil {
		return err
	}
	p.moves[c.path] = m
	if err := p.restoreCredentials(m); err != nil {
		return err
	}
	switch from, base := m.from, m.base; {
	case c.role == roleConfig:
		return p.mergeConfig(m)
	case from.IsDir() && m.to.IsDir() && !base.IsDir(), from.Same(m.to), p.host.holds(c.path, from, m.to),
		c.role == roleCarried && isStored(c) && from.Exists():
		m.skip = true
	case from.Same(base) && !p.isRewritten(c, from), p.stillHas(c, from, base), from.IsDir() && base.IsDir() && !m.to.IsDir(): // clearFolder checks its contents
	default:
		m.why = describeEdit(base, from)
		err = p.merge(m)
	}
	p.decideRide(m)
	return err
}

// followContents leaves a folder alone where all that would be made or removed in it is left alone.
// A folder that something is written in cannot be left to a commit.
func (p *planner) followContents() {
	cleared := map[string]bool{} // the folders that must go, as a file is written in their place or above them
	for _, c := range p.changes {
		m := p.moves[c.path]
		if m != nil && cleared[fstree.Parent(c.path)] {
			m.rides, cleared[c.path] = false, true
		} else if m != nil && m.writes() && m.to.IsLeaf() && m.from.IsDir() {
			cleared[c.path] = true
		}
	}
	active, passive := map[string]bool{}, map[string]bool{}
	for _, c := range slices.Backward(p.changes) {
		m, parent := p.moves[c.path], fstree.Parent(c.path)
		if m != nil && m.writes() && c.role == roleWork && passive[c.path] && (m.to.IsDir() && !active[c.path] || !m.to.Exists() && m.from.IsDir() && !cleared[c.path]) {
			m.rides = true
		} else if m != nil && m.to.IsDir() && active[c.path] {
			m.rides = false
		}
		switch {
		case m != nil && m.rides || m == nil && p.advanced[c] && !c.differs():
			passive[parent] = true
		case m != nil && m.to.Exists():
			active[parent] = true
		}
	}
}

func describeEdit(expected, found node) string {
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
func (p *planner) conclude() error {
	for _, m := range p.sorted() {
		if m.rides {
			continue
		} else if m.why != "" {
			p.conflict(m, m.why)
		}
		if err := p.needParents(m); err != nil {
			return err
		}
		if err := p.clearFolder(m); err != nil {
			return err
		}
	}
	for _, m := range p.sorted() {
		c := m.change
		if c == nil || m.rides {
			continue
		}
		if from := c.base; p.undoing {
			p.plan.Changes = append(p.plan.Changes, p.describe(c, c.done.now, m.to))
		} else if !from.Same(m.run) {
			p.plan.Changes = append(p.plan.Changes, p.describe(c, from, m.run))
		}
		if m.merged && !m.skip && c.role == roleWork {
			p.plan.Merged = append(p.plan.Merged, p.stage.show(m.path))
		}
	}
	p.plan.Digest = p.digest()
	return nil
}

func (p *planner) conflict(m *move, why string) {
	m.conflict = true
	c := Conflict{Path: p.stage.show(m.path), Why: why, Displaced: m.displaced}
	if m.displaced != "" {
		c.Ref = fstree.Below(m.path, m.change.repo.GitDir)
	}
	p.report(c)
}

func (p *planner) report(c Conflict) {
	if p.sel.Force {
		p.plan.Overridden = append(p.plan.Overridden, c)
	} else {
		p.plan.Conflicts = append(p.plan.Conflicts, c)
	}
}

// needParents remakes the folders above a path that the user has removed or
// replaced, and has those opened that were already read-only when the run wrote in them.
func (p *planner) needParents(child *move) error {
	if !child.writes() {
		return nil
	}
	inGit := child.ofGit || child.change != nil && child.change.repo != nil && child.change.repo.known
	for dir := fstree.Parent(child.path); dir != "" && !p.visited[dir]; dir = fstree.Parent(dir) {
		m := p.moves[dir]
		if m != nil && m.writes() {
			return nil
		}
		from, err := p.host.observe(dir, node{})
		if err != nil {
			return err
		}
		p.visited[dir] = from.IsDir()
		switch {
		case from.Locked() && p.wasLocked(dir):
			p.moves[dir] = &move{path: dir, from: from, to: from, run: from, change: changeOf(m)}
		case from.IsDir() || !child.to.Exists():
		default:
			made := &move{path: dir, from: from, to: node{Type: manifest.Dir, Mode: 0o755}, ofGit: inGit}
			if was := p.node(dir); was.IsDir() {
				made.to.Mode = was.Mode
			}
			p.moves[dir] = made
			// Git removes its empty folders as it goes, and a folder that only a commit had is no loss.
			if from.Exists() || !inGit && p.hadAt(dir) && !p.undoing {
				p.conflict(made, "this folder has been removed or replaced on the host")
			}
		}
	}
	return nil
}

func changeOf(m *move) *change {
	if m == nil {
		return nil
	}
	return m.change
}

// wasLocked tells a folder that the run had to get through from one that the user has locked since.
func (p *planner) wasLocked(dir string) bool {
	if c := p.byPath[dir]; c != nil {
		return c.start.Locked() || c.base.Locked() || c.new.Locked()
	}
	return p.partOf(dir) != "" || p.files.Node(dir).Locked()
}

// clearFolder finds what the user has put in a folder that is to go.
func (p *planner) clearFolder(m *move) error {
	if !m.from.IsDir() || m.to.IsDir() || !m.writes() {
		return nil
	}
	names, err := p.host.names(m.path)
	if err != nil {
		return err
	}
	for _, name := range names {
		path := fstree.Join(m.path, name)
		if inner := p.moves[path]; inner != nil && !inner.to.Exists() && inner.writes() {
			continue
		}
		from, err := p.host.observe(path, node{})
		if err != nil {
			return err
		}
		inner := &move{path: path, from: from, ofGit: m.ofGit && from.IsDir()}
		p.moves[path] = inner
		if !inner.ofGit {
			p.conflict(inner, addedInside)
		}
		if err := p.clearFolder(inner); err != nil {
			return err
		}
	}
	return nil
}

// digest covers every path that would be written, with its type, mode and content, and every fact that would be set.
func (p *planner) digest() string {
	sum := sha256.New()
	for _, m := range p.sorted() {
		if !m.ofGit && !m.rides {
			fmt.Fprintf(sum, "%q %d %o %s %q\n", p.stage.show(m.path), m.to.Type, m.to.Mode, m.to.Digest, m.to.Target)
		}
	}
	for _, s := range p.setsInOrder() {
		fmt.Fprintf(sum, "%q %q %q\n", p.stage.show(s.repo.GitDir), s.key, s.to)
	}
	return hex.EncodeToString(sum.Sum(nil))
}

func (p *planner) judgeChanges() error { return p.judge() }
