package promote

import (
	"cmp"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage/preview"
	"github.com/cordon-run/cordon/internal/stage/treecopy"
	"github.com/cordon-run/cordon/internal/store"
)

// The parts of a request folder.
const (
	requestFile = "request.json"
	requestView = "result"
	requestTip  = "tip-" // then a number from 1
)

// A verificationRequest asks verifiers elsewhere to judge the tree beside it.
type verificationRequest struct {
	Run            string      `json:"run"`
	ContractDigest string      `json:"contract_digest"`
	Result         string      `json:"result"`
	View           string      `json:"view"`
	Tips           []string    `json:"tips,omitempty"` // the branches whose files differ from the result's
	Challenges     []challenge `json:"challenges"`
}

type challenge struct {
	Verifier string `json:"verifier"`
	Nonce    string `json:"nonce"`
	Key      string `json:"key"`
}

func (c *candidate) writeRequest(dir string) (err error) {
	request := verificationRequest{Run: c.run.ID, ContractDigest: c.run.ContractDigest, Result: c.digest, View: c.viewDigest}
	for _, v := range c.Contract.Verify {
		if v.Key != "" {
			request.Challenges = append(request.Challenges, challenge{Verifier: v.Name, Key: v.Key})
		}
	}
	if len(request.Challenges) == 0 || c.view == nil {
		return &statedir.InputError{Msg: "run " + c.run.ID + " has no verifier elsewhere to ask, or no result within its limits"}
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return &statedir.InputError{Msg: "make the request: " + err.Error(), Hint: "name a folder that does not exist yet"}
	}
	for i := range request.Challenges {
		asked := &request.Challenges[i]
		if asked.Nonce, err = c.challenge(asked.Verifier, asked.Key); err != nil {
			return err
		}
	}
	for i, tip := range c.tips {
		request.Tips = append(request.Tips, tip.Branch)
		if err := treecopy.Copy(tip.Trees[0].Dir, filepath.Join(dir, fmt.Sprint(requestTip, i+1))); err != nil {
			return err
		}
	}
	text, err := json.MarshalIndent(request, "", "  ")
	return errors.Join(err, treecopy.Copy(c.view[0].Dir, filepath.Join(dir, requestView)), os.WriteFile(filepath.Join(dir, requestFile), append(text, '\n'), 0o644))
}

