package stage

import (
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/held"
)

const (
	maxRefSize        = 4 << 10
	maxPackedRefsSize = 256 << 20
)

// repo is a git directory with changes in it.
type repo struct {
	at, common place
	fresh      bool   // the workload made it
	held       string // why all of it is held
	format     gitdata.Format
}

func isDotGit(rel string) bool {
	_, name := fstree.Split(rel)
	return held.Fold(name) == ".git"
}

// classify gives each change in a git directory its role, and drops those that are never applied.
func (c *capture) classify() error {
	made := map[place]bool{}
	for _, e := range c.next.Entries {
		if dir, name := fstree.Split(e.At.Rel); e.New.exists() && len(name) < 16 {
			made[place{e.At.Tree, fstree.Join(dir, held.Fold(name))}] = true
		}
	}
	for _, e := range c.next.Entries {
		e.Role, e.Held, e.Repo, e.NewRepo = roleWork, "", "", false
		dir := e.At
		if !e.Base.isDir() && !e.New.isDir() {
			dir = dir.parent()
		}
		r := c.repoOf(dir, made)
		if r != nil {
			e.Repo, e.NewRepo = r.at.Rel, r.fresh
			e.Role, e.Held = c.judge(e, r)
		}
		if isDotGit(e.At.Rel) && (e.Base.isLeaf() || e.New.isLeaf()) {
			e.Role, e.Held = rolePrivate, "it tells git which directory to obey"
		}
	}
	c.prune(func(e *entry) bool { return e.Role == roleScratch || !e.needed() })
	return nil
}

// repoOf returns the innermost git directory at or above dir, counting what the host and the stage have together.
func (c *capture) repoOf(dir place, made map[place]bool) *repo {
	if r, ok := c.repos[dir]; ok {
		return r
	}
	var r *repo
	if dir.Rel != "" {
		r = c.repoOf(dir.parent(), made)
	}
	has := func(name string) bool { return made[dir.join(held.Fold(name))] || c.onHost(dir.join(name)) }
	if isDotGit(dir.Rel) || dir.Tree > 0 && dir.Rel == "" || looksLikeRepo(has) {
		r = c.newRepo(dir, r, has("commondir"))
	}
	c.repos[dir] = r
	return r
}

