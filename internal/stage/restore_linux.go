package stage

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// A restoration is a stand-in, and the user's value that takes its place.
type restoration struct {
	standin.Record
	value []byte
}

func nameOfCredential(r standin.Record) string {
	if r.Name == "" {
		return "a credential"
	}
	return "the credential " + r.Name
}

// restorable lists the stand-ins that become credentials again in a changed file: its own, and those that
// the run has moved to it. A run cannot have a credential copied to just any file, which might be published.
func (w *work) restorable(c *change) (own, foreign []standin.Record) {
	all := w.stage.state.StandIns
	if len(all) == 0 || c.role == roleObject {
		return nil, nil
	}
	own = w.stage.standInsOf(c.path)
	candidates := w.displacedStandIns()
	if c.ignored != "" && standin.IsEnvironment(c.path) {
		candidates = all
	}
	if len(candidates) == 0 || !c.new.Readable() || !standin.IsSearched(c.path, c.new.Size) {
		return own, nil
	}
	text := w.textOf(c.new)
	for _, r := range candidates {
		if has(text, r) && !slices.ContainsFunc(own, func(o standin.Record) bool { return o.Text == r.Text }) {
			foreign = append(foreign, r)
		}
	}
	return own, foreign
}

// displacedStandIns lists those that the run has taken out of their files.
func (w *work) displacedStandIns() []standin.Record {
	if w.displaced == nil {
		w.displaced = []standin.Record{}
		for _, r := range w.stage.state.StandIns {
			if c := w.byPath[r.Path]; c != nil && has(w.textOf(c.origin), r) && !has(w.textOf(c.new), r) {
				w.displaced = append(w.displaced, r)
			}
		}
	}
	return w.displaced
}

// holdCredentials holds the changes by which a file would lose a credential of the user's, or gain one.
func (w *work) holdCredentials() {
	for _, c := range w.changes {
		own, foreign := w.restorable(c)
		if c.held != "" || !c.differs() || len(own)+len(foreign) == 0 {
			continue
		}
		before, after := w.textOf(c.base), w.textOf(c.new)
		for _, r := range own {
			if has(before, r) && !has(after, r) {
				c.held = cmp.Or(c.held, fmt.Sprintf("it removes %s, which the run saw only as a stand-in", nameOfCredential(r)))
			}
		}
		for _, r := range foreign {
			if !has(before, r) {
				c.held = cmp.Or(c.held, fmt.Sprintf("it gets %s from %s", nameOfCredential(r), w.stage.show(r.Path)))
			}
		}
	}
}

// restoreCredentials puts the user's values in both sides of a change, which then compare and merge with the host's file.
func (p *planner) restoreCredentials(m *move) (err error) {
	own, foreign := p.restorable(m.change)
	if p.syncing || p.sel.Verbatim || len(own)+len(foreign) == 0 {
		return nil
	}
	host, base, run := p.textOf(m.from), p.textOf(m.base), p.textOf(m.to)
	realBase, realRun := base, run
	for _, r := range slices.Concat(own, foreign) {
		if !has(realBase, r) && !has(realRun, r) {
			continue
		}
		value := r.ValueIn(host)
		if value == nil && r.Path != m.path {
			source, _ := p.host.root.ReadFile(r.Path, standin.MaxSettingsSize)
			value = r.Locate(source)
		}
		// The user has changed the value. If the run has replaced it too, the two are left to conflict.
		if value == nil && has(run, r) {
			value = r.SuccessorIn(host)
		}
		if value != nil {
			realBase, realRun = bytes.ReplaceAll(realBase, []byte(r.Text), value), bytes.ReplaceAll(realRun, []byte(r.Text), value)
			m.restored = append(m.restored, restoration{r, value})
		}
	}
	if m.base, err = p.withText(m.base, base, realBase); err != nil {
		return err
	}
	m.to, err = p.withText(m.to, run, realRun)
	return err
}

