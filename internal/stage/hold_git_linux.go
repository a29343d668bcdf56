package stage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// maxHeldPaths bounds the held paths listed for one commit.
const maxHeldPaths = 1000

// workTrees lists the folders in which a commit of a repository could be checked out.
func (w *work) workTrees(common string) (dirs []string) {
	for _, r := range w.repos {
		if r != nil && r.Common == common && r.HasWorkTree {
			dirs = append(dirs, r.WorkTree)
		}
	}
	if len(dirs) == 0 {
		return []string{common}
	}
	return union(dirs, nil)
}

// heldIn says why a path of a commit or an index would be held in any of these folders.
func (w *work) heldIn(workTrees []string, name string, link bool) (why string) {
	for _, dir := range workTrees {
		why = cmp.Or(why, w.rules.Reason(fstree.Join(dir, name), link))
	}
	return why
}

// freshCommits reads the commits that the run's refs and HEADs lead to.
func (h *history) freshCommits() *freshCommits {
	if h.fresh != nil {
		return h.fresh
	}
	w := h.work
	h.fresh = &freshCommits{held: map[string][]string{}, touched: map[string]bool{}}
	var tips []string
	for _, f := range w.facts {
		if f.repo != nil && f.repo.Common == h.repo.GitDir && f.differs() {
			tips = append(tips, tipOf(f.key(), f.new.Target))
		}
	}
	for dir, r := range w.repos {
		if r != nil && r.GitDir == dir && r.Common == h.repo.GitDir && r.HasWorkTree {
			tips = append(tips, w.runHead(r).commit)
		}
	}
	commits, err := h.Commits(ids(tips), h.accepted)
	workTrees := w.workTrees(h.repo.GitDir)
	for _, commit := range slices.Backward(commits) {
		var files map[string]gitdata.File
		files, err = h.Introduced(commit)
		if err != nil {
			break
		}
		var held []string
		for _, parent := range commit.Parents {
			held = append(held, h.fresh.held[parent]...)
		}
		withHooks := h.hooksSetBy(commit, files)
		for name, file := range files {
			if w.heldIn(workTrees, name, file.Mode == gitdata.ModeLink) != "" || slices.Contains(withHooks, name) {
				held, h.fresh.touched[name] = append(held, name), true
			}
		}
		held = union(held, nil)
		h.fresh.held[commit.ID] = held[:min(len(held), maxHeldPaths)]
	}
	h.fresh.err = err
	return h.fresh
}

// heldBy returns the held paths that new commits at or before an object change.
func (h *history) heldBy(id string) []string {
	if !gitdata.IsID(id) {
		return nil
	}
	commit, _ := h.Peel(id) // if that fails, so has reading the commits
	return h.freshCommits().held[commit]
}

// judgeGit holds the facts that would lose commits or bring held files, and
// releases the files that merely arrive with commits that the user had.
func (w *work) judgeGit() {
	for _, f := range w.facts {
		if f.repo != nil && f.differs() {
			f.held = w.whyFactIsHeld(f)
		}
	}
	for _, r := range w.known {
		if slices.ContainsFunc(w.facts, func(f *change) bool { return f.repo != nil && f.repo.Common == r.Common && f.differs() }) {
			w.holdOrphaning(r)
			w.judgeCheckout(r)
		}
	}
	for _, r := range w.otherRepos() {
		w.judgeOther(r)
	}
}

func (w *work) whyFactIsHeld(f *change) string {
	key, value, r := f.key(), f.new.Target, f.repo
	for _, name := range [...]string{"shallow", "objects/info/alternates"} {
		if needed := w.byPath[fstree.Join(r.Common, name)]; needed != nil && needed.held != "" && needed.differs() {
			return "it relies on " + name + ", which is held"
		}
	}
	switch {
	case strings.HasPrefix(key, keyIndex) || key == keyHead || isProgressKey(key):
		return "" // judged with their checkout
	case strings.HasPrefix(strings.ToLower(key), "refs/replace/"):
		return "it makes git show one object in place of another"
	case strings.HasPrefix(value, "ref: ") && (!strings.HasPrefix(key, "refs/remotes/") || !strings.HasPrefix(value, "ref: refs/remotes/")):
		return "it makes one ref stand for another"
	case strings.HasPrefix(key, branches) || value == "":
		return "" // a branch with held files lands under another name
	}
	if held := w.historyFor(r).heldBy(tipOf(key, value)); len(held) > 0 {
		return "its new commits change the held file " + held[0]
	}
	return ""
}

// holdOrphaning holds each deletion of a ref or stash, move of a tag and setting back of a branch that leaves commits,
// or an annotated tag, on no ref.
func (w *work) holdOrphaning(r *repo) {
	var going []*change
	for _, f := range w.factsOf(r) {
		key := f.key()
		if f.differs() && f.held == "" && tipOf(key, f.base.Target) != "" && key != keyHead && !isProgressKey(key) &&
			(!f.new.Exists() || strings.HasPrefix(key, "refs/tags/") || w.isSetBack(f)) {
			going = append(going, f)
		}
	}
	if len(going) == 0 {
		return
	}
	h := w.historyFor(r)
	after := maps.Clone(h.hostRefs)
	if len(after) == 0 {
		after = maps.Clone(w.startRefs(r))
	}
	for _, f := range w.factsOf(r) {
		if f.differs() && f.held == "" && !strings.HasPrefix(f.key(), keyIndex) {
			after[f.key()] = f.new.Target
		}
	}
	kept := tipsOf(after)
	for _, f := range going {
		id := tipOf(f.key(), f.base.Target)
		lost, err := h.Commits([]string{id}, kept)
		commit, _ := h.Peel(id) // if that fails, so has Commits
		switch {
		case err == nil && len(lost) == 0:
			if commit != id && !slices.Contains(kept, id) {
				f.held = "it drops an annotated tag, with its message"
			}
		case strings.HasPrefix(f.key(), keyStash):
			f.held = "it drops an entry of your stash"
		case err != nil:
			f.held = "it may leave commits on no branch or tag"
		default:
			f.held = fmt.Sprintf("it leaves %s on no branch or tag", count(len(lost), "commit"))
		}
	}
}

