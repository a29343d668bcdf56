package apply

import (
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/hold"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/swap"
)

// routeCheckout keeps a checkout's HEAD, index and files in agreement. Either the user's
// HEAD comes to be at the run's commit, and all three arrive, or it stays at its own.
func (p *GitPlanner) routeCheckout(co *Checkout) error {
	h, headFact := p.HistoryFor(co.Repo), p.ByPath[stage.FactPath(co.GitDir, stage.KeyHead)]
	if err := hold.FreshCommits(h).Err; err != nil && p.Chosen[headFact] { // it is not known whether they change a held file
		return &stage.GitError{Repo: p.Of.Show(co.Common), Err: err}
	}
	afterwards := func(value string) stage.HeadState {
		return stage.HeadOf(value, func(name string) string { return p.after(co.Common, name) })
	}
	isBroken := p.ByPath[stage.FactPath(co.GitDir, stage.KeyBroken)] != nil
	still := co.Host.Commit == co.Base.Commit && !co.Busy && !isBroken && p.arrives(co)
	mayGo := len(hold.HeldBy(h, co.Run.Commit)) == 0 || p.Sel.IncludeHeld
	follows := still && mayGo && p.Chosen[headFact] && co.Host.Branch == co.Base.Branch && p.hasNoBranch(co) && afterwards(co.Run.Value()).Commit == co.Run.Commit
	final := afterwards(co.Host.Value())
	if follows {
		final = afterwards(co.Run.Value())
	}
	co.Together = still && final.Commit == co.Run.Commit && (co.HasWorkTree || !co.Linked())
	switch {
	case !co.HasWorkTree && !co.Linked(): // a bare repository, or the main one of a worktree
		co.Together = co.Together && p.isBare(co.Repo)
		if !p.isBare(co.Repo) {
			p.spare(co.Repo, co.Host.Branch, "it is checked out elsewhere")
		}
	case !co.Together && co.HasWorkTree:
		p.spare(co.Repo, co.Host.Branch, p.whyApart(co))
		p.spare(co.Repo, p.rebasing(co.GitDir), "you are rebasing it")
	case !co.Together:
		p.spare(co.Repo, co.Host.Branch, "it is checked out elsewhere")
		p.spare(co.Repo, p.rebasing(co.GitDir), "it is being rebased elsewhere")
	}
	if follows && co.Together {
		p.set(headFact, co.Host.Value())
	} else if co.HasWorkTree {
		p.stay(co, headFact)
	}
	if co.Together && co.Moved() {
		p.watched = append(p.watched, &factSet{Repo: co.Repo, Key: stage.KeyHead, from: co.Host.Value(), To: final.Value()})
	}
	if err := p.routeProgress(co); err != nil {
		return err
	}
	return p.routeIndex(co)
}

// hasNoBranch reports whether there is no branch for the user to stay on: they are on none, or the
// run has renamed it, or they have asked for an unfinished rebase, which needs its own HEAD.
func (p *GitPlanner) hasNoBranch(co *Checkout) bool {
	isRenamed := p.after(co.Common, co.Host.Branch) == "" && (co.Host.Commit == "" || co.Run.Branch != "" && p.Host.Refs[co.Common][co.Run.Branch] == "")
	return co.Host.Branch == "" || isRenamed || p.Sel.IncludeHeld && hold.WhyUnfinished(p.Changeset, co.Repo) != ""
}

func (p *GitPlanner) isBare(r *stage.Repo) bool {
	return slices.Contains(gitdata.Setting(p.Small(p.Files.Node(r.GitDir+"/config")), "core", "bare"), "true")
}

func (p *GitPlanner) whyApart(co *Checkout) string {
	switch {
	case co.Busy:
		return "you are in the middle of a merge, a rebase or the like"
	case co.Host.Commit != co.Base.Commit:
		return "your files are at another commit than the run began from"
	}
	return "the run's files are at another commit"
}

// rebasing returns the branch that the user is rebasing in a git directory, or "".
func (p *GitPlanner) rebasing(gitDir string) string {
	for _, name := range []string{"rebase-merge/head-name", "rebase-apply/head-name"} {
		if data, err := p.Host.gitDir(gitDir).ReadFile(name); err == nil {
			return strings.TrimSpace(string(data))
		}
	}
	return ""
}

// spare leaves a branch where it is, since files that are checked out from it would not move with it.
func (p *GitPlanner) spare(r *stage.Repo, branch, because string) {
	path := stage.FactPath(r.Common, branch)
	s := p.Sets[path]
	if s == nil {
		return
	}
	delete(p.Sets, path)
	delete(p.taken, s.fact)
	if s.To != "" {
		p.land(s.fact, s.To, "your branch "+stage.ShortName(branch)+" stays where it is, as "+because)
		return
	}
	p.riding[s.fact] = true
	p.plan.Overridden = slices.DeleteFunc(p.plan.Overridden, func(c Conflict) bool { return c.Ref == branch })
	p.plan.Conflicts = slices.DeleteFunc(p.plan.Conflicts, func(c Conflict) bool { return c.Ref == branch })
	p.note("the run deleted the branch %s%s, which stays, as it is checked out", stage.ShortName(branch), p.InRepo(r))
}

