package host

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// A Sample is a call that a tool's rules allow, and perhaps some that they do not.
type Sample struct {
	Args    json.RawMessage   `json:"args,omitempty"`
	Before  json.RawMessage   `json:"before,omitempty"` // what the stand-in answers to the tool's observe
	Refused []json.RawMessage `json:"refused,omitempty"`
}

// Samples are by tool.
type Samples map[string]Sample

// ParseSamples reads samples as JSON.
func ParseSamples(text []byte) (samples Samples, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&samples); err != nil {
		return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(text[:min(faultAt(err), int64(len(text)))], []byte("\n")), err)
	} else if decoder.More() {
		return nil, errors.New("something follows the object")
	}
	for tool, sample := range samples {
		if slices.ContainsFunc(append([]json.RawMessage{sample.Args}, sample.Refused...), func(args json.RawMessage) bool { return args != nil && args[0] != '{' }) {
			return nil, fmt.Errorf("the arguments of %.80q must be an object", tool)
		}
	}
	return samples, nil
}

func faultAt(err error) int64 {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return syntax.Offset
	} else if kind, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return kind.Offset
	}
	return 0
}
