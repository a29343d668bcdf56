// Package signin checks an agent's JWT against the issuers that a contract lists, and says who the agent is.
//
// It fetches keys only from where the contract or an issuer's discovery document says, and never
// from where a JWT does. Its errors are *gate.Refusal, and quote nothing of a JWT.
package signin

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/condition"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

const (
	clockSkew  = time.Minute // by which an issuer's clock may be ahead
	maxSubject = 1024
)

// IsJWT reports whether a token has the form of one, which none of Cordon's own has.
func IsJWT(token string) bool { return strings.Count(token, ".") == 2 }

// Issuers are those of one contract. They are safe for concurrent use.
type Issuers struct {
	entries []entry
	keys    map[keySource]*keySet
}

type entry struct {
	contract.Issuer
	rules map[string]*condition.Expr
}

// New fetches nothing yet, and takes over the keys of earlier, which may be nil. tell hears why keys cannot be had.
func New(listed []contract.Issuer, earlier *Issuers, tell func(string)) (*Issuers, error) {
	all := &Issuers{keys: map[keySource]*keySet{}}
	for _, i := range listed {
		rules, err := i.Compile()
		if err != nil {
			return nil, fmt.Errorf("issuers.%s: %w", i.Name, err)
		}
		source := sourceOf(i)
		all.entries, all.keys[source] = append(all.entries, entry{i, rules}), &keySet{keySource: source, tell: tell}
		if earlier != nil && earlier.keys[source] != nil {
			all.keys[source] = earlier.keys[source]
		}
	}
	return all, nil
}

func unauthenticated(reason, fix string) error {
	return gate.Refuse(policy.Unauthenticated, reason, fix)
}

// Vouch returns the agent that the first entry to admit a JWT makes of it.
func (all *Issuers) Vouch(token string) (v operator.Vouched, err error) {
	signed, err := jose.ParseSignedCompact(token, []jose.SignatureAlgorithm{
		jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
	})
	if err != nil {
		return v, unauthenticated("the token is not a JWT that is signed with RSA, ECDSA or Ed25519", "")
	}
	var stated jwt.Claims
	value, err := canon.ParseLoose(signed.UnsafePayloadWithoutVerification())
	claims, _ := value.(map[string]any)
	if err != nil || json.Unmarshal(registered(claims), &stated) != nil {
		return v, unauthenticated("the JWT's claims cannot be read", "")
	}
	refusal, listed := error(nil), false
	for _, e := range all.entries {
		listed = listed || e.URL == stated.Issuer
		if e.URL != stated.Issuer || !stated.Audience.Contains(e.Audience) {
			continue
		} else if err := cmp.Or(all.verify(e, signed), checkClaims(stated)); err != nil {
			return v, err
		}
		refusal = e.admit(claims)
		if refusal == nil {
			return e.identify(stated, claims)
		}
	}
	if !listed {
		return v, unauthenticated("the JWT's issuer is not one that the contract lists", "")
	}
	return v, cmp.Or(refusal, unauthenticated("the JWT is for another audience", "ask the issuer for one with the audience that the contract names"))
}

// registered returns the claims of RFC 7519 alone, as encoding/json would take a claim named SUB for sub.
func registered(claims map[string]any) []byte {
	some := map[string]any{}
	for _, name := range []string{"iss", "sub", "aud", "exp", "nbf", "iat"} {
		if value := claims[name]; value != nil {
			some[name] = value
		}
	}
	return canon.Encode(some)
}

func (all *Issuers) verify(e entry, signed *jose.JSONWebSignature) error {
	header := signed.Signatures[0].Header
	keys, err := all.keys[sourceOf(e.Issuer)].get(header.KeyID)
	if err != nil {
		return gate.Refuse(policy.Unavailable, err.Error(), "try again in a few seconds; the gateway's standard error has the cause")
	}
	if !slices.ContainsFunc(keys, func(key jose.JSONWebKey) bool {
		_, err := signed.Verify(key)
		return err == nil && (key.Algorithm == "" || key.Algorithm == header.Algorithm)
	}) {
		return unauthenticated("the JWT is not signed by any of its issuer's keys", "")
	}
	return nil
}

func checkClaims(c jwt.Claims) error {
	switch now := time.Now(); {
	case c.Subject == "" || len(c.Subject) > maxSubject || c.Expiry == nil:
		return unauthenticated(fmt.Sprintf("a JWT needs exp, and a sub of at most %d bytes", maxSubject), "")
	case !now.Before(c.Expiry.Time()):
		return unauthenticated("the JWT has expired", "get a fresh one")
	case c.NotBefore.Time().After(now.Add(clockSkew)), c.IssuedAt.Time().After(now.Add(clockSkew)):
		return unauthenticated("the JWT is not valid yet", "check the clocks of the issuer and the gateway")
	}
	return nil
}

func (e entry) refuse(key, why string) error {
	return gate.Refuse(policy.Forbidden, fmt.Sprintf("issuers.%s.%s does not take the JWT's claims: %s", e.Name, key, why), "")
}

func (e entry) admit(claims map[string]any) error {
	if holds, err := e.rules["allow"].Bool(condition.Vars{"claims": claims}); err != nil {
		return e.refuse("allow", err.Error())
	} else if !holds {
		return e.refuse("allow", "it does not hold")
	}
	return nil
}

func (e entry) identify(stated jwt.Claims, claims map[string]any) (v operator.Vouched, err error) {
	texts, attrs := map[string]string{}, map[string]string(nil)
	for key, rule := range e.rules {
		if key == "allow" {
			continue
		}
		value, err := rule.Value(condition.Vars{"claims": claims})
		text, isText := value.(string)
		name, isAttr := strings.CutPrefix(key, "attrs.")
		switch {
		case err != nil:
			return v, e.refuse(key, err.Error())
		case !isText || text == "" && !isAttr: // an empty tenant would be the default one
			return v, e.refuse(key, "it gives no text")
		case isAttr:
			attrs = contract.Overlaid(attrs, map[string]string{name: text})
		default:
			texts[key] = text
		}
	}
	return operator.Vouched{
		Issuer: e.URL, Subject: stated.Subject, Instance: texts["run"], Issued: stated.IssuedAt.Time(), Expires: stated.Expiry.Time(), Lease: e.Lease,
		Actor: proof.Actor{Name: cmp.Or(texts["actor"], defaultActor(e.Name, stated.Subject)), Tenant: texts["tenant"], Attrs: attrs},
	}, nil
}

// defaultActor gives no two subjects one name. One that an actor's name cannot hold is respelled, and ends with + and its hash.
func defaultActor(issuer, subject string) string {
	name := issuer + ":" + subject
	if operator.CheckName("", name) == nil && !strings.Contains(name, "+") {
		return name
	}
	plain := strings.Map(func(r rune) rune {
		if operator.CheckName("", "a"+string(r)) != nil {
			return '_'
		}
		return r
	}, name)
	return fmt.Sprintf("%.95s+%.16x", plain, sha256.Sum256([]byte(name)))
}
