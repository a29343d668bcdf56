package apply

import (
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/hold"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// Pick returns the changes and facts at or below paths, or all if there are no paths.
func Pick(w *stage.Changeset, paths []string) (map[*stage.Entry]bool, error) {
	matched := map[string]bool{}
	for _, path := range paths {
		matched[w.Of.Project.Host.Parse(path)] = false
	}
	picked := make(map[*stage.Entry]bool, len(w.ByPath))
	for _, c := range slices.Concat(w.Paths, w.GitFacts) {
		if len(paths) == 0 {
			picked[c] = true
			continue
		}
		path := c.Path
		if c.Role == stage.RoleFact {
			path = fstree.Join(stage.SplitFact(path))
		}
		for more := c.Changed(); more; path, more = fstree.Parent(path), path != "" {
			if _, named := matched[path]; named {
				matched[path], picked[c] = true, true
			}
		}
	}
	for _, path := range paths {
		path = w.Of.Project.Host.Parse(path)
		if !matched[path] && path != "" {
			return nil, fmt.Errorf("%w %q", stage.ErrNoMatch, w.Of.Show(path))
		}
	}
	return picked, nil
}

// choose decides which changes the plan acts on, and notes those held back.
func (p *Planner) choose() error {
	picked, err := Pick(p.Changeset, p.Sel.Paths)
	if err != nil {
		return err
	}
	p.pickWithGit(picked)
	p.pickDependencies(picked)
	left := p.leftBehind()
	for _, c := range slices.Concat(p.Paths, p.GitFacts) {
		switch {
		case !picked[c] || left[c] || !c.Differs() || c.Role == stage.RoleScratch || c.Role == stage.RoleObject:
		case c.Secret != "":
			p.plan.Barred = append(p.plan.Barred, p.Describe(c, c.Base, c.New))
			p.plan.Insists = p.plan.Insists || p.insists(c)
		case c.Held != "" && !p.Sel.IncludeHeld:
			p.holdBack(c)
		default:
			p.Chosen[c] = true
		}
	}
	return nil
}

// pickWithGit brings all of a repository's data if any of it is picked, and the files that its commits change.
func (p *Planner) pickWithGit(picked map[*stage.Entry]bool) {
	all := slices.Concat(p.Paths, p.GitFacts)
	for _, c := range all {
		if picked[c] && c.Repo != nil && !p.Sel.FilesOnly && (c.Role != stage.RolePrivate && c.Role != stage.RoleConfig || len(p.Sel.Paths) == 0) {
			p.Git.withGit[c.Repo.Common] = true
		}
	}
	for _, c := range all {
		if c.Repo != nil && c.Role != stage.RolePrivate && c.Role != stage.RoleConfig {
			picked[c] = p.Git.withGit[c.Repo.Common]
		} else if c.Role != stage.RoleWork && p.Sel.FilesOnly {
			picked[c] = false
		}
	}
	for _, co := range p.Git.Checkouts {
		if !p.Git.withGit[co.Common] {
			continue
		}
		for name := range co.committed {
			if c := p.ByPath[fstree.Join(co.WorkTree, name)]; c != nil {
				picked[c] = true
			}
		}
	}
}

// pickDependencies adds the folders that picked paths need, and the rest of a database.
func (p *Planner) pickDependencies(picked map[*stage.Entry]bool) {
	if len(p.Sel.Paths) == 0 {
		return
	}
	for _, c := range slices.Backward(p.Paths) {
		parent := p.ByPath[fstree.Parent(c.Path)]
		if parent != nil && picked[c] && c.New.Exists() && c.Secret == "" && !parent.Base.IsDir() && (c.Held == "" || p.Sel.IncludeHeld) {
			picked[parent] = true
		}
		if _, isJournal := snapshot.DatabaseOf(c.Path); !isJournal {
			continue
		}
		if database := hold.DatabaseOf(p.Changeset, c, nil); database != "" {
			files := hold.FilesOf(database)
			wanted := slices.ContainsFunc(files, func(path string) bool { return picked[p.ByPath[path]] })
			for _, path := range files {
				if member := p.ByPath[path]; member != nil {
					picked[member] = wanted
				}
			}
		}
	}
}

// leftBehind returns what the selection goes without, and what cannot be applied
// without that: the removal of a folder above it, or anything in a folder that it makes.
func (p *Planner) leftBehind() map[*stage.Entry]bool {
	without, left := p.Sel.Without, map[*stage.Entry]bool{}
	if len(without) == 0 {
		return nil
	}
	for _, c := range slices.Backward(p.Paths) {
		left[c] = left[c] || without[p.Of.Show(c.Path)] && c.Differs()
		if parent := p.ByPath[fstree.Parent(c.Path)]; parent != nil && left[c] && !parent.New.IsDir() {
			left[parent] = true
		}
	}
	for _, c := range p.Paths {
		if parent := p.ByPath[fstree.Parent(c.Path)]; left[parent] && !parent.Base.IsDir() {
			left[c] = true
		}
	}
	return left
}

// insists reports whether the selection asks for a change that is never applied.
func (p *Planner) insists(c *stage.Entry) bool {
	return p.Sel.IncludeHeld || p.Sel.Force || slices.ContainsFunc(p.Sel.Paths, func(path string) bool {
		path = p.Of.Project.Host.Parse(path)
		return path == c.Path || c.Repo != nil && fstree.Within(path, c.Repo.Common)
	})
}
