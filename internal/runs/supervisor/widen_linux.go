package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// allow takes a widening through the gate.
func (x *Run) allow(spec, by string) error {
	x.widening.Lock()
	defer x.widening.Unlock()
	rule, err := contract.ParseRule(spec)
	if err != nil {
		return err
	}
	narrow := cmp.Or(x.widened, &x.Contract.Network)
	var wide *contract.Network
	return operate(x, by, gate.Allow, rule.String(), func() (err error) {
		if wide, err = narrow.With(rule); err != nil {
			return &statedir.InputError{Msg: err.Error()}
		}
		c := &contract.Contract{Network: *wide}
		return errors.Join(changes.Widening{Allow: spec}.WithinCatalog(x.state, x.Class), reach.RefuseOperatorPorts(c, x.state.Store.Peers.Occupied), reach.RefuseDatabase(x.state, c))
	}, func(_ context.Context, permit gate.Permit) (string, error) {
		if err := permit.Check(gate.TypeAllow); err != nil {
			return "", err
		}
		if rule.Host.IsLocalhost() && !slices.Contains(narrow.HostPorts, rule.Port) { // until the rule is added, the gate refuses what arrives
			if err := x.proxy.ServeHostPort(rule.Port, x.box.Socket); err != nil {
				return "", fmt.Errorf("offer the host's port inside: %w", err)
			}
		}
		if err := x.noteWidening(rule, by); err != nil {
			return "", err
		}
		x.widened = wide
		return "", x.proxy.Allow(permit, rule)
	})
}

// operate takes an operator's act on a live run through the gate, with its record in the site's log. If check refuses, the error is check's own.
func operate(x *Run, by string, kind gate.Kind, resource string, check func() error, act func(context.Context, gate.Permit) (string, error)) error {
	gates, err := x.state.Gates()
	if err != nil {
		return err
	}
	var invalid error
	err = gates.DoForSite(context.Background(), toolcall.Identity(x.row), gate.Action{
		By: gate.Operator(by), Kind: kind, Resource: x.secrets.Conceal(resource), Detail: map[string]any{"run": x.row.ID}, Act: act,
		Validate: func(context.Context) error {
			invalid = check()
			if invalid != nil {
				return gate.Refuse(policy.PolicyDenied, x.secrets.Conceal(invalid.Error()), "")
			}
			return nil
		},
	})
	return cmp.Or(invalid, err)
}

// noteWidening writes the event from which a proof lists a run's widenings, to the run's log and the site's.
func (x *Run) noteWidening(rule contract.Rule, by string) error {
	e := proof.Event{Kind: proof.KindAllow, Actor: by, Resource: x.secrets.Conceal(rule.String()), Detail: map[string]any{"run": x.row.ID}}
	if err := x.log.Flush(); err != nil { // the refusals that led to it come first
		return err
	}
	return x.state.Store.Atomically(func(tx *store.Tx) error { return errors.Join(tx.Append(x.row.ID, e), tx.Note(e)) })
}

// stillRefused leaves out the hosts that the user has allowed since, and needs no advice on.
func (x *Run) stillRefused() []gate.Refused {
	return slices.DeleteFunc(x.gate.Refusals(), func(r gate.Refused) bool {
		unlisted := r.Decision.Code == policy.NetworkDenied || r.Decision.Code == policy.Expired // or nobody answered its question
		to, err := contract.ParseRule(r.Resource)
		return x.widened != nil && r.Type == gate.TypeConnect && unlisted && err == nil &&
			policy.Connect(x.widened, policy.Endpoint{Host: to.Host, Port: to.Port, Protocol: to.Protocol}).Allowed()
	})
}
