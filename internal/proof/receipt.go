package proof

import (
	"crypto/ed25519"
	"fmt"
	"time"
)

// ReceiptType is the predicate type of a signed Receipt.
const ReceiptType = TypePrefix + "receipt/v1"

// The verdicts of a verifier. Only Accept promotes.
const (
	Accept        = "accept"
	Reject        = "reject"
	Indeterminate = "indeterminate"
)

// A Receipt is one verifier's verdict on one result.
type Receipt struct {
	Run              string    `json:"run"`
	Verifier         string    `json:"verifier"`
	Nonce            string    `json:"nonce"`
	ContractDigest   string    `json:"contract_digest"`
	Result           string    `json:"result"`         // the manifest's digest
	View             string    `json:"view,omitempty"` // digest of the whole tree that the verifier saw
	Verdict          string    `json:"verdict"`
	Reasons          []string  `json:"reasons,omitempty"`
	Profile          string    `json:"profile,omitempty"` // strict, build or remote
	RanResultCode    bool      `json:"ran_result_code,omitempty"`
	Executable       string    `json:"executable,omitempty"`
	ExecutableDigest string    `json:"executable_digest,omitempty"`
	Time             time.Time `json:"time"`
}

func (r Receipt) check() error {
	if r.Verdict != Accept && r.Verdict != Reject && r.Verdict != Indeterminate {
		return fmt.Errorf("the verdict %.40q is not accept, reject or indeterminate", r.Verdict)
	}
	return nil
}

// SignReceipt returns r in an envelope whose subject is the result.
func SignReceipt(key ed25519.PrivateKey, r Receipt) ([]byte, error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	r.Time = r.Time.UTC()
	return Sign(key, ReceiptType, []Subject{{"result", r.Result}}, r)
}

// OpenReceipt returns the receipt if one of keys signed it. The caller must
// still compare its run, verifier, nonce, contract and result.
func OpenReceipt(envelope []byte, keys ...ed25519.PublicKey) (r Receipt, err error) {
	if _, err = Open(envelope, ReceiptType, &r, keys...); err == nil {
		err = r.check()
	}
	if err != nil {
		return Receipt{}, err
	}
	return r, nil
}
