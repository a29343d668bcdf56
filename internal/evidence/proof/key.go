package proof

import (
	"bytes"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
)

// The DER of an Ed25519 key is a fixed prefix and 32 bytes (RFC 8410), so no
// ASN.1 parser is needed.
const (
	publicPrefix  = "\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00"
	privatePrefix = "\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20"
)

// MarshalPublicKey returns key as a PEM SubjectPublicKeyInfo.
func MarshalPublicKey(key ed25519.PublicKey) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: append([]byte(publicPrefix), key...)})
}

// ParsePublicKey reverses MarshalPublicKey.
func ParsePublicKey(text []byte) (ed25519.PublicKey, error) {
	return parseKey(text, "PUBLIC KEY", publicPrefix)
}

// A Seed is an Ed25519 private key before its costly expansion.
type Seed [ed25519.SeedSize]byte

// Key expands the seed.
func (s Seed) Key() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(s[:]) }

// Format prints a placeholder, whatever the verb.
func (Seed) Format(f fmt.State, _ rune) { fmt.Fprint(f, "[private key]") }

// MarshalPrivateKey returns the key as unencrypted PEM PKCS #8.
func MarshalPrivateKey(seed Seed) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: append([]byte(privatePrefix), seed[:]...)})
}

// ParsePrivateKey reverses MarshalPrivateKey. It reads what
// "openssl genpkey -algorithm ed25519" writes.
func ParsePrivateKey(text []byte) (Seed, error) {
	seed, err := parseKey(text, "PRIVATE KEY", privatePrefix)
	if err != nil {
		return Seed{}, err
	}
	return Seed(seed), nil
}

func parseKey(text []byte, kind, prefix string) ([]byte, error) {
	block, rest := pem.Decode(text)
	if block == nil || block.Type != kind || len(bytes.TrimSpace(rest)) > 0 {
		return nil, fmt.Errorf("want exactly one PEM block of type %q", kind)
	}
	key, ok := bytes.CutPrefix(block.Bytes, []byte(prefix))
	if !ok || len(key) != 32 {
		return nil, fmt.Errorf("the %s block is not a plain Ed25519 key", kind)
	}
	return key, nil
}