// spareNewWorktrees does the same for the worktrees that the user has made since the snapshot.
func (p *GitPlanner) spareNewWorktrees() {
	for _, r := range p.Known {
		if r.Linked() || !p.withGit[r.Common] {
			continue
		}
		names, _ := p.Host.Names(r.GitDir + "/worktrees")
		for _, name := range names {
			dir := r.GitDir + "/worktrees/" + name
			if own := p.ReposByDir[dir]; own != nil && own.GitDir == dir {
				continue
			}
			refs, _, _ := gitstate.ReadRefs(p.Host.gitDir(dir), r.Format)
			p.spare(r, strings.TrimPrefix(refs[stage.KeyHead], "ref: "), "it is checked out elsewhere")
			p.spare(r, p.rebasing(dir), "it is being rebased elsewhere")
		}
	}
}

// stay leaves the user's HEAD alone, and says where the run's work is if that is elsewhere.
func (p *GitPlanner) stay(co *Checkout, headFact *stage.Entry) {
	if p.Chosen[headFact] {
		p.taken[headFact], p.riding[headFact] = co.Host.Value() == co.Run.Value(), co.Host.Value() != co.Run.Value()
	}
	if co.Host.Value() != co.Base.Value() && (co.Host.Branch != "" || co.Base.Branch != "") && co.Host.Branch != co.Run.Branch {
		p.note("the work%s began on %s, and you are on %s now", p.InRepo(co.Repo), co.Base, co.Host)
	}
	if !p.arrives(co) || co.Together && co.Host.Branch == co.Run.Branch {
		return
	}
	h, common := p.HistoryFor(co.Repo), p.ReposByDir[co.Common]
	isOnHost := func(commit string) bool {
		lost, err := h.Commits([]string{commit}, p.tipsAfter(common))
		return err == nil && len(lost) == 0
	}
	switch landed := p.landingOf(co.Common, co.Run.Commit); {
	case landed != nil:
		landed.checkout = co
	case co.Run.Branch == "" && co.Moved() && !isOnHost(co.Run.Commit):
		p.landed = append(p.landed, &divertedBranch{repo: common, commit: co.Run.Commit, checkout: co, why: "the run committed on no branch"})
	case co.Run.Branch != "" && co.Run.Branch != co.Host.Branch && co.Moved() && !co.Together && p.after(co.Common, co.Run.Branch) == co.Run.Commit && p.hasMoved(common, co.Run.Branch):
		p.landed = append(p.landed, &divertedBranch{repo: common, commit: co.Run.Commit, name: co.Run.Branch, checkout: co, why: "you stay on " + co.Host.String()})
	case co.Run.Value() != co.Host.Value() && co.Run.Value() != co.Base.Value():
		p.note("the run%s went to %s, and you stay on %s", p.InRepo(co.Repo), co.Run, co.Host)
	}
}

// hasMoved reports whether the run has made or moved a branch, and not merely checked it out.
func (p *GitPlanner) hasMoved(common *stage.Repo, branch string) bool {
	f := p.ByPath[stage.FactPath(common.GitDir, branch)]
	return f != nil && f.Changed()
}

// tipsAfter lists what the refs of a repository will keep alive.
func (p *GitPlanner) tipsAfter(common *stage.Repo) []string {
	tips := stage.TipsOf(p.Host.Refs[common.GitDir])
	for _, s := range p.Sets {
		if s.Repo == common {
			tips = append(slices.DeleteFunc(tips, func(id string) bool { return id == stage.TipOf(s.Key, s.from) }), stage.TipOf(s.Key, s.To))
		}
	}
	return stage.Ids(slices.DeleteFunc(tips, func(id string) bool { return p.isOnlyOnOwnBranch(common, id) }))
}

func (p *GitPlanner) isOnlyOnOwnBranch(common *stage.Repo, id string) bool {
	own, other := false, false
	for key, value := range p.Host.Refs[common.GitDir] {
		if value == id {
			own, other = own || strings.HasPrefix(key, stage.OwnBranches), other || !strings.HasPrefix(key, stage.OwnBranches)
		}
	}
	return own && !other
}

// routeProgress brings the state of a merge or rebase only if HEAD and the index come too.
func (p *GitPlanner) routeProgress(co *Checkout) error {
	for _, c := range slices.Concat(stage.Below(p.Paths, co.GitDir), p.GitFacts) {
		isRef := c.Role == stage.RoleFact && stage.IsProgressKey(c.Key())
		if c.Repo != co.Repo || !p.Chosen[c] || c.Role != stage.RoleProgress && !isRef {
			continue
		}
		switch {
		case co.Together && isRef:
			host, err := p.Host.Fact(co.Repo, c.Key())
			if err != nil {
				return err
			}
			p.set(c, host)
		case co.Together:
		default:
			if name := fstree.Below(p.NameOf(c), p.Of.Show(co.GitDir)); c.New.Exists() && slices.Contains(stage.ProgressMarks, name) {
				p.report(Conflict{Path: p.NameOf(c), Why: "the run is in the middle of a merge, a rebase or the like, and your HEAD is not where its is"})
			}
			p.Chosen[c], p.riding[c] = false, true
		}
	}
	return nil
}

