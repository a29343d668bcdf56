package proof

import (
	"bytes"
	"crypto/ed25519"
	"errors"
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
	ReasonsDigest    string    `json:"reasons_digest,omitempty"` // in place of Reasons, where those are kept apart
	Profile          string    `json:"profile,omitempty"`        // strict, build or remote
	RanResultCode    bool      `json:"ran_result_code,omitempty"`
	Executable       string    `json:"executable,omitempty"`
	ExecutableDigest string    `json:"executable_digest,omitempty"`
	Time             time.Time `json:"time"`
}

// Check fails if the receipt is malformed. It looks at no signature.
func (r Receipt) Check() error {
	if r.Verdict != Accept && r.Verdict != Reject && r.Verdict != Indeterminate {
		return fmt.Errorf("the verdict %.40q is not accept, reject or indeterminate", r.Verdict)
	}
	return nil
}

// SignReceipt returns r in an envelope whose subject is the result.
func SignReceipt(key ed25519.PrivateKey, r Receipt) ([]byte, error) {
	if err := r.Check(); err != nil {
		return nil, err
	}
	r.Time = r.Time.UTC()
	return Sign(key, ReceiptType, []Subject{{"result", r.Result}}, r)
}

// OpenReceipt returns the receipt if one of keys signed it. The caller must
// still compare its run, verifier, nonce, contract and result.
func OpenReceipt(envelope []byte, keys ...ed25519.PublicKey) (r Receipt, err error) {
	if _, err = Open(envelope, ReceiptType, &r, keys...); err == nil {
		err = r.Check()
	}
	if err != nil {
		return Receipt{}, err
	}
	return r, nil
}

// apartReasons is the line that follows an envelope whose receipt has a ReasonsDigest.
type apartReasons struct {
	Reasons []string `json:"reasons"`
	Salt    string   `json:"salt"`
}

// SignReceiptFile keeps a verifier's output out of the envelope, which every proof has.
// The envelope is the first line. If there are reasons, it binds a second line that has them.
func SignReceiptFile(key ed25519.PrivateKey, r Receipt) ([]byte, error) {
	if len(r.Reasons) == 0 {
		return SignReceipt(key, r)
	}
	reasons := CompactJSON(apartReasons{r.Reasons, NewSalt()})
	r.Reasons, r.ReasonsDigest = nil, Digest(reasons)
	envelope, err := SignReceipt(key, r)
	if err != nil {
		return nil, err
	}
	return append(append(envelope, reasons...), '\n'), nil
}

// EnvelopeOf returns the first line of a receipt's file.
func EnvelopeOf(file []byte) []byte {
	if end := bytes.IndexByte(file, '\n'); end >= 0 {
		return file[:end+1]
	}
	return file
}

// OpenReceiptFile is OpenReceipt for what SignReceiptFile wrote, or for its envelope alone.
func OpenReceiptFile(file []byte, keys ...ed25519.PublicKey) (Receipt, error) {
	envelope := EnvelopeOf(file)
	r, err := OpenReceipt(envelope, keys...)
	rest := bytes.TrimSuffix(file[len(envelope):], []byte("\n"))
	if err != nil || len(rest) == 0 {
		return r, err
	}
	var apart apartReasons
	if Digest(rest) != r.ReasonsDigest || decodeStrict(rest, &apart) != nil {
		return Receipt{}, errors.New("its reasons are not the ones that were signed")
	}
	r.Reasons = apart.Reasons
	return r, nil
}

// ReasonsIn returns the reasons in the whole detail of a receipt's event.
func ReasonsIn(detail map[string]any) (reasons []string) {
	list, _ := detail["reasons"].([]any)
	for _, item := range list {
		reason, _ := item.(string)
		reasons = append(reasons, reason)
	}
	return reasons
}
