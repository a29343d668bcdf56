package stage

import (
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// rewound reports whether the user has taken off a branch, as by a reset, a commit that want would bring back.
func (p *planner) rewound(r refMove, now, want string) bool {
	const recent = 20
	log, _ := p.hosts[r.Repo.Tree].ReadFile(r.Repo.join("logs/"+r.Update.Name).Rel, maxReflogSize)
	lines := slices.Collect(strings.Lines(string(log)))
	had := []string{r.Host}
	for _, line := range lines[max(0, len(lines)-recent):] {
		old, _, _ := strings.Cut(line, " ")
		had = append(had, old)
	}
	contains := func(tip, commit string) bool {
		base, _ := p.mergeBase(r.Repo, tip, commit)
		return base == commit
	}
	return slices.ContainsFunc(had, func(commit string) bool {
		return gitdata.IsID(commit) && strings.Trim(commit, "0") != "" && contains(want, commit) && !contains(now, commit)
	})
}

// routeCheckouts leaves the user on their branch where the two sides have come to work on different
// ones. The run's files and index would otherwise be mixed into the wrong one.
func (p *planner) routeCheckouts() error {
	if p.plan.undo || p.plan.selection.Verbatim {
		return nil
	}
	for _, m := range p.sorted() {
		if e := m.entry; e.isReflog() && fstree.Below(e.At.Rel, e.Repo) == "logs/HEAD" && m.detour == nil && !e.NewRepo {
			p.routeCheckout(e)
		}
	}
	return nil
}

func (p *planner) routeCheckout(log *entry) {
	gitDir, repo, want := log.repo(), log.commonRepo(), p.runHead(log.repo())
	ours, onBranch := strings.CutPrefix(looseRef(p.hosts[gitDir.Tree], gitDir.join("HEAD").Rel), "ref: ")
	theirs, switched := p.runBranch(gitDir, repo, want)
	now := p.hostRef(repo, ours)
	if !onBranch || theirs == "" || theirs == ours || !gitdata.IsID(now) {
		return
	}
	base, known := p.mergeBase(repo, now, want)
	added, _ := p.addedLines(log)
	if unmoved := base == now || slices.ContainsFunc(slices.Collect(strings.Lines(string(added))), func(line string) bool {
		return strings.HasPrefix(line, now+" ") // the run itself was there, and left
	}); !known || base == want || switched && unmoved {
		return
	}
	b := Branch{Repo: p.stage.display(repo), Name: strings.TrimPrefix(ours, branches), Landed: strings.TrimPrefix(theirs, branches), Commit: want}
	if p.moves[repo.join(ours)] == nil && p.divert(&detour{repo, ours, want}, now, base, &b) {
		p.plan.Branches = append(p.plan.Branches, b)
	}
}

// runBranch returns the branch on which the run ended up at commit, and whether it switched to that.
func (p *planner) runBranch(gitDir, repo place, commit string) (name string, switched bool) {
	if e := p.entries[gitDir.join("HEAD")]; e != nil && e.Stale == "" {
		if name, ok := strings.CutPrefix(looseRef(p.staged[gitDir.Tree], e.At.Rel), "ref: "); ok {
			return name, true
		}
		return "", true
	}
	for _, r := range p.manifest.Refs {
		if r.Repo == repo && r.Update.New == commit && strings.HasPrefix(r.Update.Name, branches) && p.entries[repo.join("logs/"+r.Update.Name)] != nil {
			if name == "" || r.Update.Old != "" { // rather one that it moved than one that it made
				name = r.Update.Name
			}
		}
	}
	return name, false
}
