package toolcall

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/base/tracing"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// A Session is one run's view of a gateway. It is safe for concurrent use.
type Session struct {
	*Gateway
	Run   string
	Actor proof.Actor

	gate      *gate.Gate
	principal string // who may share its keys
	local     bool   // this process holds the run, which ends with it
	rootGrant bool

	shares []*store.Share // the delegations that led to it, the first one first
	held   bool           // this process holds the run, or the one that those began at
	astray bool           // they began under another gateway's contract, so it has nothing here

	holders int // guarded by Gateway.mu, as is idle
	idle    time.Time
}

// Identity returns the authority under which a run's agent acts. In a run that a
// person started, the agent is not that person, who may thus review its actions.
// A child has the name under which its parent acts, so that no condition on that is escaped.
func Identity(r store.Run) gate.Identity {
	actor := proof.Actor{Name: r.Actor, Tenant: r.Tenant, Attrs: r.Attrs}
	if r.Parent == "" && (r.Kind == store.Command || r.Kind == store.Server) {
		actor.Name = "agent:" + r.Actor
	}
	return gate.Identity{Run: r.ID, Actor: actor, ContractDigest: r.ContractDigest, Confined: r.Kind == store.Command || r.Kind == store.Server}
}

func (g *Gateway) newSession(r store.Run, runGate *gate.Gate) *Session {
	s := &Session{Gateway: g, Run: r.ID, Actor: Identity(r).Actor, gate: runGate, rootGrant: r.Kind == store.Grant && r.Parent == ""}
	where := ""
	if r.Parent != "" {
		where = r.ID
	} else if r.Kind != store.Grant {
		where = g.Service + "\n" + r.Workspace
	}
	s.principal = proof.Proposal{Actor: s.Actor, Resource: proof.Escape(where)}.Digest()
	return s
}

// Host returns the session of a run that this process holds. The caller closes its gate after the gateway.
func (g *Gateway) Host(r store.Run, runGate *gate.Gate) *Session {
	s := g.newSession(r, runGate)
	s.local, s.held = true, true
	g.mu.Lock()
	defer g.mu.Unlock()
	g.sessions[r.ID], g.hosted = s, s
	return s
}

// Session returns a run's session, which may be used until release.
func (g *Gateway) Session(run string) (s *Session, release func(), err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	s = g.sessions[run]
	if s == nil {
		if g.closed {
			return nil, nil, errStopping
		}
		r, err := g.Store.Run(run)
		if err != nil {
			return nil, nil, err
		}
		s = g.newSession(r, nil)
		if err := s.trace(r); err != nil {
			return nil, nil, err
		}
		s.gate = g.Gates.Open(Identity(r), g.Store.Log(run))
		s.gate.OnAsk(g.Asked)
		g.sessions[run] = s
	}
	s.holders++
	return s, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		s.holders, s.idle = s.holders-1, time.Now()
	}, nil
}

var errStopping = gate.Refuse(policy.Unavailable, "the gateway is stopping", "send it again, with the same idempotency key")

func (g *Gateway) forgetSessions(idle time.Duration) {
	var old []*Session
	g.mu.Lock()
	for run, s := range g.sessions {
		if !s.local && (g.closed || s.holders == 0 && time.Since(s.idle) > idle) {
			old = append(old, s)
			delete(g.sessions, run)
		}
	}
	g.mu.Unlock()
	for _, s := range old {
		s.gate.Close()
	}
}

// Live returns a *gate.Refusal unless the run may act now.
func (s *Session) Live() error { return s.gate.Live() }

// scope changes when the tenant is reset, which thus forgets its keys.
func (s *Session) scope() (scope string, standing store.AuthorityState, err error) {
	standing, err = s.gate.Standing()
	return s.principal[len(s.principal)-32:] + standing.Era, standing, err
}

func (s *Session) owner(standing store.AuthorityState) Owner {
	return Owner{Tenant: s.Actor.Tenant, Era: standing.Era, Run: s.Run}
}

// A Request is what an agent proposes.
type Request struct {
	Tool string
	Args map[string]any // as canon.Parse gave them; nil is none
	Key  string
	// Keyless is for a protocol that has no key: without one, a write is told from its repeats by its content,
	// unless the contract requires a key.
	Keyless bool
	Tenant  string           // if set, it must be the actor's
	Expires time.Time        // it does not start after this; if zero, the gate chooses
	Budget  map[string]int64 // the most that it may cost, in the units that are named
	// Progress, if set, is told how the target is getting on. It must not block.
	Progress func(progress, total float64, message string)
	// Watch, if set, follows the resource that is read.
	Watch *target.Watch
}

