package gateway

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/contract"
	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/store"
	"github.com/cordon-run/cordon/internal/target"
)

// A link is an open target.
type link struct {
	target.Target
	spec     *contract.Target
	identity string

	seeding sync.Mutex // held while an adapter's tenants are changed
	seeded  sync.Map   // tenant name to seeded
}

// seeded says which generation of a tenant one life of an adapter has.
type seeded struct {
	generation string
	life       int
}

func (g *Gateway) seedingName(l *link, tenant string) string {
	return proof.Escape(g.Service) + "\n" + l.spec.Name + "\n" + tenant
}

// seed brings an adapter up to date with a tenant's creation or reset, which
// an operator may have asked for in another process or before it started.
func (g *Gateway) seed(ctx context.Context, l *link, name, generation string) error {
	adapter, ok := l.Target.(target.Tenants)
	if !ok {
		return nil
	}
	want := seeded{generation, adapter.Life()}
	if has, _ := l.seeded.Load(name); has == want {
		return nil
	}
	l.seeding.Lock()
	defer l.seeding.Unlock()
	t, _, err := store.Tenants.Read(g.Store, name)
	if want.generation = t.Generation; err != nil {
		return err
	} else if has, _ := l.seeded.Load(name); has == want {
		return nil
	} else if !t.Deleted.IsZero() {
		return errors.New("the tenant " + name + " was deleted")
	}
	data := []byte("{}")
	if t.Seed != "" {
		data, err = g.Store.Attachment(t.Seed)
	}
	given, _, readErr := store.Seedings.Read(g.Store, g.seedingName(l, name))
	has, hasErr := adapter.Has(ctx, name)
	if err = errors.Join(err, readErr, hasErr); err == nil && !has {
		err = adapter.Create(ctx, name, data)
	} else if err == nil && given.Generation != t.Generation {
		err = adapter.Reset(ctx, name, data)
	}
	if err == nil {
		err = g.Store.Atomically(func(tx *store.Tx) error {
			return store.Seedings.Put(tx, g.seedingName(l, name), store.Seeding{Service: g.Service, Target: l.spec.Name, Tenant: name, Generation: t.Generation})
		})
	}
	if err != nil {
		return fmt.Errorf("give the tenant %s to %s: %w", name, l.spec.Name, err)
	}
	l.seeded.Store(name, want)
	return nil
}

// tendTenants has adapters drop the tenants that were deleted, and reset those that were reset.
func (g *Gateway) tendTenants(e *edition) error {
	all, err := store.Seedings.List(g.Store)
	for _, given := range all {
		l := e.links[given.Target]
		if l == nil || given.Service != g.Service || l.spec.Kind != contract.AdapterTarget {
			continue
		}
		t, _, failure := store.Tenants.Read(g.Store, given.Tenant)
		ctx, cancel := context.WithTimeout(g.life, time.Minute)
		if failure == nil && !t.Deleted.IsZero() {
			failure = g.unseed(ctx, l, given.Tenant)
		} else if failure == nil && t.Generation != given.Generation {
			failure = g.seed(ctx, l, given.Tenant, t.Generation)
		}
		cancel()
		err = errors.Join(err, failure)
	}
	return err
}

func (g *Gateway) unseed(ctx context.Context, l *link, name string) error {
	l.seeding.Lock()
	defer l.seeding.Unlock()
	if t, _, err := store.Tenants.Read(g.Store, name); err != nil || t.Deleted.IsZero() { // made again meanwhile
		return err
	}
	l.seeded.Delete(name)
	adapter := l.Target.(target.Tenants)
	has, err := adapter.Has(ctx, name)
	if has {
		err = adapter.Delete(ctx, name)
	}
	if err != nil {
		return fmt.Errorf("delete the tenant %s from %s: %w", name, l.spec.Name, err)
	}
	return g.Store.Atomically(func(tx *store.Tx) error { return store.Seedings.Delete(tx, g.seedingName(l, name)) })
}
