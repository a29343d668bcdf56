package apply

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/hold"
	"github.com/cordon-run/cordon/internal/stage/swap"
)

// A GitPlanner works out what a plan does to git's refs, index and stash.
type GitPlanner struct {
	*draft
	Checkouts []*Checkout
	withGit   map[string]bool       // by common directory: its data is selected
	Advanced  map[*stage.Entry]bool // those that begin from a later commit than they did; see advance

	Sets       map[string]*factSet   // by the fact's path
	taken      map[*stage.Entry]bool // facts that the host gets, or has already
	riding     map[*stage.Entry]bool // facts that are dealt with in another way, such as by a branch of another name
	watched    []*factSet            // facts that are not set, but must still be as found
	extraFacts map[*stage.Repo]gitstate.Facts
	landed     []*divertedBranch
	objects    map[*stage.Repo][]string // by common directory, those that the host needs
	locks      []string
	others     []*stage.Repo // the git directories that are not known, once listed

	displacedEntries []swap.Step // the user's staged versions that Force replaces
}

// A factSet gives a fact of the host another value.
type factSet struct {
	Repo          *stage.Repo
	Key, from, To string
	fact          *stage.Entry // nil for a branch that Cordon makes
}

// SetsInOrder lists the facts that the plan sets, by their paths.
func (p *GitPlanner) SetsInOrder() []*factSet {
	sets := make([]*factSet, 0, len(p.Sets))
	for _, path := range slices.Sorted(maps.Keys(p.Sets)) {
		sets = append(sets, p.Sets[path])
	}
	return sets
}

// A Checkout is a known git directory, with its HEAD on each side.
type Checkout struct {
	*stage.Repo
	Base, Run, Host stage.HeadState
	committed       map[string][2]gitdata.File // what differs between the commits of base and run
	ByUser          map[string][2]gitdata.File // and of base and host; read when first needed
	// Busy says that the user has begun or ended a merge, a rebase or the like.
	Busy bool
	// Together says that the user's HEAD will be at the run's commit, so that files and index go with it.
	Together bool
}

// Moved reports whether the run is at another commit than it began from.
func (co *Checkout) Moved() bool { return co.Run.Commit != co.Base.Commit }

// ReadGit finds where each checkout stands on both sides.
func (p *GitPlanner) ReadGit() error {
	for _, r := range p.Known {
		if !p.Host.Exists(r.GitDir+"/HEAD") || !r.HasWorkTree && !slices.ContainsFunc(p.GitFacts, func(f *stage.Entry) bool { return f.Repo != nil && f.Repo.Common == r.Common }) {
			continue
		}
		_, ownErr := p.Host.ReadRefs(r)
		_, commonErr := p.Host.ReadRefs(p.ReposByDir[r.Common])
		if err := errors.Join(ownErr, commonErr); err != nil {
			return err
		}
		co := &Checkout{Repo: r, Base: p.BaseHead(r), Run: p.Head(r, stage.RunValue), Host: p.Host.Head(r)}
		p.Checkouts = append(p.Checkouts, co)
		if err := p.compareCheckout(co); err != nil && (p.Syncing || len(p.Sel.Paths) == 0 && !p.Sel.FilesOnly) {
			return &stage.GitError{Repo: p.Of.Show(r.Common), Err: err}
		}
	}
	return nil
}

func (p *GitPlanner) compareCheckout(co *Checkout) (err error) {
	for _, name := range stage.ProgressMarks {
		path := fstree.Join(co.GitDir, name)
		base := p.Files.Node(path)
		if c := p.ByPath[path]; c != nil {
			base = c.Base
		}
		found, err := p.Host.Observe(path, base)
		if err != nil {
			return err
		}
		co.Busy = co.Busy || !found.Same(base) || stage.IsProgressKey(name) && p.Host.Refs[co.GitDir][name] != p.Fact(co.GitDir, name, stage.BaseValue)
	}
	if !co.Moved() || !co.HasWorkTree {
		return nil
	}
	if err := p.advance(co); err != nil {
		return err
	}
	co.committed, err = p.HistoryFor(co.Repo).Changed(co.Base.Commit, co.Run.Commit)
	return err
}

// advance has the run's changes begin from a later commit, if both sides have come to have one.
// That is so once the user has merged some of the run's commits, or both have pulled the same.
func (p *GitPlanner) advance(co *Checkout) error {
	if co.Host.Commit == co.Base.Commit || co.Host.Commit == "" || co.Run.Commit == "" {
		return nil
	}
	h := p.HistoryFor(co.Repo)
	shared, err := h.MergeBase(co.Host.Commit, co.Run.Commit)
	if err != nil || shared == "" || h.IsAncestor(co.Base.Commit, shared) {
		return err
	}
	changed, err := h.Changed(co.Base.Commit, shared)
	if err != nil {
		return err
	}
	for name, sides := range changed {
		entry := p.ChangeAt(stage.FactPath(co.GitDir, stage.KeyIndex+name), true, stage.Node{})
		entry.Base, p.Advanced[entry] = stage.ValueNode(gitstate.IndexValue(sides[1])), true
		if err := p.advanceFile(h, fstree.Join(co.WorkTree, name), sides); err != nil {
			return err
		}
	}
	if err := p.advanceFolders(co, stage.KeysOf(changed)); err != nil {
		return err
	}
	co.Base.Commit = shared
	p.Index()
	p.Classify()
	for name := range changed {
		if c := p.ByPath[fstree.Join(co.WorkTree, name)]; c != nil && c.Held == "" && c.Excused == "" {
			c.Held = hold.WhyHeld(p.Changeset, c)
		}
	}
	return nil
}

