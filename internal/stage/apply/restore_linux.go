package apply

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"maps"

	"github.com/cordon-run/cordon/internal/secrets/redact"
	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/hold"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// A restoration is a stand-in, and the user's value that takes its place.
type restoration struct {
	standin.Record
	value []byte
}

// restoreCredentials puts the user's values in both sides of a change, which then compare and merge with the host's file.
func (p *Planner) restoreCredentials(m *Move) (err error) {
	own, foreign := hold.Restorable(p.Changeset, m.Change)
	if p.Syncing || p.Sel.Verbatim || len(own)+len(foreign) == 0 {
		return nil
	}
	host, base, run := p.TextOf(m.From), p.TextOf(m.base), p.TextOf(m.To)
	realBase, realRun := base, run
	for _, r := range slices.Concat(own, foreign) {
		if !stage.HasStandIn(realBase, r) && !stage.HasStandIn(realRun, r) {
			continue
		}
		value := r.ValueIn(host)
		if value == nil && r.Path != m.Path {
			source, _ := p.Host.Root.ReadFile(r.Path, standin.MaxSettingsSize)
			value = r.Locate(source)
		}
		// The user has changed the value. If the run has replaced it too, the two are left to conflict.
		if value == nil && stage.HasStandIn(run, r) {
			value = r.SuccessorIn(host)
		}
		if value != nil {
			realBase, realRun = bytes.ReplaceAll(realBase, []byte(r.Text), value), bytes.ReplaceAll(realRun, []byte(r.Text), value)
			m.restored = append(m.restored, restoration{r, value})
		}
	}
	if m.base, err = withText(p.Changeset, m.base, base, realBase); err != nil {
		return err
	}
	m.To, err = withText(p.Changeset, m.To, run, realRun)
	return err
}

// checkCredentials looks at what is about to be written.
func (p *Planner) checkCredentials() error {
	if len(p.Of.Rec.StandIns) == 0 || p.Sel.Verbatim {
		return nil
	}
	for _, m := range p.Sorted() {
		if m.Change == nil || !m.writes() || m.Why != "" && !p.Sel.Force {
			continue
		}
		own, foreign := hold.Restorable(p.Changeset, m.Change)
		if len(own)+len(foreign) == 0 && !standin.IsSettings(m.Path) {
			continue
		}
		host, result := p.TextOf(m.From), p.TextOf(m.To)
		p.checkStandIns(m, slices.Concat(own, foreign), host, result)
		if err := p.checkStillConcealed(m, host, result); err != nil {
			return err
		}
		for _, r := range own {
			if value := r.ValueIn(host); value != nil && !p.writesValue(value) {
				m.conflict = true // which keeps the user's file for good
				p.note("%s loses %s; a copy of your file is kept", p.Of.Show(m.Path), hold.NameOfCredential(r))
			}
		}
	}
	return nil
}

// checkStandIns stops a stand-in from being written where the user would take it for the real value. No force overrides that.
func (p *Planner) checkStandIns(m *Move, restorable []standin.Record, host, result []byte) {
	for _, r := range p.Of.Rec.StandIns {
		if !stage.HasStandIn(result, r) || stage.HasStandIn(host, r) {
			continue
		}
		path := p.Of.Show(m.Path)
		if slices.Contains(restorable, r) || len(p.Of.StandInsOf(m.Path)) > 0 && !slices.ContainsFunc(restorable, func(o standin.Record) bool { return o.Text == r.Text }) {
			p.plan.Conflicts = append(p.plan.Conflicts, Conflict{Path: path, Final: true, Why: fmt.Sprintf(
				"it has a stand-in for %s of %s, whose value cannot be put back; make the edit yourself, and drop the run's with: cordon discard RUN %s",
				hold.NameOfCredential(r), p.Of.Show(r.Path), stage.ShellWord(path))})
		} else {
			p.note("%s has stand-ins that the run copied from %s, and not your credentials", path, p.Of.Show(r.Path))
		}
		return
	}
}

// checkStillConcealed keeps a run from moving a stand-in to where the next run would read the value, as in a sentence.
func (p *Planner) checkStillConcealed(m *Move, host, result []byte) error {
	if len(m.restored) == 0 {
		return nil
	}
	c := stage.Concealer(stage.HomeOf(p.Of.Dir), p.Of.Rec.Workspace, nil)
	before, _, err := c.Conceal(m.Path, host)
	if err != nil {
		return err
	}
	after, _, err := c.Conceal(m.Path, result)
	if !standin.IsSearched(m.Path, int64(len(result))) {
		after = result
	}
	for _, r := range m.restored {
		// A short value may also be an ordinary word of the file.
		if !r.Held && bytes.Count(after, r.value) > max(bytes.Count(before, r.value), bytes.Count(p.TextOf(m.run), r.value)) {
			m.Why = cmp.Or(m.Why, fmt.Sprintf("the run has put %s where it would not be recognised, so the next run could read it", hold.NameOfCredential(r.Record)))
		}
	}
	return err
}

