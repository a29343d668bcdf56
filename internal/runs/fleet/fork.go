package fleet

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// A Copy says how a new sandbox differs from the one that it is copied from.
type Copy struct {
	Lease    time.Duration
	Key      string    // as in Recipe
	Settings *Settings // nil keeps them; otherwise only the variables are kept, beneath these
}

// Fork opens a sandbox with a copy of this one's files as they are now. Processes are not copied.
func (b *Sandbox) Fork(ctx context.Context, by Caller, c Copy) (Status, error) {
	e := b.copyOfEntry(by, c.Key)
	e.Recipe.Lease = c.Lease
	if c.Settings != nil {
		env := map[string]string{}
		maps.Copy(env, e.Recipe.Env)
		maps.Copy(env, c.Settings.Env)
		e.Recipe.Settings, e.Recipe.Env = *c.Settings, env
	}
	var err error
	if e.Expires, err = b.all.leaseEnd(&e, c.Lease); err != nil {
		return Status{}, err
	}
	return b.copyTo(ctx, by, e)
}

// Snapshot keeps a copy of a bare sandbox's files, from which others can be made.
func (b *Sandbox) Snapshot(ctx context.Context, by Caller, name string) (Status, error) {
	e := b.copyOfEntry(by, "")
	if !e.Recipe.Bare {
		return Status{}, gate.Refuse(policy.InvalidRequest, "a sandbox on a workspace has no snapshots, as its run is one", "fork it, or continue its run")
	}
	e.State, e.Name = store.SandboxSnapshot, name
	e.Recipe.Settings = Settings{Env: e.Recipe.Env}
	return b.copyTo(ctx, by, e)
}

// copyOfEntry returns the entry of a new sandbox with the same owner, and no lease.
func (b *Sandbox) copyOfEntry(by Caller, key string) entry {
	from := b.entry()
	r := from.Recipe
	r.Key, r.Implied, r.Files = key, false, nil
	e := b.all.newEntry(by, newID(), r)
	if !by.isAgent() {
		e.Actor, e.Tenant, e.Parent, e.Owner, e.Era = from.Actor, from.Tenant, from.Parent, from.Owner, from.Era
	}
	e.Of, e.Expires, e.Folder, e.Workspace, e.Image, e.Size, e.Ready = from.ID, time.Time{}, from.Folder, from.Workspace, from.Image, from.Size, true
	e.Seed, e.Path = from.Seed, from.Path
	return e
}

func (b *Sandbox) copyTo(ctx context.Context, by Caller, e entry) (Status, error) {
	all := b.all
	if !e.Recipe.Bare { // so that its changes are a run's, in this state folder
		if _, err := b.ensure(ctx, by); err != nil {
			return Status{}, err
		}
		e.From = b.entry().latest()
	} else if err := b.checkTold(); err != nil {
		return Status{}, err
	}
	child := all.newSandbox(e)
	// One for which only another gateway has room waits in the bucket for its first call.
	rests := e.State == store.SandboxSnapshot || e.Recipe.Bare && all.Bucket != nil && all.passOn(&e) != nil
	settle := func() error {
		if err := e.Recipe.Settings.check(); err != nil {
			return err
		} else if _, err := child.renew(by); err != nil {
			return refusalIn(err, policy.InvalidRequest)
		}
		return e.Recipe.Network.fits(child.contract)
	}
	seat, resource := child.seat, "fork"
	if e.State == store.SandboxSnapshot {
		resource = "snapshot"
	}
	if rests {
		seat = func() error { return nil }
	}
	child.starting.Lock() // nobody may start it before it has its files
	err := all.open(ctx, by, child, resource, settle, seat)
	if err != nil {
		child.starting.Unlock()
		return Status{}, err
	}
	defer child.leave()
	err = child.copyFrom(ctx, b)
	if err == nil && rests {
		err = child.rest()
	}
	child.starting.Unlock()
	if err == nil && !rests {
		err = child.startCopy(ctx, by)
	}
	if err != nil {
		return Status{}, errors.Join(err, child.Close())
	}
	return child.Status(), nil
}

// startCopy takes a first checkpoint at once, since without one the loss of this gateway would leave the copy empty.
func (b *Sandbox) startCopy(ctx context.Context, by Caller) error {
	w, err := b.ensure(ctx, by)
	if err != nil {
		return err
	}
	return b.checkpoint(w)
}
