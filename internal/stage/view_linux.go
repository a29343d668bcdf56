package stage

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// A ViewTree is a copy, in Dir, of what Host would be after an apply.
type ViewTree struct{ Host, Dir string }

// A TipView is the workspace as it would be with a branch checked out.
type TipView struct {
	Branch string
	Trees  []ViewTree
}

// maxTips bounds the branches that one apply has judged, as each costs a copy and a run of every verifier.
const maxTips = 16

// View builds in dir what each tree would be once the plan was applied, with the
// files of commits that go to another branch merged in. It shares no file with the
// host or the stage. Hidden files are empty in it, and credentials have their stand-ins.
func (s *Stage) View(plan *Plan, dir string) ([]ViewTree, error) {
	p := plan.planner
	defer p.work.close()
	trees, root, err := s.copyForest(s.project.Host, dir, s.isHidden)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	nodes, err := p.concealedIn(root)
	if err != nil {
		return nil, err
	}
	for _, m := range p.moves {
		if m.skip || m.ofGit {
			continue
		}
		if nodes[m.path], err = p.shownResult(m); err != nil {
			return nil, err
		}
	}
	if err := p.writeNodes(root, nodes); err != nil {
		return nil, err
	}
	// With no lines for the reflogs, whose times would make each view differ.
	for r, facts := range p.setsByDir() {
		if err := p.setFacts(root, r, facts); err != nil {
			return nil, err
		}
	}
	return trees, p.writeObjects(root)
}

func (s *Stage) copyForest(from fstree.Forest, dir string, blank func(string) bool) ([]ViewTree, *fstree.Root, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, nil, err
	}
	var trees []ViewTree
	to := from.CopyIn(dir)
	for i, source := range from.Dirs() {
		if err := copyFolder(source, to.Dirs()[i], blank, s.progress); err != nil {
			return nil, nil, err
		}
		trees, blank = append(trees, ViewTree{Host: s.project.Host.Dirs()[i], Dir: to.Dirs()[i]}), nil
	}
	root, err := to.Open(fstree.Write)
	return trees, root, err
}

