package store

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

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
	r.Expires = parent.Cap(r.Expires)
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