// checkCredentials looks at what is about to be written.
func (p *planner) checkCredentials() error {
	if len(p.stage.state.StandIns) == 0 || p.sel.Verbatim {
		return nil
	}
	for _, m := range p.sorted() {
		if m.change == nil || !m.writes() || m.why != "" && !p.sel.Force {
			continue
		}
		own, foreign := p.restorable(m.change)
		if len(own)+len(foreign) == 0 && !standin.IsSettings(m.path) {
			continue
		}
		host, result := p.textOf(m.from), p.textOf(m.to)
		p.checkStandIns(m, slices.Concat(own, foreign), host, result)
		if err := p.checkStillConcealed(m, host, result); err != nil {
			return err
		}
		for _, r := range own {
			if value := r.ValueIn(host); value != nil && !p.writesValue(value) {
				m.conflict = true // which keeps the user's file for good
				p.note("%s loses %s; a copy of your file is kept", p.stage.show(m.path), nameOfCredential(r))
			}
		}
	}
	return nil
}

// checkStandIns stops a stand-in from being written where the user would take it for the real value. No force overrides that.
func (p *planner) checkStandIns(m *move, restorable []standin.Record, host, result []byte) {
	for _, r := range p.stage.state.StandIns {
		if !has(result, r) || has(host, r) {
			continue
		}
		path := p.stage.show(m.path)
		if slices.Contains(restorable, r) || len(p.stage.standInsOf(m.path)) > 0 && !slices.ContainsFunc(restorable, func(o standin.Record) bool { return o.Text == r.Text }) {
			p.plan.Conflicts = append(p.plan.Conflicts, Conflict{Path: path, Final: true, Why: fmt.Sprintf(
				"it has a stand-in for %s of %s, whose value cannot be put back; make the edit yourself, and drop the run's with: cordon discard RUN %s",
				nameOfCredential(r), p.stage.show(r.Path), shellWord(path))})
		} else {
			p.note("%s has stand-ins that the run copied from %s, and not your credentials", path, p.stage.show(r.Path))
		}
		return
	}
}

// checkStillConcealed keeps a run from moving a stand-in to where the next run would read the value, as in a sentence.
func (p *planner) checkStillConcealed(m *move, host, result []byte) error {
	if len(m.restored) == 0 {
		return nil
	}
	c := concealer(homeOf(p.stage.dir), p.stage.state.Workspace, nil)
	before, _, err := c.Conceal(m.path, host)
	if err != nil {
		return err
	}
	after, _, err := c.Conceal(m.path, result)
	if !standin.IsSearched(m.path, int64(len(result))) {
		after = result
	}
	for _, r := range m.restored {
		// A short value may also be an ordinary word of the file.
		if !r.Held && bytes.Count(after, r.value) > max(bytes.Count(before, r.value), bytes.Count(p.textOf(m.run), r.value)) {
			m.why = cmp.Or(m.why, fmt.Sprintf("the run has put %s where it would not be recognised, so the next run could read it", nameOfCredential(r.Record)))
		}
	}
	return err
}

// noteCommittedStandIns says so if the run's commits have stand-ins, which would pass for the user's values.
func (p *planner) noteCommittedStandIns() error {
	var paths []string
	for _, r := range p.stage.state.StandIns {
		co := p.checkoutOf(r.Path)
		if co == nil || !p.withGit[co.Common] {
			continue
		}
		if sides, committed := co.committed[fstree.Below(r.Path, co.WorkTree)]; committed {
			if text, _ := p.historyFor(co.repo).Content(sides[1].ID); has(text, r) {
				paths = append(paths, p.stage.show(r.Path))
			}
		}
	}
	for _, path := range union(paths, nil) {
		p.note("the run has committed %s with stand-ins for your credentials; your own file keeps the real ones, so git shows it as modified: do not commit those", path)
	}
	return nil
}

// writesValue reports whether any file that the plan writes has a value.
func (p *planner) writesValue(value []byte) bool {
	for _, m := range p.moves {
		if len(m.restored) > 0 && !m.rides && bytes.Contains(p.textOf(m.to), value) {
			return true
		}
	}
	return false
}
