package fleet

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/store"
)

// ErrPaused is the refusal of what a paused sandbox cannot do.
var ErrPaused = gate.Refuse(policy.Conflict, "the sandbox is paused", "resume it")

func checkLease(lease time.Duration) error {
	if lease <= 0 || lease > MaxSandboxLease {
		return badRecipe("the lease must be over zero, and at most %s", MaxSandboxLease)
	}
	return nil
}

// leaseEnd returns when a lease that begins now ends. That of a sandbox which ends with its run is never past the run's.
func (all *Sandboxes) leaseEnd(e *entry, lease time.Duration) (time.Time, error) {
	end := time.Now().Add(lease)
	if err := checkLease(lease); err != nil || !e.isBound() {
		return end, err
	}
	standing, err := all.state.Store.Authority(e.Parent)
	return standing.Cap(end), err
}

// Renew has the lease end so long from now, which may be sooner than it did.
func (b *Sandbox) Renew(ctx context.Context, by Caller, lease time.Duration) error {
	return b.manage(ctx, by, "renew", func() error {
		b.starting.Lock()
		defer b.starting.Unlock()
		end, err := b.all.leaseEnd(b.entry(), lease)
		if err != nil {
			return err
		} else if b.entry().leaseIsOver() { // lapse may have seen that
			return errMoved
		} else if b.entry().State != store.SandboxOpen {
			return ErrPaused
		} else if err := b.follow(by); err != nil {
			return err
		}
		return b.change(noSync, func(e *entry) { e.Expires = end })
	})
}

// Resume opens a sandbox that is paused, and has any last for at least a lease from now. key is as in Recipe.
func (b *Sandbox) Resume(ctx context.Context, by Caller, lease time.Duration, key string) error {
	if err := b.seatOrPassOn(); err != nil {
		return err
	}
	b.starting.Lock()
	defer b.starting.Unlock()
	err := b.manage(ctx, by, "resume", func() error { return b.resume(ctx, by, lease, key) })
	if b.entry().State == store.SandboxPaused {
		b.unseat()
	}
	return err
}

// resume leaves a sandbox that cannot start as it was, since the short lease would be the end of its files. The caller holds b.starting.
func (b *Sandbox) resume(ctx context.Context, by Caller, lease time.Duration, key string) error {
	before := b.entry()
	wasPaused := before.State == store.SandboxPaused
	if _, err := b.all.leaseEnd(before, lease); err != nil {
		return err
	} else if before.leaseIsOver() { // lapse may have seen that
		return errMoved
	} else if err := b.follow(by); err != nil {
		return err
	} else if err := b.seat(); err != nil {
		return err
	} else if err := b.change(noSync, func(e *entry) { e.State = store.SandboxOpen }); err != nil {
		return err
	}
	if wasPaused {
		if _, err := b.ensureHolding(ctx, by, admitAny); err != nil {
			return cmp.Or(b.pause("it could not start", before.Expires), err)
		}
	}
	end, err := b.all.leaseEnd(before, lease)
	if err != nil {
		return err
	}
	return b.change(noSync, func(e *entry) {
		if wasPaused || !e.Expires.IsZero() && end.After(e.Expires) {
			e.Expires = end
		}
		if key != "" {
			e.Keys = withLast(e.Keys, key, maxKeys)
		}
	})
}

// Pause ends a sandbox's processes, and keeps its files until it is resumed.
func (b *Sandbox) Pause(ctx context.Context, by Caller) error {
	if b.needsRunToSave() {
		if _, err := b.ensure(ctx, by); err != nil {
			return err
		}
	}
	return b.manage(ctx, by, "pause", func() error {
		b.starting.Lock()
		defer b.starting.Unlock()
		if w := b.running(); w != nil { // so that a pause which cannot save is refused before it ends anything
			if err := b.checkpoint(w); err != nil {
				return err
			}
		}
		return b.pause("it was paused", time.Now().Add(PausedFor))
	})
}

// pause needs b.starting. Files that cannot be saved stay in this state folder, and are tried again later.
func (b *Sandbox) pause(why string, until time.Time) error {
	if b.isLeaving() {
		return errMoved
	} else if b.entry().State == store.SandboxPaused {
		return ErrPaused
	}
	b.halt(why)
	reportError(b.all.state, b.id, b.rest())
	err := b.change(durable, func(e *entry) { e.State, e.Expires = store.SandboxPaused, until })
	if err == nil {
		b.unseat()
	}
	return err
}

// Close ends the sandbox. What it has staged stays, and its other files go.
func (b *Sandbox) Close() error { return b.end(func(string) error { return nil }) }

// Kill is Close on a caller's word. As a bare sandbox has no other files, that is a discard.
func (b *Sandbox) Kill(ctx context.Context, by Caller) error {
	if b.entry().Recipe.Bare {
		return b.Discard(ctx, by)
	} else if !by.isAgent() && !by.isOperator() {
		return NoSandbox()
	}
	return b.Close()
}

