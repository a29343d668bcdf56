package stage

import (
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// pick returns the changes and facts at or below paths, or all if there are no paths.
func (w *work) pick(paths []string) (map[*change]bool, error) {
	matched := map[string]bool{}
	for _, path := range paths {
		matched[w.stage.project.Host.Parse(path)] = false
	}
	picked := make(map[*change]bool, len(w.byPath))
	for _, c := range slices.Concat(w.changes, w.facts) {
		if len(paths) == 0 {
			picked[c] = true
			continue
		}
		path := c.path
		if c.role == roleFact {
			path = fstree.Join(splitFact(path))
		}
		for more := c.changed(); more; path, more = fstree.Parent(path), path != "" {
			if _, named := matched[path]; named {
				matched[path], picked[c] = true, true
			}
		}
	}
	for _, path := range paths {
		path = w.stage.project.Host.Parse(path)
		if !matched[path] && path != "" {
			return nil, fmt.Errorf("%w %q", ErrNoMatch, w.stage.show(path))
		}
	}
	return picked, nil
}

// choose decides which changes the plan acts on, and notes those held back.
func (p *planner) choose() error {
	picked, err := p.pick(p.sel.Paths)
	if err != nil {
		return err
	}
	if err := p.pickWithGit(picked); err != nil {
		return err
	}
	p.pickDependencies(picked)
	left := p.leftBehind()
	for _, c := range slices.Concat(p.changes, p.facts) {
		switch {
		case !picked[c] || left[c] || !c.differs() || c.role == roleScratch || c.role == roleObject:
		case c.secret != "":
			p.plan.Barred = append(p.plan.Barred, p.describe(c, c.base, c.new))
			p.plan.Insists = p.plan.Insists || p.insists(c)
		case c.held != "" && !p.sel.IncludeHeld:
			p.holdBack(c)
		default:
			p.chosen[c] = true
		}
	}
	return nil
}

func (p *planner) holdBack(c *change) {
	p.chosen[c] = c.role == roleConfig
	if c.pending() { // of git's settings, the harmless ones still arrive
		p.plan.Held = append(p.plan.Held, p.describe(c, c.base, c.new))
	}
}

// pickWithGit brings all of a repository's data if any of it is picked, and the files that its commits change.
func (p *planner) pickWithGit(picked map[*change]bool) error {
	all := slices.Concat(p.changes, p.facts)
	for _, c := range all {
		if picked[c] && c.repo != nil && !p.sel.FilesOnly && (c.role != rolePrivate && c.role != roleConfig || len(p.sel.Paths) == 0) {
			p.withGit[c.repo.Common] = true
		}
	}
	for _, c := range all {
		if c.repo != nil && c.role != rolePrivate && c.role != roleConfig {
			picked[c] = p.withGit[c.repo.Common]
		} else if c.role != roleWork && p.sel.FilesOnly {
			picked[c] = false
		}
	}
	for _, co := range p.checkouts {
		if !p.withGit[co.Common] {
			continue
		}
		for name := range co.committed {
			if c := p.byPath[fstree.Join(co.WorkTree, name)]; c != nil {
				picked[c] = true
			}
		}
	}
	return nil
}

// pickDependencies adds the folders that picked paths need, and the rest of a database.
func (p *planner) pickDependencies(picked map[*change]bool) {
	if len(p.sel.Paths) == 0 {
		return
	}
	for _, c := range slices.Backward(p.changes) {
		parent := p.byPath[fstree.Parent(c.path)]
		if parent != nil && picked[c] && c.new.Exists() && c.secret == "" && !parent.base.IsDir() && (c.held == "" || p.sel.IncludeHeld) {
			picked[parent] = true
		}
		if _, isJournal := snapshot.DatabaseOf(c.path); !isJournal {
			continue
		}
		if database := p.databaseOf(c, nil); database != "" {
			files := filesOf(database)
			wanted := slices.ContainsFunc(files, func(path string) bool { return picked[p.byPath[path]] })
			for _, path := range files {
				if member := p.byPath[path]; member != nil {
					picked[member] = wanted
				}
			}
		}
	}
}

// leftBehind returns what the selection goes without, and what cannot be applied
// without that: the removal of a folder above it, or anything in a folder that it makes.
func (p *planner) leftBehind() map[*change]bool {
	without, left := p.sel.Without, map[*change]bool{}
	if len(without) == 0 {
		return nil
	}
	for _, c := range slices.Backward(p.changes) {
		left[c] = left[c] || without[p.stage.show(c.path)] && c.differs()
		if parent := p.byPath[fstree.Parent(c.path)]; parent != nil && left[c] && !parent.new.IsDir() {
			left[parent] = true
		}
	}
	for _, c := range p.changes {
		if parent := p.byPath[fstree.Parent(c.path)]; left[parent] && !parent.base.IsDir() {
			left[c] = true
		}
	}
	return left
}

// insists reports whether the selection asks for a change that is never applied.
func (p *planner) insists(c *change) bool {
	return p.sel.IncludeHeld || p.sel.Force || slices.ContainsFunc(p.sel.Paths, func(path string) bool {
		path = p.stage.project.Host.Parse(path)
		return path == c.path || c.repo != nil && fstree.Within(path, c.repo.Common)
	})
}
