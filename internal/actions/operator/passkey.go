package operator

import (
	"errors"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	maxPasskeys = 8
	// freshFor is how long after signing in a person may add their first passkey.
	freshFor = 15 * time.Minute
)

// MayAddPasskey returns a refusal unless the person can begin to add one.
func (p Person) MayAddPasskey() error {
	if len(p.Passkeys) >= maxPasskeys {
		return conflict("an account has at most %d passkeys", maxPasskeys)
	} else if len(p.Passkeys) == 0 && time.Since(p.Session.Created) > freshFor {
		return gate.Refuse(policy.PolicyDenied, "a first passkey is added within 15 minutes of signing in", "sign in again")
	}
	return nil
}

// AddPasskey registers a passkey. If the person has one already, consent must
// be its assertion of challenge, so that a session alone cannot add another.
func AddPasskey(s *store.Store, session store.Session, key store.Passkey, consent *proof.Assertion, challenge []byte) error {
	if err := proof.CheckPasskey(key.Key); err != nil {
		return invalid("%v", err)
	} else if consent != nil {
		if err := consent.Verify(challenge); err != nil {
			return invalid("%v", err)
		}
	}
	who := session.Account
	key.Added = time.Now()
	return s.Atomically(func(tx *store.Tx) error {
		p, err := personOf(tx, who, session.Created)
		p.Session = session
		if err != nil {
			return err
		} else if err := p.MayAddPasskey(); err != nil {
			return err
		} else if len(p.Passkeys) > 0 && (consent == nil || !p.Has(consent.Key)) {
			return gate.Refuse(policy.PolicyDenied, "another passkey is added only with one that is registered", "if it is lost, an operator runs: cordon reviewer reset NAME")
		}
		all, err := store.Signers.All(tx)
		if slices.ContainsFunc(all, func(other store.Signer) bool { return other.Has(key.Key) }) {
			return conflict("that passkey is registered already")
		}
		p.Passkeys = append(p.Passkeys, key)
		e := Service{By: who.Name}.event(proof.KindReviewer, who.Name, "passkey added", map[string]any{"key": key.Key, "party": key.Party})
		return errors.Join(err, store.Signers.Put(tx, who.ID(), p.Signer), tx.Note(e))
	})
}

// ResetAccount removes an account's passkeys, and voids its sessions, its links and its unused approvals from the console.
func (d Service) ResetAccount(who store.Account) error {
	return d.act(func(tx *store.Tx) error {
		signs, _, err := store.Signers.Get(tx, who.ID())
		signs.Passkeys, signs.Reset = nil, time.Now()
		// If the clock has gone back, some would pass for having begun after the reset.
		err = errors.Join(err, signOutAll(tx, func(a store.Account, began time.Time) bool { return a.ID() == who.ID() && !began.Before(signs.Reset) }))
		return errors.Join(err, store.Signers.Put(tx, who.ID(), signs), tx.Note(d.event(proof.KindReviewer, who.Name, "reset", nil)))
	})
}
