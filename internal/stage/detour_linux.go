package stage

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// checkout is a work tree in which a branch was, or is, checked out.
type checkout struct {
	gitDir             place
	prefix             string
	format             gitdata.Format
	base, ours, theirs map[string]gitdata.File // the commits that a merge would join
}

// divert leaves a branch, and all that goes with it, as the user has it. Where b is not nil
// a merge is to come, and it is told how. It reports false if the commits cannot be read.
func (p *planner) divert(d *detour, now, base string, b *Branch) bool {
	c := checkout{format: gitdata.Format(len(now) / 2)}
	store := p.objects(d.Repo)
	gitDir, found, checkedOut := p.findCheckout(d)
	prefix, inWorkspace := p.stage.workTreeOf(gitDir)
	_, err := store.TreeOf(d.Commit)
	if err == nil && found && inWorkspace {
		var errs [3]error
		c.gitDir, c.prefix = gitDir, prefix
		c.base, errs[0] = store.Files(base)
		c.ours, errs[1] = store.Files(now)
		c.theirs, errs[2] = store.Files(d.Commit)
		err = errors.Join(errs[:]...)
	}
	if err != nil {
		return false
	}
	left := []place{d.Repo.join(d.Name), d.Repo.join("logs/" + d.Name)}
	if found {
		left = append(left, gitDir.join("HEAD"), gitDir.join("logs/HEAD"), gitDir.join("index"))
	}
	for _, at := range left {
		if m := p.moves[at]; m != nil {
			m.detour, m.skip, m.why, m.merged, m.to = d, true, "", false, m.entry.New
		}
	}
	if c.theirs != nil {
		p.divertFiles(&c, d, b != nil)
	}
	if b != nil {
		b.Command = p.mergeCommand(&c, b, checkedOut, base == "")
	}
	return true
}

// findCheckout returns the git directory that has a branch checked out, or else the one where the run had.
func (p *planner) findCheckout(d *detour) (gitDir place, found, checkedOut bool) {
	host, dirs := p.hosts[d.Repo.Tree], []place{d.Repo}
	linked, _ := names(host, d.Repo.join("worktrees").Rel)
	for _, name := range linked {
		dirs = append(dirs, d.Repo.join("worktrees/"+name))
	}
	if i := slices.IndexFunc(dirs, func(dir place) bool { return looseRef(host, dir.join("HEAD").Rel) == "ref: "+d.Name }); i >= 0 {
		return dirs[i], true, true
	}
	if i := slices.IndexFunc(dirs, func(dir place) bool { return p.runHead(dir) == d.Commit }); i >= 0 && strings.HasPrefix(d.Name, branches) {
		head := looseRef(p.staged[d.Repo.Tree], dirs[i].join("HEAD").Rel)
		return dirs[i], head == "" || head == "ref: "+d.Name, false
	}
	return d.Repo, false, false
}

// runHead returns the commit that the run last moved HEAD to, or "".
func (p *planner) runHead(gitDir place) string {
	log, _ := p.staged[gitDir.Tree].ReadFile(gitDir.join("logs/HEAD").Rel, maxReflogSize)
	log = bytes.TrimSuffix(log, []byte("\n"))
	if last := strings.Fields(string(log[bytes.LastIndexByte(log, '\n')+1:])); len(last) > 1 && gitdata.IsID(last[1]) {
		return last[1]
	}
	return ""
}

// workTreeOf returns the folder of the workspace that a git directory on the host belongs to.
func (s *Stage) workTreeOf(gitDir place) (prefix string, ok bool) {
	dir := s.hostPath(gitDir)
	if dir == s.setup.Git.GitDir {
		return "", true
	}
	var workTree string
	if isDotGit(gitDir.Rel) {
		workTree = filepath.Dir(dir)
	} else if link := readLine(filepath.Join(dir, "gitdir")); link != "" {
		workTree = filepath.Dir(resolve(dir, link))
	} else if set := gitdata.Setting(readSmall(filepath.Join(dir, "config")), "core", "worktree"); len(set) > 0 {
		workTree = resolve(dir, set[0])
	}
	if !inside(workTree, s.setup.Workspace) {
		return "", false
	}
	return fstree.Below(workTree, s.setup.Workspace), true
}

