package stage

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// move takes one host path from what is there now to what is wanted.
type move struct {
	entry     *entry
	from, to  node
	skip      bool // the host needs no change
	conflict  bool // from is the user's work
	saved     string
	displaces bool // it carries a ref that the user has moved
	merged    bool // it has changes from both sides, and lines is its content
	lines     []byte
	why       string  // the conflict, unless a later step settles it
	detour    *detour // it is skipped because it goes with this commit
	shown     bool    // though a view has it
	aside     bool    // it makes or removes a branch of Cordon's, and gets no entry
}

// refPlan is what a plan has found out about refs.
type refPlan struct {
	routes  map[place]route // by ref
	watched []refValue      // what must still hold under git's locks
}

// planner works out the moves of an apply or an undo. They are the same
// operation, with the wanted state taken from the stage or from the saved originals.
type planner struct {
	stage         *Stage
	manifest      *manifest
	hosts, staged roots
	entries       map[place]*entry
	moves         map[place]*move
	plan          *Plan
	refPlan

	packed map[place]map[string]string
	stores map[place]*objects
	bases  map[string]string
}

// Plan works out what applying a selection would do. It changes nothing.
func (s *Stage) Plan(sel Selection) (*Plan, error) {
	sel.Paths = slices.Clone(sel.Paths)
	return planOf(s.plan(sel, false))
}

// PlanUndo works out what taking back everything applied would do.
// Its Changes are empty if nothing is applied.
func (s *Stage) PlanUndo(force bool) (*Plan, error) {
	return planOf(s.plan(Selection{Force: force}, true))
}

func planOf(p *planner, _ []*move, err error) (*Plan, error) {
	if err != nil {
		return nil, err
	}
	return p.plan, nil
}

func (s *Stage) newPlanner(plan *Plan) (p *planner, err error) {
	p = &planner{
		stage: s, plan: plan, refPlan: refPlan{routes: map[place]route{}}, moves: map[place]*move{},
		packed: map[place]map[string]string{}, stores: map[place]*objects{}, bases: map[string]string{},
	}
	if p.manifest, err = s.captured(); err != nil {
		return nil, err
	}
	if p.hosts, err = openRoots(s.hostDirs()); err != nil {
		return nil, err
	}
	if p.staged, err = openRoots(s.stagedDirs()); err != nil {
		p.close()
		return nil, err
	}
	p.entries = byPlace(p.manifest.Entries)
	return p, nil
}

func (p *planner) close() {
	for _, store := range p.stores {
		store.close()
	}
	p.hosts.close()
	p.staged.close()
}

func (p *planner) sorted() []*move {
	return slices.SortedFunc(maps.Values(p.moves), func(a, b *move) int { return a.entry.At.compare(b.entry.At) })
}

func (s *Stage) plan(sel Selection, undo bool) (*planner, []*move, error) {
	p, err := s.newPlanner(&Plan{selection: sel, undo: undo})
	if err != nil {
		return nil, nil, err
	}
	defer p.close()
	chosen, err := p.choose()
	if err != nil {
		return nil, nil, err
	}
	each := func(step func(*entry) error) func() error {
		return func() error {
			for _, e := range chosen {
				if err := step(e); err != nil {
					return err
				}
			}
			return nil
		}
	}
	for _, step := range []func() error{
		each(p.add),
		p.routeRefs, // before any conflict is reported, since it settles some
		p.routeCheckouts,
		each(p.conclude),
		each(p.needParent),
		each(p.clearFolder),
	} {
		if err := step(); err != nil {
			return nil, nil, err
		}
	}
	p.checkRefs()
	if !undo {
		p.plan.Indexes = s.indexUpdates(slices.DeleteFunc(chosen, func(e *entry) bool { return p.moves[e.At].detour != nil }))
	}
	moves := p.sorted()
	p.plan.Digest = s.digest(moves)
	return p, moves, nil
}

