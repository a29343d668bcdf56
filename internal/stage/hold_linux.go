package stage

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/held"
)

const maxLinkHops = 40

// hold decides which changes wait for the user's consent.
func (c *capture) hold() (err error) {
	setup := c.stage.setup
	if c.rules, err = held.New(setup.Protect, setup.Hide); err != nil {
		return err
	}
	for _, path := range setup.Hold {
		c.holdRoute(path, "the contract is this file or references it")
	}
	c.holdConfigured(setup.Git.GitDir, setup.Workspace)
	c.holdLinkTargets()
	for _, e := range c.next.Entries {
		link := e.New.Type == typeLink || e.Base.Type == typeLink
		switch {
		case e.At.Tree > 0 || e.Held != "":
		case e.Role == roleWork:
			e.Held = c.rules.Reason(e.At.Rel, link)
		default: // a branch may have any name
			e.Held = cmp.Or(c.rules.Builtin(e.Repo, false), c.rules.Own(e.At.Rel, link))
		}
	}
	c.holdRefs()
	c.holdDependents()
	return nil
}

// holdRefs holds a repository's refs and index with a held file that they rely
// on. Deleting a loose ref without its packed copy would lose the branch.
func (c *capture) holdRefs() {
	for _, e := range c.next.Entries {
		if e.Role < roleLog || e.Held != "" || !e.Base.isLeaf() && !e.New.isLeaf() {
			continue
		}
		for _, name := range [...]string{"packed-refs", "shallow", "objects/info/alternates"} {
			if needed := c.entries[e.commonRepo().join(name)]; needed != nil && needed.Held != "" && needed.pending() {
				e.Held = "it relies on " + name + ", which is held"
			}
		}
	}
}

// holdDependents holds what cannot be applied without a held change: the
// removal of a folder above it, or anything in a folder that it makes.
func (c *capture) holdDependents() {
	for _, e := range slices.Backward(c.next.Entries) {
		if p := c.entries[e.At.parent()]; p != nil && e.Held != "" && e.pending() && p.Held == "" && !p.New.isDir() {
			p.Held = "it removes a folder with a held path in it"
		}
	}
	for _, e := range c.next.Entries {
		if p := c.entries[e.At.parent()]; p != nil && e.Held == "" && !p.expected().isDir() {
			e.Held = p.Held
		}
	}
}

// holdConfigured holds the files in the workspace that a repository's configuration tells git to obey.
func (c *capture) holdConfigured(gitDir, workTree string) {
	if gitDir == "" {
		return
	}
	common := commonDir(gitDir)
	config := readSmall(filepath.Join(common, "config"))
	for _, row := range [...]struct{ section, key, from, why string }{
		{"core", "hooksPath", workTree, "git runs hooks from here"},
		{"core", "fsmonitor", workTree, "git runs this to look for changes"},
		{"include", "path", common, "git's configuration includes it"},
		{"includeIf", "path", common, "git's configuration includes it"},
	} {
		for _, value := range gitdata.Setting(config, row.section, row.key) {
			if value != "" && value != "true" && value != "false" {
				c.holdRoute(seenFrom(row.from, value), row.why)
			}
		}
	}
}

// seenFrom joins without cleaning, since ".." after a link is not the folder before it.
func seenFrom(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// holdRoute holds what an absolute path leads to on the host, and each link on the way there.
func (c *capture) holdRoute(path, why string) {
	add := func(abs string) {
		if workspace := c.stage.setup.Workspace; inside(abs, workspace) {
			c.rules.Add(cmp.Or(fstree.Below(abs, workspace), "."), why)
		}
	}
	at, rest := "/", strings.Split(path, "/")
	for hops := 0; len(rest) > 0; {
		next := filepath.Join(at, rest[0])
		if rest[0] == ".." && inside(at, c.stage.setup.Workspace) {
			c.rules.AddRoute(fstree.Below(at, c.stage.setup.Workspace), why)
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

// holdLinkTargets holds whatever a held link on the host leads to. Links can
// be anywhere, so this reads every folder; it is skipped when only git's data changed.
func (c *capture) holdLinkTargets() {
	if !slices.ContainsFunc(c.next.Entries, func(e *entry) bool { return e.Role == roleWork }) {
		return
	}
	var links []hostLink
	for tree := range c.hosts {
		links = c.findLinks(place{Tree: tree}, tree > 0, 1, links)
	}
	// Holding one target can bring more links under a rule.
	for before := -1; before != len(links); {
		before = len(links)
		links = slices.DeleteFunc(links, func(l hostLink) bool {
			if !l.inGit && c.rules.Reason(l.at.Rel, true) == "" {
				return false
			}
			path := filepath.Join(c.stage.setup.Trees[l.at.Tree].Host, l.at.Rel)
			c.holdRoute(path, fmt.Sprintf("the held link %q leads here", c.stage.display(l.at)))
			return true
		})
	}
}

type hostLink struct {
	at    place
	inGit bool
}

func (c *capture) findLinks(dir place, inGit bool, depth int, links []hostLink) []hostLink {
	host := c.hosts[dir.Tree]
	entries, _ := host.List(dir.Rel) // the user's tools cannot follow links that the user cannot list
	for _, e := range entries {
		at, dotGit := dir.join(e.Name), isDotGit(e.Name)
		if dotGit && e.Dir && at.Tree == 0 && dir.Rel != "" {
			workTree := filepath.Join(c.stage.setup.Workspace, dir.Rel)
			c.holdConfigured(filepath.Join(workTree, e.Name), workTree)
		}
		switch {
		case e.Link:
			links = append(links, hostLink{at, inGit})
		case !e.Dir || depth >= MaxDepth || inGit && (e.Name == "objects" || e.Name == "refs" || e.Name == "logs"):
		case host.CanEnter(at.Rel):
			links = c.findLinks(at, inGit || dotGit, depth+1, links)
		}
	}
	return links
}
