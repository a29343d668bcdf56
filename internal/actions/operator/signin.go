package operator

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	// signInLabel is the label of a run that names its record in store.SignIns.
	signInLabel = "sign_in"
	// maxSignedIn is how many runs one agent can have open, each with other attributes.
	maxSignedIn = 64
)

// A Vouched agent is one whose JWT has been verified, and admitted by the contract.
type Vouched struct {
	Issuer, Subject string
	Instance        string // tells the agents of one subject apart
	Actor           proof.Actor
	Issued, Expires time.Time     // of the JWT
	Lease           time.Duration // how long the run outlasts it
}

func (v Vouched) name() string {
	return proof.Digest(fmt.Appendf(nil, "%q", []string{v.Issuer, v.Subject, v.Instance}))
}

func (v Vouched) principal() string { return proof.Proposal{Actor: v.Actor}.Digest() }

// leaseEnd moves in steps, so that neither a stream of fresh JWTs nor one that lasts for years writes at each request.
func (v Vouched) leaseEnd() time.Time {
	end := time.Now().Truncate(time.Hour).Add(MaxLease)
	if v.Expires.Before(end) {
		end = v.Expires
	}
	return end.Add(cmp.Or(v.Lease, DefaultLease) + time.Minute).Truncate(time.Minute)
}

// SignIn returns an agent's run, which it opens or extends if need be. All of an agent's
// JWTs lead to one run for as long as that lasts, so its budgets, pause and waiting actions stay.
func (d Service) SignIn(v Vouched, workspace string) (in store.SignedInRun, err error) {
	v.Actor.Tenant = cmp.Or(v.Actor.Tenant, store.DefaultTenant)
	if err := CheckActor(v.Actor); err != nil {
		return in, gate.Refuse(policy.Forbidden, "the JWT's claims give no usable actor: "+err.Error(), "correct the issuer's entry in the contract")
	}
	end, settled := v.leaseEnd(), false
	err = d.Store.View(func(tx *store.Tx) error {
		agent, r, err := findSignedIn(tx, v)
		in, settled = agent.Runs[v.principal()], r.State == store.Granted && !r.Expires.Before(end)
		return err
	})
	if err != nil || settled {
		return in, err
	}
	err = d.act(func(tx *store.Tx) error {
		agent, r, err := findSignedIn(tx, v)
		in = agent.Runs[v.principal()]
		switch {
		case err != nil:
			return err
		case r.State == store.Granted && time.Now().Before(r.Expires):
			return d.extend(tx, r, end)
		case r.State == store.Granted: // its lease is over, and nothing has tidied it yet
			if err := d.endGrant(tx, r.ID, store.Finished); err != nil {
				return err
			}
		}
		in, err = d.openSignedIn(tx, v, workspace, end)
		return err
	})
	return in, err
}

// findSignedIn returns an agent's record and its run, which is zero if it has none.
func findSignedIn(tx *store.Tx, v Vouched) (agent store.SignIn, r store.Run, err error) {
	agent, _, err = store.SignIns.Get(tx, v.name())
	switch in, open := agent.Runs[v.principal()]; {
	case err != nil:
	case agent.Barred != "":
		err = gate.Refuse(policy.Revoked, "this agent's run "+agent.Barred+" was revoked, and a fresh JWT does not undo that", "an operator can run: cordon readmit "+agent.Barred)
	case !agent.Revoked.IsZero() && !v.Issued.After(agent.Revoked):
		err = gate.Refuse(policy.Unauthenticated, "the JWT's iat is not later than the revocation of this agent's run", "get a fresh JWT")
	case open:
		r, err = tx.Run(in.Run)
	}
	return agent, r, err
}

func (d Service) extend(tx *store.Tx, r store.Run, end time.Time) error {
	if !r.Expires.Before(end) {
		return nil
	}
	e := d.event(proof.KindRenew, "run "+r.ID, "", map[string]any{"expires": end.UTC()})
	return errors.Join(tx.UpdateRun(r.ID, func(r *store.Run) { r.Expires = end }), tx.Append(r.ID, e), tx.Note(e))
}

