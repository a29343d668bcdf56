package operator

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// Grant opens a leased run for an agent elsewhere, and returns it with its token.
// The run has no contract of its own: it follows the one that is being served.
func (d Service) Grant(actor proof.Actor, ttl time.Duration, workspace string) (r store.Run, token string, err error) {
	actor.Tenant = cmp.Or(actor.Tenant, store.DefaultTenant)
	if err := CheckActor(actor); err != nil {
		return r, "", err
	}
	r = store.Run{
		ID: store.NewRunID(), Kind: store.Grant, State: store.Granted, Workspace: workspace,
		Actor: actor.Name, Tenant: actor.Tenant, Attrs: actor.Attrs, Started: time.Now(),
	}
	if r.Expires, err = leaseEnd(ttl); err != nil {
		return r, "", err
	}
	token = newToken()
	return r, token, d.Store.Atomically(func(tx *store.Tx) error { return d.open(tx, r, token) })
}

// open stores a granted run with its token.
func (d Service) open(tx *store.Tx, r store.Run, token string) error {
	if err := CheckTenant(tx, r.Tenant); err != nil {
		return err
	} else if err := tx.CreateRun(r); err != nil {
		return err
	}
	return errors.Join(store.Tokens.Put(tx, TokenName(token), store.Token{Role: store.Agent, Run: r.ID, Created: r.Started}),
		tx.Note(d.event(proof.KindToken, r.Actor, "created", map[string]any{"role": string(store.Agent), "run": r.ID})))
}

// CheckTenant refuses a tenant that was created, and is no longer live.
func CheckTenant(tx *store.Tx, name string) error {
	t, found, err := store.Tenants.Get(tx, name)
	if found && !t.Live(time.Now()) {
		return gate.Refuse(policy.Expired, "the tenant "+name+" was deleted, or its lease has ended", "create it again with: cordon tenant create "+name)
	}
	return err
}

// Renew has a granted run's lease end ttl from now, or with its parent's if that is sooner.
// One that has ended stays so.
func (d Service) Renew(id string, ttl time.Duration) (expires time.Time, err error) {
	if expires, err = leaseEnd(ttl); err != nil {
		return expires, err
	}
	err = d.act(func(tx *store.Tx) error {
		s, err := tx.Authority(id)
		s.Pause = nil
		if err != nil {
			return err
		} else if s.Expires.IsZero() {
			return conflict("run %s was not granted, so it has no lease", id)
		} else if err := gate.Judge(s); err != nil {
			return err
		} else if s.Parent != "" {
			above, err := tx.Authority(s.Parent)
			if err != nil {
				return err
			}
			expires = above.Cap(expires)
		}
		e := d.event(proof.KindRenew, "run "+id, "", map[string]any{"expires": expires.UTC()})
		return errors.Join(tx.UpdateRun(id, func(r *store.Run) { r.Expires = expires }), tx.Append(id, e), tx.Note(e))
	})
	return expires, err
}

// endGrant closes what waits, and seals the log.
func (d Service) endGrant(tx *store.Tx, id string, state store.State) error {
	why, refusal := "lease", gate.RunEnded()
	if state == store.Revoked {
		why, refusal = "revoked", gate.RunRevoked()
	}
	if err := gate.Withdraw(tx, id, refusal); err != nil {
		return err
	} else if err := signOut(tx, id); err != nil {
		return err
	}
	return errors.Join(tx.UpdateRun(id, func(r *store.Run) { r.State, r.Ended = state, time.Now() }),
		store.Pauses.Delete(tx, store.Pause{Run: id}.Name()),
		tx.Append(id, proof.Event{Kind: proof.KindEnd, Detail: map[string]any{"why": why}}), tx.Seal(id))
}

// MaxChildren is how many delegations of one run can be open at a time.
const MaxChildren = 32

// Delegate opens a child of a run whose agent is actor, and returns it with its token.
// Its lease ends after ttl, or with the parent's. The caller has judged the share.
func (d Service) Delegate(permit gate.Permit, parent string, actor proof.Actor, share store.Share, ttl time.Duration) (r store.Run, token string, err error) {
	if err := permit.Check(gate.TypeDelegate); err != nil {
		return r, "", err
	}
	child := store.Run{
		ID: store.NewRunID(), Kind: store.Grant, State: store.Granted, Parent: parent, Share: &share,
		Actor: actor.Name, Tenant: actor.Tenant, Attrs: actor.Attrs, Started: time.Now(),
	}
	if child.Expires, err = leaseEnd(ttl); err != nil {
		return r, "", err
	}
	token = newToken()
	err = d.Store.Atomically(func(tx *store.Tx) error {
		above, err := tx.Run(parent)
		if err != nil {
			return err
		} else if err := checkRoom(tx, parent); err != nil {
			return err
		}
		child.Workspace = above.Workspace
		if err := d.open(tx, child, token); err != nil {
			return err
		}
		r, err = tx.Run(child.ID)
		return err
	})
	return r, token, err
}

func checkRoom(tx *store.Tx, parent string) error {
	s, err := tx.Authority(parent)
	if err != nil {
		return err
	} else if err := gate.Judge(s); err != nil {
		return err
	}
	open, err := tx.OpenChildren(parent)
	open = slices.DeleteFunc(open, func(r store.Run) bool { return r.Share == nil || !time.Now().Before(r.Expires) })
	if len(open) >= MaxChildren {
		return gate.Refuse(policy.Conflict, fmt.Sprintf("the run has %d open delegations, which is the limit", MaxChildren), "wait for a lease to end, and ask for shorter ones")
	}
	return err
}

func (d Service) revokeChildren(tx *store.Tx, parent string) error {
	children, err := tx.OpenChildren(parent)
	for _, child := range children {
		if err == nil {
			err = d.revoke(tx, child.ID, "its parent "+parent+" was revoked")
		}
	}
	return err
}
