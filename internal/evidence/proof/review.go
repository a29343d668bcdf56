package proof

import (
	"bytes"
	"encoding/json"
	"errors"
)

// An Actor is who proposes an action, as the token or the sandbox says.
type Actor struct {
	Name   string            `json:"name"`
	Tenant string            `json:"tenant"`
	Attrs  map[string]string `json:"attrs,omitempty"`
}

// A Proposal is all that an approval is bound to.
type Proposal struct {
	Type     string           `json:"type"`
	Actor    Actor            `json:"actor"`
	Resource string           `json:"resource"`         // the tool, the request or the endpoint
	Args     json.RawMessage  `json:"args,omitempty"`   // in canonical form
	Rules    string           `json:"rules,omitempty"`  // the digest of the rules that apply
	Before   json.RawMessage  `json:"before,omitempty"` // the bound part of the observed state, in canonical form
	Budget   map[string]int64 `json:"budget,omitempty"` // the most that it may cost, by unit, if the actor said
	Salt     string           `json:"salt,omitempty"`   // so that nobody can guess the rest from the digest
}

// Digest names the proposal.
func (p Proposal) Digest() string { return Digest(CompactJSON(p)) }

// A Review is what a reviewer is shown.
type Review struct {
	Proposal Proposal `json:"proposal"`

	What    string          `json:"what"`              // what will happen
	Target  string          `json:"target"`            // to what
	Why     string          `json:"why,omitempty"`     // the contract's reason for allowing such things
	Details []string        `json:"details,omitempty"` // such as the refs that a push moves
	State   json.RawMessage `json:"state,omitempty"`   // all that was observed, where only a part is bound
	Costs   []Cost          `json:"costs,omitempty"`
	Undo    string          `json:"undo"`   // whether it can be undone, and how
	Denial  string          `json:"denial"` // what denying does
}

// A Cost is what an action would spend of one unit, and what had been spent when it was proposed.
type Cost struct {
	Unit     string `json:"unit"`
	Amount   int64  `json:"amount"`
	SpentRun int64  `json:"spent_run"`
	SpentDay int64  `json:"spent_day"`
	PerRun   *int64 `json:"per_run,omitempty"`
	PerDay   *int64 `json:"per_day,omitempty"`
}

// Encode returns the bytes whose digest a reviewer signs.
func (r Review) Encode() []byte { return CompactJSON(r) }

// ParseReview reverses Encode, and checks that the proposal in the review has this digest.
func ParseReview(raw []byte, digest string) (r Review, err error) {
	var parts struct{ Proposal json.RawMessage }
	if json.Unmarshal(raw, &parts) != nil || decodeStrict(raw, &r) != nil {
		return Review{}, errors.New("it is not a review")
	}
	// With the prefix, no second proposal can stand beside the one that is hashed.
	if Digest(parts.Proposal) != digest || !bytes.HasPrefix(raw, append([]byte(`{"proposal":`), parts.Proposal...)) {
		return Review{}, errors.New("its proposal does not have the action's digest")
	}
	r.Proposal = Proposal{}
	return r, json.Unmarshal(parts.Proposal, &r.Proposal)
}

// CompactJSON is JSON with no spaces, fields in the order declared, and <, > and & as they are.
func CompactJSON(v any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		panic(err) // raw parts come from package canon or from a decoder
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}
