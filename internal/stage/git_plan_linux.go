package stage

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/swap"
)

// gitPlan is what a plan has found out about git's state, and what it will do to it.
type gitPlan struct {
	checkouts []*checkout
	withGit   map[string]bool          // by common directory: its data is selected
	hostRefs  map[string]gitdata.Facts // by git directory, as the plan found them
	hostIndex map[string]gitdata.Facts
	advanced  map[*change]bool // those that begin from a later commit than they did; see advance

	sets       map[string]*factSet // by the fact's path
	taken      map[*change]bool    // facts that the host gets, or has already
	riding     map[*change]bool    // facts that are dealt with in another way, such as by a branch of another name
	watched    []*factSet          // facts that are not set, but must still be as found
	extraFacts map[*repo]gitdata.Facts
	landed     []*landing
	objects    map[*repo][]string // by common directory, those that the host needs
	locks      []string
	others     []*repo // the git directories that are not known, once listed

	displacedEntries []swap.Step // the user's staged versions that Force replaces
}

// A factSet gives a fact of the host another value.
type factSet struct {
	repo          *repo
	key, from, to string
	fact          *change // nil for a branch that Cordon makes
}

func newGitPlan() gitPlan {
	return gitPlan{
		withGit: map[string]bool{}, hostRefs: map[string]gitdata.Facts{}, hostIndex: map[string]gitdata.Facts{}, advanced: map[*change]bool{},
		sets: map[string]*factSet{}, taken: map[*change]bool{}, riding: map[*change]bool{}, extraFacts: map[*repo]gitdata.Facts{}, objects: map[*repo][]string{},
	}
}

func (p *gitPlan) setsInOrder() []*factSet {
	sets := make([]*factSet, 0, len(p.sets))
	for _, path := range slices.Sorted(maps.Keys(p.sets)) {
		sets = append(sets, p.sets[path])
	}
	return sets
}

// A checkout is a known git directory, with its HEAD on each side.
type checkout struct {
	*repo
	base, run, host head
	committed       map[string][2]gitdata.File // what differs between the commits of base and run
	byUser          map[string][2]gitdata.File // and of base and host; read when first needed
	// busy says that the user has begun or ended a merge, a rebase or the like.
	busy bool
	// together says that the user's HEAD will be at the run's commit, so that files and index go with it.
	together bool
}

// moved reports whether the run is at another commit than it began from.
func (co *checkout) moved() bool { return co.run.commit != co.base.commit }

func (p *planner) refsOnHost(r *repo) (gitdata.Facts, error) {
	if refs := p.hostRefs[r.GitDir]; refs != nil {
		return refs, nil
	}
	refs, _, err := gitdata.ReadRefs(p.host.gitDir(r.GitDir), r.format)
	if err != nil {
		return nil, fmt.Errorf("read the refs in %s: %w", p.stage.show(r.GitDir), err)
	}
	p.hostRefs[r.GitDir] = gitdata.Facts{}
	maps.Copy(p.hostRefs[r.GitDir], refs)
	return p.hostRefs[r.GitDir], nil
}

func (p *planner) onHost(r *repo, key string) (string, error) {
	if !isIndexKey(key) {
		refs, err := p.refsOnHost(r)
		return refs[key], err
	}
	if p.hostIndex[r.GitDir] == nil {
		index, err := gitdata.ReadIndex(p.host.gitDir(r.GitDir), r.format)
		if err != nil {
			return "", fmt.Errorf("read the index in %s: %w", p.stage.show(r.GitDir), err)
		}
		p.hostIndex[r.GitDir] = gitdata.Facts{}
		maps.Copy(p.hostIndex[r.GitDir], index)
	}
	return p.hostIndex[r.GitDir][key], nil
}

// headOnHost needs the refs to have been read.
func (p *planner) headOnHost(r *repo) head {
	return headOf(p.hostRefs[r.GitDir][keyHead], func(name string) string { return p.hostRefs[r.Common][name] })
}

