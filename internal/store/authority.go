package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/sqldb"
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

// A Share is the part of its authority that a run delegated to a child.
type Share struct {
	Name     string           `json:"name,omitempty"`     // of the sub-agent, as its parent gave it
	Contract string           `json:"contract,omitempty"` // text that narrows the parent's reach
	Tools    []string         `json:"tools,omitempty"`
	Budgets  map[string]int64 `json:"budgets,omitempty"` // for the run, by unit
}

// Bound returns the lower of most and the share's budget. Nil is no bound, and s may be nil.
func (s *Share) Bound(unit string, most *int64) *int64 {
	if s == nil {
		return most
	} else if own, ok := s.Budgets[unit]; ok && (most == nil || own < *most) {
		return &own
	}
	return most
}

func (s *Share) detail() Share {
	shown := *s
	if s.Contract != "" {
		shown.Contract = proof.Digest([]byte(s.Contract))
	}
	return shown
}

// ErrParentOver says that a run has no authority left to give a child.
var ErrParentOver = errors.New("the parent run has ended or was revoked")

// Open reports whether a run in this state has not ended.
func (s State) Open() bool { return s == Running || s == Granted }

// Cap returns the end of a lease, brought forward to s.Expires. Zero is no end.
func (s AuthorityState) Cap(end time.Time) time.Time {
	if !s.Expires.IsZero() && (end.IsZero() || s.Expires.Before(end)) {
		return s.Expires
	}
	return end
}

// above returns a parent's authority, and whether its authority is over for good.
func (tx *Tx) above(parent string) (s AuthorityState, over bool, err error) {
	r, err := tx.Run(parent)
	if err == nil {
		s, err = tx.Authority(parent)
	}
	return s, s.Revoked || !r.State.Open() || !s.Expires.IsZero() && !time.Now().Before(s.Expires), err
}

// adopt fits a new run under its parent. As that must exist already, parents form no cycle.
func adopt(q sqldb.Conn, r *Run) error {
	parent, over, err := (&Tx{q: q}).above(r.Parent)
	if err != nil {
		return err
	} else if over {
		return fmt.Errorf("%w: %s", ErrParentOver, r.Parent)
	}
	if r.Kind == Grant { // a sandbox has no lease of its own, and so follows its parent's when that is renewed
		r.Expires = parent.Cap(r.Expires)
	}
	named, err := newDraft(proof.Event{Time: r.Started, Kind: proof.KindChild, Detail: map[string]any{"run": r.ID}})
	if err == nil {
		_, err = extend(q, r.Parent, nil, named)
	}
	return err
}

// addAncestors puts a child under what stops its parent. One that has ended by
// itself loses nothing by its parent's end, so its result can still be applied.
func (tx *Tx) addAncestors(s *AuthorityState, run string) error {
	r, err := tx.Run(run)
	if err != nil {
		return err
	}
	parent, over, err := tx.above(r.Parent)
	s.Revoked = s.Revoked || over && r.State.Open()
	s.Pause, s.Expires = parent.Pause, parent.Cap(s.Expires)
	if r.Kind != Grant && !r.State.Open() {
		s.Ended, s.Expires = false, time.Time{}
	}
	return err
}

// Lineage returns a run that has a parent and then its ancestors, nearest first.
// For any other run it returns nothing.
func (tx *Tx) Lineage(run string) (lineage []Run, err error) {
	if s, err := tx.Authority(run); err != nil || s.Parent == "" {
		return nil, err
	}
	for run != "" {
		r, err := tx.Run(run)
		if err != nil {
			return nil, err
		}
		lineage, run = append(lineage, r), r.Parent
	}
	return lineage, nil
}

// Descends reports whether ancestor is above run.
func (tx *Tx) Descends(run, ancestor string) (bool, error) {
	lineage, err := tx.Lineage(run)
	return ancestor != "" && slices.ContainsFunc(lineage, func(r Run) bool { return r.Parent == ancestor }), err
}

// OpenChildren returns the children of a run that have not ended.
func (tx *Tx) OpenChildren(run string) ([]Run, error) {
	return selectRuns(tx.q, 0, "parent <> '' AND state IN ('running', 'granted') AND parent = $1", run)
}

// Children returns all the children of a run, newest first.
func (s *Store) Children(run string) ([]Run, error) {
	return s.selectRuns(0, "parent <> '' AND parent = $1", run)
}
