package stage

import (
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/swap"
)

// routeCheckout keeps a checkout's HEAD, index and files in agreement. Either the user's
// HEAD comes to be at the run's commit, and all three arrive, or it stays at its own.
func (p *planner) routeCheckout(co *checkout) error {
	h, headFact := p.historyFor(co.repo), p.byPath[factPath(co.GitDir, keyHead)]
	if err := h.freshCommits().err; err != nil && p.chosen[headFact] { // it is not known whether they change a held file
		return &GitError{p.stage.show(co.Common), err}
	}
	afterwards := func(value string) head {
		return headOf(value, func(name string) string { return p.after(co.Common, name) })
	}
	isBroken := p.byPath[factPath(co.GitDir, keyBroken)] != nil
	still := co.host.commit == co.base.commit && !co.busy && !isBroken && p.arrives(co)
	mayGo := len(h.heldBy(co.run.commit)) == 0 || p.sel.IncludeHeld
	follows := still && mayGo && p.chosen[headFact] && co.host.branch == co.base.branch && p.hasNoBranch(co) && afterwards(co.run.value()).commit == co.run.commit
	final := afterwards(co.host.value())
	if follows {
		final = afterwards(co.run.value())
	}
	co.together = still && final.commit == co.run.commit && (co.HasWorkTree || !co.linked())
	switch {
	case !co.HasWorkTree && !co.linked(): // a bare repository, or the main one of a worktree
		co.together = co.together && p.isBare(co.repo)
		if !p.isBare(co.repo) {
			p.spare(co.repo, co.host.branch, "it is checked out elsewhere")
		}
	case !co.together && co.HasWorkTree:
		p.spare(co.repo, co.host.branch, p.whyApart(co))
		p.spare(co.repo, p.rebasing(co.GitDir), "you are rebasing it")
	case !co.together:
		p.spare(co.repo, co.host.branch, "it is checked out elsewhere")
		p.spare(co.repo, p.rebasing(co.GitDir), "it is being rebased elsewhere")
	}
	if follows && co.together {
		p.set(headFact, co.host.value())
	} else if co.HasWorkTree {
		p.stay(co, headFact)
	}
	if co.together && co.moved() {
		p.watched = append(p.watched, &factSet{repo: co.repo, key: keyHead, from: co.host.value(), to: final.value()})
	}
	if err := p.routeProgress(co); err != nil {
		return err
	}
	return p.routeIndex(co)
}

// hasNoBranch reports whether there is no branch for the user to stay on: they are on none, or the
// run has renamed it, or they have asked for an unfinished rebase, which needs its own HEAD.
func (p *planner) hasNoBranch(co *checkout) bool {
	isRenamed := p.after(co.Common, co.host.branch) == "" && (co.host.commit == "" || co.run.branch != "" && p.hostRefs[co.Common][co.run.branch] == "")
	return co.host.branch == "" || isRenamed || p.sel.IncludeHeld && p.whyUnfinished(co.repo) != ""
}

func (p *planner) isBare(r *repo) bool {
	return slices.Contains(gitdata.Setting(p.small(p.files.Node(r.GitDir+"/config")), "core", "bare"), "true")
}

func (p *planner) whyApart(co *checkout) string {
	switch {
	case co.busy:
		return "you are in the middle of a merge, a rebase or the like"
	case co.host.commit != co.base.commit:
		return "your files are at another commit than the run began from"
	}
	return "the run's files are at another commit"
}

// rebasing returns the branch that the user is rebasing in a git directory, or "".
func (p *planner) rebasing(gitDir string) string {
	for _, name := range []string{"rebase-merge/head-name", "rebase-apply/head-name"} {
		if data, err := p.host.gitDir(gitDir).ReadFile(name); err == nil {
			return strings.TrimSpace(string(data))
		}
	}
	return ""
}

// spare leaves a branch where it is, since files that are checked out from it would not move with it.
func (p *planner) spare(r *repo, branch, because string) {
	path := factPath(r.Common, branch)
	s := p.sets[path]
	if s == nil {
		return
	}
	delete(p.sets, path)
	delete(p.taken, s.fact)
	if s.to != "" {
		p.land(s.fact, s.to, "your branch "+shortName(branch)+" stays where it is, as "+because)
		return
	}
	p.riding[s.fact] = true
	p.plan.Overridden = slices.DeleteFunc(p.plan.Overridden, func(c Conflict) bool { return c.Ref == branch })
	p.plan.Conflicts = slices.DeleteFunc(p.plan.Conflicts, func(c Conflict) bool { return c.Ref == branch })
	p.note("the run deleted the branch %s%s, which stays, as it is checked out", shortName(branch), p.inRepo(r))
}

