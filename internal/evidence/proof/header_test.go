package proof

import (
	"testing"
	"time"
)

func FuzzHeaderAgreesWithTheEvent(f *testing.F) {
	for _, text := range []string{"", "a.test:443", `","outcome":"unknown`, `\`, "\xff\n\\\""} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want := Header{Kind: KindAction, Action: "a1", Type: "tool", Decision: "ask", Outcome: "pending"}
		raw, err := Event{
			Seq: 1, Time: time.Now(), Kind: want.Kind, Action: want.Action, Type: want.Type, Decision: want.Decision, Outcome: want.Outcome,
			Actor: text, Resource: text, Message: text, Detail: map[string]any{"kind": "grant", "outcome": text},
		}.MarshalJSON()
		if got := ReadHeader(raw); err == nil && got != want {
			t.Errorf("got %+v from %s", got, raw)
		}
		ReadHeader([]byte(text))
	})
}
