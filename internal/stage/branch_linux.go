package stage

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

const branches = "refs/heads/"

// detour names a commit of the run that was not put on its branch. Changes that
// go with it count as applied, and reach the host's files when the branch contains it.
type detour struct {
	Repo         place
	Name, Commit string
}

// route is what a plan does with a ref that the user has moved too.
type route struct {
	from   string // the host's value, which the run's contains and replaces
	landed string // or the branch that the run's value goes to; with neither, the ref is left
}

func (p *planner) hostRef(repo place, name string) string {
	if _, ok := p.packed[repo]; !ok {
		p.packed[repo] = packedRefs(p.hosts[repo.Tree], repo.Rel)
	}
	return hostRef(p.hosts[repo.Tree], repo.Rel, name, p.packed[repo])
}

func (p *planner) objects(repo place) *objects {
	if p.stores[repo] == nil {
		at, format := repo.join("objects"), gitdata.FormatOf(readSmall(p.stage.hostPath(repo.join("config"))))
		p.stores[repo] = openObjects(format, p.stage.hostPath(at), objectFolder(p.staged[at.Tree], at.Rel))
	}
	return p.stores[repo]
}

// mergeBase reports false if the history is damaged, or too long to read.
func (p *planner) mergeBase(repo place, a, b string) (base string, known bool) {
	if base, known = p.bases[a+b]; known {
		return base, true
	}
	base, err := p.objects(repo).MergeBase(a, b)
	if err == nil {
		p.bases[a+b] = base
	}
	return base, err == nil
}

// arrived reports whether the user's branch contains a detour's commit by now.
func (p *planner) arrived(d *detour) bool {
	base, _ := p.mergeBase(d.Repo, p.hostRef(d.Repo, d.Name), d.Commit)
	return base == d.Commit
}

// current returns e without an apply that took a detour and has not reached the host's file.
func (p *planner) current(e *entry) *entry {
	if e.Done == nil || e.Done.Detour == nil || p.plan.undo && e.Done.Before == nil || !p.plan.undo && p.arrived(e.Done.Detour) {
		return e
	}
	before := *e
	before.Done = e.Done.Before
	return &before
}

// routeRefs settles by ancestry the branches that both sides have moved. What it cannot settle stays a conflict.
func (p *planner) routeRefs() error {
	for _, r := range p.manifest.Refs {
		var err error
		if p.plan.undo {
			err = p.removeLanded(r)
		} else if len(p.moves) > 0 && !p.plan.selection.Verbatim {
			err = p.routeRef(r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) routeRef(r refMove) error {
	name, want := r.Update.Name, r.Update.New
	at, now := r.Repo.join(name), p.hostRef(r.Repo, name)
	own, carried := p.moves[at], p.carries(r)
	if !carried && r.Landed != "" && p.hostRef(r.Repo, r.Landed) == r.LandedAt {
		want = r.LandedAt // files of that commit may be applied only now
	} else if !carried || now == r.Host && !r.Stale && r.Landed == "" && (own == nil || own.why == "") {
		return nil
	}
	isBranch := strings.HasPrefix(name, branches)
	if now == want || !gitdata.IsID(now) || !gitdata.IsID(want) || !isBranch && !strings.HasPrefix(name, "refs/remotes/") {
		return nil
	}
	base, known := p.mergeBase(r.Repo, now, want)
	// Without a file of its own, the user's value would go with the packed-refs that the run replaces.
	safe := p.moves[r.Repo.join("packed-refs")] == nil || p.hosts[at.Tree].Exists(at.Rel)
	d := &detour{r.Repo, name, want}
	ahead := known && base == now && !p.rewound(r, now, want)
	switch {
	case ahead && own != nil:
		own.why, p.routes[at] = "", route{from: now}
	case !known || ahead || !safe:
	case base == want && carried:
		if p.divert(d, now, base, nil) {
			p.routes[at] = route{}
		}
	case base != want && isBranch:
		b := Branch{Repo: r.Update.Repo, Name: strings.TrimPrefix(name, branches), Commit: want}
		landed := p.landingName(r, want)
		if b.Landed = strings.TrimPrefix(landed, branches); !p.divert(d, now, base, &b) {
			return nil
		}
		if p.plan.Branches = append(p.plan.Branches, b); carried {
			p.routes[at] = route{landed: landed}
			return p.land(r, landed)
		}
	}
	return nil
}

// carries reports whether the plan has a value for a ref that has not been applied yet.
func (p *planner) carries(r refMove) bool {
	return refCarrier(r, p.moves) != nil && (r.Landed == "" || r.LandedAt != r.Update.New)
}

// landingName returns the branch that an earlier apply made, if it is as that left it, or else a free one.
func (p *planner) landingName(r refMove, want string) string {
	if now := p.hostRef(r.Repo, r.Landed); r.Landed != "" && (now == r.LandedAt || now == want) {
		return r.Landed
	}
	stem := branches + "cordon/"
	if p.hostRef(r.Repo, branches+"cordon") != "" { // then no folder can have that name
		stem = branches + "cordon-"
	}
	stem += cmp.Or(p.plan.selection.Run, filepath.Base(p.stage.dir))
	long := stem + "-" + strings.ReplaceAll(strings.TrimPrefix(r.Update.Name, branches), "/", "-")
	for n, name := 1, stem; ; n++ {
		if at := r.Repo.join(name); p.hostRef(r.Repo, name) == "" && !p.hosts[at.Tree].Exists(at.Rel) && p.moves[at] == nil {
			return name
		}
		if name = long; n > 1 {
			name = fmt.Sprint(long, "-", n)
		}
	}
}

// aside adds a move of a ref that the stage does not have.
func (p *planner) aside(repo place, name string) (*move, error) {
	e := &entry{At: repo.join(name), Role: roleRef, Repo: repo.Rel}
	from, err := p.stage.observe(p.hosts, e)
	p.moves[e.At] = &move{entry: e, from: from, aside: true}
	return p.moves[e.At], err
}

func (p *planner) land(r refMove, name string) error {
	m, err := p.aside(r.Repo, name)
	if err != nil {
		return err
	}
	m.merged, m.lines = true, []byte(r.Update.New+"\n")
	m.to = node{Type: typeFile, Mode: 0o644, Size: int64(len(m.lines)), Digest: digestOf(m.lines)}
	u := r.Update
	u.Name, u.Old = name, p.hostRef(r.Repo, name)
	p.plan.Refs, p.watched = append(p.plan.Refs, u), append(p.watched, refValue{r.Repo, name, u.Old})
	return p.needParent(m.entry)
}

// removeLanded leaves a branch that the user has since moved or packed.
func (p *planner) removeLanded(r refMove) error {
	if r.Landed == "" || p.hostRef(r.Repo, r.Landed) != r.LandedAt || p.packed[r.Repo][r.Landed] != "" {
		return nil
	}
	p.plan.Refs = append(p.plan.Refs, RefUpdate{Repo: r.Update.Repo, Name: r.Landed, Old: r.LandedAt})
	_, err := p.aside(r.Repo, r.Landed)
	return err
}
