package stage

import (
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
	merged    bool // it is a reflog with lines from both sides, and lines is its content
	lines     []byte
}

// planner works out the moves of an apply or an undo. They are the same
// operation, with the wanted state taken from the stage or from the saved originals.
type planner struct {
	stage    *Stage
	manifest *manifest
	hosts    roots
	entries  map[place]*entry
	moves    map[place]*move
	plan     *Plan
}

// Plan works out what applying a selection would do. It changes nothing.
func (s *Stage) Plan(sel Selection) (*Plan, error) {
	sel.Paths = slices.Clone(sel.Paths)
	p, _, err := s.plan(sel, false)
	return p, err
}

// PlanUndo works out what taking back everything applied would do.
// Its Changes are empty if nothing is applied.
func (s *Stage) PlanUndo(force bool) (*Plan, error) {
	p, _, err := s.plan(Selection{Force: force}, true)
	return p, err
}

func (s *Stage) plan(sel Selection, undo bool) (*Plan, []*move, error) {
	m, err := s.captured()
	if err != nil {
		return nil, nil, err
	}
	hosts, err := openRoots(s.hostDirs())
	if err != nil {
		return nil, nil, err
	}
	defer hosts.close()
	p := &planner{s, m, hosts, byPlace(m.Entries), map[place]*move{}, &Plan{selection: sel, undo: undo}}
	chosen, err := p.choose()
	if err != nil {
		return nil, nil, err
	}
	for _, step := range []func(*entry) error{p.add, p.needParent, p.clearFolder} {
		for _, e := range chosen {
			if err := step(e); err != nil {
				return nil, nil, err
			}
		}
	}
	p.checkRefs()
	if !undo {
		p.plan.Indexes = s.indexUpdates(chosen)
	}
	moves := slices.SortedFunc(maps.Values(p.moves), func(a, b *move) int { return a.entry.At.compare(b.entry.At) })
	p.plan.Digest = s.digest(moves)
	return p.plan, moves, nil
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
	from, err := p.stage.observe(p.hosts, e)
	if err != nil {
		return err
	}
	expected, m := e.expected(), &move{entry: e, from: from, to: e.New}
	if p.plan.undo {
		m.to = e.Done.Was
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
		p.conflict(m, describeEdit(expected, from))
	case e.Stale != "" && e.Done == nil:
		p.conflict(m, e.Stale)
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
	if m := p.moves[e.At]; !m.to.exists() || m.from.exists() {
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
	packed := map[place]map[string]string{}
	for _, r := range p.manifest.Refs {
		at, host := r.Repo.join(r.Update.Name), p.hosts[r.Repo.Tree]
		m := refCarrier(r, p.moves)
		if m == nil {
			continue
		}
		if _, ok := packed[r.Repo]; !ok {
			packed[r.Repo] = packedRefs(host, r.Repo.Rel)
		}
		now, want := hostRef(host, r.Repo.Rel, r.Update.Name, packed[r.Repo]), r.Update.New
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

// digest covers every path that would be written, with its type, mode, content and hard links.
func (s *Stage) digest(moves []*move) string {
	sum := sha256.New()
	first := map[inode]int{}
	for i, m := range moves {
		if m.to.Linked && first[m.to.Inode] == 0 {
			first[m.to.Inode] = i + 1
		}
		fmt.Fprintf(sum, "%s\x00%d %o %d %s %s\x00", s.display(m.entry.At), m.to.Type, m.to.perm(), first[m.to.Inode], m.to.Digest, m.to.Target)
	}
	return hex.EncodeToString(sum.Sum(nil))
}
