package proof

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The roles of a key. Trust in one role gives none in another.
const (
	RoleHost         = "host"
	RoleOrganisation = "organisation"
	RoleVerifier     = "verifier"
	RoleBundle       = "bundle"
	RoleReviewer     = "reviewer"
	RoleObserver     = "observer" // another system, whose test results a packet takes
)

// MaxTrustSize is the most bytes that a trust file may take.
const MaxTrustSize = 1 << 20

// A TrustedKey is one line of a trust file.
type TrustedKey struct {
	Role, Name string
	Key        ed25519.PublicKey
	Other      string // for a reviewer, in place of Key: a passkey of another type, or TrustAttested
}

// TrustAttested, in place of a reviewer's key, accepts the server's word for their verdicts.
const TrustAttested = "attested"

// Encoded returns the key as a trust file spells it.
func (k TrustedKey) Encoded() string {
	if k.Key == nil {
		return k.Other
	}
	return EncodeKey(k.Key)
}

// Trust is a set of keys by role and name. A name may have several keys.
type Trust []TrustedKey

// ParseTrust reads lines of "ROLE NAME KEY". NAME may hold spaces, KEY is as
// EncodeKey writes it, and a word that starts with # begins a comment.
func ParseTrust(text []byte) (Trust, error) {
	if len(text) > MaxTrustSize {
		return nil, errors.New("the trust file is over the size limit of 1 MiB")
	}
	var t Trust
	for i, line := range strings.Split(strings.NewReplacer("\uFEFF", "", "\r\n", "\n", "\r", "\n").Replace(string(text)), "\n") {
		words := strings.Fields(line)
		if at := slices.IndexFunc(words, func(w string) bool { return w[0] == '#' }); at >= 0 {
			words = words[:at]
		}
		if len(words) == 0 {
			continue
		}
		k, err := parseTrustedKey(words)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		t = append(t, k)
	}
	if len(t) == 0 {
		return nil, errors.New("the trust file lists no key; each line is ROLE NAME KEY")
	}
	return t, nil
}

func parseTrustedKey(words []string) (k TrustedKey, err error) {
	if len(words) < 3 {
		return k, errors.New("want ROLE NAME KEY")
	}
	last := len(words) - 1
	k.Role, k.Name = words[0], strings.Join(words[1:last], " ")
	if k.Role == "organization" {
		k.Role = RoleOrganisation
	}
	if !slices.Contains([]string{RoleHost, RoleOrganisation, RoleVerifier, RoleBundle, RoleReviewer, RoleObserver}, k.Role) {
		return k, fmt.Errorf("the role %.20q is not host, organisation, verifier, bundle, reviewer or observer", k.Role)
	}
	if k.Key, err = DecodeKey(words[last]); err == nil || k.Role != RoleReviewer {
		return k, err
	}
	k.Other = words[last]
	if k.Other != TrustAttested && CheckPasskey(k.Other) != nil {
		return k, fmt.Errorf("%w, or a passkey or the word %s as cordon key trust prints them", err, TrustAttested)
	}
	return k, nil
}

// String returns the key as a line of a trust file, without the line end.
func (k TrustedKey) String() string { return k.Role + " " + k.Name + " " + k.Encoded() }

// Keys returns the Ed25519 keys of a role.
func (t Trust) Keys(role string) (keys []ed25519.PublicKey) {
	for _, k := range t {
		if k.Role == role && k.Key != nil {
			keys = append(keys, k.Key)
		}
	}
	return keys
}

// Named returns the keys that have this name in a role.
func (t Trust) Named(role, name string) []ed25519.PublicKey {
	return slices.DeleteFunc(slices.Clone(t), func(k TrustedKey) bool { return k.Name != name }).Keys(role)
}

// Name returns the first name of key in a role, or "" if it has none.
func (t Trust) Name(role string, key ed25519.PublicKey) string {
	for _, k := range t {
		if k.Role == role && k.Key.Equal(key) {
			return k.Name
		}
	}
	return ""
}
