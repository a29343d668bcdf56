package hold

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
)

// maxHeldPaths bounds the held paths listed for one commit.
const maxHeldPaths = 1000

// workTrees lists the folders in which a commit of a repository could be checked out.
func workTrees(w *stage.Changeset, common string) (dirs []string) {
	for _, r := range w.ReposByDir {
		if r != nil && r.Common == common && r.HasWorkTree {
			dirs = append(dirs, r.WorkTree)
		}
	}
	if len(dirs) == 0 {
		return []string{common}
	}
	return stage.Union(dirs, nil)
}

// HeldIn says why a path of a commit or an index would be held in any of these folders.
func HeldIn(w *stage.Changeset, workTrees []string, name string, link bool) (why string) {
	for _, dir := range workTrees {
		why = cmp.Or(why, w.Rules.Reason(fstree.Join(dir, name), link))
	}
	return why
}

// FreshCommits reads the commits that the run's refs and HEADs lead to.
func FreshCommits(h *stage.History) *stage.FreshCommits {
	if h.Fresh != nil {
		return h.Fresh
	}
	w := h.Work
	h.Fresh = &stage.FreshCommits{Held: map[string][]string{}, Touched: map[string]bool{}}
	var tips []string
	for _, f := range w.GitFacts {
		if f.Repo != nil && f.Repo.Common == h.Repo.GitDir && f.Differs() {
			tips = append(tips, stage.TipOf(f.Key(), f.New.Target))
		}
	}
	for dir, r := range w.ReposByDir {
		if r != nil && r.GitDir == dir && r.Common == h.Repo.GitDir && r.HasWorkTree {
			tips = append(tips, w.RunHead(r).Commit)
		}
	}
	commits, err := h.Commits(stage.Ids(tips), h.Accepted)
	workTrees := workTrees(w, h.Repo.GitDir)
	for _, commit := range slices.Backward(commits) {
		var files map[string]gitdata.File
		files, err = h.Introduced(commit)
		if err != nil {
			break
		}
		var held []string
		for _, parent := range commit.Parents {
			held = append(held, h.Fresh.Held[parent]...)
		}
		withHooks := hooksSetBy(h, commit, files)
		for name, file := range files {
			if HeldIn(w, workTrees, name, file.Mode == gitdata.ModeLink) != "" || slices.Contains(withHooks, name) {
				held, h.Fresh.Touched[name] = append(held, name), true
			}
		}
		held = stage.Union(held, nil)
		h.Fresh.Held[commit.ID] = held[:min(len(held), maxHeldPaths)]
	}
	h.Fresh.Err = err
	return h.Fresh
}

// HeldBy returns the held paths that new commits at or before an object change.
func HeldBy(h *stage.History, id string) []string {
	if !gitdata.IsID(id) {
		return nil
	}
	commit, _ := h.Peel(id) // if that fails, so has reading the commits
	return FreshCommits(h).Held[commit]
}

// judgeGit holds the facts that would lose commits or bring held files, and
// releases the files that merely arrive with commits that the user had.
func judgeGit(w *stage.Changeset) {
	for _, f := range w.GitFacts {
		if f.Repo != nil && f.Differs() {
			f.Held = whyFactIsHeld(w, f)
		}
	}
	for _, r := range w.Known {
		if slices.ContainsFunc(w.GitFacts, func(f *stage.Entry) bool { return f.Repo != nil && f.Repo.Common == r.Common && f.Differs() }) {
			holdOrphaning(w, r)
			judgeCheckout(w, r)
		}
	}
	for _, r := range OtherRepos(w) {
		judgeOther(w, r)
	}
}