// takeReceipts records receipts from elsewhere. Each must answer a challenge of
// this log about this very result, under the key that the contract names.
func (c *candidate) takeReceipts(envelopes [][]byte) error {
	for _, envelope := range envelopes {
		r, v, err := c.openRemote(envelope)
		if err != nil {
			return &statedir.StateError{Msg: "the receipt is refused: " + err.Error()}
		}
		asked, answer := false, ""
		if err := c.eachVerifierEvent(func(e verifierEvent) {
			if e.Nonce == r.Nonce && e.Verifier == r.Verifier && e.Result == r.Result {
				asked, answer = true, cmp.Or(e.Receipt, answer)
			}
		}); err != nil {
			return err
		}
		switch {
		case answer == proof.Digest(proof.EnvelopeOf(envelope)):
		case !asked || answer != "":
			return &statedir.StateError{Msg: "the receipt is refused: its nonce was not issued for this result, or has been answered already"}
		default:
			if _, err := c.file(r, envelope, v.Key); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *candidate) openRemote(envelope []byte) (proof.Receipt, contract.Verifier, error) {
	for _, v := range c.Contract.Verify {
		key, err := proof.DecodeKey(v.Key)
		if err != nil {
			continue
		}
		r, err := proof.OpenReceiptFile(envelope, key)
		switch {
		case err != nil || r.Verifier != v.Name:
		case r.Run != c.run.ID || r.ContractDigest != c.run.ContractDigest:
			return r, v, errors.New("it is for another run")
		case r.Result != c.digest || r.View != c.viewDigest:
			return r, v, errors.New("it is for another selection of paths, or the workspace has changed since it was asked for")
		default:
			return r, v, nil
		}
	}
	return proof.Receipt{}, contract.Verifier{}, errors.New("it is not signed by the key of any verifier in the contract")
}

// A verifierEvent is a challenge or a receipt, as the log has it.
type verifierEvent struct {
	Verifier, Nonce, Result string
	Receipt                 string // its digest; "" for a challenge
	reasons                 []string
}

// eachVerifierEvent decodes no other event, as a log may have a million connections.
func (c *candidate) eachVerifierEvent(visit func(verifierEvent)) error {
	if err := c.log.Flush(); err != nil {
		return err
	}
	return c.state.Store.StoredEvents(c.run.ID, 0, func(stored store.StoredEvent) error {
		if kind := proof.ReadHeader(stored.Leaf).Kind; kind != proof.KindChallenge && kind != proof.KindReceipt {
			return nil
		}
		e, err := stored.Decode()
		if err != nil {
			return err
		}
		found := verifierEvent{reasons: proof.ReasonsIn(e.Detail)}
		if err := e.ReadDetail(&found); err != nil {
			return err
		}
		visit(found)
		return nil
	})
}

// recall finds the latest word on this result from a verifier elsewhere.
func (c *candidate) recall(v contract.Verifier) error {
	verdict := Verdict{Receipt: proof.Receipt{Verifier: v.Name, Verdict: proof.Indeterminate, Reasons: []string{"it has given no receipt for this result"}}}
	err := c.eachVerifierEvent(func(e verifierEvent) {
		if e.Receipt != "" && e.Verifier == v.Name {
			envelope, _ := c.state.Store.Attachment(e.Receipt)
			if r, _, err := c.openRemote(envelope); err == nil {
				if len(r.Reasons) == 0 {
					r.Reasons = e.reasons
				}
				verdict = Verdict{r, e.Receipt}
			}
		}
	})
	c.verdicts = append(c.verdicts, verdict)
	return err
}

// Answer judges a request from another host with a verifier on this one, and
// returns the receipt, signed with key.
func Answer(s *statedir.Dir, dir string, key ed25519.PrivateKey, v contract.Verifier) (proof.Receipt, []byte, error) {
	var request verificationRequest
	text, err := os.ReadFile(filepath.Join(dir, requestFile))
	if err == nil {
		err = json.Unmarshal(text, &request)
	}
	if err != nil {
		return proof.Receipt{}, nil, &statedir.InputError{Msg: dir + " is not a request: " + err.Error()}
	}
	i := slices.IndexFunc(request.Challenges, func(c challenge) bool {
		return c.Key == proof.EncodeKey(key.Public().(ed25519.PublicKey)) && (v.Name == "" || v.Name == c.Verifier)
	})
	if i < 0 {
		return proof.Receipt{}, nil, &statedir.StateError{Msg: "the request does not ask the holder of this key"}
	}
	own, err := s.NewScratch()
	if err != nil {
		return proof.Receipt{}, nil, err
	}
	defer own.Remove()
	r := proof.Receipt{Run: request.Run, Verifier: request.Challenges[i].Verifier, Nonce: request.Challenges[i].Nonce,
		ContractDigest: request.ContractDigest, Result: request.Result}
	take := func(name string) []preview.ViewTree {
		if err == nil {
			err = treecopy.Copy(filepath.Join(dir, name), own.Join(name))
		}
		if err == nil {
			err = dropChurn(own.Join(name))
		}
		return []preview.ViewTree{{Host: "/result", Dir: own.Join(name)}}
	}
	view := take(requestView)
	var tips []preview.TipView
	for i, branch := range request.Tips {
		tips = append(tips, preview.TipView{Branch: branch, Trees: take(fmt.Sprint(requestTip, i+1))})
	}
	if err == nil {
		r.View, err = digestViews(view, tips)
	}
	if err != nil {
		return r, nil, err
	} else if r.View != request.View {
		return r, nil, &statedir.StateError{Msg: fmt.Sprintf("the files have the digest %s, and the request is about %.80s", r.View, request.View),
			Hint: "copy the folder in a way that keeps modes and links, such as tar -p"}
	}
	finding := judgeViews(s, v, nil, view, tips, &r, func(output string) string { return output })
	r.Verdict, r.Reasons, r.Time = finding.Verdict, finding.Reasons, time.Now().UTC()
	envelope, err := proof.SignReceiptFile(key, r)
	return r, envelope, err
}

// dropChurn removes what the view's digest does not cover.
func dropChurn(dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if info, statErr := root.Lstat(".git"); statErr == nil && info.IsDir() {
		for _, name := range churn {
			err = errors.Join(err, root.RemoveAll(name))
		}
	}
	return err
}
