package guess

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// A Case is the parts of a call that the user gives.
type Case struct {
	Args   json.RawMessage `json:"args,omitempty"`
	Before json.RawMessage `json:"before,omitempty"` // what the stand-in answers to the tool's observe
	Actor  *proof.Actor    `json:"actor,omitempty"`
}

// A Sample is a call that a tool's rules allow, and perhaps others, each of which has what it leaves out from that.
type Sample struct {
	Case
	Refused     []json.RawMessage `json:"refused,omitempty"` // arguments alone
	RefusedWhen []Case            `json:"refused_when,omitempty"`
	AsksWhen    []Case            `json:"asks_when,omitempty"`
}

// Samples are by tool.
type Samples map[string]Sample

// Refusals returns both kinds.
func (s Sample) Refusals() (all []Case) {
	for _, args := range s.Refused {
		all = append(all, Case{Args: args})
	}
	return append(all, s.RefusedWhen...)
}

func (c Case) call() (call Call, err error) {
	call = Call{}
	for variable, text := range map[string]json.RawMessage{"args": c.Args, "before": c.Before} {
		if text == nil {
			continue
		} else if call[variable], err = canon.ParseLoose(text); err != nil {
			return nil, fmt.Errorf("%s: %w", variable, err)
		}
	}
	if _, isObject := call["args"].(object); c.Args != nil && !isObject {
		return nil, errors.New("the arguments must be an object")
	} else if a := c.Actor; a != nil {
		attrs := object{}
		for name, value := range a.Attrs {
			attrs[name] = value
		}
		call["actor"] = object{"name": cmp.Or(a.Name, ActorName), "tenant": cmp.Or(a.Tenant, tenant), "attrs": attrs}
	}
	return call, nil
}

// Given returns the variables of a case that ParseSamples has accepted.
func (c Case) Given() Call {
	call, _ := c.call()
	return call
}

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
		for _, c := range slices.Concat([]Case{sample.Case}, sample.Refusals(), sample.AsksWhen) {
			if _, err := c.call(); err != nil {
				return nil, fmt.Errorf("%.80q: %w", tool, err)
			}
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
