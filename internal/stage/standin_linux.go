package stage

import (
	"bytes"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/cordon-run/cordon/internal/secrets/redact"
	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/record"
)

// Every version that a stage has is one with stand-ins, and so are its diffs, and what its verifiers
// see. Only a plan has the user's credentials, which it takes from the workspace as that is then.

func concealer(home, workspace string, held []*redact.Redactor) standin.Concealer {
	return standin.Concealer{Held: held, Key: sync.OnceValues(func() (standin.Key, error) { return standin.KeyFor(home, workspace) })}
}

// noteStandIns keeps a snapshot's records for as long as the stage, since a checkpoint may have any of them.
func (s *Stage) noteStandIns(records []standin.Record) {
	s.concealed = records
	known := map[standin.Record]bool{}
	for _, r := range s.state.StandIns {
		known[r] = true
	}
	for _, r := range records {
		if !known[r] {
			s.state.StandIns = append(s.state.StandIns, r)
		}
	}
}

// StandIns lists the credentials that the run's latest snapshot replaced, with paths as a person would type them.
func (s *Stage) StandIns() []standin.Record {
	records := s.concealed
	if records == nil && s.work != nil { // it goes on from an earlier snapshot
		records = slices.DeleteFunc(slices.Clone(s.state.StandIns), func(r standin.Record) bool { return !has(s.work.textOf(s.work.node(r.Path)), r) })
	}
	records = slices.Clone(records)
	for i := range records {
		records[i].Path = s.show(records[i].Path)
	}
	return records
}

func (s *Stage) standInsOf(path string) (records []standin.Record) {
	for _, r := range s.state.StandIns {
		if r.Path == path {
			records = append(records, r)
		}
	}
	return records
}

func has(text []byte, r standin.Record) bool { return bytes.Contains(text, []byte(r.Text)) }

// textOf returns the content of a file that could have stand-ins, or nil.
func (w *work) textOf(n node) []byte {
	data, _ := w.read(n, 2*standin.MaxSettingsSize)
	return data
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

// Seed returns what the placeholders in the stage's files were made from.
func (s *Stage) Seed() standin.Key { return s.state.Seed }

// PeekSeed is Seed for a stage that need not be open, or exist.
func PeekSeed(dir string) (seed standin.Key, found bool) {
	var stored state
	err := record.Read(filepath.Join(dir, stateFile), &stored)
	return stored.Seed, err == nil && stored.Seed != standin.Key{}
}