// writeNodes puts nodes in a private tree, in place of whatever is there.
func (w *work) writeNodes(root *fstree.Root, nodes map[string]node) error {
	paths := keysOf(nodes)
	slices.SortFunc(paths, fstree.Compare)
	for _, path := range paths {
		if err := w.writeNode(root, path, nodes[path]); err != nil {
			return fmt.Errorf("build the view of %s: %w", w.stage.show(path), err)
		}
	}
	root.Leave()
	for _, path := range slices.Backward(paths) { // last, since a folder may be read-only
		if n := nodes[path]; n.IsDir() {
			if err := root.Chmod(path, n.Mode); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *work) writeNode(root *fstree.Root, path string, n node) error {
	there, err := manifest.Stat(root, path)
	if err != nil || there.IsDir() && n.IsDir() {
		return err
	}
	if err := root.RemoveAll(path); err != nil || !n.Exists() {
		return err
	}
	for dir := fstree.Parent(path); dir != ""; dir = fstree.Parent(dir) { // the user may have put a file in a folder's place
		if above, _ := manifest.Stat(root, dir); above.IsDir() {
			break
		} else if err := root.RemoveAll(dir); err != nil {
			return err
		}
	}
	if err := root.MkdirAll(fstree.Parent(path), 0o755); err != nil {
		return err
	} else if n.IsDir() {
		return root.Mkdir(path)
	}
	return manifest.Create(root, path, n, w.store, true)
}

func (w *work) setFacts(root *fstree.Root, r *repo, facts gitdata.Facts) error {
	edit, err := gitdata.Change(diskDir{root, r.GitDir}, r.format, facts, nil)
	if _, clash := errors.AsType[*gitdata.ClashError](err); clash { // the plan has that as a conflict
		return nil
	}
	nodes := map[string]node{}
	for _, name := range edit.Remove {
		nodes[fstree.Join(r.GitDir, name)] = node{}
	}
	for name, data := range edit.Write {
		if err == nil {
			nodes[fstree.Join(r.GitDir, name)], err = w.put(data, 0o644)
		}
	}
	if err != nil {
		return err
	}
	return w.writeNodes(root, nodes)
}

// A tip is a branch or tag that gets new commits, or an index that has something of its own.
type tip struct {
	checkout       *repo
	branch, commit string
	staged         map[string]gitdata.File // on top of the commit
}

// files returns what a checkout of the tip has.
func (t tip) files(h *history) (map[string]gitdata.File, error) {
	committed, err := h.filesOf(t.commit)
	files := map[string]gitdata.File{}
	maps.Copy(files, committed)
	maps.Copy(files, t.staged)
	maps.DeleteFunc(files, func(_ string, file gitdata.File) bool { return file.ID == "" })
	return files, err
}

// stagedTip returns what the user's next commit would be, if the plan stages a version that is in no file.
func (p *planner) stagedTip(co *checkout) (t tip, found bool) {
	t = tip{checkout: co.repo, branch: "the index", commit: co.host.commit, staged: map[string]gitdata.File{}}
	if co.together {
		t.commit = co.run.commit
	}
	unseen := p.onlyStaged(co.repo)
	for _, s := range p.sets {
		name, isEntry := strings.CutPrefix(s.key, keyIndex)
		if entries := gitdata.IndexFiles(s.to); s.repo == co.repo && isEntry && len(entries) <= 1 {
			t.staged[name] = append(entries, gitdata.File{})[0]
			_, isUnseen := unseen[name]
			found = found || isUnseen
		}
	}
	return t, found && co.HasWorkTree
}

// tips lists what must be verified beside the files. It fails if it cannot tell whether a commit is new.
func (p *planner) tips() (tips []tip, err error) {
	add := func(r *repo, key, id string) {
		own := p.checkoutFor(r)
		isNamed := key == keyHead || strings.HasPrefix(key, branches) || strings.HasPrefix(key, "refs/tags/")
		if !own.HasWorkTree || !isNamed || !gitdata.IsID(id) {
			return
		}
		h := p.historyFor(r)
		commit, unread := h.Peel(id)
		unread = cmp.Or(unread, h.freshCommits().err)
		if unread != nil {
			err = &GitError{p.stage.show(r.Common), unread}
		}
		_, isNew := h.freshCommits().held[commit]
		if isNew && !slices.ContainsFunc(tips, func(t tip) bool { return t.commit == commit && t.checkout == own }) {
			tips = append(tips, tip{checkout: own, branch: shortName(key), commit: commit})
		}
	}
	for _, s := range p.setsInOrder() {
		add(s.repo, s.key, s.to)
	}
	if p.sel.Bundled {
		out := p.handover()
		for _, key := range union(keysOf(out.tips), nil) {
			add(out.repo, key, out.tips[key])
		}
	}
	for _, co := range p.checkouts {
		if t, found := p.stagedTip(co); found {
			tips = append(tips, t)
		}
	}
	return tips, err
}

// TipViews builds in dir a view for each branch that gets new commits whose files are not those of view.
func (s *Stage) TipViews(plan *Plan, view []ViewTree, dir string) (views []TipView, err error) {
	p := plan.planner
	defer p.work.close()
	from := fstree.Forest{Main: view[0].Dir}
	if len(view) > 1 {
		from.Grafted = view[1].Dir
	}
	tips, err := p.tips()
	if err != nil {
		return nil, err
	}
	for i, t := range tips {
		nodes, err := p.tipDiffers(from, t)
		if err != nil {
			return nil, &GitError{s.show(t.checkout.GitDir), err}
		} else if len(nodes) == 0 {
			continue
		} else if len(views) == maxTips {
			return nil, fmt.Errorf("the run has new commits on more than %d branches and tags, and each would have to be verified", maxTips)
		}
		trees, err := p.buildTip(from, fmt.Sprint(dir, "/", i), t, nodes)
		if err != nil {
			return nil, err
		}
		views = append(views, TipView{t.branch + p.inRepo(t.checkout), trees})
	}
	return views, nil
}

// tipDiffers returns what a view needs in order to have a commit's files. The user's untracked and ignored ones stay.
func (p *planner) tipDiffers(view fstree.Forest, t tip) (map[string]node, error) {
	root, err := view.Open(fstree.Read)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	h, top := p.historyFor(t.checkout), t.checkout.WorkTree
	files, err := t.files(h)
	if err != nil {
		return nil, err
	}
	names := keysOf(files)
	for _, commit := range []string{p.baseHead(t.checkout).commit, p.headOnHost(t.checkout).commit} {
		others, err := h.filesOf(commit)
		if err != nil {
			return nil, err
		}
		names = append(names, keysOf(others)...)
	}
	for _, c := range below(p.changes, top) {
		if c.role == roleWork && c.ignored == "" && c.new.IsLeaf() && c.changed() && !p.isInNested(c.path, t.checkout) {
			names = append(names, fstree.Below(c.path, top))
		}
	}
	nodes := map[string]node{}
	for _, name := range union(names, nil) {
		path := fstree.Join(top, name)
		e, err := manifest.Stat(root, path)
		if err == nil && !p.stage.isHidden(path) && files[name].Mode != gitdata.ModeGitlink {
			err = e.Read(root, p.store)
			if err == nil && !h.isAsCommitted(e.Node, files[name]) {
				nodes[path], err = h.nodeOf(files[name])
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return nodes, nil
}

func (p *planner) isInNested(path string, outer *repo) bool {
	co := p.checkoutOf(path)
	return co != nil && co.repo != outer || p.newWorktreeOf(path) != noWorktree
}

func (p *planner) buildTip(view fstree.Forest, dir string, t tip, nodes map[string]node) ([]ViewTree, error) {
	trees, root, err := p.stage.copyForest(view, dir, nil)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	h := p.historyFor(t.checkout)
	facts, err := gitdata.ReadIndex(diskDir{root, t.checkout.GitDir}, t.checkout.format)
	if err != nil {
		return nil, err
	}
	files, err := t.files(h)
	if err != nil {
		return nil, err
	}
	wanted := gitdata.Facts{}
	if t.commit != "" {
		wanted[keyHead] = t.commit
	}
	for key := range facts {
		wanted[key] = ""
	}
	for name, file := range files {
		wanted[keyIndex+name] = gitdata.IndexValue(file)
	}
	needed, err := h.Closure(ids([]string{t.commit}), nil, tipsOf(h.hostRefs))
	if err == nil {
		err = h.WriteObjects(needed, p.stage.dir, func(name string, content io.Reader, _ int64) error {
			return writeObject(root, t.checkout.Common+"/objects/"+name, content)
		})
	}
	return trees, errors.Join(err, p.writeNodes(root, nodes), p.setFacts(root, t.checkout, wanted))
}
