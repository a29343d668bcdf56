package operator

import (
	"fmt"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// MaxChildren is how many delegations of one run can be open at a time.
const MaxChildren = 32

// Delegate opens a child of a run whose agent is actor, and returns it with its token.
// Its lease ends after ttl, or with the parent's. The caller has judged the share.
func (d Service) Delegate(parent string, actor proof.Actor, share store.Share, ttl time.Duration) (r store.Run, token string, err error) {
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
