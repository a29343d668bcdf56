package fleet

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/store"
)

// sandboxLabel marks the runs of a sandbox.
const sandboxLabel = "cordon.run/sandbox"

// A Sandbox is a recipe and the changes staged under it. Its processes belong to
// one run at a time: when that ends, the next call starts another, which continues it.
type Sandbox struct {
	all             *Sandboxes
	id, owner       string
	actor           proof.Actor
	recipe          Recipe
	workspace       string
	opened, expires time.Time

	starting sync.Mutex // held while a run is started or stopped; guards these
	terms
	ready   bool   // its resources are in place
	release func() // of the claim on a workspace that it made

	mu      sync.Mutex // guards the rest
	guest   *guestRun
	latest  string // the run that has its changes
	runs    []string
	calls   int
	used    time.Time
	timer   *time.Timer
	closed  bool
	abandon context.CancelFunc // gives up on the start that is under way
}

// A SandboxStatus is a sandbox as its owner sees it.
type SandboxStatus struct {
	ID      string    `json:"id"`
	State   string    `json:"state"`
	Run     string    `json:"run,omitempty"`
	Runs    []string  `json:"runs"`
	Expires time.Time `json:"expires_at,omitzero"`
}

// A SandboxDiff is what a sandbox has staged.
type SandboxDiff struct {
	Run     string
	Changes []stage.Change
	Patch   []byte
}

// Status says how it stands now.
func (b *Sandbox) Status() SandboxStatus {
	b.mu.Lock()
	defer b.mu.Unlock()
	status := SandboxStatus{b.id, "stopped", b.latest, append([]string{}, b.runs...), b.expires.UTC()}
	switch {
	case b.closed:
		status.State = "closed"
	case b.guest != nil && b.guest.alive():
		status.State = "running"
	case len(b.runs) == 0:
		status.State = "new"
	}
	return status
}

// nextLook needs mu.
func (b *Sandbox) nextLook(now time.Time) time.Duration {
	wait := b.used.Add(b.all.Idle).Sub(now)
	if wait <= 0 {
		wait = b.all.Idle
	}
	if !b.expires.IsZero() {
		wait = min(wait, b.expires.Sub(now))
	}
	return wait
}

// look closes a sandbox whose lease or owner is over, and stops one that is idle.
func (b *Sandbox) look() {
	if b.isOver() {
		reportError(b.all.state, b.id, b.Close())
		return
	}
	if b.starting.TryLock() { // if not, it is in use
		b.mu.Lock()
		w, idle := b.guest, b.calls == 0 && time.Since(b.used) >= b.all.Idle
		b.mu.Unlock()
		if w != nil && idle {
			w.stop("it was idle for " + b.all.Idle.String())
		}
		b.starting.Unlock()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.closed {
		b.timer.Reset(b.nextLook(time.Now()))
	}
}

func (b *Sandbox) isOver() bool {
	passed := func(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }
	if passed(b.expires) || b.owner == "" {
		return passed(b.expires)
	}
	r, err := b.all.state.Store.Run(b.owner)
	return err == nil && (r.State != store.Running && r.State != store.Granted || passed(r.Expires))
}

// Tenant returns its owner's tenant, or "" for an operator's sandbox.
func (b *Sandbox) Tenant() string { return b.actor.Tenant }

// Close ends the sandbox. Its changes stay staged.
func (b *Sandbox) Close() error { return b.end(func(string) error { return nil }) }

// Discard ends the sandbox and drops its changes, if the gate allows that.
func (b *Sandbox) Discard(ctx context.Context, by Caller) error {
	if !by.mayUse(b) {
		return NoSandbox()
	}
	return b.all.do(ctx, by, gate.Action{
		Kind: gate.Discard, Resource: b.id,
		Act: func(_ context.Context, permit gate.Permit) (string, error) {
			if err := permit.Check(gate.TypeDiscard); err != nil {
				return "", err
			}
			return "", b.end(func(run string) error { return changes.DiscardAny(b.all.state, run, by.name()) })
		},
	})
}

// end stops the sandbox, and then calls dispose with the run that has its changes, if there is one.
func (b *Sandbox) end(dispose func(run string) error) (err error) {
	b.mu.Lock()
	again, abandon := b.closed, b.abandon
	b.closed = true
	b.timer.Stop()
	b.mu.Unlock()
	if again {
		return nil
	} else if abandon != nil {
		abandon()
	}
	all := b.all
	defer all.ending.Done()
	all.mu.Lock()
	delete(all.open, b.id)
	all.mu.Unlock()
	b.starting.Lock()
	defer b.starting.Unlock()
	if b.guest != nil { // nobody else sets it while b.starting is held
		b.guest.stop("it was closed")
	}
	if b.latest != "" {
		err = dispose(b.latest)
	}
	if b.release != nil {
		b.release()
	}
	return errors.Join(err, changes.CollectWorkspace(all.state, b.workspace))
}

// enter counts a call, until leave.
func (b *Sandbox) enter() (leave func()) {
	count := func(n int) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.calls, b.used = b.calls+n, time.Now()
	}
	count(1)
	return func() { count(-1) }
}

// setGuest makes w the sandbox's current run. The caller must hold b.starting.
func (b *Sandbox) setGuest(w *guestRun) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.guest = w
	if w != nil && !slices.Contains(b.runs, w.id()) {
		b.latest, b.runs = w.id(), append(b.runs, w.id())
	}
}
