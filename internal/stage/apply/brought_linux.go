package apply

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/record"
)

// broughtFile, in a stage's folder, tells the run's commits from the user's, which no later snapshot can.
const broughtFile = "brought"

// Brought lists the commits and annotated tags that a run's applies have added to one repository.
type Brought struct {
	Dir, GitDir, Common string // absolute; git is to be run in Dir
	Objects             []string
}

// ReadBrought takes a stage's folder.
func ReadBrought(dir string) (all []Brought, err error) {
	if err := record.Read(filepath.Join(dir, broughtFile), &all); !errors.Is(err, os.ErrNotExist) {
		return all, err
	}
	return nil, nil
}

// noteBrought comes before the refs move. If they then do not, it only lists what no ref has.
func (p *GitPlanner) noteBrought() error {
	for _, r := range p.Known {
		if r.Linked() || p.Undoing {
			continue
		}
		commits, ids := p.brings(r)
		for _, c := range commits {
			ids = append(ids, c.ID)
		}
		if len(ids) == 0 {
			continue
		}
		all, err := ReadBrought(p.Of.Dir)
		if err != nil {
			return err
		}
		own, host := p.CheckoutFor(r), p.Of.Project.Host
		i := slices.IndexFunc(all, func(b Brought) bool { return b.Common == host.Abs(r.Common) })
		if i < 0 {
			dir := own.GitDir
			if own.HasWorkTree {
				dir = own.WorkTree
			}
			i, all = len(all), append(all, Brought{Dir: host.Abs(dir), GitDir: host.Abs(own.GitDir), Common: host.Abs(r.Common)})
		}
		all[i].Objects = stage.Union(all[i].Objects, ids)
		if err := record.Write(filepath.Join(p.Of.Dir, broughtFile), all, true); err != nil {
			return err
		}
	}
	return nil
}

// brings returns the commits and the unsigned tags that the plan adds to a repository,
// less those that the user had, and those that the run fetched or has pushed.
func (p *GitPlanner) brings(r *stage.Repo) (commits []gitdata.Commit, tags []string) {
	var tips, known []string
	for _, set := range p.SetsInOrder() {
		switch {
		case set.Repo.Common != r.Common || !gitdata.IsID(set.To):
		case strings.HasPrefix(set.Key, "refs/remotes/"):
			known = append(known, set.To)
		case set.Key == stage.KeyHead || strings.HasPrefix(set.Key, stage.Branches):
			tips = append(tips, set.To)
		case strings.HasPrefix(set.Key, "refs/tags/"):
			tips, tags = append(tips, set.To), append(tags, set.To)
		}
	}
	if len(tips) == 0 {
		return nil, nil
	}
	h := p.HistoryFor(r)
	known = stage.Ids(slices.Concat(known, h.Accepted, stage.TipsOf(p.Host.Refs[r.Common])))
	commits, _ = h.Commits(tips, known) // the plan has read them all
	return commits, slices.DeleteFunc(tags, func(id string) bool {
		o, err := h.Signable(id)
		return err != nil || o.Kind != "tag" || o.Signed || slices.Contains(known, id)
	})
}
