package stage

import (
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// PlanUndo works out what taking back everything applied would do. Its Changes are empty if nothing is applied.
func (s *Stage) PlanUndo(force bool, run string) (*Plan, error) {
	if err := s.hold(); err != nil {
		return nil, err
	}
	p, err := s.newPlanner(Selection{Force: force, Run: run})
	if err != nil {
		return nil, err
	}
	defer p.close()
	p.undoing = true
	for _, step := range []func() error{p.undoFiles, p.undoDatabases, p.undoFacts, p.writeGit, p.conclude} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return p.plan, nil
}

// foldersWithEarlierFiles returns the folders in which an apply has replaced or removed something.
func (p *planner) foldersWithEarlierFiles() map[string]bool {
	folders := map[string]bool{}
	for _, c := range p.changes {
		if c.done == nil || !c.done.undoable() || !c.done.was.Exists() {
			continue
		}
		for dir := fstree.Parent(c.path); dir != "" && !folders[dir]; dir = fstree.Parent(dir) {
			folders[dir] = true
		}
	}
	return folders
}

func (p *planner) undoFiles() (err error) {
	inUse := p.foldersWithEarlierFiles()
	for _, c := range p.changes {
		done := c.done
		if done == nil || !done.undoable() {
			continue
		}
		m := &move{path: c.path, change: c, to: done.was}
		// The user has edited the file that replaced its folder, so the undo goes back only as far as that edit.
		if p.losesParent(c.path) {
			m.to = node{}
		}
		m.from, err = p.host.observe(c.path, done.now)
		if err != nil {
			return err
		}
		// One apply made this folder, and a later one changed what the user had put in it, as by a merge.
		if inUse[c.path] && m.from.IsDir() && done.now.IsDir() && !done.was.Exists() && !p.losesParent(c.path) {
			continue
		}
		m.to.Group, p.moves[c.path] = 0, m
		switch {
		case m.from.IsLeaf() && done.was.IsLeaf() && !m.to.Exists(): // the user's version has no folder to return to
			m.why = addedInside
		case m.from.Same(m.to), m.from.IsDir() && m.to.IsDir() && !done.now.IsDir(), p.host.holds(c.path, m.from, m.to):
			m.skip = true
		case m.from.Same(done.now), m.from.IsDir() && done.now.IsDir() && !m.to.IsDir(), p.stillHas(c, m.from, done.now):
		default:
			m.why = describeEdit(done.now, m.from)
		}
	}
	return nil
}

// losesParent reports whether the undo leaves no folder above a path.
func (p *planner) losesParent(path string) bool {
	above := p.moves[fstree.Parent(path)]
	return above != nil && !above.to.IsDir()
}

// undoDatabases has a journal that the user's program has made since count as an edit of its database.
func (p *planner) undoDatabases() error {
	for _, m := range p.sorted() {
		database := p.databaseOf(m.change, p.host.exists)
		if database == "" || !m.writes() {
			continue
		}
		var members []*move
		for _, path := range filesOf(database) {
			if p.moves[path] == nil {
				from, err := p.host.observe(path, node{})
				if err != nil {
					return err
				}
				other := &move{path: path, from: from, to: p.files.Node(path)}
				other.skip = from.Same(other.to) || !other.to.Readable() && path == database
				if !other.skip && from.Size > 0 && !strings.HasSuffix(path, "-shm") {
					other.why = "this database or its journal has been changed on the host"
				}
				p.moves[path] = other
			}
			members = append(members, p.moves[path])
		}
		p.databases = append(p.databases, members)
	}
	return nil
}

func (p *planner) undoFacts() error {
	for _, f := range p.facts {
		done := f.done
		if done == nil || f.repo == nil || !done.undoable() && !done.watched {
			continue
		}
		key := f.key()
		host, err := p.onHost(f.repo, key)
		if err != nil {
			return err
		}
		if !sameFact(key, host, done.now.Target) && !sameFact(key, host, done.was.Target) {
			conflict := Conflict{Path: p.nameOf(f), Why: "you have staged another version of it"}
			if !isIndexKey(key) {
				conflict.Why, conflict.Ref, conflict.Displaced = "this ref has been moved on the host", key, host
			}
			p.report(conflict)
		}
		if !sameFact(key, host, done.was.Target) && done.undoable() {
			p.sets[f.path] = &factSet{repo: f.repo, key: key, from: host, to: done.was.Target}
			p.noteMerged(f, host)
		}
	}
	return p.spareCheckedOut()
}

// noteMerged says so if removing a branch that an apply made does not take its commits away.
// It only adds a note. If the refs cannot be read, spareCheckedOut stops the undo.
func (p *planner) noteMerged(f *change, commit string) {
	own := p.checkoutFor(f.repo)
	if _, err := p.refsOnHost(own); err != nil || !strings.HasPrefix(f.key(), branches) || f.done.was.Exists() || !gitdata.IsID(commit) {
		return
	}
	h, at := p.historyFor(f.repo), p.headOnHost(own)
	if h.contains(at.commit, commit) && !h.contains(p.baseHead(own).commit, commit) {
		p.note("you have merged %s, so its commits stay on %s; take those back with git", shortName(f.key()), at)
	}
}

// spareCheckedOut refuses to move or delete a branch that the user has checked out since, as their files would not follow.
func (p *planner) spareCheckedOut() error {
	for _, r := range p.known {
		refs, err := p.refsOnHost(r)
		if err != nil {
			return err
		}
		branch := strings.TrimPrefix(refs[keyHead], "ref: ")
		path, headFact := factPath(r.Common, branch), p.byPath[factPath(r.GitDir, keyHead)]
		if p.sets[path] == nil || p.isBare(r) || headFact != nil && headFact.done != nil && headFact.done.now.Target == refs[keyHead] {
			continue
		}
		delete(p.sets, path)
		p.report(Conflict{Path: p.stage.show(r.Common + "/" + branch), Why: "you have this branch checked out"})
	}
	return nil
}

// recordUndo has the run's changes wait again. Those that a sync has since
// brought back in the snapshot keep a record of where they now begin from.
func (p *planner) recordUndo(records map[string]*applied) (err error) {
	all := slices.Concat(p.changes, p.facts)
	for _, r := range p.known {
		all = append(all, p.baseCommit(r))
	}
	clear(records)
	for _, c := range all {
		done, base := c.done, c.origin
		switch {
		case done == nil:
			continue
		case done.undone:
			records[c.path] = &applied{path: c.path, fact: done.fact, undone: true, epoch: done.epoch, start: done.start, run: done.run}
			continue
		case !done.took || c.ghost:
		case done.undoable() && done.wasEpoch < p.Epoch && done.was.Type != manifest.Special:
			if base, err = p.asShown(c.path, done.was); err != nil {
				return err
			}
		case done.movesBase(p.Epoch, c.start) && done.start.Same(c.start):
			base = done.from
		case !done.undoable() && !done.rode && !done.watched: // it stays on the host
			records[c.path] = done
		}
		if !base.Same(c.origin) {
			records[c.path] = &applied{path: c.path, fact: done.fact, undone: true, epoch: p.Epoch, start: c.start, run: base}
		}
	}
	return nil
}
