// Package gate is the one path that every action takes: decide, record, act.
//
// No action runs unless it was allowed and the log took that decision. The
// gate knows no kind of action in detail, and assumes that an Action has
// effects only in Act. The record of an action that is not Durable may still
// be in memory when the action starts, so a crash can lose it.
package gate

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"sync"

	"github.com/cordon-run/cordon/internal/policy"
	"github.com/cordon-run/cordon/internal/proof"
)

// Outcomes that the gate records. Act may name others.
const (
	Admitted = "admitted" // allowed, and about to run
	Executed = "executed" // Act succeeded and named no outcome
	Failed   = "failed"   // Act failed and named no outcome
	Rejected = "rejected" // refused, so Act never ran
)

// An Identity says on whose authority a gate acts.
type Identity struct {
	Run, Actor, ContractDigest string
}

// A Recorder is a run's log. It must be safe for concurrent use, and must not
// keep an event's Detail after it returns.
type Recorder interface {
	Append(proof.Event) error // may return before the event is stored
	Commit(proof.Event) error // returns once the event is durable
	Err() error               // non-nil once the log has failed
}

// An Action is something that would leave the sandbox. Its functions are
// called at most once each, in the order below, on the goroutine that calls Do.
type Action struct {
	Type, Resource string
	// Durable is for an action that writes or spends: its decision is on disk
	// before it starts, and its outcome before Do returns.
	Durable bool
	// Detail is read when the decision is recorded, so Observe may add to it.
	Detail map[string]any

	// Policy judges the request alone. Nil denies.
	Policy func() policy.Decision
	// Observe learns what Conditions needs. It runs only for what Policy allows.
	Observe func(context.Context) error
	// Conditions judges what was observed.
	Conditions func() policy.Decision
	// Act has the effect.
	Act func(context.Context) (outcome string, err error)
}

// A Result says what became of an action.
type Result struct {
	ID       string
	Decision policy.Decision
	Outcome  string
}

// A Gate decides and records the actions of one run. It is safe for concurrent use.
type Gate struct {
	id       Identity
	log      Recorder
	refusals tally

	mu       sync.Mutex // guards closed, and orders inFlight.Add before inFlight.Wait
	closed   bool
	inFlight sync.WaitGroup
}

// New returns an open gate that records in log.
func New(id Identity, log Recorder) *Gate {
	return &Gate{id: id, log: log}
}

// Do takes an action through the gate.
//
// If the error is a *Refusal, Act did not run. Any other error comes from Act,
// or says that the outcome of an action that did run could not be recorded.
func (g *Gate) Do(ctx context.Context, a Action) (Result, error) {
	if g.enter() {
		defer g.inFlight.Done()
	}
	p := &passage{gate: g, action: a, id: newActionID()}
	if refusal := p.decide(ctx); refusal != nil {
		return p.refuse(refusal, p.recordDenial(refusal))
	}
	if err := p.recordAdmission(); err != nil {
		refusal := unavailable("the action could not be recorded", err)
		return p.refuse(refusal, p.recordUnrecordable(refusal))
	}
	// Recording can block, and the run may have ended meanwhile.
	if refusal := p.checkLiveness(ctx); refusal != nil {
		return p.refuse(refusal, p.recordOutcome(Rejected, refusal.Decision.Code, refusal.Decision.Reason))
	}
	return p.act(ctx)
}

// Close ends the run's authority: later actions are refused, and recorded as
// such. It returns once the actions in flight have, so Act must not call it.
func (g *Gate) Close() {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	g.inFlight.Wait()
}

func (g *Gate) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.inFlight.Add(1)
	}
	return !g.closed
}

func (g *Gate) isClosed() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.closed
}

func newActionID() string {
	var id [8]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}
