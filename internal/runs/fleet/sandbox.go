package fleet

import (
	"context"
	"sync"
	"time"
)

// The labels of a sandbox's runs.
const (
	sandboxLabel = "cordon.run/sandbox"
	idLabel      = "cordon.run/id" // a warm one's run has none, as it began before the sandbox did
	ownerLabel   = "cordon.run/owner"
)

// A Sandbox is one that this process has claimed. Its processes belong to one run at
// a time: when that ends, the next call starts another, with the same files.
type Sandbox struct {
	all  *Sandboxes
	id   string
	left chan struct{} // closed when this process no longer has it

	// The locks are taken in this order.
	starting sync.Mutex // held while a run is started or stopped; guards terms
	terms
	saving sync.Mutex // held while its files are saved or restored; guards keeper
	keeper
	writing sync.Mutex // held while its row is written

	mu      sync.Mutex // guards the rest
	stored  entry
	guest   *guestRun
	calls   int
	used    time.Time
	timer   *time.Timer
	seated  bool               // it counts against the gateway's capacity, and so stays when its calls have ended
	leaving bool               // it takes no new caller
	closing bool               // and its files are no longer wanted
	abandon context.CancelFunc // gives up on the start that is under way
	usage   history
}

func (all *Sandboxes) newSandbox(e entry) *Sandbox {
	return &Sandbox{all: all, id: e.ID, left: make(chan struct{}), stored: e, used: time.Now()}
}

// hold makes a sandbox whose row this process has claimed one of its own, with one caller.
func (all *Sandboxes) hold(b *Sandbox) {
	all.mu.Lock()
	b.mu.Lock()
	all.held[b.id] = b
	b.calls, b.timer = 1, time.AfterFunc(b.nextLook(), b.check)
	late := all.closed
	b.mu.Unlock()
	all.mu.Unlock()
	if late { // Close has not seen it, so it must start nothing
		b.unseat()
	}
}

// enter counts a caller until leave, unless the sandbox is leaving this process.
func (b *Sandbox) enter() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.leaving {
		b.calls++
	}
	return !b.leaving
}

// leave gives up the claim on a sandbox that was held only for its callers, unless no other process could claim it.
func (b *Sandbox) leave() {
	b.mu.Lock()
	b.calls--
	last := b.calls == 0 && !b.seated && !b.leaving && b.all.service != ""
	b.leaving = b.leaving || last
	b.mu.Unlock()
	if last {
		reportError(b.all.state, b.id, b.release())
	}
}

// touch notes that the sandbox is in use.
func (b *Sandbox) touch() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used = time.Now()
}

// beginLeaving reports whether this call was the one to stop the sandbox from taking callers. That caller must end in forget.
func (b *Sandbox) beginLeaving() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	first := !b.leaving
	b.leaving = true
	return first
}

func (b *Sandbox) isLeaving() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.leaving
}

// forget ends this process's part in a sandbox that is leaving.
func (b *Sandbox) forget() {
	b.unseat()
	b.all.mu.Lock()
	defer b.all.mu.Unlock()
	delete(b.all.held, b.id)
	b.timer.Stop()
	close(b.left)
}

// current returns its last run in this process, which may have ended, or nil.
func (b *Sandbox) current() *guestRun {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.guest
}

// running returns its run if that is alive, or nil.
func (b *Sandbox) running() *guestRun {
	if w := b.current(); w != nil && w.alive() {
		return w
	}
	return nil
}

// halt ends its processes, and returns once their run is sealed. The caller holds b.starting.
func (b *Sandbox) halt(why string) {
	if w := b.current(); w != nil {
		w.stop(why)
	}
}
