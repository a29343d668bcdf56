package promote

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/evidence/verifier"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/pinned"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
	"github.com/cordon-run/cordon/internal/secrets/secret"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/preview"
)

// A Verdict is a receipt, and the digest under which the log has it. One that
// is still awaited from elsewhere has no digest.
type Verdict struct {
	proof.Receipt
	Digest string
}

// Verify judges a selection of a run's changes, and promotes nothing. With a
// request folder, it also writes there what a verifier elsewhere needs.
func Verify(s *statedir.Dir, id string, selection apply.Selection, receipts [][]byte, request string) ([]Verdict, error) {
	c, err := openCandidate(s, id)
	if err != nil {
		return nil, err
	}
	defer c.close()
	if err = c.choose(selection); err == nil {
		err = c.verifyOnly(receipts)
	}
	if err == nil && request != "" {
		err = c.writeRequest(request)
	}
	return c.verdicts, errors.Join(err, c.log.Close(nil))
}

// verifyOnly takes a verification that is no part of a promotion through the gate, so that a pause keeps it from starting.
func (c *candidate) verifyOnly(receipts [][]byte) error {
	gates, err := c.state.Gates()
	if err != nil {
		return err
	}
	var failure error // which may quote the run's files, and so stays out of the site's log
	err = gates.DoForSite(context.Background(), toolcall.Identity(c.run), gate.Action{
		By: gate.Operator(statedir.UserName()), Kind: gate.Verify, Resource: c.run.ID,
		Act: func(_ context.Context, permit gate.Permit) (string, error) {
			if err := permit.Check(gate.TypeVerify); err != nil {
				return "", err
			}
			failure = c.verify(receipts)
			if failure != nil {
				return "", errors.New("the verifiers could not all be asked")
			}
			return "", nil
		},
	})
	return cmp.Or(failure, forUser(err))
}

// verify stops at the first verdict from this host that is not an accept.
func (c *candidate) verify(receipts [][]byte) error {
	if err := c.describe(); err != nil {
		return err
	}
	if err := c.takeReceipts(receipts); err != nil {
		return err
	}
	err := c.issue(verifier.StructureName, func(r *proof.Receipt) verifier.Finding {
		r.Profile = string(contract.Strict)
		return verifier.Structure(c.result, c.Contract.Limits)
	})
	for _, v := range c.Contract.Verify {
		if last := len(c.verdicts) - 1; err != nil || c.verdicts[last].Verdict != proof.Accept && c.verdicts[last].Digest != "" {
			break
		}
		if v.Key != "" {
			err = c.recall(v)
			continue
		}
		c.state.Notify("verifying with " + v.Name)
		err = c.issue(v.Name, func(r *proof.Receipt) verifier.Finding {
			return judgeViews(c.state, v, c.Contract, c.view, c.tips, r, c.concealer())
		})
	}
	return err
}

// challenge records a nonce, so that no receipt made before now can answer it.
func (c *candidate) challenge(name, key string) (nonce string, err error) {
	nonce = strings.ToLower(rand.Text())
	detail := map[string]any{"verifier": name, "nonce": nonce, "result": c.digest}
	if key != "" {
		detail["key"] = key
	}
	return nonce, c.log.Append(proof.Event{Kind: proof.KindChallenge, Detail: detail})
}

// issue has this host sign for a judgement that it watched being made.
func (c *candidate) issue(name string, judge func(*proof.Receipt) verifier.Finding) (err error) {
	r := proof.Receipt{Run: c.run.ID, Verifier: name, ContractDigest: c.run.ContractDigest, Result: c.digest, View: c.viewDigest}
	if r.Nonce, err = c.challenge(name, ""); err != nil {
		return err
	}
	finding := judge(&r)
	r.Verdict, r.Reasons, r.Time = finding.Verdict, finding.Reasons, time.Now().UTC()
	signed, err := proof.SignReceiptFile(c.state.Store.SigningKey(), r)
	if err != nil {
		return err
	}
	digest, err := c.file(r, signed, "")
	c.verdicts = append(c.verdicts, Verdict{r, digest})
	return err
}

// file puts a receipt on record.
func (c *candidate) file(r proof.Receipt, signed []byte, key string) (digest string, err error) {
	if digest, err = c.state.Store.Attach(proof.EnvelopeOf(signed)); err != nil {
		return "", err
	}
	detail := map[string]any{
		"verifier": r.Verifier, "verdict": r.Verdict, "nonce": r.Nonce, "result": r.Result, "receipt": digest, "attachments": []string{digest},
	}
	if key != "" {
		detail["key"] = key
	}
	if len(r.Reasons) > 0 {
		detail["reasons"] = r.Reasons
	}
	return digest, c.log.Append(proof.Event{Kind: proof.KindReceipt, Detail: detail})
}

