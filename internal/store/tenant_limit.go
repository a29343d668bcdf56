package store

import (
	"errors"
	"slices"
)

// A TenantLimit names the only tenants that a token reaches. An empty one sets no limit.
type TenantLimit []string

// Covers reports whether a tenant is within the limit. "" stands for
// what belongs to no one tenant, which is outside every limit.
func (l TenantLimit) Covers(tenant string) bool {
	return len(l) == 0 || tenant != "" && slices.Contains(l, tenant)
}

// Actions returns those that are within the limit.
func (l TenantLimit) Actions(all []*Action) []*Action {
	return slices.DeleteFunc(slices.Clone(all), func(a *Action) bool { return !l.Covers(a.Actor.Tenant) })
}

// Pauses returns those that stop something within the limit, as a pause of everything does.
func (l TenantLimit) Pauses(tx *Tx, all []Pause) (within []Pause, err error) {
	if len(l) == 0 {
		return all, nil
	}
	for _, p := range all {
		tenant := p.Tenant
		if p.Run != "" {
			if tenant, err = tx.TenantOfRun(p.Run); err != nil {
				return nil, err
			}
		}
		if p.Tenant+p.Run == "" || l.Covers(tenant) {
			within = append(within, p)
		}
	}
	return within, nil
}

// TenantOfRun returns the tenant whose tokens reach a run. It is "" for a run that
// does not exist, and for that of a target's command, which may serve every tenant.
func (tx *Tx) TenantOfRun(id string) (string, error) {
	r, err := tx.Run(id)
	if errors.Is(err, ErrNotFound) || r.Kind == Server {
		return "", nil
	}
	return r.Tenant, err
}

// TenantOfRun is Tx.TenantOfRun.
func (s *Store) TenantOfRun(id string) (string, error) {
	return view(s, func(tx *Tx) (string, error) { return tx.TenantOfRun(id) })
}
