package stage

import (
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// When a run's commits go to a branch that the user is not on, the files that they change are not written:
// those ride with the commits. What the run has done to them since waits until the user has merged.

// isApart reports whether the commits that a run has checked out arrive without their files.
func (p *planner) isApart(co *checkout) bool {
	return !p.syncing && co != nil && !co.together && p.withGit[co.Common] && p.arrives(co)
}

// decideRide sets m.rides, and m.waits if the commit does not have all of the change.
func (p *planner) decideRide(m *move) {
	c := m.change
	co := p.checkoutOf(c.path)
	if c.role != roleWork || !p.isApart(co) {
		return
	}
	h := p.historyFor(co.repo)
	sides, committed := co.committed[fstree.Below(c.path, co.WorkTree)]
	whole := h.isAsCommitted(c.new, sides[1])
	switch above := p.moves[fstree.Parent(c.path)]; {
	case above != nil && above.waits && above.to.IsDir(): // in a folder that would be in the way of the commit's file
		m.rides, m.waits = true, true
	case !committed, c.new.IsDir() && whole && !c.base.IsLeaf(), c.base.IsDir() && !whole:
	case c.base.IsLeaf() && m.from.Same(c.base) && !h.isAsCommitted(c.base, sides[0]):
		// Uncommitted work of the user's that the run has built on would meet its own successor in the merge.
	default:
		m.rides, m.waits = true, !whole
	}
}

// listTakenBack gives a change to each file that the run's commits change and that it has since put back as it was.
// Otherwise nothing would seem to wait there.
func (p *planner) listTakenBack() error {
	for _, co := range p.checkouts {
		if !p.isApart(co) {
			continue
		}
		h := p.historyFor(co.repo)
		for name, sides := range co.committed {
			path := fstree.Join(co.WorkTree, name)
			c, now := p.byPath[path], p.node(path)
			isListed := c != nil && (c.differs() || c.done != nil)
			if isListed || now.IsDir() || h.isAsCommitted(now, sides[1]) || !h.isAsCommitted(now, sides[0]) || p.heldIn([]string{co.WorkTree}, name, sides[1].Mode == gitdata.ModeLink) != "" {
				continue
			}
			if err := p.advanceFile(h, path, sides); err != nil {
				return err
			}
			c = p.byPath[path]
			if c != nil {
				p.chosen[c] = c.differs()
			}
		}
		p.index()
	}
	return nil
}

// noteWaiting names what is left for a later apply.
func (p *planner) noteWaiting() {
	var paths []string
	for _, m := range p.sorted() {
		if m.rides && m.waits {
			paths = append(paths, p.stage.show(m.path))
		}
	}
	if len(paths) > 0 {
		p.note("the run has changed %s again since its last commit, such as %s; that waits, so apply again once you have merged", count(len(paths), "committed file"), paths[0])
	}
}