// isSetBack reports whether a branch moves to a commit that the user already had, with no files to show it.
// An amend or a rebase makes new commits, and a reset of what the run has checked out shows in the diff.
func (w *work) isSetBack(f *change) bool {
	isCheckedOut := func(r *repo) bool { return r.Common == f.repo.Common && w.head(r, runValue).branch == f.key() }
	_, isNew := w.historyFor(f.repo).freshCommits().held[f.new.Target]
	return strings.HasPrefix(f.key(), branches) && !isNew && !slices.ContainsFunc(w.known, isCheckedOut)
}

// judgeCheckout deals with the held paths in one index and work tree.
func (w *work) judgeCheckout(r *repo) {
	h, from, to := w.historyFor(r), w.baseHead(r), w.head(r, runValue)
	workTrees := w.workTrees(r.Common)
	isCommitted := func(name, value string) bool {
		files, err := h.filesOf(to.commit)
		return err == nil && (value == "" && files[name].ID == "" || files[name].ID != "" && value == gitdata.IndexValue(files[name]))
	}
	for _, f := range w.factsOf(r) {
		name, isEntry := strings.CutPrefix(f.key(), keyIndex)
		if !isEntry || !f.differs() || f.held != "" {
			continue
		}
		why, link := h.whyStagedHooksHold(name, f), gitdata.IndexHasLink(f.new.Target)
		if link || len(workTrees) > 1 || !w.isFreeFile(fstree.Join(workTrees[0], name)) {
			why = cmp.Or(w.heldIn(workTrees, name, link), why)
		}
		if why != "" && !isCommitted(name, f.new.Target) {
			f.held = why
		}
	}
	if r.HasWorkTree && from.commit != to.commit {
		w.excuse(r, from.commit, to.commit)
	}
	if why := w.whyUnfinished(r); why != "" {
		w.holdCheckout(r, from.commit, to.commit, why)
	}
}

// isFreeFile reports whether a file's change at a path has been judged, and no rule holds it.
func (w *work) isFreeFile(path string) bool {
	c := w.byPath[path]
	return c != nil && c.role == roleWork && c.held == "" && c.excused == "" && (c.base.IsLeaf() || c.new.IsLeaf())
}

// excuse releases the held files that are as the user's own commits have them.
func (w *work) excuse(r *repo, from, to string) {
	h := w.historyFor(r)
	var changed map[string][2]gitdata.File
	var released []*change
	for _, c := range below(w.changes, r.WorkTree) {
		if c.role != roleWork || c.held == "" || (c.ignored != "" || c.onlyCopy) && r.known || !c.differs() {
			continue
		}
		if changed == nil {
			changed, _ = h.Changed(from, to)
			if changed == nil || h.freshCommits().err != nil {
				return
			}
		}
		name := fstree.Below(c.path, r.WorkTree)
		sides, inCommits := changed[name]
		isFolder := !c.base.IsLeaf() && !c.new.IsLeaf() && (!c.base.Exists() || !c.new.Exists())
		if isFolder || inCommits && !h.freshCommits().touched[name] && h.isAsCommitted(c.new, sides[1]) && !w.stage.isHidden(c.path) {
			released = append(released, c)
		}
	}
	for _, c := range slices.Backward(released) {
		// A folder is only as free as something in it.
		if c.base.IsLeaf() || c.new.IsLeaf() || slices.ContainsFunc(below(w.changes, c.path), func(in *change) bool { return in.excused != "" }) {
			c.held, c.excused = "", c.held
		}
	}
}

func (w *work) whyUnfinished(r *repo) string {
	for _, c := range below(w.changes, r.GitDir) {
		if c.repo == r && c.role == roleProgress && c.differs() && c.held != "" {
			return "it belongs to an unfinished rebase or bisection"
		}
	}
	return ""
}

// holdCheckout holds HEAD, the index and the files that go with them, which would make no sense without a held part of git's state.
func (w *work) holdCheckout(r *repo, from, to, why string) {
	changed, _ := w.historyFor(r).Changed(from, to)
	paths := slices.Collect(maps.Keys(changed))
	for _, f := range w.factsOf(r) {
		name, isEntry := strings.CutPrefix(f.key(), keyIndex)
		if f.differs() && (isEntry || f.key() == keyHead || isProgressKey(f.key())) {
			f.held, paths = why, append(paths, name)
		}
	}
	for _, name := range paths {
		if c := w.byPath[fstree.Join(r.WorkTree, name)]; c != nil && c.role == roleWork && r.HasWorkTree {
			c.held, c.excused = cmp.Or(c.held, why), ""
		}
	}
	for _, c := range below(w.changes, r.GitDir) {
		if c.repo == r && c.role == roleProgress {
			c.held = cmp.Or(c.held, why)
		}
	}
}
