package proof

import (
	"bytes"
	"crypto"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"strings"
)

// MaxEnvelopeSize is the most bytes that a signed statement may take.
const MaxEnvelopeSize = 8 << 20

const (
	payloadType   = "application/vnd.in-toto+json"
	statementType = "https://in-toto.io/Statement/v1"
	TypePrefix    = "https://github.com/cordon-run/cordon/" // of each predicate type that Cordon defines
	DigestPrefix  = "sha256:"
)

// ErrSigner reports an envelope that none of the given keys signed.
var ErrSigner = errors.New("no valid signature by a trusted key")

// Digest returns "sha256:" and the hash of data in hexadecimal.
func Digest(data []byte) string {
	sum := sha256.Sum256(data)
	return DigestPrefix + hex.EncodeToString(sum[:])
}

// IsDigest reports whether s has the form that Digest returns.
func IsDigest(s string) bool {
	digits, ok := strings.CutPrefix(s, DigestPrefix)
	return ok && len(digits) == 2*sha256.Size && strings.Trim(digits, hexDigits) == ""
}

// A Subject is what a statement is about.
type Subject struct{ Name, Digest string }

// Envelope is a DSSE envelope. Nothing in it is verified until Signer has found a key.
type Envelope struct {
	Payload     []byte      `json:"payload"`
	PayloadType string      `json:"payloadType"`
	Signatures  []signature `json:"signatures"`
}

type signature struct {
	KeyID string `json:"keyid"`
	Sig   []byte `json:"sig"`
}

type statement struct {
	Type          string          `json:"_type"`
	Predicate     json.RawMessage `json:"predicate"`
	PredicateType string          `json:"predicateType"`
	Subject       []descriptor    `json:"subject"`
}

type descriptor struct {
	Digest struct {
		SHA256 string `json:"sha256"`
	} `json:"digest"`
	Name string `json:"name"`
}

// Sign returns a DSSE envelope around an in-toto statement. The predicate is
// anything that encoding/json writes as an object.
func Sign(key ed25519.PrivateKey, predicateType string, subjects []Subject, predicate any) ([]byte, error) {
	if len(key) != ed25519.PrivateKeySize {
		return nil, errors.New("sign: not an Ed25519 key")
	}
	return SignWith(key, predicateType, subjects, predicate)
}

// SignWith is Sign for an Ed25519 key that may be held elsewhere.
func SignWith(key crypto.Signer, predicateType string, subjects []Subject, predicate any) ([]byte, error) {
	s := statement{Type: statementType, PredicateType: predicateType, Subject: make([]descriptor, len(subjects))}
	for i, subject := range subjects {
		if !IsDigest(subject.Digest) {
			return nil, fmt.Errorf("sign: the digest of %q is %.80q, which is not sha256:HEX", subject.Name, subject.Digest)
		}
		s.Subject[i].Name, s.Subject[i].Digest.SHA256 = subject.Name, subject.Digest[len(DigestPrefix):]
	}
	var err error
	if s.Predicate, err = json.Marshal(predicate); err != nil {
		return nil, err
	}
	payload, err := json.Marshal(s)
	if err == nil {
		payload, err = sortedJSON(payload)
	}
	if err != nil {
		return nil, err
	}
	sig := signature{KeyID: KeyID(key.Public().(ed25519.PublicKey))}
	if sig.Sig, err = key.Sign(nil, signedBytes(payload), crypto.Hash(0)); err != nil {
		return nil, fmt.Errorf("sign: %w", err)
	}
	signed := Envelope{payload, payloadType, []signature{sig}}.Encode()
	if len(signed) > MaxEnvelopeSize {
		return nil, errors.New("sign: the statement is over the size limit of 8 MiB")
	}
	return signed, nil
}

// Open checks that one of keys signed the envelope, and then fills predicate.
// It refuses unknown fields and every spelling but that of Sign.
func Open(envelope []byte, predicateType string, predicate any, keys ...ed25519.PublicKey) (signer ed25519.PublicKey, err error) {
	e, err := ParseEnvelope(envelope)
	if err != nil {
		return nil, err
	}
	if signer, err = e.Signer(keys); err != nil {
		return nil, err
	}
	if _, err := e.Read(predicateType, predicate); err != nil {
		return nil, err
	}
	return signer, nil
}

