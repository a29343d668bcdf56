package stage

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"maps"

	"github.com/cordon-run/cordon/internal/secrets/redact"
	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// A restoration is a stand-in, and the user's value that takes its place.
type restoration struct {
	standin.Record
	value []byte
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

// withText returns n with another content.
func (w *work) withText(n node, was, text []byte) (node, error) {
	if bytes.Equal(was, text) {
		return n, nil
	}
	digest, err := w.store.Put(text)
	n.Digest, n.Size, n.Group = digest, int64(len(text)), 0
	return n, err
}

// asShown returns a version of the user's as a run may see it.
func (w *work) asShown(path string, n node, restored ...restoration) (node, error) {
	s := w.stage
	records := s.standInsOf(path)
	was := w.textOf(n)
	if was == nil || len(records)+len(restored) == 0 {
		return n, nil
	}
	c := concealer(homeOf(s.dir), s.state.Workspace, s.values)
	for _, r := range records { // the secrets may not be at hand, so their values are found by the records
		if value := r.ValueIn(was); value != nil && r.Held {
			restored = append(restored, restoration{r, value})
		}
	}
	var known *redact.Redactor
	for _, r := range restored {
		if r.Held {
			known = known.With(redact.Pair{Name: r.Name, Real: r.value, Stand: []byte(r.Text)})
		}
	}
	c.Held = append([]*redact.Redactor{known}, c.Held...)
	text, _, err := c.Conceal(path, was)
	if err != nil {
		return n, err
	}
	for _, r := range restored { // wherever the run has put them
		text = bytes.ReplaceAll(text, r.value, []byte(r.Text))
	}
	return w.withText(n, was, text)
}

// shownResult returns what a move leaves at its path, as a verifier or a proof may have it.
func (p *planner) shownResult(m *move) (node, error) {
	if m.change == nil || m.to.Same(m.run) {
		return m.to, nil
	} else if !m.merged && m.change.role != roleConfig && !m.skip {
		return m.run, nil
	}
	if shown, err := p.concealOnHost(m.path); err != nil || shown == nil && len(m.restored) == 0 {
		return m.to, err
	}
	return p.asShown(m.path, m.to, m.restored...)
}

// concealOnHost returns a file of the workspace with stand-ins, or nil if it needs none.
func (p *planner) concealOnHost(path string) ([]byte, error) {
	o, err := p.stage.snapshotOptions(nil)
	if err != nil {
		return nil, err
	}
	return p.stage.project.SearchFile(o.Credentials, path)
}

// concealedIn returns, for a copy of the workspace, a version with stand-ins of each file that has credentials.
func (p *planner) concealedIn(view *fstree.Root) (map[string]node, error) {
	s := p.stage
	o, err := s.snapshotOptions(s.state.Hide)
	if err != nil {
		return nil, err
	}
	found, err := s.project.Search(o)
	if err != nil {
		return nil, err
	}
	paths := slices.Collect(maps.Keys(found))
	for _, r := range s.state.StandIns {
		if r.Held && !s.isHidden(r.Path) && (o.Revealed == nil || !o.Revealed(r.Path)) {
			paths = append(paths, r.Path)
		}
	}
	nodes := map[string]node{}
	for _, path := range union(paths, nil) {
		e, err := manifest.Stat(view, path)
		if err != nil {
			return nil, err
		} else if e.Type != manifest.File {
			continue
		}
		text := found[path]
		if text == nil {
			text, _ = view.ReadFile(path, standin.MaxSettingsSize)
		}
		for _, r := range s.standInsOf(path) {
			if value := r.ValueIn(text); value != nil && r.Held {
				text = bytes.ReplaceAll(text, value, []byte(r.Text))
			}
		}
		if nodes[path], err = p.put(text, e.Mode); err != nil {
			return nil, err
		}
	}
	p.plan.Concealed = union(keysOf(nodes), nil)
	return nodes, nil
}
