package proof

import (
	"crypto"
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"
)

// ApprovalType is the predicate type of a signed Approval.
const ApprovalType = TypePrefix + "approval/v1"

// The verdicts of a reviewer.
const (
	Approve = "approve"
	Deny    = "deny"
)

// What kept a reviewer's key from the agent.
const (
	SeparationNone    = "none"    // the agent ran unconfined, or could read the key
	SeparationSandbox = "sandbox" // the local user's key, and the agent was confined
	SeparationOwnKey  = "own-key" // a key that a registered reviewer keeps, or a passkey
	SeparationSession = "session" // no key: the server says who was signed in
)

// MaxReason is the most bytes that the reason for a verdict or an appeal may take.
const MaxReason = 2000

// An Approval is one reviewer's verdict on one action.
type Approval struct {
	Run      string    `json:"run"`
	Action   string    `json:"action"`
	Digest   string    `json:"digest"` // of the Proposal
	Review   string    `json:"review"` // the digest of what the reviewer was shown
	Reviewer string    `json:"reviewer"`
	Key      string    `json:"key"`
	Verdict  string    `json:"verdict"`
	Reason   string    `json:"reason,omitempty"`
	Time     time.Time `json:"time"`
	Expires  time.Time `json:"expires"`

	// Console says that the verdict was given in a browser, and that Key is the server's.
	Console bool       `json:"console,omitempty"`
	Passkey *Assertion `json:"passkey,omitempty"` // over Challenge
}

// Attested reports whether only the server's word stands behind the verdict.
func (a Approval) Attested() bool { return a.Console && a.Passkey == nil }

// ReviewerKey returns the key with which the reviewer signed, or "" if the verdict is only attested.
func (a Approval) ReviewerKey() string {
	if a.Passkey != nil {
		return a.Passkey.Key
	} else if a.Console {
		return ""
	}
	return a.Key
}

// Challenge returns what a passkey signs: a hash of all that the reviewer
// says, each field behind its length.
func (a Approval) Challenge() []byte {
	hash := sha256.New()
	for _, field := range []string{ApprovalType, a.Run, a.Action, a.Digest, a.Review, a.Reviewer, a.Verdict, a.Reason,
		a.Time.UTC().Format(timeLayout), a.Expires.UTC().Format(timeLayout)} {
		fmt.Fprintf(hash, "%d %s\n", len(field), field)
	}
	return hash.Sum(nil)
}

func (a Approval) check() error {
	if a.Verdict != Approve && a.Verdict != Deny {
		return fmt.Errorf("the verdict %.40q is not approve or deny", a.Verdict)
	} else if len(a.Reason) > MaxReason {
		return fmt.Errorf("the reason is over the limit of %d bytes", MaxReason)
	} else if a.Passkey == nil {
		return nil
	} else if !a.Console {
		return errors.New("a passkey signs only in the console")
	}
	return a.Passkey.Verify(a.Challenge())
}

// SignApproval returns a in an envelope whose subject is the proposal. It fills in the key.
func SignApproval(key crypto.Signer, a Approval) ([]byte, error) {
	public, ok := key.Public().(ed25519.PublicKey)
	if !ok {
		return nil, errors.New("sign: not an Ed25519 key")
	} else if err := a.check(); err != nil {
		return nil, err
	}
	a.Key, a.Time, a.Expires = EncodeKey(public), a.Time.UTC(), a.Expires.UTC()
	return SignWith(key, ApprovalType, []Subject{{"proposal", a.Digest}}, a)
}

// OpenApproval returns the approval if the key that it names signed it, and so
// did its passkey if it has one. The caller must still decide whose they are.
func OpenApproval(raw []byte) (a Approval, err error) {
	e, err := ParseEnvelope(raw)
	if err == nil {
		_, err = e.Read(ApprovalType, &a)
	}
	if err != nil {
		return Approval{}, err
	}
	key, err := DecodeKey(a.Key)
	if err == nil {
		_, err = e.Signer([]ed25519.PublicKey{key})
	}
	if err = errors.Join(err, a.check()); err != nil {
		return Approval{}, err
	}
	return a, nil
}