// advanceFolders does the same for the folders that git has made or removed along with these files.
func (p *GitPlanner) advanceFolders(co *Checkout, names []string) error {
	seen := map[string]bool{}
	for _, name := range names {
		for dir := fstree.Parent(name); dir != "" && !seen[dir]; dir = fstree.Parent(dir) {
			seen[dir] = true
			c := p.ByPath[fstree.Join(co.WorkTree, dir)]
			if c == nil || c.New.IsLeaf() || c.Base.IsDir() == c.New.IsDir() {
				continue
			}
			found, err := p.Host.Observe(c.Path, stage.Node{})
			if err != nil {
				return err
			}
			if found.Type == c.New.Type {
				c.Base, p.Advanced[c] = c.New, true
			}
		}
	}
	return nil
}

// advanceFile has the change at a path begin from the second of two committed versions, and no longer from the first.
func (p *GitPlanner) advanceFile(h *stage.History, path string, sides [2]gitdata.File) error {
	file := sides[1]
	if file.Mode == gitdata.ModeGitlink || p.PartOf(path) != "" || p.Of.IsHidden(path) {
		return nil
	}
	c := p.ChangeAt(path, false, stage.Node{})
	if file.ID == "" && c.New.IsDir() { // a folder has taken the file's place
		return nil
	}
	found, err := p.Host.Observe(path, stage.Node{})
	if err != nil {
		return err
	}
	base, err := h.NodeOf(file, c.New, found)
	if err == nil && !h.IsAsCommitted(c.Base, sides[0]) && (c.Done == nil || !c.Done.Undoable()) {
		base, err = p.withUsersEdits(h, c, sides[0], base)
	}
	c.Base, p.Advanced[c] = base, true
	return err
}

// withUsersEdits carries over to a later committed version the user's uncommitted edits that a change
// begins from. Otherwise those would pass for the run's, and return after the user has dropped them.
func (p *GitPlanner) withUsersEdits(h *stage.History, c *stage.Entry, earlier gitdata.File, later stage.Node) (stage.Node, error) {
	switch {
	case c.New.Same(later), earlier.Mode == gitdata.ModeGitlink:
		return later, nil
	case !c.Differs(): // all of it is the user's
		return c.Base, nil
	}
	committed, err := h.NodeOf(earlier, c.Base)
	if err != nil {
		return stage.Node{}, err
	}
	merged, err := p.mergeFile(&stage.Entry{Path: c.Path}, committed, c.Base, later)
	if _, conflicts := errors.AsType[unmergeable](err); conflicts {
		return later, nil
	}
	return merged, err
}

// routeGit decides what becomes of each chosen fact.
func (p *GitPlanner) routeGit() error {
	for _, f := range p.GitFacts {
		if p.Chosen[f] && !p.Host.Exists(f.Repo.GitDir+"/HEAD") {
			return &stage.GitError{Repo: p.Of.Show(f.Repo.GitDir), Err: errors.New("the workspace no longer has that repository")}
		}
		if key := f.Key(); p.Chosen[f] && key != stage.KeyHead && !stage.IsIndexKey(key) && !stage.IsProgressKey(key) {
			if err := p.routeRef(f); err != nil {
				return err
			}
		}
	}
	for _, co := range p.Checkouts {
		if p.withGit[co.Common] {
			if err := p.routeCheckout(co); err != nil {
				return err
			}
		}
	}
	p.spareNewWorktrees()
	p.holdExcused()
	p.nameLandings()
	p.plan.Notes = append(p.plan.Notes, p.CommitsThatStay()...)
	return p.listTakenBack()
}

func (p *GitPlanner) set(f *stage.Entry, from string) {
	p.taken[f] = true
	if from != f.New.Target {
		p.Sets[f.Path] = &factSet{f.Repo, f.Key(), from, f.New.Target, f}
	}
}

