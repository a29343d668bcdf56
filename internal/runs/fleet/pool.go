package fleet

import (
	"slices"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/secrets/standin"
)

const (
	// MaxWarm bounds the sandboxes that stand ready, for all runs together.
	MaxWarm = 64
	// warmFor bounds the age of what a warm sandbox has copied from the host, its secrets too.
	warmFor = 5 * time.Minute
	// refillAfter leaves the processors to the call that took one.
	refillAfter = 10 * time.Millisecond
)

// What a sandbox's run is for, as its label says.
const (
	toolsPurpose = "tools"
	barePurpose  = "bare"
	clonePurpose = "clone"
)

// A guestOwner is the agent's run under which a guest runs. The zero value is an operator's guest.
type guestOwner struct {
	run   string
	actor proof.Actor
}

// A guestSpec says what a guest is started for.
type guestSpec struct {
	guestOwner
	terms
	owner, purpose  string
	workspace       string
	continues, from string
	filter          *contract.Filter
	init            *spareInit // may be nil

	sandbox  string
	seed     standin.Key
	id, disk string // empty: a new run, with a disk of its own that ends with it
	whole    bool   // large folders of the workspace are copied too
	refill   func(dir, base string) error
}

// spec needs b.starting.
func (b *Sandbox) spec(under guestOwner) guestSpec {
	e := b.entry()
	o := guestSpec{guestOwner: under, terms: b.terms, owner: e.Owner, purpose: toolsPurpose, workspace: b.all.workspaceOf(e)}
	o.whole = b.all.Bucket != nil && !e.Recipe.Bare && b.contract.Files.Workspace == contract.Staged
	if e.Recipe.Bare {
		o.purpose, o.init = barePurpose, &b.all.init
	}
	return o
}

// A pool holds guests that have run nothing. Each is a run of its owner's, and is handed out once.
type pool struct {
	mu     sync.Mutex // guards the rest, and orders work.Add before work.Wait
	spares []*spare
	closed bool
	work   sync.WaitGroup
}

type spare struct {
	key    spareKey
	guest  *guestRun // nil while it starts
	expiry *time.Timer
}

// A spareKey is all that a warm guest must share with the one that is wanted.
type spareKey struct{ run, owner, contract, workspace, catalog, class string }

func (o guestSpec) key() spareKey {
	return spareKey{o.run, o.owner, o.contract.Digest(), o.workspace, o.ruling.Catalog, o.ruling.Class}
}

// canWait reports whether a guest may be built ahead. Files are hidden or protected as it
// is built, so it would show those that came while it waited.
func (o guestSpec) canWait() bool {
	return len(o.contract.Files.Hide) == 0 && o.contract.Files.Workspace != contract.Live && o.filter == nil
}

// Prewarm fills the pool for a run, which otherwise begins with its first sandbox.
func (all *Sandboxes) Prewarm(by *toolcall.Session) {
	b := all.newSandbox(all.newEntry(Agent(by), "", Recipe{Implied: true}))
	if all.Warm > 0 && b.settleTerms(Agent(by)) == nil {
		spec := b.spec(guestOwner{by.Run, by.Actor})
		if spec.canWait() {
			all.pool.refill(all, spec, spec.key())
		}
	}
}

// take returns a warm guest or nil, and makes more.
func (p *pool) take(all *Sandboxes, spec guestSpec) *guestRun {
	if all.Warm == 0 || !spec.canWait() {
		return nil
	}
	key := spec.key()
	defer p.refill(all, spec, key)
	for {
		w := p.remove(func(s *spare) bool { return s.key == key && s.guest != nil })
		if w == nil || w.isCurrent() {
			return w
		}
		w.stop("it was out of date")
	}
}

func (p *pool) remove(wanted func(*spare) bool) *guestRun {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.spares, wanted)
	if i < 0 {
		return nil
	}
	s := p.spares[i]
	p.spares = slices.Delete(p.spares, i, i+1)
	if s.expiry != nil && s.expiry.Stop() {
		p.work.Done()
	}
	return s.guest
}

func (p *pool) refill(all *Sandboxes, spec guestSpec, key spareKey) {
	p.mu.Lock()
	defer p.mu.Unlock()
	missing := all.Warm
	for _, s := range p.spares {
		if s.key == key {
			missing--
		}
	}
	var added []*spare
	for ; missing > 0 && !p.closed && len(p.spares) < MaxWarm; missing-- {
		added = append(added, &spare{key: key})
		p.spares = append(p.spares, added[len(added)-1])
	}
	if len(added) > 0 {
		p.work.Go(func() {
			time.Sleep(refillAfter)
			for _, s := range added {
				p.fill(all.state, spec, s)
			}
		})
	}
}

// fill says nothing of a failure: the call that then starts its own guest will.
func (p *pool) fill(state *statedir.Dir, spec guestSpec, s *spare) {
	drop := func() {
		if w := p.remove(func(other *spare) bool { return other == s }); w != nil {
			w.stop("it was not needed")
		}
	}
	p.mu.Lock()
	closed := p.closed
	p.mu.Unlock()
	if closed {
		drop()
		return
	}
	w, err := startGuest(state, spec)
	p.mu.Lock()
	keep := err == nil && !p.closed
	s.guest = w
	if keep {
		p.work.Add(1)
		s.expiry = time.AfterFunc(warmFor, func() {
			defer p.work.Done()
			drop()
		})
	}
	p.mu.Unlock()
	if !keep {
		drop()
	}
}

func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	ready := func(s *spare) bool { return s.guest != nil }
	for w := p.remove(ready); w != nil; w = p.remove(ready) {
		w.stop("it was not needed")
	}
	p.work.Wait()
}
