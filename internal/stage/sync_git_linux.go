package stage

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

const mergeFirst = "apply the run and merge its commits, then sync again"

// checkCheckouts refuses where the run could not be at one commit that has the work of both sides.
func (y *syncer) checkCheckouts() error {
	for _, f := range y.facts {
		if f.repo != nil && f.differs() && !y.isKnownLater(f.repo) {
			return &SyncError{Why: "the run has git work in " + y.stage.show(f.repo.GitDir) + ", which the workspace no longer has", Hint: "put that repository back"}
		}
	}
	for _, co := range y.checkouts {
		userMoved, where := co.host.commit != co.base.commit, y.inRepo(co.repo)
		runBusy := slices.ContainsFunc(below(y.changes, co.GitDir), func(c *change) bool { return c.repo == co.repo && c.role == roleProgress && c.differs() })
		runStaged := slices.ContainsFunc(y.factsOf(co.repo), func(f *change) bool { return f.differs() && isIndexKey(f.key()) })
		switch {
		case !co.HasWorkTree:
		case userMoved && co.moved():
			return &SyncError{
				Why:  fmt.Sprintf("you and the run have gone to different commits%s: you are at %.10s, and it is at %.10s", where, co.host.commit, co.run.commit),
				Hint: mergeFirst + "; if you have taken them in another way, as by a squash, start a new run",
			}
		case runBusy && (userMoved || co.busy):
			return &SyncError{Why: "the run has begun or ended a merge, a rebase or the like" + where + ", and you have gone on from where it began", Hint: mergeFirst}
		case co.busy && (co.moved() || runStaged):
			return &SyncError{Why: "you have begun or ended a merge, a rebase or the like" + where + ", and the run has git work of its own", Hint: "finish yours, then sync again"}
		}
	}
	return nil
}

func (y *syncer) isKnownLater(r *repo) bool {
	later := y.later.repos[r.GitDir]
	return later != nil && later.known && later.format == r.format
}

// userCommitted reports whether the commits that the user has gone to change a path of a checkout.
func (y *syncer) userCommitted(co *checkout, name string) bool {
	if co.byUser == nil {
		co.byUser, _ = y.historyFor(co.repo).Changed(co.base.commit, co.host.commit)
	}
	_, changed := co.byUser[name]
	return changed || co.byUser == nil && co.base.commit != co.host.commit
}

func (y *syncer) keepFact(r *repo, key, host, origin, run string) {
	path := factPath(r.GitDir, key)
	c := y.byPath[path]
	if c == nil {
		c = &change{path: path}
	}
	if host == run {
		origin = run
	}
	y.keep(c, valueNode(host), valueNode(origin), valueNode(run))
}

func (y *syncer) joinFacts() error {
	for _, f := range y.facts {
		if f.repo == nil || !f.differs() || f.key() == keyHead {
			continue
		}
		if err := y.joinFact(f); err != nil {
			return err
		}
	}
	for _, co := range y.checkouts {
		if err := y.joinHead(co); err != nil {
			return err
		}
	}
	return nil
}

func (y *syncer) joinFact(f *change) error {
	key, base, run := f.key(), f.base.Target, f.new.Target
	host, err := y.onHost(f.repo, key)
	if err != nil {
		return err
	}
	h := y.historyFor(f.repo)
	i := slices.IndexFunc(y.checkouts, func(co *checkout) bool { return co.repo == f.repo })
	switch name, isEntry := strings.CutPrefix(key, keyIndex); {
	case sameFact(key, host, run):
	case sameFact(key, host, base):
		y.keepFact(f.repo, key, host, host, run)
	case isEntry && i >= 0 && y.userCommitted(y.checkouts[i], name):
		if !y.isInFiles(y.checkouts[i], f) {
			return &SyncError{Why: "the run has staged a version of " + name + " that is not in its file, and your commits change that file", Hint: "have the run commit or unstage it"}
		}
	case isEntry:
		y.keepFact(f.repo, key, host, base, run)
	case movesForward(key) && h.contains(host, run):
	case movesForward(key) && h.contains(run, host) && (base == "" || h.contains(host, base)):
		y.keepFact(f.repo, key, host, host, run)
	default: // each keeps its own, and apply will find that they have parted
		y.keepFact(f.repo, key, host, base, run)
	}
	return nil
}