// routeIndex merges the index entry by entry.
func (p *GitPlanner) routeIndex(co *Checkout) error {
	var unstaged []string
	for _, f := range p.FactsOf(co.Repo) {
		if !p.Chosen[f] || !stage.IsIndexKey(f.Key()) {
			continue
		}
		// Against another commit, the entries would undo that commit's changes, or stage the run's.
		if !co.Together && (co.Moved() || len(gitstate.IndexFiles(f.New.Target)) > 1) {
			p.riding[f] = p.IsInFiles(co, f) || len(gitstate.IndexFiles(f.New.Target)) > 1 || p.isInCommit(co, f)
			if !p.riding[f] {
				p.note("the run has staged a version of %s%s that is in neither its file nor its commits; apply again once you have those commits",
					strings.TrimPrefix(f.Key(), stage.KeyIndex), p.InRepo(co.Repo))
			}
			continue
		}
		host, err := p.Host.Fact(co.Repo, f.Key())
		switch {
		case err != nil:
			return err
		case host == f.Base.Target || host == f.New.Target:
			p.set(f, host)
		case !co.Moved() && p.IsInFiles(co, f):
			p.taken[f] = true
			unstaged = append(unstaged, strings.TrimPrefix(f.Key(), stage.KeyIndex))
		default:
			p.report(Conflict{Path: p.NameOf(f), Why: "you and the run have staged different versions of it"})
			p.set(f, host)
			err = p.keepEntry(co, f.Key(), host)
		}
		if err != nil {
			return err
		}
	}
	if len(unstaged) > 0 {
		p.note("you and the run have staged different versions of %s%s, such as %s; your index keeps yours, and the run's change is in the file, unstaged",
			safetext.Count(len(unstaged), "path"), p.InRepo(co.Repo), unstaged[0])
	}
	return p.clearClashes(co)
}

// clearClashes finds the user's entries that the index cannot have beside the run's: one is a file where the other needs a folder.
func (p *GitPlanner) clearClashes(co *Checkout) error {
	files, folders := map[string]bool{}, map[string]bool{}
	for _, s := range p.Sets {
		if name, isEntry := strings.CutPrefix(s.Key, stage.KeyIndex); isEntry && s.Repo == co.Repo && s.To != "" {
			files[name] = true
			for dir := fstree.Parent(name); dir != ""; dir = fstree.Parent(dir) {
				folders[dir] = true
			}
		}
	}
	if len(files) == 0 {
		return nil
	}
	for _, key := range stage.Union(stage.KeysOf(p.Host.index[co.GitDir]), nil) {
		name, path, value := strings.TrimPrefix(key, stage.KeyIndex), stage.FactPath(co.GitDir, key), p.Host.index[co.GitDir][key]
		clashes := folders[name]
		for dir := fstree.Parent(name); dir != ""; dir = fstree.Parent(dir) {
			clashes = clashes || files[dir]
		}
		if !clashes || p.Sets[path] != nil {
			continue
		}
		p.report(Conflict{Path: p.Of.Show(fstree.Join(co.GitDir, key)), Why: "one of you has staged a file where the other has a folder"})
		p.Sets[path] = &factSet{Repo: co.Repo, Key: key, from: value}
		if err := p.keepEntry(co, key, value); err != nil {
			return err
		}
	}
	return nil
}

// keepEntry has the user's staged version of a file kept, as overridden files are.
func (p *GitPlanner) keepEntry(co *Checkout, key, value string) error {
	files := gitstate.IndexFiles(value)
	if len(files) != 1 || files[0].Mode == gitdata.ModeGitlink || files[0].Mode == gitdata.ModeTree {
		return nil
	}
	staged, err := p.HistoryFor(co.Repo).NodeOf(files[0])
	path := fstree.Join(co.GitDir, "staged/"+strings.TrimPrefix(key, stage.KeyIndex))
	p.displacedEntries = append(p.displacedEntries, swap.Step{Path: path, Before: staged})
	return err
}

// isInCommit reports whether an entry of the run's index is as its HEAD has it.
func (p *GitPlanner) isInCommit(co *Checkout, f *stage.Entry) bool {
	files, err := p.HistoryFor(co.Repo).FilesOf(co.Run.Commit)
	committed, has := files[strings.TrimPrefix(f.Key(), stage.KeyIndex)]
	return err == nil && (!has && !f.New.Exists() || slices.Equal(gitstate.IndexFiles(f.New.Target), []gitdata.File{committed}))
}

// IsInFiles reports whether an entry of the run's index says no more than its file does.
func (p *GitPlanner) IsInFiles(co *Checkout, f *stage.Entry) bool {
	files, n := gitstate.IndexFiles(f.New.Target), p.NodeAt(fstree.Join(co.WorkTree, strings.TrimPrefix(f.Key(), stage.KeyIndex)))
	return len(files) == 0 && !n.IsLeaf() || len(files) == 1 && n.Type != manifest.Dir && p.HistoryFor(co.Repo).IsAsCommitted(n, files[0])
}