func (d Service) openSignedIn(tx *store.Tx, v Vouched, workspace string, end time.Time) (in store.SignedInRun, err error) {
	agent, _, err := store.SignIns.Get(tx, v.name())
	if err != nil {
		return in, err
	} else if len(agent.Runs) >= maxSignedIn {
		return in, gate.Refuse(policy.Conflict, fmt.Sprintf("this agent has %d open runs with different attributes, which is the limit", maxSignedIn), "take attrs only from claims that a renewal keeps")
	}
	pause := agent.Pause
	for _, other := range agent.Runs {
		if p, paused, err := store.Pauses.Get(tx, store.Pause{Run: other.Run}.Name()); err != nil {
			return in, err
		} else if paused {
			pause = &p
		}
	}
	token, r := newToken(), store.Run{
		ID: store.NewRunID(), Kind: store.Grant, State: store.Granted, Workspace: workspace,
		Actor: v.Actor.Name, Tenant: v.Actor.Tenant, Attrs: v.Actor.Attrs, Started: time.Now(), Expires: end,
		Labels: map[string]string{"issuer": v.Issuer, "subject": v.Subject, signInLabel: v.name()},
	}
	in = store.SignedInRun{Run: r.ID, Token: TokenName(token)}
	runs := map[string]store.SignedInRun{v.principal(): in}
	maps.Copy(runs, agent.Runs)
	runs[v.principal()], agent.Runs, agent.Pause = in, runs, nil
	if err := d.open(tx, r, token); err != nil {
		return in, err
	} else if err := store.SignIns.Put(tx, v.name(), agent); err != nil || pause == nil {
		return in, err
	}
	pause.Run = r.ID
	return in, errors.Join(d.announce(tx, proof.KindPause, *pause), store.Pauses.Put(tx, pause.Name(), *pause))
}

// signInOf returns the record of the agent that signed in to a run. The name is empty for any other run.
func signInOf(tx *store.Tx, id string) (name string, agent store.SignIn, err error) {
	r, err := tx.Run(id)
	if err != nil || r.Kind != store.Grant || r.Labels[signInLabel] == "" {
		return "", agent, err
	}
	agent, _, err = store.SignIns.Get(tx, r.Labels[signInLabel])
	return r.Labels[signInLabel], agent, err
}

// signOut takes a run that is ending out of its agent's record, which keeps its pause.
func signOut(tx *store.Tx, id string) error {
	name, agent, err := signInOf(tx, id)
	if err != nil || name == "" {
		return err
	}
	if pause, paused, err := store.Pauses.Get(tx, store.Pause{Run: id}.Name()); err != nil {
		return err
	} else if paused && agent.Barred == "" {
		agent.Pause = &pause
	}
	maps.DeleteFunc(agent.Runs, func(_ string, in store.SignedInRun) bool { return in.Run == id })
	if len(agent.Runs) == 0 && agent.Pause == nil && agent.Revoked.IsZero() {
		return store.SignIns.Delete(tx, name)
	}
	return store.SignIns.Put(tx, name, agent)
}

// bar keeps out the agent that signed in to a run, and revokes all that it has open.
// To revoke a run a second time changes nothing, so a retry does not undo Readmit.
func (d Service) bar(tx *store.Tx, id, reason string) error {
	if r, err := tx.Run(id); err != nil || !r.Revoked.IsZero() {
		return err
	}
	name, agent, err := signInOf(tx, id)
	if err != nil || name == "" || agent.Barred != "" {
		return err
	}
	agent.Barred, agent.Revoked, agent.Pause = id, time.Now(), nil
	err = store.SignIns.Put(tx, name, agent)
	for _, key := range slices.Sorted(maps.Keys(agent.Runs)) {
		if err == nil {
			err = d.revoke(tx, agent.Runs[key].Run, reason)
		}
	}
	return err
}

// Readmit lets an agent whose run was revoked sign in again, to a new run and with a JWT that is newer than the revocation.
// The revoked run need not be in the store any longer.
func (d Service) Readmit(id string) error {
	return d.act(func(tx *store.Tx) error {
		var name string
		var agent store.SignIn
		err := store.SignIns.Each(tx, func(key string, a store.SignIn) {
			if a.Barred == id && id != "" {
				name, agent = key, a
			}
		})
		if err != nil {
			return err
		} else if name == "" {
			return gate.Refuse(policy.NotFound, fmt.Sprintf("the revocation of run %.80q keeps no agent from signing in", id), "give the run that the agent's refusal names")
		}
		agent.Barred = ""
		return errors.Join(store.SignIns.Put(tx, name, agent), tx.Note(d.event(proof.KindToken, "run "+id, "readmitted", map[string]any{"run": id})))
	})
}
