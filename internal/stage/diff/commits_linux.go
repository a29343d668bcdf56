package diff

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
)

// commented puts "# " before each line, so that git apply passes over it.
type commented struct {
	out     *bufio.Writer
	midLine bool
}

func (c *commented) Write(data []byte) (int, error) {
	for line := range bytes.Lines(data) {
		if !c.midLine {
			_, _ = c.out.WriteString("# ") // a failure shows at Flush
		}
		_, _ = c.out.Write(line)
		c.midLine = line[len(line)-1] != '\n'
	}
	return len(data), nil
}

// writeCommits describes each ref that moves, and shows what its commits or the
// index would bring that the patch of the files does not.
func (p patcher) writeCommits(to io.Writer, picked map[*stage.Entry]bool, paths []string) error {
	out := &commented{out: bufio.NewWriter(to)}
	waits := slices.ContainsFunc(p.GitFacts, (*stage.Entry).Pending)
	shown := map[string]bool{}
	for _, f := range p.GitFacts {
		key := f.Key()
		if !picked[f] || !f.Changed() || f.Secret != "" || stage.IsIndexKey(key) || stage.IsProgressKey(key) || waits && !f.Differs() {
			continue
		}
		from, to := f.Sides()
		u := apply.DescribeRef(p.Changeset, f.Repo, key, from.Target, to.Target)
		u.Waits, u.Landed = f.Held, f.Differs() && !f.Pending()
		p.writeRef(out, f.Repo, u)
		if u.Gained > 0 && !shown[u.New] && !strings.HasPrefix(key, "refs/remotes/") {
			shown[u.New] = true
			p.writeTip(out, f.Repo, u)
		}
	}
	for _, r := range p.Known {
		if len(paths) == 0 && r.HasWorkTree {
			p.writeIndex(out, r)
		}
	}
	return out.out.Flush()
}

// Summary says in a few words what becomes of the ref.
func Summary(u stage.RefUpdate) string {
	short := func(value string) string {
		if name, symbolic := strings.CutPrefix(value, "ref: "); symbolic {
			return name
		}
		return value[:min(len(value), 10)]
	}
	name := u.Name
	if u.Repo != ".git" {
		name += " in " + u.Repo
	}
	switch {
	case u.Landed:
		return fmt.Sprintf("the run's %s is at %s, and yours was left where it is", name, short(u.New))
	case u.Name == "refs/stash" && u.Old == "":
		return fmt.Sprintf("%s gains the entry %s", name, short(u.New))
	case u.Name == "refs/stash":
		return fmt.Sprintf("%s loses the entry %s", name, short(u.Old))
	case u.Old == "":
		return fmt.Sprintf("%s is new, at %s", name, short(u.New))
	case u.New == "":
		return fmt.Sprintf("%s is deleted; it was at %s", name, short(u.Old))
	case u.Lost > 0:
		return fmt.Sprintf("%s moves from %s to %s, and no longer has %s", name, short(u.Old), short(u.New), safetext.Count(u.Lost, "commit"))
	}
	return fmt.Sprintf("%s moves from %s to %s", name, short(u.Old), short(u.New))
}

// oneLine keeps an author's text from passing for a line of Cordon's.
func oneLine(text string) string {
	if quoted := strconv.QuoteToGraphic(text); quoted[1:len(quoted)-1] != strings.ReplaceAll(text, `"`, `\"`) {
		return quoted
	}
	return text
}

func (p patcher) writeRef(out io.Writer, r *stage.Repo, u stage.RefUpdate) {
	fmt.Fprintf(out, "git: %s\n", oneLine(Summary(u)))
	if u.Waits != "" {
		fmt.Fprintf(out, "  held: %s\n", oneLine(u.Waits))
	}
	h := p.HistoryFor(r)
	all, _ := h.Commits(stage.Ids([]string{stage.TipOf("", u.New)}), stage.Ids(append([]string{stage.TipOf("", u.Old)}, h.Accepted...)))
	for _, c := range u.Commits {
		fmt.Fprintf(out, "  commit %.10s %s  (%s)\n", c.ID, oneLine(c.Subject), oneLine(c.Author))
		if i := slices.IndexFunc(all, func(fresh gitdata.Commit) bool { return fresh.ID == c.ID }); i >= 0 {
			files, _ := h.Introduced(all[i])
			names := stage.Union(stage.KeysOf(files), nil)
			for _, name := range names[:min(len(names), apply.MaxListed)] {
				fmt.Fprintf(out, "      %s\n", oneLine(name))
			}
			writeMore(out, len(names)-apply.MaxListed, "path")
		}
	}
	writeMore(out, u.Gained-len(u.Commits), "commit")
	for _, c := range u.Dropped {
		fmt.Fprintf(out, "  drops  %.10s %s  (%s)\n", c.ID, oneLine(c.Subject), oneLine(c.Author))
	}
	writeMore(out, u.Lost-len(u.Dropped), "dropped commit")
	if u.Incomplete != "" {
		fmt.Fprintf(out, "  its commits cannot all be read: %s\n", oneLine(u.Incomplete))
	}
}

