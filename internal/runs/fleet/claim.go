package fleet

import (
	"errors"
	"hash/fnv"
	"os"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	// parkWithin is how long a gateway that stops waits for the calls in its sandboxes.
	parkWithin = 10 * time.Second
	parkAtOnce = 8
)

// errMoved says that a sandbox left this process before a call had any effect on it. With tries again.
var errMoved = gate.Refuse(policy.Unavailable, "the sandbox is moving between gateways", "send it again in a second")

func isMoved(err error) bool { return errors.Is(err, errMoved) }

func stopping() error {
	return gate.Refuse(policy.Unavailable, "Cordon is stopping", "send it again in a moment")
}

// With calls use with a sandbox of the caller's, which stays in this process until use returns. If another gateway
// is to take the request, the error is an *Elsewhere. use is called again only if the sandbox had moved before it had any effect.
func (all *Sandboxes) With(by Caller, id string, use func(*Sandbox) error) error {
	return all.with(id, func(e *entry) bool { return e.State != store.SandboxSnapshot && by.mayUse(e) }, use)
}

// WithSnapshot is With for a snapshot.
func (all *Sandboxes) WithSnapshot(by Caller, id string, use func(*Sandbox) error) error {
	return all.with(id, func(e *entry) bool { return e.State == store.SandboxSnapshot && by.mayUse(e) }, use)
}

func (all *Sandboxes) with(id string, wanted func(*entry) bool, use func(*Sandbox) error) (err error) {
	once := func() error {
		b, err := all.acquire(id, wanted)
		if err != nil {
			return err
		}
		defer b.leave()
		if b.entry().leaseIsOver() {
			if err := b.lapse(); err != nil {
				return err
			}
			return errMoved
		}
		return use(b)
	}
	for range 5 {
		if err = once(); !isMoved(err) {
			break
		}
	}
	return err
}

func (all *Sandboxes) claimLock(id string) *sync.Mutex {
	sum := fnv.New32a()
	sum.Write([]byte(id))
	return &all.claiming[sum.Sum32()%uint32(len(all.claiming))]
}

// acquire returns a sandbox that has counted the caller.
func (all *Sandboxes) acquire(id string, wanted func(*entry) bool) (*Sandbox, error) {
	lock := all.claimLock(id)
	lock.Lock()
	all.mu.Lock()
	b := all.held[id]
	all.mu.Unlock()
	if b == nil {
		defer lock.Unlock()
		return all.claim(id, wanted)
	}
	lock.Unlock()
	if !wanted(b.entry()) {
		return nil, NoSandbox()
	} else if b.enter() {
		return b, nil
	}
	<-b.left
	return nil, errMoved
}

// claim takes a sandbox that this process does not hold, unless another should have it.
func (all *Sandboxes) claim(id string, wanted func(*entry) bool) (*Sandbox, error) {
	if !isID(id) {
		return nil, NoSandbox()
	}
	found, err := all.entries(store.SandboxFilter{ID: id})
	if err != nil {
		return nil, err
	} else if len(found) == 0 || found[0].State == store.SandboxClosed || !wanted(&found[0]) {
		return nil, NoSandbox()
	}
	e := found[0]
	if err := all.route(&e); err != nil {
		return nil, err
	}
	earlier := e.Claim
	e.Worker, e.Claim = all.worker, store.NewRunID()
	if err := all.takeOver(&e); err != nil {
		return nil, err
	}
	err = all.write(durable, e.Tenant, func(tx *store.Tx) error { return tx.SaveSandbox(e.row(), earlier) })
	if errors.Is(err, store.ErrChanged) {
		return nil, errMoved
	} else if err != nil {
		return nil, err
	}
	b := all.newSandbox(e)
	all.hold(b)
	return b, nil
}

