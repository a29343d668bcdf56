package stage

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/obeyed"
	"github.com/cordon-run/cordon/internal/stage/protected"
)

const maxLinkHops = 40

// judged returns the latest version with each change judged. That is done afresh
// by each command, since the user's settings may have changed since the run.
func (s *Stage) judged() (*work, error) {
	w, err := s.captured()
	if err != nil {
		return nil, err
	}
	return w, w.judge()
}

func (w *work) judge() (err error) {
	if w.rules != nil || len(w.byPath) == 0 {
		return nil
	}
	st := &w.stage.state
	if w.rules, err = protected.New(st.Protect, st.Hide); err != nil {
		return err
	}
	for _, path := range st.Hold {
		w.holdRoute(path, "the contract is this file or references it")
	}
	w.holdObeyed()
	w.holdLinkTargets()
	for _, c := range w.changes {
		link := c.new.Type == manifest.Link || c.start.Type == manifest.Link
		switch {
		case c.role == roleWork:
			c.held = w.whyHeld(c)
		case c.gitHeld != "" || c.role == roleScratch || c.role == roleObject || fstree.Within(c.path, fstree.Graft):
			c.held = c.gitHeld
		case c.repo != nil: // a branch may have any name
			c.held = cmp.Or(w.rules.Builtin(c.repo.GitDir, false), w.rules.Own(c.path, link))
		}
	}
	w.judgeIgnored()
	w.judgeGit()
	w.holdCredentials()
	w.holdDatabases()
	w.holdDependents()
	return nil
}

func (w *work) whyHeld(c *change) string {
	if !c.base.IsLeaf() && !c.new.IsLeaf() {
		return w.rules.FolderReason(c.path)
	}
	return cmp.Or(w.rules.Reason(c.path, c.new.Type == manifest.Link || c.start.Type == manifest.Link), w.whyHooksHold(c))
}

// holdDependents holds what cannot be applied without a held change: the
// removal of a folder above it, anything in a folder that replaces it, and the files of a checkout that it makes or unmakes.
func (w *work) holdDependents() {
	for _, c := range w.changes {
		if dir := fstree.Parent(c.path); c.held != "" && dir != "" && isDotGit(c.path) && c.base.IsLeaf() != c.new.IsLeaf() {
			for _, inner := range append([]*change{cmp.Or(w.byPath[dir], c)}, below(w.changes, dir)...) {
				inner.held, inner.excused = cmp.Or(inner.held, "it goes with a submodule or worktree whose .git is held"), ""
			}
		}
	}
	for _, c := range slices.Backward(w.changes) {
		if p := w.byPath[fstree.Parent(c.path)]; p != nil && c.held != "" && c.differs() && p.held == "" && !p.new.IsDir() {
			p.held = "it removes a folder with a held path in it"
		}
	}
	for _, c := range w.changes {
		if c.held != "" && c.base.IsLeaf() && c.new.IsDir() {
			for _, inner := range below(w.changes, c.path) {
				inner.held = cmp.Or(inner.held, c.held)
			}
		}
	}
}

// holdObeyed holds the files that the settings of git and of other tools tell them to run or obey.
func (w *work) holdObeyed() {
	host := w.stage.project.Host
	var repos []obeyed.Repo
	for _, r := range w.known {
		found := obeyed.Repo{GitDir: host.Abs(r.GitDir), CommonDir: host.Abs(r.Common)}
		if r.HasWorkTree {
			found.WorkTree = host.Abs(r.WorkTree)
		}
		if r.HasWorkTree || !r.linked() {
			repos = append(repos, found)
		}
	}
	var settings []string
	for i := range w.files {
		if e := &w.files[i]; e.IsLeaf() && obeyed.IsSettings(e.Path) {
			settings = append(settings, e.Path)
		}
	}
	for _, found := range obeyed.Find(host.Main, repos, settings) {
		w.holdRoute(found.Path, found.Why)
	}
}

// holdRoute holds what an absolute path leads to on the host, and each link on the way there.
func (w *work) holdRoute(path, why string) {
	workspace := w.stage.state.Workspace
	add := func(abs string) {
		if inside(abs, workspace) {
			w.rules.Add(cmp.Or(fstree.Below(abs, workspace), "."), why)
		}
	}
	at, rest := "/", strings.Split(path, "/")
	for hops := 0; len(rest) > 0; {
		next := filepath.Join(at, rest[0])
		if rest[0] == ".." && inside(at, workspace) {
			w.rules.AddRoute(fstree.Below(at, workspace), why)
		}
		rest = rest[1:]
		target, err := os.Readlink(next)
		if err != nil || hops == maxLinkHops {
			at = next
			continue
		}
		hops++
		add(next)
		at, rest = "/", append(strings.Split(seenFrom(at, target), "/"), rest...)
	}
	add(at)
}

// holdLinkTargets holds whatever a held link of the snapshot leads to.
func (w *work) holdLinkTargets() {
	var links []string
	for i := range w.files {
		if w.files[i].Type == manifest.Link {
			links = append(links, w.files[i].Path)
		}
	}
	// Holding one target can bring more links under a rule.
	for before := -1; before != len(links); {
		before = len(links)
		links = slices.DeleteFunc(links, func(link string) bool {
			if w.rules.Reason(link, true) == "" && w.repoOf(fstree.Parent(link)) == nil {
				return false
			}
			w.holdRoute(w.stage.project.Host.Abs(link), fmt.Sprintf("the held link %q leads here", w.stage.show(link)))
			return true
		})
	}
}
