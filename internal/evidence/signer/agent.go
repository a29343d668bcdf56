package signer

import (
	"bytes"
	"crypto"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

const (
	listWithin = 5 * time.Second
	signWithin = 2 * time.Minute // the agent may ask its owner to confirm
)

type agentKey struct {
	public ed25519.PublicKey
	wire   ssh.PublicKey
}

// FromAgent returns a signer for a key that the ssh-agent at $SSH_AUTH_SOCK holds.
func FromAgent(public ed25519.PublicKey) (crypto.Signer, error) {
	wire, err := ssh.NewPublicKey(public)
	if err != nil {
		return nil, err
	}
	err = withAgent(listWithin, func(a agent.Agent) error {
		held, err := a.List()
		if err == nil && !slices.ContainsFunc(held, func(k *agent.Key) bool { return bytes.Equal(k.Blob, wire.Marshal()) }) {
			return fmt.Errorf("it does not hold the key %s; add that with ssh-add", proof.KeyID(public))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return agentKey{public, wire}, nil
}

func (k agentKey) Public() crypto.PublicKey { return k.public }

func (k agentKey) Sign(_ io.Reader, message []byte, _ crypto.SignerOpts) (signature []byte, err error) {
	err = withAgent(signWithin, func(a agent.Agent) error {
		signed, err := a.Sign(k.wire, message)
		if err != nil {
			return err
		} else if !ed25519.Verify(k.public, message, signed.Blob) {
			return errors.New("its signature is not valid")
		}
		signature = signed.Blob
		return nil
	})
	return signature, err
}

func withAgent(within time.Duration, use func(agent.Agent) error) error {
	socket := os.Getenv("SSH_AUTH_SOCK")
	if socket == "" {
		return errors.New("a public key signs through ssh-agent, and $SSH_AUTH_SOCK is not set; start the agent, or give the private key")
	}
	conn, err := net.DialTimeout("unix", socket, listWithin)
	if err == nil {
		defer conn.Close()
		err = conn.SetDeadline(time.Now().Add(within))
	}
	if err == nil {
		err = use(agent.NewClient(conn))
	}
	if err != nil {
		return fmt.Errorf("ssh-agent: %w", err)
	}
	return nil
}
