// Package hold decides which of a run's changes wait for the user's explicit consent: those that
// the host would run or obey unasked, and those that would lose something which git cannot bring back.
//
// It goes by names, settings and git's state. It does not judge what source code does.
package hold

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/obeyed"
	"github.com/cordon-run/cordon/internal/stage/protected"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

const maxLinkHops = 40

// Latest returns the latest version with each change judged. That is done afresh
// by each command, since the user's settings may have changed since the run.
func Latest(s *stage.Stage) (*stage.Changeset, error) {
	w, err := s.CapturedChanges()
	if err != nil {
		return nil, err
	}
	return w, Judge(w)
}

// Judge gives each change of w its reason to be held, if it has one.
func Judge(w *stage.Changeset) (err error) {
	if w.Rules != nil || len(w.ByPath) == 0 {
		return nil
	}
	st := &w.Of.Rec
	if w.Rules, err = protected.New(st.Protect, st.Hide); err != nil {
		return err
	}
	for _, path := range st.Hold {
		holdRoute(w, path, "the contract is this file or references it")
	}
	holdObeyed(w)
	holdLinkTargets(w)
	for _, c := range w.Paths {
		link := c.New.Type == manifest.Link || c.Start.Type == manifest.Link
		switch {
		case c.Role == stage.RoleWork:
			c.Held = WhyHeld(w, c)
		case c.GitHeld != "" || c.Role == stage.RoleScratch || c.Role == stage.RoleObject || fstree.Within(c.Path, fstree.Graft):
			c.Held = c.GitHeld
		case c.Repo != nil: // a branch may have any name
			c.Held = cmp.Or(w.Rules.Builtin(c.Repo.GitDir, false), w.Rules.Own(c.Path, link))
		}
	}
	judgeIgnored(w)
	judgeGit(w)
	holdCredentials(w)
	holdDatabases(w)
	holdDependents(w)
	return nil
}

// WhyHeld returns the reason that a file's name or content gives to hold a change, or "".
func WhyHeld(w *stage.Changeset, c *stage.Entry) string {
	if !c.Base.IsLeaf() && !c.New.IsLeaf() {
		return w.Rules.FolderReason(c.Path)
	}
	return cmp.Or(w.Rules.Reason(c.Path, c.New.Type == manifest.Link || c.Start.Type == manifest.Link), whyHooksHold(w, c))
}

// holdDependents holds what cannot be applied without a held change: the
// removal of a folder above it, anything in a folder that replaces it, and the files of a checkout that it makes or unmakes.
func holdDependents(w *stage.Changeset) {
	for _, c := range w.Paths {
		if dir := fstree.Parent(c.Path); c.Held != "" && dir != "" && stage.IsDotGit(c.Path) && c.Base.IsLeaf() != c.New.IsLeaf() {
			for _, inner := range append([]*stage.Entry{cmp.Or(w.ByPath[dir], c)}, stage.Below(w.Paths, dir)...) {
				inner.Held, inner.Excused = cmp.Or(inner.Held, "it goes with a submodule or worktree whose .git is held"), ""
			}
		}
	}
	for _, c := range slices.Backward(w.Paths) {
		if p := w.ByPath[fstree.Parent(c.Path)]; p != nil && c.Held != "" && c.Differs() && p.Held == "" && !p.New.IsDir() {
			p.Held = "it removes a folder with a held path in it"
		}
	}
	for _, c := range w.Paths {
		if c.Held != "" && c.Base.IsLeaf() && c.New.IsDir() {
			for _, inner := range stage.Below(w.Paths, c.Path) {
				inner.Held = cmp.Or(inner.Held, c.Held)
			}
		}
	}
}

// holdObeyed holds the files that the settings of git and of other tools tell them to run or obey.
func holdObeyed(w *stage.Changeset) {
	host := w.Of.Project.Host
	var repos []obeyed.Repo
	for _, r := range w.Known {
		found := obeyed.Repo{GitDir: host.Abs(r.GitDir), CommonDir: host.Abs(r.Common)}
		if r.HasWorkTree {
			found.WorkTree = host.Abs(r.WorkTree)
		}
		if r.HasWorkTree || !r.Linked() {
			repos = append(repos, found)
		}
	}
	var settings []string
	for i := range w.Files {
		if e := &w.Files[i]; e.IsLeaf() && obeyed.IsSettings(e.Path) {
			settings = append(settings, e.Path)
		}
	}
	for _, found := range obeyed.Find(host.Main, repos, settings) {
		holdRoute(w, found.Path, found.Why)
	}
}

// holdRoute holds what an absolute path leads to on the host, and each link on the way there.
func holdRoute(w *stage.Changeset, path, why string) {
	top := w.Of.Rec.Workspace
	add := func(abs string) {
		if workspace.Inside(abs, top) {
			w.Rules.Add(cmp.Or(fstree.Below(abs, top), "."), why)
		}
	}
	at, rest := "/", strings.Split(path, "/")
	for hops := 0; len(rest) > 0; {
		next := filepath.Join(at, rest[0])
		if rest[0] == ".." && workspace.Inside(at, top) {
			w.Rules.AddRoute(fstree.Below(at, top), why)
		}
		rest = rest[1:]
		target, err := os.Readlink(next)
		if err != nil || hops == maxLinkHops {
			at = next
			continue
		}
		hops++
		add(next)
		at, rest = "/", append(strings.Split(stage.SeenFrom(at, target), "/"), rest...)
	}
	add(at)
}

// holdLinkTargets holds whatever a held link of the snapshot leads to.
func holdLinkTargets(w *stage.Changeset) {
	var links []string
	for i := range w.Files {
		if w.Files[i].Type == manifest.Link {
			links = append(links, w.Files[i].Path)
		}
	}
	// Holding one target can bring more links under a rule.
	for before := -1; before != len(links); {
		before = len(links)
		links = slices.DeleteFunc(links, func(link string) bool {
			if w.Rules.Reason(link, true) == "" && w.RepoOf(fstree.Parent(link)) == nil {
				return false
			}
			holdRoute(w, w.Of.Project.Host.Abs(link), fmt.Sprintf("the held link %q leads here", w.Of.Show(link)))
			return true
		})
	}
}

// A Standing sums up a stage.
type Standing struct {
	Applied bool // something has been
	Pending bool // something has not
	Waiting bool // something has not, and is not held
}

// StandingOf says how far the changes have been applied.
func StandingOf(s *stage.Stage) (st Standing, err error) {
	st.Pending, err = Pending(s)
	if err != nil {
		return st, err
	}
	w := s.Latest
	all := slices.Concat(w.Paths, w.GitFacts)
	st.Applied = slices.ContainsFunc(all, func(c *stage.Entry) bool { return c.Done != nil && (c.Done.Took || c.Done.Rode) })
	st.Waiting = st.Pending
	if !st.Pending || !st.Applied {
		return st, nil
	}
	only, err := OnlyHeld(s)
	st.Waiting = !only
	return st, err
}

// OnlyHeld reports whether all unapplied work is held.
func OnlyHeld(s *stage.Stage) (bool, error) {
	w, err := Latest(s)
	if err != nil {
		return false, err
	}
	return !slices.ContainsFunc(slices.Concat(w.Paths, w.GitFacts), func(c *stage.Entry) bool {
		return c.Pending() && c.Held == "" && c.Secret == "" && (c.Base.IsLeaf() || c.New.IsLeaf())
	}), nil
}
