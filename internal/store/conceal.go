package store

import (
	"encoding/json"
	"slices"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// ConcealWith has the free text of every event pass through f. Call it before the Log is shared.
func (l *Log) ConcealWith(f func(string) string) { l.conceal = f }

// Conceal returns text as the Log would store it.
func (l *Log) Conceal(text string) string {
	if l.conceal == nil {
		return text
	}
	return l.conceal(text)
}

type concealer func(string) string

func (f concealer) event(e proof.Event) proof.Event {
	e.Resource, e.Outcome, e.Message, e.Fix = f(e.Resource), f(e.Outcome), f(e.Message), f(e.Fix)
	if f.touches(e.Detail) {
		e.Detail, _ = f.value(e.Detail).(map[string]any)
	}
	return e
}

// touches reports whether v may need a concealed copy. For usual details it allocates nothing.
func (f concealer) touches(v any) bool {
	switch v := v.(type) {
	case nil, bool, int, int64, uint16, uint64, float64:
		return false
	case string:
		return f(v) != v
	case []string:
		return slices.ContainsFunc(v, func(text string) bool { return f(text) != text })
	case map[string]any:
		for key, inner := range v {
			if f(key) != key || f.touches(inner) {
				return true
			}
		}
		return false
	}
	text, _ := json.Marshal(v) // Draft reports a failure
	return f(string(text)) != string(text)
}

func (f concealer) value(v any) any {
	if !f.touches(v) {
		return v
	}
	switch v := v.(type) {
	case string:
		return f(v)
	case map[string]any:
		copied := make(map[string]any, len(v))
		for key, inner := range v {
			copied[f(key)] = f.value(inner)
		}
		return copied
	}
	text, _ := json.Marshal(v)
	concealed := f(string(text))
	var plain any
	if json.Unmarshal([]byte(concealed), &plain) != nil {
		return concealed
	}
	return plain
}
