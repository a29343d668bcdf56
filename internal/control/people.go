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

// AddReviewer registers a person's key. A name has one key, and a key one name.
func (d Desk) AddReviewer(r store.Reviewer) error {
	key, err := proof.DecodeKey(r.Key)
	if err != nil {
		return invalid("the reviewer's key: %v", err)
	}
	for _, name := range slices.Concat([]string{r.Name}, r.Groups, r.Tenants) {
		if err := CheckName("a reviewer, group or tenant", name); err != nil {
			return err
		}
	}
	local, err := d.Store.ReviewerKey()
	if err != nil {
		return err
	} else if key.Equal(local.Public()) || slices.ContainsFunc(d.Store.PublicKeys(), func(host ed25519.PublicKey) bool { return key.Equal(host) }) {
		return invalid("that key is Cordon's own, and a reviewer needs one that only they hold")
	}
	r.Key, r.Added = proof.EncodeKey(key), time.Now()
	return d.act(func(tx *store.Tx) error {
		all, err := store.Reviewers.All(tx)
		for _, other := range all {
			if strings.EqualFold(other.Name, r.Name) || other.Key == r.Key {
				return conflict("the reviewer %s has that name or key already; remove them first", other.Name)
			}
		}
		return errors.Join(err, store.Reviewers.Put(tx, strings.ToLower(r.Name), r),
			tx.Note(d.event(proof.KindReviewer, r.Name, "added", map[string]any{"key": r.Key, "groups": r.Groups, "tenants": r.Tenants})))
	})
}

// RemoveReviewer also voids their approvals that have not been used.
func (d Desk) RemoveReviewer(name string) error {
	return d.act(func(tx *store.Tx) error {
		r, found, err := store.Reviewers.Get(tx, strings.ToLower(name))
		if err != nil {
			return err
		} else if !found {
			return gate.Refuse(policy.NotFound, "there is no reviewer "+name, "see: cordon reviewer list")
		}
		return errors.Join(store.Reviewers.Delete(tx, strings.ToLower(name)), tx.Note(d.event(proof.KindReviewer, r.Name, "removed", map[string]any{"key": r.Key})))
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

// CreateToken returns a token for an operator or a monitor. With no ttl it lasts until it is revoked.
func (d Desk) CreateToken(name string, role store.Role, ttl time.Duration) (token string, err error) {
	t := store.Token{Role: role, Name: name, Created: time.Now()}
	if err := CheckName("a token", name); err != nil {
		return "", err
	} else if role != store.Operator && role != store.Monitor {
		return "", invalid("the role %.40q is not operator or monitor", role)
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
