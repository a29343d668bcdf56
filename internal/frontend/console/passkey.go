package console

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"math/big"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/go-webauthn/webauthn/protocol"
	"github.com/go-webauthn/webauthn/protocol/webauthncose"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// A prompt is what the script needs to ask the browser for a passkey.
type prompt struct {
	Ticket    string                      `json:"ticket"`
	Party     string                      `json:"party"`
	Challenge protocol.URLEncodedBase64   `json:"challenge"`
	Known     []protocol.URLEncodedBase64 `json:"known"` // one of these signs the challenge, if there are any

	User       string                         `json:"user,omitempty"` // the rest is set if a passkey is to be made
	UserID     protocol.URLEncodedBase64      `json:"user_id,omitempty"`
	Algorithms []protocol.CredentialParameter `json:"algorithms,omitempty"`
}

// algorithms are those that package proof can check.
func algorithms() (all []protocol.CredentialParameter) {
	for _, a := range []webauthncose.COSEAlgorithmIdentifier{webauthncose.AlgES256, webauthncose.AlgEdDSA, webauthncose.AlgRS256} {
		all = append(all, protocol.CredentialParameter{Type: protocol.PublicKeyCredentialType, Algorithm: a})
	}
	return all
}

func (v *visit) issue(purpose store.Purpose, cookie string, data []byte) (string, error) {
	if err := v.sweep(); err != nil {
		return "", err
	}
	return operator.Issue(v.store, purpose, cookie, data)
}

// checkParty refuses an address at which a browser would offer none of the person's passkeys.
func (v *visit) checkParty() error {
	party := proof.RelyingParty(v.origin)
	local := party == "localhost" || strings.HasSuffix(party, ".localhost")
	if strings.HasPrefix(party, "[") || net.ParseIP(party) != nil || !local && !strings.HasPrefix(v.origin, "https:") {
		return gate.Refuse(policy.InvalidRequest, "passkeys work only at localhost, or at a name with HTTPS", "open the console at such an address")
	} else if keys := v.person.Passkeys; len(keys) > 0 && keys[0].Party != party {
		return gate.Refuse(policy.InvalidRequest, "your passkey is for "+keys[0].Party, "open the console there, or have an operator run: cordon reviewer reset NAME")
	}
	return nil
}

func (v *visit) prompt(purpose store.Purpose, data, challenge []byte) (p prompt, err error) {
	if err := v.checkParty(); err != nil {
		return p, err
	}
	p = prompt{Party: proof.RelyingParty(v.origin), Challenge: challenge, Known: []protocol.URLEncodedBase64{}}
	for _, key := range v.person.Passkeys {
		p.Known = append(p.Known, key.ID)
	}
	p.Ticket, err = v.issue(purpose, v.session, data)
	return p, err
}

// assertion returns the form's, or nil if it has none. Whoever takes it verifies it.
func (v *visit) assertion() (*proof.Assertion, error) {
	text := v.field("assertion")
	if text == "" {
		return nil, nil
	}
	var answer protocol.CredentialAssertionResponse
	if json.Unmarshal([]byte(text), &answer) != nil {
		return nil, invalid("the passkey's answer cannot be read")
	}
	at := slices.IndexFunc(v.person.Passkeys, func(p store.Passkey) bool { return slices.Equal(p.ID, answer.RawID) })
	if at < 0 {
		return nil, gate.Refuse(policy.PolicyDenied, "that passkey is not one of yours", "")
	}
	r := answer.AssertionResponse
	return &proof.Assertion{Key: v.person.Passkeys[at].Key, Origin: v.origin, AuthenticatorData: r.AuthenticatorData, ClientData: r.ClientDataJSON, Signature: r.Signature}, nil
}

func (v *visit) mayAddPasskey() error {
	if err := v.checkParty(); err != nil {
		return err
	}
	return v.person.MayAddPasskey()
}

func (v *visit) beginPasskey() error {
	if err := v.mayAddPasskey(); err != nil {
		return err
	}
	challenge := []byte("add a passkey " + rand.Text()) // longer than that of any verdict
	p, err := v.prompt(store.ForPasskey, challenge, challenge)
	if err != nil {
		return err
	}
	// An authenticator replaces a passkey that has the same handle, and another console may share this host's name.
	handle := sha256.Sum256(challenge)
	p.User, p.UserID, p.Algorithms = v.person.Name, handle[:], algorithms()
	return v.sendJSON(http.StatusOK, p)
}

func (v *visit) addPasskey() error {
	t, err := operator.Redeem(v.store, store.ForPasskey, v.field("ticket"), v.session)
	if err != nil {
		return err
	}
	consent, err := v.assertion()
	if err != nil {
		return err
	}
	key, err := v.newPasskey(t.Data)
	if err != nil {
		return invalid("the new passkey is refused: " + err.Error())
	} else if err := operator.AddPasskey(v.store, v.person.Session, key, consent, t.Data); err != nil {
		return err
	}
	return v.goTo("/console/account")
}

func (v *visit) newPasskey(challenge []byte) (key store.Passkey, err error) {
	const crossOrigin, verified, present = false, true, true
	made, err := protocol.ParseCredentialCreationResponseBytes([]byte(v.field("credential")))
	if err != nil {
		return key, err
	}
	key.Party = proof.RelyingParty(v.origin)
	if _, err := made.Verify(base64.RawURLEncoding.EncodeToString(challenge), key.Party, []string{v.origin}, nil, nil, protocol.TopOriginExplicitVerificationMode,
		crossOrigin, verified, present, nil, algorithms(), protocol.AttestationPolicy{}, protocol.SignaturePolicy{}); err != nil {
		return key, err
	}
	data := made.Response.AttestationObject.AuthData.AttData
	public, err := publicKey(data.CredentialPublicKey)
	if err != nil {
		return key, err
	}
	der, err := x509.MarshalPKIXPublicKey(public)
	key.ID, key.Key = data.CredentialID, base64.StdEncoding.EncodeToString(der)
	return key, err
}

// publicKey leaves COSE behind, so that a proof's reader needs no CBOR.
func publicKey(cose []byte) (any, error) {
	parsed, err := webauthncose.ParsePublicKey(cose)
	if err != nil {
		return nil, err
	}
	switch key := parsed.(type) {
	case webauthncose.EC2PublicKeyData:
		return ecdsa.ParseUncompressedPublicKey(elliptic.P256(), slices.Concat([]byte{4}, key.XCoord, key.YCoord))
	case webauthncose.OKPPublicKeyData:
		return ed25519.PublicKey(key.XCoord), nil
	case webauthncose.RSAPublicKeyData:
		exponent, err := webauthncose.ParseRSAPublicKeyDataExponent(&key)
		return &rsa.PublicKey{N: new(big.Int).SetBytes(key.Modulus), E: exponent}, err
	}
	return nil, errors.New("its key is not P-256, Ed25519 or RSA")
}
