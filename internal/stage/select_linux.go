package stage

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// choose returns the entries that the plan acts on, and notes those held back.
func (p *planner) choose() ([]*entry, error) {
	if p.plan.undo {
		// Later commits of the user's may need objects, so they stay unless their repository goes.
		return slices.DeleteFunc(slices.Clone(p.manifest.Entries), func(e *entry) bool {
			return e.Done == nil || e.Role == roleObject && !e.NewRepo
		}), nil
	}
	picked, err := p.pick(p.plan.selection.Paths)
	if err != nil {
		return nil, err
	}
	left := p.leftBehind()
	var chosen []*entry
	for _, e := range p.manifest.Entries {
		switch {
		case !picked[e] || !e.pending() || left[e]:
		case e.Secret != "":
			p.plan.Barred = append(p.plan.Barred, p.stage.change(e, e.expected(), e.New))
			p.plan.Insists = p.plan.Insists || p.insists(e)
		case e.Held != "" && !p.plan.selection.IncludeHeld:
			p.plan.Held = append(p.plan.Held, p.stage.change(e, e.expected(), e.New))
		default:
			chosen = append(chosen, e)
		}
	}
	return chosen, nil
}

// leftBehind returns what the selection goes without, and what cannot be applied
// without that: the removal of a folder above it, or anything in a folder that it makes.
func (p *planner) leftBehind() map[*entry]bool {
	without, left := p.plan.selection.Without, map[*entry]bool{}
	if len(without) == 0 {
		return nil
	}
	for _, e := range slices.Backward(p.manifest.Entries) {
		left[e] = left[e] || without[p.stage.display(e.At)] && e.pending()
		if parent := p.entries[e.At.parent()]; parent != nil && left[e] && !parent.New.isDir() {
			left[parent] = true
		}
	}
	for _, e := range p.manifest.Entries {
		if parent := p.entries[e.At.parent()]; left[parent] && !parent.expected().isDir() {
			left[e] = true
		}
	}
	return left
}

func (p *planner) insists(e *entry) bool {
	s := p.plan.selection
	return s.IncludeHeld || s.Force || slices.ContainsFunc(s.Paths, func(path string) bool {
		path = p.stage.relative(path)
		return path == p.stage.display(e.At) || e.Role != roleWork && fstree.Within(path, p.stage.display(e.commonRepo()))
	})
}

// pick returns the entries at or below paths, with those that they depend on.
func (p *planner) pick(paths []string) (map[*entry]bool, error) {
	paths = slices.Clone(paths)
	matched := map[string]bool{}
	for i, path := range paths {
		paths[i] = p.stage.relative(path)
		matched[paths[i]] = false
	}
	picked, repos := map[*entry]bool{}, map[place]bool{}
	for _, e := range p.manifest.Entries {
		picked[e] = len(paths) == 0
		for at := p.stage.display(e.At); len(paths) > 0 && e.changed(); at = fstree.Parent(at) {
			if _, ok := matched[at]; ok {
				matched[at], picked[e] = true, true
				repos[e.commonRepo()] = repos[e.commonRepo()] || e.isGit()
			}
			if at == "" {
				break
			}
		}
	}
	for _, path := range paths {
		if !matched[path] && path != "" {
			return nil, fmt.Errorf("%w %q", ErrNoMatch, path)
		}
	}
	for _, e := range slices.Backward(p.manifest.Entries) {
		picked[e] = picked[e] || e.isGit() && repos[e.commonRepo()] // a ref is no good without its objects
		parent := p.entries[e.At.parent()]
		if parent != nil && picked[e] && e.New.exists() && e.Secret == "" && !parent.expected().isDir() && (e.Held == "" || p.plan.selection.IncludeHeld) {
			picked[parent] = true
		}
	}
	return picked, nil
}

func (s *Stage) relative(path string) string {
	if rel, err := filepath.Rel(s.setup.Workspace, path); err == nil {
		path = rel
	}
	if path = filepath.Clean(path); path == "." {
		return ""
	}
	return path
}