// routeRef decides for a ref or an entry of the stash, as if no branch were checked out.
func (p *GitPlanner) routeRef(f *stage.Entry) error {
	key, base, run := f.Key(), f.Base.Target, f.New.Target
	host, err := p.Host.Fact(f.Repo, key)
	if err != nil {
		return err
	}
	h := p.HistoryFor(f.Repo)
	if err := hold.FreshCommits(h).Err; err != nil {
		return &stage.GitError{Repo: p.Of.Show(f.Repo.Common), Err: err}
	}
	isBranch, isRemote := strings.HasPrefix(key, stage.Branches) && gitdata.IsID(run), strings.HasPrefix(key, "refs/remotes/")
	forward := host != "" && (base == "" || h.IsAncestor(host, base)) && h.IsAncestor(run, host)
	switch {
	case stage.SameFact(key, host, run):
		p.taken[f] = true
	case (isBranch || isRemote) && host != base && h.IsAncestor(host, run):
		p.taken[f] = true
	case isBranch && len(hold.HeldBy(h, run)) > 0 && !p.Sel.IncludeHeld:
		p.land(f, run, "the run's commits change the held file "+hold.HeldBy(h, run)[0])
	case isBranch && host == base && base != "" && !p.related(h, base, run):
		p.land(f, run, "the run's "+stage.ShortName(key)+" has nothing in common with yours")
	case stage.SameFact(key, host, base) || (isBranch || isRemote) && forward:
		p.set(f, host)
	case isBranch && host == "":
		p.land(f, run, "you have deleted the branch "+stage.ShortName(key))
	case isBranch:
		p.land(f, run, "your branch "+stage.ShortName(key)+" has gone another way")
	case isRemote: // it only notes what a fetch saw
		p.taken[f] = true
	default:
		p.report(Conflict{Path: p.NameOf(f), Why: "this ref has been moved on the host", Ref: key, Displaced: host})
		p.set(f, host)
	}
	return nil
}

// CommitsThatStay tells of applied commits that the run has gone back from, but that no apply takes
// off their branch: to set that back could drop commits of the user's.
func (p *GitPlanner) CommitsThatStay() (notes []string) {
	for _, f := range p.GitFacts {
		if f.Repo == nil || f.Done == nil || !f.Done.Took || !strings.HasPrefix(f.Key(), stage.Branches) {
			continue
		}
		given, run, host := f.Done.Run.Target, f.New.Target, p.Host.Refs[f.Repo.GitDir][f.Key()]
		if given == run || host == f.Base.Target || !gitdata.IsID(given) || !gitdata.IsID(run) {
			continue
		}
		if h := p.HistoryFor(f.Repo); h.IsAncestor(given, run) && h.IsAncestor(host, given) {
			notes = append(notes, fmt.Sprintf("the run has gone back to before the commit %.10s, which was applied; that stays on %s%s, as you have moved that branch too, so take it back with git revert",
				given, stage.ShortName(f.Key()), p.InRepo(f.Repo)))
		}
	}
	return notes
}

func (p *GitPlanner) related(h *stage.History, a, b string) bool {
	base, err := h.MergeBase(a, b)
	return base != "" && err == nil
}

// after returns the value that a ref of the host will have.
func (p *GitPlanner) after(gitDir, key string) string {
	if s := p.Sets[stage.FactPath(gitDir, key)]; s != nil {
		return s.To
	}
	return p.Host.Refs[gitDir][key]
}

// holdExcused holds after all a file whose commits do not arrive where the user is.
func (p *GitPlanner) holdExcused() {
	for _, c := range p.Paths {
		if c.Excused == "" || !p.Chosen[c] || p.Sel.IncludeHeld {
			continue
		}
		co := p.CheckoutOf(c.Path)
		pointer := p.ByPath[fstree.Join(p.NewWorktreeOf(c.Path), ".git")]
		if p.Chosen[pointer] || pointer == nil && co != nil && p.withGit[co.Common] {
			continue
		}
		c.Held = c.Excused
		p.holdBack(c)
	}
}

// NewWorktreeOf returns the worktree that the run made and that a path is in, or noWorktree.
func (p *GitPlanner) NewWorktreeOf(path string) string {
	if p.others == nil {
		p.others = append([]*stage.Repo{}, hold.OtherRepos(p.Changeset)...)
	}
	for _, r := range p.others {
		if r.Linked() && fstree.Within(path, r.WorkTree) {
			return r.WorkTree
		}
	}
	return NoWorktree
}

// NoWorktree is what stands for a path that is in no worktree of the run's making.
const NoWorktree = "\x00" // a path that cannot exist

// CheckoutOf returns the innermost checkout whose files a path is among.
func (p *GitPlanner) CheckoutOf(path string) (found *Checkout) {
	for _, co := range p.Checkouts {
		if co.HasWorkTree && fstree.Within(path, co.WorkTree) && (found == nil || len(co.WorkTree) > len(found.WorkTree)) {
			found = co
		}
	}
	return found
}

// arrives reports whether the host will have the commit that the run has checked out.
func (p *GitPlanner) arrives(co *Checkout) bool {
	return !slices.ContainsFunc(p.GitFacts, func(f *stage.Entry) bool {
		carries := f.Repo == co.Repo && f.Key() == stage.KeyHead || f.Repo != nil && f.Repo.GitDir == co.Common && f.Key() == co.Run.Branch
		return carries && f.Differs() && !p.Chosen[f]
	})
}
