// Package toolcall turns an agent's tool calls into actions for the gate, and
// carries them on once their caller has gone: after an approval, after a crash,
// and when an operator wants one undone.
//
// A Gateway is what the user docs call one: the server side of a contract's tools.
// The gate decides, and this package supplies its steps.
//
// It assumes that the agent has no other way to a
// target, and knows of a target's state only what the observe tool tells it.
package toolcall

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// cordon is the principal of what Cordon does by itself for an operator, such as resetting a tenant.
func cordon() gate.Principal { return gate.Operator("cordon") }

// Options say where a gateway works.
type Options struct {
	Store *store.Store
	Gates *gate.Registry
	// Service names the contract across reloads and restarts. Pins and waiting actions belong to it.
	Service string
	// Granted has it carry on the approved actions of granted runs.
	Granted bool
	// Notify is told what an operator should hear about.
	Notify func(text string)
	// Asked, if set, is told of each action of a granted run that begins to wait for a reviewer.
	Asked func(store.Action, proof.Review)
}

// A Gateway serves one contract's tools. It is safe for concurrent use.
type Gateway struct {
	Options
	life context.Context // of work that outlasts its caller
	end  context.CancelFunc
	quit chan struct{}
	work sync.WaitGroup

	mu       sync.Mutex // guards the rest, and orders work.Add before work.Wait
	closed   bool
	current  *loadedContract
	sessions map[string]*Session
	hosted   *Session        // of the run that this process holds, if it does
	busy     map[string]bool // actions being carried on
	changed  chan struct{}   // closed at the next Load
	outdated error           // why the contract that is meant is not in force
}

// A loadedContract is a contract with its targets and tools.
type loadedContract struct {
	contract     *contract.Contract
	digest, text string
	mandate      Mandate
	links        map[string]*link
	tools        map[string]*tool
	users        sync.WaitGroup
}

// A Connector makes the client of one instance of a target, and dials nothing.
type Connector func(*contract.Target, Owner) (target.Target, error)

// New returns a gateway that has no tools until Load.
func New(o Options) *Gateway {
	g := &Gateway{Options: o, quit: make(chan struct{}), sessions: map[string]*Session{}, busy: map[string]bool{}, changed: make(chan struct{})}
	g.life, g.end = context.WithCancel(context.Background())
	g.current = &loadedContract{contract: contract.Default()}
	return g
}

// Load has c decide from now on. text is c as it may be stored. If it fails, nothing
// changes. Calls must not overlap. Without check, no target is contacted.
func (g *Gateway) Load(c *contract.Contract, text string, connect Connector, check bool) error {
	return g.LoadUnder(nil, c, text, connect, check)
}

// LoadUnder is Load for a contract that a catalog may have chosen.
func (g *Gateway) LoadUnder(m Mandate, c *contract.Contract, text string, connect Connector, check bool) (err error) {
	old, done := g.currentContract()
	done()
	e := &loadedContract{contract: c, digest: c.Digest(), text: text, mandate: m, links: map[string]*link{}, tools: map[string]*tool{}}
	host, _ := g.host()
	for _, spec := range c.Targets {
		l := newLink(c, spec, connect)
		if kept := old.links[spec.Name]; kept != nil && spec.Reach != nil && kept.identity == l.identity && kept.spec.Reach.Digest() == spec.Reach.Digest() {
			l = kept // a running server may hold state
		} else if _, done, err := l.use(host); err != nil {
			e.retire(old)
			return fmt.Errorf("targets.%s: %w", spec.Name, err)
		} else {
			done()
		}
		e.links[spec.Name] = l
	}
	for _, spec := range c.Callable() {
		e.tools[spec.Name] = &tool{spec: spec, link: e.links[spec.Target], loaded: e, gateway: g, watched: !spec.Read && spec.Observe == nil && observedByAnother(c, spec)}
	}
	if check {
		if err := g.check(e, host); err != nil {
			e.retire(old)
			return err
		}
	}
	for _, l := range e.links {
		l.reconnect(connect)
	}
	g.mu.Lock()
	g.current, g.outdated = e, nil
	close(g.changed)
	g.changed = make(chan struct{})
	g.mu.Unlock()
	g.spawn(func() {
		old.users.Wait()
		old.retire(e)
	})
	return nil
}

// MarkOutdated says that the contract in force is no longer the one that is meant, as that
// failed to load. It may allow what was to be taken away, so writes are refused until a Load succeeds.
func (g *Gateway) MarkOutdated(why error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.outdated = why
}

// Outdated returns what MarkOutdated was told, or nil if a Load has succeeded since.
func (g *Gateway) Outdated() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.outdated
}

// checkWithin bounds the wait for targets at load. One that is slower is checked when it is called.
const checkWithin = 20 * time.Second

// check pins what is seen for the first time, and holds the conditions against the targets' schemas.
func (g *Gateway) check(e *loadedContract, host Owner) error {
	ctx, cancel := context.WithTimeout(g.life, checkWithin)
	defer cancel()
	since := time.Now()
	var asking sync.WaitGroup
	var silent sync.Map
	for _, l := range e.links {
		if policy.Environment(e.contract, l.spec).Allowed() {
			asking.Go(func() {
				if _, err := l.definitions(ctx, host, "tools", since); err != nil {
					silent.Store(l, true)
					g.Notify(fmt.Sprintf("the target %s does not answer, and is tried again with each call: %v", l.spec.Name, err))
				}
			})
		}
	}
	asking.Wait()
	for _, spec := range e.contract.Callable() {
		t := e.tools[spec.Name]
		if _, skip := silent.Load(t.link); skip {
			continue
		}
		_, err := t.prepare(ctx, host, since)
		if faulty, ok := errors.AsType[*RulesError](err); ok {
			return faulty
		} else if refusal, ok := errors.AsType[*gate.Refusal](err); ok {
			section, key := contract.SplitName(spec.Name)
			g.Notify(fmt.Sprintf("the %s %s is blocked: %s; %s", strings.TrimSuffix(section, "s"), key, refusal.Decision.Reason, refusal.Decision.Fix))
		}
	}
	return nil
}

// retire closes the targets that next does not use.
func (e *loadedContract) retire(next *loadedContract) {
	for name, l := range e.links {
		if next.links[name] != l {
			l.close()
		}
	}
}

// currentContract returns the contract in force, whose targets stay open until done.
func (g *Gateway) currentContract() (e *loadedContract, done func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.current.users.Add(1)
	return g.current, g.current.users.Done
}

// Contract returns the contract in force, and a channel that is closed when another is loaded.
func (g *Gateway) Contract() (*contract.Contract, <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.current.contract, g.changed
}

// enter reports whether work may begin. If so, the caller must call g.work.Done.
func (g *Gateway) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.work.Add(1)
	}
	return !g.closed
}

func (g *Gateway) spawn(f func()) {
	if g.enter() {
		go func() {
			defer g.work.Done()
			f()
		}()
	}
}

// grace is how long Close lets the calls in flight finish.
const grace = 10 * time.Second

// Close takes no more calls, waits for those in flight, and closes the targets.
func (g *Gateway) Close() {
	g.mu.Lock()
	if !g.closed {
		close(g.quit)
	}
	g.closed = true
	g.mu.Unlock()
	timer := time.AfterFunc(grace, g.end)
	g.work.Wait()
	timer.Stop()
	g.end()
	g.current.retire(&loadedContract{})
	g.forgetSessions(0)
}
