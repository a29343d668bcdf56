package apply

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// A divertedBranch is where commits of the run go that cannot go onto the branch that they were made on.
type divertedBranch struct {
	repo     *stage.Repo  // the common directory
	fact     *stage.Entry // of that branch, if there is one
	commit   string
	why      string
	name     string    // of the ref that gets them
	checkout *Checkout // the one whose files are in these commits, if any
}

func (p *GitPlanner) land(f *stage.Entry, commit, why string) {
	p.riding[f] = true
	p.landed = append(p.landed, &divertedBranch{repo: f.Repo, fact: f, commit: commit, why: why})
}

func (p *GitPlanner) landingOf(common, commit string) *divertedBranch {
	for _, l := range p.landed {
		if l.repo.GitDir == common && l.commit == commit {
			return l
		}
	}
	return nil
}

// nameLandings gives each a branch. The one with the run's files is cordon/RUN, and the others cordon/RUN-NAME.
func (p *GitPlanner) nameLandings() {
	rank := func(l *divertedBranch) int {
		if l.checkout != nil {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(p.landed, func(a, b *divertedBranch) int { return rank(a) - rank(b) })
	for _, l := range p.landed {
		if l.name != "" {
			continue
		}
		l.name = p.freeName(l)
		path := stage.FactPath(l.repo.GitDir, l.name)
		if from := p.Host.Refs[l.repo.GitDir][l.name]; from != l.commit {
			p.Sets[path] = &factSet{Repo: l.repo, Key: l.name, from: from, To: l.commit}
		}
	}
}

// freeName takes a branch that an earlier apply made for the same line of work, or else a new one.
func (p *GitPlanner) freeName(l *divertedBranch) string {
	run, meant := cmp.Or(p.Sel.Run, filepath.Base(p.Of.Dir)), "HEAD"
	if l.fact != nil {
		meant = strings.ReplaceAll(stage.ShortName(l.fact.Key()), "/", "-")
	}
	stem, refs, h := stage.OwnBranches+"/"+run, p.Host.Refs[l.repo.GitDir], p.HistoryOf(l.repo)
	if refs[stage.OwnBranches] != "" {
		stem = stage.OwnBranches + "-" + run
	}
	isFree := func(name string) bool {
		return !slices.ContainsFunc(p.landed, func(other *divertedBranch) bool { return other.repo == l.repo && other.name == name }) &&
			p.Sets[stage.FactPath(l.repo.GitDir, name)] == nil && !p.isCheckedOut(l.repo, name)
	}
	for _, f := range p.FactsOf(l.repo) {
		name := f.Key()
		if f.Done != nil && !f.Done.Took && strings.HasPrefix(name, stage.OwnBranches) && f.Done.Now.Target == refs[name] && isFree(name) && h.IsAncestor(l.commit, refs[name]) {
			return name
		}
	}
	for n := 0; ; n++ {
		name := stem
		if n > 0 {
			name += "-" + meant
		}
		if n > 1 {
			name += fmt.Sprint("-", n)
		}
		if (refs[name] == "" || refs[name] == l.commit) && (isFree(name) || refs[name] == l.commit) {
			return name
		}
	}
}

func (p *GitPlanner) isCheckedOut(common *stage.Repo, branch string) bool {
	return slices.ContainsFunc(p.Checkouts, func(co *Checkout) bool { return co.Common == common.GitDir && co.Host.Branch == branch })
}

// A mergeAdvisor reads a finished plan, to word the commands that join its landings with the user's work.
type mergeAdvisor struct{ *GitPlanner }

// adviseOnMerges tells the user how to join each landing with their own work.
func (p mergeAdvisor) adviseOnMerges() error {
	for _, l := range p.landed {
		b := Branch{Repo: p.Of.Show(l.repo.GitDir), Landed: stage.ShortName(l.name), Commit: l.commit, Why: l.why}
		co := l.checkout
		if l.fact != nil {
			b.Name = stage.ShortName(l.fact.Key())
			for _, other := range p.Checkouts {
				if other.Common == l.repo.GitDir && other.HasWorkTree && (co == nil || other.Host.Branch == l.fact.Key()) {
					co = other
				}
			}
		} else {
			b.Name = stage.ShortName(co.Host.Branch)
		}
		var err error
		b.Command, err = p.mergeCommand(l, co, &b)
		if co != nil && co.Busy {
			b.First = "finish or abort your merge, rebase or the like"
		}
		if err != nil {
			return &stage.GitError{Repo: b.Repo, Err: err}
		}
		p.plan.Branches = append(p.plan.Branches, b)
	}
	return nil
}

// mergeCommand returns what merges a landing in the files that this plan leaves, and sets b.First.
func (p mergeAdvisor) mergeCommand(l *divertedBranch, co *Checkout, b *Branch) (string, error) {
	git, h, source := "git", p.HistoryOf(l.repo), stage.ShellWord(b.Landed)
	if p.after(l.repo.Common, "refs/tags/"+b.Landed) != "" { // git would take the tag
		source = stage.ShellWord(l.name)
	}
	if dir := p.otherCheckoutOf(l, co); dir != "" {
		return "git -C " + stage.ShellWord(dir) + " merge " + source, nil
	} else if co == nil {
		return "git -C " + stage.ShellWord(b.Repo) + " branch -f " + stage.ShellWord(b.Name) + " " + source, nil
	} else if co.WorkTree != "" {
		git += " -C " + stage.ShellWord(co.WorkTree)
	}
	var steps []string
	step := func(words ...string) { steps = append(steps, git+" "+strings.Join(words, " ")) }
	ours := co.Host.Commit
	elsewhere := l.fact != nil && l.fact.Key() != co.Host.Branch && p.after(co.Common, l.fact.Key()) != ""
	if elsewhere {
		ours = p.after(co.Common, l.fact.Key())
	}
	var base string
	if ours != "" {
		base, _ = h.MergeBase(ours, l.commit)
		if base == "" {
			source = "--allow-unrelated-histories " + source
		}
	}
	if elsewhere {
		step("switch", stage.ShellWord(b.Name))
		step("merge", source)
		step("checkout -") // so that the commands for several branches work in any order
		b.First = "commit or stash any changes that you have"
		return strings.Join(steps, " && "), nil
	}
	way, err := p.inTheWay(co, h, base, l.commit)
	// A file with credentials is set aside, since adding or stashing it would put those in git's objects.
	var returns []string
	for _, name := range way.withCredentials {
		path := p.Of.Show(fstree.Join(co.WorkTree, name))
		file, aside := stage.ShellWord("./"+path), stage.ShellWord("./"+path+"."+cmp.Or(p.Sel.Run, "cordon")+".bak")
		steps, returns = append(steps, "mv "+file+" "+aside), append(returns, "mv "+aside+" "+file)
		if way.tracked[name].ID != "" {
			step("--literal-pathspecs checkout --", stage.ShellWord(name))
		}
	}
	if untracked := stage.Union(way.untracked, way.usurpers); len(untracked) > 0 {
		step(append([]string{"--literal-pathspecs add -f --"}, untracked...)...)
	}
	if way.dirty && !way.partlyStaged {
		source = "--autostash " + source
	}
	step("merge", source)
	if way.partlyStaged {
		b.First = "commit or stash what you have staged"
	}
	return strings.Join(append(steps, returns...), " && "), err
}

// obstacles are the uncommitted changes that git merge would stop at.
type obstacles struct {
	dirty        bool
	partlyStaged bool // the index has a version that is in no file, which --autostash would drop
	untracked    []string
	usurpers     []string // see usurpers

	tracked         map[string]gitdata.File
	withCredentials []string // those that have credentials which git lacks
}

func (p mergeAdvisor) inTheWay(co *Checkout, h *stage.History, base, theirs string) (way obstacles, err error) {
	ours, err := h.FilesOf(co.Host.Commit)
	if err != nil {
		return way, err
	}
	merging, err := h.Changed(base, theirs)
	if err != nil {
		return way, err
	}
	way.tracked = ours
	for _, r := range p.Of.Rec.StandIns {
		name := fstree.Below(r.Path, co.WorkTree)
		_, isMerged := merging[name]
		if !fstree.Within(r.Path, co.WorkTree) || !isMerged && ours[name].ID == "" {
			continue
		}
		if n, _ := p.fileAfter(co, name); !h.IsAsCommitted(n, ours[name]) && r.Locate(p.TextOf(n)) != nil {
			way.withCredentials = stage.Union(way.withCredentials, []string{name})
		}
	}
	for _, name := range stage.Union(stage.KeysOf(merging), nil) {
		n, err := p.fileAfter(co, name)
		if err != nil {
			return way, err
		}
		if h.IsAsCommitted(n, ours[name]) || slices.Contains(way.withCredentials, name) {
			continue
		}
		way.dirty = true
		if ours[name].ID == "" {
			way.untracked = append(way.untracked, stage.ShellWord(name))
		}
	}
	index, err := p.indexAfter(co)
	if err != nil {
		return way, err
	}
	way.dirty = way.dirty || len(index) != len(ours)
	way.usurpers = slices.DeleteFunc(p.usurpers(co, index, ours, merging), func(word string) bool {
		return slices.ContainsFunc(way.withCredentials, func(name string) bool { return stage.ShellWord(name) == word })
	})
	way.dirty = way.dirty || len(way.usurpers) > 0
	for key, value := range index {
		name, staged := strings.TrimPrefix(key, stage.KeyIndex), gitstate.IndexFiles(value)
		if slices.Equal(staged, []gitdata.File{ours[name]}) {
			continue
		}
		n, err := p.fileAfter(co, name)
		if err != nil {
			return way, err
		}
		isOwn := len(staged) == 1 && !isFolderEntry(gitdata.File{}, value) && !h.IsAsCommitted(n, staged[0])
		way.dirty, way.partlyStaged = true, way.partlyStaged || isOwn
	}
	return way, nil
}

// fileAfter returns what this plan leaves at a path of a checkout.
func (p mergeAdvisor) fileAfter(co *Checkout, name string) (stage.Node, error) {
	path := fstree.Join(co.WorkTree, name)
	if m := p.Moves[path]; m != nil && m.writes() {
		return m.To, nil
	}
	return p.Host.Observe(path, stage.Node{})
}

// indexAfter returns the entries that this plan leaves in a checkout's index.
func (p mergeAdvisor) indexAfter(co *Checkout) (gitstate.Facts, error) {
	if _, err := p.Host.Fact(co.Repo, stage.KeyIndex); err != nil {
		return nil, err
	}
	index := maps.Clone(p.Host.index[co.GitDir])
	maps.Copy(index, p.SetsByDir()[co.Repo])
	maps.DeleteFunc(index, func(key, value string) bool { return !stage.IsIndexKey(key) || value == "" })
	return index, nil
}

// otherCheckoutOf returns the folder of a worktree other than co that has a landing's branch checked out, or "".
func (p mergeAdvisor) otherCheckoutOf(l *divertedBranch, co *Checkout) string {
	if l.fact == nil || co != nil && co.Host.Branch == l.fact.Key() {
		return ""
	}
	common := l.repo.GitDir
	if p.Host.Refs[common][stage.KeyHead] == "ref: "+l.fact.Key() && !p.isBare(l.repo) {
		return filepath.Dir(p.Of.Project.Host.Abs(common))
	}
	names, _ := p.Host.Names(common + "/worktrees")
	for _, name := range names {
		dir := p.Host.gitDir(common + "/worktrees/" + name)
		refs, _, _ := gitstate.ReadRefs(dir, l.repo.Format)
		if pointer, err := dir.ReadFile("gitdir"); err == nil && refs[stage.KeyHead] == "ref: "+l.fact.Key() {
			return filepath.Dir(stage.SeenFrom(p.Of.Project.Host.Abs(common+"/worktrees/"+name), strings.TrimSpace(string(pointer))))
		}
	}
	return ""
}

// usurpers lists, as shell words, what will be untracked where git expects something else.
// When git stashes, merges or backs out of a merge, it stops at those or destroys them.
func (p mergeAdvisor) usurpers(co *Checkout, index gitstate.Facts, ours map[string]gitdata.File, merging map[string][2]gitdata.File) (words []string) {
	names := slices.Concat(stage.KeysOf(ours), stage.KeysOf(merging))
	for key := range index {
		names = append(names, strings.TrimPrefix(key, stage.KeyIndex))
	}
	for _, name := range stage.Union(names, nil) {
		entry := index[stage.KeyIndex+name]
		if isFolderEntry(ours[name], entry) {
			continue
		}
		at, found := p.nearest(co, name)
		isTracked := ours[name].ID != "" || entry != ""
		arrives := merging[name][1].ID != "" && merging[name][1].Mode != gitdata.ModeGitlink
		if found.IsLeaf() && index[stage.KeyIndex+at] == "" || found.IsDir() && at == name && (isTracked || arrives && p.hasUntracked(co, index, name)) {
			words = append(words, stage.ShellWord(at))
		}
	}
	return words
}

// hasUntracked reports whether this plan leaves an untracked file in a folder of a checkout, at any depth.
func (p mergeAdvisor) hasUntracked(co *Checkout, index gitstate.Facts, dir string) bool {
	names, _ := p.Host.Names(fstree.Join(co.WorkTree, dir)) // git says so itself if it cannot read the folder
	return slices.ContainsFunc(names, func(name string) bool {
		name = fstree.Join(dir, name)
		at, found := p.nearest(co, name)
		return at == name && index[stage.KeyIndex+name] == "" && (!found.IsDir() || p.hasUntracked(co, index, name))
	})
}

// nearest returns what this plan leaves at a path of a checkout, or else at the closest path above it.
func (p mergeAdvisor) nearest(co *Checkout, name string) (string, stage.Node) {
	for at := name; at != ""; at = fstree.Parent(at) {
		path := fstree.Join(co.WorkTree, at)
		found, _ := manifest.Stat(p.Host.Root, path)
		if m := p.Moves[path]; m != nil && m.writes() {
			found.Node = m.To
		}
		if found.Exists() {
			return at, found.Node
		}
	}
	return "", stage.Node{}
}

// isFolderEntry reports whether git expects a folder at a tracked path: a submodule, or a sparse folder.
func isFolderEntry(committed gitdata.File, entry string) bool {
	return slices.ContainsFunc(append(gitstate.IndexFiles(entry), committed), func(file gitdata.File) bool {
		return file.Mode == gitdata.ModeGitlink || file.Mode == gitdata.ModeTree
	})
}
