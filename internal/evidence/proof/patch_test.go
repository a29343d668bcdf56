package proof

import (
	"strings"
	"testing"
)

func TestAnAcceptedPatchNeedsItsReceipts(t *testing.T) {
	result, patch := Digest([]byte("result")), Digest([]byte("patch"))
	for name, c := range map[string]struct {
		code            int64
		digest, verdict string
		verifiers       []string
		fault           string
	}{
		"accepted":    {0, patch, Accept, []string{"v"}, ""},
		"empty":       {0, Digest(nil), Reject, nil, ""},
		"unjudged":    {0, patch, Accept, nil, "names no verifier"},
		"rejected":    {0, patch, Reject, []string{"v"}, "had not accepted"},
		"one missing": {0, patch, Accept, []string{"v", "w"}, "had not accepted"},
		"failed":      {1, patch, Accept, []string{"v"}, "had not succeeded"},
	} {
		sum := newTally()
		sum.Ending.ExitCode, sum.receipts["r"] = &c.code, Verdict{Verifier: "v", Verdict: c.verdict, Result: result}
		err := sum.notePatch(Event{Kind: KindPatch, Detail: map[string]any{
			"accepted": true, "digest": c.digest, "result": result, "verifiers": c.verifiers, "receipts": []string{"r"},
		}})
		if err != nil || (sum.fault == nil) != (c.fault == "") || sum.fault != nil && !strings.Contains(sum.fault.Error(), c.fault) {
			t.Errorf("%s: got %v and %v, want %q", name, err, sum.fault, c.fault)
		}
	}
}