// observe returns the host's node at an entry, read as far as needed to compare it.
func (s *Stage) observe(hosts roots, e *entry) (node, error) {
	host := hosts[e.At.Tree]
	n, err := statNode(host, e.At.Rel)
	if err != nil || n.Type != typeFile {
		return n, err
	}
	// A ctime from before the run cannot hide a write in the same clock tick.
	if n.looksLike(e.Base) && n.Ctime == e.Base.Ctime && n.Ctime < s.setup.Trees[e.At.Tree].Start {
		return e.Base, nil
	}
	if e.Role == roleIndex {
		n.Meaning = readIndex(host, e.At.Rel, e.Format).Meaning
	}
	return n, n.hash(host, e.At.Rel)
}

func (p *planner) add(e *entry) error {
	e = p.current(e)
	from, err := p.stage.observe(p.hosts, e)
	if err != nil {
		return err
	}
	expected, m := e.expected(), &move{entry: e, from: from, to: e.New}
	if p.plan.undo {
		expected, m.to = e.Done.left(), e.Done.Was
	}
	p.moves[e.At] = m
	if e.changed() {
		p.plan.Changes = append(p.plan.Changes, p.stage.change(e, expected, m.to))
	}
	relink := e.Relink
	if p.plan.undo {
		relink = from.Linked && e.Done.Saved != ""
	}
	switch {
	case p.plan.undo && e.Done.Was == e.Done.Now: // the user had made the same change
		m.to, m.skip = from, true
	case e.Role == roleObject && from.exists() && m.to.exists(),
		from.isDir() && m.to.isDir() && !expected.isDir():
		m.skip = true
	case from.same(m.to):
		m.skip = !relink
	case from.isDir() && expected.isDir() && !m.to.isDir() && e.Stale == "":
		// Its mode no longer matters, and clearFolder checks its contents.
	case (!from.same(expected) || e.Stale != "" && e.Done == nil) && p.mergeReflog(m):
	case !from.same(expected):
		m.why = describeEdit(expected, from)
	case e.Stale != "" && e.Done == nil:
		m.why = e.Stale
	}
	return p.merge(m)
}

func (p *planner) conclude(e *entry) error {
	if m := p.moves[e.At]; m.why != "" {
		p.conflict(m, m.why)
	} else if m.merged && !m.skip && e.Role == roleWork {
		p.plan.Merged = append(p.plan.Merged, p.stage.display(e.At))
	}
	return nil
}

func describeEdit(expected, found node) string {
	switch {
	case !found.exists():
		return "it has been deleted on the host"
	case !expected.exists():
		return "it has been created on the host"
	}
	return "it has been changed on the host"
}

func (p *planner) conflict(m *move, why string) {
	m.conflict = true
	p.report(Conflict{Path: p.stage.display(m.entry.At), Why: why})
}

// report adds a conflict, in place of any that ref's own file has had.
func (p *planner) report(c Conflict) {
	list := &p.plan.Conflicts
	if p.plan.selection.Force {
		list = &p.plan.Overridden
	}
	if c.Ref != "" {
		*list = slices.DeleteFunc(*list, func(earlier Conflict) bool { return earlier.Path == c.Path })
	}
	*list = append(*list, c)
}

// extra adds a move for a path that the workload did not change but that is in the way.
func (p *planner) extra(at place, from, to node) *move {
	e := p.entries[at]
	if e == nil {
		e = &entry{At: at, Base: to, New: to}
	}
	m := &move{entry: e, from: from, to: to}
	p.moves[at] = m
	return m
}

// needParent remakes the folders above an entry that the user has removed or replaced.
func (p *planner) needParent(e *entry) error {
	child := p.moves[e.At]
	if !child.to.exists() || child.from.exists() || child.detour != nil {
		return nil
	}
	for at := e.At.parent(); at.Rel != "" && p.moves[at] == nil; at = at.parent() {
		from, err := statNode(p.hosts[at.Tree], at.Rel)
		if err != nil || from.isDir() {
			return err
		}
		if err := from.hash(p.hosts[at.Tree], at.Rel); err != nil {
			return err
		}
		m := p.extra(at, from, node{Type: typeDir, Mode: 0o755})
		m.aside = child.aside
		// Git removes its empty folders as it goes.
		if from.exists() || !e.isGit() || fstree.Within(e.Repo, at.Rel) {
			p.conflict(m, "this folder has been removed or replaced on the host")
		}
	}
	return nil
}

