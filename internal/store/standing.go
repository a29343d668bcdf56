package store

import (
	"fmt"
	"time"
)

// Standing is what operators and leases say about a run's authority.
type Standing struct {
	Pause           *Pause // the widest that covers the run
	Revoked         bool   // it was, or an ancestor has lost its own authority
	Parent          string
	Ended           bool      // it was granted, and is no longer
	Expires         time.Time // the first end of its lease, its ancestors' and its tenant's; zero if there is none
	Generation, Era string    // of its tenant
}

// Standing returns a run's standing.
func (tx *Tx) Standing(run string) (s Standing, err error) {
	if s, ok := tx.standings[run]; ok {
		return s, nil
	}
	var (
		tenant, parent   string
		state            State
		expires, revoked int64
		records          bool
	)
	found, err := tx.q.get(`SELECT tenant, parent, state, expires, revoked, EXISTS (SELECT 1 FROM records WHERE kind IN ('pause', 'tenant', 'successor'))
		FROM runs WHERE id = $1`, []any{run}, &tenant, &parent, &state, &expires, &revoked, &records)
	if err == nil && !found {
		err = fmt.Errorf("%w: %q", ErrNotFound, run)
	}
	s = Standing{Revoked: revoked != 0, Parent: parent, Ended: expires != 0 && !state.Open(), Expires: fromNanos(expires)}
	if err == nil && parent != "" {
		err = tx.addAncestors(&s, run)
	}
	if err == nil && records {
		err = tx.addRecords(&s, run, tenant)
	}
	if err == nil && tx.standings != nil {
		tx.standings[run] = s
	}
	return s, err
}

func (tx *Tx) addRecords(s *Standing, run, tenant string) error {
	for _, scope := range [...]Pause{{Run: run}, {Tenant: tenant}, {}} {
		if pause, found, err := Pauses.Get(tx, scope.Name()); err != nil {
			return err
		} else if found {
			s.Pause = &pause
		}
	}
	t, found, err := tx.Tenant(tenant)
	s.Generation, s.Era = t.Generation, t.Era
	if found && t.Expires.Before(s.Expires) {
		s.Expires = t.Expires
	}
	return err
}

// TenantStanding returns the standing of what Cordon does for a tenant outside any run.
func (s *Store) TenantStanding(tenant string) (Standing, error) {
	return view(s, func(tx *Tx) (standing Standing, err error) {
		err = tx.addRecords(&standing, "", tenant)
		return standing, err
	})
}

// Standing is Tx.Standing.
func (s *Store) Standing(run string) (Standing, error) {
	return view(s, func(tx *Tx) (Standing, error) { return tx.Standing(run) })
}

// Epoch returns a number that rises with each act of an operator.
func (s *Store) Epoch() (int64, error) {
	h, err := s.head(SiteLog)
	if err != nil {
		return 0, err
	}
	return h.tree.Size(), nil
}
