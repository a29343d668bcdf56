package operator

import (
	"errors"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/condition"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// MaxSeed is the most bytes that a tenant's seed may take.
const MaxSeed = 16 << 20

// CreateTenant makes a tenant with a lease. Adapters are given seed, a JSON object, when it is first used.
func (d Service) CreateTenant(name string, seed []byte, ttl time.Duration) (t store.Tenant, err error) {
	t = store.Tenant{Name: name, Generation: store.NewRunID(), Created: time.Now()}
	if err := CheckName("a tenant", name); err != nil {
		return t, err
	} else if t.Expires, err = leaseEnd(ttl); err != nil {
		return t, err
	} else if seed, err = readSeed(seed); err != nil {
		return t, err
	} else if err := Tidy(d.Store); err != nil { // so that no run of an earlier tenant of this name lives on
		return t, err
	}
	err = d.act(func(tx *store.Tx) error {
		old, found, err := tx.Tenant(name)
		if err != nil {
			return err
		} else if found && old.Deleted.IsZero() {
			return conflict("the tenant %s exists already", name)
		} else if t.Seed, err = tx.Attach(seed); err != nil {
			return err
		}
		t.Era = old.Era
		if found { // otherwise runs may have used the name already, and their keys must hold
			t.Era = t.Generation
		}
		return d.putTenant(tx, t, "created")
	})
	return t, err
}

func readSeed(raw []byte) ([]byte, error) {
	if raw == nil {
		return []byte("{}"), nil
	} else if len(raw) > MaxSeed {
		return nil, invalid("the seed is over the limit of 16 MiB")
	}
	seed, err := canon.Parse(raw)
	if err != nil {
		return nil, invalid("the seed cannot be read: %v", err)
	} else if _, ok := seed.(map[string]any); !ok {
		return nil, invalid("the seed must be a JSON object")
	} else if err := policy.ScreenSeed(seed); err != nil {
		return nil, invalid("the seed is refused: %v", err)
	}
	return canon.Encode(seed), nil
}

func (d Service) putTenant(tx *store.Tx, t store.Tenant, what string) error {
	return errors.Join(store.Tenants.Put(tx, t.Name, t),
		tx.Note(d.event(proof.KindTenant, t.Name, what, map[string]any{"seed": t.Seed, "expires": t.Expires.UTC()})))
}

// RenewTenant has a tenant's lease end ttl from now.
func (d Service) RenewTenant(name string, ttl time.Duration) (t store.Tenant, err error) {
	expires, err := leaseEnd(ttl)
	if err != nil {
		return t, err
	}
	err = d.act(func(tx *store.Tx) (err error) {
		if t, err = liveTenant(tx, name); err != nil {
			return err
		}
		t.Expires = expires
		return d.putTenant(tx, t, "renewed")
	})
	return t, err
}

// ResetTenant returns a tenant to its seed, and forgets its idempotency keys and
// what waits for a reviewer. Its runs go on, and what it has spent still counts.
func (d Service) ResetTenant(name string) (t store.Tenant, err error) {
	err = d.act(func(tx *store.Tx) (err error) {
		if t, err = liveTenant(tx, name); err != nil {
			return err
		}
		runs, err := tx.OpenRuns(name)
		for _, r := range runs {
			err = errors.Join(err, gate.Withdraw(tx, r.ID, gate.Refuse(policy.ApprovalStale, "its tenant was reset while it waited", "")))
		}
		t.Generation = store.NewRunID()
		t.Era = t.Generation
		return errors.Join(err, d.putTenant(tx, t, "reset"), tx.ExpireSandboxes(name))
	})
	return t, err
}

// DeleteTenant revokes a tenant's granted runs, and has adapters drop its state. Its logs stay.
func (d Service) DeleteTenant(name string) error {
	return d.enforce(func(tx *store.Tx) error {
		t, err := liveTenant(tx, name)
		if err != nil {
			return err
		}
		return d.removeTenant(tx, t, "deleted")
	})
}

func (d Service) removeTenant(tx *store.Tx, t store.Tenant, what string) error {
	runs, err := tx.OpenRuns(t.Name)
	for _, r := range runs {
		switch {
		case err != nil || r.State != store.Granted:
		case t.Live(time.Now()):
			err = d.revoke(tx, r.ID, "its tenant was deleted")
		default:
			err = d.endGrant(tx, r.ID, store.Finished)
		}
	}
	t.Deleted = time.Now()
	if err = errors.Join(err, d.putTenant(tx, t, what), tx.ExpireSandboxes(t.Name)); err == nil && t.Name == store.DefaultTenant { // it must stay usable
		fresh := store.NewRunID()
		return errors.Join(store.Tenants.Delete(tx, t.Name), store.Successors.Put(tx, t.Name, store.Tenant{Name: t.Name, Generation: fresh, Era: fresh}))
	}
	return err
}

func liveTenant(tx *store.Tx, name string) (store.Tenant, error) {
	t, found, err := store.Tenants.Get(tx, name)
	if err == nil && !found {
		return t, gate.Refuse(policy.NotFound, "no tenant "+name+" has been created", "see: cordon tenant list")
	}
	return t, errors.Join(err, CheckTenant(tx, name))
}

// CheckTenantExists refuses, with the nearest name, a tenant that was never created and has had no run.
func (d Service) CheckTenantExists(name string) error {
	return d.Store.View(func(tx *store.Tx) error {
		if exists, err := tx.KnowsTenant(name); exists || err != nil {
			return err
		}
		names, err := tx.KnownTenants()
		if err != nil {
			return err
		}
		names = slices.DeleteFunc(names, func(other string) bool { return !d.Tenants.Covers(other) })
		reason := "there is no tenant " + name + ": none of that name was created or has had a run"
		if near := condition.Nearest(name, names); near != "" {
			reason = "there is no tenant " + name + "; did you mean " + near + "?"
		}
		return gate.Refuse(policy.NotFound, reason, "see: cordon tenant list, and cordon runs --all")
	})
}