// spareNewWorktrees does the same for the worktrees that the user has made since the snapshot.
func (p *planner) spareNewWorktrees() {
	for _, r := range p.known {
		if r.linked() || !p.withGit[r.Common] {
			continue
		}
		names, _ := p.host.names(r.GitDir + "/worktrees")
		for _, name := range names {
			dir := r.GitDir + "/worktrees/" + name
			if own := p.repos[dir]; own != nil && own.GitDir == dir {
				continue
			}
			refs, _, _ := gitdata.ReadRefs(p.host.gitDir(dir), r.format)
			p.spare(r, strings.TrimPrefix(refs[keyHead], "ref: "), "it is checked out elsewhere")
			p.spare(r, p.rebasing(dir), "it is being rebased elsewhere")
		}
	}
}

// stay leaves the user's HEAD alone, and says where the run's work is if that is elsewhere.
func (p *planner) stay(co *checkout, headFact *change) {
	if p.chosen[headFact] {
		p.taken[headFact], p.riding[headFact] = co.host.value() == co.run.value(), co.host.value() != co.run.value()
	}
	if co.host.value() != co.base.value() && (co.host.branch != "" || co.base.branch != "") && co.host.branch != co.run.branch {
		p.note("the work%s began on %s, and you are on %s now", p.inRepo(co.repo), co.base, co.host)
	}
	if !p.arrives(co) || co.together && co.host.branch == co.run.branch {
		return
	}
	h, common := p.historyFor(co.repo), p.repos[co.Common]
	isOnHost := func(commit string) bool {
		lost, err := h.Commits([]string{commit}, p.tipsAfter(common))
		return err == nil && len(lost) == 0
	}
	switch landed := p.landingOf(co.Common, co.run.commit); {
	case landed != nil:
		landed.checkout = co
	case co.run.branch == "" && co.moved() && !isOnHost(co.run.commit):
		p.landed = append(p.landed, &landing{repo: common, commit: co.run.commit, checkout: co, why: "the run committed on no branch"})
	case co.run.branch != "" && co.run.branch != co.host.branch && co.moved() && !co.together && p.after(co.Common, co.run.branch) == co.run.commit && p.hasMoved(common, co.run.branch):
		p.landed = append(p.landed, &landing{repo: common, commit: co.run.commit, name: co.run.branch, checkout: co, why: "you stay on " + co.host.String()})
	case co.run.value() != co.host.value() && co.run.value() != co.base.value():
		p.note("the run%s went to %s, and you stay on %s", p.inRepo(co.repo), co.run, co.host)
	}
}

// hasMoved reports whether the run has made or moved a branch, and not merely checked it out.
func (p *planner) hasMoved(common *repo, branch string) bool {
	f := p.byPath[factPath(common.GitDir, branch)]
	return f != nil && f.changed()
}

// tipsAfter lists what the refs of a repository will keep alive.
func (p *planner) tipsAfter(common *repo) []string {
	tips := tipsOf(p.hostRefs[common.GitDir])
	for _, s := range p.sets {
		if s.repo == common {
			tips = append(slices.DeleteFunc(tips, func(id string) bool { return id == tipOf(s.key, s.from) }), tipOf(s.key, s.to))
		}
	}
	return ids(slices.DeleteFunc(tips, func(id string) bool { return p.isOnlyOnOwnBranch(common, id) }))
}

func (p *planner) isOnlyOnOwnBranch(common *repo, id string) bool {
	own, other := false, false
	for key, value := range p.hostRefs[common.GitDir] {
		if value == id {
			own, other = own || strings.HasPrefix(key, ownBranches), other || !strings.HasPrefix(key, ownBranches)
		}
	}
	return own && !other
}

// routeProgress brings the state of a merge or rebase only if HEAD and the index come too.
func (p *planner) routeProgress(co *checkout) error {
	for _, c := range slices.Concat(below(p.changes, co.GitDir), p.facts) {
		isRef := c.role == roleFact && isProgressKey(c.key())
		if c.repo != co.repo || !p.chosen[c] || c.role != roleProgress && !isRef {
			continue
		}
		switch {
		case co.together && isRef:
			host, err := p.onHost(co.repo, c.key())
			if err != nil {
				return err
			}
			p.set(c, host)
		case co.together:
		default:
			if name := fstree.Below(p.nameOf(c), p.stage.show(co.GitDir)); c.new.Exists() && slices.Contains(progressMarks, name) {
				p.report(Conflict{Path: p.nameOf(c), Why: "the run is in the middle of a merge, a rebase or the like, and your HEAD is not where its is"})
			}
			p.chosen[c], p.riding[c] = false, true
		}
	}
	return nil
}

