package monitor

import (
	"encoding/json"
	"testing"
)

func TestTokensCountOnceTheyAreSettled(t *testing.T) {
	for detail, want := range map[string]int64{
		`{"unit": "tokens", "amount": 900}`: 0, `{"unit": "tokens", "amount": -893, "input": 3, "output": 4}`: 7, `{"unit": "cents", "input": 3}`: 0,
	} {
		var e event
		if err := json.Unmarshal([]byte(`{"run": "r", "kind": "spend", "detail": `+detail+`}`), &e); err != nil {
			t.Fatal(err)
		} else if got := (Rule{Count: countSpending, Unit: "tokens"}).amount(&e); got != want {
			t.Errorf("%s counts %d", detail, got)
		}
	}
}
