package operator

import (
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// How long a session and a link last.
const (
	SessionLife = 12 * time.Hour
	DefaultLink = 15 * time.Minute
	MaxLink     = 24 * time.Hour
)

// A Person is whoever is signed in to the console, with the role that they have now.
type Person struct {
	store.Reviewer
	store.Signer
	Session store.Session
}

// MayAtAll returns a refusal unless the person holds a rank, for whichever tenants they have.
func (p Person) MayAtAll(rank store.Rank) error {
	if !p.Holds(rank) {
		return gate.Refuse(policy.PolicyDenied, "that needs the role "+string(rank)+", and "+p.Name+" has the role "+string(p.Rank()), "")
	}
	return nil
}

// May is MayAtAll for one tenant, where "" stands for all of them.
func (p Person) May(rank store.Rank, tenant string) error {
	if err := p.MayAtAll(rank); err != nil {
		return err
	} else if !p.Covers(tenant) {
		return gate.Refuse(policy.PolicyDenied, p.Name+" has a role only for "+strings.Join(p.Tenants, ", "), "")
	}
	return nil
}

func signedOut(reason string) error {
	return gate.Refuse(policy.Unauthenticated, reason, "")
}

// personOf returns an account as it stands, unless it was removed or reset after since.
func personOf(tx *store.Tx, who store.Account, since time.Time) (p Person, err error) {
	r, found, err := store.Reviewers.Get(tx, strings.ToLower(who.Name))
	switch {
	case err != nil:
		return p, err
	case who.Local && found: // or the local user could stand in for them
		return p, signedOut("a reviewer has been registered under the name " + who.Name)
	case who.Local:
		r = store.Reviewer{Name: who.Name, Role: store.RankOperator}
	case !found || !r.Added.Equal(who.Added):
		return p, signedOut("the reviewer " + who.Name + " was removed")
	}
	p.Reviewer = r
	if p.Signer, _, err = store.Signers.Get(tx, who.ID()); err == nil && since.Before(p.Reset) {
		err = signedOut("the account of " + who.Name + " was reset")
	}
	return p, err
}

// Account returns a reviewer's account. With no name it is the local user's, or that of the reviewer who has their name.
func (d Service) Account(name string) (who store.Account, err error) {
	err = d.Store.View(func(tx *store.Tx) error {
		if name != "" {
			r, err := findReviewer(tx, name)
			who = r.Account()
			return err
		}
		r, found, err := store.Reviewers.Get(tx, strings.ToLower(d.By))
		who = r.Account()
		if !found {
			who = store.Account{Name: d.By, Local: true}
		}
		return err
	})
	return who, err
}

// Invite returns the token of a link that signs in once.
func (d Service) Invite(who store.Account, ttl time.Duration) (token string, err error) {
	if ttl <= 0 || ttl > MaxLink {
		return "", invalid("a link must last above zero and at most 24h, not %s", ttl)
	}
	token = NewSecret()
	return token, d.Store.Atomically(func(tx *store.Tx) error {
		return errors.Join(putTicket(tx, token, store.Ticket{Purpose: store.ForLink, Account: who}, ttl),
			tx.Note(d.event(proof.KindReviewer, who.Name, "invited", nil)))
	})
}

// SignInByLink uses up a link, and returns the cookie of a new session.
func SignInByLink(s *store.Store, token string) (cookie string, err error) {
	t, err := Redeem(s, store.ForLink, token, "")
	if err != nil {
		return "", err
	}
	return signIn(s, t.Account, t.Created, "link")
}

// An Identity is what an identity provider vouches for.
type Identity struct {
	Subject, Email string
	EmailVerified  bool
}

// SignInAs returns the cookie of a new session for the reviewer who has this identity.
// A reviewer who has a subject is known by that alone.
func SignInAs(s *store.Store, id Identity) (cookie string, err error) {
	all, err := store.Reviewers.List(s)
	if err != nil {
		return "", err
	}
	var match *store.Reviewer
	for _, r := range all {
		// Equal lengths keep a letter such as the Kelvin sign from folding into an ASCII one.
		byEmail := r.Subject == "" && r.Email != "" && id.EmailVerified && len(r.Email) == len(id.Email) && strings.EqualFold(r.Email, id.Email)
		if r.Subject != "" && r.Subject == id.Subject || byEmail && match == nil {
			match = &r
		}
	}
	if match != nil {
		return signIn(s, match.Account(), time.Now(), "oidc")
	}
	reason := "no reviewer has the subject " + id.Subject
	if id.EmailVerified {
		reason += " or the address " + id.Email
	} else {
		reason += ", and the provider vouches for no address"
	}
	return "", gate.Refuse(policy.PolicyDenied, reason, "an operator adds one with: cordon reviewer add NAME (--email ADDRESS | --oidc-subject SUBJECT)")
}

func signIn(s *store.Store, who store.Account, since time.Time, how string) (cookie string, err error) {
	cookie, now := NewSecret(), time.Now()
	session := store.Session{Account: who, CSRF: rand.Text(), Created: now, Expires: now.Add(SessionLife)}
	return cookie, s.Atomically(func(tx *store.Tx) error {
		if _, err := personOf(tx, who, since); err != nil {
			return err
		}
		e := Service{By: who.Name}.event(proof.KindReviewer, who.Name, "signed in", map[string]any{"by": how})
		return errors.Join(store.Sessions.Put(tx, TokenName(cookie), session), tx.Note(e))
	})
}

// Identify returns whose session a cookie stands for.
func Identify(s *store.Store, cookie string) (p Person, err error) {
	var expired bool
	err = s.View(func(tx *store.Tx) error {
		session, found, err := store.Sessions.Get(tx, TokenName(cookie))
		if err != nil {
			return err
		}
		expired = found && !time.Now().Before(session.Expires)
		if !found || expired {
			return signedOut("the session has ended")
		}
		p, err = personOf(tx, session.Account, session.Created)
		p.Session = session
		return err
	})
	if expired {
		_ = SignOut(s, cookie) // so that it stays ended if the clock goes back; it is refused either way
	}
	return p, err
}

// SignOut ends a session.
func SignOut(s *store.Store, cookie string) error {
	return s.Atomically(func(tx *store.Tx) error { return store.Sessions.Delete(tx, TokenName(cookie)) })
}