// readGit finds where each checkout stands on both sides.
func (p *planner) readGit() error {
	for _, r := range p.known {
		if !p.host.exists(r.GitDir+"/HEAD") || !r.HasWorkTree && !slices.ContainsFunc(p.facts, func(f *change) bool { return f.repo != nil && f.repo.Common == r.Common }) {
			continue
		}
		_, ownErr := p.refsOnHost(r)
		_, commonErr := p.refsOnHost(p.repos[r.Common])
		if err := errors.Join(ownErr, commonErr); err != nil {
			return err
		}
		co := &checkout{repo: r, base: p.baseHead(r), run: p.head(r, runValue), host: p.headOnHost(r)}
		p.checkouts = append(p.checkouts, co)
		if err := p.compareCheckout(co); err != nil && (p.syncing || len(p.sel.Paths) == 0 && !p.sel.FilesOnly) {
			return &GitError{p.stage.show(r.Common), err}
		}
	}
	return nil
}

func (p *planner) compareCheckout(co *checkout) (err error) {
	for _, name := range progressMarks {
		path := fstree.Join(co.GitDir, name)
		base := p.files.Node(path)
		if c := p.byPath[path]; c != nil {
			base = c.base
		}
		found, err := p.host.observe(path, base)
		if err != nil {
			return err
		}
		co.busy = co.busy || !found.Same(base) || isProgressKey(name) && p.hostRefs[co.GitDir][name] != p.fact(co.GitDir, name, baseValue)
	}
	if !co.moved() || !co.HasWorkTree {
		return nil
	}
	if err := p.advance(co); err != nil {
		return err
	}
	co.committed, err = p.historyFor(co.repo).Changed(co.base.commit, co.run.commit)
	return err
}

// advance has the run's changes begin from a later commit, if both sides have come to have one.
// That is so once the user has merged some of the run's commits, or both have pulled the same.
func (p *planner) advance(co *checkout) error {
	if co.host.commit == co.base.commit || co.host.commit == "" || co.run.commit == "" {
		return nil
	}
	h := p.historyFor(co.repo)
	shared, err := h.MergeBase(co.host.commit, co.run.commit)
	if err != nil || shared == "" || h.contains(co.base.commit, shared) {
		return err
	}
	changed, err := h.Changed(co.base.commit, shared)
	if err != nil {
		return err
	}
	for name, sides := range changed {
		entry := p.changeAt(factPath(co.GitDir, keyIndex+name), true, node{})
		entry.base, p.advanced[entry] = valueNode(gitdata.IndexValue(sides[1])), true
		if err := p.advanceFile(h, fstree.Join(co.WorkTree, name), sides); err != nil {
			return err
		}
	}
	if err := p.advanceFolders(co, keysOf(changed)); err != nil {
		return err
	}
	co.base.commit = shared
	p.index()
	p.classify()
	for name := range changed {
		if c := p.byPath[fstree.Join(co.WorkTree, name)]; c != nil && c.held == "" && c.excused == "" {
			c.held = p.whyHeld(c)
		}
	}
	return nil
}

// advanceFolders does the same for the folders that git has made or removed along with these files.
func (p *planner) advanceFolders(co *checkout, names []string) error {
	seen := map[string]bool{}
	for _, name := range names {
		for dir := fstree.Parent(name); dir != "" && !seen[dir]; dir = fstree.Parent(dir) {
			seen[dir] = true
			c := p.byPath[fstree.Join(co.WorkTree, dir)]
			if c == nil || c.new.IsLeaf() || c.base.IsDir() == c.new.IsDir() {
				continue
			}
			found, err := p.host.observe(c.path, node{})
			if err != nil {
				return err
			}
			if found.Type == c.new.Type {
				c.base, p.advanced[c] = c.new, true
			}
		}
	}
	return nil
}

