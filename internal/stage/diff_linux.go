package stage

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// DiffOptions says which changes to describe, and how.
type DiffOptions struct {
	Paths    []string // as in a Selection
	Held     bool     // only the held changes, those in git directories and ignored ones too
	Ignored  bool     // put ignored changes in the patch and the stats
	Stat     bool
	Readable bool // the patch is for a person, so a binary file gets one line
}

// Notes help a person to read changes. The maps go by their paths.
type Notes struct {
	Ignored                map[string]string // to the ignored folder that it is in, or else to itself
	RenamedFrom, RenamedTo map[string]string
	Stats                  []Stat
}

// A Stat measures one file's part of a patch.
type Stat struct {
	Path             string
	Added, Removed   int // lines
	Binary           bool
	OldSize, NewSize int64
}

// Diff lists the changes, and writes them to patch unless that is nil.
func (s *Stage) Diff(o DiffOptions, patch io.Writer) (changes []Change, d Notes, err error) {
	m, err := s.captured()
	if err != nil {
		return nil, d, err
	}
	entries, err := s.below(m, o.Paths)
	if err != nil || len(entries) == 0 {
		return nil, d, err
	}
	p, err := s.openPatcher(m)
	if err != nil {
		return nil, d, err
	}
	defer p.close()
	p.readable = o.Readable
	d.Ignored, d.RenamedFrom, d.RenamedTo = map[string]string{}, map[string]string{}, map[string]string{}
	rules := ignorer{s, byPlace(m.Entries), p.staged, p.base, map[string]*ignoreFolder{}}
	var shown []*entry
	waits := slices.ContainsFunc(entries, func(e *entry) bool { return e.inWorkspace() && e.Held == "" && e.Secret == "" && e.pending() })
	for _, e := range entries {
		c := s.change(e, e.Base, e.New)
		if e.pending() {
			c = s.change(e, e.expected(), e.New)
		}
		if o.Held && !c.Held {
			continue
		}
		changes = append(changes, c)
		group := rules.group(e)
		if group != "" {
			d.Ignored[c.Path] = group
		}
		if (o.Held || e.inWorkspace() && (group == "" || o.Ignored)) && (e.pending() || !waits) {
			shown = append(shown, p.ownChange(e))
		}
	}
	parts := p.parts(shown)
	for _, part := range parts {
		if from, to := s.display(part.from.At), s.display(part.to.At); from != to {
			d.RenamedFrom[to], d.RenamedTo[from] = from, to
		}
	}
	if o.Stat {
		d.Stats, err = p.measure(parts)
	}
	if err == nil && patch != nil {
		err = p.write(patch, parts)
	}
	return changes, d, err
}

func (e *entry) inWorkspace() bool { return e.Role == roleWork && e.At.Tree == 0 }

// below returns the changed entries at or below paths.
func (s *Stage) below(m *manifest, paths []string) (entries []*entry, err error) {
	matched := map[string]bool{}
	for _, path := range paths {
		matched[s.relative(path)] = false
	}
	for _, e := range m.Entries {
		picked := len(paths) == 0
		for at, more := s.display(e.At), !picked && e.changed(); more; at, more = fstree.Parent(at), at != "" {
			if _, ok := matched[at]; ok {
				matched[at], picked = true, true
			}
		}
		if picked && e.changed() {
			entries = append(entries, e)
		}
	}
	for _, path := range paths {
		if path = s.relative(path); !matched[path] && path != "" {
			return nil, fmt.Errorf("%w %q", ErrNoMatch, path)
		}
	}
	return entries, nil
}

func (p patcher) measure(parts []rename) (stats []Stat, err error) {
	for _, part := range parts {
		before, after, done, err := p.sides(part.from, part.to)
		if done(); err != nil {
			return nil, err
		}
		stat := Stat{Path: p.stage.display(part.to.At), Binary: !before.IsText || !after.IsText, OldSize: before.Size, NewSize: after.Size}
		if !stat.Binary {
			stat.Added, stat.Removed = gitdata.CountLines(before.Text, after.Text)
		}
		stats = append(stats, stat)
	}
	return stats, nil
}

// ErrNoPatch means that no patch would do just what a plan does.
var ErrNoPatch = errors.New("a patch cannot carry the result")

// Unpatchable adds to without what a patch cannot express: git's own data,
// folders that no carried file implies, and permissions but the execute bit.
func (s *Stage) Unpatchable(without map[string]bool) error {
	m, err := s.captured()
	if err != nil {
		return err
	}
	entries, needed := byPlace(m.Entries), map[place]bool{}
	for _, e := range slices.Backward(m.Entries) {
		path, parent := s.display(e.At), entries[e.At.parent()]
		carried := e.inWorkspace() && !without[path] && e.Held == "" && e.Secret == ""
		switch {
		case e.Base.Type == typeFile && e.New.Type == typeFile:
			carried = carried && (e.Base.Digest != e.New.Digest || (e.Base.Mode^e.New.Mode)&0o100 != 0)
		case e.Base.isLeaf() || e.New.isLeaf():
		case e.New.exists():
			carried = carried && needed[e.At] && !e.Base.exists()
		default:
			carried = carried && (needed[e.At] || parent != nil && !parent.New.isDir())
		}
		if carried {
			needed[e.At.parent()] = true
		} else {
			without[path] = true
		}
	}
	return nil
}

// WritePlanPatch writes a patch that makes of the workspace's files what applying the plan would.
func (s *Stage) WritePlanPatch(plan *Plan, w io.Writer) error {
	if len(plan.Conflicts) > 0 {
		return fmt.Errorf("%w: %w", ErrNoPatch, &ConflictError{plan.Conflicts})
	}
	moves, err := s.movesOf(plan)
	if err != nil || len(moves) == 0 {
		return err
	}
	var entries []*entry
	for _, m := range moves {
		if e := m.entry; e.Stale != "" || !m.from.same(e.Base) {
			return fmt.Errorf("%w: %q has changed in the workspace too", ErrNoPatch, e.At.Rel)
		} else if max(e.Base.Size, e.New.Size) > maxPatchSize {
			return fmt.Errorf("%w: %q is over 1 GiB", ErrNoPatch, e.At.Rel)
		}
		entries = append(entries, m.entry)
	}
	p, err := s.openPatcher(s.manifest)
	if err != nil {
		return err
	}
	defer p.close()
	return p.write(w, p.parts(entries))
}
