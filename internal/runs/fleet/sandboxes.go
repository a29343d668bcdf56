package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/service"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// The defaults and bounds of disposable sandboxes.
const (
	DefaultIdle         = 15 * time.Minute
	DefaultMaxSandboxes = 256
	MaxSandboxLease     = 24 * time.Hour
	maxSandboxesInside  = 16 // for an agent that is itself confined
)

// SandboxOptions bound the sandboxes of one process.
type SandboxOptions struct {
	Warm int           // kept ready for each run that uses sandboxes
	Idle time.Duration // after which the processes of an unused one are ended
	Max  int           // open at one time
}

// Sandboxes are the disposable sandboxes of one gateway. They are safe for concurrent use.
type Sandboxes struct {
	SandboxOptions
	state     *statedir.Dir
	gateway   *toolcall.Gateway
	origin    func() admission.Origin // of the gateway's contract
	workspace string
	confined  string // the run in whose sandbox they are served; each recipe of that is a delegation
	pool      pool

	implied sync.Mutex // held while a run's default sandbox is found or made

	mu     sync.Mutex // guards the rest
	open   map[string]*Sandbox
	closed bool
	ending sync.WaitGroup
}

func newSandboxes(s *statedir.Dir, g *toolcall.Gateway, origin func() admission.Origin, workspace string, o SandboxOptions) *Sandboxes {
	o.Idle, o.Max = cmp.Or(o.Idle, DefaultIdle), cmp.Or(o.Max, DefaultMaxSandboxes)
	return &Sandboxes{SandboxOptions: o, state: s, gateway: g, origin: origin, workspace: workspace, open: map[string]*Sandbox{}}
}

// ForService returns the service's sandboxes, which the caller closes before it.
func ForService(v *service.Service, o SandboxOptions) *Sandboxes {
	return newSandboxes(v.State, v.Gateway, v.Origin, v.Place.Workspace, o)
}

// Provision opens a sandbox, which is built when it is first used.
func (all *Sandboxes) Provision(ctx context.Context, by Caller, r Recipe) (*Sandbox, error) {
	b := &Sandbox{all: all, id: store.NewRunID(), recipe: r, opened: time.Now()}
	resource, detail := "workspace", map[string]any{"sandbox": b.id}
	if r.Git.URL != "" && r.check() == nil { // a URL with a login stays off the record
		resource = r.Git.URL
	}
	return b, all.do(ctx, by, gate.Action{
		Kind: gate.Provision{Outdated: all.gateway.Outdated() != nil, Implied: r.implied}, Resource: resource, Detail: detail,
		Validate: func(context.Context) error {
			err := b.settleTerms(by)
			if b.contract != nil {
				detail["contract"] = b.contract.Digest()
			}
			return err
		},
		Act: func(_ context.Context, permit gate.Permit) (string, error) { return gate.Executed, all.add(permit, b) },
	})
}

func (all *Sandboxes) add(permit gate.Permit, b *Sandbox) error {
	if err := permit.Check(gate.TypeProvision); err != nil {
		return err
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.closed {
		return gate.Refuse(policy.Unavailable, "Cordon is stopping", "")
	} else if len(all.open) >= all.Max {
		return gate.Refuse(policy.RateLimited, fmt.Sprintf("%d sandboxes are open, which is the limit", all.Max), "close one")
	}
	if b.recipe.Continue != "" {
		for _, other := range all.open {
			if other.Status().Run == b.latest {
				return gate.Refuse(policy.Conflict, "the sandbox "+other.id+" is open, and has that run's changes", "use it, or close it first")
			}
		}
	}
	all.open[b.id] = b
	all.ending.Add(1)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used, b.timer = b.opened, time.AfterFunc(b.nextLook(b.opened), b.look)
	return nil
}

// Find returns a sandbox of the caller's. An operator may have any.
func (all *Sandboxes) Find(by Caller, id string) (*Sandbox, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if b := all.open[id]; b != nil && by.mayUse(b) {
		return b, nil
	}
	return nil, NoSandbox()
}

// NoSandbox is the refusal of a sandbox that is gone, or is another's.
func NoSandbox() error {
	return gate.Refuse(policy.NotFound, "there is no such sandbox: it may have been closed, or its lease may be over", "provision another")
}

// List returns those that Find would, the oldest first.
func (all *Sandboxes) List(by Caller) []*Sandbox {
	all.mu.Lock()
	defer all.mu.Unlock()
	found := slices.SortedFunc(maps.Values(all.open), func(a, b *Sandbox) int { return a.opened.Compare(b.opened) })
	return slices.DeleteFunc(found, func(b *Sandbox) bool { return !by.mayUse(b) })
}

// Default returns the sandbox of a call that names none. It lasts as long as the run.
func (all *Sandboxes) Default(ctx context.Context, by Caller) (*Sandbox, error) {
	all.implied.Lock()
	defer all.implied.Unlock()
	for _, b := range all.List(by) {
		if b.recipe.implied {
			return b, nil
		}
	}
	return all.Provision(ctx, by, Recipe{implied: true})
}

// Offered names the sandbox tools that a run may use.
func (all *Sandboxes) Offered(by Caller) []string {
	if c, err := all.contractFor(by, "", admission.Ruling{}); err == nil {
		return c.SandboxTools
	}
	return nil
}

// contractFor gives only an operator's text the power to grant, and under a catalog not even that.
func (all *Sandboxes) contractFor(by Caller, text string, ruling admission.Ruling) (*contract.Contract, error) {
	switch {
	case by.isOperator() && text != "":
		c, err := ruling.LoadRecipe(all.state, text, all.workspace)
		if err != nil {
			return nil, err
		}
		served, _ := all.gateway.Contract()
		if err := admission.KeepImage(c, served); err != nil {
			return nil, gate.Refuse(policy.PolicyDenied, err.Error(), "take image out of the recipe")
		}
		return c, nil
	case by.isOperator():
		c, _ := all.gateway.Contract()
		return c, nil
	case !by.isAgent():
		return nil, gate.Refuse(policy.Unauthenticated, "the request is on nobody's behalf", "")
	case text != "" || by.session.Run == all.confined:
		return by.session.Narrow(text)
	}
	return by.session.Reach()
}

// Close ends every sandbox, keeps what they have staged, and returns the runs that hold that.
func (all *Sandboxes) Close() (staged []string) {
	all.mu.Lock()
	all.closed = true
	all.mu.Unlock()
	var closing sync.WaitGroup
	open := all.List(Operator("cordon"))
	for _, b := range open {
		closing.Go(func() { reportError(all.state, b.id, b.Close()) })
	}
	closing.Wait()
	all.ending.Wait()
	all.pool.close()
	for _, b := range open {
		if r, err := all.state.Store.Run(b.Status().Run); err == nil && r.State == store.Staged {
			staged = append(staged, r.ID)
		}
	}
	return staged
}

func reportError(s *statedir.Dir, sandbox string, err error) {
	if err != nil {
		s.Notify("sandbox " + sandbox + ": " + err.Error())
	}
}
