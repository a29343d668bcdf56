package toolcall

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// seeded says which generation of a tenant one life of an adapter has.
type seeded struct {
	generation string
	life       int
}

// has reports whether an instance is ready for a tenant's calls. Only an adapter's may not be.
func (i *instance) has(tenant, generation string) bool {
	adapter, ok := i.Target.(target.Tenants)
	if !ok {
		return true
	}
	has, _ := i.seeded.Load(tenant)
	return has == seeded{generation, adapter.LinkNumber()}
}

func (g *Gateway) seedingName(l *link, tenant string) string {
	return proof.Escape(g.Service) + "\n" + l.spec.Name + "\n" + tenant
}

// A seeder brings an adapter up to date with a tenant's creation, reset or deletion,
// which an operator may have asked for in another process or before it started.
type seeder struct {
	*Gateway
	loaded   *loadedContract
	link     *link
	instance *instance
	adapter  target.Tenants
	gate     *gate.Gate
	name     string
	tenant   store.Tenant
}

// seed does nothing while the tenant is paused, or for an adapter in an environment that the contract does not name.
func (g *Gateway) seed(ctx context.Context, e *loadedContract, l *link, name string) error {
	log := g.Store.Log(store.SiteLog)
	s := seeder{Gateway: g, loaded: e, link: l, name: name}
	s.gate = g.Gates.Open(gate.Identity{Run: store.SiteLog, Actor: proof.Actor{Name: "cordon", Tenant: name}, ContractDigest: e.digest}, log)
	defer s.gate.Close()
	if d := policy.Environment(e.contract, l.spec); !d.Allowed() {
		return &gate.Refusal{Decision: d}
	} else if err := s.gate.LiveFor(cordon(), gate.TypeTenantCreate); err != nil {
		return err
	}
	release, err := g.Store.Peers.Lock(ctx, g.seedingName(l, name)) // or a second gateway's reset could wipe the first one's writes
	if err != nil {
		return err
	}
	defer release()
	var done func()
	if s.tenant, err = g.Store.Tenant(name); err != nil {
		return err
	} else if s.instance, done, err = l.use(Owner{Tenant: name}); err != nil {
		return err
	}
	defer done()
	s.adapter = s.instance.Target.(target.Tenants)
	if !s.tenant.Deleted.IsZero() {
		err = s.remove(ctx)
	} else if !s.instance.has(name, s.tenant.Generation) {
		err = s.give(ctx)
	}
	if err != nil {
		return fmt.Errorf("bring the tenant %s up to date on %s: %w", name, l.spec.Name, err)
	}
	return nil
}

func (s *seeder) give(ctx context.Context) (err error) {
	want, data := seeded{s.tenant.Generation, s.adapter.LinkNumber()}, []byte("{}")
	if s.tenant.Seed != "" {
		data, err = s.Store.Attachment(s.tenant.Seed)
	}
	given, readErr := s.given()
	// A first creation with no seed only puts a lease on whatever the tenant has.
	resets := given != want.generation && (s.tenant.Era == s.tenant.Generation && s.tenant.Era != "" || string(data) != "{}")
	has, hasErr := s.adapter.Has(ctx, s.name)
	if err = errors.Join(err, readErr, hasErr); err == nil && !has {
		err = s.change(ctx, gate.TypeTenantCreate, func(ctx context.Context) error { return s.adapter.Create(ctx, s.name, data) })
	} else if err == nil && resets {
		err = s.change(ctx, gate.TypeTenantReset, func(ctx context.Context) error { return s.adapter.Reset(ctx, s.name, data) })
	}
	if owed := has && resets && s.link.spec.Shadow; err == nil && !owed {
		err = s.Store.Atomically(func(tx *store.Tx) error {
			return store.Seedings.Put(tx, s.seedingName(s.link, s.name), store.Seeding{Service: s.Service, Target: s.link.spec.Name, Tenant: s.name, Generation: want.generation})
		})
	}
	if err == nil {
		s.instance.seeded.Store(s.name, want)
	}
	return err
}

// given returns the generation that the adapter was last given. A target or a contract
// file that was renamed finds that under its old name, and so resets nothing.
func (s *seeder) given() (generation string, err error) {
	own, found, err := store.Seedings.Read(s.Store, s.seedingName(s.link, s.name))
	if found || err != nil {
		return own.Generation, err
	}
	all, err := store.Seedings.List(s.Store)
	if slices.ContainsFunc(all, func(other store.Seeding) bool {
		return other.Tenant == s.name && other.Generation == s.tenant.Generation
	}) {
		return s.tenant.Generation, nil
	}
	return "", err
}

func (s *seeder) remove(ctx context.Context) error {
	s.instance.seeded.Delete(s.name)
	has, err := s.adapter.Has(ctx, s.name)
	if has {
		err = s.change(ctx, gate.TypeTenantDelete, func(ctx context.Context) error { return s.adapter.Delete(ctx, s.name) })
	}
	if err != nil || has && s.link.spec.Shadow {
		return err
	}
	return s.Store.Atomically(func(tx *store.Tx) error { return store.Seedings.Delete(tx, s.seedingName(s.link, s.name)) })
}

// change takes one change of a tenant through the gate. In shadow mode only a creation is sent,
// since reads need that, and a reset or a deletion stays owed.
func (s *seeder) change(ctx context.Context, kind string, send func(context.Context) error) error {
	to := s.link.spec
	detail := map[string]any{"target": to.Name, "environment": string(to.Environment), "generation": s.tenant.Generation}
	if kind != gate.TypeTenantDelete && s.tenant.Seed != "" {
		detail["seed"] = s.tenant.Seed
	}
	_, err := s.gate.Do(ctx, gate.Action{
		By: cordon(), Kind: gate.TenantChange{Type: kind, Contract: s.loaded.contract, Target: to, Outdated: s.Outdated() != nil, Lapsed: s.Lapsed()},
		Resource: s.name, Detail: detail, Durable: true,
		Act: func(ctx context.Context, permit gate.Permit) (string, error) {
			if err := permit.Check(kind); err != nil {
				return "", err
			} else if to.Shadow && kind != gate.TypeTenantCreate {
				return string(store.Shadowed), nil
			}
			err := send(ctx)
			if _, unsent := errors.AsType[*target.NotSent](err); err != nil && !unsent { // the next try asks what the adapter has
				return string(store.Unknown), err
			}
			return "", err
		},
	})
	return errors.Join(err, s.Store.Log(store.SiteLog).Close(nil))
}

// tendTenants has adapters drop the tenants that were deleted, and reset those that were reset.
func (g *Gateway) tendTenants(e *loadedContract) error {
	all, err := store.Seedings.List(g.Store)
	for _, given := range all {
		l := e.links[given.Target]
		if l == nil || given.Service != g.Service || l.spec.Kind != contract.AdapterTarget || l.spec.Shadow || g.CheckNewWork() != nil {
			continue
		}
		t, failure := g.Store.Tenant(given.Tenant)
		if failure == nil && (!t.Deleted.IsZero() || t.Generation != given.Generation) {
			ctx, cancel := context.WithTimeout(g.life, time.Minute)
			failure = g.seed(ctx, e, l, given.Tenant)
			cancel()
		}
		if _, waits := errors.AsType[*gate.Refusal](failure); !waits {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// owesDeletion reports whether an adapter has yet to be told that a tenant is gone.
func (g *Gateway) owesDeletion(l *link, tenant string) bool {
	_, found, err := store.Seedings.Read(g.Store, g.seedingName(l, tenant))
	return l.spec.Kind == contract.AdapterTarget && (found || err != nil)
}
