package contract

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/cordon-run/cordon/internal/evidence/canon"
)

// MarshalText returns the host as String does.
func (h Host) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (h *Host) UnmarshalText(text []byte) (err error) {
	*h = (Host{})
	if len(text) > 0 {
		*h, err = ParseHost(string(text))
	}
	return err
}

// canonical takes out the escapes that encoding/json adds.
func canonical(raw json.RawMessage) json.RawMessage {
	if v, err := canon.ParseLoose(raw); err == nil {
		return canon.Encode(v)
	}
	return raw
}

type exported Contract

// stored is a contract together with its unexported fields.
type stored struct {
	exported
	Presets    []Source
	Tilde      string
	WholePorts []uint16
	Spellings  map[string]map[string][]string
}

// MarshalJSON writes all of the contract, so that the copy has the same digest.
func (c *Contract) MarshalJSON() ([]byte, error) {
	s := stored{exported(*c), c.PresetSources, c.HomeDir, c.Network.WholePorts, map[string]map[string][]string{}}
	for at, spellings := range c.PathSpellings {
		if s.Spellings[at.List] == nil {
			s.Spellings[at.List] = map[string][]string{}
		}
		s.Spellings[at.List][at.Value] = spellings
	}
	return json.Marshal(s)
}

// UnmarshalJSON reads what MarshalJSON wrote. It is for Cordon's own records, and repeats few of Load's checks.
func (c *Contract) UnmarshalJSON(data []byte) error {
	var s stored
	if err := json.Unmarshal(data, &s); err != nil {
		return err
	}
	if s.Version != Version || s.Promote != nil && s.Promote.Product == "" ||
		slices.ContainsFunc(s.Verify, func(v Verifier) bool { return (len(v.Run) == 0) == (v.Key == "") }) {
		return errors.New("the stored contract is damaged, or of another version")
	}
	*c = Contract(s.exported)
	c.PresetSources, c.HomeDir, c.Network.WholePorts = s.Presets, s.Tilde, s.WholePorts
	for _, t := range c.Callable() {
		t.Input, t.Output = canonical(t.Input), canonical(t.Output)
	}
	for list, values := range s.Spellings {
		for value, spellings := range values {
			for _, spelling := range spellings {
				c.AddSpelling(list, value, spelling)
			}
		}
	}
	return nil
}
