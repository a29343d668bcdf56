package server

import (
	"errors"
	"net/http"
	"time"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

func (x *exchange) asOperator() operator.Service {
	return operator.Service{Store: x.gateway.Store, By: "token:" + x.token.Name, Tenants: x.token.Tenants}
}

// done answers for an act that succeeded, unless err says otherwise.
func (x *exchange) done(answer any, err error) error {
	if err != nil {
		return err
	}
	return x.reply(http.StatusOK, answer)
}

// enforced is done for an act that other processes must obey.
func (x *exchange) enforced(answer object, err error) error {
	late, unconfirmed := errors.AsType[*operator.LateError](err)
	answer["confirmed"] = !unconfirmed
	if unconfirmed {
		answer["message"], err = late.Error(), nil
	}
	return x.done(answer, err)
}

var grantFields = []string{"actor", "tenant", "ttl", "attrs"}

func (x *exchange) grant() error {
	f := x.form(grantFields...)
	actor, ttl := proof.Actor{Name: f.text("actor"), Tenant: f.filled("tenant"), Attrs: f.strings("attrs")}, f.ttl()
	if f.err != nil {
		return f.err
	}
	r, token, err := x.asOperator().Grant(actor, ttl, x.Workspace)
	return x.done(object{"run": r.ID, "token": token, "actor": r.Actor, "tenant": r.Tenant, "expires_at": r.Expires.UTC()}, err)
}

func (x *exchange) renew() error {
	f := x.form("ttl")
	ttl := f.ttl()
	if f.err != nil {
		return f.err
	}
	expires, err := x.asOperator().Renew(x.id, ttl)
	return x.done(object{"run": x.id, "expires_at": expires.UTC()}, err)
}

func (x *exchange) revoke() error {
	f := x.form("reason")
	reason := f.text("reason")
	if f.err != nil {
		return f.err
	}
	return x.enforced(object{"revoked": x.id}, x.asOperator().Revoke(x.id, reason))
}

func (x *exchange) scope() (store.Pause, error) {
	f := x.form("tenant", "run", "reason")
	p := store.Pause{Tenant: f.filled("tenant"), Run: f.filled("run"), Reason: f.text("reason")}
	return p, f.err
}

func (x *exchange) pause() error {
	p, err := x.scope()
	if err != nil {
		return err
	}
	return x.enforced(object{"paused": p.Name()}, x.asOperator().Pause(p))
}

func (x *exchange) resume() error {
	p, err := x.scope()
	if err != nil {
		return err
	}
	lifted, left, err := x.asOperator().Resume(p, false)
	var remaining []store.Pause
	if failure := x.gateway.Store.View(func(tx *store.Tx) (err error) {
		remaining, err = x.token.Tenants.Pauses(tx, left)
		return err
	}); failure != nil {
		return failure
	}
	return x.enforced(object{"lifted": append([]store.Pause{}, lifted...), "remaining": append([]store.Pause{}, remaining...)}, err)
}

func tenantOf(t store.Tenant) object {
	return object{"name": t.Name, "seed": t.Seed, "created_at": t.Created.UTC(), "expires_at": t.Expires.UTC()}
}

func (x *exchange) tenants() error {
	all, err := store.Tenants.List(x.gateway.Store)
	live := []object{}
	for _, t := range all {
		if t.Live(time.Now()) && x.token.Tenants.Covers(t.Name) {
			live = append(live, tenantOf(t))
		}
	}
	return x.done(object{"tenants": live}, err)
}

var tenantFields = []string{"name", "seed", "ttl"}

func (x *exchange) createTenant() error {
	f := x.form(tenantFields...)
	name, seed, ttl := f.text("name"), canon.Encode(f.object("seed")), f.ttl()
	if f.err != nil {
		return f.err
	}
	t, err := x.asOperator().CreateTenant(name, seed, ttl)
	return x.done(tenantOf(t), err)
}

func (x *exchange) renewTenant() error {
	f := x.form("ttl")
	ttl := f.ttl()
	if f.err != nil {
		return f.err
	}
	t, err := x.asOperator().RenewTenant(x.id, ttl)
	return x.done(tenantOf(t), err)
}

func (x *exchange) resetTenant() error {
	if err := x.form().err; err != nil {
		return err
	}
	t, err := x.asOperator().ResetTenant(x.id)
	return x.done(tenantOf(t), err)
}

func (x *exchange) deleteTenant() error {
	return x.enforced(object{"deleted": x.id}, x.asOperator().DeleteTenant(x.id))
}
