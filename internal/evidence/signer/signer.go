// Package signer finds a reviewer's Ed25519 key, in a file or in ssh-agent.
//
// It never writes a key, and no error quotes one. It cannot tell who else is
// able to read the file or to reach the agent.
package signer

import (
	"bytes"
	"crypto"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// ErrPassphrase reports an encrypted key that ssh-agent does not hold, when there is nobody to ask.
var ErrPassphrase = errors.New("the key has a passphrase, and there is no terminal to ask on; add it to ssh-agent with ssh-add")

var errNotAKey = errors.New("it is not an OpenSSH or PEM key")

// Parse returns a signer for the text of a key file. A public key signs through ssh-agent, as
// does an encrypted one that the agent holds. passphrase may be nil, and is called at most once.
func Parse(text []byte, passphrase func() ([]byte, error)) (crypto.Signer, error) {
	text = tidy(text)
	if !isPrivate(text) {
		public, err := ParsePublic(text)
		if err != nil {
			return nil, err
		}
		return FromAgent(public)
	} else if bytes.Contains(text, []byte("BEGIN ENCRYPTED PRIVATE KEY")) {
		return nil, errors.New("an encrypted PKCS #8 key cannot be read; use an OpenSSH key with a passphrase")
	}
	key, err := ssh.ParseRawPrivateKey(text)
	if locked, ok := errors.AsType[*ssh.PassphraseMissingError](err); ok {
		return unlock(text, locked.PublicKey, passphrase)
	} else if err != nil {
		return nil, unreadable(text)
	}
	return fromPrivate(key)
}

func unlock(text []byte, public ssh.PublicKey, passphrase func() ([]byte, error)) (crypto.Signer, error) {
	if public == nil { // only the old formats, for RSA and ECDSA, hide it
		return nil, wrongKind("an RSA or ECDSA")
	}
	key, err := fromSSH(public)
	if err != nil {
		return nil, err
	} else if held, err := FromAgent(key); err == nil {
		return held, nil
	} else if passphrase == nil {
		return nil, ErrPassphrase
	}
	secret, err := passphrase()
	if err != nil {
		return nil, err
	}
	defer clear(secret)
	private, err := ssh.ParseRawPrivateKeyWithPassphrase(text, secret)
	if errors.Is(err, x509.IncorrectPasswordError) || len(secret) == 0 {
		return nil, errors.New("the passphrase is wrong")
	} else if err != nil {
		return nil, fmt.Errorf("decrypt the key: %w", err)
	}
	return fromPrivate(private)
}

// unreadable names a security key, whose private file the library cannot parse.
func unreadable(text []byte) error {
	if block, _ := pem.Decode(text); block != nil && bytes.Contains(block.Bytes, []byte("@openssh.com")) && bytes.Contains(block.Bytes, []byte("sk-")) {
		return wrongKind(securityKey)
	}
	return errors.New("the private key is damaged, or is not an Ed25519 key")
}

func fromPrivate(key any) (crypto.Signer, error) {
	switch key := key.(type) {
	case ed25519.PrivateKey:
		return key, nil
	case *ed25519.PrivateKey:
		return *key, nil
	}
	s, err := ssh.NewSignerFromKey(key)
	if err != nil {
		return nil, wrongKind("another kind of")
	}
	_, err = fromSSH(s.PublicKey())
	return nil, err
}

// ParsePublic reads one public key: an OpenSSH line, PEM, or the line of base64 inside that.
func ParsePublic(text []byte) (ed25519.PublicKey, error) {
	text = tidy(text)
	if isPrivate(text) {
		return nil, errors.New("that is a private key; give the public one, which for OpenSSH ends in .pub")
	}
	if block, rest := pem.Decode(text); block != nil {
		if len(rest) > 0 {
			return nil, errors.New("it holds more than one key")
		}
		return fromPEM(block)
	} else if key, err := proof.DecodeKey(string(text)); err == nil {
		return key, nil
	}
	public, _, _, rest, err := ssh.ParseAuthorizedKey(text)
	if err != nil {
		return nil, errNotAKey
	} else if _, _, _, _, err := ssh.ParseAuthorizedKey(rest); err == nil {
		return nil, errors.New("it holds more than one key")
	}
	return fromSSH(public)
}

func fromPEM(block *pem.Block) (ed25519.PublicKey, error) {
	if block.Type == "RSA PUBLIC KEY" {
		return nil, wrongKind("an RSA")
	}
	key, err := x509.ParsePKIXPublicKey(block.Bytes)
	if err != nil {
		return nil, errNotAKey
	}
	public, err := ssh.NewPublicKey(key)
	if err != nil {
		return nil, wrongKind("another kind of")
	}
	return fromSSH(public)
}

const securityKey = "a hardware (sk-)"

func fromSSH(public ssh.PublicKey) (ed25519.PublicKey, error) {
	switch kind := public.Type(); {
	case kind == ssh.KeyAlgoED25519:
		wire := public.Marshal()
		return wire[len(wire)-ed25519.PublicKeySize:], nil
	case strings.HasPrefix(kind, "sk-"): // it signs a wrapping of the message, which no DSSE reader would accept
		return nil, wrongKind(securityKey)
	case kind == ssh.KeyAlgoRSA:
		return nil, wrongKind("an RSA")
	case strings.HasPrefix(kind, "ecdsa-"):
		return nil, wrongKind("an ECDSA")
	default:
		return nil, wrongKind("an " + kind)
	}
}

func wrongKind(kind string) error {
	return fmt.Errorf("it is %s key, and approvals need a plain Ed25519 one; make one with: ssh-keygen -t ed25519", kind)
}

func isPrivate(text []byte) bool { return bytes.Contains(text, []byte("PRIVATE KEY-----")) }

// tidy undoes what editors and clipboards do.
func tidy(text []byte) []byte {
	return []byte(strings.TrimSpace(strings.NewReplacer("\uFEFF", "", "\r\n", "\n", "\r", "\n").Replace(string(text))))
}

// PublicHalf returns the public key that goes with the text of a private key file, even an
// encrypted one, or nil if the text is not such a file. It asks neither a person nor ssh-agent.
func PublicHalf(text []byte) ed25519.PublicKey {
	text = tidy(text)
	if !isPrivate(text) {
		return nil
	}
	key, err := ssh.ParseRawPrivateKey(text)
	if locked, ok := errors.AsType[*ssh.PassphraseMissingError](err); ok && locked.PublicKey != nil {
		public, _ := fromSSH(locked.PublicKey) // nil for another kind of key
		return public
	} else if err != nil {
		return nil
	}
	private, err := fromPrivate(key)
	if err != nil {
		return nil
	}
	return private.Public().(ed25519.PublicKey)
}
