package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

// A Caller is whoever asks for a sandbox. The zero value finds none, and is refused any.
type Caller struct {
	principal gate.Principal
	session   *toolcall.Session // an agent's
	tenants   store.TenantLimit // an operator's
	visitor   bool              // anybody, at a port of a sandbox that is public
}

// Agent returns the caller that acts for a session's run.
func Agent(s *toolcall.Session) Caller {
	if s == nil {
		return Caller{}
	}
	return Caller{principal: gate.Agent(), session: s}
}

// Operator returns a caller that may use any sandbox within a limit, and whose recipe may grant anything.
func Operator(name string, tenants store.TenantLimit) Caller {
	return Caller{principal: gate.Operator(name), tenants: tenants}
}

// Visitor returns a caller that finds only the sandboxes whose ports are public, and can only visit those.
func Visitor() Caller { return Caller{visitor: true} }

func (by Caller) isOperator() bool { return by.principal.IsOperator() }
func (by Caller) isAgent() bool    { return by.session != nil }

// name is the actor that a log gives for it.
func (by Caller) name() string {
	if by.isAgent() {
		return by.session.Actor.Name
	}
	return by.principal.Name()
}

// A sandbox's owner is a run, and it then ends with that run, or else an actor in one era of a tenant.
func runOwner(run string) string { return "run:" + run }

// actorOwner returns "" unless the caller's run was granted by an operator. A sub-agent
// acts under its parent's name, and must not have its parent's sandboxes.
func (by Caller) actorOwner() string {
	if !by.isAgent() || !by.session.IsRootGrant() {
		return ""
	}
	era, err := by.session.Era()
	if err != nil {
		return ""
	}
	return "actor:" + proof.Digest(fmt.Appendf(nil, "%q", []string{by.session.Actor.Tenant, era, by.session.Actor.Name}))[7:39]
}

// owners lists the owners whose sandboxes an agent may use.
func (by Caller) owners() []string {
	return slices.DeleteFunc([]string{runOwner(by.session.Run), by.actorOwner()}, func(owner string) bool { return owner == "" })
}

func (by Caller) mayUse(e *entry) bool {
	switch {
	case by.isOperator():
		return by.tenants.Covers(e.Tenant)
	case by.visitor:
		return e.Recipe.Network.Public
	}
	return by.isAgent() && slices.Contains(by.owners(), e.Owner)
}

// Owns reports whether a sandbox is the caller's own, and not only one that an operator may use.
func (by Caller) Owns(s Status) bool {
	return by.isOperator() && s.owner == "" || by.isAgent() && slices.Contains(by.owners(), s.owner)
}

// mayLook refuses an agent whose run is over. One that is paused may still look.
func (by Caller) mayLook() error {
	if !by.isAgent() {
		return nil
	} else if err := by.session.Live(); !gate.IsPause(err) {
		return err
	}
	return nil
}

// do takes an action through the gate of an agent's run, or else through the site's, which refuses any other caller.
func (all *Sandboxes) do(ctx context.Context, by Caller, a gate.Action) error {
	if by.isAgent() {
		_, err := by.session.Do(ctx, a)
		return err
	}
	a.By = by.principal
	return all.gateway.DoOutsideRun(ctx, a)
}

// manage takes a change to a sandbox's life through the gate. what names it in the log.
func (b *Sandbox) manage(ctx context.Context, by Caller, what string, act func() error) error {
	return b.all.do(ctx, by, gate.Action{
		Kind: gate.Manage, Resource: what, Detail: map[string]any{"sandbox": b.id},
		Act: func(_ context.Context, permit gate.Permit) (string, error) {
			if err := permit.Check(gate.TypeManage); err != nil {
				return "", err
			}
			return "", act()
		},
	})
}

// asOwner returns the caller under whose authority a sandbox's processes start. Anybody but an agent has that of the last agent to use it.
func (b *Sandbox) asOwner(by Caller) (owner Caller, release func(), err error) {
	parent := b.entry().Parent
	if by.isAgent() {
		return by, func() {}, nil
	} else if parent == "" {
		return Operator("cordon", nil), func() {}, nil
	}
	session, release, err := b.all.gateway.Session(parent)
	if errors.Is(err, store.ErrNotFound) {
		return owner, nil, gate.RunRevoked()
	}
	return Agent(session), release, err
}
