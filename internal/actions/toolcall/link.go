package toolcall

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	// maxInstances is how many instances of one target a gateway holds at once.
	maxInstances = 200
	// defaultIdle is how long an unused instance of an MCP server lasts.
	defaultIdle = 15 * time.Minute
	// betweenSteps is longer than a call leaves its instance alone while it reads back.
	betweenSteps = time.Second
)

// An Owner is whom an instance of a target serves. The zero value is everybody.
type Owner struct {
	Tenant string `json:"tenant,omitempty"`
	Era    string `json:"era,omitempty"`     // of the tenant; a reset ends the instance
	AnyEra bool   `json:"any_era,omitempty"` // unless it is an adapter's, which is told of the reset
	Run    string `json:"run,omitempty"`
}

// Gone reports whether the owner's run has ended, or its tenant was reset or deleted.
func (o Owner) Gone(s *store.Store) (bool, error) {
	if o.Run != "" {
		if r, err := s.Run(o.Run); errors.Is(err, store.ErrNotFound) || err == nil && !r.State.Open() {
			return true, nil
		} else if err != nil {
			return false, err
		}
	}
	t, err := s.Tenant(o.Tenant)
	return err == nil && (!t.Deleted.IsZero() || !o.AnyEra && t.Era != o.Era), err
}

// A link is a target, with the instances of it that are open.
type link struct {
	spec     *contract.Target
	identity string

	mu        sync.Mutex // guards the rest
	connect   Connector
	instances map[Owner]*instance // nil once it is closed
}

// An instance is one process of a target, or one session with it.
type instance struct {
	target.Target
	seeded sync.Map // for an adapter: tenant name to seeded

	users int // guarded by link.mu, as is used
	used  time.Time
}

func newLink(c *contract.Contract, spec *contract.Target, connect Connector) *link {
	return &link{spec: spec, identity: c.TargetEntry(spec), connect: connect, instances: map[Owner]*instance{}}
}

// ownerFor leaves out of a caller what the target's instances do not differ by.
func (l *link) ownerFor(caller Owner) Owner {
	switch {
	case l.spec.Instance == contract.Shared:
		return Owner{}
	case l.spec.Kind == contract.AdapterTarget:
		return Owner{Tenant: caller.Tenant, AnyEra: true}
	case l.spec.Instance == contract.PerTenant:
		caller.Run = ""
	}
	return caller
}

// use returns a caller's instance, which stays open until done. It starts with its first request.
func (l *link) use(caller Owner) (_ *instance, done func(), err error) {
	owner := l.ownerFor(caller)
	l.mu.Lock()
	defer l.mu.Unlock()
	i := l.instances[owner]
	switch {
	case i != nil:
	case l.instances == nil:
		return nil, nil, errStopping
	case len(l.instances) >= maxInstances:
		return nil, nil, gate.Refuse(policy.Unavailable, fmt.Sprintf("the target %s has %d instances, which is the limit", l.spec.Name, maxInstances),
			"try again when one has ended, or lower targets."+l.spec.Name+".idle")
	default:
		i = &instance{}
		if i.Target, err = l.connect(l.spec, owner); err != nil {
			return nil, nil, err
		}
		l.instances[owner] = i
	}
	i.users++
	return i, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		i.users, i.used = i.users-1, time.Now()
	}, nil
}

// reconnect has later instances made as another contract says.
func (l *link) reconnect(connect Connector) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.connect = connect
}

func (l *link) owners() []Owner {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.instances))
}

// endIdle ends an instance that nobody has used for a time.
func (l *link) endIdle(owner Owner, idle time.Duration) {
	l.mu.Lock()
	i := l.instances[owner]
	unused := i != nil && i.users == 0 && time.Since(i.used) >= idle
	if unused {
		delete(l.instances, owner)
	}
	l.mu.Unlock()
	if unused {
		i.Close()
	}
}

func (l *link) close() {
	l.mu.Lock()
	all := l.instances
	l.instances = nil
	l.mu.Unlock()
	var closing sync.WaitGroup
	for _, i := range all {
		closing.Go(i.Close)
	}
	closing.Wait()
}

// tendInstances ends those that are idle, or whose owner is gone. Unless the contract sets a time, none is idle
// that is shared, that is an adapter's and so may hold a tenant's only state, or that this process's own run uses.
// Nor is one with an open action: a reviewer approves a call on the instance as it is.
func (g *Gateway) tendInstances(e *loadedContract, open []*store.Action) (err error) {
	host, hosts := g.host()
	for _, l := range e.links {
		for _, owner := range l.owners() {
			var gone bool
			if owner != (Owner{}) {
				var failure error
				gone, failure = owner.Gone(g.Store)
				err = errors.Join(err, failure)
			}
			switch {
			case gone && !g.owesDeletion(l, owner.Tenant):
				l.endIdle(owner, betweenSteps)
			case slices.ContainsFunc(open, func(a *store.Action) bool { return g.awaits(e, l, owner, a) }):
			case l.spec.Idle > 0:
				l.endIdle(owner, max(l.spec.Idle, betweenSteps))
			case owner != Owner{} && l.spec.Kind == contract.MCPTarget && (!hosts || owner != l.ownerFor(host)):
				l.endIdle(owner, defaultIdle)
			}
		}
	}
	return err
}

// awaits reports whether an action is for an owner's instance of a target.
func (g *Gateway) awaits(e *loadedContract, l *link, owner Owner, a *store.Action) bool {
	t := e.tools[a.Resource]
	return a.Service == g.Service && t != nil && t.link == l && owner == l.ownerFor(Owner{Tenant: a.Actor.Tenant, Era: owner.Era, Run: a.Run})
}

// host returns the caller for whom targets are asked when no agent has called:
// the run that this process holds, if there is one, or else the default tenant.
func (g *Gateway) host() (caller Owner, hosts bool) {
	caller = Owner{Tenant: store.DefaultTenant}
	g.mu.Lock()
	hosts = g.hosted != nil
	if hosts {
		caller = Owner{Tenant: g.hosted.Actor.Tenant, Run: g.hosted.Run}
	}
	g.mu.Unlock()
	t, _ := g.Store.Tenant(caller.Tenant) // at worst, the instance is one that no call uses
	caller.Era = t.Era
	return caller, hosts
}
