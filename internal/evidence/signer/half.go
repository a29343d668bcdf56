package signer

import (
	"crypto/ed25519"
	"errors"

	"golang.org/x/crypto/ssh"
)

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
