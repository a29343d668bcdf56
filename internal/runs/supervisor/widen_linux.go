package supervisor

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// allow puts the widening on record before it takes effect.
func (x *Run) allow(spec, by string) error {
	x.widening.Lock()
	defer x.widening.Unlock()
	rule, err := contract.ParseRule(spec)
	if err != nil {
		return err
	}
	narrow := &x.Contract.Network
	if x.widened != nil {
		narrow = x.widened
	}
	wide, err := narrow.With(rule)
	if err != nil {
		return &statedir.InputError{Msg: err.Error()}
	} else if err := errors.Join(changes.WithinCatalog(x.State, x.Class, spec), reach.RefuseOperatorPorts(&contract.Contract{Network: *wide}, x.State.Store.Occupied),
		reach.RefuseDatabase(x.State, &contract.Contract{Network: *wide})); err != nil {
		return err
	} else if rule.Host.IsLocalhost() && !slices.Contains(narrow.HostPorts, rule.Port) { // until the rule is added, the gate refuses what arrives
		if err := x.proxy.ServeHostPort(rule.Port, x.Box.Socket); err != nil {
			return fmt.Errorf("offer the host's port inside: %w", err)
		}
	}
	e := proof.Event{Kind: proof.KindAllow, Actor: by, Resource: x.SecretSet.Conceal(rule.String()), Detail: map[string]any{"run": x.Row.ID}}
	if err := x.log.Flush(); err != nil { // the refusals that led to it come first
		return err
	} else if err := x.State.Store.Atomically(func(tx *store.Tx) error { return errors.Join(tx.Append(x.Row.ID, e), tx.Note(e)) }); err != nil {
		return err
	}
	x.widened = wide
	return x.proxy.Allow(rule)
}

// stillRefused leaves out the hosts that the user has allowed since, and needs no advice on.
func (x *Run) stillRefused() []gate.Refused {
	return slices.DeleteFunc(x.RunGate.Refusals(), func(r gate.Refused) bool {
		need := r.Decision.Need
		return x.widened != nil && need != nil && r.Decision.Code == policy.NetworkDenied && policy.Connect(x.widened, need.Endpoint).Allowed()
	})
}
