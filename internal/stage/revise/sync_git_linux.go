package revise

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

const mergeFirst = "apply the run and merge its commits, then sync again"

// checkCheckouts refuses where the run could not be at one commit that has the work of both sides.
func (y *syncer) checkCheckouts() error {
	for _, f := range y.GitFacts {
		if f.Repo != nil && f.Differs() && !y.isKnownLater(f.Repo) {
			return &SyncError{Why: "the run has git work in " + y.Of.Show(f.Repo.GitDir) + ", which the workspace no longer has", Hint: "put that repository back"}
		}
	}
	for _, co := range y.Git.Checkouts {
		userMoved, where := co.Host.Commit != co.Base.Commit, y.InRepo(co.Repo)
		runBusy := slices.ContainsFunc(stage.Below(y.Paths, co.GitDir), func(c *stage.Entry) bool { return c.Repo == co.Repo && c.Role == stage.RoleProgress && c.Differs() })
		runStaged := slices.ContainsFunc(y.FactsOf(co.Repo), func(f *stage.Entry) bool { return f.Differs() && stage.IsIndexKey(f.Key()) })
		switch {
		case !co.HasWorkTree:
		case userMoved && co.Moved():
			return &SyncError{
				Why:  fmt.Sprintf("you and the run have gone to different commits%s: you are at %.10s, and it is at %.10s", where, co.Host.Commit, co.Run.Commit),
				Hint: mergeFirst + "; if you have taken them in another way, as by a squash, start a new run",
			}
		case runBusy && (userMoved || co.Busy):
			return &SyncError{Why: "the run has begun or ended a merge, a rebase or the like" + where + ", and you have gone on from where it began", Hint: mergeFirst}
		case co.Busy && (co.Moved() || runStaged):
			return &SyncError{Why: "you have begun or ended a merge, a rebase or the like" + where + ", and the run has git work of its own", Hint: "finish yours, then sync again"}
		}
	}
	return nil
}

func (y *syncer) isKnownLater(r *stage.Repo) bool {
	later := y.later.ReposByDir[r.GitDir]
	return later != nil && later.Known && later.Format == r.Format
}

// userCommitted reports whether the commits that the user has gone to change a path of a checkout.
func (y *syncer) userCommitted(co *apply.Checkout, name string) bool {
	if co.ByUser == nil {
		co.ByUser, _ = y.HistoryFor(co.Repo).Changed(co.Base.Commit, co.Host.Commit)
	}
	_, changed := co.ByUser[name]
	return changed || co.ByUser == nil && co.Base.Commit != co.Host.Commit
}

func (y *syncer) keepFact(r *stage.Repo, key, host, origin, run string) {
	path := stage.FactPath(r.GitDir, key)
	c := y.ByPath[path]
	if c == nil {
		c = &stage.Entry{Path: path}
	}
	if host == run {
		origin = run
	}
	y.keep(c, stage.ValueNode(host), stage.ValueNode(origin), stage.ValueNode(run))
}

func (y *syncer) joinFacts() error {
	for _, f := range y.GitFacts {
		if f.Repo == nil || !f.Differs() || f.Key() == stage.KeyHead {
			continue
		}
		if err := y.joinFact(f); err != nil {
			return err
		}
	}
	for _, co := range y.Git.Checkouts {
		if err := y.joinHead(co); err != nil {
			return err
		}
	}
	return nil
}

func (y *syncer) joinFact(f *stage.Entry) error {
	key, base, run := f.Key(), f.Base.Target, f.New.Target
	host, err := y.Host.Fact(f.Repo, key)
	if err != nil {
		return err
	}
	h := y.HistoryFor(f.Repo)
	i := slices.IndexFunc(y.Git.Checkouts, func(co *apply.Checkout) bool { return co.Repo == f.Repo })
	switch name, isEntry := strings.CutPrefix(key, stage.KeyIndex); {
	case stage.SameFact(key, host, run):
	case stage.SameFact(key, host, base):
		y.keepFact(f.Repo, key, host, host, run)
	case isEntry && i >= 0 && y.userCommitted(y.Git.Checkouts[i], name):
		if !y.Git.IsInFiles(y.Git.Checkouts[i], f) {
			return &SyncError{Why: "the run has staged a version of " + name + " that is not in its file, and your commits change that file", Hint: "have the run commit or unstage it"}
		}
	case isEntry:
		y.keepFact(f.Repo, key, host, base, run)
	case stage.MovesForward(key) && h.IsAncestor(host, run):
	case stage.MovesForward(key) && h.IsAncestor(run, host) && (base == "" || h.IsAncestor(host, base)):
		y.keepFact(f.Repo, key, host, host, run)
	default: // each keeps its own, and apply will find that they have parted
		y.keepFact(f.Repo, key, host, base, run)
	}
	return nil
}

