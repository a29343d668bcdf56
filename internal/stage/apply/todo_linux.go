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
		if counts := p.unsigned(r, config); len(counts) > 0 {
			notes = append(notes, fmt.Sprintf("the run made %s%s, since your key stays outside; to sign, run: cordon sign %s",
				strings.Join(counts, " and "), p.InRepo(own), cmp.Or(p.Sel.Run, "RUN")))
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

// unsigned counts what a repository gains that the user's settings would have signed.
func (p *GitPlanner) unsigned(r *stage.Repo, config gitconfig.Config) (counts []string) {
	commits, tags := p.brings(r)
	commits = slices.DeleteFunc(commits, func(c gitdata.Commit) bool { return c.Signed })
	if len(commits) > 0 && config.Enabled("commit.gpgsign") {
		counts = append(counts, safetext.Count(len(commits), "unsigned commit"))
	}
	if len(tags) > 0 && (config.Enabled("tag.gpgsign") || config.Enabled("tag.forcesignannotated")) {
		counts = append(counts, safetext.Count(len(tags), "unsigned tag"))
	}
	return counts
}
