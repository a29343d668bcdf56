// Package diff shows a run's changes: as a list, a patch, a git bundle, or the manifest that a proof binds.
//
// It never shows a hidden file's content, or the value of a held secret.
package diff

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/hold"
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
	Changes []stage.Change
	Notes
	Refs    []stage.RefUpdate
	Indexes []apply.IndexUpdate
	Skipped []stage.Skip
}

// Write lists the changes, and writes them to patch unless that is nil.
func Write(s *stage.Stage, o DiffOptions, patch io.Writer) (r Review, err error) {
	w, err := toDiff(s, o)
	if err != nil {
		return r, err
	}
	defer w.Close()
	r.Version = s.Rec.Version()
	var staying []string
	if o.To == "" && hostHasMoved(w) {
		release, err := s.Project.Hold()
		if err != nil {
			return r, err
		}
		defer release()
		// If the user's commits cannot be read, apply says so, and the run's changes can still be shown.
		if later, notes, err := remaining(s); err == nil {
			defer later.Close()
			w, staying = later, notes
		}
	}
	picked, err := apply.Pick(w, o.Paths)
	if err != nil {
		return r, err
	}
	p := patcher{Changeset: w, format: w.Format(), readable: o.Readable}
	var parts []rename
	var files sync.WaitGroup // it reads no git state, which the rest fills in as it goes
	files.Go(func() {
		parts = p.parts(listChanges(w, picked, o, &r))
		r.RenamedFrom, r.RenamedTo = renamed(s, parts)
	})
	var git Review
	listFacts(w, picked, o, &git)
	if len(o.Paths) == 0 {
		git.Remarks = append(remarks(w), staying...)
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
func renamed(s *stage.Stage, parts []rename) (from, to map[string]string) {
	from, to = make(map[string]string, len(parts)), make(map[string]string, len(parts))
	for _, part := range parts {
		if part.from != part.to {
			before, after := s.Show(part.from.Path), s.Show(part.to.Path)
			from[after], to[before] = before, after
		}
	}
	return from, to
}

func toDiff(s *stage.Stage, o DiffOptions) (*stage.Changeset, error) {
	if o.To == "" {
		return hold.Latest(s)
	}
	var ends [2]*stage.Changeset
	for i, ref := range []string{cmp.Or(o.From, "0"), o.To} {
		c, err := s.CheckpointAt(ref)
		if err == nil {
			ends[i], err = s.LoadVersion(c.Version)
		}
		if err != nil {
			return nil, err
		}
		ends[i].Classify()
	}
	w := stage.Between(ends[0], ends[1])
	return w, hold.Judge(w)
}

// hostHasMoved reports whether the user has moved HEAD, or a branch that the run has moved too.
// Only then can they have come by some of the run's commits. A workspace that is gone has not moved.
func hostHasMoved(w *stage.Changeset) bool {
	if !slices.ContainsFunc(w.GitFacts, func(f *stage.Entry) bool { return !stage.IsIndexKey(f.Key()) }) {
		return false
	}
	host, err := apply.OpenTarget(w.Of)
	if err != nil {
		return false
	}
	defer host.Root.Close()
	for _, r := range w.Known {
		if _, err := host.ReadRefs(r); err != nil {
			return false
		}
	}
	return slices.ContainsFunc(w.Known, func(r *stage.Repo) bool { return host.Head(r).Commit != w.BaseHead(r).Commit }) ||
		slices.ContainsFunc(w.GitFacts, func(f *stage.Entry) bool {
			return f.Repo != nil && strings.HasPrefix(f.Key(), stage.Branches) && host.Refs[f.Repo.GitDir][f.Key()] != f.Base.Target
		})
}

// remaining returns the run's work as an apply would find it: less what the user has got by
// way of git, as by a merge. The notes are those of commitsThatStay. The caller holds the store.
func remaining(s *stage.Stage) (w *stage.Changeset, notes []string, err error) {
	p, err := apply.NewPlanner(s, apply.Selection{})
	if err != nil {
		return nil, nil, err
	}
	defer p.Close()
	for _, step := range []func() error{p.JudgeChanges, p.Git.ReadGit} {
		if err := step(); err != nil {
			return nil, nil, err
		}
	}
	notes = p.Git.CommitsThatStay()
	advanceBranches(p)
	for c := range p.Git.Advanced {
		if !c.Differs() {
			c.Done = nil // or it would be shown as it once was applied
		}
	}
	return p.Changeset, notes, nil
}

// advanceBranches has each branch begin from the last of the run's commits that the user's has.
func advanceBranches(p *apply.Planner) {
	for _, f := range p.GitFacts {
		if f.Repo == nil || !f.Differs() || !strings.HasPrefix(f.Key(), stage.Branches) {
			continue
		}
		h, host := p.HistoryFor(f.Repo), p.Host.Refs[f.Repo.GitDir][f.Key()]
		if host == f.Base.Target || !gitdata.IsID(host) || !gitdata.IsID(f.New.Target) {
			continue
		}
		shared, _ := h.MergeBase(host, f.New.Target) // if that fails, more is shown, never less
		if shared != "" && !h.IsAncestor(f.Base.Target, shared) {
			f.Base, p.Git.Advanced[f] = stage.ValueNode(shared), true
		}
	}
}

// listChanges returns the changes that belong in the patch.
func listChanges(w *stage.Changeset, picked map[*stage.Entry]bool, o DiffOptions, r *Review) (shown []*fileChange) {
	r.Ignored, r.Changes = map[string]string{}, slices.Grow(r.Changes, len(w.Paths)+len(w.Known))
	waits := slices.ContainsFunc(w.Paths, func(c *stage.Entry) bool {
		return picked[c] && c.Role == stage.RoleWork && c.Held == "" && c.Secret == "" && c.Pending()
	})
	for _, c := range w.Paths {
		if c.Skip != "" {
			r.Skipped = append(r.Skipped, stage.Skip{Path: cmp.Or(c.Shown, w.NameOf(c)), Why: c.Skip})
		}
		if !picked[c] || !c.Changed() || o.Held && c.Held == "" && c.Secret == "" {
			continue
		}
		from, to := c.Sides()
		listed := w.Describe(c, from, to)
		r.Changes = append(r.Changes, listed)
		if c.Ignored != "" {
			r.Ignored[listed.Path] = c.Ignored
		}
		if c.Pkg != "" && c.Held == "" {
			r.Packages = append(r.Packages, c.Pkg)
		}
		if (o.Held || c.Role == stage.RoleWork && (c.Ignored == "" || o.Ignored)) && (c.Pending() || !waits) && c.Secret == "" {
			shown = append(shown, &fileChange{Entry: c, from: from, to: to})
		}
	}
	r.Packages = stage.Union(r.Packages, nil)
	return shown
}

// listFacts gives each ref a change, and each index one, or two if some of it is held.
func listFacts(w *stage.Changeset, picked map[*stage.Entry]bool, o DiffOptions, r *Review) {
	indexes, listed := map[*stage.Repo]*apply.IndexUpdate{}, map[stage.Change]bool{}
	for _, f := range w.GitFacts {
		if f.Skip != "" {
			r.Skipped = append(r.Skipped, stage.Skip{Path: cmp.Or(f.Shown, w.NameOf(f)), Why: f.Skip})
		}
		if !picked[f] || !f.Changed() {
			continue
		}
		from, to := f.Sides()
		c, key := w.Describe(f, from, to), f.Key()
		switch {
		case stage.IsIndexKey(key):
			c.Path, c.Kind = w.Of.Show(fstree.Join(f.Repo.GitDir, "index")), stage.Modified
			if f.Held != "" && f.Secret == "" {
				c.Reason = "it stages changes that are held"
				if indexes[f.Repo] == nil {
					indexes[f.Repo] = &apply.IndexUpdate{Repo: w.Of.Show(f.Repo.GitDir)}
				}
				indexes[f.Repo].Note(key, f)
			}
		case f.Secret == "" && !stage.IsProgressKey(key):
			ref := apply.DescribeRef(w, f.Repo, key, from.Target, to.Target)
			ref.Waits, ref.Landed = f.Held, f.Differs() && !f.Pending()
			r.Refs = append(r.Refs, ref)
		}
		if !listed[c] && (c.Held || !o.Held) {
			listed[c], r.Changes = true, append(r.Changes, c)
		}
	}
	for _, repo := range w.Known {
		if index := indexes[repo]; index != nil {
			r.Indexes = append(r.Indexes, *index)
		}
	}
}

// Refs lists the refs that the changes move, with no more than their values.
func Refs(s *stage.Stage) (refs []stage.RefUpdate, err error) {
	w, err := s.CapturedChanges()
	if err != nil {
		return nil, err
	}
	for _, f := range w.GitFacts {
		if key := f.Key(); !stage.IsIndexKey(key) && !stage.IsProgressKey(key) && f.Changed() && f.Secret == "" {
			from, to := f.Sides()
			refs = append(refs, apply.BareRef(s.Show(f.Repo.GitDir), key, from.Target, to.Target))
		}
	}
	return refs, nil
}

// Skipped lists what the workload made that apply leaves out.
func Skipped(s *stage.Stage) (skipped []stage.Skip, err error) {
	w, err := s.CapturedChanges()
	if err != nil {
		return nil, err
	}
	for _, c := range w.Paths {
		if c.Skip != "" {
			skipped = append(skipped, stage.Skip{Path: cmp.Or(c.Shown, w.NameOf(c)), Why: c.Skip})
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
		stat := Stat{Path: p.Of.Show(part.to.Path), Binary: !before.IsText || !after.IsText, OldSize: before.Size, NewSize: after.Size}
		if !stat.Binary {
			stat.Added, stat.Removed = gitdata.CountLines(before.Text, after.Text)
		}
		stats = append(stats, stat)
	}
	return stats, nil
}

// Digest covers the content of all files and commits, and which paths and refs the review lists as
// waiting or held. Those can change while the stage does not, since they depend on the workspace too.
func (r Review) Digest() string {
	lines := []string{r.Version}
	for _, c := range r.Changes {
		lines = append(lines, fmt.Sprintf("path %q %s %t %t %t", c.Path, c.Kind, c.Held, c.Secret, c.Applied))
	}
	for _, ref := range r.Refs {
		lines = append(lines, fmt.Sprintf("ref %q %q %q %q %t", ref.Repo, ref.Name, ref.Old, ref.New, ref.Waits != ""))
	}
	slices.Sort(lines)
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(lines, "\n"))))
}

// Unmerged returns the files that an apply has put on a branch of Cordon's, and that the user has not merged.
// Diff lists them as applied, though they are not in the workspace.
func Unmerged(s *stage.Stage) (map[string]bool, error) {
	w, err := hold.Latest(s)
	if err != nil {
		return nil, err
	}
	if hostHasMoved(w) {
		release, err := s.Project.Hold()
		if err != nil {
			return nil, err
		}
		defer release()
		if later, _, err := remaining(s); err == nil { // or else no merge is known to have happened
			defer later.Close()
			w = later
		}
	}
	paths := map[string]bool{}
	for _, c := range w.Paths {
		if c.Role == stage.RoleWork && c.Differs() && !c.Pending() {
			paths[w.Describe(c, c.Base, c.New).Path] = true
		}
	}
	return paths, nil
}