// routeIndex merges the index entry by entry.
func (p *planner) routeIndex(co *checkout) error {
	var unstaged []string
	for _, f := range p.factsOf(co.repo) {
		if !p.chosen[f] || !isIndexKey(f.key()) {
			continue
		}
		// Against another commit, the entries would undo that commit's changes, or stage the run's.
		if !co.together && (co.moved() || len(gitdata.IndexFiles(f.new.Target)) > 1) {
			p.riding[f] = p.isInFiles(co, f) || len(gitdata.IndexFiles(f.new.Target)) > 1 || p.isInCommit(co, f)
			if !p.riding[f] {
				p.note("the run has staged a version of %s%s that is in neither its file nor its commits; apply again once you have those commits",
					strings.TrimPrefix(f.key(), keyIndex), p.inRepo(co.repo))
			}
			continue
		}
		host, err := p.onHost(co.repo, f.key())
		switch {
		case err != nil:
			return err
		case host == f.base.Target || host == f.new.Target:
			p.set(f, host)
		case !co.moved() && p.isInFiles(co, f):
			p.taken[f] = true
			unstaged = append(unstaged, strings.TrimPrefix(f.key(), keyIndex))
		default:
			p.report(Conflict{Path: p.nameOf(f), Why: "you and the run have staged different versions of it"})
			p.set(f, host)
			err = p.keepEntry(co, f.key(), host)
		}
		if err != nil {
			return err
		}
	}
	if len(unstaged) > 0 {
		p.note("you and the run have staged different versions of %s%s, such as %s; your index keeps yours, and the run's change is in the file, unstaged",
			count(len(unstaged), "path"), p.inRepo(co.repo), unstaged[0])
	}
	return p.clearClashes(co)
}

// clearClashes finds the user's entries that the index cannot have beside the run's: one is a file where the other needs a folder.
func (p *planner) clearClashes(co *checkout) error {
	files, folders := map[string]bool{}, map[string]bool{}
	for _, s := range p.sets {
		if name, isEntry := strings.CutPrefix(s.key, keyIndex); isEntry && s.repo == co.repo && s.to != "" {
			files[name] = true
			for dir := fstree.Parent(name); dir != ""; dir = fstree.Parent(dir) {
				folders[dir] = true
			}
		}
	}
	if len(files) == 0 {
		return nil
	}
	for _, key := range union(keysOf(p.hostIndex[co.GitDir]), nil) {
		name, path, value := strings.TrimPrefix(key, keyIndex), factPath(co.GitDir, key), p.hostIndex[co.GitDir][key]
		clashes := folders[name]
		for dir := fstree.Parent(name); dir != ""; dir = fstree.Parent(dir) {
			clashes = clashes || files[dir]
		}
		if !clashes || p.sets[path] != nil {
			continue
		}
		p.report(Conflict{Path: p.stage.show(fstree.Join(co.GitDir, key)), Why: "one of you has staged a file where the other has a folder"})
		p.sets[path] = &factSet{repo: co.repo, key: key, from: value}
		if err := p.keepEntry(co, key, value); err != nil {
			return err
		}
	}
	return nil
}

// keepEntry has the user's staged version of a file kept, as overridden files are.
func (p *planner) keepEntry(co *checkout, key, value string) error {
	files := gitdata.IndexFiles(value)
	if len(files) != 1 || files[0].Mode == gitdata.ModeGitlink || files[0].Mode == gitdata.ModeTree {
		return nil
	}
	staged, err := p.historyFor(co.repo).nodeOf(files[0])
	path := fstree.Join(co.GitDir, "staged/"+strings.TrimPrefix(key, keyIndex))
	p.displacedEntries = append(p.displacedEntries, swap.Step{Path: path, Before: staged})
	return err
}

// isInCommit reports whether an entry of the run's index is as its HEAD has it.
func (p *planner) isInCommit(co *checkout, f *change) bool {
	files, err := p.historyFor(co.repo).filesOf(co.run.commit)
	committed, has := files[strings.TrimPrefix(f.key(), keyIndex)]
	return err == nil && (!has && !f.new.Exists() || slices.Equal(gitdata.IndexFiles(f.new.Target), []gitdata.File{committed}))
}

// isInFiles reports whether an entry of the run's index says no more than its file does.
func (p *planner) isInFiles(co *checkout, f *change) bool {
	files, n := gitdata.IndexFiles(f.new.Target), p.node(fstree.Join(co.WorkTree, strings.TrimPrefix(f.key(), keyIndex)))
	return len(files) == 0 && !n.IsLeaf() || len(files) == 1 && n.Type != manifest.Dir && p.historyFor(co.repo).isAsCommitted(n, files[0])
}
