// Package preview builds a private copy of what the workspace would be after an apply, for verifiers to judge.
package preview

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/hold"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/treecopy"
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

// Build builds in dir what each tree would be once the plan was applied, with the
// files of commits that go to another branch merged in. It shares no file with the
// host or the stage. Hidden files are empty in it, and credentials have their stand-ins.
func Build(s *stage.Stage, plan *apply.Plan, dir string) ([]ViewTree, error) {
	p := plan.Planner
	defer p.Changeset.Close()
	trees, root, err := copyForest(s, s.Project.Host, dir, s.IsHidden)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	nodes, err := p.ConcealedIn(root)
	if err != nil {
		return nil, err
	}
	for _, m := range p.Moves {
		if m.Skip || m.OfGit {
			continue
		}
		if nodes[m.Path], err = p.ShownResult(m); err != nil {
			return nil, err
		}
	}
	if err := writeNodes(p.Changeset, root, nodes); err != nil {
		return nil, err
	}
	// With no lines for the reflogs, whose times would make each view differ.
	for r, facts := range p.Git.SetsByDir() {
		if err := setFacts(p.Changeset, root, r, facts); err != nil {
			return nil, err
		}
	}
	return trees, p.Git.WriteObjects(root)
}

func copyForest(s *stage.Stage, from fstree.Forest, dir string, blank func(string) bool) ([]ViewTree, *fstree.Root, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, nil, err
	}
	var trees []ViewTree
	to := from.CopyIn(dir)
	for i, source := range from.Dirs() {
		if err := treecopy.Folder(source, to.Dirs()[i], blank, s.ReportProgress); err != nil {
			return nil, nil, err
		}
		trees, blank = append(trees, ViewTree{Host: s.Project.Host.Dirs()[i], Dir: to.Dirs()[i]}), nil
	}
	root, err := to.Open(fstree.Write)
	return trees, root, err
}

