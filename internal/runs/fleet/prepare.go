package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// prepare returns a run of the sandbox that is alive, for a call. admit judges the call under the contract that this run has.
func (b *Sandbox) prepare(ctx context.Context, by Caller, admit func(*contract.Contract) error) (*guestRun, error) {
	if by.isAgent() {
		if err := by.session.Live(); err != nil {
			return nil, err
		}
	}
	b.touch()
	if e := b.entry(); e.State == store.SandboxPaused && e.Recipe.AutoResume {
		if err := b.resumeFor(ctx, by, e.Recipe.Lease); err != nil {
			return nil, err
		}
	}
	return b.ensureFor(ctx, by, admit)
}

// resumeFor is Resume on the word of whoever opened the sandbox, as a visitor may ask for nothing itself.
func (b *Sandbox) resumeFor(ctx context.Context, by Caller, lease time.Duration) error {
	if !by.visitor {
		return b.Resume(ctx, by, lease, "")
	}
	owner, release, err := b.asOwner(by)
	if err != nil {
		return err
	}
	defer release()
	return b.Resume(ctx, owner, lease, "")
}

// checkTold fails the first call after a sandbox has lost files, or has come to risk that, since the call may rest on them.
func (b *Sandbox) checkTold() error {
	var untold string
	if err := b.change(durable, func(e *entry) { untold, e.Untold = e.Untold, "" }); err != nil || untold == "" {
		return err
	}
	return layerError{InSandbox, gate.Refuse(policy.Conflict, untold+". This call did not run", "check its files, and go on")}
}

// ensure returns a run of the sandbox that is alive.
func (b *Sandbox) ensure(ctx context.Context, by Caller) (*guestRun, error) {
	return b.ensureFor(ctx, by, admitAny)
}

func admitAny(*contract.Contract) error { return nil }

func (b *Sandbox) ensureFor(ctx context.Context, by Caller, admit func(*contract.Contract) error) (*guestRun, error) {
	b.starting.Lock()
	defer b.starting.Unlock()
	return b.ensureHolding(ctx, by, admit)
}

// ensureHolding needs b.starting.
func (b *Sandbox) ensureHolding(ctx context.Context, by Caller, admit func(*contract.Contract) error) (*guestRun, error) {
	if b.entry().State == store.SandboxPaused {
		return nil, ErrPaused
	} else if err := b.follow(by); err != nil {
		return nil, err
	} else if w := b.running(); w != nil {
		return w, admit(b.contract)
	} else if w := b.current(); w != nil {
		w.end()
	}
	if err := b.seatOrPassOn(); err != nil {
		return nil, err
	}
	under, err := b.renew(by)
	if err != nil {
		return nil, err
	} else if err := b.all.checkUsage(b.entry().Tenant); err != nil {
		return nil, err
	} else if err := admit(b.contract); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	b.mu.Lock()
	leaving := b.leaving
	b.abandon = cancel
	b.mu.Unlock()
	if leaving {
		return nil, errMoved
	}
	untold := b.entry().Untold
	w, err := b.start(ctx, under)
	if err == nil && b.entry().Untold != untold { // the start has found something to tell
		err = admit(b.contract)
	}
	if errors.Is(err, store.ErrParentOver) {
		err = gate.Refuse(policy.Expired, "the grant under which this sandbox last ran has ended", "use it with a token of its actor that is still good")
	}
	return w, err
}

// noteEnd is called when a run of the sandbox has been sealed.
func (b *Sandbox) noteEnd(why string) {
	if !b.isClosing() {
		reportError(b.all.state, b.id, b.change(noSync, func(e *entry) { e.Running, e.Ended = false, why }))
	}
}

func (b *Sandbox) isClosing() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.closing
}