// noteCommittedStandIns says so if the run's commits have stand-ins, which would pass for the user's values.
func (p *GitPlanner) noteCommittedStandIns() error {
	var paths []string
	for _, r := range p.Of.Rec.StandIns {
		co := p.CheckoutOf(r.Path)
		if co == nil || !p.withGit[co.Common] {
			continue
		}
		if sides, committed := co.committed[fstree.Below(r.Path, co.WorkTree)]; committed {
			if text, _ := p.HistoryFor(co.Repo).Content(sides[1].ID); stage.HasStandIn(text, r) {
				paths = append(paths, p.Of.Show(r.Path))
			}
		}
	}
	for _, path := range stage.Union(paths, nil) {
		p.note("the run has committed %s with stand-ins for your credentials; your own file keeps the real ones, so git shows it as modified: do not commit those", path)
	}
	return nil
}

// writesValue reports whether any file that the plan writes has a value.
func (p *Planner) writesValue(value []byte) bool {
	for _, m := range p.Moves {
		if len(m.restored) > 0 && !m.ViaCommit && bytes.Contains(p.TextOf(m.To), value) {
			return true
		}
	}
	return false
}

// withText returns n with another content.
func withText(w *stage.Changeset, n stage.Node, was, text []byte) (stage.Node, error) {
	if bytes.Equal(was, text) {
		return n, nil
	}
	digest, err := w.Store.Put(text)
	n.Digest, n.Size, n.Group = digest, int64(len(text)), 0
	return n, err
}

// asShown returns a version of the user's as a run may see it.
func asShown(w *stage.Changeset, path string, n stage.Node, restored ...restoration) (stage.Node, error) {
	s := w.Of
	records := s.StandInsOf(path)
	was := w.TextOf(n)
	if was == nil || len(records)+len(restored) == 0 {
		return n, nil
	}
	c := stage.Concealer(stage.HomeOf(s.Dir), s.Rec.Workspace, s.HeldValues)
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
	return withText(w, n, was, text)
}

// ShownResult returns what a move leaves at its path, as a verifier or a proof may have it.
func (p *Planner) ShownResult(m *Move) (stage.Node, error) {
	if m.Change == nil || m.To.Same(m.run) {
		return m.To, nil
	} else if !m.Merged && m.Change.Role != stage.RoleConfig && !m.Skip {
		return m.run, nil
	}
	if shown, err := p.concealOnHost(m.Path); err != nil || shown == nil && len(m.restored) == 0 {
		return m.To, err
	}
	return asShown(p.Changeset, m.Path, m.To, m.restored...)
}

// concealOnHost returns a file of the workspace with stand-ins, or nil if it needs none.
func (p *Planner) concealOnHost(path string) ([]byte, error) {
	o, err := p.Of.SnapshotOptions(nil)
	if err != nil {
		return nil, err
	}
	return p.Of.Project.SearchFile(o.Credentials, path)
}

// ConcealedIn returns, for a copy of the workspace, a version with stand-ins of each file that has credentials.
func (p *Planner) ConcealedIn(view *fstree.Root) (map[string]stage.Node, error) {
	s := p.Of
	o, err := s.SnapshotOptions(s.Rec.Hide)
	if err != nil {
		return nil, err
	}
	found, err := s.Project.Search(o)
	if err != nil {
		return nil, err
	}
	paths := slices.Collect(maps.Keys(found))
	for _, r := range s.Rec.StandIns {
		if r.Held && !s.IsHidden(r.Path) && (o.Revealed == nil || !o.Revealed(r.Path)) {
			paths = append(paths, r.Path)
		}
	}
	nodes := map[string]stage.Node{}
	for _, path := range stage.Union(paths, nil) {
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
		for _, r := range s.StandInsOf(path) {
			if value := r.ValueIn(text); value != nil && r.Held {
				text = bytes.ReplaceAll(text, value, []byte(r.Text))
			}
		}
		if nodes[path], err = p.Put(text, e.Mode); err != nil {
			return nil, err
		}
	}
	p.plan.Concealed = stage.Union(stage.KeysOf(nodes), nil)
	return nodes, nil
}