// writeNodes puts nodes in a private tree, in place of whatever is there.
func writeNodes(w *stage.Changeset, root *fstree.Root, nodes map[string]stage.Node) error {
	paths := stage.KeysOf(nodes)
	slices.SortFunc(paths, fstree.Compare)
	for _, path := range paths {
		if err := writeNode(w, root, path, nodes[path]); err != nil {
			return fmt.Errorf("build the view of %s: %w", w.Of.Show(path), err)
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

func writeNode(w *stage.Changeset, root *fstree.Root, path string, n stage.Node) error {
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
	return manifest.Create(root, path, n, w.Store, true)
}

func setFacts(w *stage.Changeset, root *fstree.Root, r *stage.Repo, facts gitstate.Facts) error {
	edit, err := gitstate.Change(stage.DiskDir{Root: root, Dir: r.GitDir}, r.Format, facts, nil)
	if _, clash := errors.AsType[*gitstate.ClashError](err); clash { // the plan has that as a conflict
		return nil
	}
	nodes := map[string]stage.Node{}
	for _, name := range edit.Remove {
		nodes[fstree.Join(r.GitDir, name)] = stage.Node{}
	}
	for name, data := range edit.Write {
		if err == nil {
			nodes[fstree.Join(r.GitDir, name)], err = w.Put(data, 0o644)
		}
	}
	if err != nil {
		return err
	}
	return writeNodes(w, root, nodes)
}

// A tip is a branch or tag that gets new commits, or an index that has something of its own.
type tip struct {
	checkout       *stage.Repo
	branch, commit string
	staged         map[string]gitdata.File // on top of the commit
}

// files returns what a checkout of the tip has.
func (t tip) files(h *stage.History) (map[string]gitdata.File, error) {
	committed, err := h.FilesOf(t.commit)
	files := map[string]gitdata.File{}
	maps.Copy(files, committed)
	maps.Copy(files, t.staged)
	maps.DeleteFunc(files, func(_ string, file gitdata.File) bool { return file.ID == "" })
	return files, err
}

// stagedTip returns what the user's next commit would be, if the plan stages a version that is in no file.
func stagedTip(p *apply.Planner, co *apply.Checkout) (t tip, found bool) {
	t = tip{checkout: co.Repo, branch: "the index", commit: co.Host.Commit, staged: map[string]gitdata.File{}}
	if co.Together {
		t.commit = co.Run.Commit
	}
	unseen := diff.OnlyStaged(p.Changeset, co.Repo)
	for _, s := range p.Git.Sets {
		name, isEntry := strings.CutPrefix(s.Key, stage.KeyIndex)
		if entries := gitstate.IndexFiles(s.To); s.Repo == co.Repo && isEntry && len(entries) <= 1 {
			t.staged[name] = append(entries, gitdata.File{})[0]
			_, isUnseen := unseen[name]
			found = found || isUnseen
		}
	}
	return t, found && co.HasWorkTree
}

// tips lists what must be verified beside the files. It fails if it cannot tell whether a commit is new.
func tips(p *apply.Planner) (tips []tip, err error) {
	add := func(r *stage.Repo, key, id string) {
		own := p.CheckoutFor(r)
		isNamed := key == stage.KeyHead || strings.HasPrefix(key, stage.Branches) || strings.HasPrefix(key, "refs/tags/")
		if !own.HasWorkTree || !isNamed || !gitdata.IsID(id) {
			return
		}
		h := p.HistoryFor(r)
		commit, unread := h.Peel(id)
		unread = cmp.Or(unread, hold.FreshCommits(h).Err)
		if unread != nil {
			err = &stage.GitError{Repo: p.Of.Show(r.Common), Err: unread}
		}
		_, isNew := hold.FreshCommits(h).Held[commit]
		if isNew && !slices.ContainsFunc(tips, func(t tip) bool { return t.commit == commit && t.checkout == own }) {
			tips = append(tips, tip{checkout: own, branch: stage.ShortName(key), commit: commit})
		}
	}
	for _, s := range p.Git.SetsInOrder() {
		add(s.Repo, s.Key, s.To)
	}
	if p.Sel.Bundled {
		out := diff.HandoverOf(p.Changeset)
		for _, key := range stage.Union(stage.KeysOf(out.Tips), nil) {
			add(out.Repo, key, out.Tips[key])
		}
	}
	for _, co := range p.Git.Checkouts {
		if t, found := stagedTip(p, co); found {
			tips = append(tips, t)
		}
	}
	return tips, err
}

// BuildTips builds in dir a view for each branch that gets new commits whose files are not those of view.
func BuildTips(s *stage.Stage, plan *apply.Plan, view []ViewTree, dir string) (views []TipView, err error) {
	p := plan.Planner
	defer p.Changeset.Close()
	from := fstree.Forest{Main: view[0].Dir}
	if len(view) > 1 {
		from.Grafted = view[1].Dir
	}
	tips, err := tips(p)
	if err != nil {
		return nil, err
	}
	for i, t := range tips {
		nodes, err := tipDiffers(p, from, t)
		if err != nil {
			return nil, &stage.GitError{Repo: s.Show(t.checkout.GitDir), Err: err}
		} else if len(nodes) == 0 {
			continue
		} else if len(views) == maxTips {
			return nil, fmt.Errorf("the run has new commits on more than %d branches and tags, and each would have to be verified", maxTips)
		}
		trees, err := buildTip(p, from, fmt.Sprint(dir, "/", i), t, nodes)
		if err != nil {
			return nil, err
		}
		views = append(views, TipView{t.branch + p.InRepo(t.checkout), trees})
	}
	return views, nil
}

// tipDiffers returns what a view needs in order to have a commit's files. The user's untracked and ignored ones stay.
func tipDiffers(p *apply.Planner, view fstree.Forest, t tip) (map[string]stage.Node, error) {
	root, err := view.Open(fstree.Read)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	h, top := p.HistoryFor(t.checkout), t.checkout.WorkTree
	files, err := t.files(h)
	if err != nil {
		return nil, err
	}
	names := stage.KeysOf(files)
	for _, commit := range []string{p.BaseHead(t.checkout).Commit, p.Host.Head(t.checkout).Commit} {
		others, err := h.FilesOf(commit)
		if err != nil {
			return nil, err
		}
		names = append(names, stage.KeysOf(others)...)
	}
	for _, c := range stage.Below(p.Paths, top) {
		if c.Role == stage.RoleWork && c.Ignored == "" && c.New.IsLeaf() && c.Changed() && !isInNested(p, c.Path, t.checkout) {
			names = append(names, fstree.Below(c.Path, top))
		}
	}
	nodes := map[string]stage.Node{}
	for _, name := range stage.Union(names, nil) {
		path := fstree.Join(top, name)
		e, err := manifest.Stat(root, path)
		if err == nil && !p.Of.IsHidden(path) && files[name].Mode != gitdata.ModeGitlink {
			err = e.Read(root, p.Store)
			if err == nil && !h.IsAsCommitted(e.Node, files[name]) {
				nodes[path], err = h.NodeOf(files[name])
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return nodes, nil
}

func isInNested(p *apply.Planner, path string, outer *stage.Repo) bool {
	co := p.Git.CheckoutOf(path)
	return co != nil && co.Repo != outer || p.Git.NewWorktreeOf(path) != apply.NoWorktree
}

func buildTip(p *apply.Planner, view fstree.Forest, dir string, t tip, nodes map[string]stage.Node) ([]ViewTree, error) {
	trees, root, err := copyForest(p.Of, view, dir, nil)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	h := p.HistoryFor(t.checkout)
	facts, err := gitstate.ReadIndex(stage.DiskDir{Root: root, Dir: t.checkout.GitDir}, t.checkout.Format)
	if err != nil {
		return nil, err
	}
	files, err := t.files(h)
	if err != nil {
		return nil, err
	}
	wanted := gitstate.Facts{}
	if t.commit != "" {
		wanted[stage.KeyHead] = t.commit
	}
	for key := range facts {
		wanted[key] = ""
	}
	for name, file := range files {
		wanted[stage.KeyIndex+name] = gitstate.IndexValue(file)
	}
	needed, err := h.Closure(stage.Ids([]string{t.commit}), nil, stage.TipsOf(h.HostRefs))
	if err == nil {
		err = h.WriteObjects(needed, p.Of.Dir, func(name string, content io.Reader, _ int64) error {
			return apply.WriteObject(root, t.checkout.Common+"/objects/"+name, content)
		})
	}
	return trees, errors.Join(err, writeNodes(p.Changeset, root, nodes), setFacts(p.Changeset, root, t.checkout, wanted))
}
