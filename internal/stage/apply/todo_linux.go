package apply

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/gitconfig"
	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// LeftToDo says what the user's git would have done to the work that a plan brings, but the run's could not:
// sign it, and store its large files outside the repository. Each note has the command that does so.
func LeftToDo(plan *Plan) (notes []string) {
	if plan.Planner == nil {
		return nil
	}
	p := plan.Planner.Git
	for _, r := range p.Known {
		sets := slices.DeleteFunc(p.SetsInOrder(), func(s *factSet) bool { return s.Repo.Common != r.Common || !gitdata.IsID(s.To) })
		large := slices.ContainsFunc(p.Paths, func(c *stage.Entry) bool { return p.Chosen[c] && fstree.Within(c.Path, r.GitDir+"/lfs/objects") })
		if r.Linked() || len(sets) == 0 && !large {
			continue
		}
		own, host := p.CheckoutFor(r), p.Of.Project.Host
		config := gitconfig.Effective(host.Abs(own.GitDir), host.Abs(r.Common))
		s := signing{GitPlanner: p, own: own, history: p.HistoryFor(r), git: "git", tips: map[string]string{}}
		if !own.HasWorkTree || own.WorkTree != "" {
			s.git = safetext.Command([]string{"git", "-C", "./" + p.Of.Show(cmp.Or(own.WorkTree, own.GitDir))})
		}
		if config.Enabled("commit.gpgsign") {
			notes = append(notes, s.commits(sets)...)
		}
		if config.Enabled("tag.gpgsign") || config.Enabled("tag.forcesignannotated") {
			email, _ := config.Last("user.email")
			notes = append(notes, s.tags(sets, email)...)
		}
		if storage, _ := config.Last("lfs.storage"); large && storage != "" && storage != "lfs" {
			if !filepath.IsAbs(storage) {
				storage = filepath.Join(host.Abs(r.Common), storage)
			}
			notes = append(notes, "the run's large files are not yet in your lfs.storage; copy them there with: "+
				safetext.Command([]string{"cp", "-Rn", host.Abs(r.Common) + "/lfs/.", storage}))
		}
	}
	return notes
}

// A signing words the commands that sign what one repository gains.
type signing struct {
	*GitPlanner
	own     *stage.Repo
	history *stage.History
	git     string            // the command that runs git there, from the top of the workspace
	tips    map[string]string // the branches that signing will move, by the commit that they have now
}

func (s signing) commits(sets []*factSet) (notes []string) {
	// What the user had is not the run's to sign, and nor is what it fetched or has pushed.
	var known []string
	for _, id := range s.Host.Refs[s.own.Common] {
		known = append(known, id)
	}
	for _, set := range sets {
		if strings.HasPrefix(set.Key, "refs/remotes/") {
			known = append(known, set.To)
		}
	}
	for _, set := range sets {
		branch := stage.ShortName(set.Key)
		if branch == set.Key || strings.HasPrefix(branch, "-") {
			continue
		}
		commits, _ := s.history.Commits([]string{set.To}, stage.Ids(slices.Clone(known))) // the plan has read them all
		unsigned := len(slices.DeleteFunc(slices.Clone(commits), func(c gitdata.Commit) bool { return c.Signed }))
		if unsigned > 0 {
			s.tips[set.To] = set.Key
			notes = append(notes, fmt.Sprintf("%s%s has %s, since your key stays outside the run; to sign, run at the top of the workspace: %s",
				branch, s.InRepo(s.own), safetext.Count(unsigned, "unsigned commit"), s.command(branch, commits)))
		}
	}
	return notes
}

// command makes these commits again, and no others.
func (s signing) command(branch string, commits []gitdata.Commit) string {
	fresh, merges := map[string]bool{}, false
	for _, c := range commits {
		fresh[c.ID], merges = true, merges || len(c.Parents) > 1
	}
	var bases []string
	for _, c := range commits {
		for _, parent := range c.Parents {
			if !fresh[parent] && !slices.Contains(bases, parent[:12]) {
				bases = append(bases, parent[:12])
			}
		}
	}
	name := safetext.Command([]string{branch})
	if merges { // a rebase would merge again, and ask about each conflict
		return fmt.Sprintf(`FILTER_BRANCH_SQUELCH_WARNING=1 %s filter-branch -f --commit-filter 'git commit-tree -S "$@"' -- %s --not %s`, s.git, name, strings.Join(bases, " "))
	}
	rebase := s.git + " rebase --force-rebase --gpg-sign --autostash " + cmp.Or(strings.Join(bases, ""), "--root")
	current := stage.ShortName(strings.TrimPrefix(s.after(s.own.GitDir, stage.KeyHead), "ref: "))
	if current == branch {
		return rebase
	}
	return rebase + " " + name + " && " + s.git + " checkout " + safetext.Command([]string{current})
}

func (s signing) tags(sets []*factSet, email string) (notes []string) {
	for _, set := range sets {
		tag, isTag := strings.CutPrefix(set.Key, "refs/tags/")
		if !isTag || strings.HasPrefix(tag, "-") || !s.history.IsUnsignedTagBy(set.To, email) {
			continue
		}
		commit, _ := s.history.Peel(set.To)
		notes = append(notes, fmt.Sprintf("the tag %s%s is unsigned; to sign it, run: GIT_EDITOR=true %s tag --sign --force %s",
			tag, s.InRepo(s.own), s.git, safetext.Command([]string{tag, cmp.Or(s.tips[commit], set.Key+"^{}")})))
	}
	return notes
}
