package apply

import (
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/hold"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// NewUndoPlan works out what taking back everything applied would do. Its Changes are empty if nothing is applied.
func NewUndoPlan(s *stage.Stage, force bool, run string) (*Plan, error) {
	if err := s.KeepContents(); err != nil {
		return nil, err
	}
	p, err := NewPlanner(s, Selection{Force: force, Run: run})
	if err != nil {
		return nil, err
	}
	defer p.Close()
	p.Undoing = true
	for _, step := range []func() error{p.undoFiles, p.undoDatabases, p.Git.undoFacts, p.Git.writeGit, p.conclude} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return p.plan, nil
}

// foldersWithEarlierFiles returns the folders in which an apply has replaced or removed something.
func (p *Planner) foldersWithEarlierFiles() map[string]bool {
	folders := map[string]bool{}
	for _, c := range p.Paths {
		if c.Done == nil || !c.Done.Undoable() || !c.Done.Was.Exists() {
			continue
		}
		for dir := fstree.Parent(c.Path); dir != "" && !folders[dir]; dir = fstree.Parent(dir) {
			folders[dir] = true
		}
	}
	return folders
}

func (p *Planner) undoFiles() (err error) {
	inUse := p.foldersWithEarlierFiles()
	for _, c := range p.Paths {
		done := c.Done
		if done == nil || !done.Undoable() {
			continue
		}
		m := &Move{Path: c.Path, Change: c, To: done.Was}
		// The user has edited the file that replaced its folder, so the undo goes back only as far as that edit.
		if p.losesParent(c.Path) {
			m.To = stage.Node{}
		}
		m.From, err = p.Host.Observe(c.Path, done.Now)
		if err != nil {
			return err
		}
		// One apply made this folder, and a later one changed what the user had put in it, as by a merge.
		if inUse[c.Path] && m.From.IsDir() && done.Now.IsDir() && !done.Was.Exists() && !p.losesParent(c.Path) {
			continue
		}
		m.To.Group, p.Moves[c.Path] = 0, m
		switch {
		case m.From.IsLeaf() && done.Was.IsLeaf() && !m.To.Exists(): // the user's version has no folder to return to
			m.Why = AddedInside
		case m.From.Same(m.To), m.From.IsDir() && m.To.IsDir() && !done.Now.IsDir(), p.Host.holds(c.Path, m.From, m.To):
			m.Skip = true
		case m.From.Same(done.Now), m.From.IsDir() && done.Now.IsDir() && !m.To.IsDir(), p.StillHas(c, m.From, done.Now):
		default:
			m.Why = describeEdit(done.Now, m.From)
		}
	}
	return nil
}

// losesParent reports whether the undo leaves no folder above a path.
func (p *Planner) losesParent(path string) bool {
	above := p.Moves[fstree.Parent(path)]
	return above != nil && !above.To.IsDir()
}

// undoDatabases has a journal that the user's program has made since count as an edit of its database.
func (p *Planner) undoDatabases() error {
	for _, m := range p.Sorted() {
		database := hold.DatabaseOf(p.Changeset, m.Change, p.Host.Exists)
		if database == "" || !m.writes() {
			continue
		}
		var members []*Move
		for _, path := range hold.FilesOf(database) {
			if p.Moves[path] == nil {
				from, err := p.Host.Observe(path, stage.Node{})
				if err != nil {
					return err
				}
				other := &Move{Path: path, From: from, To: p.Files.Node(path)}
				other.Skip = from.Same(other.To) || !other.To.Readable() && path == database
				if !other.Skip && from.Size > 0 && !strings.HasSuffix(path, "-shm") {
					other.Why = "this database or its journal has been changed on the host"
				}
				p.Moves[path] = other
			}
			members = append(members, p.Moves[path])
		}
		p.databases = append(p.databases, members)
	}
	return nil
}

func (p *GitPlanner) undoFacts() error {
	for _, f := range p.GitFacts {
		done := f.Done
		if done == nil || f.Repo == nil || !done.Undoable() && !done.Watched {
			continue
		}
		key := f.Key()
		host, err := p.Host.Fact(f.Repo, key)
		if err != nil {
			return err
		}
		if !stage.SameFact(key, host, done.Now.Target) && !stage.SameFact(key, host, done.Was.Target) {
			conflict := Conflict{Path: p.NameOf(f), Why: "you have staged another version of it"}
			if !stage.IsIndexKey(key) {
				conflict.Why, conflict.Ref, conflict.Displaced = "this ref has been moved on the host", key, host
			}
			p.report(conflict)
		}
		if !stage.SameFact(key, host, done.Was.Target) && done.Undoable() {
			p.Sets[f.Path] = &factSet{Repo: f.Repo, Key: key, from: host, To: done.Was.Target}
			p.noteMerged(f, host)
		}
	}
	return p.spareCheckedOut()
}

// noteMerged says so if removing a branch that an apply made does not take its commits away.
// It only adds a note. If the refs cannot be read, spareCheckedOut stops the undo.
func (p *GitPlanner) noteMerged(f *stage.Entry, commit string) {
	own := p.CheckoutFor(f.Repo)
	if _, err := p.Host.ReadRefs(own); err != nil || !strings.HasPrefix(f.Key(), stage.Branches) || f.Done.Was.Exists() || !gitdata.IsID(commit) {
		return
	}
	h, at := p.HistoryFor(f.Repo), p.Host.Head(own)
	if h.IsAncestor(at.Commit, commit) && !h.IsAncestor(p.BaseHead(own).Commit, commit) {
		p.note("you have merged %s, so its commits stay on %s; take those back with git", stage.ShortName(f.Key()), at)
	}
}

// spareCheckedOut refuses to move or delete a branch that the user has checked out since, as their files would not follow.
func (p *GitPlanner) spareCheckedOut() error {
	for _, r := range p.Known {
		refs, err := p.Host.ReadRefs(r)
		if err != nil {
			return err
		}
		branch := strings.TrimPrefix(refs[stage.KeyHead], "ref: ")
		path, headFact := stage.FactPath(r.Common, branch), p.ByPath[stage.FactPath(r.GitDir, stage.KeyHead)]
		if p.Sets[path] == nil || p.isBare(r) || headFact != nil && headFact.Done != nil && headFact.Done.Now.Target == refs[stage.KeyHead] {
			continue
		}
		delete(p.Sets, path)
		p.report(Conflict{Path: p.Of.Show(r.Common + "/" + branch), Why: "you have this branch checked out"})
	}
	return nil
}

// recordUndo has the run's changes wait again. Those that a sync has since
// brought back in the snapshot keep a record of where they now begin from.
func (p recorder) recordUndo(records map[string]*stage.AppliedPath) (err error) {
	all := slices.Concat(p.Paths, p.GitFacts)
	for _, r := range p.Known {
		all = append(all, p.BaseCommit(r))
	}
	clear(records)
	for _, c := range all {
		done, base := c.Done, c.Origin
		switch {
		case done == nil:
			continue
		case done.Undone:
			records[c.Path] = &stage.AppliedPath{Path: c.Path, Fact: done.Fact, Undone: true, Epoch: done.Epoch, Start: done.Start, Run: done.Run}
			continue
		case !done.Took || c.OnlyApplied:
		case done.Undoable() && done.WasEpoch < p.Epoch && done.Was.Type != manifest.Special:
			if base, err = asShown(p.Changeset, c.Path, done.Was); err != nil {
				return err
			}
		case done.MovesBase(p.Epoch, c.Start) && done.Start.Same(c.Start):
			base = done.From
		case !done.Undoable() && !done.Rode && !done.Watched: // it stays on the host
			records[c.Path] = done
		}
		if !base.Same(c.Origin) {
			records[c.Path] = &stage.AppliedPath{Path: c.Path, Fact: done.Fact, Undone: true, Epoch: p.Epoch, Start: c.Start, Run: base}
		}
	}
	return nil
}

// restageParts returns the run's version as it is after an undo. Since a sync, the run has
// seen what was applied in a part only on the host, so it must now have that as its own again.
func (p recorder) restageParts() (next stage.Version, err error) {
	for _, c := range p.Paths {
		done := c.Done
		if done == nil || !done.Took || !done.Undoable() || done.WasEpoch >= p.Epoch || done.Was.Type == manifest.Special || p.PartOf(c.Path) == "" {
			continue
		}
		c.Start, c.Origin = done.Was, done.Was
		if c.OnlyApplied {
			c.New, c.OnlyApplied = done.Now, false
		}
	}
	next = p.Version
	next.Changes, err = stage.ChangeList.Save(p.Store, stage.WorthKeeping(p.Paths))
	return next, err
}