// judgeViews has a verifier accept only if it accepts the files, and the tip of each branch that differs from them.
func judgeViews(s *statedir.Dir, v contract.Verifier, under *contract.Contract, view []preview.ViewTree, tips []preview.TipView, r *proof.Receipt, conceal func(string) string) verifier.Finding {
	finding := runVerifier(s, v, under, view, r, conceal)
	for _, tip := range tips {
		if finding.Verdict != proof.Accept {
			break
		}
		ranCode := r.RanResultCode
		finding = runVerifier(s, v, under, tip.Trees, r, conceal)
		r.RanResultCode = r.RanResultCode || ranCode
		if finding.Verdict != proof.Accept {
			finding.Reasons = slices.Insert(finding.Reasons, 0, fmt.Sprintf("it accepts the files, but not what the run leaves on %.200s", tip.Branch))
		}
	}
	return finding
}

// runVerifier runs one on a view, and notes in r what ran.
func runVerifier(s *statedir.Dir, v contract.Verifier, under *contract.Contract, view []preview.ViewTree, r *proof.Receipt, conceal func(string) string) verifier.Finding {
	noAnswer := func(err error) verifier.Finding {
		return verifier.Finding{Verdict: proof.Indeterminate, Reasons: []string{err.Error()}}
	}
	r.Profile, r.Executable = string(contract.Strict), v.Run[0]
	if v.Profile == contract.Build {
		r.Profile = string(contract.Build)
	}
	program, err := pinned.Pin(s, v.Run[0], statedir.Place{Workspace: view[0].Host, Dir: view[0].Host}, under, true)
	if err != nil {
		return noAnswer(err)
	}
	defer program.Close()
	r.Executable, r.ExecutableDigest = program.Real, program.Digest
	if v.Digest != "" && v.Digest != program.Digest {
		return noAnswer(fmt.Errorf("%s has the digest %s, and the contract pins %s", program.Real, program.Digest, v.Digest))
	}
	r.RanResultCode = verifier.RunsResultCode(v, func(name string) bool {
		name = strings.TrimPrefix(name, view[0].Host+"/")
		_, err := os.Lstat(filepath.Join(view[0].Dir, name))
		return filepath.IsLocal(name) && err == nil
	})
	ended, err := supervisor.RunConfined(s, supervisor.Job{Program: program, Args: v.Run, Strict: v.Profile != contract.Build, Time: v.Time, Under: under, Trees: view})
	if err != nil {
		return noAnswer(err)
	}
	ending := verifier.Ending{Code: ended.Code, Limit: string(ended.Exceeded)}
	if ended.Code != 0 {
		ending.Output = conceal(string(ended.Stdout) + "\n" + string(ended.Stderr))
	}
	return verifier.Judge(ending)
}

// concealer prepares a verifier's output for a receipt. It may quote a secret
// that lies in the workspace, so without the run's secrets it is left out.
func (c *candidate) concealer() func(string) string {
	return func(output string) string {
		values, err := changes.ResolveAgain(c.staged.Rec.Secrets, secret.Options{Env: os.Environ(), Home: statedir.UserHome()})
		if err != nil {
			return "its output is left out, as the run's secrets could not be looked for in it"
		}
		return values.String(output)
	}
}

// judgeVerdicts allows only what every verifier has accepted. Nothing overrides it.
func (c *candidate) judgeVerdicts() policy.Decision {
	for _, name := range c.required() {
		i := slices.IndexFunc(c.verdicts, func(v Verdict) bool { return v.Verifier == name })
		switch {
		case i < 0:
			return policy.Denying(policy.VerifierRejected, "the verifier "+name+" did not run", "")
		case c.verdicts[i].Digest == "":
			return policy.Denying(policy.VerifierRejected, "the verifier "+name+" is elsewhere, and has given no receipt for this result",
				"ask it with: cordon verify "+c.run.ID+" --request DIR, and pass its answer as --receipt FILE")
		case c.verdicts[i].Verdict != proof.Accept:
			return policy.Denying(policy.VerifierRejected, fmt.Sprintf("the verdict of %s is %s", name, c.verdicts[i].Verdict),
				"mend the result in a run with --continue "+c.run.ID+", under the same contract")
		}
	}
	return policy.Allowing("verify")
}

func (c *candidate) required() []string {
	names := []string{verifier.StructureName}
	for _, v := range c.Contract.Verify {
		names = append(names, v.Name)
	}
	return names
}
