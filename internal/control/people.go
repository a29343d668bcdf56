package control

import (
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/gate"
	"github.com/cordon-run/cordon/internal/policy"
	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/store"
)

// AddReviewer registers a person, and their key if they have one. No two share a name, key or identity.
func (d Desk) AddReviewer(r store.Reviewer) (err error) {
	if r.Key != "" {
		if r.Key, err = d.reviewerKey(r.Key); err != nil {
			return err
		}
	}
	r.Role, r.Added = r.Rank(), time.Now()
	return d.act(func(tx *store.Tx) error {
		if other, found, err := store.Reviewers.Get(tx, r.Account().ID()); err != nil {
			return err
		} else if found {
			return conflict("the reviewer %s has that name or key already; remove them first", other.Name)
		}
		return d.putReviewer(tx, r, "added")
	})
}

func (d Desk) reviewerKey(text string) (string, error) {
	key, err := proof.DecodeKey(text)
	if err != nil {
		return "", invalid("the reviewer's key: %v", err)
	}
	local, err := d.Store.ReviewerKey()
	if err != nil {
		return "", err
	} else if key.Equal(local.Public()) || slices.ContainsFunc(d.Store.PublicKeys(), func(host ed25519.PublicKey) bool { return key.Equal(host) }) {
		return "", invalid("that key is Cordon's own, and a reviewer needs one that only they hold")
	}
	return proof.EncodeKey(key), nil
}

func checkReviewer(r store.Reviewer) error {
	const longest = 255
	for _, name := range slices.Concat([]string{r.Name}, r.Groups, r.Tenants) {
		if err := CheckName("a reviewer, group or tenant", name); err != nil {
			return err
		}
	}
	odd := func(r rune) bool { return r <= ' ' || r > '~' }
	switch {
	case !r.Rank().Known():
		return invalid("the role %.40q is not viewer, reviewer or operator", r.Role)
	case r.Email != "" && !strings.Contains(strings.Trim(r.Email, "@"), "@"):
		return invalid("%.80q is not an email address", r.Email)
	case len(r.Email) > longest || len(r.Subject) > longest || strings.ContainsFunc(r.Email+r.Subject, odd):
		return invalid("an email address or a subject is at most %d ASCII characters, with no space", longest)
	}
	return nil
}

func (d Desk) putReviewer(tx *store.Tx, r store.Reviewer, outcome string) error {
	if err := checkReviewer(r); err != nil {
		return err
	}
	all, err := store.Reviewers.All(tx)
	for _, other := range all {
		switch {
		case other.Name == r.Name:
		case r.Key != "" && other.Key == r.Key:
			return conflict("the reviewer %s has that name or key already; remove them first", other.Name)
		case r.Email != "" && strings.EqualFold(other.Email, r.Email), r.Subject != "" && other.Subject == r.Subject:
			return conflict("the reviewer %s has that email address or subject already", other.Name)
		}
	}
	detail := map[string]any{"key": r.Key, "role": string(r.Rank()), "groups": r.Groups, "tenants": r.Tenants, "email": r.Email, "subject": r.Subject}
	return errors.Join(err, store.Reviewers.Put(tx, r.Account().ID(), r), tx.Note(d.event(proof.KindReviewer, r.Name, outcome, detail)))
}

func findReviewer(tx *store.Tx, name string) (store.Reviewer, error) {
	r, found, err := store.Reviewers.Get(tx, strings.ToLower(name))
	if err == nil && !found {
		err = gate.Refuse(policy.NotFound, "there is no reviewer "+name, "see: cordon reviewer list")
	}
	return r, err
}

// ChangeReviewer changes all but a reviewer's name and key. It holds from their next request on.
func (d Desk) ChangeReviewer(name string, change func(*store.Reviewer)) (r store.Reviewer, err error) {
	err = d.act(func(tx *store.Tx) error {
		was, err := findReviewer(tx, name)
		if r = was; err != nil {
			return err
		}
		change(&r)
		r.Name, r.Key, r.Added = was.Name, was.Key, was.Added
		return d.putReviewer(tx, r, "changed")
	})
	return r, err
}

// RemoveReviewer also voids their sessions, their passkeys and their approvals that have not been used.
func (d Desk) RemoveReviewer(name string) error {
	return d.act(func(tx *store.Tx) error {
		r, err := findReviewer(tx, name)
		if err != nil {
			return err
		}
		id := r.Account().ID()
		return errors.Join(store.Reviewers.Delete(tx, id), store.Signers.Delete(tx, id),
			tx.Note(d.event(proof.KindReviewer, r.Name, "removed", map[string]any{"key": r.Key})))
	})
}

func newToken() string { return "cordon_" + strings.ToLower(rand.Text()+rand.Text()) }

// tokenName is how a token is stored. It is random, so a plain hash cannot be reversed.
func tokenName(token string) string { return proof.Digest([]byte(token)) }

// Authenticate returns what a bearer token stands for. An agent's outlives its run, to be told why that ended.
func Authenticate(s *store.Store, token string) (store.Token, error) {
	t, found, err := store.Tokens.Read(s, tokenName(token))
	if err == nil && (!found || !t.Expires.IsZero() && !time.Now().Before(t.Expires)) {
		return store.Token{}, gate.Refuse(policy.Unauthenticated, "the token is missing, unknown or expired", "send one from cordon grant, as Authorization: Bearer TOKEN")
	}
	return t, err
}

// CreateToken returns a token for an operator, a monitor or an uploader. With no ttl it lasts until it is revoked.
func (d Desk) CreateToken(name string, role store.Role, ttl time.Duration) (token string, err error) {
	t := store.Token{Role: role, Name: name, Created: time.Now()}
	if err := CheckName("a token", name); err != nil {
		return "", err
	} else if !slices.Contains([]store.Role{store.Operator, store.Monitor, store.Scraper, store.Uploader}, role) {
		return "", invalid("the role %.40q is not operator, monitor, metrics or uploader", role)
	} else if ttl < 0 {
		return "", invalid("a token cannot last %s", ttl)
	} else if ttl > 0 {
		t.Expires = t.Created.Add(ttl)
	}
	token = newToken()
	return token, d.act(func(tx *store.Tx) error {
		if stored, err := findToken(tx, name); err != nil {
			return err
		} else if stored != "" {
			return conflict("there is a token named %s already", name)
		}
		return errors.Join(store.Tokens.Put(tx, tokenName(token), t), tx.Note(d.event(proof.KindToken, name, "created", map[string]any{"role": string(role)})))
	})
}

// RevokeToken ends a token that CreateToken made.
func (d Desk) RevokeToken(name string) error {
	return d.act(func(tx *store.Tx) error {
		stored, err := findToken(tx, name)
		if err != nil {
			return err
		} else if stored == "" {
			return gate.Refuse(policy.NotFound, "there is no token named "+name, "see: cordon token list")
		}
		return errors.Join(store.Tokens.Delete(tx, stored), tx.Note(d.event(proof.KindToken, name, "revoked", nil)))
	})
}

func findToken(tx *store.Tx, name string) (stored string, err error) {
	err = store.Tokens.Each(tx, func(hash string, t store.Token) {
		if t.Role != store.Agent && t.Name == name {
			stored = hash
		}
	})
	return stored, err
}