// advanceFile has the change at a path begin from the second of two committed versions, and no longer from the first.
func (p *planner) advanceFile(h *history, path string, sides [2]gitdata.File) error {
	file := sides[1]
	if file.Mode == gitdata.ModeGitlink || p.partOf(path) != "" || p.stage.isHidden(path) {
		return nil
	}
	c := p.changeAt(path, false, node{})
	if file.ID == "" && c.new.IsDir() { // a folder has taken the file's place
		return nil
	}
	found, err := p.host.observe(path, node{})
	if err != nil {
		return err
	}
	base, err := h.nodeOf(file, c.new, found)
	if err == nil && !h.isAsCommitted(c.base, sides[0]) && (c.done == nil || !c.done.undoable()) {
		base, err = p.withUsersEdits(h, c, sides[0], base)
	}
	c.base, p.advanced[c] = base, true
	return err
}

// withUsersEdits carries over to a later committed version the user's uncommitted edits that a change
// begins from. Otherwise those would pass for the run's, and return after the user has dropped them.
func (p *planner) withUsersEdits(h *history, c *change, earlier gitdata.File, later node) (node, error) {
	switch {
	case c.new.Same(later), earlier.Mode == gitdata.ModeGitlink:
		return later, nil
	case !c.differs(): // all of it is the user's
		return c.base, nil
	}
	committed, err := h.nodeOf(earlier, c.base)
	if err != nil {
		return node{}, err
	}
	merged, err := p.mergeFile(&change{path: c.path}, committed, c.base, later)
	if _, conflicts := errors.AsType[unmergeable](err); conflicts {
		return later, nil
	}
	return merged, err
}

// routeGit decides what becomes of each chosen fact.
func (p *planner) routeGit() error {
	for _, f := range p.facts {
		if p.chosen[f] && !p.host.exists(f.repo.GitDir+"/HEAD") {
			return &GitError{p.stage.show(f.repo.GitDir), errors.New("the workspace no longer has that repository")}
		}
		if key := f.key(); p.chosen[f] && key != keyHead && !isIndexKey(key) && !isProgressKey(key) {
			if err := p.routeRef(f); err != nil {
				return err
			}
		}
	}
	for _, co := range p.checkouts {
		if p.withGit[co.Common] {
			if err := p.routeCheckout(co); err != nil {
				return err
			}
		}
	}
	p.spareNewWorktrees()
	p.holdExcused()
	p.nameLandings()
	p.plan.Notes = append(p.plan.Notes, p.commitsThatStay()...)
	return p.listTakenBack()
}

func (p *planner) set(f *change, from string) {
	p.taken[f] = true
	if from != f.new.Target {
		p.sets[f.path] = &factSet{f.repo, f.key(), from, f.new.Target, f}
	}
}

// routeRef decides for a ref or an entry of the stash, as if no branch were checked out.
func (p *planner) routeRef(f *change) error {
	key, base, run := f.key(), f.base.Target, f.new.Target
	host, err := p.onHost(f.repo, key)
	if err != nil {
		return err
	}
	h := p.historyFor(f.repo)
	if err := h.freshCommits().err; err != nil {
		return &GitError{p.stage.show(f.repo.Common), err}
	}
	isBranch, isRemote := strings.HasPrefix(key, branches) && gitdata.IsID(run), strings.HasPrefix(key, "refs/remotes/")
	forward := host != "" && (base == "" || h.contains(host, base)) && h.contains(run, host)
	switch {
	case sameFact(key, host, run):
		p.taken[f] = true
	case (isBranch || isRemote) && host != base && h.contains(host, run):
		p.taken[f] = true
	case isBranch && len(h.heldBy(run)) > 0 && !p.sel.IncludeHeld:
		p.land(f, run, "the run's commits change the held file "+h.heldBy(run)[0])
	case isBranch && host == base && base != "" && !p.related(h, base, run):
		p.land(f, run, "the run's "+shortName(key)+" has nothing in common with yours")
	case sameFact(key, host, base) || (isBranch || isRemote) && forward:
		p.set(f, host)
	case isBranch && host == "":
		p.land(f, run, "you have deleted the branch "+shortName(key))
	case isBranch:
		p.land(f, run, "your branch "+shortName(key)+" has gone another way")
	case isRemote: // it only notes what a fetch saw
		p.taken[f] = true
	default:
		p.report(Conflict{Path: p.nameOf(f), Why: "this ref has been moved on the host", Ref: key, Displaced: host})
		p.set(f, host)
	}
	return nil
}

