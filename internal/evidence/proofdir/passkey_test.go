package proofdir

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

const consoleOrigin = "https://cordon.example.test:8443"

func passkeyOf(key crypto.Signer) string {
	return base64.StdEncoding.EncodeToString(must(x509.MarshalPKIXPublicKey(key.Public())))
}

// assert signs as an authenticator does, after change has had its way.
func assert(key crypto.Signer, challenge []byte, change func(*proof.Assertion)) *proof.Assertion {
	party := sha256.Sum256([]byte("cordon.example.test"))
	a := hook(change, proof.Assertion{Key: passkeyOf(key), Origin: consoleOrigin, AuthenticatorData: append(party[:], 0x05, 0, 0, 0, 1),
		ClientData: fmt.Appendf(nil, `{"type":"webauthn.get","challenge":%q,"origin":%q,"crossOrigin":false}`, base64.RawURLEncoding.EncodeToString(challenge), consoleOrigin)})
	client := sha256.Sum256(a.ClientData)
	message, hash := slices.Concat(a.AuthenticatorData, client[:]), crypto.Hash(0)
	if _, whole := key.(ed25519.PrivateKey); !whole {
		sum := sha256.Sum256(message)
		message, hash = sum[:], crypto.SHA256
	}
	a.Signature = must(key.Sign(rand.Reader, message, hash))
	return &a
}

func newP256() crypto.Signer { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func TestAssertions(t *testing.T) {
	challenge, stranger := []byte("a challenge"), passkeyOf(newP256())
	client := func(from, to string) func(*proof.Assertion) {
		return func(a *proof.Assertion) { a.ClientData = []byte(strings.Replace(string(a.ClientData), from, to, 1)) }
	}
	for _, key := range []crypto.Signer{newP256(), beaSeed.Key(), must(rsa.GenerateKey(rand.Reader, 2048))} {
		if err := assert(key, challenge, nil).Verify(challenge); err != nil {
			t.Errorf("%T: %v", key, err)
		}
		damaged := assert(key, challenge, nil)
		damaged.AuthenticatorData[36]++
		if damaged.Verify(challenge) == nil {
			t.Errorf("%T: a changed counter verifies", key)
		}
		for i, c := range []struct {
			reason string
			change func(*proof.Assertion)
		}{
			{"not a WebAuthn assertion", client("webauthn.get", "webauthn.create")},
			{"not a WebAuthn assertion", func(a *proof.Assertion) { a.AuthenticatorData = a.AuthenticatorData[:32] }},
			{"something else", client(`"challenge":"`, `"challenge":"A`)},
			{"a page other than", client("8443", "8444")},
			{"a page other than", client("false", "true")},
			{"a page other than", func(a *proof.Assertion) { a.AuthenticatorData[0]++ }},
			{"verify its user", func(a *proof.Assertion) { a.AuthenticatorData[32] = 0x01 }},
			{"verify its user", func(a *proof.Assertion) { a.AuthenticatorData[32] = 0x04 }},
			{"not valid", func(a *proof.Assertion) { a.Key = stranger }},
			{"not a passkey's", func(a *proof.Assertion) { a.Key += "\n" }},
			{"not a passkey's", func(a *proof.Assertion) {
				a.Key = base64.StdEncoding.EncodeToString(append(must(base64.StdEncoding.DecodeString(a.Key)), 0))
			}},
			{"size limit", client("{", "{"+strings.Repeat(" ", proof.MaxAssertionSize))},
		} {
			if err := assert(key, challenge, c.change).Verify(challenge); err == nil || !strings.Contains(err.Error(), c.reason) {
				t.Errorf("%T, case %d: %v, want %q", key, i, err, c.reason)
			}
		}
	}
}

// The vector is the output of sha256sum for the lines that docs/proof.md describes.
func TestFrozenChallenge(t *testing.T) {
	a := proof.Approval{Run: "r", Action: "a", Digest: "d", Review: "v", Reviewer: "bea", Verdict: proof.Deny, Reason: "né", Time: time.Unix(0, 0), Expires: time.Unix(1, 5)}
	if got := hex.EncodeToString(a.Challenge()); got != "929a97a10078b17603dab0492a1e63ea45f5256f7ad78aa88dc0b2544f7b60cc" {
		t.Error(got)
	}
}

// console adds a verdict from the console, with no passkey if key is nil. The host may forge it after the passkey has signed.
func (g *grant) console(name string, key crypto.Signer, forge func(*proof.Approval)) *grant {
	a := proof.Approval{Run: grantID, Action: "a", Digest: g.review.Proposal.Digest(), Review: proof.Digest(g.review.Encode()), Key: proof.EncodeKey(public(testSeed)),
		Reviewer: name, Verdict: proof.Approve, Time: testTime.UTC(), Expires: testTime.Add(time.Hour).UTC(), Console: true}
	separation := proof.SeparationSession
	if key != nil {
		a.Passkey, separation = assert(key, a.Challenge(), nil), proof.SeparationOwnKey
	}
	a = hook(forge, a)
	return g.add(proof.Event{Kind: proof.KindApproval, Action: "a", Actor: a.Reviewer, Outcome: a.Verdict,
		Detail: details{"envelope": string(must(proof.Sign(testSeed.Key(), proof.ApprovalType, []proof.Subject{{Name: "proposal", Digest: a.Digest}}, a))), "separation": separation}})
}

func TestConsoleVerdictsInAProof(t *testing.T) {
	key := newP256()
	asked := func(n int) *grant { return newGrant().ask(n) }
	trusting := func(lines string) Options {
		return Options{Trust: must(proof.ParseTrust([]byte("host h " + proof.EncodeKey(public(testSeed)) + "\n" + lines)))}
	}
	signed, attested := asked(1).console("bea", key, nil).allow().export(false), asked(1).console("bea", nil, nil).allow().export(false)
	ownKey := trusting("reviewer bea " + passkeyOf(key))

	mentions(t, verifies(t, signed, ownKey).Claims, "with the passkey "+proof.PasskeyID(passkeyOf(key)), "name and key are in the trust file")
	breaks(t, signed, trusting("reviewer bea "+passkeyOf(newP256())), "approval", "with the passkey")
	breaks(t, signed, trusting("reviewer cal "+passkeyOf(key)), "approval", `no reviewer "bea"`)
	for _, o := range []Options{byHost(), trusting("reviewer bea attested")} {
		report := verifies(t, attested, o)
		mentions(t, report.Claims, "attested by the server only")
		mentions(t, report.NonClaims, "no passkey signed")
	}
	breaks(t, attested, ownKey, "approval", "only the server attests")
	breaks(t, attested, trusting("reviewer bea "+proof.EncodeKey(public(testSeed))), "approval", "only the server attests")
	verifies(t, asked(2).console("bea", nil, nil).console("cal", nil, nil).allow().export(false), byHost())

	for reason, forged := range map[string]*grant{
		"signed something else":    asked(1).console("bea", key, func(a *proof.Approval) { a.Reason = "put in their mouth" }).allow(),
		"if, and only if":          asked(1).console("bea", key, func(a *proof.Approval) { a.Passkey = nil }).allow(),
		"only in the console":      asked(1).console("bea", key, func(a *proof.Approval) { a.Console = false }).allow(),
		"counted twice":            asked(2).console("bea", key, nil).console("cal", key, nil).allow(),
		"to production, on an app": asked(1).set("production", true).console("bea", nil, nil).allow(),
	} {
		breaks(t, forged.export(false), byHost(), "approval", reason)
	}
	if _, err := proof.ParseTrust([]byte("host h attested")); err == nil {
		t.Error("a host needs no key")
	}
}