// joinHead has the run follow the user's HEAD, unless it has commits or a branch of its own.
func (y *syncer) joinHead(co *checkout) error {
	switched := co.run.branch != co.base.branch
	if !co.moved() && (!switched || co.run.branch == co.host.branch) {
		if co.host.branch != co.run.branch && co.HasWorkTree {
			y.Notes = append(y.Notes, fmt.Sprintf("the run%s was on %s, and is now on %s, as you are", y.inRepo(co.repo), co.run, co.host))
		}
		return y.pinBranch(co, co.host)
	}
	want := co.run
	if !co.moved() && co.host.commit != co.run.commit {
		if co.run.commit != "" && !y.historyFor(co.repo).contains(co.host.commit, co.run.commit) {
			return &SyncError{Why: fmt.Sprintf("the run%s is on %s, and you have gone to %s, which does not build on that", y.inRepo(co.repo), co.run, co.host), Hint: mergeFirst}
		}
		want.commit = co.host.commit
	}
	host, origin := co.host.value(), co.base.value()
	if co.base.branch == co.host.branch {
		origin = host
	}
	y.keepFact(co.repo, keyHead, host, origin, want.value())
	return y.pinBranch(co, want)
}

// pinBranch has the branch that the run will be on at the commit that its files are from.
func (y *syncer) pinBranch(co *checkout, want head) error {
	if want.branch == "" {
		return nil
	}
	common, path := y.repos[co.Common], factPath(co.Common, want.branch)
	host, base := y.hostRefs[co.Common][want.branch], y.fact(co.Common, want.branch, baseValue)
	kept := y.next[path]
	switch {
	case kept != nil && kept.new.Target == want.commit, kept == nil && host == want.commit:
	case kept != nil && kept.new.Exists() && !y.historyFor(co.repo).contains(want.commit, kept.new.Target):
		return &SyncError{Why: fmt.Sprintf("the run%s has commits on %s that your files do not have", y.inRepo(co.repo), want), Hint: mergeFirst}
	case host == "" && base == "" || y.historyFor(co.repo).contains(want.commit, host):
		y.keepFact(common, want.branch, host, host, want.commit)
	default:
		y.keepFact(common, want.branch, host, base, want.commit)
	}
	return nil
}

// keepObjects copies into the run the objects that its refs need and that only the earlier snapshot has.
func (y *syncer) keepObjects() error {
	var changes, facts []*change
	for _, c := range y.next {
		if isFactPath(c.path) {
			facts = append(facts, c)
		} else {
			changes = append(changes, c)
		}
	}
	next := y.later.with(changes, facts)
	next.classify()
	added, err := next.missingObjects(y.work)
	if err != nil {
		return &SyncError{Why: err.Error(), Hint: "look for the damage with git fsck inside the run"}
	}
	for _, c := range added {
		y.next[c.path] = c
	}
	return nil
}

// missingObjects returns object files, made from what source can read, for what w's facts need and w lacks.
func (w *work) missingObjects(source *work) (added []*change, err error) {
	wanted := w.factsByDir()
	for _, common := range w.known {
		own := map[string]gitdata.Facts{}
		for gitDir, facts := range wanted {
			if w.commonOf(gitDir) == common.GitDir {
				own[gitDir] = facts
			}
		}
		named := w.namedInFiles(common)
		if from := source.repos[common.GitDir]; len(own)+len(named) == 0 || from == nil || !from.known {
			continue
		}
		h, dir := source.historyFor(common), common.GitDir+"/objects"
		needed, err := w.lacking(common, h, own, named)
		if err != nil {
			return nil, &GitError{w.stage.show(common.GitDir), err}
		}
		err = h.WriteObjects(needed, w.stage.dir, func(name string, content io.Reader, size int64) error {
			digest, err := w.store.PutReader(content, size)
			added = append(added, &change{path: dir + "/" + name, new: node{Type: manifest.File, Mode: 0o444, Size: size, Digest: digest}})
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return added, nil
}

// namedInFiles lists the objects that the run's reflogs name, or its merge or rebase in progress.
func (w *work) namedInFiles(common *repo) (named []string) {
	for _, c := range below(w.changes, common.GitDir) {
		if c.repo != nil && c.repo.Common == common.GitDir && (c.role == roleProgress || fstree.Within(c.path, c.repo.GitDir+"/logs")) {
			named = append(named, strings.Fields(string(w.small(c.new)))...)
		}
	}
	return ids(slices.DeleteFunc(named, func(word string) bool { return !gitdata.IsID(word) }))
}

// lacking returns what w does not have of the objects that facts need, and of those that named ones need if h has them whole.
func (w *work) lacking(common *repo, h *history, facts map[string]gitdata.Facts, named []string) ([]string, error) {
	dir, have := common.GitDir+"/objects", tipsOf(w.startRefs(common))
	had, done := w.snapshotObjects(dir)
	defer done()
	present := gitdata.NewStore(common.format, 0, had, w.runObjects(dir))
	defer present.Close()
	named = slices.DeleteFunc(named, func(id string) bool { return present.Has(id) || !h.Has(id) })
	needed, err := h.needed(facts, named, have)
	if err != nil && len(named) > 0 {
		needed, err = h.needed(facts, nil, have)
	}
	return slices.DeleteFunc(needed, present.Has), err
}