// commitsThatStay tells of applied commits that the run has gone back from, but that no apply takes
// off their branch: to set that back could drop commits of the user's.
func (p *planner) commitsThatStay() (notes []string) {
	for _, f := range p.facts {
		if f.repo == nil || f.done == nil || !f.done.took || !strings.HasPrefix(f.key(), branches) {
			continue
		}
		given, run, host := f.done.run.Target, f.new.Target, p.hostRefs[f.repo.GitDir][f.key()]
		if given == run || host == f.base.Target || !gitdata.IsID(given) || !gitdata.IsID(run) {
			continue
		}
		if h := p.historyFor(f.repo); h.contains(given, run) && h.contains(host, given) {
			notes = append(notes, fmt.Sprintf("the run has gone back to before the commit %.10s, which was applied; that stays on %s%s, as you have moved that branch too, so take it back with git revert",
				given, shortName(f.key()), p.inRepo(f.repo)))
		}
	}
	return notes
}

func (p *planner) related(h *history, a, b string) bool {
	base, err := h.MergeBase(a, b)
	return base != "" && err == nil
}

// after returns the value that a ref of the host will have.
func (p *planner) after(gitDir, key string) string {
	if s := p.sets[factPath(gitDir, key)]; s != nil {
		return s.to
	}
	return p.hostRefs[gitDir][key]
}

// holdExcused holds after all a file whose commits do not arrive where the user is.
func (p *planner) holdExcused() {
	for _, c := range p.changes {
		if c.excused == "" || !p.chosen[c] || p.sel.IncludeHeld {
			continue
		}
		co := p.checkoutOf(c.path)
		pointer := p.byPath[fstree.Join(p.newWorktreeOf(c.path), ".git")]
		if p.chosen[pointer] || pointer == nil && co != nil && p.withGit[co.Common] {
			continue
		}
		c.held = c.excused
		p.holdBack(c)
	}
}

// newWorktreeOf returns the worktree that the run made and that a path is in, or noWorktree.
func (p *planner) newWorktreeOf(path string) string {
	if p.others == nil {
		p.others = append([]*repo{}, p.otherRepos()...)
	}
	for _, r := range p.others {
		if r.linked() && fstree.Within(path, r.WorkTree) {
			return r.WorkTree
		}
	}
	return noWorktree
}

const noWorktree = "\x00" // a path that cannot exist

// checkoutOf returns the innermost checkout whose files a path is among.
func (p *planner) checkoutOf(path string) (found *checkout) {
	for _, co := range p.checkouts {
		if co.HasWorkTree && fstree.Within(path, co.WorkTree) && (found == nil || len(co.WorkTree) > len(found.WorkTree)) {
			found = co
		}
	}
	return found
}

// arrives reports whether the host will have the commit that the run has checked out.
func (p *planner) arrives(co *checkout) bool {
	return !slices.ContainsFunc(p.facts, func(f *change) bool {
		carries := f.repo == co.repo && f.key() == keyHead || f.repo != nil && f.repo.GitDir == co.Common && f.key() == co.run.branch
		return carries && f.differs() && !p.chosen[f]
	})
}

func (p *planner) note(format string, args ...any) {
	p.plan.Notes = append(p.plan.Notes, fmt.Sprintf(format, args...))
}

// inRepo names a repository in a sentence, unless it is the workspace's own.
func (p *planner) inRepo(r *repo) string {
	if r.HasWorkTree && r.WorkTree == "" {
		return ""
	}
	return " in " + p.stage.show(cmp.Or(r.WorkTree, r.GitDir))
}
