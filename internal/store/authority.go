package store

import (
	"context"
	"fmt"
	"time"
)

// AuthorityState is what operators and leases say about a run's authority.
type AuthorityState struct {
	Pause           *Pause // the widest that covers the run
	Revoked         bool   // it was, or an ancestor has lost its own authority
	Parent          string
	Ended           bool      // it was granted, and is no longer
	Expires         time.Time // the first end of its lease, its ancestors' and its tenant's; zero if there is none
	Generation, Era string    // of its tenant
}

// Authority returns a run's authority.
func (tx *Tx) Authority(run string) (s AuthorityState, err error) {
	if s, ok := tx.authority[run]; ok {
		return s, nil
	}
	var (
		tenant, parent   string
		state            State
		expires, revoked int64
		records          bool
	)
	found, err := tx.q.Get(`SELECT tenant, parent, state, expires, revoked, EXISTS (SELECT 1 FROM records WHERE kind IN ('pause', 'tenant', 'successor'))
		FROM runs WHERE id = $1`, []any{run}, &tenant, &parent, &state, &expires, &revoked, &records)
	if err == nil && !found {
		err = fmt.Errorf("%w: %q", ErrNotFound, run)
	}
	s = AuthorityState{Revoked: revoked != 0, Parent: parent, Ended: expires != 0 && !state.Open(), Expires: fromNanos(expires)}
	if err == nil && parent != "" {
		err = tx.addAncestors(&s, run)
	}
	if err == nil && records {
		err = tx.addRecords(&s, run, tenant)
	}
	if err == nil && tx.authority != nil {
		tx.authority[run] = s
	}
	return s, err
}

func (tx *Tx) addRecords(s *AuthorityState, run, tenant string) error {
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

// TenantAuthority returns the authority for what Cordon does for a tenant outside any run.
func (s *Store) TenantAuthority(tenant string) (AuthorityState, error) {
	return view(s, func(tx *Tx) (state AuthorityState, err error) {
		err = tx.addRecords(&state, "", tenant)
		return state, err
	})
}

// Authority is Tx.Authority.
func (s *Store) Authority(run string) (AuthorityState, error) {
	return view(s, func(tx *Tx) (AuthorityState, error) { return tx.Authority(run) })
}

// Epoch returns a number that rises with each act of an operator.
func (s *Store) Epoch() (int64, error) { return s.LogSize(SiteLog) }

// AwaitWorkers waits until every living worker has obeyed all that operators
// have done so far. It names the processes that had not when ctx ended.
func (s *Store) AwaitWorkers(ctx context.Context) (late []string, err error) {
	epoch, err := s.Epoch()
	if err != nil {
		return nil, err
	}
	return s.Peers.AwaitEpoch(ctx, epoch)
}
