// Package gate is the one path that every action takes: decide, record, act.
//
// No action runs unless it was allowed and the log took that decision. For one
// that is kept in the store, a single transaction claims its key, consumes its
// approval, reserves its budget and records it. Each kind of action is registered in
// kinds.go, with who may ask for it and the rule that decides.
//
// The gate assumes that its callers state the facts truly, and that an Action has effects
// only in Act. The record of an action that is not Durable may still be in memory when
// it starts, so a crash can lose it.
package gate

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// Outcomes that the gate records. Act may name others.
const (
	Admitted = "admitted"             // allowed, and about to run
	Executed = string(store.Executed) // Act succeeded and named no outcome
	Failed   = string(store.NoEffect) // Act failed and named no outcome
	Rejected = string(store.Rejected) // refused, so nothing was done
)

// An Identity says on whose authority a gate acts.
type Identity struct {
	Run            string // or store.SiteLog, for what Cordon does for the actor's tenant outside any run
	Actor          proof.Actor
	ContractDigest string
	Confined       bool // the actor is in a sandbox, away from the state folder
}

// A recorder is a run's log. It must be safe for concurrent use, and must not
// keep an event's Detail after it returns.
type recorder interface {
	Append(proof.Event) error // may return before the event is stored
	Commit(proof.Event) error // returns once the event is durable
	Draft(proof.Event) (store.Draft, error)
	Conceal(string) string
	Err() error // non-nil once the log has failed
}

// An Action is something that would leave the sandbox. Its functions are called
// in the order below, on the goroutine that calls Do, and any of them may be
// nil. After an approval, those up to Cost are called again.
type Action struct {
	By       Principal
	Kind     Kind // nil is refused
	Resource string
	// Durable is for an action that writes or spends: its decision is on disk
	// before it starts, and its outcome before Do returns.
	Durable bool
	// Detail is read each time that the action is recorded, so its functions may add to it.
	Detail map[string]any
	// ContractDigest, if set, names the contract that decides. See Gate.Follow.
	ContractDigest string

	// Entry, if set, keeps the action in the store, and Do does not wait for its
	// approval. Pass a pending entry again, once it is Approved, to carry on.
	Entry *store.Action
	// NeedsClaim refuses an entry that has no Claim, by which a retry would be told from a new action.
	NeedsClaim bool
	Terms      Terms

	// Validate refuses a request that Kind did not deny, for a fault that may take I/O to find.
	Validate func(context.Context) error
	// Prepare puts in place, by actions of their own, whatever Observe needs.
	Prepare func(context.Context) error
	// LockKey names what is written, for writes that must not overlap.
	LockKey func() (string, error)
	// Observe learns what Conditions needs. It runs only for what has not been denied.
	Observe func(context.Context) error
	// Digest names the proposal as it stands now. An approval is for that alone.
	Digest func() (string, error)
	// Conditions judges what was observed. It can deny or ask, and lifts no earlier denial.
	Conditions func() policy.Decision
	// Cost says what the action spends. It needs an Entry.
	Cost func() ([]Charge, policy.Decision)
	// Estimate is for an action whose cost is known only afterwards. It says what to set aside; see Permit.Hold.
	Estimate func() Charge
	// Describe tells a reviewer about it. The gate fills in who asks for what.
	Describe func(context.Context) (proof.Review, error)
	// Act has the effect. It returns a *Refusal only if it had none.
	Act func(context.Context, Permit) (outcome string, err error)
	// ReadBack finds out what Act really did. Revoking does not cancel it.
	ReadBack func(ctx context.Context, outcome string, err error) (string, error)
}

// Terms say whose approval counts. The zero value takes any one reviewer's, for an hour.
type Terms struct {
	contract.Approval
	Production bool
}

// A Charge is an amount of one unit, and the budget that it must fit.
type Charge struct {
	Unit   string
	Amount int64
	Budget contract.Budget
}

// A Result says what became of an action.
type Result struct {
	ID       string
	Decision policy.Decision
	Outcome  string
	Entry    *store.Action // as it is stored, if it is
	Attached bool          // Entry is an earlier action, which this one repeated
}

// A Gate decides and records the actions of one run. It is safe for concurrent use.
type Gate struct {
	registry         *Registry
	id               Identity
	log              recorder
	refusals         tally
	denials, lookups repeats
	known            atomic.Pointer[knownStanding]
	closing          chan struct{}

	mu       sync.Mutex // guards the rest, and orders inFlight.Add before inFlight.Wait
	closed   bool
	inFlight sync.WaitGroup
	effects  map[*evaluation]effect
	followed map[following]bool
	onAsk    func(store.Action, proof.Review)
}

