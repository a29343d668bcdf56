package proof

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/asn1"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"strings"
)

// MaxAssertionSize is the most bytes that the parts of an Assertion may take together.
const MaxAssertionSize = 16 << 10

// An Assertion is a passkey's signature, as WebAuthn makes it.
type Assertion struct {
	Key               string `json:"key"`    // the base64 of its DER SubjectPublicKeyInfo
	Origin            string `json:"origin"` // of the page that asked; its host is the relying party
	AuthenticatorData []byte `json:"authenticator_data"`
	ClientData        []byte `json:"client_data"`
	Signature         []byte `json:"signature"`
}

// RelyingParty returns the host of an origin.
func RelyingParty(origin string) string {
	_, rest, _ := strings.Cut(origin, "://")
	host, _, _ := strings.Cut(rest, ":")
	return host
}

// Verify checks that the key signed this challenge for a page at Origin, and
// that the authenticator says that its user was present and verified.
func (a Assertion) Verify(challenge []byte) error {
	const flagsAt, least, presentAndVerified = sha256.Size, sha256.Size + 5, 0x01 | 0x04
	if len(a.Origin)+len(a.AuthenticatorData)+len(a.ClientData)+len(a.Signature) > MaxAssertionSize {
		return errors.New("the passkey's answer is over the size limit of 16 KiB")
	}
	verify, err := decodePasskey(a.Key)
	if err != nil {
		return err
	}
	var client struct {
		Type, Challenge, Origin string
		CrossOrigin             bool
	}
	party, clientHash := sha256.Sum256([]byte(RelyingParty(a.Origin))), sha256.Sum256(a.ClientData)
	switch {
	case json.Unmarshal(a.ClientData, &client) != nil || client.Type != "webauthn.get" || len(a.AuthenticatorData) < least:
		return errors.New("the passkey's answer is not a WebAuthn assertion")
	case client.Challenge != base64.RawURLEncoding.EncodeToString(challenge):
		return errors.New("the passkey signed something else")
	case client.Origin != a.Origin || client.CrossOrigin || !bytes.HasPrefix(a.AuthenticatorData, party[:]):
		return fmt.Errorf("the passkey signed for a page other than %.200q", a.Origin)
	case a.AuthenticatorData[flagsAt]&presentAndVerified != presentAndVerified:
		return errors.New("the passkey did not verify its user")
	case !verify(append(bytes.Clone(a.AuthenticatorData), clientHash[:]...), a.Signature):
		return errors.New("the passkey's signature is not valid")
	}
	return nil
}

// PasskeyID returns a short name for a key that CheckPasskey accepts: the hash of its DER.
func PasskeyID(key string) string {
	der, _ := base64.StdEncoding.DecodeString(key)
	sum := sha256.Sum256(der)
	return "SHA256:" + base64.RawStdEncoding.EncodeToString(sum[:])
}

// CheckPasskey refuses all but the one spelling of a P-256, Ed25519 or RSA key.
func CheckPasskey(key string) error {
	_, err := decodePasskey(key)
	return err
}

// The DER that comes before a P-256 point, and that names RSA. Package x509 would bring in net.
const (
	p256Prefix   = "\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00"
	rsaAlgorithm = "\x30\x0d\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01\x05\x00"
)

func decodePasskey(text string) (verify func(message, signature []byte) bool, err error) {
	bad := errors.New("not a passkey's public key: want P-256, Ed25519 or RSA of 2048 to 4096 bits, as base64 of DER")
	der, err := base64.StdEncoding.DecodeString(text)
	if err != nil || base64.StdEncoding.EncodeToString(der) != text {
		return nil, bad
	}
	if key, err := DecodeKey(text); err == nil {
		return func(message, signature []byte) bool { return ed25519.Verify(key, message, signature) }, nil
	}
	hash := func(message []byte) []byte { sum := sha256.Sum256(message); return sum[:] }
	if point, ok := bytes.CutPrefix(der, []byte(p256Prefix)); ok {
		key, err := ecdsa.ParseUncompressedPublicKey(elliptic.P256(), point)
		if err != nil {
			return nil, bad
		}
		return func(message, signature []byte) bool { return ecdsa.VerifyASN1(key, hash(message), signature) }, nil
	}
	key := decodeRSA(der)
	if key == nil {
		return nil, bad
	}
	return func(message, signature []byte) bool {
		return rsa.VerifyPKCS1v15(key, crypto.SHA256, hash(message), signature) == nil
	}, nil
}

func decodeRSA(der []byte) *rsa.PublicKey {
	var info struct {
		Algorithm asn1.RawValue
		Key       asn1.BitString
	}
	var key struct {
		N *big.Int
		E int
	}
	if !isOnlyDER(der, &info) || string(info.Algorithm.FullBytes) != rsaAlgorithm || info.Key.BitLength%8 != 0 ||
		!isOnlyDER(info.Key.Bytes, &key) || key.N.Sign() < 0 || key.N.BitLen() < 2048 || key.N.BitLen() > 4096 {
		return nil
	}
	return &rsa.PublicKey{N: key.N, E: key.E}
}

// isOnlyDER decodes der, and reports whether it holds nothing more, or one key could count as two.
func isOnlyDER[T any](der []byte, into *T) bool {
	if _, err := asn1.Unmarshal(der, into); err != nil {
		return false
	}
	again, err := asn1.Marshal(*into)
	return err == nil && bytes.Equal(again, der)
}
