package server

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// A tenancy finds out whose request this is, for a token that is limited to tenants.
// A route that has none is closed to such tokens.
type tenancy func(*exchange) (subject, error)

// A subject is what a request acts on. The zero value is outside every limit.
type subject struct {
	tenant string
	// missing is the answer if there is no such thing. Another tenant's gets the same one, and so stays unknown.
	missing error
	// filtered is for a request about many things, whose handler leaves out those that the token does not cover.
	filtered bool
}

// checkTenancy is the one check of a token's limit. It needs the body, and comes before every handler.
func (x *exchange) checkTenancy(r route) (err error) {
	limit := x.token.Tenants
	if len(limit) == 0 {
		return nil
	}
	var s subject
	if r.tenancy != nil {
		if s, err = r.tenancy(x); err != nil {
			return err
		}
	}
	limited := "this token is limited to the tenants [" + strings.Join(limit, ", ") + "]"
	switch {
	case s.filtered || limit.Covers(s.tenant):
		return nil
	case s.missing != nil:
		return s.missing
	case s.tenant == "":
		return gate.Refuse(policy.Forbidden, limited+", and the request is not for one tenant", "use a token that was made without --tenant")
	}
	return gate.Refuse(policy.Forbidden, fmt.Sprintf("%s, and the request is for the tenant %.128q", limited, s.tenant), "name one of its tenants")
}

func filtered(*exchange) (subject, error) { return subject{filtered: true}, nil }

func tenantInPath(x *exchange) (subject, error) { return subject{tenant: x.id}, nil }

func runInPath(x *exchange) (subject, error) { return x.runSubject(x.id) }

func actionInPath(x *exchange) (subject, error) { return x.actionSubject(x.id) }

func hostInPath(x *exchange) (subject, error) {
	h, err := x.findHost()
	return subject{tenant: h.Tenant, missing: operator.UnknownHost()}, err
}

func tenantToGrant(x *exchange) (subject, error) {
	f := x.form(grantFields...)
	tenant := cmp.Or(f.filled("tenant"), store.DefaultTenant)
	return subject{tenant: tenant}, f.err
}

func tenantToCreate(x *exchange) (subject, error) {
	f := x.form(tenantFields...)
	tenant := f.text("name")
	return subject{tenant: tenant}, f.err
}

func scopeOfPause(x *exchange) (subject, error) {
	p, err := x.scope()
	if err != nil || p.Run == "" {
		return subject{tenant: p.Tenant}, err
	}
	return x.runSubject(p.Run)
}

func actionOfVerdict(x *exchange) (subject, error) {
	signed, err := proof.OpenApproval(x.body)
	if err != nil {
		return subject{}, invalid("the approval cannot be read: %v", err)
	}
	return x.actionSubject(signed.Action)
}

func (x *exchange) runSubject(id string) (subject, error) {
	tenant, err := x.gateway.Store.TenantOfRun(id)
	return subject{tenant: tenant, missing: store.ErrNotFound}, err
}

func (x *exchange) actionSubject(id string) (subject, error) {
	a, err := x.gateway.Store.Action(id)
	if err != nil {
		return subject{}, err
	}
	return subject{tenant: a.Actor.Tenant, missing: store.ErrNoAction}, nil
}

// An eventFilter picks the events that one token may read.
type eventFilter struct {
	store  *store.Store
	limit  store.TenantLimit
	owners map[string]runOwner // by run
}

func (f *eventFilter) passes(e store.FeedEvent) (bool, error) {
	if len(f.limit) == 0 {
		return true, nil
	} else if e.Log == store.SiteLog {
		return f.limit.Covers(tenantOfSiteEvent(e.Raw)), nil
	}
	owner, err := f.ownerOf(e.Log)
	return err == nil && f.limit.Covers(owner.Tenant), err
}

// A runOwner says on whose account a run acts.
type runOwner struct {
	Tenant string `json:"tenant,omitempty"`
	Root   string `json:"root,omitempty"` // the topmost run above it
}

func (f *eventFilter) ownerOf(run string) (owner runOwner, err error) {
	owner, known := f.owners[run]
	if known || run == store.SiteLog {
		return owner, nil
	}
	err = f.store.View(func(tx *store.Tx) (err error) {
		if owner.Tenant, err = tx.TenantOfRun(run); err != nil {
			return err
		}
		lineage, err := tx.Lineage(run)
		if len(lineage) > 0 {
			owner.Root = lineage[len(lineage)-1].ID
		}
		return err
	})
	if err != nil && !errors.Is(err, store.ErrNotFound) { // retention may just have removed it
		return owner, err
	}
	remember(&f.owners, run, owner)
	return owner, nil
}

// tenantOfSiteEvent returns "" unless the event is an act on one tenant as a whole.
// An act on a run is in that run's own log.
func tenantOfSiteEvent(raw []byte) string {
	var e proof.Event
	if e.UnmarshalJSON(raw) != nil {
		return ""
	}
	switch e.Kind {
	case proof.KindTenant:
		return e.Resource
	case proof.KindPause, proof.KindResume:
		if name, ok := strings.CutPrefix(e.Resource, "tenant "); ok {
			return name
		}
	}
	return ""
}