func newGate(k *Registry, id Identity, log recorder) *Gate {
	g := &Gate{
		registry: k, id: id, log: log, closing: make(chan struct{}),
		effects: map[*evaluation]effect{}, followed: map[following]bool{{contract: id.ContractDigest}: true},
	}
	g.denials.record, g.lookups.record = g.recordCount, g.recordCount
	return g
}

// Do takes an action through the gate.
//
// If the error is a *Refusal, nothing was done. Any other error comes from Act,
// or says that the outcome of an action that did run could not be recorded.
func (g *Gate) Do(ctx context.Context, a Action) (result Result, _ error) {
	if g.enter() {
		defer g.inFlight.Done()
	}
	ctx, span := startSpan(ctx, &a)
	defer func() {
		g.registry.tell(g.id, a, result)
		endSpan(span, g.id, &a, result)
	}()
	ev := newEvaluation(g, a)
	defer ev.unlockResource()
	err := ev.decide(ctx)
	for ev.waitsHere(err) {
		if err = ev.awaitApproval(ctx); err == nil {
			err = ev.decide(ctx)
		}
	}
	if err == nil {
		return ev.act(ctx)
	}
	return ev.stop(err)
}

// Reject records the refusal of what cannot become an Action: a request too malformed to describe, or
// the rest of a stream that was let start. It allows nothing, whatever why says. A pause or a
// revocation is recorded in place of why, as for any action. Of a, it does not read Kind.
func (g *Gate) Reject(ctx context.Context, actionType string, a Action, why policy.Decision) {
	a.Kind = rejected{actionType, why}
	_, _ = g.Do(ctx, a) // the error is that refusal
}

// Type returns the action's type, as the log spells it.
func (a *Action) Type() string {
	if a.Kind == nil {
		return ""
	}
	return a.Kind.actionType()
}

// A Selection is a catalog's choice of a contract. The zero value says that no catalog chose.
type Selection struct {
	Catalog  string // the digest of Envelope
	Envelope []byte
	Detail   map[string]any // for the log
}

type following struct{ contract, catalog string }

// Follow puts a contract on the run's record, with the catalog that chose it, so that it may decide actions.
func (g *Gate) Follow(digest, text string, chosen Selection) error {
	key := following{digest, chosen.Catalog}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.followed[key] {
		return nil
	}
	err := g.registry.store.UpdateNoSync(func(tx *store.Tx) error {
		kept, err := tx.Attach([]byte(text))
		if err != nil {
			return err
		}
		detail := map[string]any{"text": kept, "attachments": []string{kept}}
		if chosen.Catalog != "" {
			if _, err := tx.Attach(chosen.Envelope); err != nil {
				return err
			}
			maps.Copy(detail, chosen.Detail)
			detail["attachments"] = []string{kept, chosen.Catalog}
		}
		return tx.Append(g.id.Run, proof.Event{Kind: proof.KindContract, ContractDigest: digest, Detail: detail})
	}, store.LogLock(g.id.Run), store.AttachLock())
	g.followed[key] = err == nil
	return err
}

// OnAsk has f called, on the goroutine of Do, when an action begins to wait for a reviewer.
func (g *Gate) OnAsk(f func(store.Action, proof.Review)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.onAsk = f
}

// Close refuses later actions, and records them as refused. It returns once
// the actions in flight have, so Act must not call it.
func (g *Gate) Close() {
	g.mu.Lock()
	if !g.closed {
		close(g.closing)
	}
	g.closed = true
	g.mu.Unlock()
	g.inFlight.Wait()
	g.denials.close()
	g.lookups.close()
	g.registry.forget(g)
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

// Evaluations end early with these, though nothing was refused.
var (
	errAttached = errors.New("it repeats an earlier action")
	errPending  = errors.New("it waits for a reviewer")
	errClosed   = errors.New("it was closed while it waited")
)

// IDLength is the length of an action's id.
const IDLength = 20

// newActionID begins with the time, so that new actions are stored side by side.
func newActionID() string {
	var id [IDLength / 2]byte
	binary.BigEndian.PutUint32(id[:], uint32(time.Now().Unix()))
	rand.Read(id[4:])
	return hex.EncodeToString(id[:])
}