func looksLikeRepo(has func(name string) bool) bool {
	return has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

func (c *capture) onHost(at place) bool { return c.hosts[at.Tree].Exists(at.Rel) }

func (c *capture) newRepo(at place, outer *repo, linked bool) *repo {
	head := c.entries[at.join("HEAD")]
	r := &repo{at: at, common: at, fresh: head != nil && !head.Base.exists()}
	if linked && outer != nil && at.parent() == outer.at.join("worktrees") {
		r.common = outer.at
	}
	config := c.view(r.common.join("config"), maxConfigSize)
	if !r.fresh {
		config, _ = c.hosts[at.Tree].ReadFile(r.common.join("config").Rel, maxConfigSize)
	}
	r.format = gitdata.FormatOf(config)
	switch {
	case outer != nil && outer.held != "":
		r.held = outer.held
	case outer != nil && !at.within(outer.at.join("modules")) && !at.within(outer.at.join("worktrees")):
		r.held = "it is a git directory hidden inside another"
	case head != nil && head.Base.exists() && !head.New.exists():
		r.held = "it deletes a git repository"
	case c.convertsFolder(at):
		r.held = "it turns an existing folder into a git directory"
	case r.fresh && c.needsHeldFiles(r, config):
		r.held = "this new repository does not work without its held files"
	}
	return r
}

// convertsFolder reports whether files that are on the host already would become a git directory's.
func (c *capture) convertsFolder(at place) bool {
	if isDotGit(at.Rel) || looksLikeRepo(func(name string) bool { return c.onHost(at.join(name)) }) {
		return false
	}
	if e := c.entries[at]; e != nil && !e.Base.isDir() {
		return false
	}
	entries, err := c.hosts[at.Tree].List(at.Rel)
	return err != nil || len(entries) > 0
}

func (c *capture) needsHeldFiles(r *repo, config []byte) bool {
	return c.entries[r.at.join("commondir")] != nil || c.entries[r.at.join("objects/info/alternates")] != nil ||
		len(gitdata.Setting(config, "extensions", "")) > 0 || len(gitdata.Setting(config, "remote", "promisor")) > 0
}

// view returns a file as the workload left it, or nil.
func (c *capture) view(at place, limit int64) []byte {
	from := c.hosts
	if e := c.entries[at]; e != nil {
		if e.New.Type != typeFile {
			return nil
		}
		from = c.staged
	}
	data, _ := from[at.Tree].ReadFile(at.Rel, limit)
	return data
}

// judge returns the role of a change in a git directory, and the reason if it is held.
func (c *capture) judge(e *entry, r *repo) (role, string) {
	rel := fstree.Below(e.At.Rel, r.at.Rel)
	role, why := gitRole(rel)
	folder := e.New.isDir() && !e.Base.isLeaf()
	switch {
	case r.held != "" && (role != roleScratch || !e.New.exists()):
		return rolePrivate, r.held
	case r.held == "" && folder && e.Base.isDir() && role != rolePrivate:
		return roleScratch, "" // only its mode changed
	case folder && !e.Base.exists() && (slices.Contains(plainFolders[:], rel) || strings.HasPrefix(rel, "modules/")):
		return roleFolder, ""
	case rel == "shallow" && (r.fresh || e.Base.exists()) && c.isIDList(e):
		return roleLog, "" // without it, the commits of a shallow clone would lack their parents
	case role == rolePrivate, role == roleScratch:
		return role, why
	case e.New.Type == typeLink || e.Base.Type == typeLink:
		return rolePrivate, "it is a link in a git directory"
	case (rel == "objects" || rel == "refs") && !e.New.isDir():
		return rolePrivate, "git needs this folder"
	case role == roleObject && (e.Base.exists() || !e.New.exists() || !isObject(rel, e.New.isDir())):
		return roleScratch, "" // objects are only ever added
	case role == roleObject && c.lacksIndex(e.At):
		return roleScratch, "" // the run only touched this pack, and the user's git has replaced it
	case role == roleObject:
		e.Stale = ""
	case role == roleIndex:
		return c.judgeIndex(e, r)
	case role == roleRef:
		return c.judgeRef(e, rel)
	}
	return role, ""
}

func (c *capture) lacksIndex(at place) bool {
	stem, isPack := strings.CutSuffix(at.Rel, ".pack")
	index := place{at.Tree, stem + ".idx"}
	return isPack && c.entries[index] == nil && !c.onHost(index)
}

func (c *capture) isIDList(e *entry) bool {
	ids := strings.Fields(string(c.view(e.At, maxConfigSize)))
	return !e.New.exists() || len(ids) > 0 && !slices.ContainsFunc(ids, func(id string) bool { return !gitdata.IsID(id) })
}

func (c *capture) judgeRef(e *entry, rel string) (role, string) {
	valid := !e.New.exists() || e.New.isDir() && strings.HasPrefix(rel, "refs")
	if e.New.Type == typeFile && rel == "packed-refs" {
		now, ok := gitdata.ParsePackedRefs(c.view(e.At, maxPackedRefsSize))
		valid = ok && e.New.Size <= maxPackedRefsSize
		if !maps.Equal(replacements(now), replacements(packedRefs(c.hosts[e.At.Tree], e.At.parent().Rel))) {
			return gitRole("refs/replace")
		}
	} else if e.New.Type == typeFile {
		_, valid = gitdata.ParseRef(c.view(e.At, maxRefSize))
	}
	if !valid {
		return rolePrivate, "it is not a valid git ref"
	}
	return roleRef, ""
}

func replacements(refs map[string]string) map[string]string {
	maps.DeleteFunc(refs, func(name, _ string) bool { return !strings.HasPrefix(held.Fold(name), "refs/replace/") })
	return refs
}