// divertFiles leaves unwritten the changes that equal the run's commit.
func (p *planner) divertFiles(c *checkout, d *detour, toMerge bool) {
	diverted, written := map[place]bool{}, map[place]bool{} // by folder, whether it has such a change in it
	for _, m := range slices.Backward(p.sorted()) {
		e := m.entry
		if e.Role != roleWork || !e.At.within(place{0, c.prefix}) || m.detour != nil {
			continue
		}
		path := fstree.Below(e.At.Rel, c.prefix)
		both, divert := m.why != "" || m.merged, false
		switch {
		case e.New.isDir():
			divert = diverted[e.At] && !written[e.At] && !m.from.isDir()
		case !e.New.exists() && m.from.isDir():
			divert = diverted[e.At]
		case !c.matches(p.staged[0], e.At.Rel, e.New, c.theirs[path]):
		case !toMerge:
			divert = both && e.New.exists()
		case c.theirs[path] == c.base[path]:
		case m.from.isLeaf() && c.ours[path].ID == "": // git merges over no untracked file
		default: // uncommitted work that the run built on would meet its own successor in the merge
			divert = both || m.from.isDir() || c.matches(p.hosts[0], e.At.Rel, m.from, c.ours[path])
		}
		if !divert {
			written[e.At.parent()] = written[e.At.parent()] || m.to.exists()
			continue
		}
		diverted[e.At.parent()] = true
		m.detour, m.shown, m.skip, m.why = d, toMerge && !m.skip, true, ""
		if !toMerge {
			m.to, m.merged = m.from, false
		}
	}
}

// matches reports whether git would find the file n, at rel, to be want.
func (c *checkout) matches(r *fstree.Root, rel string, n node, want gitdata.File) bool {
	is := func(data []byte) bool {
		id := c.format.NewHash("blob", int64(len(data)))
		id.Write(data)
		return fmt.Sprintf("%x", id.Sum(nil)) == want.ID
	}
	switch {
	case !n.isLeaf() || want.ID == "":
		return !n.isLeaf() && (want.ID == "" || want.Mode == 0o160000)
	case n.Type == typeLink:
		return want.Mode == 0o120000 && is([]byte(n.Target))
	case want.Mode&0o170100 != n.Mode&0o170100:
		return false
	}
	data, err := r.ReadFile(rel, historyBudget)
	return err == nil && (is(data) || is(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))))
}

// mergeCommand returns what merges a branch in the work tree that this plan leaves.
func (p *planner) mergeCommand(c *checkout, b *Branch, checkedOut, unrelated bool) string {
	git := "git"
	if dir := cmp.Or(c.prefix, strings.TrimSuffix(b.Repo, ".git")); c.prefix != "" || c.theirs == nil && dir != "" {
		git += " -C " + shellWord(dir)
	}
	var steps, untracked []string
	step := func(words ...string) { steps = append(steps, git+" "+strings.Join(words, " ")) }
	target := shellWord(b.Landed)
	if unrelated {
		target = "--allow-unrelated-histories " + target
	}
	if !checkedOut {
		step("switch", shellWord(b.Name))
		step("merge", target)
		step("checkout -") // so that the commands for several branches work in any order
		return strings.Join(steps, " && ")
	}
	stash, ahead := p.stagesChanges(c), false
	either := maps.Clone(c.base)
	maps.Copy(either, c.theirs)
	for _, path := range slices.Sorted(maps.Keys(either)) {
		if c.base[path] == c.theirs[path] || c.ours[path] == c.theirs[path] && c.ours[path].ID == "" {
			continue
		}
		at, from := place{0, fstree.Join(c.prefix, path)}, p.hosts[0]
		n, _ := statNode(from, at.Rel)
		m := p.moves[at]
		if m != nil && !m.skip {
			n, from = m.entry.New, p.staged[0]
		}
		if c.matches(from, at.Rel, n, c.ours[path]) {
			continue
		}
		if stash = true; c.ours[path].ID == "" {
			untracked = append(untracked, shellWord(path))
		}
		e := p.entries[at]
		builtOn := e != nil && (m == nil && e.Done != nil && e.Done.Detour == nil || m != nil && m.detour == nil)
		ahead = ahead || builtOn && (m != nil && m.merged || !c.matches(from, at.Rel, n, c.theirs[path]))
	}
	if len(untracked) > 0 {
		step(append([]string{"--literal-pathspecs add -f --"}, untracked...)...)
	}
	switch {
	case ahead: // a file has the commit's change and more, and popping a stash would find a conflict in that
		step("stash")
		step("merge", target)
		step("cherry-pick -n -m1 -Xtheirs stash")
		step("reset -q")
		step("stash drop")
	case stash:
		step("merge --autostash", target)
	default:
		step("merge", target)
	}
	return strings.Join(steps, " && ")
}

// stagesChanges reports whether the host's index differs from its commit, which git merge refuses.
func (p *planner) stagesChanges(c *checkout) bool {
	if c.theirs == nil {
		return false
	}
	data, _ := p.hosts[c.gitDir.Tree].ReadFile(c.gitDir.join("index").Rel, gitdata.MaxIndexSize)
	entries, err := gitdata.ReadEntries(data, c.format)
	return err != nil || len(entries) != len(c.ours) || slices.ContainsFunc(entries, func(e gitdata.Cached) bool { return e.File != c.ours[e.Path] })
}

func shellWord(word string) string {
	plain := func(r rune) bool {
		return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || strings.ContainsRune("_-./", r)
	}
	if strings.TrimFunc(word, plain) == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
