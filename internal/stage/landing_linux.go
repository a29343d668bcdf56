package stage

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// A landing is where commits of the run go that cannot go onto the branch that they were made on.
type landing struct {
	repo     *repo   // the common directory
	fact     *change // of that branch, if there is one
	commit   string
	why      string
	name     string    // of the ref that gets them
	checkout *checkout // the one whose files are in these commits, if any
}

func (p *planner) land(f *change, commit, why string) {
	p.riding[f] = true
	p.landed = append(p.landed, &landing{repo: f.repo, fact: f, commit: commit, why: why})
}

func (p *planner) landingOf(common, commit string) *landing {
	for _, l := range p.landed {
		if l.repo.GitDir == common && l.commit == commit {
			return l
		}
	}
	return nil
}

// nameLandings gives each a branch. The one with the run's files is cordon/RUN, and the others cordon/RUN-NAME.
func (p *planner) nameLandings() {
	rank := func(l *landing) int {
		if l.checkout != nil {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(p.landed, func(a, b *landing) int { return rank(a) - rank(b) })
	for _, l := range p.landed {
		if l.name != "" {
			continue
		}
		l.name = p.freeName(l)
		path := factPath(l.repo.GitDir, l.name)
		if from := p.hostRefs[l.repo.GitDir][l.name]; from != l.commit {
			p.sets[path] = &factSet{repo: l.repo, key: l.name, from: from, to: l.commit}
		}
	}
}

// freeName takes a branch that an earlier apply made for the same line of work, or else a new one.
func (p *planner) freeName(l *landing) string {
	run, meant := cmp.Or(p.sel.Run, filepath.Base(p.stage.dir)), "HEAD"
	if l.fact != nil {
		meant = strings.ReplaceAll(shortName(l.fact.key()), "/", "-")
	}
	stem, refs, h := ownBranches+"/"+run, p.hostRefs[l.repo.GitDir], p.historyOf(l.repo)
	if refs[ownBranches] != "" {
		stem = ownBranches + "-" + run
	}
	isFree := func(name string) bool {
		return !slices.ContainsFunc(p.landed, func(other *landing) bool { return other.repo == l.repo && other.name == name }) &&
			p.sets[factPath(l.repo.GitDir, name)] == nil && !p.isCheckedOut(l.repo, name)
	}
	for _, f := range p.factsOf(l.repo) {
		name := f.key()
		if f.done != nil && !f.done.took && strings.HasPrefix(name, ownBranches) && f.done.now.Target == refs[name] && isFree(name) && h.contains(l.commit, refs[name]) {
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

func (p *planner) isCheckedOut(common *repo, branch string) bool {
	return slices.ContainsFunc(p.checkouts, func(co *checkout) bool { return co.Common == common.GitDir && co.host.branch == branch })
}

// adviseOnMerges tells the user how to join each landing with their own work.
func (p *planner) adviseOnMerges() error {
	for _, l := range p.landed {
		b := Branch{Repo: p.stage.show(l.repo.GitDir), Landed: shortName(l.name), Commit: l.commit, Why: l.why}
		co := l.checkout
		if l.fact != nil {
			b.Name = shortName(l.fact.key())
			for _, other := range p.checkouts {
				if other.Common == l.repo.GitDir && other.HasWorkTree && (co == nil || other.host.branch == l.fact.key()) {
					co = other
				}
			}
		} else {
			b.Name = shortName(co.host.branch)
		}
		var err error
		b.Command, err = p.mergeCommand(l, co, &b)
		if co != nil && co.busy {
			b.First = "finish or abort your merge, rebase or the like"
		}
		if err != nil {
			return &GitError{b.Repo, err}
		}
		p.plan.Branches = append(p.plan.Branches, b)
	}
	return nil
}

// mergeCommand returns what merges a landing in the files that this plan leaves, and sets b.First.
func (p *planner) mergeCommand(l *landing, co *checkout, b *Branch) (string, error) {
	git, h, source := "git", p.historyOf(l.repo), shellWord(b.Landed)
	if p.after(l.repo.Common, "refs/tags/"+b.Landed) != "" { // git would take the tag
		source = shellWord(l.name)
	}
	if dir := p.otherCheckoutOf(l, co); dir != "" {
		return "git -C " + shellWord(dir) + " merge " + source, nil
	} else if co == nil {
		return "git -C " + shellWord(b.Repo) + " branch -f " + shellWord(b.Name) + " " + source, nil
	} else if co.WorkTree != "" {
		git += " -C " + shellWord(co.WorkTree)
	}
	var steps []string
	step := func(words ...string) { steps = append(steps, git+" "+strings.Join(words, " ")) }
	ours := co.host.commit
	elsewhere := l.fact != nil && l.fact.key() != co.host.branch && p.after(co.Common, l.fact.key()) != ""
	if elsewhere {
		ours = p.after(co.Common, l.fact.key())
	}
	var base string
	if ours != "" {
		base, _ = h.MergeBase(ours, l.commit)
		if base == "" {
			source = "--allow-unrelated-histories " + source
		}
	}
	if elsewhere {
		step("switch", shellWord(b.Name))
		step("merge", source)
		step("checkout -") // so that the commands for several branches work in any order
		b.First = "commit or stash any changes that you have"
		return strings.Join(steps, " && "), nil
	}
	way, err := p.inTheWay(co, h, base, l.commit)
	// A file with credentials is set aside, since adding or stashing it would put those in git's objects.
	var returns []string
	for _, name := range way.withCredentials {
		path := p.stage.show(fstree.Join(co.WorkTree, name))
		file, aside := shellWord("./"+path), shellWord("./"+path+"."+cmp.Or(p.sel.Run, "cordon")+".bak")
		steps, returns = append(steps, "mv "+file+" "+aside), append(returns, "mv "+aside+" "+file)
		if way.tracked[name].ID != "" {
			step("--literal-pathspecs checkout --", shellWord(name))
		}
	}
	if untracked := union(way.untracked, way.usurpers); len(untracked) > 0 {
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

func (p *planner) inTheWay(co *checkout, h *history, base, theirs string) (way obstacles, err error) {
	ours, err := h.filesOf(co.host.commit)
	if err != nil {
		return way, err
	}
	merging, err := h.Changed(base, theirs)
	if err != nil {
		return way, err
	}
	way.tracked = ours
	for _, r := range p.stage.state.StandIns {
		name := fstree.Below(r.Path, co.WorkTree)
		_, isMerged := merging[name]
		if !fstree.Within(r.Path, co.WorkTree) || !isMerged && ours[name].ID == "" {
			continue
		}
		if n, _ := p.fileAfter(co, name); !h.isAsCommitted(n, ours[name]) && r.Locate(p.textOf(n)) != nil {
			way.withCredentials = union(way.withCredentials, []string{name})
		}
	}
	for _, name := range union(keysOf(merging), nil) {
		n, err := p.fileAfter(co, name)
		if err != nil {
			return way, err
		}
		if h.isAsCommitted(n, ours[name]) || slices.Contains(way.withCredentials, name) {
			continue
		}
		way.dirty = true
		if ours[name].ID == "" {
			way.untracked = append(way.untracked, shellWord(name))
		}
	}
	index, err := p.indexAfter(co)
	if err != nil {
		return way, err
	}
	way.dirty = way.dirty || len(index) != len(ours)
	way.usurpers = slices.DeleteFunc(p.usurpers(co, index, ours, merging), func(word string) bool {
		return slices.ContainsFunc(way.withCredentials, func(name string) bool { return shellWord(name) == word })
	})
	way.dirty = way.dirty || len(way.usurpers) > 0
	for key, value := range index {
		name, staged := strings.TrimPrefix(key, keyIndex), gitdata.IndexFiles(value)
		if slices.Equal(staged, []gitdata.File{ours[name]}) {
			continue
		}
		n, err := p.fileAfter(co, name)
		if err != nil {
			return way, err
		}
		isOwn := len(staged) == 1 && !isFolderEntry(gitdata.File{}, value) && !h.isAsCommitted(n, staged[0])
		way.dirty, way.partlyStaged = true, way.partlyStaged || isOwn
	}
	return way, nil
}

// fileAfter returns what this plan leaves at a path of a checkout.
func (p *planner) fileAfter(co *checkout, name string) (node, error) {
	path := fstree.Join(co.WorkTree, name)
	if m := p.moves[path]; m != nil && m.writes() {
		return m.to, nil
	}
	return p.host.observe(path, node{})
}

// indexAfter returns the entries that this plan leaves in a checkout's index.
func (p *planner) indexAfter(co *checkout) (gitdata.Facts, error) {
	if _, err := p.onHost(co.repo, keyIndex); err != nil {
		return nil, err
	}
	index := maps.Clone(p.hostIndex[co.GitDir])
	maps.Copy(index, p.setsByDir()[co.repo])
	maps.DeleteFunc(index, func(key, value string) bool { return !isIndexKey(key) || value == "" })
	return index, nil
}

// otherCheckoutOf returns the folder of a worktree other than co that has a landing's branch checked out, or "".
func (p *planner) otherCheckoutOf(l *landing, co *checkout) string {
	if l.fact == nil || co != nil && co.host.branch == l.fact.key() {
		return ""
	}
	common := l.repo.GitDir
	if p.hostRefs[common][keyHead] == "ref: "+l.fact.key() && !p.isBare(l.repo) {
		return filepath.Dir(p.stage.project.Host.Abs(common))
	}
	names, _ := p.host.names(common + "/worktrees")
	for _, name := range names {
		dir := p.host.gitDir(common + "/worktrees/" + name)
		refs, _, _ := gitdata.ReadRefs(dir, l.repo.format)
		if pointer, err := dir.ReadFile("gitdir"); err == nil && refs[keyHead] == "ref: "+l.fact.key() {
			return filepath.Dir(seenFrom(p.stage.project.Host.Abs(common+"/worktrees/"+name), strings.TrimSpace(string(pointer))))
		}
	}
	return ""
}

// usurpers lists, as shell words, what will be untracked where git expects something else.
// When git stashes, merges or backs out of a merge, it stops at those or destroys them.
func (p *planner) usurpers(co *checkout, index gitdata.Facts, ours map[string]gitdata.File, merging map[string][2]gitdata.File) (words []string) {
	names := slices.Concat(keysOf(ours), keysOf(merging))
	for key := range index {
		names = append(names, strings.TrimPrefix(key, keyIndex))
	}
	for _, name := range union(names, nil) {
		entry := index[keyIndex+name]
		if isFolderEntry(ours[name], entry) {
			continue
		}
		at, found := p.nearest(co, name)
		isTracked := ours[name].ID != "" || entry != ""
		arrives := merging[name][1].ID != "" && merging[name][1].Mode != gitdata.ModeGitlink
		if found.IsLeaf() && index[keyIndex+at] == "" || found.IsDir() && at == name && (isTracked || arrives && p.hasUntracked(co, index, name)) {
			words = append(words, shellWord(at))
		}
	}
	return words
}

// hasUntracked reports whether this plan leaves an untracked file in a folder of a checkout, at any depth.
func (p *planner) hasUntracked(co *checkout, index gitdata.Facts, dir string) bool {
	names, _ := p.host.names(fstree.Join(co.WorkTree, dir)) // git says so itself if it cannot read the folder
	return slices.ContainsFunc(names, func(name string) bool {
		name = fstree.Join(dir, name)
		at, found := p.nearest(co, name)
		return at == name && index[keyIndex+name] == "" && (!found.IsDir() || p.hasUntracked(co, index, name))
	})
}

// nearest returns what this plan leaves at a path of a checkout, or else at the closest path above it.
func (p *planner) nearest(co *checkout, name string) (string, node) {
	for at := name; at != ""; at = fstree.Parent(at) {
		path := fstree.Join(co.WorkTree, at)
		found, _ := manifest.Stat(p.host.root, path)
		if m := p.moves[path]; m != nil && m.writes() {
			found.Node = m.to
		}
		if found.Exists() {
			return at, found.Node
		}
	}
	return "", node{}
}

// isFolderEntry reports whether git expects a folder at a tracked path: a submodule, or a sparse folder.
func isFolderEntry(committed gitdata.File, entry string) bool {
	return slices.ContainsFunc(append(gitdata.IndexFiles(entry), committed), func(file gitdata.File) bool {
		return file.Mode == gitdata.ModeGitlink || file.Mode == gitdata.ModeTree
	})
}
