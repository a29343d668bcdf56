package proof

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"
)

// A looseEnvelope is DSSE as any program may write it.
type looseEnvelope struct {
	Payload, PayloadType string
	Signatures           []struct{ Sig string }
}

// decodeLoose takes either alphabet of base64, as DSSE requires, and gives nil for what is neither.
func decodeLoose(text string) []byte {
	data, err := base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/", "=", "").Replace(text))
	if err != nil {
		return nil
	}
	return data
}

// Peek returns an envelope's statement, or nil. Nothing in it is verified.
func Peek(envelope []byte) []byte {
	var e looseEnvelope
	if len(envelope) > MaxEnvelopeSize || json.Unmarshal(envelope, &e) != nil {
		return nil
	}
	return decodeLoose(e.Payload)
}

// PeekType returns the predicate type that an envelope states, or "".
func PeekType(envelope []byte) string {
	var s struct{ PredicateType string }
	_ = json.Unmarshal(Peek(envelope), &s)
	return s.PredicateType
}

// OpenForeign returns the in-toto statement of an envelope that another program wrote, if one of keys signed it.
func OpenForeign(envelope []byte, keys ...ed25519.PublicKey) (statement []byte, signer ed25519.PublicKey, err error) {
	const mostSignatures = 16
	var e looseEnvelope
	if len(envelope) > MaxEnvelopeSize || json.Unmarshal(envelope, &e) != nil || e.PayloadType != payloadType || len(e.Signatures) > mostSignatures {
		return nil, nil, errors.New("not a DSSE envelope around an in-toto statement")
	}
	statement = decodeLoose(e.Payload)
	for _, s := range e.Signatures {
		for _, key := range keys {
			if len(key) == ed25519.PublicKeySize && ed25519.Verify(key, signedBytes(statement), decodeLoose(s.Sig)) {
				return statement, key, nil
			}
		}
	}
	return nil, nil, ErrSigner
}
