package toolcall

import (
	"context"
	"errors"
	"slices"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// trace finds the delegations that led to r. They narrow this gateway's contract
// only if the run that they began at is under it. The caller holds Gateway.mu.
func (s *Session) trace(r store.Run) (err error) {
	if r.Share == nil {
		return nil
	}
	for r.Share != nil {
		s.shares = slices.Insert(s.shares, 0, r.Share)
		if r, err = s.Store.Run(r.Parent); err != nil {
			return err
		}
	}
	root := s.sessions[r.ID]
	s.held = root != nil && root.local
	s.astray = !s.held && (r.Kind != store.Grant || !s.Granted)
	return nil
}

// Reach returns the contract under which the run's sandboxes run: the one in force,
// narrowed by each delegation that led to the run. The error is a *gate.Refusal.
func (s *Session) Reach() (c *contract.Contract, err error) {
	if s.astray {
		return nil, gate.Refuse(policy.Forbidden, "this run was delegated under another contract", "use its token where it was issued")
	}
	c, _ = s.Contract()
	for _, share := range s.shares {
		if c, err = contractfile.Delegate(c, share.Contract); err != nil {
			return nil, gate.Refuse(policy.PolicyDenied, "the run's delegation no longer fits the contract: "+err.Error(), "ask the parent for a new one")
		}
	}
	return c, nil
}

// Narrow returns the part of Reach that an agent's text names. The error is a *gate.Refusal.
func (s *Session) Narrow(text string) (*contract.Contract, error) {
	c, err := s.Reach()
	if err != nil {
		return nil, err
	} else if c, err = contractfile.Delegate(c, text); err == nil {
		return c, nil
	}
	var hint string
	if e, ok := errors.AsType[*contract.Error](err); ok {
		hint = e.Hint
	}
	return nil, gate.Refuse(policy.PolicyDenied, err.Error(), hint)
}

// has reports whether each delegation passed a tool on, and the contract still allows as many.
func (s *Session) has(tool string) bool {
	if s.shares == nil {
		return true
	}
	c, _ := s.Contract()
	return !s.astray && int64(len(s.shares)) <= c.Depth() &&
		!slices.ContainsFunc(s.shares, func(share *store.Share) bool { return !slices.Contains(share.Tools, tool) })
}

// Tools lists what the run's agent may call.
func (s *Session) Tools(ctx context.Context) []Listing {
	standing, _ := s.gate.Standing() // at worst, the instance that is asked is one that no call uses
	return slices.DeleteFunc(s.listings(ctx, s.owner(standing)), func(l Listing) bool { return !s.has(l.Name) })
}

// Listed returns a tool as it was last accepted, if the run's agent may see it.
func (s *Session) Listed(name string) (Listing, bool) {
	if !s.has(name) {
		return Listing{}, false
	}
	return s.Gateway.Listed(name)
}

// Covers reports whether run is this one, or descends from it.
func (s *Session) Covers(run string) (covered bool, err error) {
	if run == s.Run {
		return true, nil
	}
	err = s.Store.View(func(tx *store.Tx) (err error) {
		covered, err = tx.Descends(run, s.Run)
		return err
	})
	if errors.Is(err, store.ErrNotFound) {
		return false, nil
	}
	return covered, err
}

// IsRootGrant reports whether an operator granted the run, and no agent delegated it.
func (s *Session) IsRootGrant() bool { return s.rootGrant }

// Era returns that of the run's tenant, which is new after each reset.
func (s *Session) Era() (string, error) {
	standing, err := s.gate.Standing()
	return standing.Era, err
}
