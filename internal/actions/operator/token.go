package operator

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

func newToken() string { return "cordon_" + strings.ToLower(NewSecret()) }

// TokenName is how a token is stored. It is random, so a plain hash cannot be reversed.
func TokenName(token string) string { return proof.Digest([]byte(token)) }

// Authenticate returns what a bearer token stands for. An agent's outlives its run, to be told why that ended.
func Authenticate(s *store.Store, token string) (store.Token, error) {
	return Lookup(s, TokenName(token))
}

// Lookup is Authenticate for a caller who has shown in another way that it acts for the token of this name.
func Lookup(s *store.Store, name string) (store.Token, error) {
	t, found, err := store.Tokens.Read(s, name)
	if err != nil || found && !t.Lapsed && (t.Expires.IsZero() || time.Now().Before(t.Expires)) {
		return t, err
	} else if found && !t.Lapsed {
		_ = s.Atomically(func(tx *store.Tx) error { return lapseToken(tx, name) }) // it is refused either way
	}
	return store.Token{}, gate.Refuse(policy.Unauthenticated, "the token is missing, unknown or expired", "send one from cordon grant, as Authorization: Bearer TOKEN")
}

func lapseToken(tx *store.Tx, name string) error {
	t, found, err := store.Tokens.Get(tx, name)
	if !found {
		return err
	}
	t.Lapsed = true
	return store.Tokens.Put(tx, name, t)
}

// CreateToken returns a token for anyone but an agent. With no ttl it lasts until it is revoked,
// and with no tenants it reaches them all. Its tenants need not exist yet.
func (d Service) CreateToken(name string, role store.Role, ttl time.Duration, tenants ...string) (token string, err error) {
	t := store.Token{Role: role, Name: name, Created: time.Now(), Tenants: slices.Compact(slices.Sorted(slices.Values(tenants)))}
	for _, tenant := range t.Tenants {
		if err := CheckName("a tenant", tenant); err != nil {
			return "", err
		}
	}
	if err := CheckName("a token", name); err != nil {
		return "", err
	} else if !slices.Contains([]store.Role{store.Operator, store.Monitor, store.Scraper, store.Uploader}, role) {
		return "", invalid("the role %.40q is not operator, monitor, metrics or uploader", role)
	} else if ttl < 0 {
		return "", invalid("a token cannot last %s", ttl)
	} else if ttl > 0 {
		t.Expires = t.Created.Add(ttl)
	}
	detail := map[string]any{"role": string(role)}
	if len(t.Tenants) > 0 {
		detail["tenants"] = []string(t.Tenants)
	}
	token = newToken()
	return token, d.act(func(tx *store.Tx) error {
		if stored, err := findToken(tx, name); err != nil {
			return err
		} else if stored != "" {
			return conflict("there is a token named %s already", name)
		}
		return errors.Join(store.Tokens.Put(tx, TokenName(token), t), tx.Note(d.event(proof.KindToken, name, "created", detail)))
	})
}

// RevokeToken ends a token that CreateToken made.
func (d Service) RevokeToken(name string) error {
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