// Call takes a request through the gate, and returns its action, refused or not.
// It returns while that is pending, and also running if it repeats an earlier one.
// Ending ctx cancels a read, and never a write. An error means that nothing was sent.
func (s *Session) Call(ctx context.Context, r Request) (a *store.Action, repeated bool, err error) {
	if !s.enter() {
		return nil, false, errStopping
	}
	defer s.work.Done()
	e, done := s.currentContract()
	defer done()
	if d := policy.CheckOwnBudget(e.contract, r.Budget); !d.Allowed() {
		return nil, false, &gate.Refusal{Decision: d}
	}
	c, err := s.newCall(e, r, nil)
	if err != nil {
		return nil, false, err
	}
	if c.tool == nil || c.tool.spec.Read {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.life, cancel)()
	} else {
		ctx = tracing.Join(s.life, tracing.Parent(ctx))
	}
	result := c.pass(ctx)
	a = result.Entry
	if c.result != nil && !result.Attached {
		whole := *a
		whole.Result, whole.Verbose, a = c.result.Value, c.result.MCP, &whole
	}
	return a, result.Attached, nil
}

func claim(parts ...string) []byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return sum[:20]
}

// Do passes an action of the run's agent through the run's gate, under the contract in force. Its errors are those of gate.Gate.Do.
func (s *Session) Do(ctx context.Context, a gate.Action) (gate.Result, error) {
	e, done := s.currentContract()
	done() // it calls no target, and may take long
	if _, err := s.follow(e); err != nil {
		return gate.Result{}, gate.Refuse(policy.Unavailable, "the store cannot be used: "+err.Error(), "")
	}
	a.By, a.ContractDigest = gate.Agent(), e.digest
	return s.gate.Do(ctx, a)
}

// Reject is gate.Gate.Reject for the run's agent, under the contract in force.
func (s *Session) Reject(ctx context.Context, actionType string, a gate.Action, why policy.Decision) {
	e, done := s.currentContract()
	defer done()
	if _, err := s.follow(e); err == nil {
		a.By, a.ContractDigest = gate.Agent(), e.digest
		s.gate.Reject(context.WithoutCancel(ctx), actionType, a, why)
	}
}

// DoOutsideRun passes an operator's action that belongs to no run through the gate.
func (g *Gateway) DoOutsideRun(ctx context.Context, a gate.Action) error {
	e, done := g.currentContract()
	done()
	return g.Gates.DoForSite(ctx, gate.Identity{Run: store.SiteLog, Actor: proof.Actor{Name: a.By.Name(), Tenant: store.DefaultTenant}, ContractDigest: e.digest}, a)
}

// Wait returns an action once it is final, or as it is when ctx ends or the gateway
// stops. For one that the run may not see, the error is store.ErrNoAction.
func (s *Session) Wait(ctx context.Context, id string) (*store.Action, error) {
	if err := s.maySee(id); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-s.quit:
			cancel()
		case <-ctx.Done():
		}
	}()
	return s.Gates.Await(ctx, id, func(a *store.Action) bool {
		if a.Approved() && a.Worker == "" && s.Granted { // its own gateway may be gone for good
			s.carryOn(a, s.resume)
		}
		return a.Status.Final()
	})
}

// Appeal puts a denied action to another reviewer.
func (s *Session) Appeal(id, reason string) (*store.Action, error) {
	if err := errors.Join(s.maySee(id), s.Live()); err != nil {
		return nil, err
	}
	a, err := s.Store.Action(id)
	if scope, _, scopeErr := s.scope(); err != nil || scopeErr != nil {
		return nil, errors.Join(err, scopeErr)
	} else if a.Scope != scope {
		return nil, gate.Refuse(policy.Conflict, "its tenant has been reset since", "propose it again")
	}
	return gate.Appeal(s.Store, id, s.Actor.Name, reason)
}

func (s *Session) maySee(id string) error {
	a, err := s.Store.Action(id)
	if err != nil {
		return err
	}
	scope, _, err := s.scope()
	if err == nil && (a.Type != gate.TypeTool || a.Undoes != "" || a.Run != s.Run && (a.Scope != scope || s.Live() != nil)) {
		return fmt.Errorf("%w: %.80q", store.ErrNoAction, id)
	}
	return err
}