// Encode returns the envelope's one spelling.
func (e Envelope) Encode() []byte {
	b, _ := json.Marshal(e) // bytes and strings always encode
	return append(b, '\n')
}

// ParseEnvelope reads what Encode wrote. It checks no signature.
func ParseEnvelope(raw []byte) (e Envelope, err error) {
	if len(raw) > MaxEnvelopeSize {
		return e, errors.New("the envelope is over the size limit of 8 MiB")
	}
	// Counting first keeps a long list of signatures from being decoded.
	if bytes.Count(raw, []byte(",")) != 3 || json.Unmarshal(raw, &e) != nil ||
		e.PayloadType != payloadType || len(e.Signatures) != 1 || !bytes.Equal(e.Encode(), raw) {
		return e, errors.New("not a DSSE envelope as Cordon writes it, byte for byte")
	}
	return e, nil
}

// Signer returns the one of keys that signed the envelope, or ErrSigner.
func (e Envelope) Signer(keys []ed25519.PublicKey) (ed25519.PublicKey, error) {
	s := e.Signatures[0]
	for _, key := range keys {
		if len(key) == ed25519.PublicKeySize && KeyID(key) == s.KeyID && ed25519.Verify(key, signedBytes(e.Payload), s.Sig) {
			return key, nil
		}
	}
	return nil, fmt.Errorf("%w (it names the key %.60q)", ErrSigner, s.KeyID)
}

// Read decodes the statement, and says nothing about who signed it.
func (e Envelope) Read(predicateType string, predicate any) ([]Subject, error) {
	var s statement
	if again, err := sortedJSON(e.Payload); err != nil || !bytes.Equal(again, e.Payload) {
		return nil, errors.New("the statement is not in canonical form")
	}
	if err := decodeStrict(e.Payload, &s); err != nil || s.Type != statementType {
		return nil, errors.New("the payload is not an in-toto Statement v1")
	}
	if s.PredicateType != predicateType {
		return nil, fmt.Errorf("the statement has the type %.100q, not %q", s.PredicateType, predicateType)
	}
	if err := decodeStrict(s.Predicate, predicate); err != nil {
		return nil, fmt.Errorf("the predicate: %w", err)
	}
	subjects := make([]Subject, len(s.Subject))
	for i, d := range s.Subject {
		subjects[i] = Subject{d.Name, DigestPrefix + d.Digest.SHA256}
	}
	return subjects, nil
}

// signedBytes is DSSE's pre-authentication encoding.
func signedBytes(payload []byte) []byte {
	return append(fmt.Appendf(nil, "DSSEv1 %d %s %d ", len(payloadType), payloadType, len(payload)), payload...)
}

// sortedJSON rewrites raw with sorted keys, none repeated, and no white space.
func sortedJSON(raw []byte) ([]byte, error) {
	var generic any
	if err := DecodeJSON(raw, &generic); err != nil {
		return nil, err
	}
	return json.Marshal(generic)
}

func decodeStrict(raw []byte, into any) error {
	d := json.NewDecoder(bytes.NewReader(raw))
	d.DisallowUnknownFields()
	return d.Decode(into)
}

// KeyID returns the key's fingerprint as OpenSSH spells it, which DSSE libraries expect.
func KeyID(key ed25519.PublicKey) string {
	sum := sha256.Sum256(append([]byte("\x00\x00\x00\x0bssh-ed25519\x00\x00\x00\x20"), key...))
	return "SHA256:" + base64.RawStdEncoding.EncodeToString(sum[:])
}

// EncodeKey returns the line of base64 that stands inside the key's PEM form.
func EncodeKey(key ed25519.PublicKey) string {
	return base64.StdEncoding.EncodeToString(append([]byte(publicPrefix), key...))
}

// DecodeKey reverses EncodeKey.
func DecodeKey(text string) (ed25519.PublicKey, error) {
	der, err := base64.StdEncoding.Strict().DecodeString(strings.TrimSpace(text))
	key, ok := bytes.CutPrefix(der, []byte(publicPrefix))
	if err != nil || !ok || len(key) != ed25519.PublicKeySize {
		return nil, errors.New(`not an Ed25519 public key: want the line of its PEM form that starts with "MCow"`)
	}
	return key, nil
}

// HashDigest is Digest for what was written to a SHA-256 hash.
func HashDigest(h hash.Hash) string { return fmt.Sprintf("%s%x", DigestPrefix, h.Sum(nil)) }
