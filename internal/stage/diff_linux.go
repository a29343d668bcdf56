package stage

import (
	"cmp"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// DiffOptions says which changes to describe, and how.
type DiffOptions struct {
	Paths    []string // as in a Selection
	From, To string   // checkpoints; if To is set, what changed between them, by default from the start
	Held     bool     // only the held changes, those in git directories and ignored ones too
	Ignored  bool     // put ignored changes in the patch and the stats
	Stat     bool
	Readable bool // the patch is for a person, so a binary file gets one line
}

// Notes help a person to read changes. The maps go by their paths.
type Notes struct {
	Ignored                map[string]string // to the ignored folder that it is in, or else to itself
	Packages               []string          // the installed dependencies that are replaced or removed
	Remarks                []string          // on git's state, where no changed file or ref shows it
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

// A Review is what a run would change, or has.
type Review struct {
	Version string // of the stage when it was read, as PeekVersion gives it
	Changes []Change
	Notes
	Refs    []RefUpdate
	Indexes []IndexUpdate
	Skipped []Skip
}

// Diff lists the changes, and writes them to patch unless that is nil.
func (s *Stage) Diff(o DiffOptions, patch io.Writer) (r Review, err error) {
	w, err := s.toDiff(o)
	if err != nil {
		return r, err
	}
	defer w.close()
	r.Version = s.state.version()
	var staying []string
	if o.To == "" && w.hostHasMoved() {
		release, err := s.project.Hold()
		if err != nil {
			return r, err
		}
		defer release()
		// If the user's commits cannot be read, apply says so, and the run's changes can still be shown.
		if later, notes, err := s.remaining(); err == nil {
			defer later.close()
			w, staying = later, notes
		}
	}
	picked, err := w.pick(o.Paths)
	if err != nil {
		return r, err
	}
	p := patcher{work: w, format: w.format(), readable: o.Readable}
	var parts []rename
	var files sync.WaitGroup // it reads no git state, which the rest fills in as it goes
	files.Go(func() {
		parts = p.parts(w.listChanges(picked, o, &r))
		r.RenamedFrom, r.RenamedTo = s.renamed(parts)
	})
	var git Review
	w.listFacts(picked, o, &git)
	if len(o.Paths) == 0 {
		git.Remarks = append(w.remarks(), staying...)
	}
	files.Wait()
	r.Changes, r.Skipped = append(r.Changes, git.Changes...), append(r.Skipped, git.Skipped...)
	r.Refs, r.Indexes, r.Remarks = git.Refs, git.Indexes, git.Remarks
	if o.Stat {
		r.Stats, err = p.measure(parts)
	}
	if err == nil && patch != nil && !o.Held {
		err = p.writeCommits(patch, picked, o.Paths)
	}
	if err == nil && patch != nil {
		err = p.write(patch, parts)
	}
	return r, err
}

// renamed maps the new name of each renamed file to its old one, and back.
func (s *Stage) renamed(parts []rename) (from, to map[string]string) {
	from, to = make(map[string]string, len(parts)), make(map[string]string, len(parts))
	for _, part := range parts {
		if part.from != part.to {
			before, after := s.show(part.from.path), s.show(part.to.path)
			from[after], to[before] = before, after
		}
	}
	return from, to
}

func (s *Stage) toDiff(o DiffOptions) (*work, error) {
	if o.To == "" {
		return s.judged()
	}
	var ends [2]*work
	for i, ref := range []string{cmp.Or(o.From, "0"), o.To} {
		c, err := s.find(ref)
		if err == nil {
			ends[i], err = s.loadVersion(c.Version)
		}
		if err != nil {
			return nil, err
		}
		ends[i].classify()
	}
	w := between(ends[0], ends[1])
	return w, w.judge()
}

// hostHasMoved reports whether the user has moved HEAD, or a branch that the run has moved too.
// Only then can they have come by some of the run's commits. A workspace that is gone has not moved.
func (w *work) hostHasMoved() bool {
	if !slices.ContainsFunc(w.facts, func(f *change) bool { return !isIndexKey(f.key()) }) {
		return false
	}
	root, err := w.stage.project.Host.Open(fstree.Read)
	if err != nil {
		return false
	}
	defer root.Close()
	p := &planner{work: w, host: target{stage: w.stage, root: root}, gitPlan: newGitPlan()}
	for _, r := range w.known {
		if _, err := p.refsOnHost(r); err != nil {
			return false
		}
	}
	return slices.ContainsFunc(w.known, func(r *repo) bool { return p.headOnHost(r).commit != w.baseHead(r).commit }) ||
		slices.ContainsFunc(w.facts, func(f *change) bool {
			return f.repo != nil && strings.HasPrefix(f.key(), branches) && p.hostRefs[f.repo.GitDir][f.key()] != f.base.Target
		})
}

// remaining returns the run's work as an apply would find it: less what the user has got by
// way of git, as by a merge. The notes are those of commitsThatStay. The caller holds the store.
func (s *Stage) remaining() (w *work, notes []string, err error) {
	p, err := s.newPlanner(Selection{})
	if err != nil {
		return nil, nil, err
	}
	defer p.close()
	for _, step := range []func() error{p.judgeChanges, p.readGit} {
		if err := step(); err != nil {
			return nil, nil, err
		}
	}
	notes = p.commitsThatStay()
	p.advanceBranches()
	for c := range p.advanced {
		if !c.differs() {
			c.done = nil // or it would be shown as it once was applied
		}
	}
	return p.work, notes, nil
}

// advanceBranches has each branch begin from the last of the run's commits that the user's has.
func (p *planner) advanceBranches() {
	for _, f := range p.facts {
		if f.repo == nil || !f.differs() || !strings.HasPrefix(f.key(), branches) {
			continue
		}
		h, host := p.historyFor(f.repo), p.hostRefs[f.repo.GitDir][f.key()]
		if host == f.base.Target || !gitdata.IsID(host) || !gitdata.IsID(f.new.Target) {
			continue
		}
		shared, _ := h.MergeBase(host, f.new.Target) // if that fails, more is shown, never less
		if shared != "" && !h.contains(f.base.Target, shared) {
			f.base, p.advanced[f] = valueNode(shared), true
		}
	}
}

// listChanges returns the changes that belong in the patch.
func (w *work) listChanges(picked map[*change]bool, o DiffOptions, r *Review) (shown []*fileChange) {
	r.Ignored, r.Changes = map[string]string{}, slices.Grow(r.Changes, len(w.changes)+len(w.known))
	waits := slices.ContainsFunc(w.changes, func(c *change) bool {
		return picked[c] && c.role == roleWork && c.held == "" && c.secret == "" && c.pending()
	})
	for _, c := range w.changes {
		if c.skip != "" {
			r.Skipped = append(r.Skipped, Skip{cmp.Or(c.shown, w.nameOf(c)), c.skip})
		}
		if !picked[c] || !c.changed() || o.Held && c.held == "" && c.secret == "" {
			continue
		}
		from, to := c.sides()
		listed := w.describe(c, from, to)
		r.Changes = append(r.Changes, listed)
		if c.ignored != "" {
			r.Ignored[listed.Path] = c.ignored
		}
		if c.pkg != "" && c.held == "" {
			r.Packages = append(r.Packages, c.pkg)
		}
		if (o.Held || c.role == roleWork && (c.ignored == "" || o.Ignored)) && (c.pending() || !waits) && c.secret == "" {
			shown = append(shown, &fileChange{change: c, from: from, to: to})
		}
	}
	r.Packages = union(r.Packages, nil)
	return shown
}

// listFacts gives each ref a change, and each index one, or two if some of it is held.
func (w *work) listFacts(picked map[*change]bool, o DiffOptions, r *Review) {
	indexes, listed := map[*repo]*IndexUpdate{}, map[Change]bool{}
	for _, f := range w.facts {
		if f.skip != "" {
			r.Skipped = append(r.Skipped, Skip{cmp.Or(f.shown, w.nameOf(f)), f.skip})
		}
		if !picked[f] || !f.changed() {
			continue
		}
		from, to := f.sides()
		c, key := w.describe(f, from, to), f.key()
		switch {
		case isIndexKey(key):
			c.Path, c.Kind = w.stage.show(fstree.Join(f.repo.GitDir, "index")), Modified
			if f.held != "" && f.secret == "" {
				c.Reason = "it stages changes that are held"
				if indexes[f.repo] == nil {
					indexes[f.repo] = &IndexUpdate{Repo: w.stage.show(f.repo.GitDir)}
				}
				indexes[f.repo].note(key, f)
			}
		case f.secret == "" && !isProgressKey(key):
			ref := w.describeRef(f.repo, key, from.Target, to.Target)
			ref.Waits, ref.Landed = f.held, f.differs() && !f.pending()
			r.Refs = append(r.Refs, ref)
		}
		if !listed[c] && (c.Held || !o.Held) {
			listed[c], r.Changes = true, append(r.Changes, c)
		}
	}
	for _, repo := range w.known {
		if index := indexes[repo]; index != nil {
			r.Indexes = append(r.Indexes, *index)
		}
	}
}

// Refs lists the refs that the changes move, with no more than their values.
func (s *Stage) Refs() (refs []RefUpdate, err error) {
	w, err := s.captured()
	if err != nil {
		return nil, err
	}
	for _, f := range w.facts {
		if key := f.key(); !isIndexKey(key) && !isProgressKey(key) && f.changed() && f.secret == "" {
			from, to := f.sides()
			refs = append(refs, bareRef(s.show(f.repo.GitDir), key, from.Target, to.Target))
		}
	}
	return refs, nil
}

// Skipped lists what the workload made that apply leaves out.
func (s *Stage) Skipped() (skipped []Skip, err error) {
	w, err := s.captured()
	if err != nil {
		return nil, err
	}
	for _, c := range w.changes {
		if c.skip != "" {
			skipped = append(skipped, Skip{cmp.Or(c.shown, w.nameOf(c)), c.skip})
		}
	}
	return skipped, nil
}

func (p patcher) measure(parts []rename) (stats []Stat, err error) {
	for _, part := range parts {
		before, after, done, err := p.sides(part.from, part.to)
		done()
		if err != nil {
			return nil, err
		}
		stat := Stat{Path: p.stage.show(part.to.path), Binary: !before.IsText || !after.IsText, OldSize: before.Size, NewSize: after.Size}
		if !stat.Binary {
			stat.Added, stat.Removed = gitdata.CountLines(before.Text, after.Text)
		}
		stats = append(stats, stat)
	}
	return stats, nil
}
