package proof

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// A Header is the fields by which a reader picks the events that it will decode.
type Header struct{ Kind, Action, Type, Decision, Outcome string }

// ReadHeader reads those fields from an event in its canonical spelling, and does not look at the detail.
// Cordon chooses their values, so none has an escape. It checks nothing: of damaged text it returns a part.
func ReadHeader(raw []byte) (h Header) {
	_, rest, _ := bytes.Cut(raw, []byte(","))
	for {
		key, afterKey := cutString(rest)
		value, afterValue := cutString(bytes.TrimPrefix(afterKey, []byte(":")))
		if afterValue == nil { // the detail is no string, and comes last
			return h
		}
		switch string(key) {
		case "kind":
			h.Kind = string(value)
		case "action":
			h.Action = string(value)
		case "type":
			h.Type = string(value)
		case "decision":
			h.Decision = string(value)
		case "outcome":
			h.Outcome = string(value)
		}
		rest = afterValue[1:]
	}
}

// cutString returns what is between the quotes of the JSON string that text begins with, and
// what follows it. Both are nil if there is no such string, or nothing after it.
func cutString(text []byte) (inside, rest []byte) {
	if len(text) == 0 || text[0] != '"' {
		return nil, nil
	}
	for i := 1; i < len(text)-1; i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return text[1:i], text[i+1:]
		}
	}
	return nil, nil
}

// ReadDetail decodes an event's detail into a struct, as encoding/json would: bytes that are not UTF-8 become U+FFFD.
func (e Event) ReadDetail(into any) error {
	text, err := json.Marshal(e.Detail)
	if err == nil {
		err = json.Unmarshal(text, into)
	}
	if err != nil {
		return fmt.Errorf("the detail of a %s: %w", e.Kind, err)
	}
	return nil
}