func whyFactIsHeld(w *stage.Changeset, f *stage.Entry) string {
	key, value, r := f.Key(), f.New.Target, f.Repo
	for _, name := range [...]string{"shallow", "objects/info/alternates"} {
		if needed := w.ByPath[fstree.Join(r.Common, name)]; needed != nil && needed.Held != "" && needed.Differs() {
			return "it relies on " + name + ", which is held"
		}
	}
	switch {
	case strings.HasPrefix(key, stage.KeyIndex) || key == stage.KeyHead || stage.IsProgressKey(key):
		return "" // judged with their checkout
	case strings.HasPrefix(strings.ToLower(key), "refs/replace/"):
		return "it makes git show one object in place of another"
	case strings.HasPrefix(value, "ref: ") && (!strings.HasPrefix(key, "refs/remotes/") || !strings.HasPrefix(value, "ref: refs/remotes/")):
		return "it makes one ref stand for another"
	case strings.HasPrefix(key, stage.Branches) || value == "":
		return "" // a branch with held files lands under another name
	}
	if held := HeldBy(w.HistoryFor(r), stage.TipOf(key, value)); len(held) > 0 {
		return "its new commits change the held file " + held[0]
	}
	return ""
}

// holdOrphaning holds each deletion of a ref or stash, move of a tag and setting back of a branch that leaves commits,
// or an annotated tag, on no ref.
func holdOrphaning(w *stage.Changeset, r *stage.Repo) {
	var going []*stage.Entry
	for _, f := range w.FactsOf(r) {
		key := f.Key()
		if f.Differs() && f.Held == "" && stage.TipOf(key, f.Base.Target) != "" && key != stage.KeyHead && !stage.IsProgressKey(key) &&
			(!f.New.Exists() || strings.HasPrefix(key, "refs/tags/") || isSetBack(w, f)) {
			going = append(going, f)
		}
	}
	if len(going) == 0 {
		return
	}
	h := w.HistoryFor(r)
	after := maps.Clone(h.HostRefs)
	if len(after) == 0 {
		after = maps.Clone(w.StartRefs(r))
	}
	for _, f := range w.FactsOf(r) {
		if f.Differs() && f.Held == "" && !strings.HasPrefix(f.Key(), stage.KeyIndex) {
			after[f.Key()] = f.New.Target
		}
	}
	kept := stage.TipsOf(after)
	for _, f := range going {
		id := stage.TipOf(f.Key(), f.Base.Target)
		lost, err := h.Commits([]string{id}, kept)
		commit, _ := h.Peel(id) // if that fails, so has Commits
		switch {
		case err == nil && len(lost) == 0:
			if commit != id && !slices.Contains(kept, id) {
				f.Held = "it drops an annotated tag, with its message"
			}
		case strings.HasPrefix(f.Key(), stage.KeyStash):
			f.Held = "it drops an entry of your stash"
		case err != nil:
			f.Held = "it may leave commits on no branch or tag"
		default:
			f.Held = fmt.Sprintf("it leaves %s on no branch or tag", safetext.Count(len(lost), "commit"))
		}
	}
}

// isSetBack reports whether a branch moves to a commit that the user already had, with no files to show it.
// An amend or a rebase makes new commits, and a reset of what the run has checked out shows in the diff.
func isSetBack(w *stage.Changeset, f *stage.Entry) bool {
	isCheckedOut := func(r *stage.Repo) bool {
		return r.Common == f.Repo.Common && w.Head(r, stage.RunValue).Branch == f.Key()
	}
	_, isNew := FreshCommits(w.HistoryFor(f.Repo)).Held[f.New.Target]
	return strings.HasPrefix(f.Key(), stage.Branches) && !isNew && !slices.ContainsFunc(w.Known, isCheckedOut)
}