// clearFolder finds what the user has put in a folder that is to go.
func (p *planner) clearFolder(e *entry) error {
	if m := p.moves[e.At]; !m.from.isDir() || m.to.isDir() || m.skip {
		return nil
	}
	host := p.hosts[e.At.Tree]
	inside, err := names(host, e.At.Rel)
	if err != nil {
		return err
	}
	for _, name := range inside {
		at := e.At.join(name)
		if m := p.moves[at]; m != nil && !m.to.exists() {
			continue
		}
		from, err := statNode(host, at.Rel)
		if err == nil {
			err = from.hash(host, at.Rel)
		}
		if err != nil {
			return err
		}
		m := p.extra(at, from, node{})
		p.conflict(m, addedInside)
		if err := p.clearFolder(m.entry); err != nil {
			return err
		}
	}
	return nil
}

// checkRefs compares values, since the user's git may have moved a ref between its own file and packed-refs.
func (p *planner) checkRefs() {
	for _, r := range p.manifest.Refs {
		at, m := r.Repo.join(r.Update.Name), refCarrier(r, p.moves)
		way, routed := p.routes[at]
		if m == nil || m.detour != nil || routed && way.from == "" || p.plan.undo && r.Left || !p.plan.undo && !p.carries(r) {
			continue
		}
		now, want := p.hostRef(r.Repo, r.Update.Name), r.Update.New
		if p.watched = append(p.watched, refValue{r.Repo, r.Update.Name, now}); routed {
			r.Update.Old = now
			p.plan.Refs = append(p.plan.Refs, r.Update)
			continue
		}
		if p.plan.undo {
			want = r.Update.Old
			p.plan.Refs = append(p.plan.Refs, RefUpdate{Repo: r.Update.Repo, Name: r.Update.Name, Old: r.Host, New: want})
		} else {
			p.plan.Refs = append(p.plan.Refs, r.Update)
		}
		shadows := p.plan.undo && m.skip && now != want // the applied value was packed, and would stay
		if now != want && (now != r.Host || r.Stale && now == r.Update.Old) || shadows || m.conflict && m.entry.At == at {
			m.displaces = true
			c := Conflict{Path: p.stage.display(at), Why: "this ref has been moved or packed on the host", Ref: r.Update.Name}
			if now != want {
				c.Displaced = now
			}
			p.report(c)
		}
	}
}

// refCarrier returns the move that carries a ref's new value, if there is one.
func refCarrier(r refMove, moves map[place]*move) *move {
	if m := moves[r.Repo.join(r.Update.Name)]; m != nil {
		return m
	}
	return moves[r.Repo.join("packed-refs")]
}

// content stands in for the digest of a move whose bytes are not what counts.
func (m *move) content() string {
	if m.detour != nil {
		return m.detour.Commit + m.to.Digest
	} else if m.merged {
		return m.to.Meaning
	}
	return ""
}

// digest covers every path that would be written, with its type, mode, content and hard links.
func (s *Stage) digest(moves []*move) string {
	sum := sha256.New()
	first := map[inode]int{}
	for i, m := range moves {
		if m.to.Linked && first[m.to.Inode] == 0 {
			first[m.to.Inode] = i + 1
		}
		fmt.Fprintf(sum, "%s\x00%d %o %d %s %s\x00", s.display(m.entry.At), m.to.Type, m.to.perm(), first[m.to.Inode], cmp.Or(m.content(), m.to.Digest), m.to.Target)
	}
	return hex.EncodeToString(sum.Sum(nil))
}
