package store

import (
	"context"
	"database/sql"
	"encoding/json"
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
	var row authorityRow
	found, err := tx.q.Get(`SELECT `+authorityColumns+` FROM runs WHERE id = $1`, []any{run}, row.fields()...)
	if err != nil {
		return s, err
	} else if !found {
		return s, fmt.Errorf("%w: %q", ErrNotFound, run)
	}
	if s, err = tx.authorityFrom(run, row); err == nil && tx.authority != nil {
		tx.authority[run] = s
	}
	return s, err
}

const authorityColumns = `tenant, parent, state, expires, revoked, EXISTS (SELECT 1 FROM records WHERE kind IN ('pause', 'tenant', 'successor'))`

// An authorityRow is what a run's own row says of its authority.
type authorityRow struct {
	tenant, parent   string
	state            State
	expires, revoked int64
	records          bool // the store has some that may bear on it
}

func (r *authorityRow) fields() []any {
	return []any{&r.tenant, &r.parent, &r.state, &r.expires, &r.revoked, &r.records}
}

// authorityFrom needs the run's id only if the run has ended or has a pause of its own.
func (tx *Tx) authorityFrom(run string, row authorityRow) (s AuthorityState, err error) {
	s = AuthorityState{Revoked: row.revoked != 0, Parent: row.parent, Ended: row.expires != 0 && !row.state.Open(), Expires: fromNanos(row.expires)}
	if row.parent != "" {
		err = tx.addAncestors(&s, run, row)
	}
	if err == nil && row.records {
		err = tx.addRecords(&s, run, row.tenant)
	}
	return s, err
}

// Authorities is Authority for many runs, and leaves out those that the store does not have.
// What open runs share, such as a parent and a tenant, is read once.
func (s *Store) Authorities(runs []string) (map[string]AuthorityState, error) {
	return view(s, func(tx *Tx) (map[string]AuthorityState, error) {
		rows, err := tx.authorityRows(runs)
		if err != nil {
			return nil, err
		}
		paused := map[string]bool{}
		if err := Pauses.Each(tx, func(_ string, p Pause) { paused[p.Run] = true }); err != nil {
			return nil, err
		}
		all, alike := make(map[string]AuthorityState, len(rows)), map[authorityRow]AuthorityState{}
		for run, row := range rows {
			state, known := alike[row]
			if paused[run] || !row.state.Open() {
				state, err = tx.authorityFrom(run, row)
			} else if !known {
				state, err = tx.authorityFrom("", row)
				alike[row] = state
			}
			if err != nil {
				return nil, err
			}
			all[run] = state
		}
		return all, nil
	})
}

func (tx *Tx) authorityRows(runs []string) (map[string]authorityRow, error) {
	ids := `SELECT value FROM json_each($1)`
	if tx.q.Shared() {
		ids = `SELECT json_array_elements_text($1::text::json)`
	}
	list, err := json.Marshal(append([]string{}, runs...))
	if err != nil {
		return nil, err
	}
	all := make(map[string]authorityRow, len(runs))
	return all, tx.q.Each(func(rows *sql.Rows) (bool, error) {
		var id string
		var row authorityRow
		err := rows.Scan(append(row.fields(), &id)...)
		all[id] = row
		return true, err
	}, `SELECT `+authorityColumns+`, id FROM runs WHERE id IN (`+ids+`)`, string(list))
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
func (tx *Tx) addAncestors(s *AuthorityState, run string, row authorityRow) error {
	parent, over, err := tx.above(row.parent)
	s.Revoked = s.Revoked || over && row.state.Open()
	s.Pause, s.Expires = parent.Pause, parent.Cap(s.Expires)
	if err != nil || row.state.Open() {
		return err
	}
	r, err := tx.Run(run)
	if r.Kind != Grant {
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
