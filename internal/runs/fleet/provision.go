package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// Provision opens a sandbox. A bare one is started at once, and any other when it is first used. If another gateway is to open it, the error is an *Elsewhere.
func (all *Sandboxes) Provision(ctx context.Context, by Caller, r Recipe) (Status, error) {
	return all.provision(ctx, by, newID(), r)
}

func (all *Sandboxes) provision(ctx context.Context, by Caller, id string, r Recipe) (Status, error) {
	if len(by.tenants) > 0 {
		return Status{}, gate.Refuse(policy.Forbidden, "this token is limited to tenants, and an operator's sandbox belongs to none", "use a token from cordon grant")
	}
	b := all.newSandbox(all.newEntry(by, id, r))
	if there := all.placeOf(b.entry()); there != nil {
		return Status{}, there
	}
	resource := "workspace"
	if r.Git.URL != "" && r.check() == nil { // a URL with a login stays off the record
		resource = r.Git.URL
	} else if r.Bare {
		resource = "bare"
	}
	if err := all.open(ctx, by, b, resource, func() error { return b.settleTerms(by) }, b.seat); err != nil {
		return Status{}, err
	}
	defer b.leave()
	if r.Bare {
		if _, err := b.ensure(ctx, by); err != nil {
			return Status{}, errors.Join(err, b.Close())
		}
	} else if r.Continue != "" { // before that run goes on, or is dropped
		_, _ = b.ensure(ctx, by) // its first call tries again, and says why
	}
	return b.Status(), nil
}

// placeOf returns the way to another gateway, if that is where a new sandbox belongs.
func (all *Sandboxes) placeOf(e *entry) error {
	if e.Recipe.Continue == "" {
		return all.passOn(e)
	} else if earlier, err := all.state.Store.Run(e.Recipe.Continue); err == nil { // its changes are in one state folder
		return all.onHost(earlier.Host)
	}
	return nil
}

func (all *Sandboxes) newEntry(by Caller, id string, r Recipe) entry {
	e := entry{
		store.Sandbox{ID: id, Service: all.service, State: store.SandboxOpen, Worker: all.worker, Claim: store.NewRunID(), Disk: newID(), Opened: time.Now()},
		record{Version: recordVersion, Recipe: r, Host: all.state.Store.Host(), Ready: !r.hasResources()},
	}
	if !r.Implied {
		e.Expires = e.Opened.Add(r.Lease)
	}
	if r.Key != "" {
		e.Keys = []string{r.Key}
	}
	if by.isAgent() {
		e.Actor, e.Tenant, e.Parent, e.Owner = by.session.Actor, by.session.Actor.Tenant, by.session.Run, by.actorOwner()
		e.Era, _ = by.session.Era() // if the store does not answer, the gate refuses
		if e.Owner == "" || r.Implied {
			e.Owner = runOwner(e.Parent)
		}
	}
	return e
}

// open takes a new sandbox through the gate and stores it. If it succeeds, the caller must leave it.
func (all *Sandboxes) open(ctx context.Context, by Caller, b *Sandbox, resource string, settle, seat func() error) error {
	detail, held := map[string]any{"sandbox": b.id}, false
	if b.stored.Of != "" {
		detail["from"] = b.stored.Of
	}
	err := all.do(ctx, by, gate.Action{
		Kind: gate.Provision{Outdated: all.gateway.Outdated() != nil, Implied: b.stored.Recipe.Implied}, Resource: resource, Detail: detail,
		Validate: func(context.Context) error {
			err := settle()
			if b.contract != nil {
				detail["contract"] = b.contract.Digest()
			}
			return err
		},
		Act: func(_ context.Context, permit gate.Permit) (string, error) {
			if err := permit.Check(gate.TypeProvision); err != nil {
				return "", err
			} else if err := seat(); err != nil {
				return "", err
			} else if err := all.add(b); err != nil {
				b.unseat()
				return "", err
			}
			held = true
			return gate.Executed, nil
		},
	})
	if err != nil && held { // the record failed
		all.tidying.Go(func() { reportError(all.state, b.id, b.Close()) })
	}
	return err
}

func (all *Sandboxes) add(b *Sandbox) error {
	lock, e := all.claimLock(b.id), b.entry()
	lock.Lock()
	defer lock.Unlock()
	err := all.write(noSync, e.Tenant, func(tx *store.Tx) error {
		if err := errors.Join(all.checkCount(tx, e), all.checkStored(tx, e.Tenant)); err != nil {
			return err
		}
		return tx.AddSandbox(e.row())
	})
	if errors.Is(err, store.ErrChanged) { // two first calls met, at a run's own sandbox
		return errMoved
	} else if err != nil {
		return err
	}
	all.hold(b)
	return nil
}

// WithDefault is With for a call that names no sandbox. That one lasts as long as the caller's run.
func (all *Sandboxes) WithDefault(ctx context.Context, by Caller, use func(*Sandbox) error) error {
	if !by.isAgent() {
		return gate.Refuse(policy.InvalidRequest, "only a run has a sandbox of its own", "name one")
	}
	id, found := proof.Digest([]byte("the sandbox of run " + by.session.Run))[7:31], false
	err := all.With(by, id, func(b *Sandbox) error {
		found = true
		return use(b)
	})
	if refusal, ok := errors.AsType[*gate.Refusal](err); found || !ok || refusal.Decision.Code != policy.NotFound {
		return err
	} else if _, err := all.provision(ctx, by, id, Recipe{Implied: true}); err != nil && !isMoved(err) {
		return err
	}
	return all.With(by, id, use)
}