func writeMore(out io.Writer, n int, noun string) {
	if n > 0 {
		fmt.Fprintf(out, "  and %s more\n", safetext.Count(n, noun))
	}
}

// writeTip shows what a ref's newest commit changes, apart from the files that the patch shows in just that way.
func (p patcher) writeTip(out io.Writer, r *stage.Repo, u stage.RefUpdate) {
	h := p.HistoryFor(r)
	own := p.CheckoutFor(r)
	tip, _ := h.Peel(u.New)
	from, _ := h.Peel(u.Old)
	if from == "" {
		from = p.BaseHead(own).Commit
	}
	if shared, _ := h.MergeBase(from, tip); u.Lost == 0 || !gitdata.IsID(u.Old) {
		from = shared
	}
	changed, err := h.Changed(from, tip)
	if err != nil {
		fmt.Fprintf(out, "  its files cannot be read: %s\n", oneLine(err.Error()))
	}
	for name, sides := range changed {
		c := p.ByPath[fstree.Join(own.WorkTree, name)]
		if c == nil || !own.HasWorkTree || c.Ignored != "" || sides[1].Mode == gitdata.ModeGitlink {
			continue
		}
		if was, now := c.Sides(); h.IsAsCommitted(now, sides[1]) && h.IsAsCommitted(was, sides[0]) {
			delete(changed, name)
		}
	}
	p.writeBlobs(out, own, "what "+oneLine(u.Name)+" gets, where that is not the same as the changes to the files:", changed)
}

// OnlyStaged returns the versions and deletions that the index has and neither HEAD nor the files do.
// The next commit would bring them unseen.
func OnlyStaged(w *stage.Changeset, r *stage.Repo) map[string][2]gitdata.File {
	type pair struct {
		entry string
		file  content.Digest
	}
	// A renamed file that is staged as the user had it need not be read.
	facts, asBefore := w.FactsOf(r), map[pair]bool{}
	for _, f := range facts {
		name, isEntry := strings.CutPrefix(f.Key(), stage.KeyIndex)
		if c := w.ByPath[fstree.Join(r.WorkTree, name)]; isEntry && !f.New.Exists() && c != nil && c.Base.Readable() {
			asBefore[pair{f.Base.Target, c.Base.Digest}] = true
		}
	}
	changed := map[string][2]gitdata.File{}
	for _, f := range facts {
		name, isEntry := strings.CutPrefix(f.Key(), stage.KeyIndex)
		if !isEntry || !f.Pending() || f.Secret != "" {
			continue
		}
		file := w.NodeAt(fstree.Join(r.WorkTree, name))
		if !f.New.Exists() && !file.IsLeaf() || asBefore[pair{f.New.Target, file.Digest}] {
			continue
		}
		h := w.HistoryFor(r)
		committed, _ := h.FilesOf(w.Head(r, stage.RunValue).Commit) // if that fails, more is listed, never less
		staged := gitstate.IndexFiles(f.New.Target)
		if !f.New.Exists() {
			staged = []gitdata.File{{}}
		}
		if len(staged) == 1 && staged[0] != committed[name] && staged[0].Mode != gitdata.ModeTree && !h.IsAsCommitted(file, staged[0]) {
			changed[name] = [2]gitdata.File{committed[name], staged[0]}
		}
	}
	return changed
}

