package apply

import (
	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/hold"
)

// When a run's commits go to a branch that the user is not on, the files that they change are not written:
// those ride with the commits. What the run has done to them since waits until the user has merged.

// isApart reports whether the commits that a run has checked out arrive without their files.
func (p *GitPlanner) isApart(co *Checkout) bool {
	return !p.Syncing && co != nil && !co.Together && p.withGit[co.Common] && p.arrives(co)
}

// decideRide sets m.rides, and m.waits if the commit does not have all of the change.
func (p *GitPlanner) decideRide(m *Move) {
	c := m.Change
	co := p.CheckoutOf(c.Path)
	if c.Role != stage.RoleWork || !p.isApart(co) {
		return
	}
	h := p.HistoryFor(co.Repo)
	sides, committed := co.committed[fstree.Below(c.Path, co.WorkTree)]
	whole := h.IsAsCommitted(c.New, sides[1])
	switch above := p.Moves[fstree.Parent(c.Path)]; {
	case above != nil && above.waits && above.To.IsDir(): // in a folder that would be in the way of the commit's file
		m.ViaCommit, m.waits = true, true
	case !committed, c.New.IsDir() && whole && !c.Base.IsLeaf(), c.Base.IsDir() && !whole:
	case c.Base.IsLeaf() && m.From.Same(c.Base) && !h.IsAsCommitted(c.Base, sides[0]):
		// Uncommitted work of the user's that the run has built on would meet its own successor in the merge.
	default:
		m.ViaCommit, m.waits = true, !whole
	}
}

// listTakenBack gives a change to each file that the run's commits change and that it has since put back as it was.
// Otherwise nothing would seem to wait there.
func (p *GitPlanner) listTakenBack() error {
	for _, co := range p.Checkouts {
		if !p.isApart(co) {
			continue
		}
		h := p.HistoryFor(co.Repo)
		for name, sides := range co.committed {
			path := fstree.Join(co.WorkTree, name)
			c, now := p.ByPath[path], p.NodeAt(path)
			isListed := c != nil && (c.Differs() || c.Done != nil)
			if isListed || now.IsDir() || h.IsAsCommitted(now, sides[1]) || !h.IsAsCommitted(now, sides[0]) || hold.HeldIn(p.Changeset, []string{co.WorkTree}, name, sides[1].Mode == gitdata.ModeLink) != "" {
				continue
			}
			if err := p.advanceFile(h, path, sides); err != nil {
				return err
			}
			c = p.ByPath[path]
			if c != nil {
				p.Chosen[c] = c.Differs()
			}
		}
		p.Index()
	}
	return nil
}

// noteWaiting names what is left for a later apply.
func (p *Planner) noteWaiting() {
	var paths []string
	for _, m := range p.Sorted() {
		if m.ViaCommit && m.waits {
			paths = append(paths, p.Of.Show(m.Path))
		}
	}
	if len(paths) > 0 {
		p.note("the run has changed %s again since its last commit, such as %s; that waits, so apply again once you have merged", safetext.Count(len(paths), "committed file"), paths[0])
	}
}