// judgeCheckout deals with the held paths in one index and work tree.
func judgeCheckout(w *stage.Changeset, r *stage.Repo) {
	h, from, to := w.HistoryFor(r), w.BaseHead(r), w.Head(r, stage.RunValue)
	workTrees := workTrees(w, r.Common)
	isCommitted := func(name, value string) bool {
		files, err := h.FilesOf(to.Commit)
		return err == nil && (value == "" && files[name].ID == "" || files[name].ID != "" && value == gitstate.IndexValue(files[name]))
	}
	for _, f := range w.FactsOf(r) {
		name, isEntry := strings.CutPrefix(f.Key(), stage.KeyIndex)
		if !isEntry || !f.Differs() || f.Held != "" {
			continue
		}
		why, link := whyStagedHooksHold(h, name, f), gitstate.IndexHasLink(f.New.Target)
		if link || len(workTrees) > 1 || !isFreeFile(w, fstree.Join(workTrees[0], name)) {
			why = cmp.Or(HeldIn(w, workTrees, name, link), why)
		}
		if why != "" && !isCommitted(name, f.New.Target) {
			f.Held = why
		}
	}
	if r.HasWorkTree && from.Commit != to.Commit {
		excuse(w, r, from.Commit, to.Commit)
	}
	if why := WhyUnfinished(w, r); why != "" {
		holdCheckout(w, r, from.Commit, to.Commit, why)
	}
}

// isFreeFile reports whether a file's change at a path has been judged, and no rule holds it.
func isFreeFile(w *stage.Changeset, path string) bool {
	c := w.ByPath[path]
	return c != nil && c.Role == stage.RoleWork && c.Held == "" && c.Excused == "" && (c.Base.IsLeaf() || c.New.IsLeaf())
}

// excuse releases the held files that are as the user's own commits have them.
func excuse(w *stage.Changeset, r *stage.Repo, from, to string) {
	h := w.HistoryFor(r)
	var changed map[string][2]gitdata.File
	var released []*stage.Entry
	for _, c := range stage.Below(w.Paths, r.WorkTree) {
		if c.Role != stage.RoleWork || c.Held == "" || (c.Ignored != "" || c.OnlyCopy) && r.Known || !c.Differs() {
			continue
		}
		if changed == nil {
			changed, _ = h.Changed(from, to)
			if changed == nil || FreshCommits(h).Err != nil {
				return
			}
		}
		name := fstree.Below(c.Path, r.WorkTree)
		sides, inCommits := changed[name]
		isFolder := !c.Base.IsLeaf() && !c.New.IsLeaf() && (!c.Base.Exists() || !c.New.Exists())
		if isFolder || inCommits && !FreshCommits(h).Touched[name] && h.IsAsCommitted(c.New, sides[1]) && !w.Of.IsHidden(c.Path) {
			released = append(released, c)
		}
	}
	for _, c := range slices.Backward(released) {
		// A folder is only as free as something in it.
		if c.Base.IsLeaf() || c.New.IsLeaf() || slices.ContainsFunc(stage.Below(w.Paths, c.Path), func(in *stage.Entry) bool { return in.Excused != "" }) {
			c.Held, c.Excused = "", c.Held
		}
	}
}

// WhyUnfinished says what git operation the run left half done in a repository, or returns "".
func WhyUnfinished(w *stage.Changeset, r *stage.Repo) string {
	for _, c := range stage.Below(w.Paths, r.GitDir) {
		if c.Repo == r && c.Role == stage.RoleProgress && c.Differs() && c.Held != "" {
			return "it belongs to an unfinished rebase or bisection"
		}
	}
	return ""
}

// holdCheckout holds HEAD, the index and the files that go with them, which would make no sense without a held part of git's state.
func holdCheckout(w *stage.Changeset, r *stage.Repo, from, to, why string) {
	changed, _ := w.HistoryFor(r).Changed(from, to)
	paths := slices.Collect(maps.Keys(changed))
	for _, f := range w.FactsOf(r) {
		name, isEntry := strings.CutPrefix(f.Key(), stage.KeyIndex)
		if f.Differs() && (isEntry || f.Key() == stage.KeyHead || stage.IsProgressKey(f.Key())) {
			f.Held, paths = why, append(paths, name)
		}
	}
	for _, name := range paths {
		if c := w.ByPath[fstree.Join(r.WorkTree, name)]; c != nil && c.Role == stage.RoleWork && r.HasWorkTree {
			c.Held, c.Excused = cmp.Or(c.Held, why), ""
		}
	}
	for _, c := range stage.Below(w.Paths, r.GitDir) {
		if c.Repo == r && c.Role == stage.RoleProgress {
			c.Held = cmp.Or(c.Held, why)
		}
	}
}