// restaged names the other entries of the index that change although neither their files nor the commits do.
func restaged(w *stage.Changeset, r *stage.Repo, onlyStaged map[string][2]gitdata.File) (names []string) {
	for _, f := range w.FactsOf(r) {
		name, isEntry := strings.CutPrefix(f.Key(), stage.KeyIndex)
		_, isShown := onlyStaged[name]
		if c := w.ByPath[fstree.Join(r.WorkTree, name)]; isEntry && !isShown && f.Pending() && f.Secret == "" && (c == nil || !c.Changed()) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	committed, _ := w.HistoryFor(r).Changed(w.BaseHead(r).Commit, w.Head(r, stage.RunValue).Commit) // if that fails, more is listed
	return slices.DeleteFunc(names, func(name string) bool {
		_, isCommitted := committed[name]
		return isCommitted
	})
}

// writeIndex shows the changes to an index that the files and commits do not.
func (p patcher) writeIndex(out io.Writer, r *stage.Repo) {
	staged := OnlyStaged(p.Changeset, r)
	p.writeBlobs(out, r, "staged for the next commit, and not in the files:", staged)
	for _, name := range restaged(p.Changeset, r, staged) {
		fmt.Fprintf(out, "staged or unstaged, with no change to the file: %s\n", oneLine(fstree.Join(r.WorkTree, name)))
	}
}

// indexRemarks sums up what writeIndex shows.
func indexRemarks(w *stage.Changeset, r *stage.Repo) (remarks []string) {
	staged := OnlyStaged(w, r)
	var versions, deletions []string
	for _, name := range stage.Union(stage.KeysOf(staged), nil) {
		if staged[name][1].ID == "" {
			deletions = append(deletions, name)
		} else {
			versions = append(versions, name)
		}
	}
	remark := func(names []string, what string) {
		if len(names) > 0 {
			remarks = append(remarks, fmt.Sprintf("%s %s, such as %s", safetext.Count(len(names), "path"), what, fstree.Join(r.WorkTree, names[0])))
		}
	}
	remark(versions, "staged in a version that is not in the files")
	remark(deletions, "staged as deleted while the file stays")
	remark(restaged(w, r, staged), "staged or unstaged with no change to the file")
	return remarks
}

// remarks tell of git's state where no changed file or ref shows it.
func remarks(w *stage.Changeset) (remarks []string) {
	for _, r := range w.Known {
		if !r.HasWorkTree {
			continue
		}
		remarks = append(remarks, indexRemarks(w, r)...)
		for _, name := range stage.ProgressMarks {
			for _, c := range []*stage.Entry{w.ByPath[fstree.Join(r.GitDir, name)], w.ByPath[stage.FactPath(r.GitDir, name)]} {
				if c != nil && c.Pending() && c.New.Exists() && !c.Base.Exists() {
					remarks = append(remarks, "the run has stopped in the middle of a merge, a rebase or the like, which is left for you to finish in "+w.Of.Show(r.GitDir))
				}
			}
		}
	}
	return slices.Compact(remarks)
}

func (p patcher) writeBlobs(out io.Writer, r *stage.Repo, title string, changed map[string][2]gitdata.File) {
	if len(changed) > 0 {
		fmt.Fprintln(out, title)
	}
	s := p.Of
	for _, name := range stage.Union(stage.KeysOf(changed), nil) {
		path := fstree.Join(r.WorkTree, name)
		before, after := p.blobSide(r, changed[name][0]), p.blobSide(r, changed[name][1])
		// The user's own commits were never searched, and may have a secret in them.
		if s.IsHidden(path) || len(s.Rec.Secrets) > 0 && (len(s.HeldValues) == 0 || s.HeldValues.In([]byte(before.Text+"\n"+after.Text)) != "") {
			fmt.Fprintf(out, "%s changes; it is not shown, as it may have a secret in it\n", oneLine(s.HeldValues.Conceal(path)))
			continue
		}
		_ = gitdata.FileDiff{From: path, To: path, Readable: true}.Write(out, before, after) // a failure shows at Flush
	}
}

func (p patcher) blobSide(r *stage.Repo, file gitdata.File) gitdata.Side {
	side := gitdata.Side{Mode: file.Mode, ID: cmp.Or(file.ID, strings.Repeat("0", 2*int(r.Format))), IsText: true}
	if file.Mode == gitdata.ModeGitlink {
		side.Text = "Subproject commit " + file.ID + "\n"
	} else if file.ID != "" {
		data, err := p.HistoryFor(r).Content(file.ID)
		side.Size, side.Text, side.IsText = int64(len(data)), string(data), err == nil && len(data) <= stage.MaxTextSize && safetext.IsText(data)
	}
	return side
}