// route returns nil if this process is the one to claim a sandbox.
func (all *Sandboxes) route(e *entry) error {
	if e.Worker != all.worker && all.isAlive(e.Worker) {
		return all.towards(e.Worker)
	} else if e.OnDisk && !all.hasDisk(e) {
		if there := all.onHost(e.Host); there != nil { // it has started again, and nothing need be lost
			return there
		}
	}
	all.mu.Lock()
	closed, room := all.closed, all.hasRoom(e.Tenant) && !all.draining
	all.mu.Unlock()
	if closed || !room && e.State == store.SandboxOpen {
		if there := all.withRoom(e); there != nil {
			return there
		} else if closed {
			return stopping()
		}
	}
	return nil
}

// hasDisk reports whether a sandbox's files are in this state folder. A store that was moved or restored may have no name for that.
func (all *Sandboxes) hasDisk(e *entry) bool {
	here := all.state.Store.Host()
	_, err := os.Stat(all.diskOf(e))
	return e.OnDisk && err == nil && (e.Host == here || e.Host == "" || here == "")
}

// takeOver settles what the last process to have a sandbox left undone.
func (all *Sandboxes) takeOver(e *entry) error {
	here := all.state.Store.Host()
	if e.Running {
		if err := all.settleRun(e); err != nil {
			return err
		}
	}
	switch {
	case all.hasDisk(e) || !e.OnDisk:
	case all.Bucket == nil && e.Host != here: // its files wait for that machine
		return nil
	default:
		e.lose()
	}
	e.Host = here
	return nil
}

// lose gives a sandbox's disk up, and goes back to its checkpoint.
func (e *entry) lose() {
	e.OnDisk, e.Refill, e.Restored, e.Unsaved = false, true, e.Saved.Taken, ""
	e.Untold = "the sandbox's gateway was lost, so it was restored from its checkpoint of " + e.Restored.UTC().Format(time.RFC3339) + ". What was written after that is gone"
	if e.Saved.Taken.IsZero() {
		e.Restored, e.Ready = e.Opened, !e.Recipe.hasResources()
		e.Untold = "the sandbox's files were lost with its gateway before any checkpoint, so it is as it was when it was opened"
	}
}

// settleRun ends the run that a sandbox had when its gateway ended.
func (all *Sandboxes) settleRun(e *entry) error {
	e.Running, e.Ended = false, "its gateway ended"
	r, err := all.state.Store.Run(e.latest())
	switch {
	case errors.Is(err, store.ErrNotFound) || err == nil && r.State == store.Failed: // it was being started
		e.Runs = e.Runs[:max(0, len(e.Runs)-1)]
		return nil
	case err != nil || all.state.Store.Owns(r): // the next start recovers it
		return err
	case all.Bucket == nil:
		return nil
	}
	return errors.Join(operator.Service{Store: all.state.Store, By: "cordon"}.Abandon(r.ID), gate.KeepEstimates(all.state.Store, r))
}

// release gives up the claim on a sandbox that is leaving, and has no processes.
func (b *Sandbox) release() error {
	defer b.forget()
	return b.change(noSync, func(e *entry) { e.Worker = "" })
}

// park saves a sandbox and gives it up, once its calls have ended or the deadline has come. It takes one of turns for that.
func (b *Sandbox) park(deadline time.Time, turns chan struct{}) error {
	if !b.beginLeaving() {
		return nil
	}
	for b.callers() > 0 && time.Now().Before(deadline) {
		time.Sleep(10 * time.Millisecond)
	}
	b.abandonStart()
	turns <- struct{}{}
	defer func() { <-turns }()
	b.starting.Lock()
	defer b.starting.Unlock()
	b.halt("its gateway was stopped")
	return errors.Join(b.rest(), b.release())
}

func (b *Sandbox) callers() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.calls
}

func (b *Sandbox) abandonStart() {
	b.mu.Lock()
	abandon := b.abandon
	b.mu.Unlock()
	if abandon != nil {
		abandon()
	}
}

// disown drops a sandbox that another process has claimed, which took this one for dead.
func (b *Sandbox) disown() {
	if !b.beginLeaving() {
		return
	}
	b.all.tidying.Go(func() {
		b.starting.Lock()
		defer b.starting.Unlock()
		b.halt("another gateway took it over")
		b.forget()
	})
}