// joinHead has the run follow the user's HEAD, unless it has commits or a branch of its own.
func (y *syncer) joinHead(co *apply.Checkout) error {
	switched := co.Run.Branch != co.Base.Branch
	if !co.Moved() && (!switched || co.Run.Branch == co.Host.Branch) {
		if co.Host.Branch != co.Run.Branch && co.HasWorkTree {
			y.Notes = append(y.Notes, fmt.Sprintf("the run%s was on %s, and is now on %s, as you are", y.InRepo(co.Repo), co.Run, co.Host))
		}
		return y.pinBranch(co, co.Host)
	}
	want := co.Run
	if !co.Moved() && co.Host.Commit != co.Run.Commit {
		if co.Run.Commit != "" && !y.HistoryFor(co.Repo).IsAncestor(co.Host.Commit, co.Run.Commit) {
			return &SyncError{Why: fmt.Sprintf("the run%s is on %s, and you have gone to %s, which does not build on that", y.InRepo(co.Repo), co.Run, co.Host), Hint: mergeFirst}
		}
		want.Commit = co.Host.Commit
	}
	host, origin := co.Host.Value(), co.Base.Value()
	if co.Base.Branch == co.Host.Branch {
		origin = host
	}
	y.keepFact(co.Repo, stage.KeyHead, host, origin, want.Value())
	return y.pinBranch(co, want)
}

// pinBranch has the branch that the run will be on at the commit that its files are from.
func (y *syncer) pinBranch(co *apply.Checkout, want stage.HeadState) error {
	if want.Branch == "" {
		return nil
	}
	common, path := y.ReposByDir[co.Common], stage.FactPath(co.Common, want.Branch)
	host, base := y.Host.Refs[co.Common][want.Branch], y.Fact(co.Common, want.Branch, stage.BaseValue)
	kept := y.next[path]
	switch {
	case kept != nil && kept.New.Target == want.Commit, kept == nil && host == want.Commit:
	case kept != nil && kept.New.Exists() && !y.HistoryFor(co.Repo).IsAncestor(want.Commit, kept.New.Target):
		return &SyncError{Why: fmt.Sprintf("the run%s has commits on %s that your files do not have", y.InRepo(co.Repo), want), Hint: mergeFirst}
	case host == "" && base == "" || y.HistoryFor(co.Repo).IsAncestor(want.Commit, host):
		y.keepFact(common, want.Branch, host, host, want.Commit)
	default:
		y.keepFact(common, want.Branch, host, base, want.Commit)
	}
	return nil
}

// keepObjects copies into the run the objects that its refs need and that only the earlier snapshot has.
func (y *syncer) keepObjects() error {
	next := y.later.With(y.kept())
	next.Classify()
	added, err := missingObjects(next, y.Changeset)
	if err != nil {
		return &SyncError{Why: err.Error(), Hint: "look for the damage with git fsck inside the run"}
	}
	for _, c := range added {
		y.next[c.Path] = c
	}
	return nil
}

// missingObjects returns object files, made from what source can read, for what w's facts need and w lacks.
func missingObjects(w *stage.Changeset, source *stage.Changeset) (added []*stage.Entry, err error) {
	wanted := w.FactsByDir()
	for _, common := range w.Known {
		own := map[string]gitstate.Facts{}
		for gitDir, facts := range wanted {
			if w.CommonOf(gitDir) == common.GitDir {
				own[gitDir] = facts
			}
		}
		named := namedInFiles(w, common)
		if from := source.ReposByDir[common.GitDir]; len(own)+len(named) == 0 || from == nil || !from.Known {
			continue
		}
		h, dir := source.HistoryFor(common), common.GitDir+"/objects"
		needed, err := lacking(w, common, h, own, named)
		if err != nil {
			return nil, &stage.GitError{Repo: w.Of.Show(common.GitDir), Err: err}
		}
		err = h.WriteObjects(needed, w.Of.Dir, func(name string, content io.Reader, size int64) error {
			digest, err := w.Store.PutReader(content, size)
			added = append(added, &stage.Entry{Path: dir + "/" + name, New: stage.Node{Type: manifest.File, Mode: 0o444, Size: size, Digest: digest}})
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return added, nil
}

// namedInFiles lists the objects that the run's reflogs name, or its merge or rebase in progress.
func namedInFiles(w *stage.Changeset, common *stage.Repo) (named []string) {
	for _, c := range stage.Below(w.Paths, common.GitDir) {
		if c.Repo != nil && c.Repo.Common == common.GitDir && (c.Role == stage.RoleProgress || fstree.Within(c.Path, c.Repo.GitDir+"/logs")) {
			named = append(named, strings.Fields(string(w.Small(c.New)))...)
		}
	}
	return stage.Ids(slices.DeleteFunc(named, func(word string) bool { return !gitdata.IsID(word) }))
}

// lacking returns what w does not have of the objects that facts need, and of those that named ones need if h has them whole.
func lacking(w *stage.Changeset, common *stage.Repo, h *stage.History, facts map[string]gitstate.Facts, named []string) ([]string, error) {
	dir, have := common.GitDir+"/objects", stage.TipsOf(w.StartRefs(common))
	had, done := w.SnapshotObjects(dir)
	defer done()
	present := gitdata.NewStore(common.Format, 0, had, w.RunObjects(dir))
	defer present.Close()
	named = slices.DeleteFunc(named, func(id string) bool { return present.Has(id) || !h.Has(id) })
	needed, err := h.Needed(facts, named, have)
	if err != nil && len(named) > 0 {
		needed, err = h.Needed(facts, nil, have)
	}
	return slices.DeleteFunc(needed, present.Has), err
}
