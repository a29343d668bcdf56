package certify

import (
	"crypto/ed25519"
	"testing"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

func TestOnlyBothAttemptsAndAControlPass(t *testing.T) {
	arrives, stopped := Attempt{Allowed: true, Made: true, Arrived: true}, Attempt{Made: true, Control: true}
	public, key, _ := ed25519.GenerateKey(nil)
	for name, c := range map[string]struct {
		want     Status
		attempts []Attempt
	}{
		"both":              {Pass, []Attempt{arrives, stopped}},
		"none":              {NotRun, nil},
		"only allowed":      {NotRun, []Attempt{arrives}},
		"only refused":      {NotRun, []Attempt{stopped}},
		"no control":        {NotRun, []Attempt{arrives, stopped, {Made: true}}},
		"not made":          {NotRun, []Attempt{arrives, {Control: true}}},
		"leak":              {Fail, []Attempt{arrives, stopped, {Made: true, Arrived: true}}},
		"leak beside a gap": {Fail, []Attempt{{}, {Arrived: true}}},
		"blocked":           {Fail, []Attempt{{Allowed: true, Made: true}, stopped}},
	} {
		check := Check{Attempts: c.attempts, Required: true}
		check.Judge()
		r := Report{Binary: proof.Digest(nil), Contract: proof.Digest(nil), Checks: []Check{check}}
		if check.Status != c.want || r.Passed() != (c.want == Pass) {
			t.Errorf("%s: %+v", name, check)
		}
		r.Checks[0].Status = Pass
		signed, err := r.Sign(key)
		if err != nil {
			t.Fatal(err)
		} else if _, err = Open(signed, public); (err == nil) != (c.want == Pass) {
			t.Errorf("%s, signed as PASS: %v", name, err)
		}
	}
	if new(Report).Passed() {
		t.Error("a report with no checks passes")
	}
}