// Discard ends the sandbox and drops its changes, if the gate allows that.
func (b *Sandbox) Discard(ctx context.Context, by Caller) error {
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

// end stops the sandbox, and then calls dispose with the run that has its changes, if this state folder has one.
func (b *Sandbox) end(dispose func(run string) error) error {
	if !b.beginLeaving() {
		return errMoved
	}
	defer b.forget()
	b.mu.Lock()
	b.closing = true
	b.mu.Unlock()
	b.abandonStart()
	b.starting.Lock()
	defer b.starting.Unlock()
	b.halt("it was closed")
	all, e := b.all, b.entry()
	var err error
	if r, missing := all.state.Store.Run(e.latest()); missing == nil && len(e.Runs) > 0 && !e.Recipe.Bare && all.state.Store.Owns(r) {
		err = dispose(r.ID)
	}
	if failed := b.remove(); failed != nil {
		return errors.Join(err, failed)
	}
	all.removeDisk(e)
	return errors.Join(err, changes.CollectWorkspace(all.state, all.workspaceOf(e)))
}

// remove deletes its row. Another stands for its archive until that is deleted too.
func (b *Sandbox) remove() error {
	b.writing.Lock()
	defer b.writing.Unlock()
	all, e := b.all, b.entry()
	rest := entry{store.Sandbox{ID: e.Disk, Service: e.Service, Tenant: e.Tenant, State: store.SandboxClosed}, record{Version: recordVersion, Expires: time.Now().Add(time.Minute)}}
	archived := e.Saved.Key != nil
	err := all.write(noSync, e.Tenant, func(tx *store.Tx) error {
		if err := tx.DeleteSandbox(e.Sandbox); err != nil || !archived {
			return err
		}
		return tx.AddSandbox(rest.row())
	})
	if errors.Is(err, store.ErrChanged) {
		return errMoved
	} else if err != nil {
		return err
	} else if archived {
		all.tidying.Go(func() { reportError(all.state, b.id, all.removeArchive(&rest)) })
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stored.State = store.SandboxClosed
	return nil
}

// nextLook needs b.mu.
func (b *Sandbox) nextLook() time.Duration {
	wait := time.Until(b.used.Add(b.all.Idle))
	if wait <= 0 {
		wait = b.all.Idle
	}
	if !b.stored.Expires.IsZero() {
		wait = min(wait, time.Until(b.stored.Expires))
	}
	return wait
}

// check is called by the sandbox's timer.
func (b *Sandbox) check() {
	if !b.enter() {
		return
	}
	defer b.leave()
	err := b.review()
	reportError(b.all.state, b.id, err)
	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil {
		b.timer.Reset(min(b.all.Idle, 10*time.Second))
	} else if !b.leaving {
		b.timer.Reset(b.nextLook())
	}
}

// review ends a sandbox whose lease or owner is over, and stops one that is idle. The caller has entered it.
func (b *Sandbox) review() error {
	e := b.entry()
	if gone, err := b.all.ownerIsGone(e); err != nil {
		return err
	} else if gone {
		return b.Close()
	} else if e.leaseIsOver() {
		return b.lapse()
	} else if e.State != store.SandboxOpen && e.Unsaved != "" {
		return b.saveAgain()
	} else if e.Recipe.Bare || !b.starting.TryLock() { // a program expects its servers to run until the lease ends
		return nil
	}
	defer b.starting.Unlock()
	b.mu.Lock()
	idle := b.calls == 1 && time.Since(b.used) >= b.all.Idle
	b.mu.Unlock()
	if w := b.running(); w != nil && idle && !w.isBusy() {
		w.stop("it was idle for " + b.all.Idle.String())
	}
	return nil
}

func (b *Sandbox) saveAgain() error {
	b.starting.Lock()
	defer b.starting.Unlock()
	if b.entry().State == store.SandboxOpen {
		return nil
	}
	return b.rest()
}

func (all *Sandboxes) ownerIsGone(e *entry) (bool, error) {
	if e.Owner == "" {
		return false, nil
	} else if gone, err := (toolcall.Owner{Tenant: e.Tenant, Era: e.Era}).Gone(all.state.Store); gone || err != nil || !e.isBound() {
		return gone, err
	}
	r, err := all.state.Store.Run(e.Parent)
	if errors.Is(err, store.ErrNotFound) {
		return true, nil
	}
	return err == nil && (!r.State.Open() || !r.Expires.IsZero() && !time.Now().Before(r.Expires)), err
}

// lapse deals with the end of a lease, unless another caller has, or has renewed it just in time.
func (b *Sandbox) lapse() error {
	b.abandonStart()
	b.starting.Lock()
	if e := b.entry(); e.leaseIsOver() && !b.all.pausesAtEnd(e) {
		b.starting.Unlock()
		return b.Close()
	}
	defer b.starting.Unlock()
	if !b.entry().leaseIsOver() {
		return nil
	}
	return b.pause("its lease ended", time.Now().Add(PausedFor))
}

// pausesAtEnd is also true of a bare sandbox whose owner an operator has stopped. It could not be renewed, and its files may be evidence.
func (all *Sandboxes) pausesAtEnd(e *entry) bool {
	if e.State != store.SandboxOpen || e.Recipe.AutoPause || !e.Recipe.Bare {
		return e.State == store.SandboxOpen && e.Recipe.AutoPause
	}
	standing, err := all.state.Store.Authority(e.Parent)
	if err != nil {
		standing, err = all.state.Store.TenantAuthority(e.Tenant)
	}
	return err != nil || standing.Pause != nil
}
