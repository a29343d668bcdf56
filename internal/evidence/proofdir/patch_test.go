package proofdir

import (
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

func TestAnAcceptedPatchNeedsItsReceipts(t *testing.T) {
	result, patch := proof.Digest([]byte("result")), proof.Digest([]byte("patch"))
	for name, c := range map[string]struct {
		code            int64
		digest, verdict string
		verifiers       []string
		fault           string
	}{
		"accepted":    {0, patch, proof.Accept, []string{"v"}, ""},
		"empty":       {0, proof.Digest(nil), proof.Reject, nil, ""},
		"unjudged":    {0, patch, proof.Accept, nil, "names no verifier"},
		"rejected":    {0, patch, proof.Reject, []string{"v"}, "had not accepted"},
		"one missing": {0, patch, proof.Accept, []string{"v", "w"}, "had not accepted"},
		"failed":      {1, patch, proof.Accept, []string{"v"}, "had not succeeded"},
	} {
		sum := newTally()
		sum.Ending.ExitCode, sum.receipts["r"] = &c.code, Verdict{Verifier: "v", Verdict: c.verdict, Result: result}
		err := sum.notePatch(proof.Event{Kind: proof.KindPatch, Detail: map[string]any{
			"accepted": true, "digest": c.digest, "result": result, "verifiers": c.verifiers, "receipts": []string{"r"},
		}})
		if err != nil || (sum.fault == nil) != (c.fault == "") || sum.fault != nil && !strings.Contains(sum.fault.Error(), c.fault) {
			t.Errorf("%s: got %v and %v, want %q", name, err, sum.fault, c.fault)
		}
	}
}
